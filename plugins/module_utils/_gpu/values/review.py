"""Runs the checks on a set of effective values, and collects the fixes that are safe to apply automatically."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from ..._common.outcome import Finding
from ..._kube.helm.tree import lookup, merge, nested, untemplated
from ..._kube.limits import Limits
from ..._kube.objects import Json
from ..._kube.quantities import parse_quantity
from ..fleet import Fleet
from ..operator import ConfigFiles
from .checks.dra import dra_findings
from .checks.driver import driver_findings
from .checks.driver_objects import immutable_changes
from .checks.fixes import SAFE_TO_FIX
from .checks.mig import mig_file_findings
from .checks.nfd import nfd_hides_gpus
from .checks.sharing import sharing_findings
from .checks.tolerations import uneven_tolerations


def raised_earlier(released: Json, effective: Json, overrides: Json) -> Json:
    """Return the driver's memory limit and probe threshold from the release, where they are higher than in the files.

    They are kept because the symptom that made an earlier run raise them disappears once they are in force.
    """
    kept = []
    for path in ("driver.resources.limits.memory", "driver.startupProbe.failureThreshold"):
        was, now = lookup(released, path), lookup(untemplated(effective), path)
        if was and now and lookup(overrides, path) is None and parse_quantity(was) > parse_quantity(now):
            kept.append(nested(path, was))
    return merge(*kept)


@dataclass(frozen=True)
class Review:
    """Checks values against a fleet, its ConfigMaps and its LimitRanges."""

    fleet: Fleet
    config_maps: Mapping[str, ConfigFiles] | None = None  # None if there is no cluster to read
    limits: Limits = field(default_factory=Limits)
    cuda_version: str | None = None
    mig_names: Collection[str] = ()
    ignored: Collection[str] = ()

    def findings(self, effective: Json) -> list[Finding]:
        effective = untemplated(effective)
        found = [
            *driver_findings(effective, self._following_values, self.limits, self.cuda_version),
            *immutable_changes(effective, self.fleet.operator),
            *dra_findings(effective, self.fleet.operator),
            *uneven_tolerations(effective),
            *nfd_hides_gpus(effective),
            *sharing_findings(effective, self.fleet, self.config_maps),
            *mig_file_findings(effective, self.config_maps, self.mig_names),
        ]
        return [finding for finding in found if finding.id not in self.ignored]

    @cached_property
    def _following_values(self) -> Fleet:
        """Return the fleet without the nodes whose driver comes from an NVIDIADriver other than the chart's."""
        if not (self.fleet.operator and self.fleet.operator.uses_driver_objects):
            return self.fleet
        nodes = map(self.fleet.gpu_node, self.fleet.nodes)
        return replace(self.fleet, nodes={node.name: node.node for node in nodes if not node.has_own_driver_object})

    def fixes(self, effective: Json) -> tuple[Json, list[Finding]]:
        """Return the merged values of all safe fixes, and the findings that those fix."""
        fixable = [finding for finding in self.findings(effective) if finding.id in SAFE_TO_FIX and finding.fix_values]
        return merge(*(finding.fix_values or {} for finding in fixable)), fixable
