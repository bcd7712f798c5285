"""What ResourceSlices, ResourceClaims and a GPUCluster mean, in each version of the API."""

from dataclasses import replace

import pytest

from plugins.module_utils._gpu.diagnosis.chain import diagnose
from plugins.module_utils._gpu.diagnosis.source import DiagnosisSource
from plugins.module_utils._gpu.drivers.versions import other_loaded_version
from plugins.module_utils._gpu.fleet import Fleet, GpuNode
from plugins.module_utils._gpu.occupants import share_in_use
from plugins.module_utils._gpu.operator import Operator
from plugins.module_utils._gpu.supply.dra import gpus_held
from plugins.module_utils._gpu.supply.state import Supply, physical_gpus, supply_of
from plugins.module_utils._kube.dra import parse_claim, parse_slice
from plugins.module_utils._kube.objects import parse_document
from tests.unit.builders import NOW, daemonset, driver_pod, node, operand, pod

GPU, IMEX = "gpu.nvidia.com", "compute-domain.nvidia.com"
PLUGIN, VALIDATOR = {"app": "nvidia-dra-driver-kubelet-plugin"}, {"app": "nvidia-operator-validator"}
LABELS = {"nvidia.com/gpu.present": "true"} | {
    f"nvidia.com/gpu.deploy.{name}": "true" for name in ("driver", "dra-driver", "dra-validator")
}


def device(name, effect=None, is_v1beta1=False, version="580.95.5", **strings):
    attributes = {key: {"string": value} for key, value in {"type": "gpu", "uuid": name, **strings}.items()}
    fields = {"attributes": attributes | {"driverVersion": {"version": version}}}
    fields |= {"taints": [{"key": f"{GPU}/xid", "value": "79", "effect": effect}]} if effect else {}
    return {"name": name, **({"basic": fields} if is_v1beta1 else fields)}


def resource_slice(*devices, generation=1, count=1):
    pool = {"name": "n", "generation": generation, "resourceSliceCount": count}
    return parse_slice({"metadata": {"name": "s"}, "spec": {"nodeName": "n", "pool": pool, "devices": list(devices)}})


TWO = [resource_slice(device("gpu-0"), device("gpu-1"))]


def under_gpu_cluster(slices=TWO, operands=(PLUGIN, VALIDATOR), unready=None, error=None, labels=None):
    conditions = [{"type": "Error", "status": "True", "reason": error, "message": "why"}] if error else []
    policy = parse_document({"kind": "GPUCluster", "metadata": {"name": "c"}, "status": {"conditions": conditions}})
    daemonsets = [daemonset("image", own, namespace="gpu-operator") for own in operands]
    driver = driver_pod(True, {})
    pods = [replace(driver, containers=[driver.containers[0]._replace(image="driver:580.95.05-ubuntu24.04")])]
    pods += [replace(operand("device-plugin", own != unready), labels=own) for own in operands]
    own = replace(node(labels=LABELS | (labels or {}), offers={}), slices=slices)
    return GpuNode(own, pods, Operator.observed(policy, daemonsets, (), ()), NOW)


@pytest.mark.parametrize(
    ("state", "cause", "supply"),
    [
        ({}, None, Supply.SERVING),
        ({"error": "OperandNotReady"}, None, Supply.SERVING),
        ({"labels": {"nvidia.com/cuda.driver-version.full": "570.1"}}, None, Supply.SERVING),
        ({"slices": [resource_slice(device("gpu-0", "None"))]}, None, Supply.SERVING),
        ({"error": "PrerequisiteNotMet", "operands": ()}, "gpucluster-error", Supply.OUT),
        ({"operands": ()}, "operand-not-ready", Supply.OUT),
        ({"unready": PLUGIN}, "operand-not-ready", Supply.OUT),
        ({"unready": VALIDATOR}, "operand-not-ready", Supply.SERVING),
        ({"slices": None}, "dra-not-verified", Supply.UNKNOWN),
        ({"slices": []}, "dra-slices-missing", Supply.OUT),
        ({"slices": [*TWO, resource_slice(generation=2)]}, "dra-slices-missing", Supply.OUT),
        ({"slices": [resource_slice(device("gpu-0"), count=2)]}, "dra-slices-missing", Supply.SERVING),
        ({"slices": [resource_slice(device("gpu-0", version="570.1.0"))]}, "dra-slices-missing", Supply.SERVING),
        ({"slices": [resource_slice(device("gpu-0", "NoExecute"))]}, "gpu-unhealthy", Supply.OUT),
        ({"slices": [resource_slice(device("gpu-0", "NoSchedule", is_v1beta1=True))]}, "gpu-unhealthy", Supply.OUT),
    ],
)
def test_the_chain_under_a_gpu_cluster(state, cause, supply):
    found = diagnose(gpu := under_gpu_cluster(**state))
    assert (found.cause.id if found else None, supply_of(gpu)) == (cause, supply)


