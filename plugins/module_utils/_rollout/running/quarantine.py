"""Closing a node with a faulty GPU to new pods.

A quarantine is a hold. It evicts nothing and takes only GPUs that should not be given out, so it has a limit of its
own, and neither max_unavailable nor a maintenance window delays it.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Callable

from ..._common.codes import Code
from ..._common.outcome import OK, Finding, NodeResult, Severity, Status
from ..._common.stored import UnreadableFormat
from ..._common.text import listed
from ..._common.times import format_timestamp
from ..._config.approval import stale
from ..._gpu.fleet import Fleet
from ..._gpu.health.history import with_new_fault
from ..._gpu.health.signs import Hardware
from ..._gpu.labels import has_gpu
from ..._gpu.supply.counts import gpus_now
from ..._kube.objects import Json, Node
from ..goals import HARDWARE, HOLD, REBOOT
from ..model import NodeView, Run
from ..scheduling.others import hands_off
from ..stored.marks import Marks, change_of, with_metadata
from ..stored.record import ANNOTATION, QUARANTINE, Phase, Record, readable_record
from ..visiting.recorder import Recorder, patch_once_if_unchanged
from ..work import Rollout
from .parts import Engine

STATE_AGE = 10  # seconds for which the shared state is good enough to report a node that gets no write


@dataclass(frozen=True)
class Quarantine:
    since: str
    history: Mapping[str, str]  # the annotation with the new fault
    result: NodeResult
    evidence: str  # a sentence

    def patch_for(self, marks: Marks, node: Node, record: Record | None) -> Json:
        patch = marks.recording(node, _with_quarantine(record, node, self.since))
        return with_metadata(patch, "annotations", self.history)


class Limit:
    """Counts the quarantined nodes of the cluster against `max_quarantined`."""

    def __init__(self, fleet: Fleet, newer: Iterable[Node] = ()) -> None:
        self._total = sum(map(has_gpu, fleet.nodes.values()))
        nodes = {**fleet.nodes, **{node.name: node for node in newer}}
        self.quarantined = {name for name, node in nodes.items() if is_quarantined(node)}

    def refusal(self, node: Node, rollout: Rollout) -> NodeResult | None:
        record, most = readable_record(node), rollout.targets[node.name].rollout.max_quarantined.of(self._total)
        if len(self.quarantined) < most or node.name in self.quarantined or (record and not record.is_reservation):
            return None
        message = f"More nodes have a GPU fault than max_quarantined allows ({most}), so some still take new pods."
        remedy = "Look for a common cause, such as a driver or a monitor. Or raise gpu_fleet_max_quarantined."
        finding = Finding("too-many-faults", Severity.ERROR, "max_quarantined", message, remedy)
        text = f"not quarantined, because max_quarantined allows {most}"
        return NodeResult.of(Status.SKIPPED, Code.MAX_QUARANTINED, text, finding)


def is_quarantined(node: Node) -> bool:
    return (record := readable_record(node)) is not None and record.is_quarantined


def plan_quarantine(
    node: NodeView, rollout: Rollout, limit: Limit | None, own_run: str = ""
) -> Quarantine | NodeResult:
    """Return the node's quarantine, or why it gets none. Another live run sees to the nodes that it has.

    A node that we have closed for something else gets one too, or its fault would be forgotten with its signs. That
    takes no further GPU away, so the limit does not apply.
    """
    record, hardware = node.record, rollout.verdict_of(node.gpu)
    if not hardware.is_faulty or (ANNOTATION in node.node.annotations and (record is None or record.is_quarantined)):
        return OK
    if record and record.is_with_other_run(node.state.live_runs, own_run):
        return OK
    if refusal := hands_off(node, for_a_person=True):
        return refusal
    if (approval := rollout.targets[node.name].rollout.approval) and not approval.has_kind(node.node, HARDWARE):
        return stale("its quarantine")
    if node.node.cordoned and not record:
        text = "its GPU fault is left to whoever has cordoned it"
        return NodeResult.of(Status.SKIPPED, Code.FOREIGN_CORDON, text)
    if limit and (refusal := limit.refusal(node.node, rollout)):
        return refusal
    history = {}
    with suppress(UnreadableFormat):  # the node must be closed all the same; the repair reports the annotation
        history = with_new_fault(node.node, hardware, node.gpu.now)
    result = _result(hardware, is_reported=node.name in rollout.faulty)
    return Quarantine(format_timestamp(node.gpu.now), history, result, hardware.evidence[0])


def _result(hardware: Hardware, is_reported: bool) -> NodeResult:
    """Return a quarantine's result. It quotes the evidence only for a fault that has appeared during the run.

    A fault that was known when the run began has a finding, which gives the evidence.
    """
    if not is_reported:
        return NodeResult.of(Status.CHANGED, Code.QUARANTINED, f'{QUARANTINE}: "{hardware.evidence[0].rstrip(".")}"')
    xids = sorted({xid for sign in hardware.signs if sign.is_fault for xid in sign.xids})
    text = f"{QUARANTINE} (Xid {listed(map(str, xids))})" if xids else QUARANTINE
    return NodeResult.of(Status.CHANGED, Code.QUARANTINED, text)


def _with_quarantine(record: Record | None, node: Node, now: str) -> Record:
    """Return the node's record with the quarantine among its holds.

    Work that has failed or is unfinished keeps its phase. A held node gets a new time, from which `drain.evict_after`
    then counts.
    """
    if record and not record.is_reservation:
        since = now if record.phase is Phase.HELD else record.since
        return replace(record, holds=tuple(dict.fromkeys((*record.holds, QUARANTINE))), since=since)
    held = Record(Phase.HELD, HOLD, "a hold", "", now, False, holds=(QUARANTINE,), gpus=gpus_now(node))
    return replace(held, reserved_for=record.goal) if record and record.work in (HOLD, REBOOT) else held


def quarantine_visited(engine: Engine, node: NodeView, recorder: Recorder, run: Run) -> None:
    """Store the fault of a node whose visit cannot go on, while the node is still closed and ours."""
    if not engine.rollout.lacks_quarantine(node):
        return
    planned = plan_quarantine(node, engine.rollout, None, run.id)
    if isinstance(planned, Quarantine):
        written = recorder.write(node.node, run, partial(planned.patch_for, engine.marks))
        _report(engine, node.node, written, planned)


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
    if cached and limit.refusal(cached.node, engine.rollout):
        node: NodeView | None = NodeView(cached, None, engine.observer.state(STATE_AGE))
    else:
        node = engine.observer.fresh(name)
    if node is None:
        return True
    if isinstance(planned := plan_quarantine(node, engine.rollout, limit), NodeResult):
        engine.outcome.add(name, planned)
        return True
    seen, patch = node.node, planned.patch_for(engine.marks, node.node, node.record)
    written = is_held() and patch_once_if_unchanged(cluster, seen, patch)
    if not written or not is_quarantined(written):
        return False
    limit.quarantined.add(name)
    _report(engine, seen, written, planned)
    return True


def _report(engine: Engine, seen: Node, written: Node, planned: Quarantine) -> None:
    engine.outcome.add(seen.name, planned.result)
    engine.outcome.diff.append(change_of(seen, planned.patch_for(engine.marks, seen, readable_record(seen))))
    engine.journal.say(seen.name, planned.result.reason)
    engine.cluster.record_event(written, readable_record(written), f"{QUARANTINE}. {planned.evidence}")
