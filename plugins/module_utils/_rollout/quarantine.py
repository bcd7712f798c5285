"""Closing a node with a faulty GPU to new pods.

A quarantine is a hold. It evicts nothing and takes only GPUs that should not be given out, so it has a limit of its
own, and neither max_unavailable nor a maintenance window delays it.
"""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Callable

from .._common.codes import Code
from .._common.outcome import OK, Finding, NodeResult, Severity, Status
from .._common.stored import UnreadableFormat
from .._common.times import format_timestamp
from .._config.approval import stale
from .._gpu.fleet import Fleet
from .._gpu.gpu_counts import gpus_now
from .._gpu.health.history import with_new_fault
from .._gpu.labels import has_gpu
from .._kube.objects import Json, Node
from .goals import HARDWARE, HOLD
from .marks import Marks, change_of, with_metadata
from .model import NodeView
from .parts import Engine
from .record import ANNOTATION, QUARANTINE, Phase, Record, readable_record
from .recorder import is_as_seen
from .schedule import hands_off
from .work import Rollout

STATE_AGE = 10


@dataclass(frozen=True)
class Quarantine:
    patch: Json
    result: NodeResult


class Limit:
    """Counts the quarantined nodes of the cluster against `max_quarantined`."""

    def __init__(self, fleet: Fleet, newer: Iterable[Node] = ()) -> None:
        self._total = sum(map(has_gpu, fleet.nodes.values()))
        nodes = {**fleet.nodes, **{node.name: node for node in newer}}
        self.quarantined = {name for name, node in nodes.items() if is_quarantined(node)}

    def refusal(self, name: str, rollout: Rollout) -> NodeResult | None:
        most = rollout.targets[name].rollout.max_quarantined.of(self._total)
        if len(self.quarantined) < most or name in self.quarantined:
            return None
        message = f"More nodes have a GPU fault than max_quarantined allows ({most}), so some still take new pods."
        remedy = "Look for a common cause, such as a driver or a monitor. Or raise gpu_fleet_max_quarantined."
        finding = Finding("too-many-faults", Severity.ERROR, "max_quarantined", message, remedy)
        text = f"not quarantined, because max_quarantined allows {most}"
        return NodeResult.of(Status.SKIPPED, Code.MAX_QUARANTINED, text, finding)


def is_quarantined(node: Node) -> bool:
    return (record := readable_record(node)) is not None and record.is_quarantined


def plan_quarantine(node: NodeView, rollout: Rollout, limit: Limit, marks: Marks) -> Quarantine | NodeResult:
    """Return the node's quarantine, or why it gets none. A node with any other record is closed already."""
    record, hardware = node.record, rollout.verdict_of(node.gpu)
    if not hardware.is_faulty or (ANNOTATION in node.node.annotations and not (record and record.is_reservation)):
        return OK
    if refusal := hands_off(node, for_a_person=True):
        return refusal
    if (approval := rollout.targets[node.name].rollout.approval) and not approval.has_kind(node.node, HARDWARE):
        return stale("its quarantine")
    if node.node.cordoned and not record:
        text = "its GPU fault is left to whoever has cordoned it"
        return NodeResult.of(Status.SKIPPED, Code.FOREIGN_CORDON, text)
    if refusal := limit.refusal(node.name, rollout):
        return refusal
    since, history = format_timestamp(node.gpu.now), {}
    with suppress(UnreadableFormat):  # the node must be closed all the same; the repair reports the annotation
        history = with_new_fault(node.node, hardware, node.gpu.now)
    held = Record(Phase.HELD, HOLD, "a hold", "", since, False, holds=(QUARANTINE,), gpus=gpus_now(node.node))
    result = NodeResult.of(Status.CHANGED, Code.QUARANTINED, f"quarantined ({hardware.evidence[0].rstrip('.')})")
    return Quarantine(with_metadata(marks.recording(node.node, held), "annotations", history), result)


def write_quarantines(engine: Engine, names: Iterable[str]) -> list[str]:
    """Quarantine the nodes under the lease for claims. Return those that must be tried again."""
    cluster, waiting = engine.cluster, list(names)
    cluster.announce_run()
    with cluster.claim_lease() as is_held:
        if not is_held:
            return waiting
        limit = Limit(cluster.cached_fleet(), cluster.read_cordoned_nodes())
        return [name for name in waiting if not _write(engine, name, limit, is_held)]


def _write(engine: Engine, name: str, limit: Limit, is_held: Callable[[], bool]) -> bool:
    """Decide about one node, and return whether that is settled. A node past the limit costs no request."""
    cluster, cached = engine.cluster, engine.cluster.cached_node(name)
    if cached and limit.refusal(name, engine.rollout):
        node: NodeView | None = NodeView(cached, None, engine.observer.state(STATE_AGE))
    else:
        node = engine.observer.fresh(name)
    if node is None:
        return True
    if isinstance(planned := plan_quarantine(node, engine.rollout, limit, engine.marks), NodeResult):
        engine.outcome.add(name, planned)
        return True
    seen, patch = node.node, planned.patch
    written = is_held() and cluster.update_node(seen, lambda now: patch if is_as_seen(now, seen) else None, False)
    if not written or not is_quarantined(written):
        return False
    limit.quarantined.add(name)
    engine.outcome.add(name, planned.result)
    engine.outcome.diff.append(change_of(seen, patch))
    engine.journal.say(name, planned.result.reason)
    cluster.record_event(written, readable_record(written), planned.result.reason)
    return True