def test_the_chain_of_a_driver_without_the_operator():
    class Crashing(DiagnosisSource):
        def pod_of(self, daemonset, node):
            crash = {"restartCount": 5, "lastState": {"terminated": {"exitCode": 1}}}
            return operand("device-plugin", ready=False, container=crash)

    fleet = Fleet({}, NOW, [daemonset("nvcr.io/nvidia/k8s-dra-driver-gpu:v25.8", container="gpus")])
    empty, working = (
        fleet.node_from(fleet.completed(node(labels=LABELS, offers={}), slices), (), None, NOW) for slices in ((), TWO)
    )
    assert (diagnose(working), supply_of(working), supply_of(empty)) == (None, Supply.SERVING, Supply.OUT)
    assert [diagnose(empty, source).cause.id for source in (DiagnosisSource(), Crashing())] == [
        "dra-slices-missing",
        "operand-not-ready",
    ]


@pytest.mark.parametrize("is_v1beta1", [False, True])
def test_devices_are_counted_by_class_and_gpus_by_their_parent(is_v1beta1):
    parts = [device(f"gpu-0-mig-3g40gb-9-{start}", None, is_v1beta1, type="mig", parentUUID="0") for start in (0, 4)]
    gpu = under_gpu_cluster([resource_slice(*parts, device("gpu-1", None, is_v1beta1))])
    assert (gpu.resources, physical_gpus(gpu)) == ({"mig.nvidia.com": 2, GPU: 1}, 2)


@pytest.mark.parametrize(
    ("version", "other"),
    [("580.95.05", None), ("580", None), ("sha256:1f", None), ("580.95.50", "580.95.5"), ("58", "580.95.5")],
)
def test_a_slices_version_is_compared_as_numbers(version, other):
    assert other_loaded_version(under_gpu_cluster(), version) == other


@pytest.mark.parametrize(
    ("results", "held"),
    [
        ([{"driver": GPU}], {"gpu-0"}),
        ([{"driver": GPU, "adminAccess": True}], None),
        ([{"driver": IMEX}], None),
        ([{"driver": "dra.net"}], None),
        ([{"driver": "gpu.example.com"}], {"gpu-0"}),
        ([{"driver": IMEX, "device": "channel-0"}, {"driver": GPU}], {"gpu-0"}),
    ],
)
def test_a_claims_allocation_says_what_it_is_for(results, held):
    status = {"allocation": {"devices": {"results": [{"device": "gpu-0", **each} for each in results]}}}
    assert gpus_held(parse_claim({"metadata": {"name": "gpu"}, "spec": {}, "status": status})) == held


@pytest.mark.parametrize(
    ("wanted", "is_gpu"),
    [
        ({"exactly": {"deviceClassName": GPU}}, True),
        ({"deviceClassName": "mig.nvidia.com"}, True),
        ({"firstAvailable": [{"deviceClassName": "dra.net"}, {"deviceClassName": GPU}]}, True),
        ({"exactly": {"deviceClassName": GPU, "adminAccess": True}}, False),
        ({"exactly": {"deviceClassName": "compute-domain-default-channel.nvidia.com"}}, False),
    ],
)
def test_an_unallocated_claim_is_judged_by_its_requests(wanted, is_gpu):
    claim = parse_claim({"metadata": {"name": "c"}, "spec": {"devices": {"requests": [wanted]}}})
    assert (gpus_held(claim) is not None) is is_gpu


def test_a_pod_has_named_claims_those_from_templates_and_one_for_extended_resources():
    status = {
        "resourceClaimStatuses": [{"name": "b", "resourceClaimName": "made"}],
        "extendedResourceClaimStatus": {"resourceClaimName": "extended"},
    }
    claims = [{"name": "a", "resourceClaimName": "named"}, {"name": "b", "resourceClaimTemplateName": "template"}]
    assert pod(status=status, resourceClaims=claims).claims == {"ns/named", "ns/made", "ns/extended"}


def test_a_device_that_pods_share_is_in_use_once():
    pods = [pod(name, gpus=0, resourceClaims=[{"resourceClaimName": claim}]) for name, claim in ("as", "bs", "cu")]
    claims = {"ns/s": frozenset({"gpu-0"}), "ns/u": gpus_held(None)}
    assert share_in_use(pods, under_gpu_cluster().node, claims) == 0.5
