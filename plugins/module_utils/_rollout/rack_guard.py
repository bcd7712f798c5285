"""Keeps a node closed, under a reservation, where opening it would give its rack two driver versions."""

from __future__ import annotations

from dataclasses import replace

from .._gpu.fleet import GpuNode
from .interfaces import Cluster
from .racks import guarded_rack, members_of, why_kept_closed
from .record import ANNOTATION, Record


def kept_closed(cluster: Cluster, node: GpuNode, record: Record, label: str | None) -> tuple[Record, str] | None:
    """Return the reservation that must replace the node's record, and why, or None if the node may serve."""
    if not (rack := guarded_rack(node.node, record, label)):
        return None
    fleet = cluster.cached_fleet()
    closed = [mate.name for mate in members_of(rack, fleet) if ANNOTATION in mate.annotations]
    why = why_kept_closed(node, rack, fleet, cluster.read_occupants(closed))
    return (replace(record.as_reservation(), rack=rack), why) if why else None
