"""gpu_node_drain. Draining is here; `cordon.py` only cordons, and `node_return.py` brings nodes back."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from ..._cluster.context import Context
from ..._cluster.snapshot import read_fleet
from ..._common.codes import Code
from ..._common.errors import InputError
from ..._common.outcome import OK, Finding, NodeResult, Severity, Status
from ..._common.text import counted, listed
from ..._common.times import format_timestamp
from ..._config.settings import NodeSettings
from ..._config.targets import Targets
from ..._gpu.fleet import Fleet
from ..._gpu.labels import has_gpu
from ..._kube.api.errors import ApiError
from ..._kube.api.resources import NODES
from ..._rollout.deletions import DeletionAllowance
from ..._rollout.engine import roll
from ..._rollout.goals import HOLD, Goal
from ..._rollout.model import Action, NodeView
from ..._rollout.planning.drain import plan_drain
from ..._rollout.scheduling.budget import Usage
from ..._rollout.stored.ledger import StateStore
from ..._rollout.stored.marks import Marks, change_of
from ..._rollout.stored.record import Phase
from ..._rollout.visiting.results import holders_finding
from ..._rollout.work import Rollout, Work
from . import cordon, node_return
from .reason import NO_REASON, given_reason

LATER_UNDER_RESERVE = (
    Code.BUSY,
    Code.RESERVED,
    Code.NEVER_IDLE,
    Code.MAX_RESERVED,
    Code.MAX_UNAVAILABLE,
    Code.JOB_STUCK,
)


def run(context: Context, params: Mapping[str, Any]) -> None:
    targets, given = Targets.parse(params), given_reason(params)
    if not targets.selection.is_given:
        raise InputError("nodes or selector: give one, because this never means every node.")
    reason, deletions = given or NO_REASON, DeletionAllowance.parse(params)
    if params["state"] == "drained":
        _drain(context, params, targets, reason, deletions)
    elif params["state"] == "cordoned":
        cordon.run(context, targets, reason)
    else:
        node_return.run(context, params, targets, reason, deletions)
    context.outcome.returns["force_deleted"] = deletions.used
    if given or params["state"] == "uncordoned":
        _acknowledge(context, {name for name, node in context.outcome.nodes.items() if not node.status.fails})


class HoldWork(Work):
    """Drains nodes and leaves them held. The engine does both, so this work has nothing to perform."""

    kind = HOLD

    def __init__(self, reason: str, names: Collection[str], empty: Collection[str]) -> None:
        self._reason, self._empty = reason, empty
        # Failures are counted by goal, and one maintenance must not stop next week's on other nodes.
        self._goal = Goal(HOLD, listed(sorted(names), 3))

    def plan(self, node: NodeView) -> Action | NodeResult:
        record = node.record
        if record and record.phase is Phase.HELD and self._reason in record.holds and node.name in self._empty:
            return OK
        change = change_of(node.node, cordon.holding(node.node, self._reason, format_timestamp(node.gpu.now), Marks()))
        change = replace(change, after={**change.after, "drained": True})
        return Action(self._goal, Code.HELD, f"drained and held: {self._reason}", change, timeout=0, hold=self._reason)


def _drain(
    context: Context, params: Mapping[str, Any], targets: Targets, reason: str, deletions: DeletionAllowance
) -> None:
    fleet, outcome = read_fleet(context), context.outcome
    settings = targets.resolve(fleet.nodes)
    outcome.note(*targets.selection_gaps(fleet.nodes))
    if refusal := _over_budget(context, fleet, settings, params["at_once"]):
        outcome.nodes.update(dict.fromkeys(settings, NodeResult.of(Status.BLOCKED, Code.MAX_UNAVAILABLE, refusal)))
        return
    context.reader.learn_from(fleet)
    occupants = context.reader.occupancy.occupants_of_each(settings, fresh=False)
    plans = {name: plan_drain(occupants[name], own.rollout.drain) for name, own in settings.items()}
    outcome.note(*filter(None, (holders_finding(name, plan.holders) for name, plan in plans.items())))
    work = HoldWork(reason, settings, empty={name for name, plan in plans.items() if plan.is_empty})
    roll(context, Rollout([work], settings, params["started_at"] or fleet.now, deletions), fleet)
    outcome.returns["left_out"] = [name for name in settings if _is_left_out(outcome.nodes[name], settings[name])]
    _block_undrained(context)
    marks = Marks(fleet.daemonsets)
    for name, result in outcome.nodes.items():
        if result.status is Status.CHANGED and name in fleet.nodes:
            outcome.note(*cordon.unprotected(fleet.nodes[name], marks))


def _block_undrained(context: Context) -> None:
    """Report each node that exists and was not drained as blocked, since the user's next task may be a reboot."""
    outcome = context.outcome
    for name, result in outcome.nodes.items():
        if result.code is Code.NODE_DELETED and context.client.get(NODES, name):
            outcome.add(name, NodeResult.of(Status.BLOCKED, Code.NODE_REPLACED, "not drained: it has registered again"))
        elif result.status is Status.SKIPPED and result.code is not Code.NODE_DELETED:
            first, *others = result.reasons
            reasons = (replace(first, text=f"not drained: {first.text}"), *others)
            outcome.nodes[name] = replace(result, status=Status.BLOCKED, reasons=reasons)


