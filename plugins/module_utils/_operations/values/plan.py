"""Works out which steps put a draft of the values in force, and what those steps do to the cluster."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace

from ..._common.outcome import Change, Outcome
from ..._common.secrets import redact
from ..._common.splicing import is_same
from ..._config.approval import digest_of
from ..._gpu.fleet import Fleet
from ..._gpu.values.drift import may_be_in_force
from ..._gpu.values.impact.effects import Impact, impact_of
from ..._gpu.values.impact.projection import assuming_values
from ..._kube.helm.releases import Release
from ..._kube.helm.tree import differences, merge, merge_patch
from ..._kube.objects import Json
from ..._kube.pods import Pod
from ..driver.rollback import REJECTED
from ..pool_drivers.request import DriverRequest
from .dest import Edit
from .draft import Draft
from .owner import Route

VALUES_SUBJECT = "the GPU Operator's values"
TO_COMMIT = "change-to-commit"


@dataclass
class ValuesPlan:
    """The steps that apply a draft of the values, with their impact and the findings about them."""

    draft: Draft
    route: Route
    fleet: Fleet  # as it will be once the values are applied
    impact: Impact
    change: Json  # as a merge patch of the values in force
    differs: bool  # the draft differs from what is in force
    ends_pending: bool  # a pending revision, whose Helm has died, is to be marked as failed
    rolls_back: bool  # the release is to be rolled back to its deployed revision
    forces: bool  # Helm is to overwrite fields that others have written
    gpu_users: dict[str, list[Pod]] = field(default_factory=dict)  # of the nodes that `gpu_pods_on` has read
    edit: Edit | None = None
    outcome: Outcome = field(default_factory=Outcome)

    @property
    def applies(self) -> bool:
        """Return whether there is a change to make, and we are the ones to make it."""
        return (self.differs or self.rolls_back) and self.route in (Route.HELM, Route.POLICY)

    @property
    def awaits_commit(self) -> bool:
        return self.differs and self.route is Route.COMMIT

    @property
    def driver_request(self) -> DriverRequest:
        """Return what this change of values asks of the pools' NVIDIADriver objects."""
        is_first = self.applies and self.draft.fleet.operator is None
        return replace(self.draft.request.drivers, follows_values=self.applies, is_first_install=is_first)

    @property
    def digest(self) -> str:
        return digest_of([self.draft.values, self.draft.request.chart_version])

    @property
    def pods_ended_by_operator(self) -> list[Pod]:
        """Return the GPU pods that these values end outside our rollout."""
        return self.gpu_pods_on({*self.impact.upgraded_by_operator, *self.impact.losing_drivers})

    def gpu_pods_on(self, nodes: Collection[str]) -> list[Pod]:
        """Return the pods that use GPUs on these nodes. Each node's pods are read once, when first asked for."""
        if unread := [name for name in nodes if name not in self.gpu_users]:
            occupants = self.draft.context.reader.occupancy.occupants_of_each(unread, fresh=False)
            self.gpu_users.update({name: list(each.gpu_users()) for name, each in occupants.items()})
        return [pod for name in nodes for pod in self.gpu_users[name]]

    @property
    def is_refused(self) -> bool:
        return any(finding.id not in (TO_COMMIT, REJECTED) for finding in self.outcome.errors)


