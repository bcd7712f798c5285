"""Precompiled drivers, which have a DaemonSet and an image for each kernel, and name only their branch."""

import pytest

from plugins.module_utils._kube.helm.tree import merge
from tests.integration.runners import codes, health, statuses
from tests.integration.scenes import NEW_DRIVER, ROLL, drivers, slow
from tests.sandbox.cluster import NAMESPACE, OLD_DRIVER, VALUES, WITH_OBJECTS
from tests.sandbox.outages import OutageWatch
from tests.sandbox.sandbox import CHART
from tests.sandbox.simulator.driver import PRECOMPILED_KERNELS
from tests.sandbox.waiting import wait_until

KERNELS = dict(zip(("gpu-1", "gpu-2"), PRECOMPILED_KERNELS, strict=True))
APPLY = {"apply": True, "chart_ref": str(CHART)}
OWNERS = pytest.mark.parametrize("base", [VALUES, slow(WITH_OBJECTS)], ids=["policy", "objects"])


def branch(base, version):
    return merge(base, {"driver": {"usePrecompiled": True, "version": version}})


def loaded(cluster):
    return [cluster.world.machines[name].driver_version for name in KERNELS]


@pytest.fixture(autouse=True)
def _two_kernels(cluster):
    for name, kernel in KERNELS.items():
        cluster.add_node(name, "L4", kernel=kernel)


@pytest.mark.slow
@OWNERS
def test_a_converge_installs_them_and_the_next_writes_nothing(cluster, modules, playbooks, base):
    fleet = {"gpu_fleet_operator_values": branch(base, "570")}
    assert "Converged" in playbooks.converge(fleet).output
    daemonsets = cluster.api.list("daemonsets", NAMESPACE, labelSelector="nvidia.com/precompiled=true")
    assert (len(daemonsets), loaded(cluster)) == (2, [OLD_DRIVER] * 2)
    audit = cluster.sandbox.audit()
    assert (playbooks.converge(fleet).changed, audit.writes()) == (0, [])
    assert health(modules) == dict.fromkeys(KERNELS, "healthy")


@OWNERS
def test_a_new_branch_reaches_the_kernels_node_by_node(cluster, modules, base):
    cluster.install_operator(branch(base, "570"))
    newer = {"overrides": branch(base, "580"), **ROLL}
    assert statuses(modules.succeed("gpu_fleet_plan", check=True, **newer)) == dict.fromkeys(KERNELS, "changed")
    modules.succeed("gpu_operator_values", **newer, **APPLY)
    assert modules.succeed("gpu_fleet_plan", done=["operator"], **newer)["steps"] == ["driver_rollout"]
    assert loaded(cluster) == [OLD_DRIVER] * 2
    with OutageWatch(cluster.api) as outages:
        assert codes(modules.succeed("gpu_driver_rollout", **ROLL)) == dict.fromkeys(KERNELS, "driver-replaced")
    assert (loaded(cluster), len(outages.most_out), cluster.cordoned()) == ([NEW_DRIVER] * 2, 1, set())
    audit = cluster.sandbox.audit()
    assert (modules.succeed("gpu_driver_rollout", **ROLL)["changed"], audit.writes()) == (False, [])


@pytest.mark.slow
@OWNERS
def test_a_kernel_with_no_image_is_diagnosed_and_stops_a_new_branch(cluster, modules, playbooks, base):
    cluster.install_operator(branch(base, "570"))
    cluster.add_node("patched", "L4", kernel="6.8.0-90-generic")
    wait_until(lambda: "ImagePullBackOff" in str(cluster.pods("patched")), "the pull to fail")
    assert health(modules) == {**dict.fromkeys(KERNELS, "healthy"), "patched": "driver-image-missing"}
    fleet = {"gpu_fleet_operator_values": branch(base, "580"), "gpu_fleet_allow_driver_restart": True}
    assert "580-6.8.0-90-generic" in playbooks.converge(fleet, fails=True).output
    assert (drivers(cluster, KERNELS), cluster.cordoned()) == (["570"] * 2, {"patched"})
