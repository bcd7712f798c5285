"""Racks: the nodes that share a value of the label `batch_by`. A rack never serves with two driver versions. Pure."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..._common.text import listed
from ..._gpu.drivers.versions import running_version
from ..._gpu.fleet import Fleet, GpuNode
from ..._gpu.occupants import Occupants
from ..._kube.objects import Node
from ..goals import DRIVER
from ..stored.record import Record, readable_record


def rack_of(node: Node, label: str | None) -> str:
    """Return the node's rack as `label=value`, or "". The record remembers a label that vanishes with the driver."""
    if label and label in node.labels:
        return f"{label}={node.labels[label]}"
    record = readable_record(node)
    return record.rack if record else ""


def guarded_rack(node: Node, record: Record, label: str | None) -> str:
    """Return the rack whose driver decides whether the node may be opened, or "" if none does."""
    is_for_driver = any(goal.kind == DRIVER for goal in record.all_goals)
    return rack_of(node, label) if is_for_driver and not (record.was_cordoned or record.holds) else ""


class Racks:
    """The racks of a fleet. Its nodes are grouped once for each label that is asked about."""

    def __init__(self, fleet: Fleet) -> None:
        self.fleet = fleet
        self._by_label: dict[str, dict[str, list[Node]]] = {}

    def under(self, label: str) -> Mapping[str, Sequence[Node]]:
        """Return the nodes of each rack that this label or a record names."""
        if label not in self._by_label:
            racks = self._by_label[label] = {}
            for node in self.fleet.nodes.values():
                if rack := rack_of(node, label):
                    racks.setdefault(rack, []).append(node)
        return self._by_label[label]

    def members_of(self, rack: str) -> Sequence[Node]:
        return self.under(rack.partition("=")[0]).get(rack, ())


def why_kept_closed(node: GpuNode, rack: str, racks: Racks, occupants: Mapping[str, Occupants]) -> str | None:
    """Return why the node may not serve yet: the rack's serving nodes all have another driver.

    A closed node whose jobs still run is serving. `occupants` should cover the rack's nodes that have a record.
    """
    mates = (racks.fleet.gpu_node(mate.name) for mate in racks.members_of(rack) if mate.name != node.name)
    versions = {mate.name: running_version(mate) for mate in mates if _is_serving(mate, occupants.get(mate.name))}
    own = running_version(node)
    if not versions or own in versions.values() or _has_jobs(occupants.get(node.name)):
        return None
    others = listed(sorted({str(version) for version in versions.values()}))
    return f"it has driver {own}, and {listed(versions)} of its rack {rack} serve with {others}"


def _is_serving(node: GpuNode, occupants: Occupants | None) -> bool:
    return _has_jobs(occupants) or (
        readable_record(node.node) is None and not node.node.cordoned and bool(node.resources)
    )


def _has_jobs(occupants: Occupants | None) -> bool:
    return occupants is not None and bool(occupants.gpu_users())
