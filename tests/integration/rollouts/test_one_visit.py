"""A node that needs both a driver and a MIG layout is drained once."""

import itertools
import json

import pytest

from tests.integration.people import evictions
from tests.integration.runners import all_codes
from tests.integration.scenes import NEW_DRIVER, RECORD, ROLL, events, leftovers, on, working_nodes
from tests.sandbox.cluster import OLD_DRIVER
from tests.sandbox.outages import OutageWatch

ROLLOUT = "gpu_node_rollout"
WHOLE, SEVENTHS = {"nvidia.com/gpu": 2}, {"nvidia.com/gpu": 14}
BOTH = {**ROLL, "mig_config": "all-1g.10gb", "drain": {"busy": "evict"}}
FLEET = {f"gpu_fleet_{option}": value for option, value in BOTH.items()}
ALL_CODES = {"driver-replaced", "mig-applied", "pods-evicted"}


def busy_node(cluster):
    """Return the name of the pod on the one node."""
    working_nodes(cluster, 1, "H100")
    return cluster.run_workload("job", on("gpu-1"))[0]["metadata"]["name"]


def state(cluster):
    return cluster.driver("gpu-1"), cluster.resources("gpu-1")


def assert_done_in_one_visit(cluster, outages, audit, pod):
    has_record = (RECORD in seen for seen in outages.annotations["gpu-1"])
    assert [key for key, _ in itertools.groupby(has_record)] == [False, True, False]
    assert (events(cluster, "gpu-1").count("GpuFleetDraining"), evictions(audit)) == (1, [pod])
    assert (state(cluster), cluster.cordoned(), leftovers(cluster)) == ((NEW_DRIVER, SEVENTHS), set(), [])


@pytest.mark.parametrize("method", ["label", pytest.param("exec", marks=pytest.mark.slow)])
def test_the_module_does_what_check_mode_predicts_and_then_nothing(cluster, modules, method):
    pod = busy_node(cluster)
    cluster.change_policy({"driver": {"version": NEW_DRIVER}})
    audit, arguments = cluster.sandbox.audit(), {**BOTH, "mig_method": method}
    predicted = modules.succeed(ROLLOUT, check=True, **arguments)
    assert audit.writes() == []
    with OutageWatch(cluster.api) as outages:
        real = modules.succeed(ROLLOUT, **arguments)
    assert_done_in_one_visit(cluster, outages, audit, pod)
    assert set(all_codes(real, "gpu-1")) == ALL_CODES
    assert (real["nodes"], real["diff"]) == (predicted["nodes"], predicted["diff"])
    audit = cluster.sandbox.audit()
    assert (modules.succeed(ROLLOUT, **arguments)["changed"], audit.writes()) == (False, [])


def test_each_step_name_chooses_its_own_work(cluster, modules):
    working_nodes(cluster, 1, "H100")
    cluster.change_policy({"driver": {"version": NEW_DRIVER}})
    for step, code in (("driver_rollout", "driver-replaced"), ("mig", "mig-applied")):
        assert all_codes(modules.succeed(ROLLOUT, check=True, steps=[step], **BOTH), "gpu-1") == [code]
    assert not modules.succeed(ROLLOUT, steps=["taints"], **BOTH)["changed"]


@pytest.mark.slow
def test_the_playbook_does_what_check_mode_predicts_and_then_nothing(cluster, playbooks):
    def reported_codes():
        report = json.loads((playbooks.folder / "report.json").read_text())["clusters"]["localhost"]
        return set(all_codes(report, "gpu-1"))

    pod = busy_node(cluster)
    fleet = {
        **FLEET,
        "gpu_fleet_operator_values": {"driver": {"version": NEW_DRIVER}},
        "gpu_fleet_report_json": "report.json",
    }
    audit = cluster.sandbox.audit()
    playbooks.converge(fleet, "--check")
    assert (reported_codes(), audit.writes()) == (ALL_CODES, [])
    with OutageWatch(cluster.api) as outages:
        playbooks.converge(fleet)
    assert_done_in_one_visit(cluster, outages, audit, pod)
    assert reported_codes() == ALL_CODES
    audit = cluster.sandbox.audit()
    assert (playbooks.converge(fleet).changed, audit.writes()) == (0, [])


@pytest.mark.slow
@pytest.mark.parametrize(("step", "after"), [("driver_rollout", (NEW_DRIVER, WHOLE)), ("mig", (OLD_DRIVER, SEVENTHS))])
def test_each_role_does_only_its_own_work(cluster, playbooks, step, after):
    working_nodes(cluster, 1, "H100")
    cluster.change_policy({"driver": {"version": NEW_DRIVER}})
    playbooks.play(FLEET, roles=[f"gpuops.fleet.{step}"])
    assert state(cluster) == after


def test_a_layout_is_reported_and_predicted_on_a_node_whose_driver_may_not_be_restarted(cluster, modules):
    working_nodes(cluster, 1, "H100")
    cluster.change_policy({"driver": {"version": NEW_DRIVER}})
    for check in (True, False):
        result = modules.succeed("gpu_node_rollout", mig_config="all-1g.10gb", check=check)
        (entry,) = result["nodes"]
        assert (result["changed"], entry["code"], entry["done"]["code"]) == (True, "restart-not-allowed", "mig-applied")


@pytest.mark.slow
def test_a_pool_that_a_repair_makes_known_gets_its_layout_in_the_same_converge(cluster, playbooks):
    working_nodes(cluster, 1, "H100")
    product = cluster.labels("gpu-1")["nvidia.com/gpu.product"]
    cluster.cordon("gpu-1")
    cluster.deadlock("gpu-1")
    selector = f"nvidia.com/gpu.product in ({product}, {product}-MIG-1g.10gb)"
    playbooks.converge({"gpu_fleet_pools": [{"name": "h100", "selector": selector, "mig_config": "all-1g.10gb"}]})
    assert cluster.resources("gpu-1") == {"nvidia.com/gpu": 14}