def compare(draft: Draft) -> ValuesPlan:
    """Compare the draft with what is in force, and return the plan. `plan_values` adds the findings to it."""
    request, installed, release, drift = draft.request, draft.installed, draft.installed.release, draft.installed.drift
    is_helm, is_new = installed.route is Route.HELM, draft.is_new(draft.values)
    new_chart = draft.has_new_chart
    is_dead = request.rollback_pending or (installed.latest_is_ours and not request.hands_over)
    ends_pending = is_helm and installed.is_pending and is_dead
    owns_fields = is_helm and drift.is_server_side
    undoes_drift = owns_fields and request.force_conflicts and bool(drift.changed or drift.dropped)
    # An upgrade also reverts what a failed revision has written.
    rewrites = ends_pending or undoes_drift or (owns_fields and is_new)
    before = draft.visible(drift.applied_to(draft.in_force) if rewrites else draft.in_force)
    after = draft.visible(draft.effective(draft.values))
    differs = new_chart or is_new or (is_helm and (not release or release.status != "deployed"))
    rolls_back = (ends_pending and not (differs and _finishes_pending(draft))) or (undoes_drift and not differs)
    unfinished = _unfinished_revision(draft) if is_helm and (differs or rolls_back) else None
    other_chart = new_chart or bool(unfinished and release and unfinished.chart_version != release.chart_version)
    others = list(_other_transitions(draft, after, unfinished, rolls_back, rewrites))
    plan = ValuesPlan(
        draft,
        Route.POLICY if request.emergency_patch and installed.route is Route.COMMIT else installed.route,
        draft.fleet,
        impact_of(before, after, other_chart, draft.fleet, installed.version if release else None, others),
        merge_patch(before, after),
        differs,
        ends_pending,
        rolls_back,
        forces=undoes_drift or (request.force_conflicts and bool(drift.conflicts(draft.in_force, after))),
    )
    if plan.applies:
        plan.fleet = assuming_values(draft.fleet, before, after, plan.impact, request.namespace)
        _report_change(plan, before, after)
    return plan


def _report_change(plan: ValuesPlan, before: Json, after: Json) -> None:
    """Add the change of the values and of the chart to the plan's outcome, without secrets."""
    draft, release = plan.draft, plan.draft.installed.release
    # A value that only pins the chart's default changes nothing in force, but it is what the upgrade is for.
    sides = differences(before, after) if plan.impact.changed else differences(draft.installed.values, draft.values)
    old, new = (redact(side, before, after) for side in sides)
    if draft.has_new_chart or (draft.installed.route is Route.HELM and not release):
        old = {"(chart)": release.chart_version, **old} if release else old
        new = {"(chart)": draft.request.chart_version or "latest", **new}
    plan.outcome.changed = True
    plan.outcome.diff.append(Change(VALUES_SUBJECT, old, new))


def _unfinished_revision(draft: Draft) -> Release | None:
    """Return the failed or pending revision after the deployed one, unless the cluster shows that it wrote nothing."""
    release, latest, operator = draft.installed.release, draft.installed.latest, draft.fleet.operator
    if release is None or latest is None or latest is release:
        return None
    return latest if operator is None or may_be_in_force(latest, release, operator) else None


def _other_transitions(
    draft: Draft, after: Json, unfinished: Release | None, rolls_back: bool, rewrites: bool
) -> Iterator[tuple[Json, Json]]:
    """Yield the other changes of values that the cluster may go through, besides that from the deployed to the new."""
    in_force, drift = draft.visible(draft.in_force), draft.installed.drift
    live = drift.applied_to(in_force)
    if unfinished:
        yield merge(unfinished.defaults, unfinished.values), in_force if rolls_back else after
    if rolls_back:
        yield from ((live, in_force), (in_force, after))
    if not rewrites and live != in_force:  # Helm 3 keeps a manual edit, unless the values change that same field
        yield live, merge(live, merge_patch(in_force, after))


def _finishes_pending(draft: Draft) -> bool:
    """Return whether the upgrade can replace the pending revision without a rollback before it.

    Helm 3 reverts only what the deployed revision wrote, so values that differ from the pending ones need the rollback.
    For the same values, a rollback would restart every operand twice. A first install has no revision to go back to.
    """
    request, release, pending = draft.request, draft.installed.release, draft.installed.latest
    if request.hands_over or not release or not pending:
        return False
    same_chart = (request.chart_version or release.chart_version).lstrip("v") == pending.chart_version.lstrip("v")
    return release.status != "deployed" or (same_chart and is_same(draft.values, pending.values))