def _is_left_out(result: NodeResult, own: NodeSettings) -> bool:
    """Return whether the node only waits for jobs, which under `skip` and `reserve` is what the user asked for."""
    codes = {"skip": (Code.BUSY, Code.RESERVED), "reserve": LATER_UNDER_RESERVE}.get(own.rollout.drain.busy, ())
    return result.status is Status.SKIPPED and result.code in codes


def _over_budget(context: Context, fleet: Fleet, settings: Mapping[str, NodeSettings], at_once: int) -> str | None:
    """Return why the budget has no room for all the nodes at once, or None.

    Drained nodes stay out of service together. The nodes that other runs are working on count as coming back.
    """
    usage = Usage.count(fleet, StateStore(context.client).read())
    usage.expect_back(fleet.nodes[name] for name in usage.in_progress)
    usage.unreserve(list(usage.reserved))  # the engine, which reads their pods, counts them
    settings = {name: own for name, own in settings.items() if not own.rollout.reserves}  # they wait for their turn
    for options in {own.rollout.max_unavailable: own.rollout for own in settings.values()}.values():
        room = options.max_unavailable.of(usage.total)
        if at_once > max(room, 1) and any(has_gpu(fleet.nodes[name]) for name in settings):
            return f"{at_once} nodes at once are more than max_unavailable ({room}); lower serial, or raise that"
        if lack := usage.lack_of_room((fleet.nodes[name] for name in settings), options):
            return f"no room for {counted(len(settings), 'node')} ({lack}); select fewer, or raise max_unavailable"
    return None


def _acknowledge(context: Context, names: Collection[str]) -> None:
    """Forget the failures on nodes that a person has dealt with, so that they no longer stop the other nodes.

    The nodes are cordoned or returned by now, so trouble with the ledger is a warning and does not fail the task.
    """
    store, outcome = StateStore(context.client), context.outcome
    state = store.read_leniently()
    outcome.note(*(error.as_warning() for error in state.unreadable))
    failures = [failure for failure in state.failures if failure.node in names]
    try:
        if failures and not context.check_mode:
            store.forget(lambda failure: failure.node in names)
    except ApiError as error:
        message = f"The failure of {failures[0].described_goal} still stops that goal. {error}"
        remedy = "Run this again as an account of the tier rollouts."
        outcome.note(Finding("failure-not-acknowledged", Severity.WARNING, failures[0].node, message, remedy))
        return
    for failure in failures:
        text = f"the failure of {failure.described_goal} is acknowledged"
        outcome.add(failure.node, NodeResult.of(Status.CHANGED, Code.FAILURE_ACKNOWLEDGED, text))
