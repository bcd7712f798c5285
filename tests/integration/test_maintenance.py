"""The role node_maintenance, and the playbooks drain, cordon and uncordon."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.integration.scenes import leftovers, on, record, working_nodes
from tests.sandbox.outages import OutageWatch
from tests.sandbox.waiting import wait_until


def maintain(playbooks, names, tasks, fails=False, serial=1, file="main.yml", handlers=(), **fleet):
    inventory = playbooks.write(
        "nodes.yml", {"gpus": {"hosts": dict.fromkeys(names), "vars": {"ansible_connection": "local"}}}
    )
    playbooks.write("main.yml", json.dumps(tasks))
    role = {"role": "gpuops.fleet.node_maintenance", "gpu_fleet_maintenance_tasks": file}
    fleet["gpu_fleet_selector"] = "meant-for=converge"
    return playbooks.play(
        fleet, "-i", inventory, hosts="gpus", serial=serial, roles=[role], handlers=list(handlers), fails=fails
    )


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
    assert (
        "gpu-1 stays cordoned"
        in maintain(
            playbooks, names, [lift], handlers=[{"name": "reboot", "ansible.builtin.fail": {}}], fails=True
        ).output
    )
    assert (cluster.cordoned(), record(cluster, "gpu-1")["holds"]) == ({"gpu-1"}, ["node maintenance"])
    maintain(playbooks, names, [{"ansible.builtin.debug": {}}])
    assert (cluster.cordoned(), leftovers(cluster)) == (set(), [])


def test_a_missing_file_and_too_wide_a_batch_are_refused_before_any_drain(cluster, playbooks):
    names = working_nodes(cluster, 2)
    audit = cluster.sandbox.audit()
    assert "there is no file" in maintain(playbooks, names, [], file="rebot.yml", fails=True).output
    assert "lower serial" in maintain(playbooks, names, [], serial=2, fails=True).output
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
