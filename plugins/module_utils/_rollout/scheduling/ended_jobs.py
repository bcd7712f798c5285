"""Finds the nodes of one ended job, which do not count against other reservations while a run changes them. Pure.

These nodes are idle already, and serve again before the run ends. If the run lifted reservations to make room for them,
the reopened nodes would take new jobs that may run for days. Only one job is left out of the count, so that many jobs
which end together cannot keep a fleet idle.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from ..._common.codes import Code
from .budget import Usage
from .candidate import Candidate, Refusal
from .schedule import is_idle_already

WAITS_FOR_ITS_TURN = (Code.MAX_UNAVAILABLE, Code.MAX_PARALLEL, Code.CANARY)


def nodes_of_ended_job(
    usage: Usage, starting: Iterable[Candidate], waiting: Iterable[tuple[Candidate, Refusal]]
) -> set[str]:
    """Return the nodes of the largest ended job: those being changed, and those that wait only for their turn.

    The set is empty unless a node that an ended job left is being changed. It is also empty if a starting node would
    idle more GPUs, because reservations must then be lifted to make room for that node.
    """
    if not usage.ended_jobs or not all(is_idle_already(each, usage) or not each.plan.actions for each in starting):
        return set()
    jobs_by_node = dict(usage.ended_jobs)
    for member, refusal in waiting:
        if member.node.record and refusal.result.code in WAITS_FOR_ITS_TURN and is_idle_already(member, usage):
            jobs_by_node[member.name] = member.node.record.jobs
    nodes_by_job = defaultdict(set)
    for name, jobs in jobs_by_node.items():
        for job in jobs:
            nodes_by_job[job].add(name)
    return max((names for names in nodes_by_job.values() if len(names) > 1), key=len, default=set())
