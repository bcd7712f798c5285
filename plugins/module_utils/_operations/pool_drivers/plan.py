"""Works out the NVIDIADriver that each pool should have, and the writes that give it. Nothing is written here."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from ..._cluster.context import Context
from ..._cluster.snapshot import read_limits
from ..._common.outcome import Change, Finding, Outcome, Severity
from ..._common.secrets import redact
from ..._common.text import listed
from ..._config.pool_options import PoolDriver
from ..._config.targets import Selection
from ..._gpu.fleet import Fleet, GpuNode, Operator
from ..._gpu.labels import DRIVER_OWNER
from ..._gpu.operands import Operand
from ..._gpu.pool_drivers import LABEL, Declaration, declaration_of, fallback_object, our_objects, owner_of, spec_of
from ..._gpu.values.checks.driver import driver_findings
from ..._gpu.values.tree import changed_paths, differences, lookup, merge
from ..._kube.objects import Document, Json
from ..._rollout.ledger import StateStore
from ..._rollout.state import Rejection, SharedState
from ..driver.cures import FORESEEN, needed_fixes
from ..driver.rollback import REJECTED, working_version
from . import refusals
from .request import DriverRequest
from .rollback import foreign_rollbacks, held_back, rolled_back
from .specs import ObjectWrite, kept_cures, name_for, spec_for, with_tolerations_of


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
    return _Planner(context, request, fleet).plan()


class _Planner:
    def __init__(self, context: Context, request: DriverRequest, fleet: Fleet) -> None:
        self._context, self._request, self._fleet = context, request, fleet
        self._plan = ObjectsPlan(fleet)
        self._ours = {driver.name: (driver, declaration_of(driver)) for driver in our_objects(fleet.operator)}

    def plan(self) -> ObjectsPlan:
        plan, request, fleet, operator = self._plan, self._request, self._fleet, self._fleet.operator
        if operator and request.rolls_back:
            plan.outcome.note(*foreign_rollbacks(self._context.reader, fleet, operator, lambda: self._state))
        if not request.pools and not self._ours:
            return plan
        plan.outcome.note(*refusals.unmet_requirements(request, operator))
        if operator is None or plan.is_refused or not (fallback := fallback_object(operator)):
            return plan
        for pool in sorted({*request.pools, *(own.pool for _, own in self._ours.values())}):
            plan.writes += (write for write in self._writes_for(pool, operator, fallback) if write.is_needed)
        plan.fleet = _assuming(fleet, operator, plan.writes)
        if request.takes_declarations or plan.writes:
            self._check_for_side_effects(operator)
        self._describe()
        return plan

    @cached_property
    def _state(self) -> SharedState:
        return StateStore(self._context.client).read()

    @cached_property
    def _declared(self) -> dict[str, PoolDriver | None]:
        """Return each node's declared driver. An object reaches all its nodes, so the run's selection is left out."""
        settings = replace(self._request.targets, selection=Selection()).resolve(self._fleet.nodes)
        return {name: own.driver for name, own in settings.items()}

    def _members(self, pool: str) -> list[GpuNode]:
        selection = self._request.pools[pool].selection if pool in self._request.pools else Selection(frozenset())
        return [self._fleet.gpu_node(name) for name in self._declared if selection.covers(self._fleet.nodes[name])]

    def _nodes_of(self, name: str) -> list[GpuNode]:
        nodes = self._fleet.nodes.values()
        return [self._fleet.gpu_node(node.name) for node in nodes if node.labels.get(DRIVER_OWNER) == name]

    def _writes_for(self, pool: str, operator: Operator, fallback: Document) -> Iterator[ObjectWrite]:
        """Yield the pool's current object, and then each of its earlier ones as retired."""
        objects = [(driver, own) for driver, own in self._ours.values() if own.pool == pool]
        live, stored = next(((driver, own) for driver, own in objects if own.fields), (None, Declaration(pool)))
        wanted, name = self._declaration(stored, live, operator), None
        if wanted.fields:
            write = self._current(wanted, live, fallback)
            name = write.name
            yield write
        for driver in (driver for driver, _ in objects if driver.name != name):
            is_empty = not any(
                driver.name in map(node.labels.get, (DRIVER_OWNER, LABEL)) for node in self._fleet.nodes.values()
            )
            yield ObjectWrite(driver.name, driver, None if is_empty else spec_of(driver), Declaration(pool))

    def _declaration(self, stored: Declaration, live: Document | None, operator: Operator) -> Declaration:
        """Return what the pool's object is to be made from: the declared fields, unless their version has failed."""
        pool, outcome, request = stored.pool, self._plan.outcome, self._request
        declared, members = request.declared_for(pool), self._members(pool)
        if declared is None:
            outcome.note(*([refusals.undeclared(live, pool)] if live and request.takes_declarations else ()))
            return stored
        outcome.note(*refusals.without_operators_driver(declared, members))
        if pool in request.pools:
            is_served, findings = refusals.foreign_owners(request.pools[pool], members, operator)
            outcome.note(*findings)
            if is_served or findings:
                return stored if findings else Declaration(pool)
        if declared.fields is None:
            return Declaration(pool)
        version, nodes = declared.fields["version"], self._nodes_of(live.name) if live else []
        if stored.fields and stored.fields["version"] == version:
            concerned = list({node.name: node for node in (*members, *nodes)}.values())
            if request.rolls_back and (
                rollback := rolled_back(stored, self._context.reader, concerned, self._fleet, self._state)
            ):
                self._plan.rejections.append(rollback.rejection)
                outcome.note(rollback.finding)
                return Declaration(pool, stored.earlier, cures=stored.cures)
            earlier = stored.earlier
        elif rollback := held_back(pool, version, request, self._state):
            outcome.note(rollback.finding)
            return stored
        else:
            has_worked = stored.fields and stored.fields["version"] in map(working_version, nodes)
            earlier = stored.fields if has_worked else stored.earlier
        return Declaration(pool, declared.fields, earlier, kept_cures(stored.cures, declared.fields))

    def _current(self, wanted: Declaration, live: Document | None, fallback: Document) -> ObjectWrite:
        request, pool = self._request, wanted.pool
        if live and request.cures:
            wanted = replace(wanted, cures=merge(wanted.cures or {}, self._cure(live)) or None)
        if live and not (request.declared_for(pool) or request.follows_values):
            spec = merge(spec_of(live), wanted.cures or {})
            return ObjectWrite(
                live.name, live, with_tolerations_of(fallback, spec) if request.follows_tolerations else spec, wanted
            )
        name = name_for(wanted, fallback)
        if name not in self._ours and self._fleet.operator and (taken := self._fleet.operator.driver_named(name)):
            self._plan.outcome.note(refusals.name_taken(taken, pool))
        write = ObjectWrite(
            name, self._ours[name][0] if name in self._ours else None, spec_for(name, wanted, fallback), wanted
        )
        if write.changes_pods and request.declared_for(pool) and not self._plan.rejections:
            findings = self._review(write.spec or {}, self._members(pool))
            self._plan.outcome.note(*(refusals.for_pool(finding, pool) for finding in findings))
        return write

    def _review(self, spec: Json, nodes: Sequence[GpuNode]) -> list[Finding]:
        """Return what the checks of the operator's driver values find in an object's spec."""
        operator, request = self._fleet.operator, self._request
        if operator is None:
            return []
        values = {"driver": {**spec, "nvidiaDriverCRD": {"enabled": True}}, "mig": {"strategy": operator.mig_strategy}}
        own = replace(self._fleet, nodes={node.name: node.node for node in nodes})
        found = driver_findings(
            values, own, read_limits(self._context.client, operator.namespace), request.cuda_version
        )
        return [finding for finding in found if finding.id not in request.ignore_findings]

    def _cure(self, live: Document) -> Json:
        """Return the fields that cure the object's broken drivers, and the faults that the checks see coming next."""
        selected = self._request.targets.resolve(self._fleet.nodes)
        nodes = [node for node in self._nodes_of(live.name) if node.name in selected]
        if not (seen := needed_fixes(self._context.reader, nodes)):
            return {}
        foreseen = [
            finding.fix_values or {} for finding in self._review(spec_of(live), nodes) if finding.id in FORESEEN
        ]
        cure: Json = lookup(merge(*seen, *foreseen), "driver") or {}
        if paths := changed_paths(spec_of(live), merge(spec_of(live), cure)):
            message = f"The cure sets {listed(paths)}. Working drivers are outdated, not restarted."
            remedy = "If the pool's driver sets these fields, raise them there too."
            self._plan.outcome.note(
                Finding("driver-cured", Severity.INFO, f"NVIDIADriver {live.name}", message, remedy)
            )
        return cure

    def _check_for_side_effects(self, operator: Operator) -> None:
        """Refuse writes that lack consent, and work that would make the operator move other nodes at once."""
        plan, request = self._plan, self._request
        plan.mislabelled = [
            name
            for name, node in self._fleet.nodes.items()
            if node.labels.get(LABEL) not in (None, node.labels.get(DRIVER_OWNER, node.labels.get(LABEL)))
        ]
        moving = refusals.nodes_to_move(plan.fleet, self._declared) if request.takes_declarations else []
        if plan.writes or moving:
            plan.outcome.note(*refusals.unsettled_owners(self._fleet, operator, plan.mislabelled))
        for write in plan.writes if not (request.cures or request.is_first_install) else ():
            nodes = self._nodes_of(write.name) if write.changes_pods else []
            nodes += [node for node in moving if write.changes_members and self._concerns(write, node)]
            working = sorted({node.name for node in nodes if node.has_ready_driver_pod})
            plan.restarting += working
            if working and not plan.rejections:
                plan.outcome.note(*refusals.restart_findings(request, write, working, self._fleet, self._state))

    def _concerns(self, write: ObjectWrite, node: GpuNode) -> bool:
        """Return whether a node that has to move does so because of this write."""
        declared = self._declared.get(node.name)
        return owner_of(node) == write.name or (declared is not None and declared.pool == write.declaration.pool)

    def _describe(self) -> None:
        plan = self._plan
        for write in plan.writes:
            before, after = write.sides
            old, new = (redact(side, before, after) for side in differences(before, after))
            plan.outcome.diff.append(Change(f"NVIDIADriver {write.name}", old, new))
            if write.live is None:
                plan.outcome.note(refusals.new_nodes(write))
        plan.outcome.diff += [
            Change(f"the label {LABEL} of {name}", {LABEL: self._fleet.nodes[name].labels[LABEL]}, {})
            for name in plan.mislabelled
        ]
        plan.outcome.changed = bool(plan.writes or plan.mislabelled)
        plan.outcome.drop(set(self._request.ignore_findings) - refusals.NEVER_IGNORED)


def _assuming(fleet: Fleet, operator: Operator, writes: Sequence[ObjectWrite]) -> Fleet:
    """Return the fleet as it will be after the writes, for the later steps of a plan."""
    if not writes:
        return fleet
    written = {write.name: write for write in writes}
    drivers = [driver for driver in operator.drivers or () if driver.name not in written]
    drivers += [write.as_document() for write in writes if write.spec is not None]
    changing = {write.name: write.spec or {} for write in writes if write.changes_pods}
    own = {ds.key: ds for ds in operator.daemonsets_of(Operand.DRIVER) if ds.controller_name in changing}
    updated = {
        key: ds.with_tolerations([*ds.tolerations, *changing[ds.controller_name].get("tolerations", ())])
        for key, ds in own.items()
    }
    planned = replace(
        operator,
        drivers=drivers,
        daemonsets=[updated.get(ds.key, ds) for ds in operator.daemonsets],
        planned_templates=operator.planned_templates | {ds.name for ds in own.values()},
    )
    return replace(fleet, operator=planned, daemonsets=[updated.get(ds.key, ds) for ds in fleet.daemonsets])
