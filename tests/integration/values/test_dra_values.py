"""Changes of values that a GPUCluster or the chart's NVIDIADriver would not survive are refused before Helm runs."""

import pytest

from plugins.module_utils._kube.helm.tree import merge, nested
from tests.integration.runners import finding
from tests.integration.scenes import ROLL, working_nodes
from tests.sandbox.cluster import DRA_DRIVER, OLD_DRIVER, WITH_DRA
from tests.sandbox.sandbox import CHART

pytestmark = pytest.mark.slow

MODULE = "gpu_operator_values"
APPLY = {"apply": True, "chart_ref": str(CHART), **ROLL}
BACK = {"clusterPolicy": {"deployCR": True}, "gpuCluster": {"deployCR": False}}


def test_no_consent_lets_through_what_cannot_work(cluster, modules):
    working_nodes(cluster, 1, **WITH_DRA)
    audit = cluster.sandbox.audit()
    assert modules.succeed(MODULE, overrides=WITH_DRA, **APPLY)["findings"] == []
    for change, expected in [
        (nested("driver.version", OLD_DRIVER), "dra-needs-newer-driver"),
        ({"driver": {"usePrecompiled": True, "version": "580"}}, "driver-field-immutable"),
        (BACK, "dra-values-invalid"),
    ]:
        refused = modules.fail(MODULE, overrides=change, allow_fleet_outage=True, **APPLY)
        assert finding(refused, expected)["severity"] == "error"
    assert audit.writes() == []

    cluster.add_driver_object("old", OLD_DRIVER, {"example.com/pool": "old"})
    assert finding(modules.succeed(MODULE, **APPLY), "dra-needs-newer-driver")["subject"] == "NVIDIADriver old"


@pytest.mark.parametrize("path", ["gpuCluster.deployCR", "draDriver.computeDomains.enabled", "nfd.enabled"])
def test_a_node_with_a_host_driver_and_no_gpu_resource_counts_in_an_outage(cluster, modules, path):
    cluster.add_node("gpu-1", "L4", host_driver=DRA_DRIVER)
    cluster.install_operator(merge(WITH_DRA, nested("driver.enabled", False)))
    refused = modules.fail(MODULE, overrides=nested(path, False), **APPLY)
    assert "gpu-1" in finding(refused, "fleet-outage-not-allowed")["message"]
