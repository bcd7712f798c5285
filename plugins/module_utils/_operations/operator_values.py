"""gpu_operator_values."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._cluster.context import Context
from .._cluster.snapshot import read_fleet
from .._common.errors import InputError
from .._rollout.state import StateStore
from .helm_handover import hand_over
from .policy_apply import apply_to_policy
from .targets import Targets
from .values_draft import Draft
from .values_owner import Route
from .values_plan import VALUES_SUBJECT
from .values_request import Request
from .values_verdict import plan_values


def run(context: Context, params: Mapping[str, Any]) -> None:
    request, outcome, folder = Request.parse(params, Targets.parse(params)), context.outcome, params["helm_folder"]
    if params["offline"] and folder:
        raise InputError("offline: values cannot be applied without a cluster; leave out helm_folder.")
    fleet = None if params["offline"] else read_fleet(context.client)
    plan = plan_values(draft := Draft(context, request, fleet, will_apply=bool(folder)))
    route = plan.route
    outcome.absorb(plan.outcome)
    outcome.note(*(request.tolerated.findings(fleet) if request.tolerated and fleet else ()))
    outcome.changed = not plan.is_refused and (bool(plan.edit) or (bool(folder) and plan.applies))
    if not folder:  # it only computes, and its diff is what Helm would change
        outcome.returns.update(
            release_values=draft.values,
            changed_objects=[c.subject for c in outcome.diff if c.subject != VALUES_SUBJECT],
        )
    outcome.returns.update(
        needs_upgrade=plan.differs and route is Route.HELM,
        fixed=[{"id": finding.id, "subject": finding.subject} for finding in draft.fixed],
        impact={
            "changed": plan.impact.changed,
            "operands": plan.impact.operands,
            "restarts_driver": plan.impact.restarts_drivers,
            "driver_nodes": len(plan.impact.driver_nodes),
            "gpu_pods": len(plan.gpu_pods),
        },
    )
    if plan.is_refused:
        return
    if folder and draft.retreat and draft.retreat.is_new and not context.check_mode:
        StateStore(context.client).reject(draft.retreat.rejection)  # before Helm, in case the run dies in between
    if folder:
        outcome.returns["helm"] = hand_over(context, params, request, plan)
    if plan.edit and not context.check_mode:
        plan.edit.write()
    if folder and plan.applies and route is Route.POLICY and fleet and fleet.operator and not context.check_mode:
        apply_to_policy(context, fleet.operator, draft.values, plan.change)
