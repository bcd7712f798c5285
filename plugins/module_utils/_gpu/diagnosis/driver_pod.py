"""Why a driver pod is not Ready."""

from __future__ import annotations

from ..._common.text import shortened
from ..._common.times import format_duration
from ..._kube.objects import Container, Pod
from ..driver import BUILD_MEMORY
from ..fleet import GpuNode
from ..labels import KERNEL, system_of
from . import causes
from .causes import Diagnosis

LOG_SIGNATURES = {
    "Could not resolve Linux kernel version": causes.HEADERS_MISSING,
    "Unable to find a match: kernel-headers": causes.HEADERS_MISSING,
    "Key was rejected by service": causes.SECURE_BOOT,
    "Loading of unsigned module is rejected": causes.SECURE_BOOT,
    "not signed by a key that is trusted by the kernel": causes.SECURE_BOOT,
    'performing the step: "Building kernel modules"': causes.BUILD_FAILED,
    "make: *** ": causes.BUILD_FAILED,
    "driver is in use": causes.DRIVER_IN_USE,
    "cannot proceed until all GPU pods are drained": causes.DRIVER_IN_USE,
}
EXIT_TRAP_LINES = ("Unloading NVIDIA driver", "Unmounting NVIDIA driver", "Stopping NVIDIA")  # they follow the error


def failing_container(pod: Pod) -> Container | None:
    return next((container for container in pod.containers if container.last_exit and not container.ready), None)


def diagnose_driver_pod(node: GpuNode, pod: Pod, log: str) -> Diagnosis:
    for container in pod.containers:
        if container.waiting_for in ("ErrImagePull", "ImagePullBackOff"):
            message = container.state["waiting"].get("message", "")
            if "not found" in message or "manifest unknown" in message:
                return causes.IMAGE_MISSING.on(node, f"There is no image {container.image} for {system_of(node.node)}.")
            return causes.IMAGE_PULL_FAILING.on(node, f"{container.image} cannot be pulled: {shortened(message)}.")
    failing = failing_container(pod)
    if failing is None:
        budget = format_duration(node.operator.probe_budget if node.operator else 0)
        age = format_duration(node.now - pod.created)
        return causes.DRIVER_INSTALLING.on(
            node, f"The driver has been installing for {age}; its probe allows {budget}."
        )
    if failing.last_exit.get("reason") == "OOMKilled":  # exit 137 alone may be a probe's kill
        fix = {"driver": {"resources": {"limits": {"memory": BUILD_MEMORY}}}}
        return causes.DRIVER_OOM.on(node, f"{failing.name} ran out of memory while it built the driver.", fix)
    lines = [line for line in log.splitlines() if line.strip() and not line.startswith(EXIT_TRAP_LINES)]
    for signature, cause in LOG_SIGNATURES.items():
        if line := next((line for line in lines if signature in line), None):
            return cause.on(node, f'On kernel {node.labels.get(KERNEL)}, {failing.name} logged "{shortened(line)}".')
    ending = f'its log ends "{shortened(" | ".join(lines[-3:]))}"' if lines else "its log could not be read"
    return causes.DRIVER_FAILED.on(node, f"{failing.name} exited with {failing.last_exit['exitCode']}, and {ending}.")
