"""Classifying a change of values, and the checks that guard the driver."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from plugins.module_utils._gpu.fleet import Fleet
from plugins.module_utils._gpu.values.chart.keys import NFD
from plugins.module_utils._gpu.values.checks.driver_objects import deployed_although_off
from plugins.module_utils._gpu.values.checks.images import incomplete_images
from plugins.module_utils._gpu.values.checks.nfd import CLASSES, FIELDS, nfd_hides_gpus
from plugins.module_utils._gpu.values.impact.effects import impact_of
from plugins.module_utils._kube.helm.tree import merge, nested
from tests.unit.builders import NOW, gpu_node

CRD = "driver.nvidiaDriverCRD"
NODE = gpu_node()
FLEET = Fleet({NODE.name: NODE.node}, NOW, operator=NODE.operator, pods={NODE.name: NODE.pods})
AFTER_THE_DRIVER = (
    "container-toolkit dcgm dcgm-exporter device-plugin gpu-feature-discovery mig-manager operator-validator"
)


def values(paths):
    return merge(*(nested(path, value) for path, value in paths.items()))


def impact(change, before=None, chart=(26, 7), new_chart=False, fleet=FLEET):
    return impact_of(values(before or {}), values({**(before or {}), **change}), new_chart, fleet, chart)


@pytest.mark.parametrize(
    ("kind", "change", "before"),
    [
        ("harmless", {"operator.resources.limits.memory": "1Gi"}, {}),
        ("harmless", {"driver.enabled": True, "driver.usePrecompiled": False, "nfd.enabled": True}, {}),
        ("harmless", {"driver.upgradePolicy.maxParallelUpgrades": 2}, {}),
        ("harmless", {f"{NFD}.gc.interval": "2h"}, {}),
        ("harmless", {f"{NFD}.master.resources.limits.cpu": 1}, {}),
        ("harmless", {f"{NFD}.worker.nodeSelector.a": "b"}, {"nfd.enabled": False}),
        ("harmless", {"sandboxWorkloads.defaultWorkload": "vm-vgpu"}, {}),
        ("harmless", {"extraObjects": [{"kind": "ConfigMap"}]}, {}),
        ("harmless", {f"{CRD}.deployDefaultCR": False}, {"driver.enabled": False}),
        ("operands", {"dcgmExporter.enabled": False}, {}),
        ("operands", {f"{NFD}.worker.resources.limits.cpu": 1}, {}),
        ("operands", {CLASSES: ["03", "12"]}, {}),
        ("driver-rollout", {"driver.version": "580.126.20"}, {}),
        ("driver-rollout", {"driver.rdma.enabled": True}, {}),
        ("driver-rollout", {"nameOverride": "gpus"}, {}),
        ("driver-rollout", {f"{CRD}.enabled": True}, {}),
        ("fleet-outage", {f"{CRD}.enabled": True, f"{CRD}.deployDefaultCR": False}, {}),
        ("fleet-outage", {f"{CRD}.driverType": "vgpu"}, {f"{CRD}.enabled": True}),
        ("fleet-outage", {"driver.enabled": True}, {"driver.enabled": False}),
        ("fleet-outage", {"driver.enabled": "false"}, {}),
        ("fleet-outage", {"clusterPolicy.deployCR": None}, {}),
        ("fleet-outage", {"driver.ofANewerChart": 1}, {}),
        ("fleet-outage", {"operator.modeOfANewerChart": "b"}, {"operator.modeOfANewerChart": "a"}),
        ("fleet-outage", {"operator.use_ocp_driver_toolkit": True}, {}),
        ("fleet-outage", {"sandboxWorkloads.enabled": True}, {}),
        ("fleet-outage", {"sandboxWorkloads.defaultWorkload": "vm-vgpu"}, {"sandboxWorkloads.enabled": True}),
        ("fleet-outage", {"nfd.enabled": False}, {}),
        ("fleet-outage", {f"{NFD}.worker.nodeSelector.a": "b"}, {}),
        ("fleet-outage", {f"{NFD}.worker.config.core.labelSources": ["cpu"]}, {}),
        ("fleet-outage", {f"{NFD}.master.config.denyLabelNs": ["*"]}, {}),
        ("fleet-outage", {"extraObjects": ["kind: NVIDIADriver"]}, {}),
        ("fleet-outage", {"devicePlugin.enabled": False}, {}),
        ("fleet-outage", {"toolkit.enabled": False}, {}),
        ("fleet-outage", {f"{NFD}.worker.config.core.labelSources": []}, {}),
        ("fleet-outage", {"operator.use_ocp_driver_toolkit": False}, {}),  # on OpenShift, unset means on
    ],
)
def test_each_change_has_its_kind(kind, change, before):
    assert impact(change, before).disruption == kind


def test_only_a_chart_that_keeps_the_old_pods_switches_to_nvidiadrivers_node_by_node():
    for older in ({"chart": (26, 3)}, {"chart": None}, {"new_chart": True}):
        assert impact({f"{CRD}.enabled": True}, **older).disruption == "fleet-outage"


def test_a_chart_that_is_too_old_for_a_gpu_cluster_is_an_outage():
    kinds = [
        impact({}, {"gpuCluster.deployCR": True}, chart, new_chart=True).disruption for chart in ((25, 10), (26, 7))
    ]
    assert kinds == ["fleet-outage", "driver-rollout"]


@pytest.mark.parametrize(
    ("parallel", "unavailable", "kind"),
    [(0, "100%", "fleet-outage"), (3, 3, "fleet-outage"), (0, "50%", "driver-rollout"), (2, "100%", "driver-rollout")],
)
def test_an_upgrade_controller_with_no_limit_is_an_outage(parallel, unavailable, kind):
    nodes = {name: replace(NODE.node, name=name) for name in "abc"}
    fleet = replace(FLEET, nodes=nodes, pods=dict.fromkeys(nodes, NODE.pods))
    policy = {"autoUpgrade": True, "maxParallelUpgrades": parallel, "maxUnavailable": unavailable}
    assert impact({"driver.version": "1"}, {"driver.upgradePolicy": policy}, fleet=fleet).disruption == kind


@pytest.mark.parametrize(("effect", "losing_drivers"), [("NoExecute", ["n"]), ("NoSchedule", [])])
def test_a_dropped_toleration_takes_the_driver_only_under_no_execute(effect, losing_drivers):
    fleet = replace(FLEET, nodes={"n": replace(NODE.node, taints=[{"key": "team", "effect": effect}])})
    found = impact({"daemonsets.tolerations": []}, {"daemonsets.tolerations": [{"operator": "Exists"}]}, fleet=fleet)
    assert (found.outage_nodes, found.losing_drivers) == (["n"], losing_drivers)


@pytest.mark.parametrize(
    "fields",
    [
        {"allocatable": {"nvidia.com/gpu": 2}},
        {"allocatable": {"volcano.sh/vgpu-number": 20}},
        {"allocatable": {"example.com/gpu-slice": 8}},
        {"allocatable": {"example.com/accelerator": 8}, "declared_resources": frozenset({"example.com/accelerator"})},
    ],
    ids=["NVIDIA's plugin", "Volcano", "unknown", "declared"],
)
def test_a_node_with_a_driver_on_its_host_needs_the_toolkit_under_any_resource_name(fields):
    on_host = gpu_node(pods={"driver": None})
    fleet = replace(FLEET, nodes={"n": replace(on_host.node, **fields)}, pods={"n": on_host.pods})
    assert impact({"toolkit.enabled": False}, {"driver.enabled": False}, fleet=fleet).outage_nodes == ["n"]


def test_a_fleet_with_nothing_to_lose_has_no_outage():
    assert impact({"driver.enabled": False}, fleet=Fleet({}, NOW, operator=NODE.operator)).outage_nodes == []


def test_a_rollback_on_the_way_counts_although_it_changes_nothing_in_the_end():
    precompiled = values({"driver.usePrecompiled": True})
    assert impact_of(precompiled, precompiled, False, FLEET, (26, 7), [(precompiled, {})]).disruption == "fleet-outage"


def test_auto_upgrade_in_quotes_counts_as_on():
    assert impact({"driver.version": "1", "driver.upgradePolicy.autoUpgrade": "true"}).upgraded_by_operator == ["n"]


@given(
    st.sampled_from(["driver", f"{NFD}.worker", f"{NFD}.master", NFD, "gpuCluster"]),
    st.from_regex(r"x\w{1,8}", fullmatch=True),
)
def test_a_key_that_we_cannot_classify_is_the_worse_kind(section, key):
    assert impact({f"{section}.{key}": "on"}).disruption == "fleet-outage"


@pytest.mark.parametrize(
    ("path", "restarted"),
    [
        ("operator.runtimeClass", AFTER_THE_DRIVER),
        ("validator.resources", AFTER_THE_DRIVER),
        ("validator.imagePullPolicy", AFTER_THE_DRIVER),
        ("daemonsets.priorityClassName", f"{AFTER_THE_DRIVER} driver"),
        ("gds.enabled", "device-plugin driver"),
        ("gdrcopy.enabled", "device-plugin driver"),
        ("toolkit.installDir", "container-toolkit device-plugin mig-manager"),
        ("validator.driver.env", "container-toolkit operator-validator"),
        ("hostPaths.driverInstallDir", "container-toolkit device-plugin mig-manager operator-validator"),
        ("dcgmExporter.serviceMonitor.interval", ""),
    ],
)
def test_the_operands_that_restart_are_those_of_the_real_controller(path, restarted):
    assert impact({path: "x"}, {"dcgm.enabled": True}).operands == sorted(restarted.split())


def test_an_operand_that_is_off_or_goes_does_not_restart():
    assert "dcgm" not in impact({"operator.runtimeClass": "x"}).operands
    removal = impact({"dcgmExporter.enabled": False})
    assert (removal.operands, removal.removed) == ([], ["dcgm-exporter"])


@pytest.mark.parametrize(
    ("settings", "hides"),
    [
        ({FIELDS: ["vendor", "class"], CLASSES: ["03"]}, False),
        ({FIELDS: ["vendor", "device"], "nfd.enabled": False}, False),
        ({FIELDS: ["vendor", "device"]}, True),
        ({FIELDS: ["class"]}, True),
        ({CLASSES: ["0300"]}, True),
        ({CLASSES: []}, True),
    ],
)
def test_nfd_must_label_both_classes_of_gpu_as_the_operator_expects(settings, hides):
    found = nfd_hides_gpus(values(settings))
    assert bool(found) is hides
    assert nfd_hides_gpus(merge(values(settings), *(finding.fix_values for finding in found))) == []


@pytest.mark.parametrize(("chart", "warns"), [("v25.3.4", True), ("25.10.0", True), ("v25.10.1", False), (None, False)])
def test_an_older_chart_deploys_a_driver_that_is_off(chart, warns):
    switched_off = values({"driver.enabled": False, f"{CRD}.enabled": True})
    found = list(deployed_although_off(switched_off, chart))
    assert [finding.id for finding in found] == ["driver-deployed-anyway"] * warns
    assert [finding.fix_values for finding in found] == [nested(f"{CRD}.enabled", False)] * warns
    assert list(deployed_although_off(merge(switched_off, *(finding.fix_values for finding in found)), chart)) == []


@pytest.mark.parametrize(
    ("toolkit", "is_complete"),
    [({"version": "v1"}, False), ({"repository": "mirror"}, False), ({"image": "mirror/toolkit@sha256:ab"}, True)],
)
def test_an_image_needs_all_its_parts_or_is_a_whole_reference(toolkit, is_complete):
    changed = [f"toolkit.{key}" for key in toolkit]
    assert (list(incomplete_images({"toolkit": toolkit}, changed)) == []) is is_complete
