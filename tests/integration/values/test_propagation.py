"""From declared values to the DaemonSets: a fleet is converged only once they have arrived, and then stays so."""

import json
import time

import pytest

from plugins.module_utils._kube.helm.tree import merge, nested
from tests.integration.runners import finding, statuses
from tests.integration.scenes import NEW_DRIVER, ROLL, account, drivers, on, slow, working_nodes
from tests.sandbox.cluster import NAMESPACE, OLD_DRIVER, VALUES, WITH_OBJECTS
from tests.sandbox.sandbox import CHART
from tests.sandbox.waiting import wait_until

MODULE, PLAN = "gpu_operator_values", "gpu_fleet_plan"
APPLY = {"apply": True, "chart_ref": str(CHART)}
NEWER = {"driver": {"version": NEW_DRIVER}}
MANUAL = {"upgradePolicy": {"autoUpgrade": False}}
POOL_DRIVER = "595.91.07"
RELABELINGS = nested("dcgmExporter.serviceMonitor.relabelings", [{"targetLabel": "node"}])


def give_a_driver_of_its_own(cluster, name):
    cluster.add_driver_object("pool", POOL_DRIVER, on(name), **MANUAL)
    wait_until(lambda: cluster.driver(name) == POOL_DRIVER, "the pool's driver")
    cluster.wait_until_working()


@pytest.mark.slow
@pytest.mark.parametrize("values", [VALUES, WITH_OBJECTS], ids=["policy", "objects"])
def test_values_that_a_stopped_operator_has_not_passed_on_fail_this_run_and_the_next(cluster, playbooks, values):
    working_nodes(cluster, 1, **values)
    cluster.stop_operator()
    fleet = {"gpu_fleet_operator_values": NEWER, "gpu_fleet_allow_driver_restart": True, "gpu_fleet_settle_timeout": 1}
    for _ in range(2):
        playbooks.converge(fleet | {"gpu_fleet_report_json": "report.json"}, fails=True)
        report = json.loads((playbooks.folder / "report.json").read_text())["clusters"]["localhost"]
        assert (finding(report, "operator-lagging")["severity"], report["drift"]) == ("error", True)


def test_a_setting_that_is_removed_while_the_operator_is_down_is_not_called_converged(cluster, modules):
    working_nodes(cluster, 1, **merge(VALUES, nested("driver.env", [{"name": "A", "value": "b"}])))
    cluster.stop_operator()
    assert modules.succeed(PLAN, settle_timeout=1)["findings"] == []
    time.sleep(1)  # the API server's times are whole seconds
    modules.succeed(MODULE, overrides=nested("driver.env", []), **ROLL, **APPLY)
    assert finding(modules.succeed(PLAN, settle_timeout=1), "operator-not-running")


@pytest.mark.parametrize(
    ("change", "arrived"),
    [
        (nested("mig.strategy", "mixed"), {"MIG_STRATEGY": "mixed", "A": "b"}),
        slow(nested("devicePlugin.env", []), {"MIG_STRATEGY": "single"}),
    ],
    ids=["changed", "removed"],
)
def test_the_next_step_waits_for_the_restarts_that_a_slow_operator_has_yet_to_begin(cluster, modules, change, arrived):
    names = working_nodes(cluster, 2, **merge(VALUES, nested("devicePlugin.env", [{"name": "A", "value": "b"}])))
    cluster.world.delays.operator_reconcile = 3
    modules.succeed(MODULE, overrides=change, **APPLY)
    assert modules.succeed(PLAN, overrides=change, done=["operator"])["steps"] == []
    for name in names:
        [plugin] = cluster.operand(name, "nvidia-device-plugin-daemonset")["spec"]["containers"]
        assert {variable["name"]: variable["value"] for variable in plugin["env"]} == arrived


def test_a_mirror_and_what_a_precompiled_driver_does_not_mount_are_no_lag(cluster, modules):
    """The template is put as admission and NVIDIA's operator leave it."""
    working_nodes(cluster, 1)
    cluster.stop_operator()
    settings = {"usePrecompiled": True, "certConfig": {"name": "ca"}}
    cluster.api.patch("clusterpolicies", "cluster-policy", {"spec": {"driver": settings}})
    assert "usePrecompiled" in finding(modules.fail(PLAN, settle_timeout=1), "operator-lagging")["message"]
    mirrored = {"name": "nvidia-driver-ctr", "image": f"mirror.example/nvidia/driver:{OLD_DRIVER}-ubuntu24.04"}
    template = {"metadata": {"labels": {"nvidia.com/precompiled": "true"}}, "spec": {"containers": [mirrored]}}
    patch = {"spec": {"template": template}}
    cluster.api.patch("daemonsets", "nvidia-driver-daemonset", patch, NAMESPACE, kind="strategic-merge")
    modules.succeed(PLAN, settle_timeout=1)


