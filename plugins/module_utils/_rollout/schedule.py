"""The scheduler: which of the planned nodes may start now, and why each of the others may not.

It is a pure function of the plans, the cluster's usage and the time in each node's view. A real run, a claim and a
check-mode prediction all call it.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Callable, Optional

from .._common.codes import Code
from .._common.outcome import NodeResult, Status
from .._common.text import listed
from .._common.times import format_timestamp, parse_clock_time
from .._config.rollout_options import RolloutOptions
from .budget import Usage
from .drain import DrainPlan, plan_drain
from .model import Action, NodePlan, NodeView, Run, without
from .others import other_tool, paused_because
from .plan import failed_earlier
from .state import Failure


@dataclass(frozen=True)
class Candidate:
    """A node that has a plan."""

    plan: NodePlan
    node: NodeView
    options: RolloutOptions

    @property
    def drain(self) -> DrainPlan | None:
        occupants = self.node.occupants
        return plan_drain(occupants, self.options.drain) if occupants and self.plan.actions else None


@dataclass(frozen=True)
class Refusal:
    result: NodeResult
    may_pass: bool = False  # it can end during this run, when another node's visit does
    rests_on_pods: bool = False  # the budget would let the node start, but its pods do not

    @classmethod
    def for_now(cls, code: Code, text: str) -> Refusal:
        return cls(NodeResult.of(Status.SKIPPED, code, text), may_pass=True)


Rule = Callable[[Candidate, Usage, Run], Optional[Refusal]]


def in_order(candidates: Iterable[Candidate], run: Run) -> list[Candidate]:
    """Return the candidates in the order in which they are offered to `admit`."""
    return sorted(candidates, key=lambda each: _priority(each, run))


def admit(candidate: Candidate, usage: Usage, run: Run) -> NodePlan | Refusal:
    """Return the plan without the actions whose goal is stopped, if all the rules allow it to start."""
    if refusal := _first_refusal(HANDS_OFF, candidate, usage, run):
        return refusal
    plan = candidate.plan
    for action in plan.actions:
        if action in plan.actions and (stop := _goal_stopped(action, candidate, usage, run)):
            if stop.may_pass or not (remaining := without(plan.actions, action)):
                return _with_obstacle(stop, candidate)
            plan = replace(plan, actions=remaining, left=(*plan.left, stop.result))
    if not plan.actions:  # verifying a node takes nothing from the budget
        return plan
    candidate = replace(candidate, plan=plan)
    if refusal := _first_refusal(BUDGET, candidate, usage, run):
        return _with_obstacle(refusal, candidate)
    return Refusal(obstacle, rests_on_pods=True) if (obstacle := drain_obstacle(candidate)) else plan


def drain_obstacle(candidate: Candidate) -> NodeResult | None:
    """Return why the node cannot be drained now."""
    drain, earlier = candidate.drain, candidate.plan.failed_drain
    if drain and earlier:  # or the node's other pods would be evicted in vain, night after night
        tolerating = drain.tolerations if earlier.code == Code.CORDON_TOLERATED else []
        if hindrances := drain.hindrances + tolerating:
            return failed_earlier(str(candidate.plan.goals[0]), f"not drained, and still {listed(hindrances)}")
    return drain.obstacle if drain else None


def stopping_failures(
    action: Action, plan: NodePlan, failures: Sequence[Failure], options: RolloutOptions, run: Run
) -> list[Failure]:
    """Return the failures that stop an action's goal for this node. The list is empty while the goal may go on."""
    counted = [f for f in failures if f.counts_against(action.goal) and (f.run == run.id or not options.retry_failed)]
    if plan.failed_drain:  # earlier drains that failed say nothing against trying one of them again
        counted = [failure for failure in counted if not failure.drains or failure.run == run.id]
    own = [failure for failure in counted if failure.node == plan.node]
    tries_new_revision = own and not any(failure.drains or failure.goal == str(action.goal) for failure in own)
    return counted if len({f.node for f in counted}) > options.max_failures and not tries_new_revision else []


def window_closed(options: RolloutOptions, started: float, now: float) -> NodeResult | None:
    ends = [started + options.start_within] if options.start_within is not None else []
    ends += [parse_clock_time(options.start_before, started)] if options.start_before else []
    if ends and now >= min(ends):
        text = f"the maintenance window closed at {format_timestamp(min(ends))}"
        return NodeResult.of(Status.SKIPPED, Code.WINDOW_CLOSED, text)
    return None


