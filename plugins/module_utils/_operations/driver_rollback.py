"""Going back from a driver version whose canary failed, and staying back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Callable

from .._cluster.evidence import Evidence
from .._common.outcome import Finding, Severity
from .._common.text import shortened
from .._common.times import format_timestamp
from .._gpu import upgrades
from .._gpu.driver import platform_of, running_version, target_of
from .._gpu.fleet import Fleet, GpuNode
from .._gpu.operands import Operand
from .._gpu.values.tree import lookup, merge
from .._kube.helm import Release
from .._kube.objects import Json
from .._rollout.state import Rejection, SharedState

REJECTED = "driver-rejected"


@dataclass(frozen=True)
class Retreat:
    rejection: Rejection
    driver: Json  # the section of the values to use instead
    is_new: bool

    def applied_to(self, values: Json) -> Json:
        """Who drives upgrades is no part of the driver that failed."""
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


def failed_canary(evidence: Evidence, fleet: Fleet, state: SharedState, version: str) -> Rejection | None:
    """One node's failure says nothing against a version that works on its like."""
    nodes = [
        node for node in map(fleet.gpu_node, fleet.nodes) if (target := target_of(node)) and target.version == version
    ]
    failures = {f.node: f.cause for f in state.failures if f.goal.startswith(f"driver {version} ") and not f.drains}
    for node in nodes:
        if upgrades.state_of(node) != upgrades.DONE and not upgrades.has_outdated_pod(node):
            diagnosis = evidence.diagnose(node)
            failures.update({node.name: str(diagnosis)} if upgrades.is_stuck(node, diagnosis) else {})
    proven = {
        platform_of(node) for node in nodes if _runs(node) == version and node.resources and node.name not in failures
    }
    for name, cause in sorted(failures.items()):
        if not (platform_of(fleet.gpu_node(name)) in proven if name in fleet.nodes else proven):
            return Rejection(version, name, format_timestamp(fleet.now), shortened(cause))
    return None


def earlier_driver(fleet: Fleet, version: str, history: Callable[[], Sequence[Release]]) -> Json | None:
    """From Helm's history, or else the version that other nodes still run."""
    for release in history():
        earlier = lookup(merge(release.defaults, release.values), "driver.version")
        if earlier and str(earlier) != version:
            return {**(release.values.get("driver") or {}), "version": earlier}
    others = {found for node in map(fleet.gpu_node, fleet.nodes) if (found := _runs(node)) and found != version}
    return {"version": others.pop()} if len(others) == 1 else None


def _runs(node: GpuNode) -> str | None:
    pod = node.pod(Operand.DRIVER)
    return running_version(node) if pod and pod.ready else None
