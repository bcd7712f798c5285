"""Works out the values that fix broken drivers, such as a higher memory limit for one that is OOM-killed."""

from __future__ import annotations

from collections.abc import Iterable

from ..._cluster.reader import ClusterReader
from ..._gpu.diagnosis import causes
from ..._gpu.drivers.upgrades import has_outdated_pod
from ..._gpu.fleet import Fleet, GpuNode
from ..._gpu.values.review import Review
from ..._kube.helm.tree import merge
from ..._kube.objects import Json

CURABLE = (causes.DRIVER_OOM, causes.PROBE_TIMEOUT, causes.DRIVER_POD_REFUSED)
FORESEEN = ("driver-memory-low", "probe-budget-short")


def needed_fixes(reader: ClusterReader, nodes: Iterable[GpuNode]) -> list[Json]:
    """Return the values that the nodes' diagnoses ask for. An outdated pod has not tried the present values yet."""
    diagnoses = (reader.diagnose(node) for node in nodes if not has_outdated_pod(node))
    return [diagnosis.cure or {} for diagnosis in diagnoses if diagnosis and diagnosis.cause in CURABLE]


def cures(reader: ClusterReader, fleet: Fleet, names: Iterable[str], review: Review, effective: Json) -> Json:
    """Return the values that cure those of the nodes whose driver the values define."""
    of_values = (node for node in map(fleet.gpu_node, names) if not node.has_own_driver_object)
    if not (seen := needed_fixes(reader, of_values)):
        return {}
    # The checks find the fault that would show next, which saves a build, and they know the LimitRange's maximum.
    foreseen = [finding.fix_values or {} for finding in review.findings(effective) if finding.id in FORESEEN]
    return merge(*seen, *foreseen)
