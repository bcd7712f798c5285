"""A bad driver costs one node, also where other work or several DaemonSets could hide that it is on trial."""

from tests.integration.people import BAD_DRIVER, delete_operand, failures
from tests.integration.runners import all_codes, codes, finding_ids
from tests.integration.scenes import ROLL, drivers, working_nodes
from tests.sandbox.cluster import NAMESPACE, OLD_DRIVER, VALUES
from tests.sandbox.outages import OutageWatch
from tests.sandbox.simulator.driver import DOES_NOT_COMPILE
from tests.sandbox.waiting import wait_until

DRIVER = "gpu_driver_rollout"
WIDE = {"max_parallel": 3, "max_unavailable": "100%"}


def test_a_restarted_toolkit_does_not_prove_a_driver(cluster, modules):
    _, *others = working_nodes(cluster, 3)
    cluster.world.machines["gpu-1"].has_stale_runtime = True
    delete_operand(cluster, "gpu-1", "nvidia-operator-validator")
    wait_until(lambda: "toolkit-stale" in finding_ids(modules.succeed("gpu_fleet_info")), "the stale toolkit")
    cluster.change_policy({"driver": {"version": BAD_DRIVER}})
    result = modules.fail(DRIVER, **WIDE, pools=[{"name": "restartable", "nodes": others, **ROLL}])
    assert codes(result) == {"gpu-1": "restart-not-allowed", "gpu-2": "action-failed", "gpu-3": "goal-stopped"}
    assert "toolkit-restarted" in all_codes(result, "gpu-1")
    assert (cluster.is_working("gpu-1"), cluster.cordoned()) == (True, {"gpu-2"})
    assert drivers(cluster, ["gpu-1", "gpu-3"]) == [OLD_DRIVER] * 2


def test_one_failure_stops_a_version_on_every_operating_system_of_its_nvidiadriver(cluster, modules):
    def observed_generations():
        found = cluster.api.list("daemonsets", NAMESPACE, labelSelector="app.kubernetes.io/component=nvidia-driver")
        return [daemonset["status"]["observedGeneration"] for daemonset in found]

    cluster.add_node("jammy", "L4", os=("ubuntu", "22.04"))
    cluster.add_node("noble", "L4", os=("ubuntu", "24.04"))
    cluster.install_operator({"driver": {**VALUES["driver"], "nvidiaDriverCRD": {"enabled": True}}})
    cluster.api.patch("nvidiadrivers", "default", {"spec": {"version": DOES_NOT_COMPILE}})
    wait_until(lambda: observed_generations() == [2, 2], "both new templates")
    with OutageWatch(cluster.api) as outages:
        assert codes(modules.fail(DRIVER, **ROLL, **WIDE)) == {"jammy": "action-failed", "noble": "goal-stopped"}
        assert codes(modules.fail(DRIVER, **ROLL, **WIDE))["noble"] == "goal-stopped"
    assert (outages.ever_cordoned, cluster.driver("noble")) == ({"jammy"}, OLD_DRIVER)
    assert [failure["node"] for failure in failures(cluster)] == ["jammy"]
