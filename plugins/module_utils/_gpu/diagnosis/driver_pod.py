"""Finds out why a driver pod is not Ready."""

from __future__ import annotations

from dataclasses import replace

from ..._common.text import listed
from ..._common.times import format_duration, parse_timestamp
from ..._kube.helm.tree import nested
from ..._kube.objects import moment
from ..._kube.pods import Container, Pod
from ..._kube.quantities import format_memory, parse_quantity
from ..drivers.versions import (
    BUILD_MEMORY,
    CONTAINER,
    LONGEST_BUILD,
    failed_run_seconds,
    longer_probe,
    seconds_until_probe_kill,
    version_of_image,
)
from ..fleet import GpuNode
from ..labels import KERNEL, system_of
from . import causes
from .causes import Diagnosis
from .pace import CRASH_LOOP_RESTARTS, START_ALLOWANCE
from .quoting import quoted
from .signs import find_sign
from .source import DiagnosisSource
from .trouble import (
    CANNOT_PULL,
    CRASH_LOOP,
    NEVER_PULLED,
    Trouble,
    outdated_by_reboot,
    why_crashed,
    why_not_started,
    why_stalled,
)

BUILDER = "openshift-driver-toolkit-ctr"  # the one sidecar that the driver waits for; the others wait for the driver
NO_SUCH_TAG = ("not found", "manifest unknown")
PROBE_KILL = "failed startup probe, will be restarted"
GAVE_UP_WAITING, INSTALLED = "Failed to wait for", "Done, now waiting for signal"
EVENT_SLACK = 120  # seconds between a probe's failure Event and the end of the grace period


def failing_container(pod: Pod) -> Container | None:
    """Return the driver pod's first container that has exited before and is not ready now, or None.

    Sidecars count only once the driver is ready: their fixed probes kill them while they wait for a long build.
    """
    main = _main_container(pod)
    counted = (c for c in pod.containers if main.ready or not _is_sidecar(pod, c))
    return next((container for container in counted if container.last_exit and not container.ready), None)


def _main_container(pod: Pod) -> Container:
    """Return the driver's container, or else the first that is not an init container."""
    return min(pod.containers, key=lambda container: (container.name != CONTAINER, container.is_init))


def _is_sidecar(pod: Pod, container: Container) -> bool:
    return not container.is_init and container.name not in (_main_container(pod).name, BUILDER)


def diagnose_driver_pod(node: GpuNode, pod: Pod, source: DiagnosisSource) -> Diagnosis:
    """Return why the driver pod is not Ready, which may be that the driver is still installing."""
    if unpulled := next((container for container in pod.containers if container.waiting_for in CANNOT_PULL), None):
        return _diagnose_image_pull(node, pod, unpulled, source)
    failing = failing_container(pod)
    if blocked := why_not_started(pod, source, node.now, _waited(node, pod) > START_ALLOWANCE, node.node.ready_changed):
        return blocked.on(node, causes.CANNOT_START)
    if failing and _is_sidecar(pod, failing):
        return _diagnose_sidecar(node, pod, failing, source)
    if failing is None or _has_outlasted_failed_run(failing, node.now):
        return _installing_or_stalled(node, pod, source)
    if failing.last_exit.get("reason") == "OOMKilled":  # exit code 137 alone may also be a kill by the probe
        return _diagnose_oom(node, failing)
    # A kill by the probe interrupts `make`, which then logs an error of its own. Any other known cause is why the
    # probe's time ran out.
    sign = find_sign(source.useful_lines(pod, failing), in_driver=True, but=(causes.BUILD_FAILED,))
    killed = None if sign and sign[0].cause else _diagnose_probe_kill(node, pod, failing, source)
    return killed or _diagnose_from_log(node, pod, failing, source)


