"""Keeping the records and cordons of nodes that no visit has."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from typing import Callable

from ..._common.codes import Code
from ..._common.outcome import NodeResult, Status
from ..._kube.objects import Json, Node
from ..model import NodeView
from ..planning.updates import RecordUpdate, restore_cordon
from ..scheduling.budget import failures_of
from ..stored.marks import change_of
from ..stored.record import ANNOTATION, Phase, readable_record
from .parts import Engine

MOST_UPDATES, WITHIN = 4, 60  # on one node in so many seconds; then something keeps undoing our writes
STATE_AGE = 2  # seconds


class RecordKeeper:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._updated_at: dict[str, list[float]] = defaultdict(list)
        self._given_up: set[str] = set()

    def guard_cordons(self, visited: Collection[str], run: str) -> None:
        """Put back the cordon of every selected node that has a record, whether it waits for its turn or has failed."""
        engine = self._engine
        for node in engine.cluster.cached_nodes():
            if node.cordoned or ANNOTATION not in node.annotations or node.name not in engine.rollout.targets:
                continue
            if node.name in visited or node.name in self._given_up or not (record := readable_record(node)):
                continue
            # Only a record that is in progress can be another run's, so no other is worth a read of the state.
            if record.in_progress and record.is_with_other_run(engine.observer.state(STATE_AGE).live_runs, run):
                continue
            if result := self.update(node.name, _restore_cordon):
                engine.outcome.add(node.name, result)

    def update(self, name: str, decide: Callable[[NodeView], object]) -> NodeResult | None:
        """Write the update that a fresh view calls for, if any. Return a result only if we give up on the node."""
        engine, now = self._engine, self._engine.clock.monotonic()
        node = engine.observer.fresh(name)
        if node is None or not isinstance(update := decide(node), RecordUpdate):
            return None
        self._updated_at[name] = [*(moment for moment in self._updated_at[name] if now - moment < WITHIN), now]
        if len(self._updated_at[name]) > MOST_UPDATES:
            self._given_up.add(name)
            text = "something keeps lifting its cordon, so it may take pods; find that tool, and keep it off the node"
            return NodeResult.of(Status.SKIPPED, Code.CORDON_LIFTED, text)
        self.write(node.node, update)
        return None

    def write(self, node: Node, update: RecordUpdate) -> None:
        """Write the update, provided that the node still has the record that it was decided on."""
        engine = self._engine

        def change(now: Node) -> Json | None:
            return update.patch_for(now, engine.marks) if readable_record(now) == update.record else None

        if update.record and update.record.in_progress and update.after and update.after.phase is Phase.FAILED:
            for failure in failures_of(node.name, update.after):
                engine.cluster.remember(failure)
        written = engine.cluster.update_node(node, change)
        if written and readable_record(written) == update.after:
            engine.outcome.add(node.name, update.result)
            engine.outcome.diff.append(change_of(node, update.patch_for(node, engine.marks)))
            engine.journal.say(node.name, update.text)
            engine.cluster.record_event(written, update.after, update.text)


def _restore_cordon(node: NodeView) -> RecordUpdate | None:
    return restore_cordon(node.node)
