"""Finds what holds up any one pod, wherever that shows: in its status, its Events or its containers' logs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..._common.times import format_duration
from ..._kube.helm.tree import nested
from ..._kube.objects import Event, Json, moment
from ..._kube.pods import Container, Pod
from ..._kube.quantities import format_memory, parse_quantity
from ..fleet import GpuNode
from ..operands import SETTINGS_KEY, Operand, is_operator_pod, operand_of
from . import causes
from .causes import Cause, Diagnosis
from .pace import CRASH_LOOP_RESTARTS, SETUP_ALLOWANCE, START_ALLOWANCE
from .quoting import advice_in, log_ending, quoted
from .signs import Sign, find_sign
from .source import DiagnosisSource

NEVER_PULLED = ("ErrImageNeverPull", "InvalidImageName")
CANNOT_PULL = ("ErrImagePull", "ImagePullBackOff", *NEVER_PULLED)
CRASH_LOOP = "CrashLoopBackOff"
ORDINARY_WAITS = (None, "ContainerCreating", "PodInitializing", CRASH_LOOP, *CANNOT_PULL)
# The reasons of warnings that do not explain why a scheduled pod is not Ready.
SAYS_NOTHING = ("BackOff", "DNSConfigForming", "FailedScheduling")
TIMED_OUT = ("timed out waiting for the condition", "context deadline exceeded")
NAMING_LABELS = ("app", "name", "app.kubernetes.io/name")
LEAST_MEMORY = parse_quantity("512Mi")


@dataclass(frozen=True)
class Trouble:
    """What is wrong with a pod. It has a `cause` only if the evidence names one."""

    evidence: str
    remedy: str = ""
    cause: Cause | None = None
    fix: Json | None = None
    sign: Sign | None = None

    @classmethod
    def from_sign(cls, sign: Sign, evidence: str, namespace: str) -> Trouble:
        remedy = sign.remedy or (sign.cause.remedy if sign.cause else "")
        return cls(evidence, remedy.replace("{namespace}", namespace), sign.cause, sign.fix, sign)

    @classmethod
    def from_message(cls, subject: str, text: str, namespace: str, otherwise: str = "") -> Trouble:
        """Return the trouble that one message shows. `otherwise` is the remedy if the table has none."""
        if found := find_sign([text]):
            return cls.from_sign(found[0], f"{subject} {quoted(text, found[0].pattern)}.", namespace)
        return cls(f"{subject} {quoted(text)}.", advice_in([text]) or otherwise)

    def remedy_or(self, general: Cause) -> str:
        """Return the most specific remedy: this trouble's, its cause's, or else that of the `general` cause."""
        return self.remedy or (self.cause or general).remedy

    def on(self, node: GpuNode, general: Cause) -> Diagnosis:
        """Return the node's diagnosis. `general` is its cause if the evidence names none."""
        return (self.cause or general).on(node, self.evidence, self.fix, self.remedy)

    def after(self, sentence: str) -> Trouble:
        """Return the trouble with this sentence in front of its evidence."""
        return replace(self, evidence=f"{sentence} {self.evidence}")


def first_failing(pod: Pod) -> Container | None:
    """Return the pod's first container that has failed before and is not ready now, or None."""
    return next((container for container in pod.containers if container.last_exit and not container.ready), None)


def last_advance(pod: Pod) -> float:
    """Return when the pod was created, changed readiness or started a container. A crash loop does not count."""
    starts = (c.progressed_at for c in pod.containers if c.restarts < CRASH_LOOP_RESTARTS)
    return max(pod.created, pod.ready_changed, *starts)


