"""Counting the renewals of kubelets' leases.

For some time after a reboot a node's status still shows what ran before.
"""

from __future__ import annotations

from .._kube.api.client import Client, Scope
from .._kube.api.errors import unless_forbidden
from .._kube.api.mirror import Changes, Mirror
from .._kube.api.resources import LEASES
from .._kube.objects import Document

NAMESPACE = "kube-node-lease"


class Heartbeats:
    """Close it when done. Its watch wakes nobody, because a large fleet renews hundreds of leases a second."""

    def __init__(self, client: Client) -> None:
        self._leases: Mirror[Document] | None = None
        self._seen: dict[str, tuple[str, int]] = {}  # the lease's latest version and the count, by node
        with unless_forbidden():
            self._leases = Mirror(client, LEASES, Scope(NAMESPACE), Changes(), group_by=lambda lease: lease.name)

    def renewals(self, node: str) -> int | None:
        """Return how often these calls have found the node's lease renewed, or None if no lease can be read."""
        for lease in self._leases.group(node) if self._leases else ():
            version, count = self._seen.get(node, (lease.version, 0))
            self._seen[node] = lease.version, count + (lease.version != version)
            return self._seen[node][1]
        return None

    def close(self) -> None:
        if self._leases:
            self._leases.close()
