"""The logic of the module gpu_operator_values: plans the operator's values, and applies or writes them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..._cluster.context import Context
from ..._cluster.settling import await_operand_restarts
from ..._cluster.snapshot import read_fleet
from ..._common.errors import FleetError, InputError
from ..._common.outcome import Finding, Outcome, Severity
from ..._config.targets import Targets
from ..._gpu.drivers.objects import our_objects
from ..._rollout.stored.ledger import StateStore
from ..pool_drivers.apply import carry_out, remove_unheeded_labels, require_permissions
from ..pool_drivers.plan import ObjectsPlan, plan_objects
from .draft import Draft
from .helm_apply import HelmApply, ReleaseChanged
from .helm_handover import hand_over
from .owner import Route
from .plan import VALUES_SUBJECT, ValuesPlan
from .policy_apply import apply_to_policy
from .request import Request
from .verdict import plan_values

MOST_PLANS = 3


def run(context: Context, params: Mapping[str, Any]) -> None:
    request, outcome = Request.parse(params, Targets.parse(params)), context.outcome
    will_apply = bool(params["apply"] or params["helm_folder"])
    if params["offline"] and will_apply:
        raise InputError("offline: values cannot be applied without a cluster; leave out apply and helm_folder.")
    if params["apply"] and params["helm_folder"]:
        raise InputError("apply: runs Helm, while helm_folder leaves Helm to a later task; give only one of them.")
    for _ in range(MOST_PLANS):
        fleet = None if params["offline"] else read_fleet(context)
        if fleet:
            request.targets.selection.require_names(fleet.nodes)
        plan = plan_values(Draft(context, request, fleet, will_apply))
        plan.gpu_pods_on(plan.impact.driver_nodes)  # the result counts them, and Helm may end them
        objects = plan_objects(context, plan.driver_request, plan.fleet) if params["apply"] else ObjectsPlan(plan.fleet)
        if objects.is_refused and not plan.awaits_commit:
            plan.outcome.note(*objects.outcome.errors)
        try:
            objects = objects if plan.is_refused else _carry_out(context, params, plan, objects)
        except ReleaseChanged:
            message = "Somebody else upgraded the release while we worked, so the values were worked out again."
            outcome.note(Finding("release-changed", Severity.WARNING, "operator", message, "See `helm history`."))
        else:
            outcome.note(*(request.tolerated.findings(fleet) if request.tolerated and fleet else ()))
            _report(outcome, plan, objects)
            return
    raise FleetError(f"Somebody else upgraded the release {MOST_PLANS} times while we worked; run again after them.")


def _carry_out(context: Context, params: Mapping[str, Any], plan: ValuesPlan, objects: ObjectsPlan) -> ObjectsPlan:
    """Write the values and then the pools' NVIDIADriver objects. Return the plan that those objects followed."""
    if not (context.check_mode or objects.is_refused):
        require_permissions(context, objects)
        remove_unheeded_labels(context, objects)
    _write_values(context, params, plan)
    if context.check_mode or not params["apply"]:
        return objects
    objects = _write_objects(plan, objects)
    if plan.applies:
        await_operand_restarts(context, plan.draft.fleet, plan.impact.operands)
    return objects


def _write_values(context: Context, params: Mapping[str, Any], plan: ValuesPlan) -> None:
    draft = plan.draft
    if params["helm_folder"]:
        context.outcome.returns["helm"] = hand_over(context, params, plan)
    if context.check_mode:
        return
    if draft.will_apply and draft.rollback and draft.rollback.is_new:
        # Record the rejected version before Helm runs, in case this run is killed in between.
        StateStore(context.client).reject(draft.rollback.rejection)
    if plan.edit:
        plan.edit.write()
        context.outcome.changed = True
    if params["apply"] and plan.applies and plan.route is Route.HELM:
        HelmApply(context, plan, params["chart_repo_url"]).run()
    elif draft.will_apply and plan.applies and plan.route is Route.POLICY and draft.fleet.operator:
        apply_to_policy(context, draft.fleet.operator, draft.values, plan.change)


def _write_objects(plan: ValuesPlan, predicted: ObjectsPlan) -> ObjectsPlan:
    """Write the pools' NVIDIADriver objects. After new values they are planned again, from what the chart rendered."""
    context, request, objects = plan.draft.context, plan.driver_request, predicted
    if plan.applies and (request.pools or our_objects(plan.fleet.operator)):
        objects = plan_objects(context, request, read_fleet(context))
    if not objects.is_refused:
        carry_out(context, request, objects)
    return objects


def _report(outcome: Outcome, plan: ValuesPlan, objects: ObjectsPlan) -> None:
    draft, has_written = plan.draft, outcome.changed
    outcome.absorb(plan.outcome)
    outcome.changed = has_written or (not plan.is_refused and (bool(plan.edit) or (draft.will_apply and plan.applies)))
    outcome.absorb(objects.outcome.as_refused() if plan.is_refused or objects.is_refused else objects.outcome)
    impact = plan.impact.with_rolling(objects.restarting)
    if not draft.will_apply:  # the task only computes values, and its diff shows what Helm would change
        outcome.returns.update(
            release_values=draft.values,
            changed_objects=[c.subject for c in outcome.diff if c.subject != VALUES_SUBJECT],
        )
    outcome.returns.update(
        needs_upgrade=plan.differs and plan.route is Route.HELM,
        fixed=[{"id": finding.id, "subject": finding.subject} for finding in draft.fixed],
        impact={
            "changed": impact.changed,
            "operands": impact.operands,
            "restarts_driver": impact.restarts_drivers,
            "driver_nodes": len(impact.driver_nodes),
            "gpu_pods": len(plan.gpu_pods_on(impact.driver_nodes)),
        },
    )
    if plan.route is not Route.NOWHERE:  # with no cluster, there is no change to classify
        outcome.returns.update(disruption=impact.disruption.value, removed_operands=impact.removed)