@pytest.mark.slow
def test_with_values_files_a_taint_can_be_renamed(cluster, playbooks):
    working_nodes(cluster, 1)
    cluster.add_node("cpu-1")
    files = [str(playbooks.write("values.yaml", VALUES))]
    fleet = {"gpu_fleet_operator_values_files": files, "gpu_fleet_allow_driver_restart": True, "gpu_fleet_prune": True}
    for taint in ("team=ml:NoSchedule", "dedicated=ml:NoSchedule"):
        playbooks.converge(fleet | {"gpu_fleet_taints": [taint]})
        assert cluster.taints("gpu-1") == [taint]


@pytest.mark.slow
def test_overlapping_nvidiadrivers_are_named_by_the_plan_and_the_diagnosis(cluster, modules):
    working_nodes(cluster, 2, **WITH_OBJECTS)
    give_a_driver_of_its_own(cluster, "gpu-1")
    cluster.add_driver_object("twin", POOL_DRIVER, on("gpu-1"), **MANUAL)
    wait_until(lambda: cluster.api.get("nvidiadrivers", "default")["status"]["state"] == "notReady", "the overlap")
    modules.succeed(MODULE, overrides=NEWER, **ROLL, **APPLY)
    for result in (modules.fail(PLAN, overrides=NEWER, settle_timeout=1), modules.succeed("gpu_fleet_info")):
        assert "ConflictingNodeSelector" in finding(result, "nvidiadriver-error")["message"]
        assert "(version)" in finding(result, "operator-lagging")["message"]


@pytest.mark.slow
def test_the_drivers_values_reach_only_the_nodes_of_the_charts_own_object(cluster, modules, playbooks):
    names = working_nodes(cluster, 2, **WITH_OBJECTS)
    give_a_driver_of_its_own(cluster, "gpu-1")
    assert statuses(modules.succeed(PLAN, check=True, overrides=NEWER, **ROLL)) == {"gpu-2": "changed"}
    fleet = {"gpu_fleet_operator_values": NEWER, "gpu_fleet_allow_driver_restart": True}
    assert "Converged" in playbooks.converge(fleet).output
    assert drivers(cluster, names) == [POOL_DRIVER, NEW_DRIVER]
    audit = cluster.sandbox.audit()
    assert (playbooks.converge(fleet).changed, audit.writes()) == (0, [])


def test_a_version_that_no_nvidiadriver_would_get_is_refused(cluster, modules):
    working_nodes(cluster, 1, **WITH_OBJECTS)
    give_a_driver_of_its_own(cluster, "gpu-1")
    modules.succeed(MODULE, overrides=nested("driver.nvidiaDriverCRD.deployDefaultCR", False), **APPLY)
    found = finding(modules.fail(PLAN, overrides=NEWER, **ROLL), "driver-values-unused")
    assert "kubectl patch nvidiadriver pool" in found["remedy"]
    env = nested("driver.env", [{"name": "A", "value": "b"}])
    assert finding(modules.fail(PLAN, overrides=env, **ROLL), "driver-values-unused")["subject"] == "driver.env"


def test_a_hand_edit_of_the_charts_nvidiadriver_is_drift(cluster, modules):
    working_nodes(cluster, 1, **WITH_OBJECTS)
    assert modules.succeed(PLAN, overrides=WITH_OBJECTS)["findings"] == []
    cluster.api.patch("nvidiadrivers", "default", {"spec": NEWER["driver"]})
    found = finding(modules.fail(PLAN, overrides=WITH_OBJECTS), "policy-drift")
    assert (found["subject"], "NVIDIADriver" in found["message"]) == ("driver.version", True)


@pytest.mark.slow
def test_an_account_that_may_not_read_nvidiadrivers_says_what_it_cannot_tell(cluster, modules):
    working_nodes(cluster, 1, **WITH_OBJECTS)
    login = account(cluster, modules, "read")
    assert modules.succeed("gpu_fleet_info", **login)["findings"] == []
    rules = cluster.api.get("clusterroles", "gpuops-fleet-read")["rules"]
    earlier = [rule for rule in rules if rule["resources"] not in (["nvidiadrivers"], ["gpuclusters"])]
    cluster.api.patch("clusterroles", "gpuops-fleet-read", {"rules": earlier})
    [found] = wait_until(lambda: modules.succeed("gpu_fleet_info", **login)["findings"], "the role to change")
    assert found["id"] == "nvidiadrivers-unreadable"


