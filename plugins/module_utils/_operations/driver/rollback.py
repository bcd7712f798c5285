"""Rolls the values back from a driver version whose canary failed, and keeps later runs from trying it again."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Callable

from ..._cluster.reader import ClusterReader
from ..._common.codes import Code
from ..._common.outcome import Finding, Severity
from ..._common.text import shortened
from ..._common.times import format_timestamp, parse_timestamp
from ..._gpu.diagnosis import causes
from ..._gpu.diagnosis.causes import Outlook
from ..._gpu.drivers import upgrades
from ..._gpu.drivers.versions import platform_of, running_version, target_of
from ..._gpu.fleet import Fleet, GpuNode
from ..._gpu.operands import Operand
from ..._kube.helm.releases import Release
from ..._kube.helm.tree import lookup, merge
from ..._kube.objects import Json
from ..._rollout.goals import DRIVER, Goal
from ..._rollout.stored.record import readable_record
from ..._rollout.stored.state import Rejection, SharedState

REJECTED = "driver-rejected"
OF_A_VERSION = (causes.IMAGE_MISSING, causes.BUILD_FAILED, causes.DRIVER_FAILED, causes.DRIVER_UNSUPPORTED)


@dataclass(frozen=True)
class Rollback:
    rejection: Rejection
    driver: Json  # the section of the values to use instead
    is_new: bool  # this run decided on it, so the rejection is not stored yet

    def applied_to(self, values: Json) -> Json:
        """Return the values with the earlier driver. The upgrade policy stays, as it is no part of what failed."""
        policy = lookup(values, "driver.upgradePolicy")
        section = {key: value for key, value in self.driver.items() if key != "upgradePolicy"}
        return {**values, "driver": {**section, **({"upgradePolicy": policy} if policy else {})}}

    @property
    def finding(self) -> Finding:
        return rejection_finding(self.rejection, "driver.version", "the driver's earlier values stand")


def rejection_finding(rejection: Rejection, subject: str, consequence: str) -> Finding:
    message = f"{rejection.version} failed on {rejection.node} at {rejection.since} ({rejection.cause}), "
    remedy = "Declare another version, or add -e gpu_fleet_retry_failed=true."
    return Finding(REJECTED, Severity.ERROR, subject, f"{message}so {consequence}.", remedy)


@dataclass(frozen=True)
class VersionVerdict:
    """What a version has shown on the nodes that are to get it."""

    rejection: Rejection | None  # set if the version has failed, and is still being rolled out
    is_proven: bool  # it works on some node
    others: Counter[str]  # the number of working nodes that run each other version


def judge_version(
    version: str, reader: ClusterReader, nodes: Sequence[GpuNode], fleet: Fleet, state: SharedState
) -> VersionVerdict:
    """Judge a version by the nodes that are to get it, and by the failures of nodes that no longer exist."""
    names = {node.name for node in nodes}
    failures = _failures(version, reader, nodes, state)
    failures = {name: cause for name, cause in failures.items() if name in names or name not in fleet.nodes}
    working = [node for node in nodes if node.resources and node.name not in failures and version_of_ready_pod(node)]
    proven = {platform_of(node) for node in working if version_of_ready_pod(node) == version}
    rejection = None
    for name, cause in sorted(failures.items()):
        node = fleet.gpu_node(name) if name in fleet.nodes else None
        diagnosis = reader.diagnose(node) if node else None
        failed_test = node is not None and (record := readable_record(node.node)) is not None and record.failed_test
        if node and not failed_test and (diagnosis is None or diagnosis.outlook is Outlook.NEEDS_RESTART):
            continue
        # Once the version works somewhere, a failure counts only on another platform, and if the version may cause it.
        if not proven or (node and diagnosis and platform_of(node) not in proven and diagnosis.cause in OF_A_VERSION):
            rejection = rejection or Rejection(version, name, format_timestamp(fleet.now), shortened(cause))
    others = Counter(found for node in working if (found := version_of_ready_pod(node)) and found != version)
    return VersionVerdict(None if proven and not others else rejection, bool(proven), others)


def stored_rejection(version: str, state: SharedState, retries_before: float) -> Rejection | None:
    """Return an earlier rollback of the version, unless that was before `retries_before`."""
    recent = (each for each in state.rejections if parse_timestamp(each.since) + 1 >= retries_before)
    return next((rejection for rejection in recent if rejection.version == version), None)


def plan_rollback(
    version: str, reader: ClusterReader, fleet: Fleet, state: SharedState, history: Callable[[], Sequence[Release]]
) -> Rollback | None:
    """Return the rollback of the values, if their version has failed and an earlier one is known to work."""
    of_values = (node for node in map(fleet.gpu_node, fleet.nodes) if not node.has_own_driver_object)
    nodes = [node for node in of_values if (target := target_of(node)) and target.version == version]
    verdict = judge_version(version, reader, nodes, fleet, state)
    rejection, others = verdict.rejection, verdict.others
    if rejection is None:
        return None
    revisions = [
        (str(lookup(merge(r.defaults, r.values), "driver.version")), r.values.get("driver") or {}) for r in history()
    ]
    candidates = [found for found, _ in (*others.most_common(), *revisions)]  # what nodes run, then what Helm had
    earlier = candidates[0] if candidates else version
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
            if upgrades.is_stuck(node, diagnosis):
                failures[node.name] = str(diagnosis)
    return failures


def _is_suspect(version: str, state: SharedState) -> bool:
    has_failed = any(failure.counts_against(Goal(DRIVER, version)) for failure in state.failures)
    return has_failed or any(rejection.version == version for rejection in state.rejections)


def version_of_ready_pod(node: GpuNode) -> str | None:
    """Return the version of the node's driver pod if that is Ready."""
    pod = node.pod(Operand.DRIVER)
    return running_version(node) if pod and pod.ready else None
