"""The role node_maintenance, and the playbooks drain, cordon and uncordon."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.integration.scenes import leftovers, on, phases, record, working_nodes
from tests.sandbox.outages import OutageWatch
from tests.sandbox.waiting import wait_until

PATCH = [{"ansible.builtin.file": {"path": "{{ playbook_dir }}/{{ inventory_hostname }}.patched", "state": "touch"}}]


def maintain(
    playbooks, names, tasks, fails=False, serial=1, file="main.yml", handlers=(), flags=(), when=True, **fleet
):
    inventory = playbooks.write(
        "nodes.yml", {"gpus": {"hosts": dict.fromkeys(names), "vars": {"ansible_connection": "local"}}}
    )
    playbooks.write("main.yml", json.dumps(tasks))
    role = {"role": "gpuops.fleet.node_maintenance", "gpu_fleet_maintenance_tasks": file, "when": when}
    fleet["gpu_fleet_selector"] = "meant-for=converge"
    play = {"hosts": "gpus", "serial": serial, "any_errors_fatal": True, "roles": [role], "handlers": list(handlers)}
    return playbooks.play(fleet, "-i", inventory, *flags, fails=fails, **play)


def patched(playbooks):
    """Return the hosts on which PATCH has run since the last call."""
    files = list(playbooks.folder.glob("*.patched"))
    for file in files:
        file.unlink()
    return {file.stem for file in files}


def headlines(play):
    return re.findall(r"^\[node maintenance\] (.*)", play.output, re.M)


def test_each_node_is_drained_rebooted_and_returned_with_its_layout_in_turn(cluster, playbooks, modules):
    names = working_nodes(cluster, 2, "H100")
    modules.succeed("mig_config_apply", config="all-1g.10gb")
    cluster.run_workload("job", on("gpu-1"))
    reboot = [
        {"ansible.builtin.file": {"path": "{{ inventory_hostname }}.down", "state": "touch"}},
        {"ansible.builtin.wait_for": {"path": "{{ playbook_dir }}/{{ inventory_hostname }}.up"}},
    ]
    with OutageWatch(cluster.api) as outages, ThreadPoolExecutor(1) as background:
        play = background.submit(maintain, playbooks, names, reboot)
        for name in names:
            wait_until(
                lambda name=name: (playbooks.folder / f"{name}.down").exists() or (play.done() and play.result()), name
            )
            assert (cluster.cordoned(), cluster.pods(name, "default")) == ({name}, [])
            cluster.reboot(name)
            playbooks.write(f"{name}.up", "")
        play.result()
    assert len(outages.most_cordoned) == 1
    assert [cluster.resources(name) for name in names] == [{"nvidia.com/gpu": 14}] * 2
    assert (cluster.cordoned(), leftovers(cluster)) == (set(), [])


@pytest.mark.slow
def test_a_failed_task_leaves_its_node_cordoned_and_a_second_play_carries_on(cluster, playbooks):
    names = working_nodes(cluster, 2)
    lift = {"ansible.builtin.command": "kubectl uncordon {{ inventory_hostname }}", "notify": "reboot"}
    play = maintain(playbooks, names, [lift], handlers=[{"name": "reboot", "ansible.builtin.fail": {}}], fails=True)
    assert "gpu-1 stays cordoned" in play.output
    assert headlines(play) == ["Failed. 2 nodes: 1 skipped, 1 failed."]
    assert (cluster.cordoned(), record(cluster, "gpu-1")["holds"]) == ({"gpu-1"}, ["node maintenance"])
    maintain(playbooks, names, [{"ansible.builtin.debug": {}}])
    assert (cluster.cordoned(), leftovers(cluster)) == (set(), [])


@pytest.mark.slow
def test_skip_leaves_a_busy_node_out_of_its_batch_and_wait_fails_on_it(cluster, playbooks, jobs):
    names = working_nodes(cluster, 3)
    jobs.run("train", "gpu-1")
    pool = {"name": "all", "nodes": names, "drain": {"busy": "skip"}}
    fleet = {"gpu_fleet_pools": [pool], "gpu_fleet_max_unavailable": 2}
    reboot = {  # must run before its node returns, also beside a host that is left out
        "name": "reboot",
        "ansible.builtin.command": "kubectl get node {{ inventory_hostname }} -o jsonpath={.spec.unschedulable}",
        "register": "cordoned",
        "failed_when": "cordoned.stdout != 'true'",
    }
    play = maintain(playbooks, names, [{**PATCH[0], "notify": "reboot"}], serial=2, handlers=[reboot], **fleet)
    assert (patched(playbooks), cluster.cordoned(), leftovers(cluster)) == ({"gpu-2", "gpu-3"}, set(), [])
    assert headlines(play) == ["Work is left for a later run. 3 nodes: 2 changed, 1 skipped."]
    play = maintain(playbooks, names, PATCH, gpu_fleet_drain={"busy": "wait", "timeout": 1}, fails=True)
    assert (patched(playbooks), cluster.cordoned(), jobs.harmed()) == (set(), set(), set())
    assert headlines(play) == ["Failed. 3 nodes: 2 skipped, 1 blocked."]


@pytest.mark.slow
def test_reserve_leaves_a_busy_node_out_and_a_later_play_maintains_it(cluster, playbooks, jobs):
    names = working_nodes(cluster, 2)
    jobs.run("train", "gpu-1")
    cluster.run_workload("chat", on("gpu-2"))
    fleet = {"gpu_fleet_drain": {"busy": "reserve"}}
    play = maintain(playbooks, names, PATCH, **fleet)
    assert (patched(playbooks), phases(cluster)) == (set(), {"gpu-1": "reserved"})
    assert headlines(play) == ["Work is left for a later run. 2 nodes: 2 skipped (1 reserved)."]
    assert "never-idle (gpu-2)" in play.output
    jobs.finish("train")
    assert headlines(maintain(playbooks, ["gpu-1"], PATCH, **fleet)) == ["Done. 1 node: 1 changed."]
    assert (patched(playbooks), cluster.cordoned(), leftovers(cluster), jobs.harmed()) == ({"gpu-1"}, set(), [], set())


@pytest.mark.slow
def test_a_reservation_that_uses_up_the_room_fails_no_other_host(cluster, playbooks, jobs):
    names = working_nodes(cluster, 4)
    for name in ("gpu-2", "gpu-3"):
        jobs.run(f"on-{name}", name)
    fleet = {"gpu_fleet_drain": {"busy": "reserve"}, "when": "inventory_hostname != 'gpu-1'"}
    play = maintain(playbooks, names, PATCH, **fleet)
    assert (patched(playbooks), phases(cluster)) == (set(), {"gpu-2": "reserved"})
    assert headlines(play) == ["Work is left for a later run. 4 nodes: 1 ok, 3 skipped (1 reserved)."]
    jobs.finish("on-gpu-2")
    audit = cluster.sandbox.audit()
    predicted = maintain(playbooks, ["gpu-2"], [{"ansible.builtin.debug": {}}], flags=["--check"], **fleet)
    assert (headlines(predicted), audit.writes()) == (["Would change. 1 node: 1 changed."], [])
    maintain(playbooks, ["gpu-2", "gpu-4"], PATCH, **fleet)
    assert (patched(playbooks), cluster.cordoned(), jobs.harmed()) == ({"gpu-2", "gpu-4"}, set(), set())


def test_a_missing_file_and_too_wide_a_batch_are_refused_before_any_drain(cluster, playbooks):
    names = working_nodes(cluster, 2)
    audit = cluster.sandbox.audit()
    assert "there is no file" in maintain(playbooks, names, [], file="rebot.yml", fails=True).output
    play = maintain(playbooks, names, [], serial=2, fails=True)
    assert ("lower serial" in play.output, headlines(play)) == (True, ["Failed. 2 nodes: 2 blocked."])
    assert audit.writes() == []


def test_the_playbooks(cluster, playbooks):
    cluster.add_node("plain")
    cluster.run_workload("web", {}, limits={"cpu": 1})
    fleet = {"gpu_fleet_nodes": "plain", "gpu_fleet_reason": "new disks"}
    assert "nodes or selector" in playbooks.run("gpuops.fleet.drain", {"gpu_fleet_reason": "x"}, fails=True).output
    playbooks.run("gpuops.fleet.cordon", fleet)
    assert (cluster.cordoned(), len(cluster.pods("plain"))) == ({"plain"}, 1)
    assert (
        "Changed\n  plain  drained and held: new disks, evicting" in playbooks.run("gpuops.fleet.drain", fleet).output
    )
    assert cluster.pods("plain") == []
    assert "Done. 1 node: 1 changed." in playbooks.run("gpuops.fleet.uncordon", fleet).output
    assert (cluster.cordoned(), leftovers(cluster)) == (set(), [])
