"""Reads the state of the operator's own upgrade controller, and finds what blocks that controller."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from ..._common.outcome import Finding, Severity
from ..._common.text import listed
from ..._kube.helm.tree import lookup
from ..._kube.objects import Json, Node
from ..diagnosis import causes
from ..diagnosis.causes import Diagnosis
from ..diagnosis.driver_pod import failing_container
from ..fleet import Fleet, GpuNode
from ..labels import UPGRADE_STATE, UPGRADE_WAS_CORDONED
from ..operands import Operand
from .versions import is_outdated, target_of

REQUIRED, FAILED, DONE = "upgrade-required", "upgrade-failed", "upgrade-done"
SKIP = "nvidia.com/gpu-driver-upgrade.skip"
DEFAULT_MAX_UNAVAILABLE = "25%"
CRASHES_BEFORE_FAILURE = 3  # a single crash with no known cause may be a brief outage of a package mirror


def state_of(node: GpuNode) -> str:
    """Return the node's upgrade state. A node without the state label counts as done."""
    return node.labels.get(UPGRADE_STATE) or DONE


def has_outdated_pod(node: GpuNode) -> bool:
    pod, target = node.pod(Operand.DRIVER), target_of(node)
    return bool(pod and target and is_outdated(pod, target))


def will_not_become_ready(node: GpuNode, diagnosis: Diagnosis | None) -> bool:
    """Return whether waiting is pointless, because the diagnosis is permanent or the driver pod keeps crashing."""
    pod = node.pod(Operand.DRIVER)
    failing = failing_container(pod) if pod else None
    keeps_crashing = failing is not None and failing.restarts >= CRASHES_BEFORE_FAILURE
    if diagnosis is None or diagnosis.is_transient or diagnosis.cause is causes.STUCK_TERMINATING:
        return False
    return diagnosis.outlook.is_permanent or keeps_crashing


def is_stuck(node: GpuNode, diagnosis: Diagnosis | None) -> bool:
    """Return whether the upgrade controller has started on the node and cannot finish it.

    The controller's own state is not enough, because it sets no time limit on an image pull that fails.
    """
    state, pod = state_of(node), node.pod(Operand.DRIVER)
    if state == FAILED:  # the controller does finish a failed node once its pod is up to date and Ready
        return has_outdated_pod(node) or not (pod is None or pod.ready or (diagnosis and diagnosis.is_transient))
    awaits_pod = state in ("pod-restart-required", "validation-required") and not has_outdated_pod(node)
    return awaits_pod and will_not_become_ready(node, diagnosis)


def nodes_blocking_upgrades(fleet: Fleet, diagnoses: Mapping[str, Diagnosis | None]) -> dict[str, str]:
    """Return the nodes that block the upgrade of all waiting nodes, each with the reason.

    The result is empty while any node can make progress. If the limit is invalid or zero, the result names
    `maxUnavailable` in place of a node.
    """
    nodes = [fleet.gpu_node(name) for name, node in fleet.nodes.items() if UPGRADE_STATE in node.labels]
    waiting = [node for node in nodes if state_of(node) == REQUIRED and node.labels.get(SKIP) != "true"]
    upgrading = [node for node in nodes if state_of(node) not in (REQUIRED, DONE)]
    are_all_stuck = all(is_stuck(node, diagnoses.get(node.name)) for node in upgrading)
    can_move = not are_all_stuck or any(node.node.cordoned for node in waiting)  # a cordoned node needs no slot
    if not waiting or can_move or fleet.operator is None:
        return {}
    policy = lookup(fleet.operator.spec, "driver.upgradePolicy") or {}
    limit = str(policy.get("maxUnavailable", DEFAULT_MAX_UNAVAILABLE))
    if not (max_unavailable := _most_unavailable(limit, len(nodes))):
        problem = "is neither a number nor a percentage" if max_unavailable is None else "lets no node start"
        return {"maxUnavailable": f"{limit!r} {problem}"}
    slots = {node.name: state_of(node) for node in upgrading}
    if len(slots) >= (policy.get("maxParallelUpgrades") or math.inf):
        return slots
    unavailable = {
        n.name: "cordoned" if n.node.ready else "not Ready" for n in nodes if n.node.cordoned or not n.node.ready
    }
    return {**unavailable, **slots} if len(unavailable) >= max_unavailable else {}


def parallel_upgrades(spec: Json, nodes: int) -> int:
    """Return how many of `nodes` nodes the controller upgrades at once. maxParallelUpgrades 0 means no limit."""
    policy = lookup(spec, "driver.upgradePolicy") or {}
    slots = policy.get("maxParallelUpgrades", 1)
    limit = str(policy.get("maxUnavailable") or DEFAULT_MAX_UNAVAILABLE)  # the chart renders 0 as the default
    return min(slots if isinstance(slots, int) and slots else nodes, _most_unavailable(limit, nodes) or 0)


def _most_unavailable(limit: str, nodes: int) -> int | None:
    """Return maxUnavailable as a number of nodes, or None for text that the CRD accepts but the controller fails on."""
    if not re.fullmatch(r"[0-9]+%?", limit):
        return None
    return math.ceil(nodes * float(limit[:-1]) / 100) if limit.endswith("%") else int(limit)


def upgrade_findings(fleet: Fleet, diagnoses: Mapping[str, Diagnosis | None]) -> Iterator[Finding]:
    for node in map(fleet.gpu_node, diagnoses):
        if state_of(node) == FAILED and is_stuck(node, diagnoses[node.name]):
            yield failed_finding(node, diagnoses[node.name])
    if holders := nodes_blocking_upgrades(fleet, diagnoses):
        yield blocked_finding(holders)


def failed_finding(node: GpuNode, diagnosis: Diagnosis | None) -> Finding:
    cause = str(diagnosis) if diagnosis else "its driver works, so probably a GPU pod could not be evicted"
    remedy = "Remove the cause, and run: ansible-playbook gpuops.fleet.driver_recovery"
    return Finding("upgrade-failed", Severity.ERROR, node.name, f"The operator gave up its upgrade ({cause}).", remedy)


def blocked_finding(holders: Mapping[str, str]) -> Finding:
    blockers = listed(f"{name} ({why})" for name, why in sorted(holders.items()))
    message = f"The operator's driver upgrade is held up by {blockers}."
    remedy = "Repair or uncordon those nodes, or raise maxParallelUpgrades and maxUnavailable."
    return Finding("upgrade-blocked", Severity.ERROR, "driver.upgradePolicy", message, remedy)


def assuming_upgraded(node: Node) -> Node:
    """Return the node as the upgrade controller will leave it."""
    is_taken = node.labels.get(UPGRADE_STATE, DONE) not in (DONE, REQUIRED)
    cordoned = UPGRADE_WAS_CORDONED in node.annotations if is_taken else node.cordoned
    return replace(node, labels={**node.labels, UPGRADE_STATE: DONE}, cordoned=cordoned)
