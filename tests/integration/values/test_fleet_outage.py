"""Values that would get past the budget, the canary and the busy check, and the guards that hold against them."""

import json
import shutil

import pytest

from plugins.module_utils._kube.helm.tree import merge, nested
from tests.integration.runners import codes, finding, reason
from tests.integration.scenes import NEW_DRIVER, ROLL, drivers, on, slow, uids, working_nodes
from tests.sandbox.cluster import NAMESPACE, OLD_DRIVER, VALUES
from tests.sandbox.hardware import Fault
from tests.sandbox.sandbox import CHART
from tests.sandbox.simulator.upgrade_controller import STATE
from tests.sandbox.waiting import wait_until

MODULE, PLAN = "gpu_operator_values", "gpu_fleet_plan"
APPLY = {"apply": True, "chart_ref": str(CHART)}
OFF, NEWER = {"driver": {"enabled": False}}, {"driver": {"version": NEW_DRIVER}}
OBJECTS = nested("driver.nvidiaDriverCRD.enabled", True)
DRA = {**OBJECTS, "clusterPolicy": {"deployCR": False}, "gpuCluster": {"deployCR": True}}
ENV = nested("driver.env", [{"name": "A", "value": "b"}])
PCI = "node-feature-discovery.worker.config.sources.pci"
PAUSE = {"metadata": {"annotations": {"gpuops.fleet/paused": "benchmark"}}}
PROTECTED = [{"name": "training", "nodes": ["gpu-2"], "allow_driver_restart": False}]


def errors(result):
    return {found["id"] for found in result["findings"] if found["severity"] == "error"}


def driver_pods(cluster):
    return uids(cluster.api.list("pods", NAMESPACE, labelSelector="app.kubernetes.io/component=nvidia-driver"))


@pytest.mark.parametrize(
    ("installed", "change"),
    [
        ({}, OFF),
        slow({}, {"driver": {"usePrecompiled": True}}),
        slow({}, merge(DRA, NEWER)),
        slow({}, nested(f"{PCI}.deviceLabelFields", ["vendor", "device"])),
        slow({}, nested(f"{PCI}.deviceClassWhitelist", ["02"])),
        slow(OBJECTS, nested("driver.nvidiaDriverCRD.enabled", False)),
        slow(OBJECTS, nested("driver.nvidiaDriverCRD.deployDefaultCR", False)),
    ],
)
def test_values_that_take_every_driver_need_a_consent_of_their_own(cluster, modules, installed, change):
    working_nodes(cluster, 2, **merge(VALUES, installed))
    [job], before, audit = cluster.run_workload("train", on("gpu-1")), driver_pods(cluster), cluster.sandbox.audit()
    request = {"overrides": change, "ignore_findings": ["nfd-hides-gpus", "fleet-outage-not-allowed"], **APPLY}
    refused = modules.fail(MODULE, **request, **ROLL)
    assert (errors(refused), refused["disruption"]) == ({"fleet-outage-not-allowed"}, "fleet-outage")
    assert job["metadata"]["name"] in finding(refused, "fleet-outage-not-allowed")["message"]
    assert audit.writes() == []

    assert modules.succeed(MODULE, **request, allow_fleet_outage=True)["summary"]["changed"] == 2
    wait_until(lambda: not before & driver_pods(cluster), "every driver pod to go, as predicted")


def test_the_dry_run_of_an_outage_names_the_jobs_and_skips_no_busy_node(cluster, modules):
    working_nodes(cluster, 2)
    [job], audit = cluster.run_workload("train", on("gpu-1")), cluster.sandbox.audit()
    change = {"driver": {"usePrecompiled": True, "version": "580"}}
    result = modules.succeed(PLAN, check=True, overrides=change, allow_fleet_outage=True, drain={"busy": "skip"})
    assert finding(result, "fleet-outage")["severity"] == "warning"
    assert codes(result) == {"gpu-1": "gpu-outage", "gpu-2": "gpu-outage"}
    assert job["metadata"]["name"] in reason(result, "gpu-1")
    assert (result["summary"]["changed"], result["steps"], audit.writes()) == (2, ["operator"], [])


