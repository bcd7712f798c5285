"""The signs that a node is not ours to disturb: a pause, or another tool at work on it."""

from __future__ import annotations

from .._common.stored import PAUSED
from .._gpu.labels import UPGRADE_STATE, UPGRADE_WAS_CORDONED
from .._kube.objects import Node
from .ledger import SharedState

NVSENTINEL_STATE = "dgxc.nvidia.com/nvsentinel-state"
BY_TAINT = {
    "ToBeDeletedByClusterAutoscaler": "an autoscaler is removing it",
    "karpenter.sh/disrupted": "an autoscaler is removing it",
    "cloud.google.com/impending-node-termination": "its cloud is about to stop it",
    "aws-node-termination-handler/": "its cloud is about to stop it",
    "medik8s.io/drain": "the Node Maintenance Operator has it",
    "kubevirt.io/drain": "KubeVirt is draining it",
}
# With the value that shows it, or None for any.
BY_ANNOTATION = {
    "weave.works/kured-reboot-in-progress": (None, "kured is rebooting it"),
    "machineconfiguration.openshift.io/state": ("Working", "OpenShift is updating it"),
    "flatcar-linux-update.v1.flatcar-linux.net/reboot-in-progress": ("true", "Flatcar's updater is rebooting it"),
}


def paused_because(node: Node, state: SharedState) -> str | None:
    if state.paused is not None:
        return f"work on the cluster is paused: {state.paused}"
    return f"paused: {node.annotations[PAUSED]}" if PAUSED in node.annotations else None


def other_controller(node: Node, for_a_person: bool = False) -> str | None:
    """A person may have a node that a controller has yet to reach, or has given up on: that is how it gets mended."""
    idle = ("", "upgrade-done", *(("upgrade-required", "upgrade-failed") if for_a_person else ()))
    if (state := node.labels.get(UPGRADE_STATE, "")) not in idle:
        return f"the operator's upgrade controller has it in {state}"
    if (state := node.labels.get(NVSENTINEL_STATE, "")) and not (for_a_person and state.endswith("-failed")):
        return f"NVSentinel has it in {state}"
    for prefix, reason in BY_TAINT.items():
        if any(taint["key"].startswith(prefix) for taint in node.taints):
            return reason
    for key, (value, reason) in BY_ANNOTATION.items():
        if key in node.annotations and value in (None, node.annotations[key]):
            return reason
    return None


def has_foreign_cordon(node: Node) -> bool:
    """For a node with no record. The upgrade controller's would end under ours, and we would keep it for ever."""
    upgrading = node.labels.get(UPGRADE_STATE, "") not in ("", "upgrade-done", "upgrade-required")
    return node.cordoned and (not upgrading or UPGRADE_WAS_CORDONED in node.annotations)
