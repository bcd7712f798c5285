"""The reason codes of node results. They are public, and docs/reasons.md explains each."""

from __future__ import annotations

from enum import Enum


class Code(str, Enum):
    # Changes
    DRIVER_REPLACED = "driver-replaced"
    MIG_APPLIED = "mig-applied"
    SHARING_APPLIED = "sharing-applied"
    GPU_REPAIRED = "gpu-repaired"
    REBOOTED = "rebooted"
    QUARANTINED = "quarantined"
    TEST_PASSED = "test-passed"
    TOOLKIT_RESTARTED = "toolkit-restarted"
    PODS_FORCE_DELETED = "pods-force-deleted"
    PODS_EVICTED = "pods-evicted"
    OPERANDS_RESUMED = "operands-resumed"
    TAINTS_CHANGED = "taints-changed"
    LABELS_CHANGED = "labels-changed"
    GPU_OUTAGE = "gpu-outage"
    HELD = "held"
    RESERVED = "reserved"
    RESERVATION_LIFTED = "reservation-lifted"
    RELEASED = "released"
    RESUMED = "resumed"
    CORDON_RESTORED = "cordon-restored"
    MARKS_REMOVED = "marks-removed"
    FAILURE_ACKNOWLEDGED = "failure-acknowledged"
    UPGRADED_BY_OPERATOR = "upgraded-by-operator"
    UPGRADE_RESTARTED = "upgrade-restarted"

    # The scheduler's rules
    PAUSED = "paused"
    OTHER_TOOL = "other-tool"
    OTHER_RUN = "other-run"
    WINDOW_CLOSED = "window-closed"
    GOAL_STOPPED = "goal-stopped"
    CANARY = "canary"
    MAX_UNAVAILABLE = "max-unavailable"
    MAX_PARALLEL = "max-parallel"
    MAX_RESERVED = "max-reserved"
    MAX_QUARANTINED = "max-quarantined"
    BATCH_WAITING = "batch-waiting"
    BATCH_TOO_LARGE = "batch-too-large"
    SOAKING = "soaking"
    MAX_DELETIONS = "max-deletions"

    # Drains
    BUSY = "busy"
    NEVER_IDLE = "never-idle"
    JOB_RESTARTED = "job-restarted"
    JOB_STUCK = "job-stuck"
    DRAIN_BLOCKED = "drain-blocked"
    DRAIN_FAILED = "drain-failed"
    CORDON_TOLERATED = "cordon-tolerated"

    # Other reasons to leave a node alone
    ON_HOLD = "on-hold"
    GOAL_CHANGED = "goal-changed"
    FAULT_APPEARED = "fault-appeared"
    RUN_STOPPED = "run-stopped"
    REQUEST_REFUSED = "request-refused"
    PLAN_STALE = "plan-stale"
    NOT_DONE = "not-done"
    NODE_DELETED = "node-deleted"
    NODE_REPLACED = "node-replaced"
    NODE_NOT_FOUND = "node-not-found"
    NODE_UNHEALTHY = "node-unhealthy"
    RESTART_NOT_ALLOWED = "restart-not-allowed"
    LEFT_TO_OPERATOR = "left-to-operator"
    DRIVER_UNAVAILABLE = "driver-unavailable"
    SHARING_UNAVAILABLE = "sharing-unavailable"
    MIG_UNAVAILABLE = "mig-unavailable"
    REPAIR_UNAVAILABLE = "repair-unavailable"
    FAULT_RECURRING = "fault-recurring"
    REBOOT_PENDING = "reboot-pending"
    MIG_INVALID = "mig-invalid"
    LABELS_AWAITED = "labels-awaited"
    TOLERATION_AWAITED = "toleration-awaited"
    POD_NOT_FORCED = "pod-not-forced"
    TAINT_REFUSED = "taint-refused"
    LABEL_REFUSED = "label-refused"
    FOREIGN_CORDON = "foreign-cordon"
    CORDON_LIFTED = "cordon-lifted"
    STATE_UNREADABLE = "state-unreadable"

    # Failures
    ACTION_FAILED = "action-failed"
    NOT_VERIFIED = "not-verified"
    TEST_FAILED = "test-failed"
    FAILED_EARLIER = "failed-earlier"
    SOAK_FAILED = "soak-failed"
    CANARY_LOST = "canary-lost"
    UPGRADE_STUCK = "upgrade-stuck"
    API_ERROR = "api-error"


# Changes that happen on the way to a result. Such a code gives way to that of a later change.
PRELIMINARY = frozenset(
    {
        Code.CORDON_RESTORED,
        Code.MARKS_REMOVED,
        Code.OPERANDS_RESUMED,
        Code.PODS_FORCE_DELETED,
        Code.GOAL_CHANGED,
        Code.FAULT_APPEARED,
        Code.BATCH_WAITING,
        Code.BUSY,
        Code.RESERVATION_LIFTED,
        Code.QUARANTINED,
    }
)