@pytest.mark.slow
def test_a_converge_moves_a_fleet_to_host_drivers_only_with_that_consent(cluster, playbooks):
    names = working_nodes(cluster, 2)
    fleet = {"gpu_fleet_operator_values": OFF, "gpu_fleet_allow_driver_restart": True}
    assert "gpu_fleet_allow_fleet_outage" in playbooks.converge(fleet, fails=True).output
    assert drivers(cluster, names) == [OLD_DRIVER] * 2
    for name in names:
        cluster.world.machines[name].host_driver = NEW_DRIVER
    assert "Converged" not in playbooks.converge(fleet, "-e", "gpu_fleet_allow_fleet_outage=true").output
    audit = cluster.sandbox.audit()
    assert (playbooks.converge(fleet).changed, audit.writes(), drivers(cluster, names)) == (0, [], [None] * 2)


def test_every_guard_holds_against_an_outage_that_is_allowed(cluster, modules):
    working_nodes(cluster, 2)
    request, audit = {"overrides": OFF, "allow_fleet_outage": True, **APPLY}, cluster.sandbox.audit()
    assert errors(modules.fail(MODULE, **request, nodes=["gpu-1"])) == {"excluded-nodes-reached"}
    assert errors(modules.fail(MODULE, **request, pools=PROTECTED)) == {"excluded-nodes-reached"}
    assert errors(modules.fail(MODULE, **request, start_before="2020-01-01T00:00:00Z")) == {"window-closed"}
    cluster.api.patch("nodes", "gpu-2", PAUSE)
    assert errors(modules.fail(MODULE, **request)) == {"upgrade-paused"}
    assert audit.writes() == []


def test_switching_the_driver_off_warns_that_the_hosts_need_their_own(cluster, modules):
    working_nodes(cluster, 1)
    result = modules.succeed(PLAN, check=True, overrides=OFF, allow_fleet_outage=True)
    assert "gpu-1" in finding(result, "host-driver-unverified")["message"]


def test_nfd_settings_that_hide_the_gpus_are_refused_and_the_others_are_not(cluster, modules):
    working_nodes(cluster, 1)
    hiding, before = nested(f"{PCI}.deviceLabelFields", ["vendor", "device"]), driver_pods(cluster)
    assert errors(modules.fail(MODULE, overrides=hiding, allow_fleet_outage=True, **APPLY)) == {"nfd-hides-gpus"}
    assert errors(modules.fail(MODULE, overrides={"nfd": {"enabled": False}}, **ROLL)) == {"fleet-outage-not-allowed"}
    modules.succeed(MODULE, overrides=nested(f"{PCI}.deviceLabelFields", ["class", "vendor"]), **APPLY)
    wait_until(lambda: "feature.node.kubernetes.io/pci-0302_10de.present" in cluster.labels("gpu-1"), "the new label")
    assert driver_pods(cluster) == before


def test_dropping_the_toleration_of_a_nodes_taint_is_an_outage_of_that_node(cluster, modules):
    cluster.add_node("gpu-1", "L4", taints=[{"key": "team", "effect": "NoExecute"}])
    cluster.add_node("gpu-2", "L4")
    everything = [{"operator": "Exists"}]
    lists = (
        nested(path, everything) for path in ("daemonsets.tolerations", "node-feature-discovery.worker.tolerations")
    )
    cluster.install_operator(merge(VALUES, *lists))
    request = {"overrides": {"daemonsets": {"tolerations": []}}, **ROLL, **APPLY}
    assert "1 node at once (gpu-1)" in finding(modules.fail(MODULE, **request), "fleet-outage-not-allowed")["message"]
    modules.succeed(MODULE, **request, allow_fleet_outage=True)
    wait_until(lambda: drivers(cluster, ["gpu-1", "gpu-2"]) == [None, OLD_DRIVER], "that node's driver to go")


@pytest.mark.slow
def test_switching_nvidiadriver_objects_on_goes_node_by_node(cluster, playbooks):
    names = working_nodes(cluster, 2)
    job = cluster.run_workload("train", on("gpu-2"))
    playbooks.converge({"gpu_fleet_operator_values": merge(OBJECTS, NEWER), "gpu_fleet_allow_driver_restart": True})
    assert (drivers(cluster, names), uids(cluster.workload_pods("train"))) == ([NEW_DRIVER, OLD_DRIVER], uids(job))


