"""The one ended job whose nodes are being changed, and which displace no reservation meanwhile. Pure.

These nodes are idle already, and serve again before the run ends. To lift reservations for that short time would hand
nodes to new jobs, which may run for days. Only one job gets this allowance, so that many jobs which end together cannot
keep a fleet idle.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from .._common.codes import Code
from .budget import Usage
from .candidate import Candidate, Refusal
from .schedule import is_idle_already

WAITS_FOR_A_VISIT = (Code.MAX_UNAVAILABLE, Code.MAX_PARALLEL, Code.CANARY)


def nodes_of_ended_job(
    usage: Usage, starting: Iterable[Candidate], waiting: Iterable[tuple[Candidate, Refusal]]
) -> set[str]:
    """Return the nodes of the largest ended job: those in progress, and those that only wait for a visit to end.

    The set is empty if no ended job is under way, or if a start would idle more GPUs and so needs the true room.
    """
    if not usage.ended_jobs or not all(is_idle_already(each, usage) or not each.plan.actions for each in starting):
        return set()
    jobs = dict(usage.ended_jobs)
    for member, refusal in waiting:
        if member.node.record and refusal.result.code in WAITS_FOR_A_VISIT and is_idle_already(member, usage):
            jobs[member.name] = member.node.record.jobs
    nodes = defaultdict(set)
    for name, own in jobs.items():
        for job in own:
            nodes[job].add(name)
    return max((names for names in nodes.values() if len(names) > 1), key=len, default=set())
