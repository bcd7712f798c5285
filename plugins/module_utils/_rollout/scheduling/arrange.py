"""The scheduler's answer for a whole round: the batches to start, the nodes to reserve, and why the others wait. Pure.

Ready batches get the budget first. Reservations share what is left, so a reservation never keeps an idle node waiting.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from ..._common.codes import Code
from ..._common.outcome import NodeResult, Status, merged
from ..._common.text import did_you_mean, listed
from ..._common.times import format_timestamp
from ..._config.rollout_options import RolloutOptions
from ..._gpu.drivers.upgrades import has_outdated_pod
from ..._gpu.fleet import Fleet
from ..goals import DRIVER
from ..model import NodePlan, Run
from ..stored.progress import evicted_at
from ..stored.record import readable_record
from .batches import Batch, form_batches, part_within
from .budget import Usage
from .candidate import Candidate, Refusal
from .ended_jobs import nodes_of_ended_job
from .racks import Racks
from .reservations import choose_reservations
from .schedule import admit, count_waves, drain_obstacle, in_order, screen

PLACED_WITHIN = 600  # seconds; a pod that is pending for longer beside an open node does not wait for that node


@dataclass
class Arrangement:
    starts: list[Batch] = field(default_factory=list)  # to be offered to `admit`, member by member
    reserved: dict[str, Candidate] = field(default_factory=dict)  # both those that are, and those that are to be
    waits: dict[str, Refusal] = field(default_factory=dict)  # of every node that does not start, reserved or not


def concerns_jobs(options: RolloutOptions) -> bool:
    return options.reserves or options.batches_jobs or options.rack_label is not None


def needs_arranging(candidates: Sequence[Candidate]) -> bool:
    """Return whether any node depends on another's pods. Otherwise each is simply admitted in its turn."""
    return any(each.is_reserved or concerns_jobs(each.options) for each in candidates)


def arrange(candidates: Sequence[Candidate], fleet: Fleet, usage: Usage, run: Run) -> Arrangement:
    ordered = in_order(candidates, run)
    if not needs_arranging(candidates):
        return Arrangement([Batch([candidate]) for candidate in ordered])
    ordered = [each.assuming_overdue() if each.is_overdue else each for each in ordered]
    return _Arranger(fleet, usage.copy(), run, ordered).arrange()


def _waiting_result(member: Candidate) -> NodeResult:
    """Return the result for a reserved node: what it waits for, and since when."""
    now, drain, record, deadline = member.node.gpu.now, member.drain, member.node.record, member.evicts_at
    pods = drain.jobs if drain and drain.jobs else [job.pods[0] for job in member.awaited_gangs]
    text = f"reserved since {record.since}" if record else "to be reserved"
    text += f", waiting for {member.index.describe(pods, now)}" if pods else ""
    if member.options.approval and deadline and member.options.approval.unnamed(pods):
        text += "; the saved plan does not include evicting that"
    elif pods and deadline and deadline > now:
        text += f" until {format_timestamp(deadline)} at the latest"
    return NodeResult.of(Status.SKIPPED, Code.RESERVED, text)


