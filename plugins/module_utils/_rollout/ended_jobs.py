"""The one ended job whose nodes a run is changing, and which displace no reservation meanwhile. Pure.

These nodes are idle already, and serve again before the run ends. To lift reservations for that short time would hand
nodes to new jobs, which may run for days. Only one job gets this allowance, so that many jobs which end together cannot
keep a fleet idle.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from .candidate import Candidate
from .model import Run


def nodes_of_ended_job(run: Run, starting: Iterable[Candidate], lacking_room: Iterable[Candidate]) -> set[str]:
    """Return the nodes of the largest ended job that is under way, with those that wait for its next part."""
    under_way: dict[str, set[str]] = defaultdict(set)
    for name, job in {**run.ended_jobs, **_ended_jobs(starting)}.items():
        under_way[job].add(name)
    for name, job in _ended_jobs(lacking_room).items():
        if job in under_way:
            under_way[job].add(name)
    return max((names for names in under_way.values() if len(names) > 1), key=len, default=set())


def _ended_jobs(members: Iterable[Candidate]) -> dict[str, str]:
    return {each.name: each.plan.batch.key for each in members if each.plan.batch and each.plan.batch.has_ended}
