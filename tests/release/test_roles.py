"""Our roles in other people's plays."""

import json

import yaml

from tests.integration.scenes import leftovers, working_nodes
from tests.sandbox.sandbox import ROOT

ROLES = sorted(path.name for path in (ROOT / "roles").iterdir())
TEMPLATE = "{{ lookup('ansible.builtin.pipe', 'touch templated') }}{{ 6 * 7 }}"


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
        roles.append(
            {"role": "gpuops.fleet.taints", "gpu_fleet_nodes": [name], "gpu_fleet_taints": f"{name}=1:NoSchedule"}
        )
    playbooks.play(None, roles=roles)
    assert [cluster.taints(name) for name in "ab"] == [["a=1:NoSchedule"], ["b=1:NoSchedule"]]


def test_text_from_the_cluster_is_never_templated(cluster, stacked, stacked_playbooks):
    playbooks = stacked_playbooks
    working_nodes(cluster, 1, "H100")
    cluster.api.patch("nodes", "gpu-1", {"metadata": {"annotations": {"gpuops.fleet/paused": TEMPLATE}}})
    fleet = {
        "gpu_fleet_taints": ["nvidia.com/gpu=true:NoSchedule"],
        "gpu_fleet_mig_config": "all-1g.10gb",
        "gpu_fleet_report_json": "report.json",
        "gpu_fleet_report_html": "report.html",
        "gpu_fleet_fail_on_drift": True,
    }
    outputs = [playbooks.converge(fleet, env={"ANSIBLE_SHOW_CUSTOM_STATS": "true"}, fails=True).output]
    outputs.append(playbooks.run("gpuops.fleet.drain", {"gpu_fleet_nodes": "gpu-1"}, fails=True).output)
    inventory = playbooks.write(
        "gpu_nodes.yml", {"plugin": "gpuops.fleet.gpu_nodes", "compose": {"why": "gpu_node.findings[0].message"}}
    )
    show = {"ansible.builtin.debug": {"msg": "{{ why }} {{ gpu_node.findings[0].message }}"}}
    outputs.append(playbooks.play(None, "-i", inventory, hosts="health_healthy", tasks=[show]).output)
    report = json.loads((playbooks.folder / "report.json").read_text())["clusters"]["localhost"]
    assert [TEMPLATE in text for text in (*outputs, report["findings"][0]["message"])] == [True] * 4
    assert list(playbooks.folder.rglob("templated")) + list(ROOT.glob("playbooks/templated")) == []


def test_every_role_has_an_argument_spec_and_only_prefixed_variables():
    for role in ROLES:
        spec = yaml.safe_load((ROOT / "roles" / role / "meta/argument_specs.yml").read_text())
        assert all(name.startswith("gpu_fleet_") for name in spec["argument_specs"]["main"]["options"]), role
        files = [*(ROOT / "roles" / role).glob("tasks/*.yml"), *(ROOT / "roles" / role).glob("vars/*.yml")]
        made = [name for file in files for name in _variables_made(yaml.safe_load(file.read_text()))]
        assert [name for name in made if not name.startswith("__gpu_fleet_")] == [], role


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