def test_what_the_server_adds_and_the_operator_skips_is_neither_drift_nor_lag(cluster, modules):
    values = {**RELABELINGS, "daemonsets": {"labels": {"app.kubernetes.io/part-of": "gpus"}}}
    working_nodes(cluster, 1)
    assert modules.succeed(MODULE, overrides=values, **APPLY)["disruption"] == "harmless"
    result = modules.succeed(PLAN, overrides=values, done=["operator"])
    assert (result["findings"], result["steps"]) == ([], [])


class TestWithNoRelease:
    @pytest.fixture(autouse=True)
    def _as_olm_leaves_it(self, cluster):
        cluster.add_node("gpu-1", "L4")
        cluster.install_operator_without_helm()

    def test_what_the_server_adds_is_no_change(self, modules):
        assert [modules.succeed(MODULE, overrides=RELABELINGS, apply=True)["changed"] for _ in range(2)] == [
            True,
            False,
        ]

    def test_a_version_alone_is_refused_with_the_rest_of_the_images_name(self, cluster, modules):
        cluster.stop_operator()
        unnamed = {"driver": dict.fromkeys(("repository", "image", "version"))}
        cluster.api.patch("clusterpolicies", "cluster-policy", {"spec": unnamed})
        audit = cluster.sandbox.audit()
        fix = finding(modules.fail(MODULE, overrides=NEWER, apply=True, **ROLL), "image-incomplete")["fix_values"]
        assert (fix, audit.writes()) == ({"driver": {"repository": "nvcr.io/nvidia", "image": "driver"}}, [])
        modules.succeed(MODULE, overrides=merge(NEWER, fix), apply=True, **ROLL)


class TestWhereEveryWorkerIsTainted:
    FLEET = {"gpu_fleet_taints": ["team=ml:NoSchedule"], "gpu_fleet_allow_driver_restart": True}  # noqa: RUF012

    @pytest.mark.slow
    def test_the_operator_and_the_job_of_the_next_upgrade_still_get_a_node(self, cluster, playbooks):
        working_nodes(cluster, 1, operator={"upgradeCRD": True})
        playbooks.converge(self.FLEET)
        assert cluster.taints("gpu-1") == self.FLEET["gpu_fleet_taints"]
        cluster.helm("upgrade", "gpu-operator", CHART, "--reuse-values", "--wait")
        nfd = cluster.release_values()["node-feature-discovery"]
        assert [nfd[part]["tolerations"][-1]["key"] for part in ("master", "gc")] == ["team"] * 2

    def test_nodes_that_are_tainted_already_get_the_tolerations_with_the_next_upgrade(self, cluster, modules):
        working_nodes(cluster, 1, operator={"upgradeCRD": True})
        taints = ["nvidia.com/gpu=true:NoSchedule"]
        modules.succeed("gpu_node_taint", taints=taints)
        assert modules.succeed(PLAN, taints=taints, overrides={})["steps"] == []
        modules.succeed(MODULE, taints=taints, overrides=RELABELINGS, **APPLY)
        assert cluster.release_values()["operator"]["tolerations"][-1]["key"] == "nvidia.com/gpu"

    def test_nothing_is_added_while_another_node_is_open(self, cluster, modules):
        working_nodes(cluster, 1)
        cluster.add_node("cpu-1")
        assert "operator" not in modules.succeed(MODULE, taints=["team=ml:NoSchedule"], **ROLL)["release_values"]

    def test_a_taint_that_needs_no_helm_gets_a_warning(self, cluster, modules):
        working_nodes(cluster, 1)
        found = finding(modules.succeed(PLAN, taints=["nvidia.com/gpu=true:NoSchedule"]), "operator-shut-out")
        assert found["fix_values"]["operator"]["tolerations"][-1]["key"] == "nvidia.com/gpu"


@pytest.mark.parametrize("key", ["ebs.csi.aws.com/agent-not-ready", "readiness.k8s.io/network"])
def test_a_start_up_taint_is_not_reported(cluster, modules, key):
    working_nodes(cluster, 1)
    cluster.api.patch("nodes", "gpu-1", {"spec": {"taints": [{"key": key, "effect": "NoSchedule"}]}})
    assert modules.succeed(PLAN, taints=[])["findings"] == []
