"""The findings about a pool's driver: what it needs, whom it would disturb, and who else has a say."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from ..._common.outcome import Finding, Severity
from ..._common.secrets import redact
from ..._common.text import counted, listed
from ..._config.pool_options import PoolDriver
from ..._config.targets import Pool
from ..._gpu.fleet import Fleet, GpuNode, Operator
from ..._gpu.labels import DEPLOY, DRIVER_OWNER, PRESENT
from ..._gpu.operands import is_operator_pod
from ..._gpu.pool_drivers import (
    LABEL,
    fallback_object,
    foreign_objects,
    gets_operators_driver,
    how_to_change,
    our_objects,
    selects,
    spec_of,
)
from ..._gpu.values.tree import differences, nested
from ..._kube.objects import Document
from ..._rollout.state import SharedState
from ..converge.fleet_info import pauses
from ..driver.moves import destination
from ..values.consent import unpinned_nodes
from .request import DriverRequest
from .specs import ObjectWrite

NOT_OURS = "nvidiadriver-not-ours"
OVERLAP = "nvidiadriver-overlap"
UNAVAILABLE = "pool-driver-unavailable"
NEVER_IGNORED = {OVERLAP, "driver-restart-not-allowed", "upgrade-paused", "driver-rejected"}


def unmet_requirements(request: DriverRequest, operator: Operator | None) -> Iterator[Finding]:
    """Yield an error if the operator cannot give a pool a driver of its own, node by node."""
    pools = [name for name, pool in request.pools.items() if pool.overrides["driver"].fields]
    fix = None
    if not pools or (operator and operator.uses_driver_objects and fallback_object(operator)):
        return
    if operator is None or not operator.uses_driver_objects:
        message, remedy = "A pool's driver needs the GPU Operator with NVIDIADriver objects.", "Apply fix_values."
        fix = nested("driver.nvidiaDriverCRD.enabled", True)
    elif operator.drivers is None:
        message = "This identity may not list NVIDIADriver objects."
        remedy = "Grant list, watch, create, patch and delete on nvidiadrivers.nvidia.com."
    elif operator.default_driver:
        message = "The default NVIDIADriver selects its nodes itself, as before v26.7, so a pool's would overlap it."
        remedy = "Upgrade the GPU Operator to v26.7 or later first."
    else:
        message, remedy = "There is no default NVIDIADriver for a pool's to follow.", "Apply fix_values."
        fix = {"driver": {"enabled": True, "nvidiaDriverCRD": {"deployDefaultCR": True}}}
    yield Finding(UNAVAILABLE, Severity.ERROR, f"pool {listed(pools)}", message, remedy, fix)


def without_operators_driver(declared: PoolDriver, members: Sequence[GpuNode]) -> Iterator[Finding]:
    """Yield a warning about the members whose driver is on the host, or that pass their GPUs to virtual machines."""
    labelled = (node.node for node in members if any(label.startswith(DEPLOY) for label in node.labels))
    if declared.fields and (names := [node.name for node in labelled if not gets_operators_driver(node)]):
        message = f"The operator runs no driver on {listed(names)}, so the pool's does not reach them."
        remedy = "Leave those nodes out of the pool."
        yield Finding("pool-driver-unused", Severity.WARNING, f"pool {declared.pool}", message, remedy)


def foreign_owners(pool: Pool, members: Sequence[GpuNode], operator: Operator) -> tuple[bool, list[Finding]]:
    """Return whether someone else's object already gives the whole pool its driver, and what stands in the way."""
    fields, selector = pool.overrides["driver"].fields, pool.selection.selector
    nodes, is_served, findings = [node.node for node in members if node.has_gpu], False, []
    for driver in foreign_objects(operator):
        subject, theirs = f"NVIDIADriver {driver.name}", spec_of(driver).get("nodeSelector") or {}
        shared = [node.name for node in nodes if selects(driver, node)]
        # A pool that is scaled to zero has only its selector to go by.
        if not (shared if nodes else not theirs or (selector and selector.matches(theirs))):
            continue
        if fields is None:
            message = f"It selects nodes of the pool {pool.name}, which declares the default driver. Taking them out "
            message += "of it replaces their driver pods at once."
            remedy = "Drain each node, change the label that it selects on, and uncordon it."
            findings.append(Finding(NOT_OURS, Severity.ERROR, subject, message, remedy))
        elif len(shared) < len(nodes):
            message = f"It selects {listed(shared)} of the pool {pool.name}, and the operator stops all drivers' "
            message += "updates while two objects select one node."
            remedy = f"Leave those nodes out of the pool, or run: kubectl edit nvidiadriver {driver.name}"
            findings.append(Finding(OVERLAP, Severity.ERROR, subject, message, remedy))
        elif change := differences(spec_of(driver), fields)[1]:
            message = (
                f"Someone else keeps it for the nodes of the pool {pool.name}, and it differs in {listed(change)}."
            )
            findings.append(
                Finding(NOT_OURS, Severity.ERROR, subject, message, how_to_change(driver, redact(change, change)))
            )
        else:
            is_served = True
    return is_served, findings


