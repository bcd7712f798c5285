"""Finds out why a driver pod is not Ready."""

from __future__ import annotations

from ..._common.text import listed, shortened
from ..._common.times import format_duration, parse_timestamp
from ..._kube.pods import Container, Pod
from ..._kube.quantities import format_memory, parse_quantity
from ..driver import BUILD_MEMORY, LONGEST_BUILD, longer_probe, seconds_until_probe_kill, version_of_image
from ..fleet import GpuNode
from ..labels import KERNEL, system_of
from ..values.tree import nested
from . import causes
from .causes import Diagnosis
from .source import DiagnosisSource

# The first signature that matches wins. The order matters, because `make` also reports an error after any earlier
# failure.
LOG_SIGNATURES = {
    "Could not resolve Linux kernel version": causes.HEADERS_MISSING,
    "Unable to find a match: kernel-headers": causes.HEADERS_MISSING,
    "Failed to update package cache": causes.NO_PACKAGE_MIRROR,
    "failed to reach RHEL package repositories": causes.NO_PACKAGE_MIRROR,
    "Key was rejected by service": causes.SECURE_BOOT,
    "Loading of unsigned module is rejected": causes.SECURE_BOOT,
    "not signed by a key that is trusted by the kernel": causes.SECURE_BOOT,
    "ailed to unload nouveau driver": causes.NOUVEAU_LOADED,
    "An instance of the NVIDIA driver is already running": causes.DRIVER_LOCKED,
    'performing the step: "Building kernel modules"': causes.BUILD_FAILED,
    "make: *** ": causes.BUILD_FAILED,
    "driver is in use": causes.DRIVER_IN_USE,
    "cannot proceed until all GPU pods are drained": causes.DRIVER_IN_USE,
}
NEVER_PULLED = ("ErrImageNeverPull", "InvalidImageName")
CANNOT_PULL = ("ErrImagePull", "ImagePullBackOff", *NEVER_PULLED)
NO_SUCH_TAG = ("not found", "manifest unknown")
PROBE_KILL = "failed startup probe, will be restarted"
GAVE_UP_WAITING, INSTALLED = "Failed to wait for", "Done, now waiting for signal"
EVENT_SLACK = 120  # seconds between a probe's failure Event and the end of the grace period


def failing_container(pod: Pod) -> Container | None:
    """Return the pod's first container that has exited before and is not ready now, or None."""
    return next((container for container in pod.containers if container.last_exit and not container.ready), None)


def diagnose_driver_pod(node: GpuNode, pod: Pod, source: DiagnosisSource) -> Diagnosis:
    if unpulled := next((container for container in pod.containers if container.waiting_for in CANNOT_PULL), None):
        return _diagnose_image_pull(node, pod, unpulled, source)
    failing = failing_container(pod)
    if failing is None or _has_outlasted_failed_run(failing, node.now):
        return _installing(node, pod)
    if failing.last_exit.get("reason") == "OOMKilled":  # exit code 137 alone may also be a kill by the probe
        limit = failing.memory_limit
        fix = nested("driver.resources.limits.memory", format_memory(max(parse_quantity(BUILD_MEMORY), 2 * limit)))
        message = f"{failing.name} was OOMKilled " + (
            f"at its limit of {format_memory(limit)}." if limit else "with no limit set, so the node itself is short."
        )
        return causes.DRIVER_OOM.on(node, message, fix if limit else None)
    # Look for a kill by the probe first: it interrupts `make`, which then logs an error of its own.
    return _diagnose_probe_kill(node, pod, failing, source) or _diagnose_from_log(node, pod, failing, source)


def _has_outlasted_failed_run(container: Container, now: float) -> bool:
    """Return whether the container's current run has lasted clearly longer than the run that failed."""
    ended, started = container.last_exit, container.running_since
    if not (started and ended.get("startedAt") and ended.get("finishedAt")):
        return False
    lifetime = parse_timestamp(ended["finishedAt"]) - parse_timestamp(ended["startedAt"])
    return now - started > 1.25 * lifetime + 30