def find_trouble(pod: Pod, source: DiagnosisSource, now: float, is_overdue: bool, since: float = 0) -> Trouble | None:
    """Return why the pod is not Ready, or None if it may just be starting. An overdue pod always has a reason.

    `since` is when the things that the pod depends on came up.
    """
    failing = first_failing(pod) or next((c for c in pod.containers if c.waiting_for == CRASH_LOOP), None)
    has_crashed = failing and (failing.restarts >= CRASH_LOOP_RESTARTS or is_overdue or pod.finished)
    if blocked := why_not_started(pod, source, now, is_overdue and not failing, since):
        return replace(blocked, cause=blocked.cause or causes.CANNOT_START)
    if failing and has_crashed:
        return why_crashed(pod, failing, source)
    if unpulled := next((container for container in pod.containers if container.waiting_for in CANNOT_PULL), None):
        subject, otherwise = f"{pod.name} cannot pull {unpulled.image}:", "Check the image's name and its pull secret."
        return Trouble.from_message(subject, _pull_error(pod, unpulled, source), pod.namespace, otherwise)
    return why_stalled(pod, source, now) if is_overdue else None


def _pull_error(pod: Pod, container: Container, source: DiagnosisSource) -> str:
    """Return the registry's answer, which during a back-off may be only in an Event."""
    event = source.event_matching(pod, "Failed to pull image")
    return event.message if event and "ErrImagePull" not in container.waiting_message else container.waiting_message


def why_not_started(
    pod: Pod, source: DiagnosisSource, now: float, is_overdue: bool, since: float = 0
) -> Trouble | None:
    """Return what keeps the scheduler or the kubelet from starting the pod or one of its containers."""
    settled, otherwise = max(last_advance(pod), since) + SETUP_ALLOWANCE, _how_to_describe(pod)
    if pod.message and (pod.phase == "Failed" or (pod.is_unschedulable and now > settled)):
        subject = f"{pod.name} is {pod.reason or ('Unschedulable' if pod.is_unschedulable else pod.phase)}:"
        return Trouble.from_message(subject, pod.message, pod.namespace, otherwise)
    for container in pod.containers:
        is_crash = container.waiting_for == "RunContainerError" and container.last_exit
        if container.waiting_for not in ORDINARY_WAITS and not is_crash:
            subject = f"In {pod.name}, {container.name} waits with {container.waiting_for}:"
            found = Trouble.from_message(subject, container.waiting_message, pod.namespace, otherwise)
            if found.sign or is_overdue or now > settled:
                return found
    has_begun = any(c.state == "running" or c.waiting_for in (CRASH_LOOP, *CANNOT_PULL) for c in pod.containers)
    if has_begun or first_failing(pod) or not (is_overdue or now > settled):
        return None
    events = source.events(pod)
    begun = max((event.last_seen for event in events if event.reason in ("Pulling", "Started")), default=0)
    warning = _most_useful_warning(
        [event for event in events if event.last_seen > max(begun, 0 if is_overdue else settled)]
    )
    return (
        Trouble.from_message(f"{pod.name} cannot start:", warning.message, pod.namespace, otherwise)
        if warning
        else None
    )


def _most_useful_warning(events: Sequence[Event]) -> Event | None:
    """Return the newest warning that names a cause, or else the newest that only reports a timeout."""
    warnings = [event for event in reversed(events) if event.is_warning and event.reason not in SAYS_NOTHING]
    return min(warnings, key=lambda event: event.message.rstrip().endswith(TIMED_OUT), default=None)


def why_crashed(pod: Pod, container: Container, source: DiagnosisSource, but: Sequence[Cause] = ()) -> Trouble:
    """Return why the container has ended. If it never ran, the reason is in its status or an Event, not in a log."""
    ended = container.last_exit
    if ended.get("reason") == "OOMKilled":
        return _out_of_memory(pod, container)
    lines, message = source.useful_lines(pod, container), ended.get("message", "")
    warning = None if message else _most_useful_warning(source.events(pod))
    if warning and (not lines or warning.reason == "Unhealthy"):
        message = warning.message
    how = f"exited with {ended['exitCode']}" if ended else "keeps ending without an error"
    subject = f"In {pod.name}, {container.name} {how}"
    if found := _from_signs(pod, f"{subject}:", [message, *lines], but):
        return found
    said = [f"with the message {quoted(message)}"] if message else []
    said += [f"and {log_ending(lines)}"] if lines or not message else []
    return Trouble(f"{subject}, {', '.join(said)}.", advice_in([message, *lines]) or _how_to_read(pod, container))