def name_taken(driver: Document, pool: str) -> Finding:
    message = f"The pool {pool} needs this name for its object, and this one is not ours."
    return Finding(OVERLAP, Severity.ERROR, f"NVIDIADriver {driver.name}", message, "Rename the pool.")


def nodes_to_move(fleet: Fleet, declared: Mapping[str, PoolDriver | None]) -> list[GpuNode]:
    nodes = (fleet.gpu_node(name) for name, driver in declared.items() if driver)
    return [node for node in nodes if destination(node, declared[node.name])]


def unsettled_owners(fleet: Fleet, operator: Operator, mislabelled: Collection[str]) -> Iterator[Finding]:
    """Yield an error for each reason why the operator must not be made to choose the nodes' owners just now.

    Any write to an object, and any move, makes it choose anew for every node.
    """
    overlapping, drifting = {}, {}
    for node in (node for node in fleet.nodes.values() if node.labels.get(PRESENT) == "true"):
        candidates = [*foreign_objects(operator), *(() if node.name in mislabelled else our_objects(operator))]
        names, owner = [driver.name for driver in candidates if selects(driver, node)], node.labels.get(DRIVER_OWNER)
        if len(names) > 1:
            overlapping[node.name] = names
        elif names and owner not in (None, names[0]) and fleet.gpu_node(node.name).has_ready_driver_pod:
            drifting[node.name] = names[0]
    if overlapping:
        names = sorted({name for own in overlapping.values() for name in own})
        message = f"They all select {listed(overlapping)}, so the operator gives no node a new driver."
        remedy = f"Make their selectors disjoint: kubectl edit nvidiadriver {names[0]}"
        yield Finding(OVERLAP, Severity.ERROR, f"NVIDIADriver {listed(names)}", message, remedy)
    if drifting:
        message = f"It selects {listed(drifting)}, which another object still owns. Our change would make the operator "
        message += "notice that, and replace their driver pods at once."
        remedy = f"Drain each node, run `kubectl label node {next(iter(drifting))} {DRIVER_OWNER}-`, and uncordon it."
        yield Finding(
            OVERLAP, Severity.ERROR, f"NVIDIADriver {listed(sorted(set(drifting.values())))}", message, remedy
        )
    pods = [pod for own in fleet.pods.values() for pod in own if is_operator_pod(pod.labels)]
    if operator.revisions and not any(pod.ready for pod in pods):
        message = "The operator has no Ready pod, so a node that left its NVIDIADriver would get no driver."
        remedy = f"See why: kubectl describe pods --namespace {operator.namespace} --selector app=gpu-operator"
        yield Finding(UNAVAILABLE, Severity.ERROR, "operator", message, remedy)


def restart_findings(
    request: DriverRequest, write: ObjectWrite, working: Sequence[str], fleet: Fleet, state: SharedState
) -> Iterator[Finding]:
    """Yield what stands against a write after which these working drivers have to restart.

    The task's consent is enough for the write. A pool that withholds its own then keeps its pods, as after new values.
    """
    subject, pool = f"NVIDIADriver {write.name}", write.declaration.pool
    if not (request.targets.defaults.get("allow_driver_restart") or request.option(pool, "allow_driver_restart")):
        message = f"This change restarts the working driver on {counted(len(working), 'node')} ({listed(working)})."
        remedy = "Set gpu_fleet_allow_driver_restart: true to go ahead."
        yield Finding("driver-restart-not-allowed", Severity.ERROR, subject, message, remedy)
    if paused := [finding.subject for finding in pauses(fleet, state, ())]:
        message = f"A change that restarts drivers has to wait, because work is paused on {listed(paused)}."
        yield Finding("upgrade-paused", Severity.ERROR, "operator", message, "Lift the pause.")
    if not write.changes_members:
        yield from unpinned_nodes(request.targets, fleet, working, subject)


def for_pool(finding: Finding, pool: str) -> Finding:
    """Return a finding about driver values as one about the pool's driver."""
    fields = (finding.fix_values or {}).get("driver")
    remedy = f"Add {json.dumps(fields)} to the pool's driver." if fields else finding.remedy
    return replace(finding, subject=f"pool {pool}: {finding.subject}", remedy=remedy, fix_values=None)


def undeclared(driver: Document, pool: str) -> Finding:
    message = f"It was made for the pool {pool}, which declares no driver now, so its nodes stay on it."
    remedy = "To move them back, set gpu_fleet_driver: default."
    return Finding("pool-driver-undeclared", Severity.INFO, f"NVIDIADriver {driver.name}", message, remedy)


def new_nodes(write: ObjectWrite) -> Finding:
    message = "A new node gets the default driver, and the pool's on the next run, unless it registers with our label."
    remedy = f"Set gpu_fleet_taint_at_admission: true, or put {LABEL}={write.name} in the node pool's labels."
    return Finding("pool-driver-created", Severity.INFO, f"pool {write.declaration.pool}", message, remedy)
