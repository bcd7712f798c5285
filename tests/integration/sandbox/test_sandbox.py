"""The sandbox keeps to itself, and has the bad habits that the other tests rely on."""

import os
import socket
import subprocess
from pathlib import Path

import pytest

from tests.integration.scenes import NEW_DRIVER, outdated_nodes, working_nodes
from tests.sandbox.cluster import NAMESPACE, Cluster
from tests.sandbox.jobs import Queue, Shape
from tests.sandbox.sandbox import Sandbox
from tests.sandbox.simulator.operands import DRIVER
from tests.sandbox.waiting import wait_until

LISTENING, LOOPBACK = "0A", "0100007F"


def children():
    return {pid for path in Path("/proc/self/task").glob("*/children") for pid in path.read_text().split()}


def listening_addresses(pids):
    sockets = {os.readlink(link) for pid in pids for link in Path(f"/proc/{pid}/fd").iterdir() if link.exists()}
    tables = [path.read_text().splitlines()[1:] for path in Path("/proc/net").glob("tcp*")]
    rows = [line.split() for table in tables for line in table]
    return {row[1].split(":")[0] for row in rows if row[3] == LISTENING and f"socket:[{row[9]}]" in sockets}


def test_it_stays_on_loopback_leaves_the_users_kubeconfig_alone_and_cleans_up(monkeypatch, tmp_path):
    users = tmp_path / ".kube/config"
    users.parent.mkdir()
    users.write_text("{ whoever reads this fails")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("KUBECONFIG", str(users))
    before = children()
    with Sandbox() as sandbox:
        working_nodes(Cluster(sandbox), 1)
        assert "gpu-1" in sandbox.run("kubectl", "get", "nodes").stdout
        assert len(children() - before) == 4
        assert listening_addresses({*(children() - before), "self"}) == {LOOPBACK}
    assert children() == before
    assert not sandbox.folder.exists()
    assert sorted(tmp_path.rglob("*")) == [users.parent, users]
    assert users.read_text() == "{ whoever reads this fails"
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", sandbox.simulator.kubelet_port))


def test_the_audit_log_counts_writes_and_leaves_out_the_simulators(cluster):
    audit = cluster.sandbox.audit()
    cluster.add_node("node")
    cluster.sandbox.run("kubectl", "cordon", "node", check=True)
    assert [write[:3] for write in audit.writes()] == [("patch", "nodes", "node")]


def test_the_driver_manager_lifts_anyones_cordon(cluster):
    outdated_nodes(cluster, 1)
    cluster.cordon("gpu-1")
    cluster.world.host("gpu-1").delete_pods(DRIVER.app)
    wait_until(lambda: cluster.driver("gpu-1") == NEW_DRIVER, "the new driver")
    assert cluster.cordoned() == set()


def test_a_withdrawn_resource_lingers_and_exec_gives_real_exit_codes(cluster):
    working_nodes(cluster, 1, "H100", mig={"strategy": "mixed"})
    cluster.api.patch("nodes", "gpu-1", {"metadata": {"labels": {"nvidia.com/mig.config": "all-7g.80gb"}}})
    wait_until(lambda: cluster.resources("gpu-1") == {"nvidia.com/mig-7g.80gb": 2}, "the layout")
    status = cluster.node("gpu-1")["status"]
    assert (status["allocatable"]["nvidia.com/gpu"], status["capacity"]["nvidia.com/gpu"]) == ("0", "2")

    manager = cluster.operand("gpu-1", "nvidia-mig-manager")["metadata"]["name"]
    command = ("kubectl", "exec", "-n", NAMESPACE, manager, "--", "nvidia-mig-parted", "assert")
    command += ("-f", "/etc/nvidia-mig-manager/generated-config.yaml", "-c")
    assert "currently applied" in cluster.sandbox.run(*command, "all-7g.80gb", check=True).stdout
    with pytest.raises(subprocess.CalledProcessError, match="exit status 1"):
        cluster.sandbox.run(*command, "all-disabled", check=True)


def test_a_job_ends_on_request_or_in_time_and_the_queue_refills_the_nodes_that_are_open(cluster, jobs):
    names = working_nodes(cluster, 2)
    jobs.run("train", *names)
    with Queue(jobs, Shape(seconds=0.1), Shape(gpus=1), Shape(gpus=1)):
        assert jobs.running() == {"gpu-1": {"train"}, "gpu-2": {"train"}}
        cluster.cordon("gpu-1")
        jobs.finish("train")
        wait_until(lambda: jobs.nodes("queued-3") and jobs.pods("queued-4"), "the queue")
        wait_until(lambda: "queued-1" in jobs.succeeded(), "the short job")
    assert (jobs.running(), jobs.harmed()) == ({"gpu-2": {"queued-2", "queued-3"}}, set())


def test_a_job_that_loses_a_pod_counts_as_harmed_and_keeps_its_other_gpus(cluster, jobs):
    lost, kept = jobs.run("train", *working_nodes(cluster, 2))
    cluster.cordon(lost["spec"]["nodeName"])
    cluster.api.evict(lost)
    wait_until(lambda: "Failed" in [pod["status"]["phase"] for pod in jobs.pods("train")], "the pod to stop")
    assert (jobs.harmed(), jobs.nodes("train")) == ({"train"}, [kept["spec"]["nodeName"]])