def hands_off(node: NodeView, for_a_person: bool) -> NodeResult | None:
    """Return why we must not begin anything on the node: a pause, or another tool."""
    if pause := paused_because(node.node, node.state):
        return NodeResult.of(Status.SKIPPED, Code.PAUSED, pause)
    tool = other_tool(node, for_a_person)
    return NodeResult.of(Status.SKIPPED, Code.OTHER_TOOL, tool) if tool else None


def _priority(candidate: Candidate, run: Run) -> tuple[bool, bool, bool, int, str]:
    """Order nodes: repairs first, since they make room; then canaries, retried drains, and the emptiest nodes."""
    plan, occupants = candidate.plan, candidate.node.occupants
    jobs = len(occupants.gpu_users()) if occupants else 0
    return not plan.is_repair, run.proven.issuperset(plan.goals), not plan.failed_drain, jobs, plan.node


def _first_refusal(rules: Sequence[Rule], candidate: Candidate, usage: Usage, run: Run) -> Refusal | None:
    return next(filter(None, (rule(candidate, usage, run) for rule in rules)), None)


def _with_obstacle(refusal: Refusal, candidate: Candidate) -> Refusal:
    """Give the node's own obstacle as the reason where it has one, because more room would not help that node."""
    return replace(refusal, result=drain_obstacle(candidate) or refusal.result)


def _has_nothing_to_lose(action: Action, candidate: Candidate, usage: Usage) -> bool:
    return action.is_repair and candidate.plan.node in usage.out


def _pause_or_other_tool(candidate: Candidate, usage: Usage, run: Run) -> Refusal | None:
    plan = candidate.plan
    if plan.returning and not plan.actions:  # a person asks for it, and the verifier waits for other tools
        return None
    result = hands_off(candidate.node, for_a_person=bool(plan.hold) or not plan.actions)
    return Refusal(result) if result else None


def _window(candidate: Candidate, usage: Usage, run: Run) -> Refusal | None:
    closed = window_closed(candidate.options, run.started, candidate.node.gpu.now)
    return Refusal(closed) if closed and candidate.plan.actions else None


def _goal_stopped(action: Action, candidate: Candidate, usage: Usage, run: Run) -> Refusal | None:
    failures = stopping_failures(action, candidate.plan, usage.failures, candidate.options, run)
    if not failures or _has_nothing_to_lose(action, candidate, usage):
        return None
    failed = sorted({failure.node for failure in failures})
    if retried := [name for name in failed if name in usage.in_progress or name in run.visiting]:
        return Refusal.for_now(Code.CANARY, f"{action.goal} failed on {listed(retried)}, which is being tried again")
    text = f"not started, because {failures[0].goal} failed on {listed(failed)} ({failures[0].cause})"
    return Refusal(
        NodeResult.of(Status.BLOCKED, Code.GOAL_STOPPED, f"{text}; mend that, or set retry_failed or max_failures")
    )


def _max_unavailable(candidate: Candidate, usage: Usage, run: Run) -> Refusal | None:
    lack = usage.lack_of_room([candidate.node.node], candidate.options)
    return Refusal.for_now(Code.MAX_UNAVAILABLE, lack) if lack else None


def _max_parallel(candidate: Candidate, usage: Usage, run: Run) -> Refusal | None:
    others = sorted(usage.in_progress.keys() - {candidate.plan.node})
    if len(others) < candidate.options.max_parallel or candidate.plan.node in usage.in_progress:
        return None
    return Refusal.for_now(Code.MAX_PARALLEL, f"max_parallel is taken by {listed(others)}")


def _canary(candidate: Candidate, usage: Usage, run: Run) -> Refusal | None:
    """Give an unproven goal to one node at a time. While a canary is out, its target waits in every cohort."""
    canaries = {name: [goal for goal in goals if goal not in run.proven] for name, goals in run.visiting.items()}
    for action in (action for action in candidate.plan.actions if not action.hold):
        abandoned = {} if _has_nothing_to_lose(action, candidate, usage) else usage.unverified
        # A node that has just been removed has no record, but its visit has yet to store the loss.
        on_trial = canaries if action.goal in run.proven else {**abandoned, **run.visiting, **usage.in_progress}
        for name, goals in sorted(on_trial.items()):
            if name != candidate.plan.node and any(map(action.goal.has_target_of, goals)):
                return Refusal.for_now(Code.CANARY, f"{action.goal} has yet to prove itself on its first node, {name}")
    return None


HANDS_OFF: Sequence[Rule] = (_pause_or_other_tool, _window)
BUDGET: Sequence[Rule] = (_max_unavailable, _max_parallel, _canary)
