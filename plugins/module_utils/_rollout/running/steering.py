"""Steers the replacements of evicted pods away from the nodes that are still to be done, so they are not evicted again.

The taint only asks the scheduler to prefer other nodes. The Cluster Autoscaler leaves a taint with this prefix out of
its templates. Karpenter's nodes get none, because Karpenter would plan as if they could not take pods.
"""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress

from ..._common.errors import FleetError
from ..._kube.objects import Json, Node
from ..interfaces import Cluster
from ..scheduling.candidate import Candidate
from ..stored.marks import steered_by, steering_run
from ..stored.record import ANNOTATION

KARPENTER = "karpenter.sh/nodepool"


def evicts_replaceable_pods(candidate: Candidate) -> bool:
    drain = candidate.drain
    return drain is not None and any(pod.controller and pod in drain.running for pod in drain.to_evict)


class Steering:
    """Sets and removes the taint. Its value is the run's id, so a later run can remove the taints of a dead run."""

    def __init__(self, cluster: Cluster, run: str) -> None:
        self._cluster, self._run = cluster, run
        self._marked: dict[str, Node] = {}

    def away_from(self, pending: Iterable[Candidate]) -> None:
        """Taint those of the nodes that have a free GPU."""

        def change(now: Node) -> Json | None:
            is_closed = now.cordoned or ANNOTATION in now.annotations
            return None if is_closed or steering_run(now) else steered_by(now, self._run)

        for each in pending:
            node = each.node.node
            if each.plan.actions and each.idle_share and KARPENTER not in node.labels and node.name not in self._marked:
                self._marked[node.name] = node
                self._marked[node.name] = self._cluster.update_node(node, change) or node

    def clear(self) -> None:
        """Remove the taints that no claim has removed. After an error, the next run does that."""

        def change(now: Node) -> Json | None:
            return steered_by(now, None) if steering_run(now) == self._run else None

        with suppress(FleetError):
            for name in self._marked:
                if (cached := self._cluster.cached_node(name)) and steering_run(cached.node) == self._run:
                    self._cluster.update_node(cached.node, change)
