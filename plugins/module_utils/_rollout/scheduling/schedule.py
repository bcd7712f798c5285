"""The scheduler: which of the planned nodes may start now, and why each of the others may not.

It is a pure function of the plans, the cluster's usage and the time in each node's view. A real run, a claim and a
check-mode prediction all call it.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence, Set
from dataclasses import replace
from typing import Callable, Optional

from ..._common.codes import Code
from ..._common.outcome import NodeResult, Status
from ..._common.text import listed
from ..._common.times import format_age, format_timestamp, parse_clock_time
from ..._config.rollout_options import RolloutOptions
from ..model import Action, NodePlan, Run, without
from ..planning.plan import failed_earlier
from ..stored.progress import progress_of
from .budget import Usage
from .candidate import Candidate, Refusal
from .failures import stopping_failures
from .others import hands_off
from .waves import Wave, WaveCount

SHORT_SOAK = 300  # seconds that a run waits for a soak without a maintenance window
Rule = Callable[[Candidate, Usage, Run], Optional[Refusal]]


def in_order(candidates: Iterable[Candidate], run: Run) -> list[Candidate]:
    """Return the candidates in the order in which they are offered to `admit`."""
    return sorted(candidates, key=lambda each: _priority(each, run))


def screen(candidate: Candidate, usage: Usage, run: Run) -> NodePlan | Refusal:
    """Return the plan without the actions whose goal is stopped, unless no budget would let it start."""
    if refusal := _first_refusal(HANDS_OFF, candidate, usage, run):
        return refusal
    plan = candidate.plan
    for action in plan.actions:
        if action in plan.actions and (stop := _goal_stopped(action, candidate, usage, run)):
            if stop.may_pass or not (remaining := without(plan.actions, action)):
                return stop if candidate.options.reserves else _with_obstacle(stop, candidate)
            plan = replace(plan, actions=remaining, left=(*plan.left, stop.result))
    return plan


def admit(candidate: Candidate, usage: Usage, run: Run) -> NodePlan | Refusal:
    """Return the screened plan, if all the rules allow it to start."""
    if isinstance(plan := screen(candidate, usage, run), Refusal):
        return plan
    if not plan.actions:  # verifying a node takes nothing from the budget
        return plan
    candidate = candidate if plan is candidate.plan else replace(candidate, plan=plan)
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
    if not drain or not drain.obstacle or drain.obstacle.code is not Code.BUSY or candidate.options.reserves:
        return drain.obstacle if drain else None
    action, now = candidate.plan.actions[0], candidate.node.gpu.now
    waited = (
        f"{action.goal.described} has been due for {format_age(now - action.declared_at)}" if action.declared_at else ""
    )
    return drain.obstacle.merged_with(NodeResult.of(Status.SKIPPED, Code.BUSY, waited))


def wave_refusal(candidate: Candidate, usage: Usage, mates: Set[str], counts_reserved: bool) -> Refusal | None:
    """Return why the goal's wave has no place for the node. A wave that has taken one of `mates` takes them all."""
    for count, wave in _waves(candidate, usage, counts_reserved):
        if wave.free_places > 0 or (mates & count.taken) - {candidate.name} or mates & count.assumed:
            continue
        subject = f"wave {wave.number} of {count.goal.described}"
        if wave.soaks_until:
            text = f"{subject} soaks until {format_timestamp(wave.soaks_until)}"
            return Refusal.for_now(Code.SOAKING, text, wave.soaks_until)
        return Refusal.for_now(Code.SOAKING, f"{subject} waits for {count.listed_without(candidate.name)}")
    return None


def count_waves(candidates: Iterable[Candidate], usage: Usage) -> None:
    """Have `usage` count these nodes' waves now. Otherwise each copy of it that is made for a trial would do so."""
    for candidate in (each for each in candidates if each.audiences):
        _waves(candidate, usage, counts_reserved=False)
        _waves(candidate, usage, counts_reserved=True)


def _waves(candidate: Candidate, usage: Usage, counts_reserved: bool) -> list[tuple[WaveCount, Wave]]:
    """Return the current wave of each of the node's goals that a wave limits."""
    waves, node = [], candidate.node
    for goal in (goal for goal in candidate.plan.goals if str(goal) in candidate.audiences):
        count = usage.wave_count(goal, candidate.audiences[str(goal)], counts_reserved)
        verified = progress_of(goal, node.state.progress).verified
        if wave := count.current_wave(candidate.name, verified, candidate.options, node.gpu.now):
            waves.append((count, wave))
    return waves


def is_idle_already(candidate: Candidate, usage: Usage) -> bool:
    """Return whether the node is reserved and wholly idle, so that it can start without lifting other reservations."""
    plan = candidate.plan
    starts_alone = not (plan.hold or (plan.batch and plan.batch.is_indivisible))
    counts_idle_gpus = candidate.is_reserved and usage.counts_idle_gpus(candidate.options)
    return starts_alone and counts_idle_gpus and candidate.idle_share == 1


def is_worth_waiting(candidate: Candidate, refusal: Refusal, started: float) -> bool:
    """Return whether a run with nothing else to do stays for this node: within its window, or for a short soak."""
    now, end = candidate.node.gpu.now, window_end(candidate.options, started)
    if not refusal.may_pass or (end is not None and now >= end):
        return False
    if refusal.until:
        return refusal.until < (now + SHORT_SOAK if end is None else end)
    return end is not None and candidate.options.reserves


def window_end(options: RolloutOptions, started: float) -> float | None:
    ends = [started + options.start_within] if options.start_within is not None else []
    ends += [parse_clock_time(options.start_before, started)] if options.start_before else []
    return min(ends, default=None)