def _diagnose_oom(node: GpuNode, container: Container) -> Diagnosis:
    killed, limit = f"{container.name} was OOMKilled", container.memory_limit
    if not limit:
        return causes.DRIVER_OOM.on(node, f"{killed} with no limit set, so the node itself is short of memory.")
    fix = nested("driver.resources.limits.memory", format_memory(max(parse_quantity(BUILD_MEMORY), 2 * limit)))
    return causes.DRIVER_OOM.on(node, f"{killed} at its limit of {format_memory(limit)}.", fix)


def _has_outlasted_failed_run(container: Container, now: float) -> bool:
    """Return whether the container's current run has lasted clearly longer than the run that failed."""
    lifetime, started = failed_run_seconds(container), container.running_since
    return lifetime is not None and started is not None and now - started > 1.25 * lifetime + 30


def _probe_budget(node: GpuNode, pod: Pod) -> float:
    return _main_container(pod).probe_budget or (node.operator.probe_budget if node.operator else 0)


def _waited(node: GpuNode, pod: Pod) -> float:
    """Return the seconds since the node or the pod last changed readiness, or a container but a sidecar started."""
    starts = (c.progressed_at for c in pod.containers if not _is_sidecar(pod, c))
    return node.now - max(node.node.ready_changed, pod.created, pod.ready_changed, *starts)


def _installing_or_stalled(node: GpuNode, pod: Pod, source: DiagnosisSource) -> Diagnosis:
    """Return `driver-installing` until the startup probe's time is clearly over, and then what the pod waits for.

    No probe limits the init container, so a known reason for its wait is reported sooner.
    """
    main, budget, waited = _main_container(pod), _probe_budget(node, pod), _waited(node, pod)
    if main.waiting_for == CRASH_LOOP and main.restarts >= CRASH_LOOP_RESTARTS:
        return why_crashed(pod, main, source).on(node, causes.DRIVER_FAILED)
    is_overdue = waited > budget + (0 if main.state == "waiting" else START_ALLOWANCE)
    is_preparing = any(container.is_init and container.state == "running" for container in pod.containers)
    if is_overdue or (is_preparing and waited > START_ALLOWANCE):
        trouble = why_stalled(pod, source, node.now, (causes.DRIVER_IN_USE,))
        if is_overdue or trouble.sign:
            return trouble.on(node, causes.SIDECAR_FAILING if main.ready else causes.DRIVER_STALLED)
    age = format_duration(node.now - main.running_since if main.running_since else waited)
    return causes.DRIVER_INSTALLING.on(
        node, f"The driver has been installing for {age}; its probe allows {format_duration(budget)}."
    )


def _diagnose_sidecar(node: GpuNode, pod: Pod, sidecar: Container, source: DiagnosisSource) -> Diagnosis:
    """Return why a sidecar fails beside a ready driver. Kills by its probe are excused, as the build causes them."""
    was_probed = node.operator is not None and seconds_until_probe_kill(sidecar, node.operator)
    keeps_crashing = sidecar.restarts >= CRASH_LOOP_RESTARTS and not was_probed
    if keeps_crashing or _waited(node, pod) > _probe_budget(node, pod) + START_ALLOWANCE:
        return replace(why_crashed(pod, sidecar, source), cause=None).on(node, causes.SIDECAR_FAILING)
    return causes.DRIVER_INSTALLING.on(node, f"The driver is loaded, and {sidecar.name} is starting again.")


def _diagnose_image_pull(node: GpuNode, pod: Pod, container: Container, source: DiagnosisSource) -> Diagnosis:
    """Return why the container's image cannot be pulled. During a back-off, only an Event has the registry's answer."""
    message = container.waiting_message
    if not any(text in message for text in NO_SUCH_TAG) and (
        event := source.event_matching(pod, "Failed to pull image")
    ):
        message = event.message
    if any(text in message for text in NO_SUCH_TAG) or container.waiting_for in NEVER_PULLED:
        said = f"There is no image {container.image} for {system_of(node.node)}: {quoted(message)}."
        remedy = "" if container.image == _main_container(pod).image else f"Correct the image of {container.name}."
        return causes.IMAGE_MISSING.on(node, said, remedy=remedy)
    trouble = Trouble.from_message(f"{container.image} cannot be pulled:", message, pod.namespace)
    return trouble.on(node, causes.IMAGE_PULL_FAILING)