def why_stalled(pod: Pod, source: DiagnosisSource, now: float, but: Sequence[Cause] = ()) -> Trouble:
    """Return what an overdue pod is waiting for: the end of the log of the container that runs, and its last Event."""
    running = next((c for c in pod.containers if c.state == "running" and not c.ready), None)
    events = source.events(pod)
    event = _most_useful_warning(events) or (events[-1] if events and not running else None)
    told = f" Its last Event is {quoted(event.message)}." if event and event.message else ""
    if running is None:
        waited = format_duration(now - last_advance(pod))
        return Trouble(f"{pod.name} has not been Ready for {waited}.{told}", _how_to_describe(pod))
    lines, waited = source.useful_lines(pod, running), format_duration(now - (running.running_since or pod.created))
    subject = (
        f"In {pod.name}, {running.name} has run for {waited} without {'ending' if running.is_init else 'being ready'}"
    )
    probed = event.message if event and event.reason == "Unhealthy" else ""
    return _from_signs(pod, f"{subject}:", [probed, *lines], but) or Trouble(
        f"{subject}, and {log_ending(lines)}.{told}", advice_in(lines) or _how_to_read(pod, running)
    )


def outdated_by_reboot(node: GpuNode, container: Container | None) -> tuple[Cause, ...]:
    """Return the causes that the container's last failure no longer shows, because the node has just come back."""
    ended, back = moment(container.last_exit.get("finishedAt")) if container else None, node.node.ready_changed
    is_outdated = ended and ended < back and node.now - back < START_ALLOWANCE
    return (causes.GPU_FAULT, causes.GPU_NEEDS_RESET) if is_outdated else ()


def _from_signs(pod: Pod, subject: str, lines: Sequence[str], but: Sequence[Cause]) -> Trouble | None:
    found = find_sign(lines, operand_of(pod.labels) is Operand.DRIVER, but)
    if found is None:
        return None
    return Trouble.from_sign(found[0], f"{subject} {quoted(found[1], found[0].pattern)}.", pod.namespace)


def _out_of_memory(pod: Pod, container: Container) -> Trouble:
    subject, limit, key = f"In {pod.name}, {container.name} ran out of memory", container.memory_limit, _values_key(pod)
    if not limit:
        evidence = f"{subject} (OOMKilled) with no limit set, so the node itself is short of memory."
        return Trouble(evidence, "Free memory on its node, or give the pod a memory request.", causes.OPERAND_OOM)
    evidence, path = f"{subject} (OOMKilled) at its limit of {format_memory(limit)}.", f"{key}.resources.limits.memory"
    fix = nested(path, format_memory(max(2 * limit, LEAST_MEMORY))) if key else None
    return Trouble(evidence, f"Raise {path}." if key else "", causes.OPERAND_OOM, fix)


def _values_key(pod: Pod) -> str | None:
    """Return the key of the operator's values under which the pod's resources are set, if we know one."""
    if is_operator_pod(pod.labels):
        return "operator"
    if pod.labels.get("app.kubernetes.io/name") == "node-feature-discovery" and "role" in pod.labels:
        return f"node-feature-discovery.{pod.labels['role']}"
    others = {"nvidia-dcgm-exporter": "dcgmExporter", "nvidia-dcgm": "dcgm"}
    return SETTINGS_KEY.get(operand_of(pod.labels) or Operand.OTHER) or others.get(pod.labels.get("app", ""))


def _how_to_read(pod: Pod, container: Container) -> str:
    return f"Read its log: kubectl -n {pod.namespace} logs {_kubectl_selection(pod)} -c {container.name} --tail=100"


def _how_to_describe(pod: Pod) -> str:
    return f"Fix what its status and Events name: kubectl -n {pod.namespace} describe pods {_kubectl_selection(pod)}"


def _kubectl_selection(pod: Pod) -> str:
    """Return kubectl's arguments that select the pod.

    A label is preferred to the name, because findings with equal remedies are grouped across nodes.
    """
    return next((f"-l {key}={pod.labels[key]}" for key in NAMING_LABELS if key in pod.labels), pod.name)