def window_closed(options: RolloutOptions, started: float, now: float) -> NodeResult | None:
    if (end := window_end(options, started)) is not None and now >= end:
        text = f"the maintenance window closed at {format_timestamp(end)}"
        return NodeResult.of(Status.SKIPPED, Code.WINDOW_CLOSED, text)
    return None


def _priority(candidate: Candidate, run: Run) -> tuple[bool, bool, bool, int, str, str]:
    """Order nodes: repairs first, since they make room; then canaries, retried drains, and the emptiest nodes.

    The nodes of one job follow each other.
    """
    plan, occupants = candidate.plan, candidate.node.occupants
    jobs = len(occupants.gpu_users()) if occupants else 0
    job = next((job.name for job in candidate.shared_jobs if len(job.nodes) > 1), "")
    return not plan.is_repair, run.proven.issuperset(plan.goals), not plan.failed_drain, jobs, job, plan.node


def _first_refusal(rules: Sequence[Rule], candidate: Candidate, usage: Usage, run: Run) -> Refusal | None:
    return next(filter(None, (rule(candidate, usage, run) for rule in rules)), None)


def _with_obstacle(refusal: Refusal, candidate: Candidate) -> Refusal:
    """Give the node's own obstacle as the reason where it has one, because more room would not help that node."""
    obstacle = drain_obstacle(candidate)
    return replace(refusal, result=obstacle, until=None) if obstacle else refusal


def _has_nothing_to_lose(action: Action, candidate: Candidate, usage: Usage) -> bool:
    """Return whether the action repairs a node that is out of service anyway."""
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
        return Refusal.for_now(
            Code.CANARY, f"{action.goal.described} failed on {listed(retried)}, which is being tried again"
        )
    text = f"not started, because {failures[0].described_goal} failed on {listed(failed)} ({failures[0].cause})"
    return Refusal(
        NodeResult.of(Status.BLOCKED, Code.GOAL_STOPPED, f"{text}; mend that, or set retry_failed or max_failures")
    )


def _max_unavailable(candidate: Candidate, usage: Usage, run: Run) -> Refusal | None:
    if is_idle_already(candidate, usage) and len(usage.out) < candidate.options.max_unavailable.of(usage.total):
        return None
    lack = usage.lack_of_room([candidate.node.node], candidate.options)
    return Refusal.for_now(Code.MAX_UNAVAILABLE, lack) if lack else None


def _mates(candidate: Candidate, usage: Usage) -> frozenset[str]:
    """Return the nodes in progress that cannot go without this one."""
    batch = candidate.plan.batch
    return usage.members_of_batch(batch.key) if batch and batch.is_indivisible else frozenset()


def _slots(usage: Usage) -> set[str]:
    """Return what takes one of max_parallel each: the batches in progress, and the nodes that are in none."""
    return {usage.batches.get(name, name) for name in usage.in_progress}


def _listed_in_progress(usage: Usage) -> str:
    return listed(sorted(usage.in_progress))


def _max_parallel(candidate: Candidate, usage: Usage, run: Run) -> Refusal | None:
    batch = candidate.plan.batch
    if candidate.name in usage.in_progress or (
        batch and not usage.in_progress.keys().isdisjoint(usage.members_of_batch(batch.key))
    ):
        return None
    if len(usage.cached(_slots)) < candidate.options.max_parallel:
        return None
    return Refusal.for_now(Code.MAX_PARALLEL, f"max_parallel is taken by {usage.cached(_listed_in_progress)}")


def _wave(candidate: Candidate, usage: Usage, run: Run) -> Refusal | None:
    return wave_refusal(candidate, usage, _mates(candidate, usage), counts_reserved=False)


def _mates_with_same_goal(action: Action, candidate: Candidate, usage: Usage, run: Run) -> set[str]:
    """Return the other nodes of the batch that this run takes for the action's goal.

    The node may be claimed beside these, because its visit waits until the first of them has proved the goal. A visit
    cannot wait in that way for another run's node, or for a node that was taken for another goal.
    """
    mates = _mates(candidate, usage)
    visited = run.visiting.keys() & mates
    return {name for name in visited if action.goal.is_among(run.visiting[name])} | (mates - visited - usage.claimed)


def _canary(candidate: Candidate, usage: Usage, run: Run) -> Refusal | None:
    """Give an unproven goal to one node at a time. While a canary is out, its target waits in every cohort.

    The canary's batch is claimed along with it, and waits in its visits.
    """
    canaries = {name: [goal for goal in goals if goal not in run.proven] for name, goals in run.visiting.items()}
    for action in (action for action in candidate.plan.actions if not action.hold):
        own = {candidate.name, *_mates_with_same_goal(action, candidate, usage, run)}
        abandoned = {} if _has_nothing_to_lose(action, candidate, usage) else usage.unverified
        # A node that has just been removed has no record, but its visit has yet to store the loss.
        on_trial = canaries if action.goal in run.proven else {**abandoned, **run.visiting, **usage.in_progress}
        if names := [name for name in on_trial.keys() - own if action.goal.is_among(on_trial[name])]:
            text = f"{action.goal.described} must first be verified on its canary, {min(names)}"
            return Refusal.for_now(Code.CANARY, text)
    return None


# The rules, in the order in which they are asked. A new rule is a function above, and its place in one of these.
# These hold however much room there is. `_may_reserve` in arrange.py says which refusals leave a node reserved.
HANDS_OFF: Sequence[Rule] = (_pause_or_other_tool, _window)
# These share out the turns among the nodes. They are not asked for a node that is only verified.
BUDGET: Sequence[Rule] = (_wave, _max_unavailable, _max_parallel, _canary)
