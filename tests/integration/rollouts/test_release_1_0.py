"""Nodes that release 1.0.0 left behind are finished or returned by this one.

`release_1_0/` holds what that release wrote to a sandbox, byte for byte: each node's annotations and labels at one
moment of a run, and its ledger. Clusters hold such texts, so never edit them to make a test pass. A node's name gives
its work, its phase, and whether someone else had cordoned it before.
"""

import json
from pathlib import Path

import pytest

from tests.integration.people import annotations, delete_operand, failures
from tests.integration.runners import codes
from tests.integration.scenes import NEW_DRIVER, RECORD, ROLL, bare_pod, drivers, leftovers, record, slow, working_nodes
from tests.sandbox.cluster import OLD_DRIVER, VALUES
from tests.sandbox.hardware import Fault
from tests.sandbox.waiting import wait_until

FOLDER = Path(__file__).parent / "release_1_0"
NODES = json.loads((FOLDER / "nodes.json").read_text())
DRAIN, DRIVER, MIG = "gpu_node_drain", "gpu_driver_rollout", "mig_config_apply"
CONFIG, HALVES = "all-3g.40gb", {"nvidia.com/mig-3g.40gb": 4}
WIDE = {"max_parallel": 12, "max_unavailable": "100%", "max_failures": 2}  # the ledger has two for each goal


def named(part, names=NODES):
    return [name for name in names if part in name]


def restore_ledger(cluster):
    cluster.api.create("namespaces", {"metadata": {"name": "gpuops-fleet"}}, ignore=[409])
    ledger = {"metadata": {"name": "failures"}, "data": {"failures.json": (FOLDER / "failures.json").read_text()}}
    cluster.api.create("configmaps", ledger, "gpuops-fleet")


def restore(cluster, names):
    restore_ledger(cluster)
    for name in names:
        cluster.api.patch("nodes", name, {"metadata": NODES[name], "spec": {"unschedulable": True}})


def assert_only_holds_remain(cluster, names):
    held = named("held", names)
    assert sorted(leftovers(cluster)) == sorted(held)
    assert [record(cluster, name)["holds"] for name in held] == [["ticket 7"]] * len(held)
    assert cluster.cordoned() == {*held, *named("cordoned", names)}


def assert_all_returned(cluster, names):
    assert (cluster.cordoned(), leftovers(cluster)) == (set(named("cordoned", names)), [])
    assert [failure for failure in failures(cluster) if failure["node"] in names] == []


@pytest.mark.parametrize(
    "names",
    [["driver-verifying-cordoned", "driver-held"], slow(named("driver-"))],
    ids=["some", "all"],
)
def test_driver_work(cluster, modules, names):
    for name in names:
        cluster.add_node(name, "L4")
    cluster.install_operator()
    cluster.change_policy({"driver": {"version": NEW_DRIVER}})
    restore(cluster, names)
    restarted = [name for name in names if record(cluster, name)["phase"] in ("verifying", "failed", "held")]
    for name in restarted:  # the driver manager lifts their cordons, and what made them fail is mended
        delete_operand(cluster, name)
    wait_until(lambda: all(map(cluster.is_working, restarted)), "their new drivers")

    modules.succeed(DRIVER, **ROLL, **WIDE)
    assert set(drivers(cluster, names)) == {NEW_DRIVER}
    assert_only_holds_remain(cluster, names)
    modules.succeed(DRAIN, nodes=named("held", names), state="uncordoned")
    assert_all_returned(cluster, names)


def restore_mig_nodes(cluster, names):
    """Add the nodes, with their GPUs as the run left them."""
    by_exec = named("exec-", names)
    for name in names:
        cluster.add_node(name, "H100")
    cluster.install_operator({**VALUES, "mig": {"strategy": "mixed"}})
    for name in by_exec:
        cluster.set_faults(name, Fault.MIG_MANAGER_HANGS)
    for name in named("applying", by_exec) + named("verifying", by_exec):  # mig-parted had run
        for gpu in cluster.world.machines[name].gpus:
            gpu.mig_enabled, gpu.instances = True, {"3g.40gb": 2}
        for app in ("nvidia-device-plugin-daemonset", "gpu-feature-discovery"):
            delete_operand(cluster, name, app)
    restore(cluster, names)
    for name in named("paused", names):
        wait_until(lambda name=name: "nvidia.com/gpu.product" not in cluster.labels(name), "its operands to stop")
    for name in named("label-failed", names):  # its manager succeeds this time
        wait_until(lambda name=name: cluster.resources(name) == HALVES and cluster.is_working(name), "its layout")


@pytest.mark.parametrize(
    "names",
    [["label-verifying", "exec-applying-cordoned"], slow(named("label-")), slow(named("exec-"))],
    ids=["some", "label", "exec"],
)
def test_mig_work(cluster, modules, names):
    by_exec, held = named("exec-", names), named("held", names)
    restore_mig_nodes(cluster, names)
    pools = [{"name": "hung", "nodes": by_exec, "mig_method": "exec"}] if by_exec else []
    arguments, still_broken = {"config": CONFIG, "pools": pools, **WIDE}, named("exec-failed", names)
    result = modules.run(MIG, **arguments)
    failed = {node["name"]: node["code"] for node in result["nodes"] if node["status"] in ("failed", "blocked")}
    assert failed == dict.fromkeys(still_broken, "failed-earlier")
    if still_broken:
        assert {name: annotations(cluster, name)[RECORD] for name in still_broken} == {
            name: NODES[name]["annotations"][RECORD] for name in still_broken
        }
        modules.succeed(MIG, **arguments, nodes=still_broken, retry_failed=True)
    assert_only_holds_remain(cluster, names)
    if held:
        method = "exec" if by_exec else "label"
        modules.succeed(DRAIN, nodes=held, state="uncordoned", restore_mig=True, mig_method=method, **WIDE)
    assert_all_returned(cluster, names)
    assert {name: cluster.resources(name) for name in names} == dict.fromkeys(names, HALVES)
    assert [name for name in names if "paused-for" in str(cluster.labels(name))] == []
    without_note = [name for name in names if "gpuops.fleet/mig" not in annotations(cluster, name)]
    assert without_note == []


def test_drains_and_holds(cluster, modules):
    names = named("drain-")
    for name in (*names, "drain-failed"):
        cluster.add_node(name)
    for name in (*named("draining", names), "drain-failed"):
        bare_pod(cluster, f"pod-{name}", name)
    restore(cluster, names)
    names.append("drain-failed")

    modules.succeed(DRAIN, nodes=names, reason="kernel", drain={"force": True}, max_parallel=len(names))
    assert cluster.api.list("pods", "default") == []
    holds = {name: record(cluster, name)["holds"] for name in names}
    assert holds == {name: ["fan", "kernel"] if "brake" in name else ["kernel"] for name in names}
    modules.succeed(DRAIN, nodes=names, state="uncordoned")
    assert_all_returned(cluster, names)


def test_its_ledger_still_stops_a_driver_and_a_layout_on_other_nodes(cluster, modules):
    working_nodes(cluster, 1, "H100", mig={"strategy": "mixed"})
    cluster.change_policy({"driver": {"version": NEW_DRIVER}})
    restore_ledger(cluster)
    audit = cluster.sandbox.audit()
    for module, arguments in ((DRIVER, ROLL), (MIG, {"config": CONFIG}), (MIG, {"config": CONFIG, "method": "exec"})):
        assert codes(modules.fail(module, **arguments)) == {"gpu-1": "goal-stopped"}
    assert (audit.writes(), cluster.driver("gpu-1")) == ([], OLD_DRIVER)
