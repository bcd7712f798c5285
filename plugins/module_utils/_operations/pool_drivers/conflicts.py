"""Finds where the NVIDIADriver objects of other people, or the operator's state, stand in the way of a change."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ..._common.outcome import Finding, Severity
from ..._common.secrets import redact
from ..._common.text import listed
from ..._config.targets import Pool
from ..._gpu.drivers.objects import (
    foreign_objects,
    has_unheeded_label,
    how_to_change,
    nodes_of,
    our_objects,
    selects,
    spec_of,
)
from ..._gpu.fleet import Fleet, GpuNode
from ..._gpu.labels import DRIVER_OWNER
from ..._gpu.operands import DEFAULT_DRIVER
from ..._gpu.operator import Operator
from ..._gpu.values.propagation import has_ready_operator_pod
from ..._kube.helm.tree import differences
from ..._kube.objects import Document, Node
from .findings import NOT_OURS, OVERLAP, UNAVAILABLE


def foreign_owners(
    pool: Pool, members: Sequence[GpuNode], fleet: Fleet, operator: Operator
) -> tuple[bool, list[Finding]]:
    """Return whether someone else's object selects nodes of the pool, and what then keeps them from its driver."""
    nodes, selector = [node.node for node in members if node.has_gpu], pool.selection.selector
    selecting = []
    for driver in (driver for driver in foreign_objects(operator) if driver.name != DEFAULT_DRIVER):
        theirs = spec_of(driver).get("nodeSelector") or {}
        # A pool that is scaled to zero has only its selector to go by.
        is_alike = not theirs or (selector is not None and selector.matches(theirs))
        if any(selects(driver, node) for node in nodes) or (is_alike and not nodes):
            selecting.append(driver)
    return bool(selecting), [found for driver in selecting if (found := _in_the_way(driver, pool, nodes, fleet))]


def _in_the_way(driver: Document, pool: Pool, members: Sequence[Node], fleet: Fleet) -> Finding | None:
    """Return the error about an object that selects members of the pool, unless it gives them all their driver."""
    fields, subject = pool.overrides["driver"].fields, f"NVIDIADriver {driver.name}"
    shared = [node.name for node in members if selects(driver, node)]
    if fields is None:
        message = f"It selects nodes of the pool {pool.name}, which declares the default driver. Taking them out of "
        message += "it replaces their driver pods at once."
        remedy = "Drain each node, change the label that it selects on, and uncordon it."
        return Finding(NOT_OURS, Severity.ERROR, subject, message, remedy)
    if len(shared) < len(members):
        message = f"It selects {listed(shared)} of the pool {pool.name}, and the operator stops all drivers' updates "
        message += "while two objects select one node."
        remedy = f"Leave those nodes out of the pool, or run: kubectl edit nvidiadriver {driver.name}"
        return Finding(OVERLAP, Severity.ERROR, subject, message, remedy)
    if not (change := differences(spec_of(driver), fields)[1]):
        return None
    message = f"Someone else keeps it for the nodes of the pool {pool.name}, and it differs in {listed(change)}."
    if others := sorted({node.name for node in nodes_of(driver.name, fleet)} - set(shared)):
        message += f" A change of it also reaches {listed(others)}."
    has_secrets = redact(change, change) != change
    by_hand = f"Give it those fields of the pool where it is kept, or with: kubectl edit nvidiadriver {driver.name}"
    return Finding(
        NOT_OURS, Severity.ERROR, subject, message, by_hand if has_secrets else how_to_change(driver, change)
    )


def name_taken(driver: Document, pool: str) -> Finding:
    message = f"The pool {pool} needs this name for its object, and this one is not ours."
    return Finding(OVERLAP, Severity.ERROR, f"NVIDIADriver {driver.name}", message, "Rename the pool.")


def pending_moves(fleet: Fleet) -> Iterator[Finding]:
    """Yield an error if someone else's object selects running nodes that the operator has not given to it yet.

    The operator chooses every node's owner anew at any change of its objects, and whenever a driver pod starts.
    """
    for driver in foreign_objects(fleet.operator) if fleet.operator else ():
        others = (n for n in fleet.nodes.values() if n.labels.get(DRIVER_OWNER, driver.name) != driver.name)
        pending = [n.name for n in others if selects(driver, n) and len(_selecting(n, fleet)) == 1]
        if running := [name for name in pending if fleet.gpu_node(name).has_ready_driver_pod]:
            message = f"It selects {listed(running)}, which another object still owns. Our change would make the "
            message += "operator notice that, and replace their driver pods at once."
            remedy = "Take the label that it selects on off those nodes. Or drain them all, since they move together, "
            remedy += f"run `kubectl label node {running[0]} {DRIVER_OWNER}-`, and uncordon them."
            yield Finding(OVERLAP, Severity.ERROR, f"NVIDIADriver {driver.name}", message, remedy)


def _selecting(node: Node, fleet: Fleet) -> list[str]:
    """Return the objects that select the node, once we have removed a label of ours that is not in effect."""
    if fleet.operator is None:
        return []
    ours = () if has_unheeded_label(node) else our_objects(fleet.operator)
    return [driver.name for driver in (*foreign_objects(fleet.operator), *ours) if selects(driver, node)]


def stalled_operator(fleet: Fleet, operator: Operator) -> Iterator[Finding]:
    """Yield an error for each reason why the operator would not give a moved node its new driver."""
    selecting = {name: _selecting(node, fleet) for name, node in fleet.nodes.items()}
    if overlapping := {name: own for name, own in selecting.items() if len(own) > 1}:
        names = sorted({name for own in overlapping.values() for name in own})
        message = f"They all select {listed(overlapping)}, so the operator gives no node a new driver."
        remedy = f"Make their selectors disjoint: kubectl edit nvidiadriver {names[0]}"
        yield Finding(OVERLAP, Severity.ERROR, f"NVIDIADriver {listed(names)}", message, remedy)
    if operator.revisions and not has_ready_operator_pod(fleet):
        message = "The operator has no Ready pod, so a node that left its NVIDIADriver would get no driver."
        remedy = f"See why: kubectl describe pods --namespace {operator.namespace} --selector app=gpu-operator"
        yield Finding(UNAVAILABLE, Severity.ERROR, "operator", message, remedy)
