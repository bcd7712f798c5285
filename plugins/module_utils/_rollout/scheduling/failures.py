"""When stored failures stop a goal, and when they are over. Pure."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Callable

from ..._common.outcome import OK
from ..._config.rollout_options import RolloutOptions
from ..goals import Goal
from ..model import Action, NodePlan, NodeView, Run
from ..stored.state import Failure
from ..work import Rollout


def nodes_that_stop(goal: Goal, failures: Iterable[Failure], max_failures: int) -> list[str]:
    """Return the nodes on which the goal's target has failed, if they are more than `max_failures`, or else none."""
    names = {failure.node for failure in failures if failure.counts_against(goal)}
    return sorted(names) if len(names) > max_failures else []


def stopping_failures(
    action: Action, plan: NodePlan, failures: Sequence[Failure], options: RolloutOptions, run: Run
) -> list[Failure]:
    """Return the failures that stop an action's goal for this node. The list is empty while the goal may go on."""
    counted = [f for f in failures if f.counts_against(action.goal) and (f.run == run.id or not options.retry_failed)]
    if plan.failed_drain:  # earlier drains that failed say nothing against trying one of them again
        counted = [failure for failure in counted if not failure.drains or failure.run == run.id]
    own = [failure for failure in counted if failure.node == plan.node]
    tries_new_revision = own and not any(failure.drains or failure.goal == str(action.goal) for failure in own)
    return counted if nodes_that_stop(action.goal, counted, options.max_failures) and not tries_new_revision else []


def ended_failures(
    failures: Iterable[Failure], view: Callable[[str], NodeView | None], rollout: Rollout
) -> list[Failure]:
    """Return the failures whose node has reached what is declared for their kind of work.

    Older entries name no kind.
    """
    selected = [failure for failure in failures if failure.node in rollout.targets]
    views = {name: view(name) for name in sorted({failure.node for failure in selected})}
    reached = {name: _reached_kinds(node, rollout) if node else set() for name, node in views.items()}
    return [f for f in selected if reached[f.node] and (f.work or Goal.parse(f.goal).kind) in {"", *reached[f.node]}]


def _reached_kinds(node: NodeView, rollout: Rollout) -> set[str]:
    """Return the kinds of work whose declared goal the node has reached. Their failures on this node are over."""
    if (node.record and not node.record.is_reservation) or node.name in rollout.returns:
        return set()
    return {work.kind for work in rollout.works if work.plan(node) == OK and work.is_reached(node)}
