"""Works out the NVIDIADriver that one pool should have, and which of its earlier ones are to go."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Callable

from ..._cluster.context import Context
from ..._cluster.snapshot import read_limits
from ..._common.outcome import Finding
from ..._config.pool_options import PoolDriver
from ..._gpu.drivers.objects import LABEL, Declaration, declaration_of, fallback_object, nodes_of, our_objects, spec_of
from ..._gpu.drivers.upgrades import has_outdated_pod
from ..._gpu.fleet import Fleet, GpuNode
from ..._gpu.labels import DRIVER_OWNER
from ..._gpu.operator import Operator
from ..._gpu.values.checks.dra import too_old_for_dra
from ..._gpu.values.checks.driver import driver_findings
from ..._kube.helm.tree import changed_paths, lookup, merge
from ..._kube.objects import Document, Json
from ..._rollout.stored.state import Rejection, SharedState
from ..driver.cures import FORESEEN, needed_fixes
from ..driver.rollback import version_of_ready_pod
from . import conflicts, findings
from .request import DriverRequest
from .rollback import held_back, rolled_back
from .specs import ObjectWrite, as_ours, kept_cures, name_for, spec_for, with_tolerations_of


class PoolPlan:
    """The `writes` that one pool needs, the `findings` about them, and the `rejection` if they roll a version back."""

    def __init__(
        self,
        context: Context,
        request: DriverRequest,
        fleet: Fleet,
        operator: Operator,
        name: str,
        state: Callable[[], SharedState],
    ) -> None:
        self._context, self._request, self._fleet, self._operator = context, request, fleet, operator
        self._name, self._state = name, state
        self._objects = {each.name: each for each in our_objects(operator) if declaration_of(each).pool == name}
        self._live = next((each for each in self._objects.values() if declaration_of(each).fields), None)
        self._stored = declaration_of(self._live) if self._live else Declaration(name)
        self.findings: list[Finding] = []
        self.rejection: Rejection | None = None
        self.writes = [write for write in self._wanted_objects() if write.is_needed]

    @cached_property
    def _declared(self) -> PoolDriver | None:
        """Return the pool's declared driver, unless the run is only for nodes outside the pool."""
        selection = self._request.targets.selection
        is_selected = not selection.is_given or any(
            selection.covers(n.node) for n in (*self._members, *self._owned_nodes)
        )
        return self._request.declared_for(self._name) if is_selected else None

    @cached_property
    def _members(self) -> list[GpuNode]:
        pool = self._request.pools.get(self._name)
        return [self._fleet.gpu_node(n.name) for n in self._fleet.nodes.values() if pool and pool.selection.covers(n)]

    @cached_property
    def _owned_nodes(self) -> list[GpuNode]:
        return nodes_of(self._live.name, self._fleet) if self._live else []

    def _wanted_objects(self) -> list[ObjectWrite]:
        """Return the pool's current object, and each of its earlier ones as retired or deleted."""
        wanted, fallback = self._declaration(), fallback_object(self._operator)
        if fallback is None:  # then there is nothing to follow, and nowhere for a node to go back to
            if wanted.fields and self._declared:
                self.findings.append(findings.no_default_object(self._name, self._operator))
            return []
        current = [self._current(wanted, fallback)] if wanted.fields else []
        earlier = self._objects.keys() - {write.name for write in current}
        return current + [self._retired(self._objects[name], fallback) for name in sorted(earlier)]

    def _retired(self, driver: Document, fallback: Document) -> ObjectWrite:
        """Return the object as deleted, or as kept for the nodes that have yet to leave it."""
        labels, request = (node.labels for node in self._fleet.nodes.values()), self._request
        if not any(driver.name in (own.get(DRIVER_OWNER), own.get(LABEL)) for own in labels):
            return ObjectWrite(driver.name, driver, None, Declaration(self._name))
        spec = as_ours(driver.name, spec_of(driver))
        spec = with_tolerations_of(fallback, spec) if request.follows_tolerations or request.follows_values else spec
        return ObjectWrite(driver.name, driver, spec, Declaration(self._name))

    def _declaration(self) -> Declaration:
        """Return what the pool's object is to be made from. Without fields, the pool is to have no object of ours."""
        if self._declared is None:
            if self._live and self._request.takes_declarations and self._name not in self._request.pools:
                self.findings.append(findings.undeclared(self._live, self._name, self._owned_nodes))
            return self._stored
        self.findings += findings.without_operators_driver(self._declared, self._members)
        if pool := self._request.pools.get(self._name):
            has_foreign_object, obstacles = conflicts.foreign_owners(pool, self._members, self._fleet, self._operator)
            self.findings += obstacles
            self.findings += findings.former_members(pool, self._owned_nodes, self._request.targets)
            if has_foreign_object:
                return Declaration(self._name)
        return self._unless_failed(self._declared.fields) if self._declared.fields else Declaration(self._name)

    def _unless_failed(self, fields: Json) -> Declaration:
        """Return the declaration for these fields, or the pool's earlier one if their version has failed."""
        stored, version = self._stored, fields["version"]
        wanted = replace(stored, fields=fields, cures=kept_cures(stored.cures, fields))
        if stored.fields and stored.fields["version"] == version:
            return self._rollback() or wanted
        if rollback := held_back(self._name, version, self._request, self._state()):
            self.findings.append(rollback.finding)
            return stored
        return wanted

    def _has_worked(self) -> bool:
        """Return whether some node works with the object as it is."""
        version = (self._stored.fields or {}).get("version")
        return any(version_of_ready_pod(node) == version and not has_outdated_pod(node) for node in self._owned_nodes)

    def _rollback(self) -> Declaration | None:
        if not self._request.rolls_back:
            return None
        nodes = list({node.name: node for node in (*self._members, *self._owned_nodes)}.values())
        if not (rollback := rolled_back(self._stored, self._context.reader, nodes, self._fleet, self._state())):
            return None
        self.rejection = rollback.rejection
        self.findings.append(rollback.finding)
        return Declaration(self._name, self._stored.earlier, cures=self._stored.cures)

    def _current(self, wanted: Declaration, fallback: Document) -> ObjectWrite:
        """Return the pool's current object. A task that declares no driver only adds cures and tolerations to it."""
        request, live = self._request, self._live
        if live and request.cures:
            wanted = replace(wanted, cures=merge(wanted.cures or {}, self._cure(live)) or None)
        if live and not (self._declared or request.follows_values):
            spec = merge(spec_of(live), wanted.cures or {})
            spec = with_tolerations_of(fallback, spec) if request.follows_tolerations else spec
            return ObjectWrite(live.name, live, spec, wanted)
        name = name_for(wanted, fallback)
        if name not in self._objects and (taken := self._operator.driver_named(name)):
            self.findings.append(conflicts.name_taken(taken, self._name))
        spec = spec_for(name, wanted, fallback)
        write = ObjectWrite(name, self._objects.get(name), spec, wanted)
        if not write.changes_pods or self.rejection:
            return write
        if self._declared:
            self.findings += (findings.for_pool(found, self._name) for found in self._review(spec, self._members))
        return replace(write, declaration=replace(wanted, earlier=self._stored.fields)) if self._has_worked() else write

    def _review(self, spec: Json, nodes: Sequence[GpuNode]) -> list[Finding]:
        """Return what the checks of the operator's driver values find in an object's spec."""
        driver = {**spec, "nvidiaDriverCRD": {"enabled": True}}
        values = {"driver": driver, "mig": {"strategy": self._operator.mig_strategy}}
        fleet = replace(self._fleet, nodes={node.name: node.node for node in nodes})
        limits = read_limits(self._context.client, self._operator.namespace)
        found = list(driver_findings(values, fleet, limits, self._request.cuda_version))
        found += too_old_for_dra("driver.version", str(spec.get("version"))) if self._operator.uses_dra else ()
        return [finding for finding in found if finding.id not in self._request.ignore_findings]

    def _cure(self, live: Document) -> Json:
        """Return the fields that cure the object's broken drivers, and the faults that would show next."""
        selected, spec = self._request.targets.resolve(self._fleet.nodes), spec_of(live)
        nodes = [node for node in self._owned_nodes if node.name in selected]
        if not (seen := needed_fixes(self._context.reader, nodes)):
            return {}
        foreseen = [finding.fix_values or {} for finding in self._review(spec, nodes) if finding.id in FORESEEN]
        cure: Json = lookup(merge(*seen, *foreseen), "driver") or {}
        if paths := changed_paths(spec, merge(spec, cure)):
            self.findings.append(findings.cured(live, paths))
        return cure
