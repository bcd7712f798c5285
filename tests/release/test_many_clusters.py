"""Each inventory host is one cluster."""

import json

import pytest

from tests.integration.scenes import working_nodes
from tests.sandbox.cluster import Cluster
from tests.sandbox.hardware import Fault
from tests.sandbox.sandbox import Sandbox
from tests.sandbox.waiting import wait_until

TAINT = "nvidia.com/gpu=true:NoSchedule"
STATS = {"ANSIBLE_STDOUT_CALLBACK": "ansible.posix.json", "ANSIBLE_SHOW_CUSTOM_STATS": "true"}


@pytest.fixture
def second():
    with Sandbox(economical=True) as sandbox:
        yield Cluster(sandbox)


def inventory(playbooks, **kubeconfigs):
    hosts = {name: {"gpu_fleet_kubeconfig": str(path)} for name, path in kubeconfigs.items()}
    return playbooks.write("clusters.yml", {"all": {"hosts": hosts}})


def test_two_clusters_converge_and_an_unreachable_third_is_reported_with_them(cluster, second, playbooks):
    with Sandbox() as stopped:
        gone = playbooks.write("gone.kubeconfig", stopped.kubeconfig.read_text())
    working_nodes(cluster, 1, "H100")
    working_nodes(second, 2)
    hosts = inventory(playbooks, paris=cluster.sandbox.kubeconfig, oslo=second.sandbox.kubeconfig, lima=gone)
    fleet = {
        "gpu_fleet_operator_values": {"mig": {"strategy": "mixed"}},
        "gpu_fleet_taints": [TAINT],
        "gpu_fleet_report_json": "out/report.json",
        "gpu_fleet_report_html": "out/report.html",
    }
    done = cluster.sandbox.run(
        *playbooks.arguments("gpuops.fleet.converge", fleet, "-i", hosts), env=STATS, cwd=playbooks.folder
    )
    assert done.returncode == 2, done.stdout + done.stderr
    for each in (cluster, second):
        assert (each.taints("gpu-1"), each.release_values()["mig"]) == ([TAINT], {"strategy": "mixed"})
    expected = {"lima": "Failed.", "oslo": "Converged. 2 nodes: 2 changed.", "paris": "Converged. 1 node: 1 changed."}
    artifact = json.loads(done.stdout)["global_custom_stats"]["gpu_fleet_report"]
    written = json.loads((playbooks.folder / "out/report.json").read_text())["clusters"]
    for reports in (artifact, written):
        assert {name: report["headline"] for name, report in reports.items()} == expected
        assert "was refused" in reports["lima"]["failure"]
    page = (playbooks.folder / "out/report.html").read_text()
    for name, headline in expected.items():
        assert f"[{name}] {headline}" in done.stderr
        assert f"{name} <span>{headline}" in page


def test_two_hosts_that_reach_one_cluster_are_refused_and_the_others_go_on(cluster, second, playbooks):
    for each in (cluster, second):
        each.add_node("gpu-1", labels={"nvidia.com/gpu.present": "true"})
    another_login = cluster.sandbox.control_plane.write_kubeconfig("sandbox")
    hosts = inventory(playbooks, paris=cluster.sandbox.kubeconfig, oslo=second.sandbox.kubeconfig, again=another_login)
    output = playbooks.converge({"gpu_fleet_taints": [TAINT]}, "-i", hosts, fails=True).output
    for pair in ("paris, again", "again, paris"):
        assert f"The hosts {pair} reach the same cluster" in output
    assert (cluster.taints("gpu-1"), second.taints("gpu-1")) == ([], [TAINT])
    playbooks.run("gpuops.fleet.drain", {"gpu_fleet_nodes": "gpu-1"}, "-i", hosts, fails=True)
    assert (cluster.cordoned(), second.cordoned()) == (set(), {"gpu-1"})


def test_a_slow_cluster_does_not_hold_up_anothers_next_step(cluster, second, playbooks):
    for each in (cluster, second):
        working_nodes(each, 1, "H100")
        each.change_policy({"driver": {"version": "580.126.20"}})
    cluster.set_faults("gpu-1", Fault.SLOW_DRIVER_BUILD)
    hosts = inventory(playbooks, slow=cluster.sandbox.kubeconfig, quick=second.sandbox.kubeconfig)
    with playbooks.started(
        {"gpu_fleet_allow_driver_restart": True, "gpu_fleet_mig_config": "all-1g.10gb"}, "-i", hosts
    ):
        wait_until(lambda: second.resources("gpu-1") == {"nvidia.com/gpu": 14}, "the quick cluster's MIG step")
        wait_until(lambda: cluster.cordoned() == {"gpu-1"}, "the slow cluster to be in its driver step")
        assert cluster.labels("gpu-1")["nvidia.com/mig.config"] == "all-disabled"
