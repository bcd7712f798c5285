"""What an exported fleet file declares, and what its comments say."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..._gpu.fleet import GpuNode
from ..._kube.objects import Json


@dataclass
class ExportedPool:
    name: str
    selection: Json  # its `selector` or its `nodes`
    members: list[GpuNode]
    options: Json = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def entry(self) -> Json:
        return {"name": self.name, **self.selection, **self.options}


@dataclass
class FleetFile:
    cluster_id: str
    pools: list[ExportedPool] = field(default_factory=list)
    pool_notes: list[str] = field(default_factory=list)
    mig_configs: Json = field(default_factory=dict)
    mig_notes: list[str] = field(default_factory=list)
    values: Json = field(default_factory=dict)
    value_notes: list[str] = field(default_factory=list)
