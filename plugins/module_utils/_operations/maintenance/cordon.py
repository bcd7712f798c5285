"""gpu_node_drain with `state: cordoned`: cordons and holds nodes at once, for an emergency.

It takes no lease and heeds no budget, and one node that cannot be written does not stop the others.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

from ..._cluster.context import Context
from ..._cluster.dra import with_slices
from ..._cluster.snapshot import read_nodes
from ..._common.codes import Code
from ..._common.errors import FleetError
from ..._common.outcome import OK, Change, Finding, NodeResult, Severity, Status
from ..._common.stored import UnreadableFormat
from ..._common.text import did_you_mean
from ..._common.times import format_timestamp
from ..._config.targets import Targets
from ..._gpu.fleet import Fleet
from ..._gpu.supply.counts import gpus_now
from ..._kube.api.client import CONCURRENCY
from ..._kube.api.resources import DAEMONSETS, NODES
from ..._kube.objects import DaemonSet, Json, Node
from ..._rollout.goals import HOLD
from ..._rollout.running.cluster import record_transition
from ..._rollout.scheduling.others import has_foreign_cordon, other_controller
from ..._rollout.stored.marks import Marks, change_of, patched
from ..._rollout.stored.record import ANNOTATION, Phase, Record, readable_record, record_of
from ..._rollout.visiting.results import GONE


def run(context: Context, targets: Targets, reason: str) -> None:
    nodes, outcome = read_nodes(context.client), context.outcome
    daemonsets = _daemonsets(context)
    with suppress(FleetError):  # slices only tell how many GPUs to expect when the node returns
        nodes = dict(with_slices(context.client, Fleet(nodes, 0, daemonsets or ())).nodes)
    chosen = [node for node in nodes.values() if targets.selection.covers(node)]
    outcome.note(*(replace(gap, severity=Severity.ERROR) for gap in targets.selection_gaps(nodes)))
    for name in (targets.selection.names or frozenset()) - nodes.keys():
        text = f"there is no node {name!r}.{did_you_mean(name, nodes)}"
        outcome.add(name, NodeResult.of(Status.FAILED, Code.NODE_NOT_FOUND, text))
    now, marks = context.client.now(), Marks(daemonsets)
    held = NodeResult.of(Status.CHANGED, Code.HELD, f"cordoned and held: {reason}")
    changes: dict[str, Change] = {}

    def hold(node: Node) -> Json | None:
        patch = holding(node, reason, format_timestamp(now), marks)
        if patched(node, patch) == node:
            return None
        changes[node.name] = change_of(node, patch)
        return None if context.check_mode else patch

    def cordon(node: Node) -> tuple[NodeResult, Node | None]:
        try:
            after = context.client.update(NODES, node, hold)
        except FleetError as error:
            return NodeResult.of(Status.FAILED, Code.API_ERROR, str(error)), None
        if after is None:
            return GONE, None
        return (held if node.name in changes else OK), after

    with ThreadPoolExecutor(CONCURRENCY) as pool:
        results = list(pool.map(cordon, chosen))
    for node, (result, after) in zip(chosen, results):
        outcome.add(node.name, _without_hold(result, after) if after else result)
        if result == held and after:
            outcome.diff.append(changes[node.name])
            outcome.note(*unprotected(node, marks))
            if not context.check_mode:
                record_transition(context, after, readable_record(after), held.reason)


def holding(node: Node, reason: str, now: str, marks: Marks) -> Json:
    """Return the patch that adds a hold. A record that we cannot read is left as it is, and the node only cordoned."""
    record = readable_record(node)
    if record is None and ANNOTATION in node.annotations:
        return {"spec": {"unschedulable": True}}
    first = Record(Phase.HELD, HOLD, "a hold", "", now, has_foreign_cordon(node), gpus=gpus_now(node))
    return marks.recording(node, (record or first).holding([reason]))


def unprotected(before: Node, marks: Marks) -> Iterator[Finding]:
    """Yield a warning if someone else is working on the held node, and could open it by lifting the cordon."""
    is_anothers = other_controller(before, for_a_person=True) or (
        before.cordoned and ANNOTATION not in before.annotations
    )
    if is_anothers and (finding := marks.unprotected_hold(before)):
        yield finding


def _daemonsets(context: Context) -> Sequence[DaemonSet] | None:
    """Return the DaemonSets, which decide whether a hold gets its taint. A cordon needs none of them."""
    with suppress(FleetError):
        return context.client.list(DAEMONSETS)
    return None


def _without_hold(result: NodeResult, node: Node) -> NodeResult:
    """Return the result, corrected for a node whose unreadable record left no place for the hold."""
    try:
        record_of(node)
    except UnreadableFormat as error:
        text = "cordoned, but the hold is not recorded"
        return NodeResult.of(result.status, Code.STATE_UNREADABLE, text, error.as_warning())
    return result
