"""Finds out who applies the operator's values, and which values are in force."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from ..._common.stored import PREFIX
from ..._gpu.operator import Operator, has_chart_labels
from ..._gpu.values.chart.keys import CHART_NAME
from ..._gpu.values.chart.policy import live_values
from ..._gpu.values.chart.versions import Version, assumed_defaults, parse_version
from ..._gpu.values.drift import Drift
from ..._kube.helm.releases import Release
from ..._kube.objects import Json
from ..._kube.reconcilers import reconciler_of
from .request import Request

# A label on the Helm revisions that we make. Later revisions inherit the label, so its value is the number of our
# revision.
OUR_REVISION = PREFIX + "revision"


class Route(Enum):
    """How new values reach the cluster."""

    HELM = auto()
    POLICY = auto()  # we write the ClusterPolicy ourselves
    COMMIT = auto()  # another tool applies them, so the user has to commit them
    NOWHERE = auto()  # there is no cluster


@dataclass(frozen=True)
class Installation:
    """How the operator is installed, and with which values.

    `release` is the Helm revision in force, and `latest` the newest revision, which may be failed or pending. `owner`
    names another tool that manages the operator, if there is one.
    """

    route: Route
    named_version: str | None  # the version of the chart that will read the values
    defaults: Json
    values: Json = field(default_factory=dict)  # the values that the user set
    owner: str = ""
    release: Release | None = None
    latest: Release | None = None
    drift: Drift = field(default_factory=Drift)
    latest_is_ours: bool = False

    @property
    def version(self) -> Version:
        return parse_version(self.named_version)

    @property
    def is_pending(self) -> bool:
        return self.latest is not None and self.latest.is_pending

    @classmethod
    def offline(cls, request: Request) -> Installation:
        named = [found.chart_version for found in request.files.values() if found.chart_version]
        version = request.chart_version or (named[-1] if named else None)
        return cls(Route.NOWHERE, version, assumed_defaults(parse_version(version)))

    @classmethod
    def of(cls, request: Request, operator: Operator | None, releases: Sequence[Release]) -> Installation:
        """Return the installation that the operator and its Helm revisions show. `releases` are sorted newest first."""
        # Use the last deployed revision. After a failed first install there is none, and its values must not be lost.
        release = next((r for r in releases if r.status == "deployed"), releases[0] if releases else None)
        owner, policy = _other_owner(request, operator, release), operator.policy if operator else None
        route = Route.COMMIT if owner else Route.POLICY if operator and not release else Route.HELM
        if release and release.chart_name == CHART_NAME:
            version: str | None = request.chart_version or release.chart_version
            drift = Drift.between(release, operator) if operator else Drift()
            is_ours = any(each.stored.labels.get(OUR_REVISION) == str(releases[0].revision) for each in releases)
            return cls(route, version, release.defaults, release.values, owner, release, releases[0], drift, is_ours)
        version = request.chart_version or (policy.labels.get("app.kubernetes.io/version") if policy else None)
        embeds = route is Route.COMMIT and bool(request.files or request.mig_configs)
        defaults = live_values(operator, embeds) if operator else assumed_defaults(parse_version(version))
        return cls(route, version, defaults, owner=owner)


def _other_owner(request: Request, operator: Operator | None, release: Release | None) -> str:
    """Return a description of the other tool that manages the operator, or an empty string if there is none."""
    if request.owner == "external":
        return "an external tool"
    if release and release.chart_name != CHART_NAME:
        return f"the umbrella chart {release.chart_name}"
    if release and request.owner == "helm":
        return ""
    reconciler = reconciler_of(release.stored) if release else None
    if reconciler or not operator or not operator.policy:
        return reconciler or ""
    is_rendered = not release and has_chart_labels(operator.policy)
    by_hand = "whoever keeps its GPUCluster" if operator.uses_dra and not release else ""
    return reconciler_of(operator.policy) or ("a tool such as Argo CD" if is_rendered else by_hand)
