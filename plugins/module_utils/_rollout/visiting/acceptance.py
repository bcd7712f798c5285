"""The acceptance test: the pod that it takes on each kind of node, and the judgement of how that pod ended. Pure."""

from __future__ import annotations

from ..._common.outcome import Finding, Severity
from ..._common.stored import TEST_NAMESPACE
from ..._config.acceptance_tests import DCGM
from ..._config.rollout_options import AcceptanceTest, RolloutOptions
from ..._gpu.fleet import GpuNode
from ..._gpu.health import dcgm
from ..._gpu.labels import WHOLE_GPU
from ..._gpu.operands import Operand
from ..._gpu.sharing.settings import allows_one_replica_only
from ..._gpu.supply import dra, kinds
from ..._gpu.supply.resources import known
from ..._gpu.supply.state import physical_gpus
from ..._kube.objects import Json
from ..._kube.pods import Pod
from .launched import Launch, how_it_failed

UNTESTABLE = (kinds.PASSTHROUGH, kinds.VGPU, kinds.UNKNOWN)  # no ordinary pod can use their GPUs


def acceptance_test_of(options: RolloutOptions) -> AcceptanceTest:
    """Return the declared test, or a test without an image, which stands for none."""
    return options.acceptance_test or AcceptanceTest()


def is_testable(node: GpuNode) -> bool:
    return kinds.kind_of(node) not in UNTESTABLE


def skipped_finding(node: GpuNode) -> Finding:
    message = f"It was not tested, because a pod cannot use GPUs of the kind {kinds.kind_of(node).name}."
    remedy = "Test it in another way, and give its pool acceptance_test: none."
    return Finding("acceptance-test-skipped", Severity.WARNING, node.name, message, remedy)


def launch_for(node: GpuNode, test: AcceptanceTest) -> Launch:
    """Return the test's pod. It goes through the scheduler, which DRA, HAMi and Volcano need to hand out GPUs."""
    kind, validator = kinds.kind_of(node), node.pod(Operand.VALIDATOR) or node.pod(Operand.PLUGIN)
    on_node = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node.name]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [on_node]}}
    spec: Json = {"affinity": {"nodeAffinity": required}}
    spec.update({"schedulerName": "volcano"} if kind is kinds.VOLCANO else {})
    spec.update({"runtimeClassName": validator.runtime_class} if validator and validator.runtime_class else {})
    container: Json = {"image": test.image, **({"command": list(test.command)} if test.command else {})}
    if kind is kinds.DRA:
        return Launch(TEST_NAMESPACE, node.name, container, spec, test.timeout, _device_classes(node))
    container["resources"] = {"limits": _all_gpus(node)}
    return Launch(TEST_NAMESPACE, node.name, container, spec, test.timeout)


def _all_gpus(node: GpuNode) -> dict[str, int]:
    devices = {name: n for name, n in node.allocatable_gpus.items() if (row := known(name)) is None or row.is_device}
    if kinds.kind_of(node) in (kinds.HAMI, kinds.VOLCANO):  # they offer shares, but a request counts whole GPUs
        return {next(iter(devices), WHOLE_GPU): physical_gpus(node) or 1}
    return dict.fromkeys(devices, 1) if allows_one_replica_only(node) else devices


def _device_classes(node: GpuNode) -> tuple[str, ...]:
    """Return classes that do not overlap: a GPU can be offered both whole and in MIG devices."""
    offered, whole, sliced = dra.offered(node.node), dra.DEVICE_CLASSES["gpu"], dra.DEVICE_CLASSES["mig"]
    if offered.get(whole) == dra.gpu_count(node.node):
        return (whole,)
    return tuple(name for name in (whole, sliced) if name in offered) or (whole,)


def why_failed(test: AcceptanceTest, pod: Pod, log: str) -> str | None:
    """Return why the finished pod does not prove the node's GPUs, or None if it does."""
    in_report = dcgm.why_failed(log) if test.preset == DCGM.preset else None
    if pod.phase == "Succeeded" or (in_report and in_report != dcgm.UNREADABLE):
        return in_report
    return how_it_failed(pod, log)
