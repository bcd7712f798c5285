"""Whether a node's status is current. For some time after a reboot it still shows what ran before."""

from __future__ import annotations

from collections import defaultdict

from .._kube.client import Client, Scope
from .._kube.errors import unless_forbidden
from .._kube.mirror import Changes, Mirror
from .._kube.objects import Document
from .._kube.resources import LEASES

NAMESPACE = "kube-node-lease"
RENEWALS = 2  # a kubelet that has just started may renew its lease once before it reports anything else


class Heartbeats:
    """Close it when done."""

    def __init__(self, client: Client, changed: Changes) -> None:
        self._leases: Mirror[Document] | None = None
        self._versions: dict[str, set[str]] = defaultdict(set)
        with unless_forbidden():
            self._leases = Mirror(client, LEASES, Scope(NAMESPACE), changed, group_by=lambda lease: lease.name)

    def has_reported(self, node: str) -> bool:
        """Since this was first asked. A node with no lease is taken at its word."""
        self._versions[node].update(lease.version for lease in (self._leases.group(node) if self._leases else ()))
        return not 0 < len(self._versions[node]) <= RENEWALS

    def close(self) -> None:
        if self._leases:
            self._leases.close()
