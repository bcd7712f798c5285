"""Working out the operator's values, judging them, and deciding what it takes to put them in force."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from .._cluster.context import Context
from .._cluster.snapshot import read_config_maps, read_limits, read_releases, read_superseded
from .._common.errors import InputError
from .._common.outcome import Change, Finding, Outcome, Severity
from .._common.secrets import redact
from .._common.splicing import is_same
from .._common.text import listed
from .._common.times import parse_timestamp
from .._gpu.fleet import Fleet
from .._gpu.operands import Operand
from .._gpu.tolerations import NFD_LIST
from .._gpu.values.additions import embedded_as_text, mig_values, toleration_values
from .._gpu.values.chart_keys import NFD
from .._gpu.values.chart_versions import assumed_defaults
from .._gpu.values.checks.keys import key_findings
from .._gpu.values.checks.tolerations import untolerated
from .._gpu.values.checks.types import require_shapes, type_findings
from .._gpu.values.effects import Impact, assuming_values, impact_of
from .._gpu.values.mig_effects import mig_findings
from .._gpu.values.policy import CHART_ONLY
from .._gpu.values.review import Review, raised_earlier
from .._gpu.values.tree import differences, lookup, merge, merge_patch, nested, pruned, untemplated, without
from .._kube.objects import Json, Pod
from .._rollout.state import StateStore
from . import values_obstacles as obstacles
from .driver_cures import cures
from .driver_rollback import REJECTED, Retreat, earlier_driver, failed_canary
from .values_dest import NOT_EDITED, Edit, plan_edit
from .values_owner import Installation, Route
from .values_request import Request

VALUES_SUBJECT = "the GPU Operator's values"
TO_COMMIT = "change-to-commit"


@dataclass
class ValuesPlan:
    installation: Installation
    values: Json  # one complete set for Helm
    fleet: Fleet  # as it will be once they are applied
    impact: Impact
    fixed: list[Finding]
    outcome: Outcome = field(default_factory=Outcome)
    change: Json = field(default_factory=dict)
    gpu_pods: list[Pod] = field(default_factory=list)  # on the nodes whose driver restarts
    differs: bool = False  # from what is in force
    rolls_back: bool = False
    forces: bool = False
    edit: Edit | None = None
    retreat: Retreat | None = None
    is_emergency: bool = False

    @property
    def applies(self) -> bool:
        return (self.differs or self.rolls_back) and self.route in (Route.HELM, Route.POLICY)

    @property
    def route(self) -> Route:
        return Route.POLICY if self.is_emergency else self.installation.route

    @property
    def is_refused(self) -> bool:
        return any(finding.id not in (TO_COMMIT, REJECTED) for finding in self.outcome.errors)


class ValuesPlanner:
    """`will_apply` is false where the findings are the product, as in a check of a pull request."""

    def __init__(self, context: Context, request: Request, fleet: Fleet | None, will_apply: bool) -> None:
        self._context, self._request, self._will_apply = context, request, will_apply
        self._fleet = fleet or Fleet({}, 0)
        self._review = Review(
            self._fleet, cuda_version=request.cuda_version, mig_names=request.mig_names, ignored=request.ignore_findings
        )
        if fleet is None:
            self._installed = Installation.offline(request)
        else:
            client, operator = context.client, fleet.operator
            namespace = operator.namespace if operator else request.namespace
            self._installed = Installation.of(
                request, operator, read_releases(client, operator, request.release, namespace)
            )
            config_maps = operator.config_maps if operator else read_config_maps(client, namespace)
            self._review = replace(self._review, config_maps=config_maps, limits=read_limits(client, namespace))
        self._sources = embedded_as_text(merge(*(found.values for found in request.files.values())))
        self._declared = embedded_as_text(merge(self._sources, request.overrides or {}))
        self._in_force = merge(self._installed.defaults, self._installed.values)
        if request.files and not self._declared and self._installed.values and self._installed.route is Route.HELM:
            raise InputError(
                "src: the files hold no values, which would drop all of the release's; check their content."
            )
        require_shapes(untemplated(self._declared))

    def plan(self, has_upgraded: bool = False) -> ValuesPlan:
        request, installed = self._request, self._installed
        start = self._declared if request.files else merge(installed.values, self._declared)
        values, fixed = self._completed(start)
        retreat = self._retreat(values)
        values = retreat.applied_to(values) if retreat else values
        plan = self._compared(values, fixed)
        plan.retreat = retreat
        plan.outcome.note(*([retreat.finding] if retreat else ()))
        plan.outcome.note(*self._findings(plan, start, has_upgraded))
        plan.outcome.drop(request.ignore_findings)
        if installed.route is Route.POLICY:
            plan.outcome.note(*obstacles.chart_only_keys(self._declared))
        # A recovery replaces only broken pods, so nothing restarts a working driver unless the operator does.
        if plan.applies and (plan.impact.operator_upgrades or not request.cures):
            plan.outcome.note(*obstacles.driver_restart(request, plan.impact, self._effective(values), plan.gpu_pods))
        elif plan.differs and not plan.applies:  # whoever commits it should know
            restarts = obstacles.driver_restart(request, plan.impact, self._effective(values), plan.gpu_pods)
            plan.outcome.note(*(replace(finding, severity=Severity.WARNING) for finding in restarts))
        if installed.route is Route.HELM:
            plan.outcome.note(*self._helm_obstacles(plan))
        if request.dest and not plan.is_refused:
            additions = merge(embedded_as_text(request.overrides or {}), differences(start, values)[1])
            plan.edit = plan_edit(request, values, additions, plan.outcome)
        if installed.route is Route.COMMIT and plan.differs and TO_COMMIT not in request.ignore_findings:
            plan.outcome.note(self._to_commit(plan))
        return plan

    def _to_commit(self, plan: ValuesPlan) -> Finding:
        is_in_file = (
            self._request.dest and not plan.is_refused and all(f.id != NOT_EDITED for f in plan.outcome.findings)
        )
        if plan.is_emergency:
            severity, remedy = (
                Severity.WARNING,
                "We patched the ClusterPolicy; commit fix_values before it is put back.",
            )
        elif is_in_file:
            severity, remedy = Severity.WARNING, f"Commit {self._request.dest}."
        else:
            severity, remedy = Severity.ERROR, "Commit fix_values there."
        message = f"The operator is managed by {self._installed.owner}, and {listed(plan.impact.changed)} must change."
        return Finding(TO_COMMIT, severity, "operator", message, remedy, redact(plan.change, plan.values))

    def _effective(self, values: Json) -> Json:
        return merge(self._installed.defaults, values)

    def _completed(self, start: Json) -> tuple[Json, list[Finding]]:
        request, taints = self._request, self._request.taints(self._fleet)
        values = merge(start, toleration_values(self._effective(start), taints, self._installed.values))
        fixed = list(untolerated(self._effective(start), taints, Severity.INFO)) if self._adds_tolerations else []
        if request.fix:
            values = merge(
                values, raised_earlier(self._installed.values, self._effective(values), request.overrides or {})
            )
            fixes, cured = self._review.fixes(self._effective(values))
            values, fixed = merge(values, fixes), fixed + cured
        if request.cures:
            names = request.targets.resolve(self._fleet.nodes)
            values = merge(
                values, cures(self._context.evidence, self._fleet, names, self._review, self._effective(values))
            )
        for tidy in (False, True):  # tidy only if there is an upgrade anyway
            if request.mig_configs and (not tidy or self._is_new(values)):
                wanted = request.mig_configs, request.mig_names
                values = merge(values, mig_values(self._in_force, self._effective(values), *wanted, self._fleet, tidy))
        return values, fixed

    def _retreat(self, values: Json) -> Retreat | None:
        request, installed, context = self._request, self._installed, self._context
        version = str(lookup(self._effective(values), "driver.version"))
        is_in_force = version == str(lookup(self._in_force, "driver.version"))
        if self._fleet.operator is None or (is_in_force and not request.rolls_back_driver):
            return None
        state, own = StateStore(context.client).read(), installed.values.get("driver") or {}
        if not is_in_force:
            standing = (
                r
                for r in state.rejections
                if r.version == version and parse_timestamp(r.since) + 1 >= request.retries_before
            )
            return next((Retreat(rejection, own, is_new=False) for rejection in standing), None)
        rejection, release = failed_canary(self._context.evidence, self._fleet, state, version), installed.release
        earlier = rejection and earlier_driver(
            self._fleet, version, lambda: read_superseded(context.client, release) if release else ()
        )
        return Retreat(rejection, earlier, is_new=True) if rejection and earlier else None

    @property
    def _adds_tolerations(self) -> bool:
        """They are always in the result. This says whether the result is put to use."""
        return self._will_apply or self._request.fix or bool(self._request.dest)

    def _is_new(self, values: Json) -> bool:
        if self._installed.release and self._installed.route is Route.HELM:
            return not is_same(values, self._installed.values)
        return self._visible(self._effective(values)) != self._visible(self._in_force)

    def _visible(self, effective: Json) -> Json:
        """Without a release, most of what only the chart reads cannot be compared with anything."""
        if self._installed.release or not self._fleet.operator:
            return effective
        nfd = nested(NFD_LIST, lookup(effective, NFD_LIST)) if lookup(self._in_force, NFD) else {}
        return pruned(merge(without(effective, *CHART_ONLY), nfd))

    def _compared(self, values: Json, fixed: list[Finding]) -> ValuesPlan:
        request, installed, release = self._request, self._installed, self._installed.release
        is_helm = installed.route is Route.HELM
        wanted = (request.chart_version or "").lstrip("v")
        new_chart = bool(release and wanted and wanted != release.chart_version.lstrip("v"))
        is_pending = is_helm and request.rollback_pending and bool(obstacles.pending_release(installed, 0))
        drift = installed.drift
        undoes_drift = (
            is_helm and request.force_conflicts and drift.is_server_side and bool(drift.changed or drift.dropped)
        )
        # An upgrade also takes back what a failed revision has written.
        rewrites = is_pending or undoes_drift or (is_helm and drift.is_server_side and self._is_new(values))
        before = self._visible(merge(self._in_force, drift.as_values if rewrites else {}))
        after = self._visible(self._effective(values))
        impact = impact_of(before, after, new_chart, self._fleet)

        plan = ValuesPlan(installed, values, self._fleet, impact, fixed, change=merge_patch(before, after))
        plan.is_emergency = request.emergency_patch and installed.route is Route.COMMIT
        is_unfinished = is_helm and (not release or release.status != "deployed")
        plan.differs = new_chart or is_unfinished or (self._is_new(values) if is_helm else before != after)
        plan.rolls_back = is_pending or (undoes_drift and not plan.differs)
        plan.forces = undoes_drift or (
            request.force_conflicts and bool(installed.drift.conflicts(self._in_force, after))
        )
        if impact.restarts_drivers:
            occupants = self._context.evidence.occupants_of_each(impact.driver_nodes)
            plan.gpu_pods = [pod for each in occupants.values() for pod in each.gpu_users()]
        if plan.applies:
            plan.fleet = assuming_values(self._fleet, before, after, impact, request.namespace)
            # A value that only pins the chart's default changes nothing in force, but it is what the upgrade is for.
            sides = differences(before, after) if impact.changed else differences(installed.values, values)
            old, new = (redact(side, before, after) for side in sides)
            if new_chart or (is_helm and not release):
                old, new = (
                    {**({"(chart)": release.chart_version} if release else {}), **old},
                    {"(chart)": request.chart_version or "latest", **new},
                )
            plan.outcome.changed = True
            plan.outcome.diff.append(Change(VALUES_SUBJECT, old, new))
        return plan

    def _findings(self, plan: ValuesPlan, start: Json, has_upgraded: bool) -> Iterator[Finding]:
        request, installed, to_be = self._request, self._installed, self._effective(plan.values)
        written = self._declared if self._will_apply else start  # a schedule is not nagged about what it left alone
        yield from key_findings(written, installed.defaults, installed.version)
        yield from type_findings(untemplated(written))
        if not self._adds_tolerations:
            severity = Severity.ERROR if installed.route is Route.NOWHERE else Severity.WARNING
            yield from untolerated(self._effective(start), request.taints(self._fleet), severity)
        yield from self._reviewed(plan, to_be)
        for path, found in request.files.items():
            if found.unseen:
                message = f"The values that are applied also depend on {listed(found.unseen)}."
                yield Finding("values-incomplete", Severity.WARNING, path, message, "Add what you can to src.")
        if not (plan.forces or plan.rolls_back or (plan.applies and not installed.drift.editors)):
            yield from installed.drift.findings(
                self._declared if installed.route is Route.HELM else {}, to_be, has_upgraded
            )
        if plan.applies and self._fleet.operator:
            yield from mig_findings(self._fleet, plan.fleet)
        if plan.applies and Operand.MIG_MANAGER.value in plan.impact.operands:
            yield from obstacles.disturbed_layouts(self._context.evidence, self._fleet)
        if request.cures and plan.applies:
            remedy = "If files or variables set these, put fix_values there too, or set fix."
            message = f"{listed(plan.impact.changed)} is raised. Working drivers are outdated, not restarted."
            yield Finding("driver-cured", Severity.INFO, "driver", message, remedy, plan.change)

    def _reviewed(self, plan: ValuesPlan, to_be: Json) -> Iterator[Finding]:
        """What is wrong already, and is not about to be tried on more drivers, does not stop other work."""
        release, version = self._installed.release, self._installed.version
        if release and self._request.chart_version and lookup(plan.values, "driver.version") is None:
            to_be = merge(to_be, nested("driver.version", lookup(assumed_defaults(version), "driver.version")))
        is_mending = self._request.cures or plan.retreat is not None
        is_lenient = self._will_apply and self._fleet.operator and (is_mending or not plan.impact.driver_causes)
        standing = {(f.id, f.subject) for f in self._review.findings(self._in_force)} if is_lenient else set()
        for finding in self._review.findings(to_be):
            is_old = (finding.id, finding.subject) in standing and finding.severity is Severity.ERROR
            yield replace(finding, severity=Severity.WARNING) if is_old else finding

    def _helm_obstacles(self, plan: ValuesPlan) -> Iterator[Finding]:
        pending = obstacles.pending_release(self._installed, self._fleet.now)
        if pending and not plan.rolls_back:
            yield pending if plan.differs else replace(pending, severity=Severity.WARNING)
        if plan.differs and self._will_apply:
            yield from obstacles.other_local_chart(self._request, self._installed)
        if plan.differs and not plan.forces:
            paths = self._installed.drift.conflicts(self._in_force, self._effective(plan.values))
            yield from obstacles.field_conflicts(self._installed, paths)