def install_with_auto_upgrade(cluster, mode):
    for name in (names := ["gpu-1", "gpu-2"]):
        cluster.add_node(name, "L4")
    values = json.dumps(merge({"driver": {"version": OLD_DRIVER}}, mode))
    cluster.helm("install", "gpu-operator", CHART, "--create-namespace", "--values", "-", input=values, stdin=None)
    wait_until(lambda: drivers(cluster, names) == [OLD_DRIVER] * 2, "the drivers")
    wait_until(lambda: all(cluster.labels(name).get(STATE) == "upgrade-done" for name in names), "the controller")


@pytest.mark.parametrize("mode", [{}, slow(OBJECTS), slow(DRA)], ids=["policy", "objects", "dra"])
def test_every_guard_holds_against_the_operators_upgrade_controller(cluster, modules, mode):
    install_with_auto_upgrade(cluster, mode)
    request, audit = {"overrides": NEWER, **APPLY}, cluster.sandbox.audit()
    assert errors(modules.fail(MODULE, **request)) == {"driver-restart-not-allowed"}
    assert errors(modules.fail(MODULE, **request, **ROLL, nodes=["gpu-1"])) == {"excluded-nodes-reached"}
    assert errors(modules.fail(MODULE, **request, **ROLL, pools=PROTECTED)) == {"excluded-nodes-reached"}
    cluster.api.patch("nodes", "gpu-2", PAUSE)
    assert errors(modules.fail(MODULE, **request, **ROLL)) == {"upgrade-paused"}
    assert audit.writes() == []

    cluster.api.patch("nodes", "gpu-2", {"metadata": {"labels": {"nvidia.com/gpu-driver-upgrade.skip": "true"}}})
    modules.succeed(MODULE, **request, **ROLL, nodes=["gpu-1"], pools=PROTECTED)
    wait_until(lambda: cluster.driver("gpu-1") == NEW_DRIVER, "the selected node's driver")
    assert cluster.driver("gpu-2") == OLD_DRIVER


@pytest.mark.slow
def test_an_upgrade_controller_that_was_switched_on_by_hand_counts(cluster, modules):
    """Without server-side apply, Helm leaves the hand edit in place."""
    install_with_auto_upgrade(cluster, {})
    manual = ("--reuse-values", "--set", "driver.upgradePolicy.autoUpgrade=false", "--server-side=false")
    cluster.helm("upgrade", "gpu-operator", CHART, *manual)
    by_hand = {"metadata": {"managedFields": [{}]}, "spec": nested("driver.upgradePolicy.autoUpgrade", True)}
    cluster.api.patch("clusterpolicies", "cluster-policy", by_hand)
    assert "excluded-nodes-reached" in errors(modules.fail(PLAN, overrides=NEWER, nodes=["gpu-1"], **ROLL))


