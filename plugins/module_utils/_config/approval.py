"""What a saved plan allows a run to do. The run plans afresh, and leaves out whatever is not in here."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from .._common.codes import Code
from .._common.outcome import Finding, NodeResult, Severity, Status
from .._kube.objects import Node
from .._kube.pods import Pod
from .._kube.workloads.job_kinds import is_service
from .._kube.workloads.jobs import NO_JOBS

# The kinds of work in a saved plan that are not the engine's.
TAINTS, DEADLOCKS = "taints", "deadlocks"


@dataclass(frozen=True)
class ApprovedNode:
    uid: str
    work: frozenset[tuple[str, str]]  # the kind and the target of each goal
    driver_revision: str  # of its driver pod when the plan was saved; once that has changed, its driver is done
    taints: str  # the digest of the taints and labels that were declared for it


@dataclass(frozen=True, eq=False)
class Approval:
    values: str  # the digest of the operator's values, if the plan changes them
    objects: frozenset[str]  # the other things that it changes, by their subjects in the diff
    nodes: Mapping[str, ApprovedNode]
    workloads: frozenset[str]  # that may be evicted, on whichever approved node they then run

    def work_on(self, node: Node) -> frozenset[tuple[str, str]]:
        """Return what may be done to the node. A node that has registered again under its name is another node."""
        approved = self.nodes.get(node.name)
        return approved.work if approved and approved.uid == node.uid else frozenset()

    def has_kind(self, node: Node, *kinds: str) -> bool:
        return any(kind in kinds for kind, _ in self.work_on(node))

    def unnamed(self, pods: Iterable[Pod]) -> list[Pod]:
        return [pod for pod in pods if workload_of(pod) not in self.workloads]


def workload_of(pod: Pod) -> str:
    """Return the identity of the pod's job or service, which a replacement of the pod has too.

    A job is often submitted again under the same name, so the UID of the pod's controller, or its own, is part of it.
    """
    name = NO_JOBS.of(pod).name
    uid = "" if is_service(pod) else pod.owner or pod.uid
    return f"{name} ({uid})" if uid else name


def stale(what: str) -> NodeResult:
    """Return the result for a node that is skipped, because it needs more than the saved plan allows."""
    return NodeResult.of(Status.SKIPPED, Code.PLAN_STALE, f"the saved plan does not include {what}")


def plan_refused(message: str) -> Finding:
    return Finding(
        "plan-stale",
        Severity.ERROR,
        "plan_in",
        message,
        "Run this with --check and gpu_fleet_plan_out instead, and have the new plan approved.",
    )


def digest_of(data: object) -> str:
    """Return a digest of JSON data, which a saved plan holds in place of anything that could be a secret."""
    return hashlib.sha256(json.dumps(data, sort_keys=True, default=str).encode()).hexdigest()
