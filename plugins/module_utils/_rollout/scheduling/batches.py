"""Groups the planned nodes into the batches that go out together: by job, by rack, or each alone. Pure."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ..._common.groups import linked_groups
from ..._kube.workloads.jobs import Job
from ..model import Membership
from .candidate import Candidate
from .racks import rack_of

ENDED = "ended "  # before the name of a job whose nodes now only have their reservation in common


@dataclass(frozen=True)
class Batch:
    members: Sequence[Candidate]  # in the scheduler's order
    membership: Membership | None = None  # None for a node that is alone

    @property
    def is_rack(self) -> bool:
        return self.membership is not None and self.membership.is_rack

    @property
    def is_indivisible(self) -> bool:
        return self.membership is not None and self.membership.is_indivisible

    @cached_property
    def names(self) -> list[str]:
        return [member.name for member in self.members]

    @cached_property
    def name_set(self) -> frozenset[str]:
        return frozenset(self.names)

    @cached_property
    def jobs(self) -> list[Job]:
        return list({job.name: job for member in self.members for job in member.shared_jobs}.values())

    def only(self, members: Iterable[Candidate]) -> Batch:
        return replace(self, members=list(members))


def form_batches(candidates: Sequence[Candidate]) -> list[Batch]:
    """Return the batches in the order of their first members. Jobs that share a node are one batch."""
    batched = {job.name for each in candidates if each.options.batches_jobs for job in each.shared_jobs}
    keys = {each.name: _keys(each, batched) for each in candidates}
    groups = linked_groups(candidates, lambda each: keys[each.name])
    return [_batch(group, sorted({key for member in group for key in keys[member.name]})) for group in groups]


def part_within(batch: Batch, size: int) -> Batch:
    """Return up to `size` members, cut between jobs where that is possible, so that few jobs are evicted twice."""
    chosen: set[str] = set()
    for group in sorted((job.nodes & batch.name_set for job in batch.jobs), key=len, reverse=True):
        if len(chosen) + len(group - chosen) <= size:
            chosen |= group
    wanted = chosen or set(batch.names[:size])
    return batch.only(member for member in batch.members if member.name in wanted)


def _keys(candidate: Candidate, batched: Collection[str]) -> list[str]:
    """Return what links the node to others. `batched` are the jobs that some pool keeps whole, which binds all pools.

    A repair goes alone, since its node is out of service already.
    """
    options, node = candidate.options, candidate.node
    if candidate.plan.is_repair:
        return []
    if options.rack_label and candidate.plan.hold:  # a person's drain takes just the nodes that it names
        return []
    if options.rack_label:
        return list(filter(None, [rack_of(node.node, options.rack_label)]))
    if not options.batches_jobs:
        return [job.name for job in candidate.shared_jobs if job.name in batched]
    running = [job.name for job in (*candidate.shared_jobs, *candidate.awaited_gangs)]
    is_idle = not (candidate.drain and candidate.drain.jobs)
    return running or [ENDED + name for name in (node.record.jobs if node.record and is_idle else ())]


def _batch(group: Sequence[Candidate], keys: Sequence[str]) -> Batch:
    if not keys:
        return Batch(group)
    if any(member.is_overdue for member in group):  # a job is evicted whole, whichever node was reserved first
        group = [member.assuming_overdue() for member in group]
    is_rack = group[0].options.rack_label is not None
    disturbs_jobs = any(member.shared_jobs and member.drain and not member.drain.obstacle for member in group)
    membership = Membership(keys[0].removeprefix(ENDED), is_rack, is_indivisible=is_rack or disturbs_jobs)
    return Batch([member.in_batch(membership) for member in group], membership)
