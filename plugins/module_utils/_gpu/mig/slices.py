"""Works out how the selected MIG definition divides each GPU's memory, so that a report can draw it."""

from __future__ import annotations

import math
from itertools import accumulate

from ..._kube.objects import Json
from ..fleet import GpuNode
from .config import Entry, Profile
from .layout import entries_by_gpu, model_for, selected_definition
from .models import Model, place

USUAL_SLOTS = 8


def slices_by_gpu(node: GpuNode) -> list[Json | None]:
    """Return the slices of each of the node's GPUs, or an empty list if the definition enables MIG on none of them.

    An item is None if the definition leaves that GPU unchanged.
    """
    entries = entries_by_gpu(node, selected_definition(node) or ())
    if not any(entry and entry.enabled for entry in entries):
        return []
    return [_slices(entry, model_for(node)) if entry else None for entry in entries]


def _slices(entry: Entry, model: Model | None) -> Json:
    """Return one possible placement of the entry's instances. The driver chooses the real positions."""
    named = [
        (name, profile)
        for name, count in entry.instances.items()
        for profile in [Profile.parse(name)]
        for _ in range(math.ceil(count * profile.compute / profile.slices))
    ]
    shapes = [shape for _, p in named if model and (shape := model.shape_near(p.slices, p.gigabytes))]
    starts, sizes = place(shapes) if len(shapes) == len(named) else None, [shape.slots for shape in shapes]
    if starts is None:
        sizes = [profile.slices for _, profile in named]
        starts = (0, *accumulate(sizes))
    slots = max(shape.slots for shape in model.shapes.values()) if model else USUAL_SLOTS
    slices = [{"profile": name, "start": start, "slots": size} for (name, _), start, size in zip(named, starts, sizes)]
    return {"mig": entry.enabled, "slots": max(slots, sum(sizes)), "slices": slices}