class _Arranger:
    """Works out one Arrangement. `usage` must be a copy, because each start is counted in it."""

    def __init__(self, fleet: Fleet, usage: Usage, run: Run, candidates: Sequence[Candidate]) -> None:
        self._fleet, self._usage, self._run, self._candidates = fleet, usage, run, candidates
        self._racks, self._result = Racks(fleet), Arrangement()
        self._getting_drivers = {each.name for each in candidates if any(g.kind == DRIVER for g in each.plan.goals)}
        self._waiting: list[Batch] = []  # that have or may get a reservation

    def arrange(self) -> Arrangement:
        result = self._result
        # A reservation from which evict_after counts would start again from zero if an idle node displaced it.
        timed = [c for c in self._candidates if c.is_reserved and c.evicts_at and c.jobs and _is_timed(c)]
        self._usage.unreserve({each.name for each in self._candidates} - {each.name for each in timed})
        count_waves(self._candidates, self._usage)
        for batch in form_batches(self._candidates):
            self._consider(batch)
        self._usage.unreserve(each.name for each in timed)
        answers = choose_reservations(self._waiting, self._usage, self._run, self._ended_job())
        for member in (member for batch in self._waiting for member in batch.members):
            own, refusal = result.waits[member.name], answers[member.name]
            if refusal is None:
                result.reserved[member.name] = member
                reasons = () if own.result.code is Code.BUSY else (own.result,)
                own = replace(own, result=merged(_waiting_result(member), *reasons))
            else:
                own = replace(own, result=merged(refusal.result, own.result), until=refusal.until or own.until)
            result.waits[member.name] = replace(own, may_pass=True)
        return result

    def _ended_job(self) -> set[str]:
        starting = (member for batch in self._result.starts for member in batch.members)
        waiting = ((member, self._result.waits[member.name]) for batch in self._waiting for member in batch.members)
        return nodes_of_ended_job(self._usage, starting, waiting)

    def _consider(self, batch: Batch) -> None:
        refusals = {member.name: refusal for member in batch.members if (refusal := self._own_refusal(member))}
        if common := self._batch_refusal(batch, refusals):
            overrules = common.result.status.fails or (
                not common.may_pass and all(r.may_pass for r in refusals.values())
            )
            refusals = {name: common if overrules else refusals.get(name, common) for name in batch.names}
        else:
            refusals.update(self._start(batch.only(m for m in batch.members if m.name not in refusals)))
        refused = [member for member in batch.members if member.name in refusals]
        waiting = [member for member in refused if _may_reserve(member, refusals[member.name], batch)]
        unreserved = refusals.keys() - {member.name for member in waiting}
        left_open = any(name not in self._usage.out for name in unreserved)
        self._result.waits.update(refusals)
        if waiting and not (batch.is_rack and left_open):
            self._waiting.append(batch.only(waiting))

    def _own_refusal(self, member: Candidate) -> Refusal | None:
        """Return what keeps the node from starting whatever the budget: a pause, a stopped goal, or its pods."""
        if isinstance(screened := screen(member, self._usage, self._run), Refusal):
            return screened
        drain, now = member.drain, member.node.gpu.now
        if drain and drain.lasting_obstacle and member.options.reserves:
            return Refusal(drain.lasting_obstacle)
        if stuck := _stuck_jobs(member):
            text = f"not reserved, because a pod of {listed(stuck)} fits on no open node"
            return Refusal(NodeResult.of(Status.SKIPPED, Code.JOB_STUCK, text))
        if obstacle := drain_obstacle(member):
            if member.options.reserves and member.node.node.cordoned and not member.node.record:
                note = "it is not reserved, since someone else has cordoned it"
                obstacle = obstacle.merged_with(NodeResult.of(Status.SKIPPED, Code.FOREIGN_CORDON, note))
            return Refusal(obstacle, may_pass=member.options.reserves and obstacle.code is Code.BUSY)
        if (gangs := member.awaited_gangs) and not (member.drain_options.evicts_jobs or member.shared_jobs):
            return Refusal.for_now(Code.BUSY, f"waiting for {member.index.describe([j.pods[0] for j in gangs], now)}")
        return self._restarted_already(member)

    def _restarted_already(self, member: Candidate) -> Refusal | None:
        """Spare a job that we have evicted for this goal, and that has come back on a node that is still to be done."""
        options = member.options
        if options.drain.busy != "evict" or not options.batches_jobs or member.plan.is_repair:
            return None
        room = options.max_unavailable.of(self._usage.total)
        for goal in member.plan.goals:
            for job in member.shared_jobs:
                evicted = evicted_at(job.name, goal, member.node.state.progress)
                has_returned = evicted is not None and any(pod.created >= int(evicted) for pod in job.pods)
                if has_returned and not job.is_service and len(job.nodes) <= room:
                    text = (
                        f"{job.name} was already evicted once for {goal.described}; batch_by: node would evict it again"
                    )
                    return Refusal.for_now(Code.JOB_RESTARTED, text)
        return None

    def _batch_refusal(self, batch: Batch, refusals: Mapping[str, Refusal]) -> Refusal | None:
        """Return why no member may start: the rack cannot be done, or a node that must go along is not ready."""
        first = batch.members[0]
        label, room = first.options.rack_label, first.options.max_unavailable.of(self._usage.total)
        if label and not (batch.membership or first.plan.is_repair or first.plan.hold or self._racks.under(label)):
            text = f"no node has the label {label}, which batch_by names.{did_you_mean(label, ('job', 'node'))}"
            return Refusal(NodeResult.of(Status.BLOCKED, Code.LABELS_AWAITED, text.rstrip(".")))
        if not batch.membership or not batch.is_indivisible:
            return None
        key = batch.membership.key
        if batch.is_rack and sum(name not in self._usage.out for name in batch.names) > room:
            text = f"its rack {key} has {len(batch.members)} nodes to change; raise max_unavailable from {room}"
            return Refusal(NodeResult.of(Status.BLOCKED, Code.BATCH_TOO_LARGE, text))
        if batch.is_rack and (absent := self._left_out(batch, key)):
            text = f"its rack {key} must go out together, and this run cannot give {listed(absent)} the driver"
            return Refusal(NodeResult.of(Status.SKIPPED, Code.BATCH_WAITING, text))
        if refusals:
            held_up = listed(
                f"{name} ({refusal.result.code.value})" for name, refusal in refusals.items() if refusal.result.code
            )
            waiting = Refusal.for_now(Code.BATCH_WAITING, f"the nodes of {key} go out together, and wait for {held_up}")
            return replace(waiting, may_pass=all(refusal.may_pass for refusal in refusals.values()))
        return None

    def _left_out(self, batch: Batch, rack: str) -> list[str]:
        """Return the rack's nodes that are open with an outdated driver, and have no plan in this run."""
        if self._getting_drivers.isdisjoint(batch.names):
            return []
        others = (node.name for node in self._racks.members_of(rack) if node.name not in self._getting_drivers)
        serving = (name for name in others if name not in self._usage.done and not self._is_closed(name))
        return [name for name in serving if has_outdated_pod(self._fleet.gpu_node(name))]

    def _is_closed(self, name: str) -> bool:
        """Return whether the node stays out of service. A node that is only down would come back with its driver."""
        node = self._fleet.nodes[name]
        return name in self._usage.out and (node.cordoned or readable_record(node) is not None)

    def _start(self, batch: Batch) -> dict[str, Refusal]:
        """Admit the members that may start, and count them as taken. Return why the others may not."""
        if not batch.members:
            return {}
        chosen, refusals = self._part_to_start(batch), {}
        usage = self._usage.copy() if chosen.is_indivisible else self._usage
        usage.unreserve(chosen.names if chosen.is_indivisible else ())
        for member in chosen.members:
            if isinstance(admitted := admit(member, usage, self._run), NodePlan):
                usage.take(member.node.node, admitted)
                if self._run.assumes_success and not chosen.is_indivisible:
                    usage.expect_done(member.node.node, admitted)
            elif chosen.is_indivisible:
                return dict.fromkeys(batch.names, self._for_batch(admitted, chosen))
            else:
                refusals[member.name] = admitted
        for member in chosen.members if self._run.assumes_success and chosen.is_indivisible else ():
            usage.expect_done(member.node.node, member.plan)
        self._usage = usage
        if started := [member for member in chosen.members if member.name not in refusals]:
            self._result.starts.append(chosen.only(started))
        later = Refusal.for_now(Code.MAX_UNAVAILABLE, "its job is larger than max_unavailable, and is done in parts")
        return {**{name: later for name in batch.names if name not in chosen.name_set}, **refusals}

    def _for_batch(self, refusal: Refusal, batch: Batch) -> Refusal:
        """Word a lack of room for the whole batch, since the member's own refusal counts its mates as taken."""
        lack = self._usage.lack_of_room((member.node.node for member in batch.members), batch.members[0].options)
        if refusal.result.code is not Code.MAX_UNAVAILABLE or not lack:
            return refusal
        return Refusal.for_now(Code.MAX_UNAVAILABLE, f"{listed(batch.names)} must go out together, and {lack}")

    def _part_to_start(self, batch: Batch) -> Batch:
        """Return the batch, or the largest part of one that could never fit."""
        options, usage = batch.members[0].options, self._usage
        room = options.max_unavailable.of(usage.total)
        if not batch.is_indivisible or batch.is_rack or len(batch.members) <= room:
            return batch
        lasting = len(usage.out.keys() - usage.in_progress.keys() - set(batch.names))
        return part_within(batch, max(room - lasting, 1))


