"""gpu_operator_values."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .._cluster.context import Context
from .._cluster.snapshot import read_fleet, read_releases
from .._common.errors import InputError, located
from .._common.outcome import Change, Finding, Outcome, Severity
from .._common.secrets import redact
from .._common.text import counted, listed
from .._gpu.fleet import Fleet, Operator
from .._gpu.mig.config import Definition
from .._gpu.mig.forms import read_definitions
from .._gpu.values.additions import mig_values, toleration_values
from .._gpu.values.checks import bad_values, hand_patches, require_shapes, unknown_keys
from .._gpu.values.effects import Impact, assuming_values, impact_of
from .._gpu.values.mig_effects import mig_findings
from .._gpu.values.tree import differences, merge
from .._kube.helm import Release
from .._kube.objects import Json
from .._kube.taints import Taint
from .helm_handover import hand_over
from .steps import Step, parse_steps
from .targets import Targets
from .tolerated import Tolerated

VALUES_SUBJECT = "the GPU Operator's values"
CHART_NAME = "gpu-operator"
MIG_SECTIONS = ("mig", "migManager")
FLUX_LABEL = "helm.toolkit.fluxcd.io/name"


@dataclass(frozen=True)
class Request:
    tolerated: Tolerated | None = None
    files: Sequence[Json] = ()
    overrides: Json | None = None
    mig_configs: Mapping[str, Definition] = field(default_factory=dict)
    mig_names: Sequence[str] = ()
    chart_version: str | None = None
    allow_driver_restart: bool = False
    owner: str = "auto"
    release: str = "gpu-operator"
    namespace: str = "gpu-operator"
    ignore_findings: Sequence[str] = ()

    @classmethod
    def parse(cls, params: Mapping[str, Any], targets: Targets) -> Request:
        """A role that runs only some steps takes from the fleet file only what those steps need."""
        steps, tolerated = parse_steps(params), Tolerated.parse(params, targets)

        # Files replace the release's values, so whatever we had added to those must be added again.
        takes_all = Step.OPERATOR in steps or (Step.DRIVER in steps and params["src"])

        def serves(step: Step) -> bool:
            return bool(takes_all) or step in steps

        with located("mig_configs"):
            mig_configs = read_definitions(params["mig_configs"] or {})
        files = params["src"] or ()
        if not all(isinstance(content, dict) for content in files):
            raise InputError("src: files are read on the controller, so call this module by its full name.")
        if files and not any(files):
            raise InputError(
                "src: the files hold no values, which would drop all of the release's; check their content."
            )
        overrides = params["overrides"]
        if not serves(Step.DRIVER):
            sections = MIG_SECTIONS if serves(Step.MIG) else ()
            overrides = {key: value for key, value in (overrides or {}).items() if key in sections} or None
        return cls(
            files=files if serves(Step.DRIVER) else (),
            overrides=overrides,
            tolerated=tolerated if serves(Step.TAINTS) or serves(Step.TOLERATIONS) else None,
            mig_configs=mig_configs if serves(Step.MIG) else {},
            mig_names=targets.declared("mig_config"),
            chart_version=params["chart_version"] if serves(Step.DRIVER) else None,
            allow_driver_restart=targets.defaults.get("allow_driver_restart", False),
            owner=params["operator_owner"],
            release=params["operator_release"],
            namespace=params["operator_namespace"],
            ignore_findings=params["ignore_findings"] or (),
        )

    def taints(self, fleet: Fleet) -> list[Taint]:
        return self.tolerated.taints(fleet) if self.tolerated else []

    @property
    def declares_operator(self) -> bool:
        return bool(self.files or self.overrides is not None or self.mig_configs or self.chart_version)


@dataclass(frozen=True)
class ValuesPlan:
    release: Release | None
    values: Json  # one complete set for Helm
    fleet: Fleet  # as it will be once they are applied
    impact: Impact
    needs_helm: bool
    outcome: Outcome


def run(context: Context, params: Mapping[str, Any]) -> None:
    request = Request.parse(params, Targets.parse(params))
    fleet = read_fleet(context.client)
    plan = decide(request, fleet, read_releases(context.client, fleet.operator, request.release, request.namespace))
    context.outcome.absorb(plan.outcome)
    context.outcome.note(*(request.tolerated.findings(fleet) if request.tolerated else ()))
    context.outcome.changed &= bool(params["helm_folder"])  # otherwise it only computes
    context.outcome.returns.update(
        needs_upgrade=plan.needs_helm,
        impact={
            "changed": plan.impact.changed,
            "restarts_driver": plan.impact.restarts_drivers,
            "driver_nodes": len(plan.impact.driver_nodes),
        },
    )
    if params["helm_folder"]:
        release = plan.release
        context.outcome.returns["helm"] = {
            "release_name": release.name if release else request.release,
            "release_namespace": release.namespace if release else request.namespace,
            "chart_ref": params["chart_ref"],
            "chart_repo_url": params["chart_repo_url"],
            "chart_version": request.chart_version or (release.chart_version if release else None),
            **hand_over(context, params["helm_folder"], plan.values),
        }
    else:
        context.outcome.returns["release_values"] = plan.values


def decide(request: Request, fleet: Fleet, releases: Sequence[Release]) -> ValuesPlan:
    # The last deployed revision; a first install that failed has none, and its values must not be lost.
    release = next((r for r in releases if r.status == "deployed"), releases[0] if releases else None)
    foreign = _foreign_owner(request, fleet.operator, release)
    release = release if release and release.chart_name == CHART_NAME else None
    before = release.values if release else {}
    defaults = release.defaults if release else fleet.operator.spec if fleet.operator else {}

    declared = merge(*request.files, request.overrides or {})
    require_shapes(declared)
    values = declared if request.files else merge(before, declared)
    values = merge(values, toleration_values(merge(defaults, values), request.taints(fleet)))
    in_force = merge(defaults, before)
    if request.mig_configs:
        for tidy in (False, True):  # tidy only if there is an upgrade anyway
            if not tidy or values != before:
                additions = mig_values(
                    in_force, merge(defaults, values), request.mig_configs, request.mig_names, fleet, tidy
                )
                values = merge(values, additions)

    to_be = merge(defaults, values)
    new_chart = bool(
        release and request.chart_version and request.chart_version.lstrip("v") != release.chart_version.lstrip("v")
    )
    impact = impact_of(in_force, to_be, new_chart, fleet)
    differs = (
        bool(impact.changed)
        if foreign
        else not release or release.status != "deployed" or values != before or new_chart
    )
    # A value that only pins the chart's default changes nothing in force, but it is what the upgrade is for.
    sides = differences(in_force, to_be) if impact.changed else differences(before, values)
    old, new = (redact(side, in_force, to_be) for side in sides)

    outcome = Outcome(changed=differs and not foreign)
    outcome.note(*unknown_keys(declared, defaults), *bad_values(values))
    projected = assuming_values(fleet, in_force, to_be, impact, request.namespace) if outcome.changed else fleet
    if not foreign and fleet.operator:
        outcome.note(*hand_patches(fleet.operator.spec, in_force, declared))
        outcome.note(*(mig_findings(fleet, projected) if outcome.changed else ()))
    outcome.drop(request.ignore_findings)
    if differs:
        outcome.note(*([_change_to_commit(foreign, impact, new)] if foreign else _obstacles(request, releases, impact)))
    if outcome.changed:
        old_chart = {"(chart)": release.chart_version} if release and new_chart else {}
        new_chart_version = {"(chart)": request.chart_version or "latest"} if new_chart or not release else {}
        outcome.diff.append(Change(VALUES_SUBJECT, {**old_chart, **old}, {**new_chart_version, **new}))
    return ValuesPlan(release, values, projected, impact, outcome.changed, outcome)


def _foreign_owner(request: Request, operator: Operator | None, release: Release | None) -> str | None:
    """Whoever would put a change of ours back."""
    if request.owner == "external":
        return "an external tool"
    if release and release.chart_name != CHART_NAME:
        return f"the umbrella chart {release.chart_name}"
    if operator and not release:
        return "something other than a Helm release, such as Argo CD or OLM"
    by_flux = operator and operator.policy and FLUX_LABEL in operator.policy.labels
    return "Flux" if by_flux and request.owner == "auto" else None


def _change_to_commit(owner: str, impact: Impact, change: Json) -> Finding:
    message = f"The operator is managed by {owner}, and {listed(impact.changed)} must change."
    return Finding("change-to-commit", Severity.ERROR, "operator", message, "Commit fix_values there.", change)


def _obstacles(request: Request, releases: Sequence[Release], impact: Impact) -> Iterator[Finding]:
    if releases and releases[0].status.startswith("pending"):
        message = f"Revision {releases[0].revision} is {releases[0].status}: another Helm is at work, or died."
        yield Finding(
            "release-pending", Severity.ERROR, releases[0].name, message, "Wait for it, or run helm rollback."
        )
    if impact.restarts_drivers and not request.allow_driver_restart:
        yield Finding(
            "driver-restart-not-allowed",
            Severity.ERROR,
            listed(impact.driver_causes),
            f"This change restarts the working driver on {counted(len(impact.driver_nodes), 'node')} "
            f"({listed(impact.driver_nodes)}), which their GPU pods do not survive.",
            "Set gpu_fleet_allow_driver_restart: true to go ahead.",
        )
    elif impact.restarts_drivers and impact.operator_upgrades:
        message = (
            "NVIDIA's upgrade controller will restart the drivers and evict GPU pods, outside our budget and checks."
        )
        yield Finding(
            "auto-upgrade-on", Severity.WARNING, "driver.upgradePolicy.autoUpgrade", message, "Set it to false."
        )
