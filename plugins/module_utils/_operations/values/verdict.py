"""Collects all findings about a plan for the operator's values, which decide whether the plan may go ahead."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ..._common.outcome import Finding, Severity
from ..._common.secrets import Secrets
from ..._common.text import listed
from ..._gpu.operands import Operand
from ..._gpu.values.additions.mig import embedded_as_text
from ..._gpu.values.additions.sharing import config_map_findings
from ..._gpu.values.chart.versions import assumed_defaults
from ..._gpu.values.checks.driver_objects import deployed_although_off, unused_values
from ..._gpu.values.checks.images import incomplete_images
from ..._gpu.values.checks.keys import key_findings
from ..._gpu.values.checks.tolerations import untolerated
from ..._gpu.values.checks.types import type_findings
from ..._gpu.values.impact.mig_effects import mig_findings
from ..._gpu.values.impact.restarts import DRIVER
from ..._kube.helm.tree import differences, lookup, merge, nested, untemplated
from . import obstacles
from .consent import consent_findings, outage_results
from .dest import NOT_EDITED, plan_edit
from .draft import Draft
from .owner import Route
from .plan import TO_COMMIT, ValuesPlan, compare


def plan_values(draft: Draft, has_upgraded: bool = False) -> ValuesPlan:
    """Return the plan for the draft, with its findings and any edit of dest. Nothing is written."""
    plan, request = compare(draft), draft.request
    if plan.applies and plan.route is Route.HELM and draft.leave_to_helm_chart():
        plan = compare(draft)
    plan.outcome.note(*_input_findings(draft), *_review_findings(plan), *_effect_findings(plan, has_upgraded))
    plan.outcome.drop(request.ignore_findings)
    plan.outcome.note(*_needing_consent(plan))
    if plan.applies and draft.will_apply and not plan.is_refused:
        for name, result in outage_results(plan).items():
            plan.outcome.add(name, result)
    if request.dest and not plan.is_refused:
        additions = merge(embedded_as_text(request.overrides or {}), differences(draft.start, draft.values)[1])
        plan.edit = plan_edit(request, draft.values, additions, plan.outcome)
    if draft.installed.route is Route.COMMIT and plan.differs and TO_COMMIT not in request.ignore_findings:
        plan.outcome.note(_to_commit(plan))
    secrets = Secrets(draft.in_force, draft.values)
    plan.outcome.note(*(_redacted(finding, secrets) for finding in plan.outcome.findings))
    return plan


def _input_findings(draft: Draft) -> Iterator[Finding]:
    installed = draft.installed
    # A run that applies values, such as a scheduled one, checks only the values that it declares.
    written = draft.declared if draft.will_apply else draft.start
    for_policy = installed.route is Route.POLICY or (not installed.release and draft.request.is_of_policy)
    yield from key_findings(written, installed.defaults, installed.version, for_policy)
    yield from type_findings(untemplated(written))
    if not draft.is_put_to_use:
        severity = Severity.ERROR if installed.route is Route.NOWHERE else Severity.WARNING
        yield from untolerated(draft.effective(draft.start), draft.request.taints(draft.fleet), severity)
    for path, found in draft.request.files.items():
        if found.unseen:
            message = f"The values that are applied also depend on {listed(found.unseen)}."
            yield Finding("values-incomplete", Severity.WARNING, path, message, "Add what you can to src.")
    if draft.rollback:
        yield draft.rollback.finding


def _review_findings(plan: ValuesPlan) -> Iterator[Finding]:
    """Yield the findings of the checks on the planned values.

    An error that the values in force already have becomes a warning, so that it does not block other work, unless the
    change would try those values on more drivers.
    """
    draft, to_be = plan.draft, plan.draft.effective(plan.draft.values)
    if draft.installed.release and draft.request.chart_version and lookup(draft.values, "driver.version") is None:
        default = lookup(assumed_defaults(draft.installed.version), "driver.version")
        to_be = merge(to_be, nested("driver.version", default))
    is_repair = draft.request.cures or draft.rollback is not None
    is_lenient = draft.will_apply and draft.fleet.operator and (is_repair or not plan.impact.driver_causes)
    existing = {(f.id, f.subject) for f in draft.review.findings(draft.in_force)} if is_lenient else set()
    for finding in draft.review.findings(to_be):
        is_old = (finding.id, finding.subject) in existing and finding.severity is Severity.ERROR
        yield replace(finding, severity=Severity.WARNING) if is_old else finding


def _effect_findings(plan: ValuesPlan, has_upgraded: bool) -> Iterator[Finding]:
    draft, drift = plan.draft, plan.draft.installed.drift
    if not (plan.forces or plan.rolls_back or plan.ends_pending or (plan.applies and not drift.editors)):
        declared = draft.declared if plan.route is Route.HELM else {}
        yield from drift.findings(declared, draft.effective(draft.values), has_upgraded)
    yield from _driver_object_findings(plan)
    yield from config_map_findings(draft.effective(draft.values), draft.request.sharing, draft.fleet)
    if draft.fleet.operator and not draft.installed.release and plan.route is Route.POLICY:
        yield from incomplete_images(draft.effective(draft.values), plan.impact.changed)
    if not plan.applies or not draft.fleet.operator:
        return
    if DRIVER in plan.impact.removed and plan.impact.losing_drivers:
        message = f"We cannot tell whether {listed(plan.impact.losing_drivers)} will have a driver of their own: "
        message += "operands that started under the operator's driver stay Ready without it."
        remedy = "Install the driver on each host, and reboot the host."
        yield Finding("host-driver-unverified", Severity.WARNING, "driver.enabled", message, remedy)
    yield from mig_findings(draft.fleet, plan.fleet)
    if Operand.MIG_MANAGER.value in plan.impact.operands:
        yield from obstacles.disturbed_layouts(draft.context.reader, draft.fleet)
    if draft.request.cures:
        message = f"The cure sets {listed(plan.impact.changed)}. Working drivers are outdated, not restarted."
        remedy = "If files or variables set these, put fix_values there too, or set gpu_fleet_fix: true."
        yield Finding("driver-cured", Severity.INFO, "driver", message, remedy, plan.change)


def _driver_object_findings(plan: ValuesPlan) -> Iterator[Finding]:
    draft, installed, operator = plan.draft, plan.draft.installed, plan.draft.fleet.operator
    to_be = draft.effective(draft.values)
    yield from deployed_although_off(to_be, installed.named_version)
    if operator:
        has_chart = bool(installed.release) or (plan.route is Route.COMMIT and operator.default_driver is not None)
        yield from unused_values(draft.declared, to_be, plan.impact.changed, operator, has_chart)


def _needing_consent(plan: ValuesPlan) -> Iterator[Finding]:
    """Yield the findings that only an option of their own can override. `ignore_findings` does not silence them."""
    draft, request, installed = plan.draft, plan.draft.request, plan.draft.installed
    to_be = draft.effective(draft.values)
    if plan.applies or plan.differs:
        for finding in consent_findings(plan):
            # Another tool applies the change, so these are only warnings for whoever commits it.
            yield finding if plan.applies else replace(finding, severity=Severity.WARNING)
    if installed.route is Route.POLICY:
        yield from obstacles.chart_only_keys(draft.declared)
    if installed.route is not Route.HELM:
        return
    if (pending := obstacles.pending_release(installed, draft.fleet.now)) and not plan.ends_pending:
        yield pending if plan.differs else replace(pending, severity=Severity.WARNING)
    if plan.differs and draft.will_apply:
        yield from obstacles.other_local_chart(request.chart_ref, draft.target_release.chart_version)
    if plan.differs and not plan.forces:
        yield from obstacles.field_conflicts(installed, installed.drift.conflicts(draft.in_force, to_be))


def _to_commit(plan: ValuesPlan) -> Finding:
    draft, severity = plan.draft, Severity.WARNING
    if plan.applies:
        remedy = "We patched the ClusterPolicy; commit fix_values before it is put back."
    elif draft.request.dest and not plan.is_refused and all(f.id != NOT_EDITED for f in plan.outcome.findings):
        remedy = f"Commit {draft.request.dest}."
    else:
        severity, remedy = Severity.ERROR, "Commit fix_values there."
    message = f"The operator is managed by {draft.installed.owner}, and {listed(plan.impact.changed)} must change."
    return Finding(TO_COMMIT, severity, "operator", message, remedy, plan.change)


def _redacted(finding: Finding, secrets: Secrets) -> Finding:
    quoting = {"message": finding.message, "remedy": finding.remedy, "fix_values": finding.fix_values}
    return replace(finding, **secrets.redact(quoting))
