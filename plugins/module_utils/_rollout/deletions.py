"""The one allowance for force-deleting stuck pods, which all the steps of a converge share."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .._common.codes import Code
from .._common.errors import located
from .._common.outcome import NodeResult, Status
from .._common.text import listed
from .._common.times import parse_duration
from .._gpu.diagnosis.deadlocks import stuck_pods, why_not_forced
from .._gpu.fleet import GpuNode
from .._kube.pods import Pod


@dataclass
class DeletionAllowance:
    stuck_for: float
    most: int
    used: int = 0

    @classmethod
    def parse(cls, params: Mapping[str, Any]) -> DeletionAllowance:
        with located("stuck_for"):
            return cls(parse_duration(params["stuck_for"]), params["max_deletions"], params["already_deleted"])

    @property
    def left(self) -> int:
        return max(self.most - self.used, 0)

    def due(self, node: GpuNode) -> list[Pod]:
        """Return the node's operand pods that have been stuck for long enough, and that are safe to force."""
        return [pod for pod in stuck_pods(node, self.stuck_for) if not why_not_forced(pod)]

    def refusal(self, node: GpuNode) -> NodeResult | None:
        """Return why the limits keep us from freeing the node's stuck pods, if they do."""
        due = self.due(node)
        if early := [pod.name for pod in stuck_pods(node) if not why_not_forced(pod) and pod not in due]:
            text = f"{listed(early)} is stuck, but not yet for as long as stuck_for"
            return NodeResult.of(Status.SKIPPED, Code.POD_NOT_FORCED, text)
        if len(due) > self.left:
            text = f"{listed(pod.name for pod in due)} is stuck, but max_deletions is used up"
            return NodeResult.of(Status.SKIPPED, Code.MAX_DELETIONS, text)
        return None
