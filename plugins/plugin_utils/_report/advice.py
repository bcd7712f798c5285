# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Says what to do next about the nodes that a run left, judging by their reason codes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ...module_utils._common.codes import Code
from ...module_utils._common.outcome import Status
from ...module_utils._common.text import listed
from .model import Report
from .results import Result
from .verdicts import WOULD_CHANGE

MOST_NAMES = 3
# The reasons that go away by themselves. A code in neither set gets no advice, and so no promise of a later run.
TRANSIENT = frozenset(
    {
        Code.BATCH_WAITING,
        Code.BUSY,
        Code.CANARY,
        Code.FAULT_APPEARED,
        Code.GOAL_CHANGED,
        Code.JOB_RESTARTED,
        Code.JOB_STUCK,
        Code.LABELS_AWAITED,
        Code.MAX_DELETIONS,
        Code.MAX_PARALLEL,
        Code.MAX_RESERVED,
        Code.NODE_REPLACED,
        Code.NOT_DONE,
        Code.OTHER_RUN,
        Code.OTHER_TOOL,
        Code.RUN_STOPPED,
        Code.SOAKING,
        Code.TOLERATION_AWAITED,
        Code.WINDOW_CLOSED,
    }
)
NEEDS_PERSON = frozenset(
    {
        Code.BATCH_TOO_LARGE,
        Code.CORDON_LIFTED,
        Code.DRAIN_BLOCKED,
        Code.DRIVER_UNAVAILABLE,
        Code.FAILED_EARLIER,
        Code.FAULT_RECURRING,
        Code.FOREIGN_CORDON,
        Code.GOAL_STOPPED,
        Code.LABEL_REFUSED,
        Code.MAX_QUARANTINED,
        Code.MIG_INVALID,
        Code.MIG_UNAVAILABLE,
        Code.NEVER_IDLE,
        Code.NODE_UNHEALTHY,
        Code.ON_HOLD,
        Code.PAUSED,
        Code.REBOOT_PENDING,
        Code.REPAIR_UNAVAILABLE,
        Code.RESTART_NOT_ALLOWED,
        Code.SHARING_UNAVAILABLE,
        Code.STATE_UNREADABLE,
        Code.TAINT_REFUSED,
    }
)
LATER_RUN = "A later run takes up what is not done, once the reason for it has gone."
KEEP_RUNNING = (
    "Reserved nodes take no new pods, and only a run works on them and returns them. Keep runs coming, as from a "
    "schedule, or their GPUs stay idle once their jobs end."
)
BEYOND_PLAN = (
    "The same plan works on a node once the jobs that it does not name have ended. For anything else that it lacks, "
    "save a new plan: add --check, and set gpu_fleet_plan_out instead."
)
NEEDS_ROOM = "Nodes that wait for max_unavailable start only when others are back in service, or you raise it."


def advice(report: Report) -> Iterator[str]:
    """Yield the lines that end the summary's section Next."""
    if report.verdict == WOULD_CHANGE and not report.saved_plan:
        yield "Run it without --check to make these changes."
    if report.summary.get(Status.FAILED):
        yield "To see how the failed nodes are now, run: ansible-playbook gpuops.fleet.diagnose"
    left = [node for node in report.nodes if node["status"] in (Status.SKIPPED, Status.BLOCKED)]
    stuck = _needing_person(left)
    waiting = {node["code"] for node in left if NEEDS_PERSON.isdisjoint(node["codes"])}
    if stuck:
        causes = "; ".join(f"{code} ({listed(names, MOST_NAMES)})" for code, names in stuck.items())
        yield f"Running again does not help until a person acts on: {causes}."
    if any(Code.PLAN_STALE in node["codes"] for node in left):
        yield BEYOND_PLAN
    if Code.RESERVED in waiting:
        yield KEEP_RUNNING
    elif waiting & TRANSIENT:
        yield LATER_RUN.replace("what is not done", "the other nodes") if stuck else LATER_RUN
    elif Code.MAX_UNAVAILABLE in waiting:
        yield NEEDS_ROOM


def _needing_person(nodes: Sequence[Result]) -> dict[str, list[str]]:
    """Return the names of the nodes that need a person, grouped by the first of their codes that says so."""
    names: dict[str, list[str]] = {}
    for node in nodes:
        if code := next((code for code in node["codes"] if code in NEEDS_PERSON), None):
            names.setdefault(code, []).append(node["name"])
    return names
