"""gpu_fleet_plan: predicts each step of a converge from one snapshot, and names the step to run next."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..._cluster.context import Context
from ..._cluster.settling import read_after_propagation, settle
from ..._cluster.snapshot import read_cluster_id, read_fleet
from ..._common.codes import Code
from ..._common.errors import located
from ..._common.outcome import OK, Finding, Outcome, Severity
from ..._common.text import listed
from ..._common.times import parse_duration
from ..._config.approval import DEADLOCKS, TAINTS, plan_refused
from ..._config.steps import ROLLOUT_STEPS, Step, is_recovery, next_step, parse_steps
from ..._config.targets import Targets
from ..._gpu.fleet import Fleet
from ..._gpu.health.verdict import as_warning
from ..._gpu.labels import has_gpu
from ..._gpu.placement.tolerations import operator_tolerates
from ..._gpu.values.additions.control_pods import operator_not_tolerating
from ..._gpu.values.propagation import lag_findings
from ..._rollout import engine
from ..._rollout.goals import DRIVER, HARDWARE
from ..._rollout.planning.predict import PredictedVisit
from ..._rollout.stored.ledger import StateStore
from ..driver import stuck_pods
from ..driver.cures import needed_fixes
from ..hardware.findings import examine_each
from ..mig.work import check_requests
from ..pool_drivers.conflicts import pending_moves
from ..pool_drivers.plan import plan_objects
from ..pool_drivers.request import DriverRequest
from ..sharing.checks import check_sharing
from ..taints import admission, daemonset_tolerations
from ..taints import prediction as taint_prediction
from ..taints.tolerated import Tolerated
from ..values.draft import Draft
from ..values.plan import VALUES_SUBJECT
from ..values.request import Request
from ..values.verdict import plan_values
from . import ticket
from .fleet_info import holds, pauses
from .node_rollout import NodeRollout, Scope, StepsPrediction, quarantining
from .saved_plan import PlanRecord
from .status import rollouts_under_way


def run(context: Context, params: Mapping[str, Any]) -> None:
    targets, limits, done = Targets.parse(params), stuck_pods.Limits.parse(params), params["done"] or []
    request = Request.parse(params, targets)
    with located("settle_timeout"):
        patience = parse_duration(params["settle_timeout"])
    steps = parse_steps(params)
    if done and done[-1] in (Step.OPERATOR, Step.REPAIRS):  # the rollouts wait for their own nodes
        settle(context, None if steps == [Step.OPERATOR] else targets.selection.covers, patience)
    concerns_drivers = Step.OPERATOR in steps or Step.DRIVER in steps
    fleet = read_after_propagation(context, patience) if concerns_drivers else read_fleet(context)
    planner = Planner(context, targets, targets.marking_members(fleet), params["started_at"])
    planner.plan_quarantines(limits)
    if is_recovery(params):
        planner.plan_recovery(request, limits, done)
    else:
        _plan_steps(planner, params, request, limits, fleet)
    planner.conclude(done)
    if params.get("plan_out") and not context.outcome.returns["refused"]:
        objects = (change.subject for change in context.outcome.diff if not change.is_of_node)
        saved = planner.record.as_document(params, fleet, read_cluster_id(context.client), objects)
        context.outcome.returns["saved_plan"] = saved


def _plan_steps(
    planner: Planner, params: Mapping[str, Any], request: Request, limits: stuck_pods.Limits, fleet: Fleet
) -> None:
    steps = parse_steps(params)
    planner.plan_operator(request, has_upgraded=Step.OPERATOR in (params["done"] or ()))
    if Step.OPERATOR in steps or Step.DRIVER in steps:
        planner.note_lagging_drivers(fleet, request.ignore_findings)
    if Step.TOLERATIONS in steps and request.tolerated:
        planner.plan_tolerations(request.tolerated, params["daemonsets"])
    if Step.TAINTS in steps:
        planner.plan_taints(params["taint_at_admission"])
    if Step.REPAIRS in steps:
        planner.plan_repairs(limits)
    if any(step in steps for step in ROLLOUT_STEPS):
        planner.plan_rollout(steps, limits)
    else:
        planner.note_gpu_faults()


class Planner:
    """Predicts each step with that step's own code, on the fleet as the earlier steps would leave it."""

    def __init__(self, context: Context, targets: Targets, fleet: Fleet, started: float | None) -> None:
        self._context, self._targets, self._fleet, self._outcome = context, targets, fleet, context.outcome
        self._started = started or fleet.now
        self._settings = targets.resolve(fleet.nodes)
        self._state = StateStore(context.client).read()
        self._with_work: list[Step] = []
        self._predictions: list[Outcome] = []
        self._rollout_steps: list[Step] = []
        self._losing_drivers: frozenset[str] = frozenset()  # in an outage, so no rollout is predicted for them
        self._refused = bool(self._outcome.errors)
        self._awaits_commit = self._revises_values = self._only_broken = self._quarantines = False
        self.record = PlanRecord(self._settings)
        self._visits: list[PredictedVisit] = []
        self._outcome.nodes.update(dict.fromkeys(self._settings, OK))
        self._outcome.note(
            *targets.gaps(fleet.nodes), *pauses(fleet, self._state, self._settings), *holds(fleet, self._settings)
        )
        self._outcome.note(*rollouts_under_way(fleet, self._state))

    def plan_quarantines(self, limits: stuck_pods.Limits) -> None:
        """Plan the quarantines, whichever steps are asked for: any of them may hide a fault's signs."""
        rollout = quarantining(self._context, self._fleet, self._settings, limits.deletions)
        if not rollout.faulty:
            return
        prediction = engine.predict(self._context, rollout, self._fleet, self._state)
        self._predictions.append(prediction.outcome)
        self._quarantines = bool(prediction.quarantined)
        self._fleet = replace(self._fleet, nodes={**self._fleet.nodes, **prediction.quarantined})
        for name in prediction.quarantined:
            self.record.add_work(name, HARDWARE, name)

    def plan_operator(self, request: Request, has_upgraded: bool) -> None:
        """Plan the operator's values and the pools' NVIDIADrivers. Helm's release is read only if it may change."""
        fleet = self._fleet
        tolerated = not fleet.operator or operator_tolerates(fleet.operator, request.taints(fleet))
        if tolerated and not request.declares_operator and not (fleet.operator and request.concerns_operator):
            self._warn_of_shut_out_operator(request)
            self._plan_pool_drivers(request.drivers)
            return
        plan = plan_values(Draft(self._context, request, fleet, will_apply=True), has_upgraded)
        self._awaits_commit = plan.awaits_commit
        self._refused |= plan.is_refused
        self._revises_values = request.cures or bool(plan.draft.rollback and plan.draft.rollback.is_new)
        self._add(Step.OPERATOR, plan.outcome)
        if plan.applies:
            self._outcome.returns["changed_values"] = plan.impact.changed
            self.record.values = plan.digest
            self.record.add_evictions(plan.pods_ended_by_operator)
            self._fleet, self._losing_drivers = plan.fleet, frozenset(plan.impact.losing_drivers)
        else:
            self._warn_of_shut_out_operator(request)
        self._plan_pool_drivers(plan.driver_request)
        if plan.applies and fleet.operator is None:
            message = "Which nodes have GPUs, and what their drivers and MIG need, is known only once it runs."
            remedy = "A real run plans again then. A saved plan covers only the install, so save another afterwards."
            self._outcome.note(Finding("not-known-yet", Severity.INFO, "operator", message, remedy))

    def note_lagging_drivers(self, live: Fleet, ignored: Sequence[str]) -> None:
        """Report driver settings that have not reached the nodes. They stop no other work; new values may help."""
        for finding in (finding for finding in lag_findings(live) if finding.id not in ignored):
            self._outcome.note(replace(finding, severity=Severity.WARNING) if self._with_work else finding)

    def plan_recovery(self, request: Request, limits: stuck_pods.Limits, done: list[str]) -> None:
        """Plan a recovery. Deadlocks come first, since they hide whatever else is wrong with a node."""
        self._only_broken = True
        self.plan_repairs(limits)
        if not self._with_work or Step.REPAIRS in done or self._context.check_mode:
            # Otherwise the release stays unread, and a recovery needs no right to its Secrets.
            nodes = map(self._fleet.gpu_node, self._settings)
            if Step.OPERATOR in done or needed_fixes(self._context.reader, nodes):
                self.plan_operator(request, has_upgraded=Step.OPERATOR in done)
            self.plan_rollout([Step.DRIVER], limits)

    def plan_tolerations(self, tolerated: Tolerated, named: list[str] | None) -> None:
        fleet, taints = self._fleet, tolerated.taints(self._fleet)
        prediction, lacking = daemonset_tolerations.predict(fleet, daemonset_tolerations.choose(fleet, named), taints)
        self._outcome.note(*tolerated.findings(fleet))
        self._awaits_commit |= any(finding.id == "change-to-commit" for finding in prediction.errors)
        self._add_unless_refused(Step.TOLERATIONS, prediction)
        if not prediction.errors and not self._unapproved(prediction):
            self._fleet = daemonset_tolerations.assuming(fleet, lacking, taints)

    def plan_taints(self, at_admission: bool | None) -> None:
        prediction = taint_prediction.predict(self._context, self._fleet, self._settings)
        for name, result in prediction.nodes.items():
            if result.has_changes or result.code in (Code.LABELS_AWAITED, Code.TOLERATION_AWAITED):
                self.record.add_work(name, TAINTS)
            if any(reason.code in (Code.PODS_EVICTED, Code.TOLERATION_AWAITED) for reason in result.reasons):
                node = self._fleet.nodes[name]
                self.record.add_evictions(
                    taint_prediction.declared_evictions(self._context, node, self._settings[name])
                )
        prediction.absorb(admission.predict(self._context.client, self._fleet, self._targets, at_admission)[0])
        self._add_unless_refused(Step.TAINTS, prediction)

    def plan_repairs(self, limits: stuck_pods.Limits) -> None:
        repairs = stuck_pods.StuckPodDeleter(self._context, self._state, limits).predict(self._fleet, self._settings)
        self._add(Step.REPAIRS, repairs.outcome)
        self._fleet = replace(self._fleet, planned_repairs=frozenset({*repairs.to_delete, *repairs.resumed}))
        for name in self._fleet.planned_repairs:
            self.record.add_work(name, DEADLOCKS)
        limits.deletions.used += sum(map(len, repairs.to_delete.values()))

    def plan_rollout(self, steps: Sequence[Step], limits: stuck_pods.Limits) -> None:
        """Predict the drivers, the MIG layouts and the sharing together, since a node gets them in one visit."""
        whole = Scope.of(self._settings, steps)
        checks = {
            Step.MIG: check_requests(self._fleet, whole.layouts),
            Step.SHARING: check_sharing(self._fleet, whole.sharing, whole.layouts),
        }
        for step, checked in checks.items():
            self._add_unless_refused(step, checked)
        refused = [step for step, checked in checks.items() if checked.errors]
        self._rollout_steps = [step for step in ROLLOUT_STEPS if step in steps and step not in refused]
        scope = Scope.of(self._settings, self._rollout_steps, self._only_broken)
        scope = replace(scope, drivers={n: own for n, own in scope.drivers.items() if n not in self._losing_drivers})
        prediction = NodeRollout(self._context, self._fleet, scope, self._started, limits.deletions).predict(
            self._state
        )
        self._predictions.append(prediction.outcome)
        self._with_work += prediction.with_work
        self._record_rollout(prediction)
        if Step.DRIVER in prediction.with_work:
            self._outcome.note(*(pending := list(pending_moves(self._fleet))))
            self._refused |= bool(pending)

    def note_gpu_faults(self) -> None:
        """Report the GPU faults in a plan that has no rollout to report them."""
        for examined in examine_each(self._context.reader, self._fleet, self._settings).values():
            self._outcome.note(*map(as_warning, examined.findings))

    def _record_rollout(self, prediction: StepsPrediction) -> None:
        self._visits = prediction.visits
        for candidate in (visit.candidate for visit in prediction.visits):
            self.record.add_evictions(ticket.evicted_pods(candidate))
            for goal in candidate.plan.goals:
                self.record.add_work(candidate.name, goal.kind, goal.target)
        for name, result in prediction.outcome.nodes.items():
            if any(reason.code is Code.QUARANTINED for reason in result.reasons):
                self.record.add_work(name, HARDWARE, name)
            elif name in prediction.by_operator:
                self.record.add_work(name, DRIVER)

    def conclude(self, done: list[str]) -> None:
        """Put the predictions into the outcome, with the next step to run after those that are `done`."""
        for prediction in self._predictions:  # after a refusal, no node may be said to get its change
            self._outcome.absorb(
                replace(prediction.as_refused(), diff=prediction.diff) if self._refused else prediction
            )
        with_work = [Step.QUARANTINE] * self._quarantines + self._with_work
        upcoming = None if self._refused else next_step(with_work, done, self._revises_values)
        together: Sequence[Step | None] = [upcoming]
        if upcoming is not None and upcoming in self._rollout_steps:
            together = self._rollout_steps[self._rollout_steps.index(upcoming) :]
        if upcoming is Step.QUARANTINE:  # the rollouts' module carries it out, when it is given no other step
            upcoming = Step.DRIVER
        self._outcome.changed = self._context.check_mode and self._outcome.changed
        self._outcome.provisional = upcoming is not None and not self._context.check_mode
        self._outcome.returns.update(
            steps=[step.value for step in with_work],
            next_step=upcoming.value if upcoming else None,
            next_steps=[step.value for step in together if step],
            refused=self._refused,
            started_at=self._started,
            only_broken=self._only_broken,
        )
        if self._context.check_mode and not self._refused and (batches := ticket.batches_of(self._visits)):
            estimate = ticket.estimate(batches, sum(map(has_gpu, self._fleet.nodes.values())))
            self._outcome.returns.update(batches=list(map(ticket.describe_batch, batches)), estimate=estimate)

    def _plan_pool_drivers(self, request: DriverRequest) -> None:
        objects = plan_objects(self._context, request, self._fleet)
        if objects.is_refused:
            self._add_unless_refused(Step.OPERATOR, objects.outcome)
            return
        self._add(Step.OPERATOR, objects.outcome)
        self._fleet = objects.fleet
        self._revises_values |= bool(objects.rejections)

    def _warn_of_shut_out_operator(self, request: Request) -> None:
        if request.tolerated and request.tolerated.declared:
            self._outcome.note(*operator_not_tolerating(self._fleet, request.tolerated.by_node(self._fleet)))

    def _add_unless_refused(self, step: Step, prediction: Outcome) -> None:
        """Add a prediction. Its errors stop the whole run, or only this step if a pending commit explains them."""
        self._refused |= bool(prediction.errors) and not self._awaits_commit
        self._add(step, prediction.as_refused() if prediction.errors else prediction)

    def _add(self, step: Step, prediction: Outcome) -> None:
        if unapproved := self._unapproved(prediction):
            # The later steps rest on the operator's objects, but not on tolerations or on the admission policy.
            self._refused |= step is Step.OPERATOR
            finding = plan_refused(f"The saved plan does not include the change to {listed(unapproved)}.")
            self._outcome.note(finding if step is Step.OPERATOR else as_warning(finding))
            prediction = prediction.as_refused()
        self._predictions.append(prediction)
        if prediction.changed and step not in self._with_work:
            self._with_work.append(step)

    def _unapproved(self, prediction: Outcome) -> list[str]:
        """Return the objects that a step would change beyond the saved plan. The values have a check of their own.

        An NVIDIADriver is deleted only once its nodes have left it, as a result of the approved rollout.
        """
        if (approval := self._targets.approval) is None:
            return []
        changes = (each for each in prediction.diff if each.after or not each.subject.startswith("NVIDIADriver "))
        return sorted({each.subject for each in changes if not each.is_of_node} - approval.objects - {VALUES_SUBJECT})
