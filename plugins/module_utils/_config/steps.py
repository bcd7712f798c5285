"""The steps of a converge, in their order. Each but the quarantine is named after the role that carries it out."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from enum import Enum
from itertools import takewhile
from typing import Any

MOST_REVISIONS = 3


class Step(str, Enum):
    QUARANTINE = "quarantine"  # first, because the other steps restart device plugins, which hides a fault
    OPERATOR = "operator"
    TOLERATIONS = "tolerations"
    TAINTS = "taints"
    REPAIRS = "driver_recovery"
    DRIVER = "driver_rollout"
    MIG = "mig"
    SHARING = "sharing"


ROLLOUT_STEPS = (Step.DRIVER, Step.MIG, Step.SHARING)  # they run as one task, so that a node is drained once


def parse_steps(params: Mapping[str, Any]) -> list[Step]:
    return [step for step in Step if params["steps"] is None or step.value in params["steps"]]


def is_recovery(params: Mapping[str, Any]) -> bool:
    """Return whether driver_recovery runs on its own. It then also cures the values, and replaces broken drivers."""
    return parse_steps(params) == [Step.REPAIRS]


def next_step(with_work: Collection[Step], done: Sequence[str], revises_values: bool) -> Step | None:
    """Return the step to run next.

    Each runs once after the values are set, except taints, which follow labels that any other step may change.
    Only a cure or a rollback revises the values, in answer to what a step has shown.
    """
    since_values = list(takewhile(lambda name: name != Step.OPERATOR, reversed(done)))
    over = [name for name in since_values if name != Step.TAINTS] + list(done[-1:])
    if done.count(Step.OPERATOR) >= (MOST_REVISIONS if revises_values else 1):
        over.append(Step.OPERATOR)
    return next((step for step in Step if step in with_work and step not in over), None)
