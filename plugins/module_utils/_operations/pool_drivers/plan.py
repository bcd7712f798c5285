"""Plans the writes to all pools' NVIDIADriver objects, and judges what they do to the fleet. Nothing is written."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from ..._cluster.context import Context
from ..._common.outcome import Change, Outcome
from ..._common.secrets import redact
from ..._config.pool_options import PoolDriver
from ..._config.targets import Selection
from ..._gpu.drivers.objects import LABEL, declaration_of, has_unheeded_label, nodes_of, our_objects, owner_of
from ..._gpu.fleet import Fleet, GpuNode
from ..._gpu.operands import Operand
from ..._gpu.operator import Operator
from ..._kube.helm.tree import differences
from ..._rollout.stored.ledger import StateStore
from ..._rollout.stored.state import Rejection
from ..driver.moves import destination
from ..driver.rollback import REJECTED
from . import conflicts, findings
from .pool import PoolPlan
from .request import DriverRequest
from .rollback import foreign_rollbacks
from .specs import ObjectWrite


@dataclass
class ObjectsPlan:
    """The writes to our NVIDIADriver objects, with the findings about them."""

    fleet: Fleet  # as it will be after the writes
    writes: list[ObjectWrite] = field(default_factory=list)
    rejections: list[Rejection] = field(default_factory=list)  # the versions that this plan rolls back
    mislabelled: list[str] = field(default_factory=list)  # nodes with our label that the operator has not acted on
    restarting: list[str] = field(default_factory=list)  # the working nodes that the writes outdate or have to move
    outcome: Outcome = field(default_factory=Outcome)

    @property
    def is_refused(self) -> bool:
        return any(finding.id != REJECTED for finding in self.outcome.errors)


def plan_objects(context: Context, request: DriverRequest, fleet: Fleet) -> ObjectsPlan:
    """Return the plan for a fleet whose operator has its new values already, or is assumed to have them."""
    plan, operator, state = ObjectsPlan(fleet), fleet.operator, cache(lambda: StateStore(context.client).read())
    names = sorted({*request.pools, *(declaration_of(driver).pool for driver in our_objects(operator))})
    if operator and request.rolls_back:
        plan.outcome.note(*foreign_rollbacks(context.reader, fleet, operator, state))
    plan.outcome.note(*findings.unmet_requirements(request, operator))
    if request.follows_values:
        plan.outcome.note(*conflicts.pending_moves(fleet))
    if not names or operator is None or plan.is_refused:
        return plan
    pools = [PoolPlan(context, request, fleet, operator, name, state) for name in names]
    plan.writes = [write for pool in pools for write in pool.writes]
    plan.rejections = [pool.rejection for pool in pools if pool.rejection]
    plan.fleet = _assuming(fleet, operator, plan.writes)
    plan.outcome.note(*(finding for pool in pools for finding in pool.findings))
    moving = _nodes_to_move(request, plan.fleet)
    if request.takes_declarations or request.follows_values or plan.writes:
        plan.mislabelled = [name for name, node in fleet.nodes.items() if has_unheeded_label(node)]
    if plan.writes or moving:
        plan.outcome.note(*conflicts.pending_moves(fleet), *conflicts.stalled_operator(fleet, operator))
        plan.outcome.note(*findings.reached_before_moving([fleet.gpu_node(name) for name in moving], operator))
    # A recovery replaces only broken pods, and a rollback needs no more consent than the version that it takes back.
    needs_consent = not (request.cures or request.is_first_install)
    for write in (write for pool in pools if needs_consent and not pool.rejection for write in pool.writes):
        if working := [node.name for node in _restarted_by(write, fleet, moving) if node.has_ready_driver_pod]:
            plan.restarting += working
            plan.outcome.note(*findings.restart_findings(request, write, working, fleet, state()))
    plan.outcome.note(*(findings.new_nodes(write) for write in plan.writes if write.live is None))
    plan.outcome.diff = list(_diff(plan))
    plan.outcome.changed = bool(plan.outcome.diff)
    plan.outcome.drop(set(request.ignore_findings) - findings.NEVER_IGNORED)
    return plan


def _nodes_to_move(request: DriverRequest, fleet: Fleet) -> dict[str, PoolDriver]:
    """Return the declared driver of each node that has to move. An object knows nothing of the run's selection."""
    if not request.takes_declarations:
        return {}
    settings = replace(request.targets, selection=Selection()).resolve(fleet.nodes)
    declared = {name: own.driver for name, own in settings.items() if own.driver}
    return {name: driver for name, driver in declared.items() if destination(fleet.gpu_node(name), driver)}


def _restarted_by(write: ObjectWrite, fleet: Fleet, moving: Mapping[str, PoolDriver]) -> list[GpuNode]:
    """Return the nodes whose driver pod the write outdates, and those that have to move because of it."""
    nodes = {node.name: node for node in nodes_of(write.name, fleet)} if write.changes_pods else {}
    for node in map(fleet.gpu_node, moving if write.changes_members else ()):
        if owner_of(node) == write.name or moving[node.name].pool == write.declaration.pool:
            nodes[node.name] = node
    return [nodes[name] for name in sorted(nodes)]


def _diff(plan: ObjectsPlan) -> Iterator[Change]:
    for write in plan.writes:
        before, after = write.sides
        old, new = (redact(side, before, after) for side in differences(before, after))
        yield Change(f"NVIDIADriver {write.name}", old, new)
    for name in plan.mislabelled:
        yield Change(f"the label {LABEL} of {name}", {LABEL: plan.fleet.nodes[name].labels[LABEL]}, {})


def _assuming(fleet: Fleet, operator: Operator, writes: Sequence[ObjectWrite]) -> Fleet:
    """Return the fleet as it will be after the writes, for the later steps of a plan."""
    if not writes:
        return fleet
    written = {write.name: write for write in writes}
    drivers = [driver for driver in operator.drivers or () if driver.name not in written]
    drivers += [write.as_document() for write in writes if write.spec is not None]
    changing = {write.name: write.spec or {} for write in writes if write.changes_pods}
    own = {ds.key: ds for ds in operator.daemonsets_of(Operand.DRIVER) if ds.controller_name in changing}
    tolerations = {name: spec.get("tolerations") or [] for name, spec in changing.items()}
    updated = {
        key: ds.with_tolerations(
            [*ds.tolerations, *(t for t in tolerations[ds.controller_name] if t not in ds.tolerations)]
        )
        for key, ds in own.items()
    }
    planned = replace(
        operator,
        drivers=drivers,
        daemonsets=[updated.get(ds.key, ds) for ds in operator.daemonsets],
        planned_templates=operator.planned_templates | {ds.name for ds in own.values()},
    )
    return replace(fleet, operator=planned, daemonsets=[updated.get(ds.key, ds) for ds in fleet.daemonsets])
