"""Nodes that are deleted while we have them, and the annotations that ask autoscalers not to do that."""

import pytest

from tests.integration.people import annotate, annotations, evictions, failures
from tests.integration.runners import codes
from tests.integration.scenes import NEW_DRIVER, RECORD, ROLL, await_phase, on, outdated_nodes, record, uids
from tests.sandbox.cluster import OLD_DRIVER
from tests.sandbox.hardware import Fault
from tests.sandbox.outages import OutageWatch

DRAIN, DRIVER = "gpu_node_drain", "gpu_driver_rollout"
KARPENTER, AUTOSCALER = "karpenter.sh/do-not-disrupt", "cluster-autoscaler.kubernetes.io/scale-down-disabled"


class TestTheAnnotationsForAutoscalers:
    @pytest.mark.slow
    def test_they_come_and_go_with_the_record_and_the_owners_values_return(self, cluster, modules):
        outdated_nodes(cluster, 1)
        annotate(cluster, "gpu-1", {AUTOSCALER: "false"})
        before = annotations(cluster, "gpu-1")
        with OutageWatch(cluster.api) as outages:
            modules.succeed(DRIVER, **ROLL)
        seen = {(RECORD in each, each.get(KARPENTER), each.get(AUTOSCALER)) for each in outages.annotations["gpu-1"]}
        assert seen == {(False, None, "false"), (True, "true", "true")}
        assert (cluster.driver("gpu-1"), annotations(cluster, "gpu-1")) == (NEW_DRIVER, before)

    def test_a_held_node_has_them_and_keeps_those_that_were_not_ours(self, cluster, modules):
        owners = {"plain": {}, "protected": {KARPENTER: "true"}, "edited": {}}
        for name, own in owners.items():
            cluster.add_node(name)
            annotate(cluster, name, own)
        modules.succeed(DRAIN, nodes=list(owners), reason="kernel")
        for name in owners:
            assert annotations(cluster, name).items() >= {KARPENTER: "true", AUTOSCALER: "true"}.items()
        annotate(cluster, "edited", {AUTOSCALER: "false"})
        modules.succeed(DRAIN, nodes=list(owners), state="uncordoned")
        assert {name: annotations(cluster, name) for name in owners} == {**owners, "edited": {AUTOSCALER: "false"}}

    def test_they_are_removed_after_a_person_has_removed_the_record(self, cluster, modules):
        cluster.add_node("node")
        modules.succeed(DRAIN, nodes=["node"], state="cordoned")
        annotate(cluster, "node", {RECORD: None})
        assert codes(modules.succeed(DRIVER, nodes=["node"])) == {"node": "marks-removed"}
        assert (annotations(cluster, "node"), cluster.taints("node"), cluster.cordoned()) == ({}, [], {"node"})


def test_a_canary_that_is_removed_after_it_cost_a_job_stops_its_goal(cluster, modules):
    outdated_nodes(cluster, 2)
    first, second = (cluster.run_workload(f"job-{name}", on(name)) for name in ("gpu-1", "gpu-2"))
    cluster.set_faults("gpu-1", Fault.SLOW_DRIVER_BUILD)
    audit, evicting = cluster.sandbox.audit(), {**ROLL, "drain": {"busy": "evict"}}
    run = modules.start(DRIVER, **evicting)
    await_phase(cluster, "gpu-1", "verifying")
    cluster.api.delete("nodes", "gpu-1")
    assert codes(run.result()) == {"gpu-1": "canary-lost", "gpu-2": "goal-stopped"}
    assert codes(modules.fail(DRIVER, **evicting)) == {"gpu-2": "goal-stopped"}
    assert [failure["node"] for failure in failures(cluster)] == ["gpu-1"]
    assert set(evictions(audit)) == {first[0]["metadata"]["name"]}
    assert (uids(cluster.workload_pods("job-gpu-2")), cluster.driver("gpu-2")) == (uids(second), OLD_DRIVER)


@pytest.mark.parametrize("sees_the_gap", [False, True])
def test_a_drain_fails_if_its_node_is_registered_again_under_the_same_name(cluster, modules, sees_the_gap):
    """The task after a drain may well be a reboot, and the new Node is neither cordoned nor empty."""
    cluster.add_node("node")
    cluster.run_workload("guarded", on("node"), min_available=1, limits={"cpu": 1})
    old = cluster.node("node")

    def register_again(line):
        """The run waits for this call. After the deletion, its next line is the one that ends the visit."""
        if cluster.cordoned():
            cluster.api.delete("nodes", "node")
            if sees_the_gap:
                return
        if not cluster.api.list("nodes"):
            metadata = {"name": "node", "labels": old["metadata"]["labels"]}
            cluster.api.create("nodes", {"metadata": metadata, "status": old["status"]})

    result = modules.fail(DRAIN, nodes=["node"], reason="reboot", progress=register_again)
    assert (codes(result), record(cluster, "node")) == ({"node": "node-replaced"}, None)
