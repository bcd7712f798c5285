"""Which busy nodes are reserved, and which reservations are lifted. Pure.

A reserved node takes no new pod, so its GPUs fall idle as its jobs end. The nodes that will idle least come first.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from ..._common.codes import Code
from ..._common.text import listed
from ..._kube.workloads.jobs import Job
from ..goals import Goal
from ..model import Run
from .batches import Batch
from .budget import Usage
from .candidate import Candidate, Refusal
from .schedule import wave_refusal

LEAST_REMAINING = 600  # seconds that even a job which has just started is expected to run on
CANARY_GAIN = 4 * 3600  # seconds that another batch must be expected to save, to take the canary's place


def choose_reservations(
    batches: Iterable[Batch], usage: Usage, run: Run, ended_job: Collection[str]
) -> dict[str, Refusal | None]:
    """Return for each member None if it is to be reserved, or why it is not.

    `usage` must not count these nodes' own reservations. Existing ones are kept while their idle GPUs fit the budget,
    in which the nodes of `ended_job` do not count.

    A new one must fit with the GPUs that it and the others will idle on average until they are empty, so that the next
    run need not lift it again. Counting the most that they may idle would leave much of the budget unused.
    """
    chooser, waiting = _Chooser(usage.copy(), run, ended_job), list(batches)
    for batch in sorted(waiting, key=_keeping_order):
        chooser.replace_canary(batch, waiting)
        chooser.consider(batch, [member for member in batch.members if member.is_reserved])
    chooser.look_ahead()
    for batch in sorted(waiting, key=_reserving_order):
        chooser.consider(batch, [member for member in batch.members if not member.is_reserved])
    return chooser.answers


def remaining(job: Job, now: float) -> float:
    """Return how long the job is expected to go on: about as long as it has run, unless its deadline is nearer."""
    expected = max(now - job.started, LEAST_REMAINING)
    return min(expected, max(job.ends_by - now, 0)) if job.ends_by else expected


def expected_wait(member: Candidate) -> float:
    return max((remaining(job, member.node.gpu.now) for job, _ in member.jobs), default=0)


def eventual_idle_share(member: Candidate, batch: Batch) -> float:
    """Return the share of the node's GPUs that are idle while only its last job runs. A rack waits for all its jobs."""
    if (batch.is_rack and len(batch.jobs) > 1) or not member.jobs:
        return 1
    _, pods = max(member.jobs, key=lambda each: remaining(each[0], member.node.gpu.now))
    return member.idle_share_under(pods)


def _keeping_order(batch: Batch) -> tuple[float, ...]:
    """Keep first what costs nothing, then the emptiest, since each idle GPU that we give back may get a long job."""
    idle = sum(member.idle_share for member in batch.members) / len(batch.members)
    return idle > 0, -idle, _longest_wait(batch)


def _reserving_order(batch: Batch) -> tuple[float, ...]:
    """Reserve first what will be free soonest, which also makes the best canary."""
    return _longest_wait(batch), len(batch.members)


def _longest_wait(batch: Batch) -> float:
    return max(map(expected_wait, batch.members))


def _idles_nothing(batch: Batch) -> bool:
    """Return whether all of the batch's GPUs stay in use until it is free."""
    return not any(eventual_idle_share(member, batch) for member in batch.members)