def _diagnose_probe_kill(node: GpuNode, pod: Pod, container: Container, source: DiagnosisSource) -> Diagnosis | None:
    """Return a diagnosis if the startup probe killed the container's last run, or else None."""
    if node.operator is None or container.name != _main_container(pod).name:
        return None
    lifetime, ended = seconds_until_probe_kill(container, node.operator), container.last_exit.get("finishedAt")
    event = source.event_matching(pod, f"{container.name} {PROBE_KILL}")
    if event and ended and abs(parse_timestamp(ended) - event.last_seen) > EVENT_SLACK:
        event = None  # the Event is about an earlier run
    if not lifetime and not event:
        return None
    if any(INSTALLED in line for line in source.useful_lines(pod, container)):
        verdict = source.event_matching(pod, "Startup probe failed")
        said = "The driver was installed, yet its probe never passed"
        trouble = Trouble.from_message(f"{said}:", verdict.message, pod.namespace) if verdict else Trouble(f"{said}.")
        return trouble.on(node, causes.PROBE_FAILING)
    budget = container.probe_budget or node.operator.probe_budget
    evidence = quoted(event.message) if event else f"it exited with {container.last_exit['exitCode']}"
    message = f"The build was stopped at the end of its startup probe's {format_duration(budget)}: {evidence}."
    longer = longer_probe(node.operator.spec, max(2 * budget, node.operator.probe_budget))  # never below the values'
    return causes.PROBE_TIMEOUT.on(node, message, longer if budget < LONGEST_BUILD else None)


def _diagnose_from_log(node: GpuNode, pod: Pod, container: Container, source: DiagnosisSource) -> Diagnosis:
    lines = source.useful_lines(pod, container)
    if container.is_init and (line := next((line for line in lines if GAVE_UP_WAITING in line), None)):
        return _after_giving_up(node, container, line)
    trouble = why_crashed(pod, container, source, outdated_by_reboot(node, container))
    if trouble.cause in (causes.HEADERS_MISSING, causes.BUILD_FAILED, causes.SECURE_BOOT):
        kernel = node.labels.get(KERNEL) or node.node.kernel
        others = [each for each in source.kernels_that_run(version_of_image(container.image)) if each != kernel]
        evidence = trouble.evidence + (f" Its kernel is {kernel}." if kernel else "")
        if others and trouble.cause is not causes.SECURE_BOOT:
            evidence += f" Elsewhere in the fleet this driver works on {listed(others)}."
        trouble = replace(trouble, evidence=evidence)
    return trouble.on(node, causes.DRIVER_FAILED)


def _after_giving_up(node: GpuNode, manager: Container, line: str) -> Diagnosis:
    """Return the diagnosis of a driver manager that timed out while it waited for an operand's pod to terminate.

    An earlier check has found no stuck pod, so the manager's next attempt should succeed. The driver is stalled if that
    attempt is long overdue, or if nothing is deleting the operand's pod.
    """
    began, ended = (moment(manager.last_exit.get(key)) for key in ("startedAt", "finishedAt"))
    older = (pod for pod in node.pods if began and pod.created < began and not pod.terminating and "app" in pod.labels)
    stays = any(pod.labels["app"].removeprefix("nvidia-").removesuffix("-daemonset") in line for pod in older)
    if (ended and node.now - ended > 2 * START_ALLOWANCE) or (stays and manager.restarts >= CRASH_LOOP_RESTARTS):
        return causes.DRIVER_STALLED.on(node, f"{manager.name} keeps giving up: {quoted(line)}.")
    return causes.DRIVER_INSTALLING.on(node, f"{manager.name} gave up waiting for an operand, and will try again.")
