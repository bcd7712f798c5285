# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Turns a dry run's batches, jobs and estimate into rows and sentences, for the text summary and for the page."""

from __future__ import annotations

from collections.abc import Sequence

from ...module_utils._common.text import counted, listed
from ...module_utils._common.times import format_age
from .results import Result
from .table import MOST_NAMES, Row


def batch_rows(batches: Sequence[Result], most_names: int = MOST_NAMES) -> list[Row]:
    return [
        (
            f"later ({batch['waits']})" if batch["waits"] else str(position),
            listed(batch["nodes"], most_names),
            counted(batch["gpus"], "GPU") if batch["gpus"] else "? GPUs",
            listed(batch["changes"]),
        )
        for position, batch in enumerate(batches, 1)
    ]


def job_rows(batches: Sequence[Result], most_names: int = MOST_NAMES) -> list[Row]:
    """Return a row for each job, with those that are evicted first."""
    nodes: dict[tuple[bool, str, str, str], list[str]] = {}
    for batch in batches:
        for job in batch["jobs"]:
            is_spared = job["action"] == "wait" and not job["evicted_after"]
            fate = "waited for" if is_spared else "evicted"
            fate += f" after {job['evicted_after']}" if job["evicted_after"] else ""
            nodes.setdefault((is_spared, fate, job["name"], ", ".join(job["facts"])), []).extend(batch["nodes"])
    return [(*row[1:], f"for {listed(names, most_names)}") for row, names in sorted(nodes.items())]


def cost(batches: Sequence[Result], estimate: Result | None) -> list[str]:
    if not estimate:
        return []
    nodes, gpus = counted(estimate["most_nodes_out"], "node"), counted(estimate["most_gpus_out"], "GPU")
    lines = [f"Out of service at once: at most {nodes} with {gpus}."]
    if now := [batch for batch in batches if not batch["waits"]]:
        waits = any(job["action"] == "wait" for batch in now for job in batch["jobs"])
        time = format_age(estimate["seconds"]) + (", plus the wait for jobs" if waits else "")
        lines += [f"Time: about {time}.", f"Basis: {estimate['basis']}."]
    if len(now) < len(batches):
        lines.append("The later batches have no estimate, since each starts only when its reason has gone.")
    return lines
