"""gpu_node_rollout, gpu_driver_rollout and mig_config_apply: one rollout, with some or all of the kinds of work."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from ..._cluster.context import Context
from ..._cluster.settling import read_after_propagation
from ..._cluster.snapshot import read_fleet
from ..._common.codes import Code
from ..._common.errors import InputError
from ..._common.outcome import OK, Outcome, Status
from ..._config.settings import NodeSettings
from ..._config.steps import ROLLOUT_STEPS, Step, parse_steps
from ..._config.targets import Targets
from ..._gpu.drivers.upgrades import assuming_upgraded
from ..._gpu.fleet import Fleet
from ..._gpu.health.verdict import as_warning
from ..._gpu.values.propagation import lag_findings
from ..._kube.api.remote_command import run_command
from ..._rollout import engine
from ..._rollout.deletions import DeletionAllowance
from ..._rollout.goals import DRIVER, HARDWARE, MIG, REPAIR, SHARING
from ..._rollout.planning.predict import PredictedVisit
from ..._rollout.scheduling.rounds import reserved_nodes
from ..._rollout.stored.ledger import StateStore
from ..._rollout.stored.record import readable_record
from ..._rollout.stored.state import SharedState
from ..._rollout.work import Rollout
from ..driver.auto_upgrade_plan import AutoUpgradePlanner, with_controller
from ..driver.auto_upgrade_watch import AutoUpgradeWatcher
from ..driver.repair import RepairWork
from ..driver.work import DriverWork
from ..hardware.findings import examine_each
from ..hardware.repair import with_hardware
from ..mig.work import MigWork, awaiting_manager, check_requests
from ..pool_drivers.apply import converge_objects, delete_emptied_objects
from ..pool_drivers.request import DriverRequest
from ..sharing.checks import check_sharing
from ..sharing.work import SharingWork


def run(context: Context, params: Mapping[str, Any]) -> None:
    _run(context, params, Targets.parse(params), parse_steps(params))


def run_driver(context: Context, params: Mapping[str, Any]) -> None:
    _run(context, params, Targets.parse(params), [Step.DRIVER])


def run_mig(context: Context, params: Mapping[str, Any]) -> None:
    targets = Targets.parse({**params, "mig_config": params["config"], "mig_method": params["method"]})
    if not targets.declared("mig_config"):
        raise InputError("config: name one, here or as mig_config in a pool.")
    _run(context, params, targets, [Step.MIG])


def _run(context: Context, params: Mapping[str, Any], targets: Targets, steps: Collection[Step]) -> None:
    deletions, outcome = DeletionAllowance.parse(params), context.outcome
    writes_objects = Step.DRIVER in steps and not params.get("only_broken") and bool(targets.declared("driver"))
    fleet = read_after_propagation(context) if writes_objects else read_fleet(context)
    settings = targets.resolve(fleet.nodes)
    outcome.note(*targets.gaps(fleet.nodes))
    outcome.returns["force_deleted"] = deletions.used
    if list(steps) == [Step.QUARANTINE]:
        engine.roll(context, quarantining(context, fleet, settings, deletions), fleet)
        return
    scope = Scope.of(settings, steps, bool(params.get("only_broken")))
    outcome.absorb(checked := check_requests(fleet, scope.layouts))
    outcome.absorb(shared := check_sharing(fleet, scope.sharing, scope.layouts))
    if checked.errors or shared.errors:
        return
    drivers = DriverRequest(targets, started_at=params["started_at"])
    if writes_objects:
        if not (converged := converge_objects(context, drivers, fleet)):
            return
        fleet = converged
        outcome.note(*(() if context.check_mode else lag_findings(fleet)))
        scope = Scope.of({name: own for name, own in settings.items() if name in fleet.nodes}, steps)
    try:
        NodeRollout(context, fleet, scope, params["started_at"] or fleet.now, deletions).run()
        if writes_objects and not context.check_mode:
            delete_emptied_objects(context, drivers, fleet)
    finally:
        outcome.returns["force_deleted"] = deletions.used


def quarantining(
    context: Context, fleet: Fleet, settings: Mapping[str, NodeSettings], deletions: DeletionAllowance
) -> Rollout:
    """Return the rollout that quarantines the faulty nodes as `on_gpu_fault` says, and does nothing else."""
    reader = context.reader
    reader.learn_from(fleet)
    examined = examine_each(reader, fleet, (n for n, own in settings.items() if own.rollout.on_gpu_fault != "report"))
    faulty = {name: settings[name] for name, each in examined.items() if each.hardware.is_faulty}
    rollout = Rollout((), faulty, fleet.now, deletions, faulty=list(faulty), only_quarantines=True)
    return replace(rollout, verdict_of=lambda node: reader.examine(node)[1])


@dataclass(frozen=True)
class Scope:
    """The nodes whose driver, those whose MIG layout and those whose sharing a rollout looks after."""

    drivers: Mapping[str, NodeSettings]
    layouts: Mapping[str, NodeSettings]
    sharing: Mapping[str, NodeSettings]
    only_broken: bool = False

    @classmethod
    def of(cls, settings: Mapping[str, NodeSettings], steps: Collection[Step], only_broken: bool = False) -> Scope:
        drivers, layouts, sharing = (settings if step in steps else {} for step in ROLLOUT_STEPS)
        return cls(drivers, layouts, sharing, only_broken)

    @property
    def nodes(self) -> dict[str, NodeSettings]:
        return {**self.sharing, **self.layouts, **self.drivers}

    def declaring(self) -> Scope:
        """Return the scope without the nodes that have no layout, or no sharing, to look after."""
        layouts = {name: own for name, own in self.layouts.items() if own.mig_config}
        return replace(self, layouts=layouts, sharing={name: own for name, own in self.sharing.items() if own.sharing})

    def among(self, names: Collection[str]) -> Scope:
        parts = (self.drivers, self.layouts, self.sharing)
        drivers, layouts, sharing = ({name: own for name, own in part.items() if name in names} for part in parts)
        return Scope(drivers, layouts, sharing, self.only_broken)


@dataclass
class StepsPrediction:
    outcome: Outcome = field(default_factory=Outcome)
    with_work: list[Step] = field(default_factory=list)
    visits: list[PredictedVisit] = field(default_factory=list)
    by_operator: set[str] = field(default_factory=set)  # the nodes whose driver NVIDIA's controller would upgrade


class NodeRollout:
    """A node's driver is either ours to roll or NVIDIA's upgrade controller's, whose nodes get the rest last."""

    def __init__(
        self, context: Context, fleet: Fleet, scope: Scope, started: float, deletions: DeletionAllowance
    ) -> None:
        self._context, self._fleet, self._scope, self._started = context, fleet, scope, started
        self._deletions = deletions
        context.reader.learn_from(fleet)
        theirs = with_controller(context, fleet, scope.drivers, scope.only_broken)
        self._theirs = {name: scope.drivers[name] for name in theirs}
        self._declared = scope.declaring()
        context.reader.mig_managers.read_ahead(awaiting_manager(fleet, self._declared.layouts))
        examined = examine_each(context.reader, fleet, scope.nodes)
        self._troubled = {name: each for name, each in examined.items() if each.is_troubled}

    def predict(self, state: SharedState) -> StepsPrediction:
        ours = engine.predict(self._context, self._ours(), self._fleet, state)
        upgrades = self._watcher(state).predict(self._fleet)
        upgraded = {name for name, result in upgrades.nodes.items() if result.status is Status.CHANGED}
        nodes = {
            name: assuming_upgraded(node) if name in upgraded else node for name, node in self._fleet.nodes.items()
        }
        afterwards = replace(self._fleet, nodes=nodes, planned_repairs=self._fleet.planned_repairs | upgraded)
        layouts = engine.predict(self._context, self._after_controller(), afterwards, state)
        prediction = StepsPrediction(ours.outcome, visits=ours.visits + layouts.visits, by_operator=upgraded)
        prediction.outcome.absorb(upgrades)
        prediction.outcome.absorb(layouts.outcome)
        kinds = ours.kinds | ours.awaited_kinds | layouts.kinds | layouts.awaited_kinds
        first = next((step for step in ROLLOUT_STEPS if step in _steps_of(self._scope)), Step.DRIVER)
        steps = {{MIG: Step.MIG, SHARING: Step.SHARING, HARDWARE: first}.get(kind, Step.DRIVER) for kind in kinds}
        steps |= {Step.DRIVER} if upgrades.changed else set()
        if ours.has_chores or layouts.has_chores:
            steps |= _steps_of(self._declared) or _steps_of(self._scope)
        prediction.with_work = [step for step in ROLLOUT_STEPS if step in steps]
        self._report_hardware(prediction.outcome)
        return prediction

    def run(self) -> None:
        context, store = self._context, StateStore(self._context.client)
        if context.check_mode:
            context.outcome.absorb(self.predict(store.read()).outcome)
            return
        engine.roll(context, self._ours(), self._fleet)
        self._report_hardware(context.outcome)
        if not self._theirs:
            return
        watcher = self._watcher(store.read())
        if (upgrades := watcher.predict(self._fleet)).changed:
            watcher.follow(self._fleet)
        else:
            context.outcome.absorb(upgrades)
        if (layouts := self._after_controller()).targets or upgrades.changed:
            fleet = read_fleet(context)
            # The controller uncordons a node when it is done, also one that a person has held meanwhile.
            held = {n: own for n, own in self._theirs.items() if n in fleet.nodes and readable_record(fleet.nodes[n])}
            remaining = {name: own for name, own in layouts.targets.items() if name in fleet.nodes}
            engine.roll(context, replace(layouts, targets={**held, **remaining}), fleet)

    def _ours(self) -> Rollout:
        scope, declared, nodes = self._scope, self._declared, self._scope.nodes
        ours = self._rollout(declared.among(nodes.keys() - self._theirs.keys()))
        # A node whose driver has passed to NVIDIA's controller, or that no longer has a layout, loses its reservation.
        reserved = {name: nodes[name] for name in reserved_nodes(self._fleet) if name in nodes}
        decides = {
            REPAIR: scope.drivers.keys(),
            DRIVER: () if scope.only_broken else scope.drivers.keys(),
            MIG: scope.layouts.keys() - (self._theirs.keys() & declared.layouts.keys()),
            SHARING: scope.sharing.keys() - (self._theirs.keys() & declared.sharing.keys()),
        }
        ours, context = replace(ours, targets={**ours.targets, **reserved}, decides=decides), self._context
        return with_hardware(ours, nodes, self._troubled, context.reader.examine, partial(run_command, context.client))

    def _report_hardware(self, outcome: Outcome) -> None:
        """Note the faults that the rollout leaves. They are warnings, since a fault on one node fails no other work."""
        for name, examined in self._troubled.items():
            if all(reason.code is not Code.GPU_REPAIRED for reason in outcome.nodes.get(name, OK).reasons):
                outcome.note(*map(as_warning, examined.findings))

    def _after_controller(self) -> Rollout:
        return self._rollout(replace(self._declared.among(self._theirs), drivers={}))

    def _rollout(self, scope: Scope) -> Rollout:
        """Every kind of work takes part, also with no nodes of its own, so that it can finish what a dead run began."""
        reader, deletions = self._context.reader, self._deletions
        works = (
            RepairWork(scope.drivers, reader, deletions, scope.only_broken),
            DriverWork(scope.drivers, reader, deletions, scope.only_broken),
            MigWork(scope.layouts, reader.mig_managers),
            SharingWork(scope.sharing),
        )
        return Rollout(works, dict(sorted(scope.nodes.items())), self._started, deletions)

    def _watcher(self, state: SharedState) -> AutoUpgradeWatcher:
        planner = AutoUpgradePlanner(self._context, self._theirs, state, self._started, self._deletions)
        return AutoUpgradeWatcher(self._context, planner)


def _steps_of(scope: Scope) -> set[Step]:
    parts = (scope.drivers, scope.layouts, scope.sharing)
    return {step for step, nodes in zip(ROLLOUT_STEPS, parts) if nodes}
