"""The findings about a pool's driver: what it needs, and whom it would disturb or miss."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..._common.outcome import Finding, Severity
from ..._common.text import counted, listed
from ..._config.pool_options import PoolDriver
from ..._config.targets import Pool, Targets
from ..._gpu.drivers.objects import LABEL, gets_operators_driver
from ..._gpu.fleet import Fleet, GpuNode
from ..._gpu.labels import DEPLOY
from ..._gpu.operator import Operator
from ..._gpu.values.checks.driver_objects import CRD
from ..._gpu.values.impact.effects import AUTO_UPGRADE
from ..._kube.helm.tree import nested
from ..._kube.objects import Document
from ..._rollout.stored.state import SharedState
from ..values.consent import paused_restart, unpinned_nodes
from .request import DriverRequest
from .specs import ObjectWrite

NOT_OURS = "nvidiadriver-not-ours"
OVERLAP = "nvidiadriver-overlap"
UNAVAILABLE = "pool-driver-unavailable"
UNDECLARED = "pool-driver-undeclared"
NEVER_IGNORED = {OVERLAP, "driver-restart-not-allowed", "upgrade-paused", "driver-rejected"}


def unmet_requirements(request: DriverRequest, operator: Operator | None) -> Iterator[Finding]:
    """Yield an error if a pool declares a driver, and the operator has no NVIDIADriver objects that we can read."""
    pools = [name for name, pool in request.pools.items() if pool.overrides["driver"].fields]
    subject = f"pool {listed(pools)}"
    if pools and (operator is None or not operator.uses_driver_objects):
        message = "A pool's driver needs the GPU Operator with NVIDIADriver objects."
        fix = nested(f"{CRD}.enabled", True)
        yield Finding(UNAVAILABLE, Severity.ERROR, subject, message, "Apply fix_values.", fix)
    elif pools and operator and operator.drivers is None:
        remedy = "Grant list, watch, create, patch and delete on nvidiadrivers.nvidia.com."
        yield Finding(UNAVAILABLE, Severity.ERROR, subject, "This identity may not list NVIDIADriver objects.", remedy)


def no_default_object(pool: str, operator: Operator) -> Finding:
    """Return the error for a pool with no default NVIDIADriver to copy its fields and take its nodes from."""
    if operator.default_driver:
        message = "The default NVIDIADriver selects its nodes itself, as before v26.7, so a pool's would overlap it."
        return Finding(UNAVAILABLE, Severity.ERROR, f"pool {pool}", message, "Upgrade the operator to v26.7 first.")
    message = "There is no default NVIDIADriver for a pool's to follow."
    fix = {"driver": {"enabled": True, "nvidiaDriverCRD": {"deployDefaultCR": True}}}
    return Finding(UNAVAILABLE, Severity.ERROR, f"pool {pool}", message, "Apply fix_values.", fix)


def without_operators_driver(declared: PoolDriver, members: Sequence[GpuNode]) -> Iterator[Finding]:
    """Yield a warning about the members whose driver is on the host, or that pass their GPUs to virtual machines."""
    labelled = (node.node for node in members if any(label.startswith(DEPLOY) for label in node.labels))
    if declared.fields and (names := [node.name for node in labelled if not gets_operators_driver(node)]):
        message = f"The operator runs no driver on {listed(names)}, so the pool's does not reach them."
        remedy = "Leave those nodes out of the pool."
        yield Finding("pool-driver-unused", Severity.WARNING, f"pool {declared.pool}", message, remedy)


def reached_before_moving(moving: Sequence[GpuNode], operator: Operator) -> Iterator[Finding]:
    """Yield a finding if new values outdate the driver pods of nodes that have yet to move to their pool's object."""
    outdated = [
        node
        for node in moving
        if node.has_ready_driver_pod and node.driver_daemonset and not node.has_own_driver_object
        if node.driver_daemonset.name in operator.planned_templates
    ]
    if not outdated:
        return
    message = f"The new values also reach {listed(node.name for node in outdated)}, which have yet to move to their "
    message += "pool's driver. Each gets the fleet's new driver "
    remedy = "let the pool move first, and change the values in a later run."
    if operator.upgrades_drivers:
        message += "as soon as NVIDIA's upgrade controller takes it."
        fix = nested(AUTO_UPGRADE, False)
        yield Finding("driver-not-pinned", Severity.ERROR, "pools", message, f"Apply fix_values, or {remedy}", fix)
    else:
        message += "if its driver pod restarts first."
        yield Finding("driver-not-pinned", Severity.WARNING, "pools", message, f"To rule that out, {remedy}")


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
    yield from paused_restart(fleet, state, ())
    if not write.changes_members:
        yield from unpinned_nodes(request.targets, fleet, working, subject)


def for_pool(finding: Finding, pool: str) -> Finding:
    """Return a finding about driver values as one about the pool's driver."""
    fields = (finding.fix_values or {}).get("driver")
    remedy = f"Add {json.dumps(fields)} to the pool's driver." if fields else finding.remedy
    return replace(finding, subject=f"pool {pool}: {finding.subject}", remedy=remedy, fix_values=None)


def cured(driver: Document, paths: Sequence[str]) -> Finding:
    message = f"The cure sets {listed(paths)}. Working drivers are outdated, not restarted."
    remedy = "If the pool's driver sets these fields, raise them there too."
    return Finding("driver-cured", Severity.INFO, f"NVIDIADriver {driver.name}", message, remedy)


def undeclared(driver: Document, pool: str, nodes: Sequence[GpuNode]) -> Finding:
    kept = f"so {listed(node.name for node in nodes)} stay on it" if nodes else "and it has no nodes"
    message = f"It was made for the pool {pool}, which declares no driver now, {kept}."
    remedy = "To take its nodes back and delete it, set gpu_fleet_driver: default."
    return Finding(UNDECLARED, Severity.INFO, f"NVIDIADriver {driver.name}", message, remedy)


def former_members(pool: Pool, owned: Sequence[GpuNode], targets: Targets) -> Iterator[Finding]:
    """Yield a warning about the nodes that have left the pool, and for which no other driver is declared."""
    outside = {
        n.name: n.node for n in owned if not (pool.selection.covers(n.node) or pool.selection.is_undecided(n.node))
    }
    settings = targets.resolve(outside, are_all=False)
    if staying := [name for name, own in settings.items() if own.driver is None]:
        message = f"{listed(staying)} left the pool, but stay on its driver and do not get the fleet's."
        remedy = "To move them back, set gpu_fleet_driver: default."
        yield Finding(UNDECLARED, Severity.WARNING, f"pool {pool.name}", message, remedy)


def new_nodes(write: ObjectWrite) -> Finding:
    message = "A new node gets the default driver, and the pool's on the next run, unless it registers with our label."
    remedy = f"Set gpu_fleet_taint_at_admission: true, or put {LABEL}={write.name} in the node pool's labels."
    return Finding("pool-driver-created", Severity.INFO, f"pool {write.declaration.pool}", message, remedy)
