"""Warnings for settings under which a job restarts more than once, or is waited for more than once. Pure."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

from ..._common.outcome import Finding, Severity
from .budget import Usage
from .candidate import Candidate


def restart_findings(candidates: Iterable[Candidate], usage: Usage) -> Iterator[Finding]:
    """Yield a finding for each job whose nodes cannot all go out together."""
    by_job = defaultdict(list)
    for candidate in candidates:
        for job in candidate.shared_jobs:
            by_job[job.name].append(candidate)
    for name, members in by_job.items():
        options, count = members[0].options, len(members)
        if count == 1 or options.rack_label or options.drain.busy == "skip":
            continue
        room = max(options.max_unavailable.of(usage.total), 1)
        parts = math.ceil(count / room) if options.batches_jobs else count
        settings = [] if options.batches_jobs else ["gpu_fleet_batch_by: job"]
        settings += [f"gpu_fleet_max_unavailable: {count}"] if count > room else []
        remedy = f"Set {' and '.join(settings)}."
        done = f"Its {count} nodes are done in {parts} parts"
        if parts > 1 and (options.drain.busy == "evict" or members[0].evicts_at):
            message = f"{done}, so evictions restart it up to {parts} times."
            yield Finding("job-restarts", Severity.WARNING, name, message, remedy)
        elif parts > 1:
            cost = "may take new jobs, which are waited for too"
            if options.reserves and options.batches_jobs and usage.counts_idle_gpus(options):
                cost = "stand idle beyond max_unavailable until their turn, or take new jobs if they are given back"
            message = f"{done}. When it ends, the nodes of later parts {cost}."
            yield Finding("job-in-parts", Severity.INFO, name, message, remedy)
