"""Our roles in other people's plays."""

import re
from pathlib import Path

import yaml

from tests.integration.scenes import leftovers, working_nodes
from tests.release.installation import Installation
from tests.sandbox.sandbox import ROOT

ROLES = sorted(path.name for path in (ROOT / "roles").iterdir())


def test_every_role_runs_twice_in_a_play_with_a_login_from_module_defaults_alone(cluster, playbooks):
    working_nodes(cluster, 1, "H100")
    playbooks.write("tasks.yml", [{"ansible.builtin.command": "sh -c 'echo >> maintained'"}])
    fleet = {
        "gpu_fleet_operator_values": {"mig": {"strategy": "mixed"}},
        "gpu_fleet_taints": ["nvidia.com/gpu=true:NoSchedule"],
        "gpu_fleet_mig_config": "all-3g.40gb",
        "gpu_fleet_maintenance_tasks": "tasks.yml",
        "gpu_fleet_node": "gpu-1",
    }
    ways = ("ansible.builtin.import_role", "ansible.builtin.include_role")
    tasks = [{way: {"name": f"gpuops.fleet.{role}"}} for role in reversed(ROLES) for way in ways]
    defaults = {"group/gpuops.fleet.k8s": {"kubeconfig": str(cluster.sandbox.kubeconfig)}}
    no_sudo = {"KUBECONFIG": "/nonexistent", "ANSIBLE_BECOME_EXE": "/nonexistent"}
    playbooks.play(fleet, tasks=tasks, module_defaults=defaults, env=no_sudo)
    assert (cluster.taints("gpu-1"), cluster.resources("gpu-1")) == (
        fleet["gpu_fleet_taints"],
        {"nvidia.com/mig-3g.40gb": 4},
    )
    assert (cluster.release_revisions(), cluster.cordoned(), leftovers(cluster)) == (2, set(), [])
    assert (playbooks.folder / "maintained").read_text() == "\n\n"
    assert cluster.api.get("serviceaccounts", "gpuops-fleet-read", "gpuops-fleet")


def test_a_role_takes_other_variables_each_time(cluster, playbooks):
    roles = []
    for name in "ab":
        cluster.add_node(name)
        own = {"gpu_fleet_nodes": [name], "gpu_fleet_taints": f"{name}=1:NoSchedule"}
        roles.append({"role": "gpuops.fleet.taints", "vars": own})
    playbooks.play(None, roles=roles)
    assert [cluster.taints(name) for name in "ab"] == [["a=1:NoSchedule"], ["b=1:NoSchedule"]]


def test_another_collection_can_depend_on_ours(cluster, tarball, tmp_path):
    working_nodes(cluster, 1)
    installation = Installation(cluster.sandbox, tmp_path)
    installation.galaxy("build", Path(__file__).parent / "acme_platform")
    theirs = tmp_path / "acme-platform-1.0.0.tar.gz"
    assert "gpuops.fleet" in installation.galaxy("install", "--offline", theirs, fails=True)
    installation.install(tarball, theirs)
    installation.playbooks.run(
        "acme.platform.site", {"acme_team": "vision", "acme_list": str(tmp_path / "products.txt")}
    )
    assert cluster.taints("gpu-1") == ["nvidia.com/gpu=vision:NoSchedule"]
    assert (tmp_path / "products.txt").read_text() == "gpu-1 NVIDIA-L4"


def test_the_page_on_importing_runs_as_it_is_written(cluster, playbooks):
    working_nodes(cluster, 1, daemonsets={"tolerations": [{"operator": "Exists"}]})
    blocks = re.findall(r"```yaml\n(- .*?)```", (ROOT / "docs/importing.md").read_text(), re.DOTALL)
    output = playbooks.run(playbooks.write("site.yml", "".join(blocks)), {"unrelated": 1}).output
    assert "1 node: 1 changed. Changed: gpu-1" in output and "Faulty: []" in output, output
    assert cluster.taints("gpu-1") == ["team=vision:NoSchedule"]


def test_a_rescue_reads_why_a_role_failed(cluster, playbooks):
    block = {
        "block": [{"ansible.builtin.include_role": {"name": "gpuops.fleet.taints"}}],
        "rescue": [{"ansible.builtin.copy": {"content": "{{ gpu_fleet_result.failure }}", "dest": "failure.txt"}}],
    }
    playbooks.play({"gpu_fleet_nodes": "gpu-9", "gpu_fleet_taints": "a=1:NoSchedule"}, tasks=[block])
    assert "gpu-9" in (playbooks.folder / "failure.txt").read_text()


def test_every_role_has_an_argument_spec_and_only_prefixed_variables():
    for role in ROLES:
        spec = yaml.safe_load((ROOT / "roles" / role / "meta/argument_specs.yml").read_text())
        assert all(name.startswith("gpu_fleet_") for name in spec["argument_specs"]["main"]["options"]), role
        files = [*(ROOT / "roles" / role).glob("tasks/*.yml"), *(ROOT / "roles" / role).glob("vars/*.yml")]
        made = [name for file in files for name in _variables_made(yaml.safe_load(file.read_text()))]
        assert [name for name in made if not name.startswith("__gpu_fleet_")] in ([], ["gpu_fleet_result"]), role


def _variables_made(content):
    if isinstance(content, dict):
        yield from content
        return
    for task in content:
        yield from (
            *task.get("vars", ()),
            *task.get("ansible.builtin.set_fact", ()),
            *filter(None, [task.get("register")]),
        )
        for section in ("block", "rescue", "always"):
            yield from _variables_made(task.get(section, []))
