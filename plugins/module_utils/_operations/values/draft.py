"""Computes the operator's new values from the declared values, the installed values and our own additions."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from ..._cluster.context import Context
from ..._cluster.snapshot import read_config_maps, read_limits, read_releases
from ..._common.errors import InputError
from ..._common.outcome import Finding, Severity
from ..._common.splicing import is_same
from ..._gpu.fleet import Fleet
from ..._gpu.placement.tainting import managed_taints
from ..._gpu.placement.tolerations import NFD_LIST
from ..._gpu.values.additions.control_pods import Declared, adds_taints, control_pod_values
from ..._gpu.values.additions.mig import embedded_as_text, mig_values
from ..._gpu.values.additions.sharing import sharing_values
from ..._gpu.values.additions.tolerations import toleration_lists, toleration_values
from ..._gpu.values.chart.keys import NFD
from ..._gpu.values.chart.policy import CHART_ONLY
from ..._gpu.values.checks.tolerations import untolerated
from ..._gpu.values.checks.types import require_shapes
from ..._gpu.values.drift import with_crd_defaults
from ..._gpu.values.review import Review, raised_earlier
from ..._kube.helm.storage import SUPERSEDED, preferred_storage, read_revisions
from ..._kube.helm.tree import lookup, merge, nested, pruned, untemplated, without
from ..._kube.objects import Json
from ..._kube.reconcilers import K3S, has_helm_chart
from ..._kube.taints import Taint, covering, is_tolerated
from ..._rollout.stored.ledger import StateStore
from ..driver.cures import cures
from ..driver.rollback import Rollback, plan_rollback, stored_rejection
from .owner import Installation, Route
from .request import Request


class TargetRelease(NamedTuple):
    name: str
    namespace: str
    chart_version: str | None  # None means the latest
    storage: str  # as HELM_DRIVER names it


class Draft:
    """The values that the operator should have, in `values`, together with what they were computed from.

    If `fleet` is None, the draft is made offline. `will_apply` is false if the task only reports values and findings.
    """

    def __init__(self, context: Context, request: Request, fleet: Fleet | None, will_apply: bool) -> None:
        self.context, self.request, self.will_apply = context, request, will_apply
        self.fleet = fleet or Fleet({}, 0)
        self.review = Review(
            self.fleet, cuda_version=request.cuda_version, mig_names=request.mig_names, ignored=request.ignore_findings
        )
        self.installed = Installation.offline(request) if fleet is None else self._read_installation()
        self.in_force = self.effective(self.installed.values)
        self.declared = embedded_as_text(
            merge(*(file.values for file in request.files.values()), request.overrides or {})
        )
        if request.files and not self.declared and self.installed.values and self.installed.route is Route.HELM:
            raise InputError(
                "src: the files hold no values, which would drop all of the release's; check their content."
            )
        require_shapes(untemplated(self.declared))
        self.start = self.declared if request.files else merge(self.installed.values, self.declared)
        self.fixed: list[Finding] = []
        completed = self._with_control_pods(self._with_remedies(self.start), may_add=False)
        completed = self._with_mig_configs(self._with_sharing_configs(completed))
        self.rollback = self._rollback(completed)
        values = self.rollback.applied_to(completed) if self.rollback else completed
        self.values = self._with_control_pods(values, may_add=self._may_add_for_control_pods(values))

    @property
    def is_put_to_use(self) -> bool:
        """Return whether the computed values are applied, fixed or written to dest.

        Missing tolerations are always added to the computed values. This says whether that counts as fixing them, or
        whether they must still be reported as missing.
        """
        return self.will_apply or self.request.fix or bool(self.request.dest)

    def effective(self, values: Json) -> Json:
        """Return the values merged over the defaults of the installation."""
        return merge(self.installed.defaults, values)

    @property
    def target_release(self) -> TargetRelease:
        """Return the release that Helm is to upgrade, or else to install."""
        request, release = self.request, self.installed.release
        if release is None:
            return TargetRelease(request.release, request.namespace, request.chart_version or None, preferred_storage())
        version = request.chart_version or release.chart_version
        return TargetRelease(release.name, release.namespace, version, release.storage)

    @property
    def has_new_chart(self) -> bool:
        wanted, release = (self.request.chart_version or "").lstrip("v"), self.installed.release
        return bool(release and wanted and wanted != release.chart_version.lstrip("v"))

    def leave_to_helm_chart(self) -> bool:
        """Make k3s the owner if it has a HelmChart for the release, and return whether another tool owns the release.

        Looking for the HelmChart costs a request, so call this only when Helm is about to run.
        """
        release = self.installed.release
        if release and self.request.owner != "helm" and has_helm_chart(self.context.client, release):
            self.installed = replace(self.installed, route=Route.COMMIT, owner=K3S)
        return self.installed.route is Route.COMMIT

    def is_new(self, values: Json) -> bool:
        """Return whether the values differ from those in force."""
        if self.installed.release and self.installed.route is Route.HELM:
            return not is_same(values, self.installed.values)
        return self.visible(self.effective(values)) != self.visible(self.in_force)

    def visible(self, effective: Json) -> Json:
        """Return the part of the effective values that can be compared with the cluster.

        Without a Helm release, most of the keys that only the chart reads cannot be compared with anything.
        """
        if self.installed.release or not self.fleet.operator:
            return effective
        nfd = nested(NFD_LIST, lookup(effective, NFD_LIST)) if lookup(self.in_force, NFD) else {}
        return pruned(with_crd_defaults(merge(without(effective, *CHART_ONLY), nfd)))

    def _read_installation(self) -> Installation:
        client, operator = self.context.client, self.fleet.operator
        namespace = operator.namespace if operator else self.request.namespace
        config_maps = operator.config_maps if operator else read_config_maps(client, namespace)
        self.review = replace(self.review, config_maps=config_maps, limits=read_limits(client, namespace))
        return Installation.of(self.request, operator, read_releases(client, operator, self.request.release, namespace))

    def _with_remedies(self, start: Json) -> Json:
        """Return the values with the needed tolerations and, if requested, safe fixes and fixes for broken drivers."""
        request, released, taints = self.request, self.installed.values, self.request.taints(self.fleet)
        earlier = self._earlier_taints() if request.tolerated and request.files else []
        for_declared = covering([], taints)
        kept = [taint for taint in earlier if not is_tolerated(taint, for_declared)]
        values = merge(start, toleration_values(self.effective(start), [*taints, *kept], released))
        self.fixed += untolerated(self.effective(start), taints, Severity.INFO) if self.is_put_to_use else ()
        if request.fix:
            values = merge(values, raised_earlier(released, self.effective(values), request.overrides or {}))
            fixes, cured = self.review.fixes(self.effective(values))
            values = merge(values, fixes)
            self.fixed += cured
        if request.cures:
            names = request.targets.resolve(self.fleet.nodes)
            values = merge(values, cures(self.context.reader, self.fleet, names, self.review, self.effective(values)))
        return values

    def _earlier_taints(self) -> list[Taint]:
        """Return the taints that we set and that nodes still carry, so that values files keep their tolerations."""
        lists = toleration_lists(self.in_force).values()
        ours = {taint for node in self.fleet.nodes.values() for taint in managed_taints(node)}
        return [taint for taint in ours if all(is_tolerated(taint, tolerations) for tolerations in lists)]

    def _with_sharing_configs(self, values: Json) -> Json:
        if self.fleet.operator and self.fleet.operator.uses_dra:
            return values
        return merge(values, sharing_values(self.in_force, self.effective(values), self.request.sharing, self.fleet))

    def _with_mig_configs(self, values: Json) -> Json:
        wanted = self.request.mig_configs, self.request.mig_names
        for tidy in (False, True):  # tidy only if there is an upgrade anyway
            if self.request.mig_configs and (not tidy or self.is_new(values)):
                values = merge(values, mig_values(self.in_force, self.effective(values), *wanted, self.fleet, tidy))
        return values

    @cached_property
    def _taints_by_node(self) -> Declared:
        return self.request.tolerated.by_node(self.fleet) if self.request.tolerated else {}

    def _with_control_pods(self, values: Json, may_add: bool) -> Json:
        """Return the values with the tolerations that keep at least one node available to the operator's own pods.

        Tolerations that an earlier run added are kept even if `may_add` is false.
        """
        if not self.request.tolerated or (self.fleet.operator and not self.installed.release):
            return values
        declared, released = self._taints_by_node, self.installed.values
        return merge(values, control_pod_values(self.effective(values), self.fleet, declared, released, may_add))

    def _may_add_for_control_pods(self, values: Json) -> bool:
        """Return whether the operator's own pods may get new tolerations now: before a new taint, or with an upgrade.

        An external owner is asked for them only together with new tolerations for the operands.
        """
        if self.installed.route is Route.COMMIT:
            return toleration_lists(self.effective(values)) != toleration_lists(self.in_force)
        is_upgrade = self.is_new(values) or self.has_new_chart
        return is_upgrade or (not self.rollback and adds_taints(self.fleet, self._taints_by_node))

    def _rollback(self, values: Json) -> Rollback | None:
        """Return the driver rollback that applies to these values, new or recorded by an earlier run, or None."""
        version, release = str(lookup(self.effective(values), "driver.version")), self.installed.release
        is_in_force = version == str(lookup(self.in_force, "driver.version"))
        if self.fleet.operator is None or (is_in_force and not self.request.rolls_back_driver):
            return None
        client = self.context.client
        state = StateStore(client).read()
        if is_in_force:
            return plan_rollback(
                version,
                self.context.reader,
                self.fleet,
                state,
                lambda: read_revisions(client, release.name, release.namespace, SUPERSEDED) if release else (),
            )
        rejection = stored_rejection(version, state, self.request.retries_before)
        return Rollback(rejection, self.installed.values.get("driver") or {}, is_new=False) if rejection else None
