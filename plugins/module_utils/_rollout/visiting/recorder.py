"""A visit's writes to its node's record and to the ledger of failures."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Callable

from ..._common.codes import Code
from ..._common.times import format_timestamp
from ..._gpu.mig.manager import left_paused
from ..._kube.objects import Json, Node
from ..goals import Goal
from ..interfaces import Cluster
from ..model import NodeView, Run
from ..running.parts import Engine
from ..stored.marks import with_metadata
from ..stored.record import ANNOTATION, Phase, Record, readable_record
from ..stored.state import Failure
from .claimed import NodeLost
from .visit import Visit

LONGEST_CAUSE = 800  # characters that a record or the ledger stores of a cause


class Recorder:
    """Makes a visit's writes. Each raises NodeLost if the node's record is not the one that it was decided on."""

    def __init__(self, engine: Engine, visit: Visit) -> None:
        self._visit, self._engine, self._cluster, self._clock = visit, engine, engine.cluster, engine.clock

    def remember(self, goals: Iterable[Goal], cause: str, code: Code, run: Run, drains: int = 0) -> None:
        since = format_timestamp(self._clock.now())
        for goal in goals:
            self._cluster.remember(
                Failure(str(goal), self._visit.name, run.id, since, cause, goal.kind, drains, code.value)
            )

    def forget(self, run: Run, is_disproved: Callable[[Failure], bool]) -> None:
        """Forget this node's disproved failures, and with `retry_failed` the earlier failures of the visit's goals."""
        visit = self._visit

        def is_over(failure: Failure) -> bool:
            is_retried = (
                visit.options.retry_failed and failure.run != run.id and any(map(failure.counts_against, visit.goals))
            )
            return is_retried or (failure.node == visit.name and is_disproved(failure))

        self._cluster.forget(is_over)

    def advance(
        self,
        node: Node,
        run: Run,
        phase: Phase,
        goal: Goal | None = None,
        goals: Sequence[Goal] = (),
        cause: str = "",
        failed_test: bool = False,
        expected: NodeView | None = None,
    ) -> Node:
        """Write the record's next phase. With `expected`, nothing that could stop an action may have changed since."""
        since = format_timestamp(self._clock.now())

        def change(now: Node, own: Record) -> Json:
            if expected and not is_as_seen(now, expected.node):
                raise NodeLost
            record = replace(own, phase=phase, since=since, applied=True, cause=cause, failed_test=failed_test)
            patch = self._engine.marks.recording(now, record.working_on(goal, goals) if goal else record)
            return with_metadata(patch, "labels", left_paused(now) if phase is Phase.FAILED else {})

        written = self.write(node, run, change)
        self.announce(written)
        return written

    def note_failed_test(self, node: Node, cause: str) -> None:
        """Keep later runs from releasing a node that this visit has not claimed.

        A person's hold does that by itself, but a repair would lift a quarantine.
        """

        def change(now: Node) -> Json | None:
            record = readable_record(now)
            if record is None or record != self._visit.earlier:
                return None
            has_failed = record.applied and record.phase is not Phase.HELD
            if not (has_failed or record.is_quarantined):
                return None
            phase = Phase.FAILED if has_failed else Phase.HELD
            return self._engine.marks.recording(now, replace(record, phase=phase, cause=cause, failed_test=True))

        self._cluster.update_node(node, change)

    def announce(self, node: Node) -> None:
        """Tell of the node's new phase, in the playbook's output and in an Event."""
        if record := readable_record(node):
            goals = record.goals if record.phase is Phase.DRAINING and record.goals else (record.goal,)
            purpose = " and ".join(Goal.parse(goal).described for goal in goals)
            text = f"{record.phase.value} for {f'a hold ({hold})' if (hold := self._visit.plan.hold) else purpose}"
            self._engine.journal.say(node.name, text)
            self._cluster.record_event(node, record, f"{text}: {record.cause}" if record.cause else text)

    def edit(self, node: Node, run: Run, edit: Callable[[Record], Record]) -> Node:
        """Replace our record by an edit of it."""
        return self.write(node, run, lambda now, own: self._engine.marks.recording(now, edit(own)))

    def write(self, node: Node, run: Run, change: Callable[[Node, Record], Json]) -> Node:
        """Patch a node that has our record.

        A person may add a hold at any time, so `change` gets the current record.
        """
        sent: list[Json] = []

        def if_ours(now: Node) -> Json | None:
            if (own := readable_record(now)) and own.run == run.id:
                sent.append(change(now, own))
                return sent[-1]
            return None

        return _written(self._cluster.update_node(node, if_ours), sent)

    def write_if_unchanged(self, seen: NodeView, patch: Json) -> Node:
        sent: list[Json] = []

        def if_unchanged(now: Node) -> Json | None:
            if is_as_seen(now, seen.node):
                sent.append(patch)
                return patch
            return None

        return _written(self._cluster.update_node(seen.node, if_unchanged), sent)


def is_as_seen(now: Node, seen: Node) -> bool:
    """Return whether nothing that a decision rests on has changed. A kubelet's routine report changes none of it."""
    return replace(now, version=seen.version) == seen


def patch_once_if_unchanged(cluster: Cluster, seen: Node, patch: Json) -> Node | None:
    """Send a patch under the lease for claims. It is not retried, since a late patch could outlast that lease."""
    return cluster.update_node(seen, lambda now: patch if is_as_seen(now, seen) else None, retries=False)


def _written(node: Node | None, sent: list[Json]) -> Node:
    """Return the node if it has the record of the last patch sent. That may be so although the answer was lost."""
    if node is None or not sent:
        raise NodeLost
    annotations = sent[-1]["metadata"]["annotations"]
    if ANNOTATION in annotations and annotations[ANNOTATION] != node.annotations.get(ANNOTATION):
        raise NodeLost
    return node
