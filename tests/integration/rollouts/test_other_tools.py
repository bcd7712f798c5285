"""Nodes that kured, Skyhook or Rancher's upgrade controller is working on, and holds that those tools could lift."""

import json

import pytest

from tests.integration.people import annotate, delete_operand, finish_job, uncordon
from tests.integration.runners import codes, finding, finding_ids
from tests.integration.scenes import (
    ROLL,
    await_phase,
    bare_gpu_pod,
    bare_pod,
    drivers,
    leftovers,
    on,
    outdated_nodes,
    working_nodes,
)
from tests.sandbox.cluster import OLD_DRIVER
from tests.sandbox.waiting import wait_until

DRAIN, DRIVER = "gpu_node_drain", "gpu_driver_rollout"
HELD, PLUGIN = "gpuops.fleet/held", "nvidia-device-plugin-daemonset"
TOLERATING = {"tolerations": [{"key": HELD, "operator": "Exists"}]}


def install_kured(cluster):
    """Create its DaemonSet, which holds its lock. It needs no pods here."""
    labels = {"name": "kured"}
    pod = {"nodeSelector": labels, "containers": [{"name": "kured", "image": "registry.example/kured:1"}]}
    spec = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
    cluster.api.create("daemonsets", {"metadata": {"name": "kured"}, "spec": spec}, "default")


def kureds_lock(cluster, name):
    lock = json.dumps({"nodeID": name, "metadata": {"unschedulable": False}, "TTL": 0})
    annotate(cluster, "kured", {"weave.works/kured-node-lock": lock}, "daemonsets", "default")


def kureds_annotation(cluster, name):
    annotate(cluster, name, {"weave.works/kured-reboot-in-progress": "2026-01-01T00:00:00Z"})


def skyhooks_annotation(cluster, name):
    annotate(cluster, name, {"skyhook.nvidia.com/cordon_tuning": "true"})


def ranchers_pod(cluster, name):
    bare_pod(cluster, "upgrade", name, meta={"labels": {"app": "upgrade", "upgrade.cattle.io/node": name}})


def test_a_node_that_one_of_them_has_cordoned_gets_no_write(cluster, modules):
    marks = (kureds_lock, skyhooks_annotation, ranchers_pod)
    names = outdated_nodes(cluster, len(marks))
    install_kured(cluster)
    for name, mark in zip(names, marks, strict=True):
        mark(cluster, name)
        cluster.cordon(name)
    audit = cluster.sandbox.audit()
    for check in (True, False):
        assert codes(modules.succeed(DRIVER, **ROLL, check=check)) == dict.fromkeys(names, "other-tool")
    assert audit.writes() == []


@pytest.mark.slow
def test_a_node_that_one_of_them_marks_during_our_wait_is_given_back(cluster, modules):
    marks = (kureds_annotation, kureds_lock, skyhooks_annotation, ranchers_pod)
    names = outdated_nodes(cluster, len(marks))
    install_kured(cluster)
    for name in names:
        bare_gpu_pod(cluster, f"job-{name}", name)
    run = modules.start(DRIVER, **ROLL, drain={"busy": "wait"})
    for name, mark in zip(names, marks, strict=True):
        await_phase(cluster, name, "draining")
        mark(cluster, name)
        finish_job(cluster, f"job-{name}")
    assert codes(run.result()) == dict.fromkeys(names, "other-tool")
    assert (set(drivers(cluster, names)), leftovers(cluster)) == ({OLD_DRIVER}, [])


class TestAHoldThatIsLaidDuringTheirWork:
    def hold_under_skyhook(self, cluster, modules):
        skyhooks_annotation(cluster, "gpu-1")
        cluster.cordon("gpu-1")
        return modules.succeed(DRAIN, nodes=["gpu-1"], state="cordoned", reason="fan")

    def test_its_taint_keeps_pods_off_after_they_uncordon_the_node(self, cluster, modules):
        def is_kept_off():
            return "untolerated taint" in str(cluster.api.get("pods", "job", "default")["status"])

        working_nodes(cluster, 1, **{"daemonsets": TOLERATING, "node-feature-discovery": {"worker": TOLERATING}})
        assert "hold-unprotected" not in finding_ids(self.hold_under_skyhook(cluster, modules))
        annotate(cluster, "gpu-1", {"skyhook.nvidia.com/cordon_tuning": None})
        uncordon(cluster, "gpu-1")
        wait_until(lambda: cluster.taints("gpu-1") == [f"{HELD}=:NoSchedule"], "only our taint to remain")
        spec = {"nodeSelector": on("gpu-1"), "containers": [{"name": "main", "image": "work:1"}]}
        cluster.api.create("pods", {"metadata": {"name": "job", "labels": {"app": "job"}}, "spec": spec}, "default")
        wait_until(lambda: is_kept_off() or cluster.workload_pods("job"), "the scheduler")
        assert cluster.workload_pods("job") == []

        assert codes(modules.succeed(DRAIN, nodes=["gpu-1"], state="uncordoned")) == {"gpu-1": "released"}
        assert (HELD in str(cluster.taints("gpu-1")), cluster.cordoned(), leftovers(cluster)) == (False, set(), [])

    def test_a_taint_that_the_operands_do_not_tolerate_is_lifted_only_while_the_node_is_verified(
        self, cluster, modules
    ):
        working_nodes(cluster, 1)
        assert finding_ids(self.hold_under_skyhook(cluster, modules)) == set()
        annotate(cluster, "gpu-1", {"skyhook.nvidia.com/cordon_tuning": None})
        uncordon(cluster, "gpu-1")
        delete_operand(cluster, "gpu-1", PLUGIN)
        assert finding(modules.succeed("gpu_fleet_info"), "operands-held-off")["subject"] == "gpu-1"

        back = {"nodes": ["gpu-1"], "state": "uncordoned", "lift_any_cordon": True}
        cluster.world.delays.plugin_start = float("inf")
        run = modules.start(DRAIN, **back, abandoned=lambda: cluster.operand("gpu-1", PLUGIN) is not None)
        assert (codes(run.result()), HELD in str(cluster.taints("gpu-1"))) == ({"gpu-1": "not-verified"}, True)
        cluster.world.delays.plugin_start = 0
        delete_operand(cluster, "gpu-1", PLUGIN)
        for check in (True, False):
            assert codes(modules.succeed(DRAIN, **back, check=check)) == {"gpu-1": "released"}
        assert (cluster.is_working("gpu-1"), cluster.cordoned(), leftovers(cluster)) == (True, set(), [])
        assert HELD not in str(cluster.taints("gpu-1"))

    def test_it_gets_a_warning_in_place_of_a_taint_that_would_stall_the_upgrade_controller(self, cluster, modules):
        working_nodes(cluster, 1, driver={"version": OLD_DRIVER})
        wait_until(lambda: "upgrade-done" in cluster.labels("gpu-1").values(), "the controller's label")
        warning = finding(self.hold_under_skyhook(cluster, modules), "hold-unprotected")
        assert (warning["severity"], warning["subject"]) == ("warning", "gpu-1")
        assert (HELD in str(cluster.taints("gpu-1")), cluster.cordoned()) == (False, {"gpu-1"})
