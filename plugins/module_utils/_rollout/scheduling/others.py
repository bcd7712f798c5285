"""The signs that a node is not ours to disturb: a pause, or another tool at work on it."""

from __future__ import annotations

import json
from collections.abc import Iterable
from contextlib import suppress

from ..._common.codes import Code
from ..._common.outcome import NodeResult, Status
from ..._common.stored import PAUSED
from ..._gpu.labels import UPGRADE_STATE, UPGRADE_WAS_CORDONED
from ..._kube.objects import DaemonSet, Node
from ..model import NodeView
from ..stored.state import SharedState

NVSENTINEL_STATE, NVSENTINEL_EVENT = "dgxc.nvidia.com/nvsentinel-state", "quarantineHealthEvent"
KURED_LOCK = "weave.works/kured-node-lock"
# The marks of other tools. A new one is a row here, and a case in tests/unit/rollouts/test_other_tools.py.
# By the start of the taint's key.
BY_TAINT = {
    "ToBeDeletedByClusterAutoscaler": "an autoscaler is removing it",
    "karpenter.sh/disrupted": "an autoscaler is removing it",
    "cloud.google.com/impending-node-termination": "its cloud is about to stop it",
    "aws-node-termination-handler/": "its cloud is about to stop it",
    "medik8s.io/drain": "the Node Maintenance Operator has it",
    "medik8s.io/remediation": "a remediator of medik8s has it",
    "medik8s.io/fence-agents-remediation": "a remediator of medik8s has it",
    "remediation.medik8s.io/": "a remediator of medik8s has it",
    "node.kubernetes.io/out-of-service": "someone has declared it out of service",
    "kubevirt.io/drain": "KubeVirt is draining it",
}
# By the start of the annotation's key, with the value that shows the work, or None for any value.
BY_ANNOTATION = {
    "weave.works/kured-reboot-in-progress": (None, "kured is rebooting it"),
    "machineconfiguration.openshift.io/state": ("Working", "OpenShift is updating it"),
    "flatcar-linux-update.v1.flatcar-linux.net/reboot-in-progress": ("true", "Flatcar's updater is rebooting it"),
    NVSENTINEL_EVENT: (None, "NVSentinel has quarantined it"),
    "skyhook.nvidia.com/cordon_": (None, "Skyhook has cordoned it"),
}
# By the label of an unfinished pod on the node.
BY_POD_LABEL = {"upgrade.cattle.io/node": "Rancher's upgrade controller is upgrading it"}


def why_paused(node: Node, state: SharedState) -> NodeResult | None:
    if state.paused is not None:
        return NodeResult.of(Status.SKIPPED, Code.PAUSED, f"work on the cluster is paused: {state.paused}")
    if PAUSED in node.annotations:
        return NodeResult.of(Status.SKIPPED, Code.PAUSED, f"paused: {node.annotations[PAUSED]}")
    return None


def hands_off(node: NodeView, for_a_person: bool) -> NodeResult | None:
    """Return why we must not begin anything on the node: a pause, or another tool."""
    return why_paused(node.node, node.state) or _skipped_for(other_tool(node, for_a_person))


def other_tool(node: NodeView, for_a_person: bool = False) -> str | None:
    """Return which other tool is at work on the node, by the node's own marks, the tools' locks and its pods."""
    pods = node.occupants.pods if node.occupants else ()
    by_pod = next((reason for label, reason in BY_POD_LABEL.items() for pod in pods if label in pod.labels), None)
    return other_controller(node.node, for_a_person) or node.state.locked.get(node.name) or by_pod


def other_controller(node: Node, for_a_person: bool = False) -> str | None:
    """Return which other controller has marked the node.

    A person may take a node that a controller has yet to reach, or has given up on, because that is how it gets mended.
    """
    idle = ("", "upgrade-done", *(("upgrade-required", "upgrade-failed") if for_a_person else ()))
    if (state := node.labels.get(UPGRADE_STATE, "")) not in idle:
        return f"the operator's upgrade controller has it in {state}"
    return _other_maintainer(node, for_a_person)


def why_hands_off(node: Node, state: SharedState) -> NodeResult | None:
    """Return why not even a stuck pod may be force-deleted on the node: a pause, or another tool.

    NVIDIA's upgrade controller does not count here, because that controller is itself waiting for the pod to go.
    """
    tool = _other_maintainer(node, for_a_person=True) or state.locked.get(node.name)
    return why_paused(node, state) or _skipped_for(tool)


def _skipped_for(tool: str | None) -> NodeResult | None:
    return NodeResult.of(Status.SKIPPED, Code.OTHER_TOOL, tool) if tool else None


def _other_maintainer(node: Node, for_a_person: bool) -> str | None:
    """Return which tool, other than the operator's upgrade controller, has marked the node."""
    if (state := node.labels.get(NVSENTINEL_STATE, "")) and not (for_a_person and state.endswith("-failed")):
        return f"NVSentinel has it in {state}"
    is_given_up = bool(state)  # NVSentinel's annotations stay on a node that it has failed to repair
    for prefix, reason in BY_TAINT.items():
        if any(taint["key"].startswith(prefix) for taint in node.taints):
            return reason
    for prefix, (wanted, reason) in BY_ANNOTATION.items():
        if is_given_up and prefix == NVSENTINEL_EVENT:
            continue
        if any(key.startswith(prefix) and wanted in (None, value) for key, value in node.annotations.items()):
            return reason
    return None


def may_hold_lock(daemonset: DaemonSet) -> bool:
    """Return whether this is kured's DaemonSet. Unless kured is told to annotate nodes, its only mark is there."""
    images = [container.get("image", "") for container in daemonset.pod_spec["containers"]]
    return KURED_LOCK in daemonset.annotations or any("kured" in name for name in (daemonset.name, *images))


def locked_nodes(daemonsets: Iterable[DaemonSet]) -> dict[str, str]:
    """Return the nodes that hold kured's lock. The lock names one node, or with `--concurrency` lists several."""
    locked = {}
    for daemonset in (each for each in daemonsets if KURED_LOCK in each.annotations):
        # kured cannot act under a lock that it cannot read.
        with suppress(AttributeError, LookupError, TypeError, ValueError):
            lock = json.loads(daemonset.annotations[KURED_LOCK])
            holders = lock.get("locks", [lock])
            locked.update({holder["nodeID"]: "kured is rebooting it" for holder in holders})
    return locked


def has_foreign_cordon(node: Node) -> bool:
    """Return whether a node with no record has a cordon that must outlast ours.

    The upgrade controller's cordon does not count: it would end unseen under ours, and we would keep it for ever.
    """
    upgrading = node.labels.get(UPGRADE_STATE, "") not in ("", "upgrade-done", "upgrade-required")
    return node.cordoned and (not upgrading or UPGRADE_WAS_CORDONED in node.annotations)
