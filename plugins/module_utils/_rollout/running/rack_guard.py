"""Keeps a node closed, under a reservation, where opening it would give its rack two driver versions."""

from __future__ import annotations

from dataclasses import replace

from ..._gpu.drivers.upgrades import has_outdated_pod
from ..._gpu.drivers.versions import target_of
from ..._gpu.fleet import GpuNode
from ..goals import DRIVER, Goal
from ..interfaces import Cluster
from ..scheduling.racks import Racks, guarded_rack, why_kept_closed
from ..stored.record import ANNOTATION, Record


def kept_closed(cluster: Cluster, node: GpuNode, record: Record, label: str | None) -> tuple[Record, str] | None:
    """Return the reservation that must replace the node's record, and why, or None if the node may serve."""
    if not (rack := guarded_rack(node.node, record, label)):
        return None
    racks = Racks(cluster.cached_fleet())
    closed = [mate.name for mate in racks.members_of(rack) if ANNOTATION in mate.annotations]
    why = why_kept_closed(node, rack, racks, cluster.read_occupants(closed))
    return (replace(record.as_reservation(), rack=rack), why) if why else None


def kept_closed_on_return(cluster: Cluster, node: GpuNode, record: Record, label: str | None) -> Record | None:
    """Return the reservation for a held node that missed its rack's new driver, or None if the node may serve."""
    if not (target := target_of(node)) or record.is_reservation or not has_outdated_pod(node):
        return None
    goal = Goal(DRIVER, target.version, target.revision)
    closed = kept_closed(cluster, node, replace(record, holds=()).working_on(goal, ()), label)
    return closed[0] if closed else None