class TestWhatHelmTakesBack:
    @staticmethod
    def fail_an_upgrade_after_it_has_applied(cluster, values):
        """A hook that runs afterwards, and whose pod can never start, makes Helm give up."""
        pod = {"nodeSelector": {"no": "node"}, "containers": [{"name": "main", "image": "work:1"}]}
        hook = {"name": "never", "annotations": {"helm.sh/hook": "post-upgrade"}}
        chart = shutil.copytree(CHART, cluster.sandbox.folder / "hooked", dirs_exist_ok=True)
        (chart / "templates/hook.yaml").write_text(
            json.dumps({"apiVersion": "v1", "kind": "Pod", "metadata": hook, "spec": pod})
        )
        arguments = ("upgrade", "gpu-operator", chart, "--reuse-values", "--values", "-", "--timeout=3s")
        with pytest.raises(RuntimeError, match="post-upgrade"):
            cluster.helm(*arguments, input=json.dumps(values), stdin=None)

    @pytest.mark.slow
    def test_a_field_that_a_failed_revision_added(self, cluster, modules):
        working_nodes(cluster, 1)
        self.fail_an_upgrade_after_it_has_applied(cluster, ENV)
        refused = modules.fail(MODULE, overrides={"gfd": {"env": []}}, **APPLY)
        assert finding(refused, "driver-restart-not-allowed")["subject"] == "driver.env"

    @pytest.mark.slow
    def test_the_mode_that_a_failed_revision_switched_to(self, cluster, modules):
        names = working_nodes(cluster, 1)
        self.fail_an_upgrade_after_it_has_applied(cluster, OBJECTS)
        wait_until(lambda: drivers(cluster, names) == [OLD_DRIVER], "the driver")
        assert "fleet-outage-not-allowed" in errors(
            modules.fail(MODULE, overrides={"gfd": {"env": []}}, **ROLL, **APPLY)
        )

    @pytest.mark.slow
    def test_not_the_values_of_a_revision_that_the_api_server_refused(self, cluster, modules):
        working_nodes(cluster, 1)
        with pytest.raises(RuntimeError, match="UPGRADE FAILED"):
            cluster.helm(
                "upgrade", "gpu-operator", CHART, "--reuse-values", "--set", "driver.enabled=false,mig.strategy=x"
            )
        assert modules.succeed(MODULE, overrides={"gfd": {"env": []}}, **APPLY)["disruption"] == "harmless"

    def test_a_field_that_was_removed_by_hand(self, cluster, modules):
        working_nodes(cluster, 1, **merge(VALUES, ENV))
        cluster.change_policy({"driver": {"env": None}})
        assert errors(modules.fail(MODULE, force_conflicts=True, **APPLY)) == {"driver-restart-not-allowed"}

    @pytest.mark.slow
    def test_a_toleration_that_was_added_by_hand_where_helm_sees_no_conflict(self, cluster, modules):
        working_nodes(cluster, 1, **nested("node-feature-discovery.worker.tolerations", [{"operator": "Exists"}]))
        cluster.helm("upgrade", "gpu-operator", CHART, "--reuse-values", "--server-side=false")
        by_hand = {
            "metadata": {"managedFields": [{}]},
            "spec": nested("daemonsets.tolerations", [{"operator": "Exists"}]),
        }
        cluster.api.patch("clusterpolicies", "cluster-policy", by_hand)
        cluster.add_node("gpu-2", "L4", taints=[{"key": "team", "effect": "NoExecute"}])
        cluster.wait_until_working()
        refused = modules.fail(MODULE, taints=["dedicated=ml:NoSchedule"], **ROLL, **APPLY)
        assert "(gpu-2)" in finding(refused, "fleet-outage-not-allowed")["message"]


@pytest.mark.slow
def test_no_longer_waiting_for_jobs_during_the_operators_upgrade_needs_consent(cluster, modules):
    waiting = nested("driver.upgradePolicy.waitForCompletion.podSelector", "app=train")
    install_with_auto_upgrade(cluster, waiting)
    cluster.set_faults("gpu-1", Fault.SLOW_DRIVER_BUILD)
    cluster.set_faults("gpu-2", Fault.SLOW_DRIVER_BUILD)
    modules.succeed(MODULE, overrides=NEWER, **ROLL, **APPLY)
    wait_until(cluster.cordoned, "the controller to take a node")
    no_wait = nested("driver.upgradePolicy.waitForCompletion.podSelector", "")
    assert errors(modules.fail(MODULE, overrides=no_wait, **APPLY)) == {"driver-restart-not-allowed"}


class TestUnderAGpuCluster:
    def test_the_operator_is_found(self, cluster, modules):
        install_with_auto_upgrade(cluster, DRA)
        info = modules.succeed("gpu_fleet_info")
        assert (info["operator"]["installed"], info["operator"]["driver_version"]) == (True, OLD_DRIVER)
        assert {node["supply"] for node in info["gpu_nodes"]} == {"dra"}

    @pytest.mark.slow
    def test_the_operators_own_upgrade_is_followed_to_its_end(self, cluster, playbooks):
        install_with_auto_upgrade(cluster, DRA)
        output = playbooks.converge({"gpu_fleet_operator_values": NEWER, "gpu_fleet_allow_driver_restart": True}).output
        assert (drivers(cluster, ["gpu-1", "gpu-2"]), "Converged" in output) == ([NEW_DRIVER] * 2, True)

    def test_drivers_with_no_policy_that_we_can_find_count_as_an_outage(self, cluster, modules):
        install_with_auto_upgrade(cluster, DRA)
        cluster.api.delete("gpuclusters")
        assert errors(modules.fail(MODULE, overrides=NEWER, **ROLL, **APPLY)) == {"fleet-outage-not-allowed"}
