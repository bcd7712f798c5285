"""gpu_fleet_export and its playbook. tests/unit/operations/test_export.py tries many more fleets."""

import json

import pytest
import yaml

from tests.integration.scenes import account, working_nodes
from tests.sandbox.cluster import POOL, VALUES, WITH_DRA, WITH_OBJECTS

EXPORT = "gpu_fleet_export"
SECRET = {"toolkit": {"env": [{"name": "HTTPS_PROXY", "value": "http://me:hunter2-x@proxy"}]}}
TEXTS = {"alert": "{{ $labels.gpu }}", "rule": "{% if %}\n{# x #}\n", "version": "570.10", "on": "on", "is": "true"}


def assert_nothing_to_do(modules, text):
    options = {name.removeprefix("gpu_fleet_"): value for name, value in yaml.safe_load(text).items()}
    plan = modules.succeed("gpu_fleet_plan", check=True, **options)
    assert (plan["changed"], plan["steps"]) == (False, [])


def test_the_file_is_predicted_written_once_and_never_overwritten(cluster, modules, tmp_path):
    working_nodes(cluster, 1, **SECRET)
    path, audit = tmp_path / "new" / "fleet.yml", cluster.sandbox.audit()
    predicted = modules.succeed(EXPORT, check=True, export_dest=str(path))
    assert (predicted["changed"], path.parent.exists()) == (True, False)
    assert "gpu_fleet_pools" in predicted["diff"][0]["after"]
    assert [modules.succeed(EXPORT, export_dest=str(path))["changed"] for _ in range(2)] == [True, False]
    assert (path.read_text(), audit.writes()) == (predicted["text"], [])
    assert yaml.safe_load(path.read_text())["gpu_fleet_operator_values"] == VALUES
    assert_nothing_to_do(modules, path.read_text())

    path.write_text("mine")
    assert "fleet.new.yml" in modules.fail(EXPORT, export_dest=str(path))["msg"]
    assert path.read_text() == "mine"
    assert "not a regular file" in modules.fail(EXPORT, export_dest=str(tmp_path))["msg"]

    text = modules.succeed(EXPORT, check=True, export_dest=str(tmp_path / "x"), **account(cluster, modules, "read"))[
        "text"
    ]
    assert "may not list the Secrets" in text
    assert_nothing_to_do(modules, text)


@pytest.mark.slow
def test_a_converge_on_the_export_writes_nothing_and_an_edit_keeps_the_secrets(cluster, modules, playbooks):
    for name, model in (("sliced", "H100"), ("shared", "L4"), ("newer", "L4")):
        cluster.add_node(name, model, pool=name)
    cluster.install_operator(
        {**WITH_OBJECTS, **SECRET, "mig": {"strategy": "mixed"}, "daemonsets": {"annotations": TEXTS}}
    )
    by_product = {"key": "model", "value_from_label": "nvidia.com/gpu.product", "effect": "NoSchedule"}
    pools = [
        {"name": "Next driver", "selector": f"{POOL}=newer", "driver": {"version": "580.126.20"}},
        {"name": "shared", "selector": f"{POOL}=shared", "taints": [by_product], "sharing": {"time_slicing": 4}},
        {"name": "sliced", "selector": f"{POOL}=sliced", "taints": ["team=7:NoSchedule"], "mig_config": "mine"},
    ]
    layouts = {"gpu_fleet_mig_configs": {"mine": {"1g.10gb": 3, "4g.40gb": 1}}}
    at_once = {"gpu_fleet_allow_driver_restart": True, "gpu_fleet_max_parallel": 3, "gpu_fleet_max_unavailable": 3}
    playbooks.converge({"gpu_fleet_pools": pools, **layouts, **at_once})
    before, audit = cluster.release_values(), cluster.sandbox.audit()

    play = playbooks.run("gpuops.fleet.export", {"gpu_fleet_export_dest": "found.yml"})
    text = (playbooks.folder / "found.yml").read_text()
    assert f"converge -e @{playbooks.folder / 'found.yml'} --check" in play.output
    found = yaml.safe_load(text.replace("!unsafe ", ""))
    assert {pool["name"]: pool for pool in found["gpu_fleet_pools"]} == {p["name"]: {**p, "gpus": 2} for p in pools}
    assert found["gpu_fleet_mig_configs"] == layouts["gpu_fleet_mig_configs"]
    assert found["gpu_fleet_operator_values"]["daemonsets"] == {"annotations": TEXTS}
    assert "hunter2" not in text + play.output
    assert (playbooks.converge(text).changed, audit.writes()) == (0, [])

    playbooks.converge(text + "  dcgmExporter: {enabled: false}\n")
    assert cluster.release_values() == {**before, "dcgmExporter": {"enabled": False}}


@pytest.mark.slow
@pytest.mark.parametrize("stack", ["dra", "olm", "none"])
def test_other_stacks(cluster, modules, tmp_path, stack):
    cluster.add_node("gpu-1", "L4", pool="a", labels={"nvidia.com/gpu.present": "true"} if stack == "none" else {})
    if stack == "dra":
        cluster.install_operator(WITH_DRA)
    elif stack == "olm":
        cluster.install_operator_without_helm()
    result = modules.succeed(EXPORT, export_dest=str(tmp_path / "fleet.yml"))
    assert result["pool_names"] == ["a"]
    assert ("gpu_fleet_operator_values" in yaml.safe_load(result["text"])) == (stack == "dra")
    assert_nothing_to_do(modules, result["text"])


@pytest.mark.slow
def test_hosts_that_share_a_path_each_get_a_file(playbooks):
    hosts = {"a": {}, "b": {}, "c": {"gpu_fleet_export_dest": "c.yml"}}
    inventory = playbooks.write("hosts.json", json.dumps({"all": {"hosts": hosts}}))
    own_file = "gpuops.fleet._own_file('fleet.yml', 'gpu_fleet_export_dest', inventory_hostname, groups.all, hostvars)"
    play = playbooks.play(
        None,
        *("-i", inventory),
        hosts="all",
        tasks=[{"ansible.builtin.debug": {"msg": f"{{{{ gpu_fleet_export_dest | default('') | {own_file} }}}}"}}],
    )
    assert all(f'"{playbooks.folder / name}"' in play.output for name in ("a-fleet.yml", "b-fleet.yml", "c.yml")), (
        play.output
    )
