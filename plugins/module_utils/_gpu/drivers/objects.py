"""Finds the NVIDIADriver of a node or a pool, and reads the annotation on the objects that we manage for pools."""

from __future__ import annotations

import json
import shlex
from dataclasses import asdict, dataclass

from ..._common.stored import MANAGED, PREFIX, TEXT, Place, Shape, known_fields, pack, unpack
from ..._kube.helm.tree import lookup
from ..._kube.objects import Document, Json, Node
from ..fleet import Fleet, GpuNode
from ..labels import DEPLOY, DRIVER_OWNER
from ..operands import DEFAULT_DRIVER, Operand
from ..operator import Operator

# On a node, the name of the object that is to own it. Our objects select on nothing else, because an object that
# matches running nodes replaces all their driver pods at once. On an object, the annotation with its Declaration.
LABEL = ANNOTATION = PREFIX + "driver"
SHAPE: dict[str, Shape] = {"pool": TEXT, "fields?": {"version": TEXT}, "earlier?": {"version": TEXT}, "cures?": {}}


@dataclass(frozen=True)
class Declaration:
    """What an NVIDIADriver of ours was made from. Without `fields`, it is deleted once it has no node."""

    pool: str
    fields: Json | None = None
    earlier: Json | None = None  # the fields that worked before the last change, for a rollback
    cures: Json | None = None  # what a recovery has raised

    def as_text(self) -> str:
        return pack({name: value for name, value in asdict(self).items() if value})


def is_ours(driver: Document) -> bool:
    return MANAGED in driver.labels and ANNOTATION in driver.annotations


def declaration_of(driver: Document) -> Declaration:
    """Return the annotation of an object that is ours. Raises UnreadableFormat."""
    subject = f"NVIDIADriver {driver.name}"
    remedy = f"Correct it with `kubectl edit nvidiadriver {driver.name}`."
    place = Place(subject, f"The annotation {ANNOTATION} of the {subject}", remedy)
    return Declaration(**known_fields(Declaration, unpack(driver.annotations[ANNOTATION], place, SHAPE)))


def spec_of(driver: Document) -> Json:
    return dict(driver.body.get("spec") or {})


def our_objects(operator: Operator | None) -> list[Document]:
    return [driver for driver in (operator.drivers if operator else None) or () if is_ours(driver)]


def foreign_objects(operator: Operator) -> list[Document]:
    """Return the NVIDIADriver objects that someone else manages, apart from the fallback."""
    return [driver for driver in operator.drivers or () if not is_ours(driver) and not _is_fallback(driver)]


def fallback_object(operator: Operator) -> Document | None:
    """Return the object that owns the nodes which no other selects. Operators before v26.7 have none."""
    return next(filter(_is_fallback, operator.drivers or ()), None)


def object_of_pool(operator: Operator | None, pool: str) -> Document | None:
    """Return the object that the pool's nodes are to be on, or None."""
    declarations = ((driver, declaration_of(driver)) for driver in our_objects(operator))
    return next((driver for driver, own in declarations if own.pool == pool and own.fields), None)


def own_object(node: GpuNode) -> Document | None:
    """Return the node's NVIDIADriver, unless that is the chart's default."""
    daemonset = node.driver_daemonset if node.has_own_driver_object else None
    return node.operator.driver_named(daemonset.controller_name) if node.operator and daemonset else None


def follows_values(name: str, operator: Operator | None) -> bool:
    """Return whether the operator's values reach the object of this name: the chart's own, or one of ours."""
    return name == DEFAULT_DRIVER or any(driver.name == name for driver in our_objects(operator))


def selects(driver: Document, node: Node) -> bool:
    return (lookup(driver.body, "spec.nodeSelector") or {}).items() <= node.labels.items()


def gets_operators_driver(node: Node) -> bool:
    return node.labels.get(DEPLOY + Operand.DRIVER.value) == "true"


def owner_of(node: GpuNode) -> str | None:
    """Return the name of the node's NVIDIADriver, or None while the operator has yet to choose it.

    A node with a driver pod but with neither the operator's owner label nor ours got that pod from a ClusterPolicy. The
    operator will give such a node to the fallback object.
    """
    if DRIVER_OWNER in node.labels or LABEL in node.labels or not (node.operator and node.pod(Operand.DRIVER)):
        return node.labels.get(DRIVER_OWNER)
    fallback = fallback_object(node.operator)
    return fallback.name if fallback else None


def nodes_of(name: str, fleet: Fleet) -> list[GpuNode]:
    """Return the nodes that the operator has given to the object of this name."""
    return [fleet.gpu_node(node.name) for node in fleet.nodes.values() if node.labels.get(DRIVER_OWNER) == name]


def has_unheeded_label(node: Node) -> bool:
    """Return whether our label names another object than the node's owner. The operator may act on that at any time."""
    return LABEL in node.labels and node.labels.get(DRIVER_OWNER) not in (None, node.labels[LABEL])


def how_to_change(driver: Document, change: Json) -> str:
    """Return the remedy that gives the object these fields: in the fleet file if it is ours, and else a command."""
    if is_ours(driver):
        return f"Add {json.dumps(change)} to the driver of the pool {declaration_of(driver).pool}."
    patch = shlex.quote(json.dumps({"spec": change}))
    return f"Change it where it is kept, or run: kubectl patch nvidiadriver {driver.name} --type merge --patch {patch}"


def _is_fallback(driver: Document) -> bool:
    return bool(lookup(driver.body, "spec.default"))