def _may_reserve(member: Candidate, refusal: Refusal, batch: Batch) -> bool:
    """Return whether the node may keep its reservation, or get one. Another tool may rely on a cordon that it found."""
    code, node = refusal.result.code, member.node
    if member.is_reserved:
        return refusal.may_pass or code in (Code.OTHER_TOOL, Code.WINDOW_CLOSED, Code.BUSY)
    is_open = node.record is None and not node.node.cordoned
    has_cause = code is Code.BUSY or batch.is_indivisible or bool(member.jobs)
    return member.options.reserves and is_open and refusal.may_pass and has_cause


def _is_timed(member: Candidate) -> bool:
    """Return whether `drain.evict_after` counts from the node's reservation."""
    return member.options.drain.evict_after is not None and member.options.drain.evict_after.is_duration


def _stuck_jobs(member: Candidate) -> list[str]:
    """Return the jobs with a pod that could run here, but for our reservation."""
    if not (member.options.reserves or member.is_reserved) or member.plan.is_overdue or not member.idle_share:
        return []
    record = member.node.record
    since = record.moment if record and member.is_reserved else member.node.gpu.now - PLACED_WITHIN
    jobs = {job.name: job for job in (*member.shared_jobs, *member.awaited_gangs)}
    return [name for name, job in jobs.items() if any(pod.created >= since for pod in job.unplaced)]
