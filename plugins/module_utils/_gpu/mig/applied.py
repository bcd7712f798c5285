"""Reads and builds the annotation that records the MIG layout which we last verified on a node.

The annotation is needed because two different layouts can offer the same resources.
"""

from __future__ import annotations

from ..._common.stored import PREFIX, TEXT, TEXT_OR_NULL, Place, Shape, UnreadableFormat, pack, unpack
from ..._common.text import pairs
from ..._kube.objects import Json, Node
from .. import labels
from ..fleet import GpuNode
from ..sharing.settings import device_kinds
from .config import Definition
from .layout import entries_by_gpu

ANNOTATION = PREFIX + "mig"
SHAPE: dict[str, Shape] = {"config": TEXT, "gpus": [TEXT], "strategy?": TEXT_OR_NULL, "kinds?": [TEXT]}


def layout_annotation(node: GpuNode, definition: Definition) -> dict[str, str]:
    """Return the annotation which records that the node now has the layout of this definition."""
    note = {
        "config": node.labels.get(labels.MIG_CONFIG),
        "gpus": layout_of(node, definition),
        "strategy": node.labels.get(labels.MIG_STRATEGY),
        "kinds": device_kinds(node.resources),
    }
    return {ANNOTATION: pack(note)}


def has_lost_devices(node: GpuNode) -> bool:
    """Return whether the node offers other kinds of device than it did when we verified its layout.

    This is the test for a layout whose resources cannot be predicted.
    """
    note = _note_for_selected_config(node.node)
    is_comparable = "kinds" in note and note.get("strategy") == node.labels.get(labels.MIG_STRATEGY)
    return is_comparable and note["kinds"] != device_kinds(node.resources)


def layout_of(node: GpuNode, definition: Definition) -> list[str]:
    """Return a short description of the layout that the definition gives each of the node's GPUs."""
    entries = entries_by_gpu(node, definition)
    return ["as found" if e is None else pairs(e.instances) if e.enabled else "whole" for e in entries]


def recorded_layout(node: Node) -> list[str]:
    """Return the layout of each GPU as our annotation records it, or nothing if no record applies."""
    return list(_note_for_selected_config(node).get("gpus", ()))


def read_layout_annotation(node: Node) -> Json:
    """Return the content of the node's MIG annotation, which is empty if there is none. Raises UnreadableFormat."""
    text = node.annotations.get(ANNOTATION)
    return unpack(text, Place.on_node(node.name, ANNOTATION), SHAPE) if text else {}


def _note_for_selected_config(node: Node) -> Json:
    """Return the content of the MIG annotation if it is about the config that the node selects, or else nothing.

    An unreadable annotation counts as empty, so that a diagnosis can go on without it.
    """
    try:
        note = read_layout_annotation(node)
    except UnreadableFormat:
        return {}
    return note if note.get("config") == node.labels.get(labels.MIG_CONFIG) else {}


def was_redefined(node: GpuNode, definition: Definition) -> bool:
    """Return whether the definition now gives a GPU another layout than the one that we applied.

    The loss of a GPU does not count as a new definition.
    """
    return any(was != wanted for was, wanted in zip(recorded_layout(node.node), layout_of(node, definition)))