class _Chooser:
    """Answers in two passes: first for the existing reservations, and after `look_ahead` for new ones."""

    def __init__(self, usage: Usage, run: Run, ended_job: Collection[str]) -> None:
        self._usage, self._run, self._ended_job = usage, run, ended_job
        self._not_counted = usage.leave_uncounted(ended_job)
        self._chosen: list[tuple[Candidate, Batch]] = []
        self._canaries: dict[Goal, Batch] = {}
        self._looks_ahead = False
        self.answers: dict[str, Refusal | None] = {}

    def look_ahead(self) -> None:
        """From now on, count the GPUs that reserved nodes will idle, in place of those that they idle now."""
        self._looks_ahead = True
        self._usage.count_again(self._not_counted)
        for member, batch in self._chosen:
            self._usage.reserve(member.node.node, member.plan.goals, self._cost(member, batch))

    def replace_canary(self, batch: Batch, others: Sequence[Batch]) -> None:
        """Reserve a batch that should be free much sooner, if this one is the canary and has nothing to lose.

        The canary moves only to nodes that come later by name. Otherwise, where all jobs run equally long, it would
        move to a younger job for ever. The time until `evict_after` would start again, so such a canary stays.
        """
        goals = self._unproven(batch.members[0])
        if not goals or self._canaries or self._usage.in_progress or not _idles_nothing(batch):
            return
        if not all(member.is_reserved and not member.evicts_at for member in batch.members):
            return
        most_wait = _longest_wait(batch) - CANARY_GAIN
        rivals = [
            other
            for other in others
            if min(other.names) > min(batch.names)
            and _longest_wait(other) < most_wait
            and _idles_nothing(other)
            and all(self._unproven(member) == goals and not member.is_reserved for member in other.members)
        ]
        if rivals:
            best = min(rivals, key=_reserving_order)
            if self._reserve(best.members, best) is None:
                self.answers.update(dict.fromkeys(best.names))

    def consider(self, batch: Batch, members: Sequence[Candidate]) -> None:
        """Reserve a rack whole or not at all, and likewise a job, unless it is larger than any budget."""
        members = [member for member in members if member.name not in self.answers]
        if not members:
            return
        limit = batch.members[0].options
        most = (limit.max_reserved or limit.max_unavailable).of(self._usage.total)
        is_whole = batch.is_rack or (self._looks_ahead and len(batch.members) <= most)
        for part in [members] if is_whole else [[member] for member in members]:
            refusal = self._awaits_canary(part, batch) or self._reserve(part, batch)
            self.answers.update({member.name: refusal for member in part})

    def _reserve(self, members: Sequence[Candidate], batch: Batch) -> Refusal | None:
        usage = self._usage.copy() if len(members) > 1 else self._usage
        mates = batch.name_set if batch.is_rack or batch.jobs else frozenset()
        for member in members:
            cost = self._cost(member, batch)
            if refusal := wave_refusal(member, usage, mates, counts_reserved=True) or _lack(member, cost, usage):
                return refusal
            usage.reserve(member.node.node, member.plan.goals, cost)
        self._usage = usage
        self._chosen += [(member, batch) for member in members]
        self._canaries.update({goal: batch for member in members for goal in self._unproven(member)})
        return None

    def _cost(self, member: Candidate, batch: Batch) -> float:
        if not self._usage.counts_idle_gpus(member.options):
            return 1
        if not self._looks_ahead:
            return 0 if member.name in self._ended_job else member.idle_share
        eventual = max(member.idle_share, eventual_idle_share(member, batch))
        return eventual if batch.is_rack else (member.idle_share + eventual) / 2  # a rack can only be given back whole

    def _unproven(self, member: Candidate) -> list[Goal]:
        actions = member.plan.actions
        return [a.goal for a in actions if not (a.hold or a.is_repair) and a.goal not in self._run.proven]

    def _awaits_canary(self, members: Sequence[Candidate], batch: Batch) -> Refusal | None:
        """Reserve only one batch for an unproven goal, since the goal may fail and the others idle in vain."""
        for goal in (goal for member in members for goal in self._unproven(member)):
            first = self._canaries.get(goal)
            on_trial = [name for name, goals in self._usage.in_progress.items() if goal.is_among(goals)]
            if first is not None and first is not batch:
                on_trial = first.names
            elif first is not None or not self._looks_ahead:
                continue
            if on_trial:
                return Refusal.for_now(Code.CANARY, f"{goal.described} must first be verified on {listed(on_trial)}")
        return None


def _lack(member: Candidate, cost: float, usage: Usage) -> Refusal | None:
    """Return which limit has no room for the node's reservation."""
    options = member.options
    if options.max_reserved and len(usage.reserved) >= (most := options.max_reserved.of(usage.total)):
        return Refusal.for_now(Code.MAX_RESERVED, f"max_reserved allows {most} reserved at once")
    if member.name in usage.out or not cost or usage.room(options) >= cost:
        return None
    room = options.max_unavailable.of(usage.total)
    if usage.counts_idle_gpus(options):
        return Refusal.for_now(Code.MAX_UNAVAILABLE, f"its idle GPUs would exceed max_unavailable ({room})")
    return Refusal.for_now(Code.MAX_RESERVED, f"max_unavailable ({room}) has no room; max_reserved can allow more")
