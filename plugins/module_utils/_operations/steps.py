"""The steps of a converge, in their order. Each is named after the role that carries it out."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from enum import Enum
from typing import Any


class Step(str, Enum):
    OPERATOR = "operator"
    TOLERATIONS = "tolerations"
    TAINTS = "taints"
    REPAIRS = "driver_recovery"
    DRIVER = "driver_rollout"
    MIG = "mig"


def parse_steps(params: Mapping[str, Any]) -> list[Step]:
    return [step for step in Step if params["steps"] is None or step.value in params["steps"]]


def next_step(with_work: Collection[Step], done: Sequence[str]) -> Step | None:
    """Each runs once, except that taints follow the labels which any other step may have brought or changed."""
    over = [name for name in done if name != Step.TAINTS.value] + list(done[-1:])
    return next((step for step in Step if step in with_work and step.value not in over), None)