def _installing(node: GpuNode, pod: Pod) -> Diagnosis:
    probed = next((container for container in pod.containers if container.probe_budget), None)
    budget = probed.probe_budget if probed else node.operator.probe_budget if node.operator else 0
    started = probed.running_since if probed else None
    age = format_duration(node.now - (started or pod.created))
    return causes.DRIVER_INSTALLING.on(
        node, f"The driver has been installing for {age}; its probe allows {format_duration(budget)}."
    )


def _diagnose_image_pull(node: GpuNode, pod: Pod, container: Container, source: DiagnosisSource) -> Diagnosis:
    """Return why the container's image cannot be pulled. During a back-off, only an Event has the registry's answer."""
    message = container.waiting_message
    if not any(text in message for text in NO_SUCH_TAG) and (
        event := source.event_matching(pod, "Failed to pull image")
    ):
        message = event.message
    if any(text in message for text in NO_SUCH_TAG) or container.waiting_for in NEVER_PULLED:
        said = f'There is no image {container.image} for {system_of(node.node)}: "{shortened(message, 200)}".'
        return causes.IMAGE_MISSING.on(node, said)
    return causes.IMAGE_PULL_FAILING.on(node, f'{container.image} cannot be pulled: "{shortened(message)}".')


def _diagnose_probe_kill(node: GpuNode, pod: Pod, container: Container, source: DiagnosisSource) -> Diagnosis | None:
    """Return a diagnosis if the startup probe killed the container's last run, or else None."""
    if node.operator is None or container.is_init:
        return None
    lifetime, ended = seconds_until_probe_kill(container, node.operator), container.last_exit.get("finishedAt")
    event = source.event_matching(pod, f"{container.name} {PROBE_KILL}")
    if event and ended and abs(parse_timestamp(ended) - event.last_seen) > EVENT_SLACK:
        event = None  # the Event is about an earlier run
    if not lifetime and not event:
        return None
    if any(INSTALLED in line for line in source.useful_lines(pod, container)):
        verdict = source.event_matching(pod, "Startup probe failed")
        said = f': "{shortened(verdict.message)}"' if verdict else ""
        return causes.PROBE_FAILING.on(node, f"The driver was installed, yet its probe never passed{said}.")
    budget = container.probe_budget or node.operator.probe_budget
    evidence = f'"{event.message}"' if event else f"it exited with {container.last_exit['exitCode']}"
    message = f"The build was stopped at the end of its startup probe's {format_duration(budget)}: {evidence}."
    return causes.PROBE_TIMEOUT.on(
        node, message, longer_probe(node.operator.spec, 2 * budget) if budget < LONGEST_BUILD else None
    )


def _diagnose_from_log(node: GpuNode, pod: Pod, container: Container, source: DiagnosisSource) -> Diagnosis:
    lines = source.useful_lines(pod, container)
    # the operand that it waited for is no longer stuck
    if container.is_init and any(GAVE_UP_WAITING in line for line in lines):
        return causes.DRIVER_INSTALLING.on(
            node, f"{container.name} gave up waiting for an operand, and will try again."
        )
    for signature, cause in LOG_SIGNATURES.items():
        if line := next((line for line in lines if signature in line), None):
            evidence = f'On kernel {node.labels.get(KERNEL)}, {container.name} logged "{shortened(line)}".'
            kernels = [
                k for k in source.kernels_that_run(version_of_image(container.image)) if k != node.labels.get(KERNEL)
            ]
            if kernels and cause in (causes.HEADERS_MISSING, causes.BUILD_FAILED):
                evidence += f" Elsewhere in the fleet this driver works on {listed(kernels)}."
            return cause.on(node, evidence)
    return causes.DRIVER_FAILED.on(node, source.ending(pod, container))
