"""Going back from a driver version whose canary failed, and staying back."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Callable

from ..._cluster.reader import ClusterReader
from ..._common.codes import Code
from ..._common.outcome import Finding, Severity
from ..._common.text import shortened
from ..._common.times import format_timestamp
from ..._gpu import upgrades
from ..._gpu.diagnosis import causes
from ..._gpu.diagnosis.causes import Outlook
from ..._gpu.driver import platform_of, running_version, target_of
from ..._gpu.fleet import Fleet, GpuNode
from ..._gpu.operands import Operand
from ..._gpu.values.tree import lookup, merge
from ..._kube.helm_releases import Release
from ..._kube.objects import Json
from ..._rollout.goals import DRIVER, Goal
from ..._rollout.state import Rejection, SharedState

REJECTED = "driver-rejected"
OF_A_VERSION = (causes.IMAGE_MISSING, causes.BUILD_FAILED, causes.DRIVER_FAILED)


@dataclass(frozen=True)
class Rollback:
    rejection: Rejection
    driver: Json  # the section of the values to use instead
    is_new: bool

    def applied_to(self, values: Json) -> Json:
        """Return the values with the earlier driver. The upgrade policy stays, as it is no part of what failed."""
        policy = lookup(values, "driver.upgradePolicy")
        section = {key: value for key, value in self.driver.items() if key != "upgradePolicy"}
        return {**values, "driver": {**section, **({"upgradePolicy": policy} if policy else {})}}

    @property
    def finding(self) -> Finding:
        rejected = self.rejection
        message = f"{rejected.version} failed on {rejected.node} at {rejected.since} ({rejected.cause}), "
        message += "so the driver's earlier values stand."
        return Finding(
            REJECTED, Severity.ERROR, "driver.version", message, "Declare another version, or set retry_failed."
        )


def plan_rollback(
    version: str, reader: ClusterReader, fleet: Fleet, state: SharedState, history: Callable[[], Sequence[Release]]
) -> Rollback | None:
    """Return the rollback, if the version is still being rolled out, has failed, and an earlier one is known to
    work.
    """
    nodes = [
        node for node in map(fleet.gpu_node, fleet.nodes) if (target := target_of(node)) and target.version == version
    ]
    failures = _failures(version, reader, nodes, state)
    working = [node for node in nodes if node.resources and node.name not in failures and _runs(node)]
    proven = {platform_of(node) for node in working if _runs(node) == version}
    rejection = None
    for name, cause in sorted(failures.items()):
        node = fleet.gpu_node(name) if name in fleet.nodes else None
        diagnosis = reader.diagnose(node) if node else None
        if node and (diagnosis is None or diagnosis.outlook is Outlook.NEEDS_RESTART):
            continue
        # Once it works somewhere, only what may be the version's own doing, on another kind of node, counts against it.
        if not proven or (node and diagnosis and platform_of(node) not in proven and diagnosis.cause in OF_A_VERSION):
            rejection = rejection or Rejection(version, name, format_timestamp(fleet.now), shortened(cause))
    others = Counter(found for node in working if (found := _runs(node)) and found != version)
    if rejection is None or (proven and not others):
        return None
    revisions = [
        (str(lookup(merge(r.defaults, r.values), "driver.version")), r.values.get("driver") or {}) for r in history()
    ]
    earlier = others.most_common(1)[0][0] if others else revisions[0][0] if revisions else version
    if earlier == version or (not others and _is_suspect(earlier, state)):
        return None
    section: Json = next((driver for found, driver in revisions if found == earlier), {})
    return Rollback(rejection, {**section, "version": earlier}, is_new=True)


def _failures(version: str, reader: ClusterReader, nodes: Sequence[GpuNode], state: SharedState) -> dict[str, str]:
    """Return why the version failed, by node: from our ledger, and from nodes on which NVIDIA's controller is stuck."""
    own = (f for f in state.failures if f.counts_against(Goal(DRIVER, version)))
    failures = {f.node: f.cause for f in own if not f.drains and f.code != Code.CANARY_LOST}
    for node in nodes:
        if upgrades.state_of(node) != upgrades.DONE and not upgrades.has_outdated_pod(node):
            diagnosis = reader.diagnose(node)
            failures.update({node.name: str(diagnosis)} if upgrades.is_stuck(node, diagnosis) else {})
    return failures


def _is_suspect(version: str, state: SharedState) -> bool:
    has_failed = any(failure.counts_against(Goal(DRIVER, version)) for failure in state.failures)
    return has_failed or any(rejection.version == version for rejection in state.rejections)


def _runs(node: GpuNode) -> str | None:
    pod = node.pod(Operand.DRIVER)
    return running_version(node) if pod and pod.ready else None
