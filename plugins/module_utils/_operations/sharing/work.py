"""Changing how a node shares its GPUs, through the engine."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from ..._common.codes import Code
from ..._common.outcome import OK, Change, NodeResult, Status
from ..._common.text import pairs
from ..._config.settings import NodeSettings
from ..._gpu.diagnosis import causes
from ..._gpu.fleet import GpuNode
from ..._gpu.labels import DEPLOY, PLUGIN_CONFIG, is_inspected
from ..._gpu.mig.layout import expected_resources, selected_definition
from ..._gpu.operands import Operand
from ..._gpu.sharing.configs import find_entry
from ..._gpu.sharing.settings import (
    MPS,
    Sharing,
    device_kinds,
    is_shared_by_us,
    plugin_files,
    sharing_in_force,
    with_sharing,
    without_sharing,
)
from ..._gpu.supply.state import expected_whole_gpus
from ..._kube.helm.tree import lookup
from ..._rollout.goals import MIG, SHARING, Goal
from ..._rollout.model import Action, Done, Fail, NodeView, Verdict, Wait
from ..._rollout.work import ClaimedNode, Work
from ..mig.work import gpu_cohort
from ..operand_control import restart

NODE_TIMEOUT = 600
# A plugin that cannot start with its config is cured by another config, whichever cause that shows as.
ALLOWING_A_NEW_CONFIG = (causes.PLUGIN_OUTDATED, causes.OPERAND_NOT_READY, causes.NO_GPUS)


class SharingWork(Work):
    """Selects the device plugin config that gives each node its declared time-slicing or MPS."""

    kind = SHARING
    cures = (causes.PLUGIN_OUTDATED,)

    def __init__(self, settings: Mapping[str, NodeSettings]) -> None:
        self._declared = {name: own.sharing for name, own in settings.items() if own.sharing}

    def plan(self, node: NodeView) -> Action | NodeResult | None:
        gpu, diagnosis, sharing = node.gpu, node.diagnosis, self._declared.get(node.name)
        if sharing is None:
            return None
        if not gpu.operator or not gpu.expects(Operand.PLUGIN):
            return _without_plugin(gpu, sharing)
        is_selected = sharing_in_force(gpu) == sharing and not _follows_earlier_default(gpu, sharing)
        if is_selected and not (diagnosis and diagnosis.cause is causes.PLUGIN_OUTDATED):
            return OK if diagnosis is None or gpu.resources else _waiting(sharing, node)
        if diagnosis and diagnosis.cause not in ALLOWING_A_NEW_CONFIG and not _has_failing_plugin(gpu):
            return _waiting(sharing, node)
        key = gpu.labels.get(PLUGIN_CONFIG, "") if is_selected else _entry_for(gpu, sharing)
        if key is None:
            text = f"sharing {sharing} lacks its device plugin config; gpuops.fleet.converge adds it, or says how to"
            return NodeResult.of(Status.BLOCKED, Code.SHARING_UNAVAILABLE, text)
        return _action(gpu, sharing, key, is_selected)

    def is_current(self, action: Action, node: NodeView) -> bool:
        """Return whether the config still exists. A label that names no config would stop the plugin."""
        files = plugin_files(node.gpu)
        return not action.args["key"] or (files is not None and action.args["key"] in files.data)

    def perform(self, action: Action, claimed: ClaimedNode) -> None:
        """Select the config, and restart its readers: a new key reaches a running pod's volume a minute late."""
        claimed.patch({"metadata": {"labels": {PLUGIN_CONFIG: action.args["key"] or None}}})
        restart(claimed, claimed.read(), Operand.PLUGIN, Operand.GFD)

    def check(self, action: Action, node: NodeView) -> Verdict:
        gpu = node.gpu
        if (key := gpu.labels.get(PLUGIN_CONFIG, "")) != action.args["key"]:
            return Fail(f"someone else changed the label {PLUGIN_CONFIG} to {key or 'nothing'}")
        predicted = _predicted(gpu)
        # The labels count only one of a node's GPU models, so the devices that it offered before are evidence too.
        from_before = with_sharing(gpu, action.args["devices"])
        if gpu.resources and (gpu.resources in (predicted, from_before) or not (predicted or from_before)):
            return Done()
        return Wait(f"it offers {pairs(gpu.resources)}, and should offer {pairs(predicted or from_before)}")

    def resume(self, goal: Goal, node: NodeView) -> Action | None:
        args = {"key": node.gpu.labels.get(PLUGIN_CONFIG, ""), "devices": {}}
        return Action(goal, Code.SHARING_APPLIED, str(goal), Change(f"node {node.name}", {}, {}), NODE_TIMEOUT, args)


def _follows_earlier_default(node: GpuNode, sharing: Sharing) -> bool:
    """Return whether the node has a config of ours that a newer one has replaced, after an edit of the default."""
    if not is_shared_by_us(node.node):
        return False
    is_current = _entry_for(node, sharing, only=node.labels[PLUGIN_CONFIG]) is not None
    return not is_current and _entry_for(node, sharing) is not None


def _entry_for(node: GpuNode, sharing: Sharing, only: str | None = None) -> str | None:
    """Return the key of the plugin's config that gives this sharing. `only` limits the search to one key."""
    files, spec = plugin_files(node), node.operator.spec if node.operator else {}
    default = str(lookup(spec, "devicePlugin.config.default") or "")
    data = {key: text for key, text in (files.data if files else {}).items() if only is None or key in (only, default)}
    return find_entry(sharing, data, default, device_kinds(node.resources))


def _predicted(node: GpuNode) -> dict[str, int] | None:
    """Return what the node should offer under the config that it selects, by its labels and its MIG layout."""
    if definition := selected_definition(node):
        return expected_resources(node, definition)
    return expected_whole_gpus(node)


def _has_failing_plugin(node: GpuNode) -> bool:
    """Return whether the device plugin keeps exiting although the node's driver and toolkit are Ready."""
    plugin, earlier = node.pod(Operand.PLUGIN), map(node.pod, (Operand.DRIVER, Operand.TOOLKIT))
    exits = plugin is not None and any(each.last_exit and not each.ready for each in plugin.containers)
    return exits and all(pod.ready for pod in earlier if pod)


def _waiting(sharing: Sharing, node: NodeView) -> NodeResult:
    return NodeResult.of(Status.SKIPPED, Code.NODE_UNHEALTHY, f"sharing {sharing} has to wait ({node.diagnosis})")


def _without_plugin(node: GpuNode, sharing: Sharing) -> NodeResult:
    if not sharing.method or (is_inspected(node.node) and not node.has_gpu):
        return OK
    is_labelled = node.labels.get(DEPLOY + Operand.PLUGIN.value, "").startswith(("true", "paused"))
    is_new = not any(label.startswith(DEPLOY) for label in node.labels)
    if node.operator and node.operator.enables(Operand.PLUGIN) and (is_new or is_labelled):
        return NodeResult.of(Status.SKIPPED, Code.LABELS_AWAITED, f"sharing {sharing} is waiting for the device plugin")
    text = f"sharing {sharing} needs the GPU Operator's device plugin, which does not run there"
    return NodeResult.of(Status.SKIPPED, Code.SHARING_UNAVAILABLE, text)


def _action(node: GpuNode, sharing: Sharing, key: str, is_selected: bool) -> Action:
    current = sharing_in_force(node)
    devices = {} if is_selected else without_sharing(node, node.resources)
    relabelled = replace(node, node=replace(node.node, labels={**node.labels, PLUGIN_CONFIG: key}))
    expected = _predicted(relabelled) or with_sharing(relabelled, devices)
    before = {"sharing": str(current or "another way"), "resources": node.resources}
    return Action(
        goal=Goal(SHARING, str(sharing), cohort=gpu_cohort(node)),
        code=Code.SHARING_APPLIED,
        summary=f"sharing {sharing} {'restored' if is_selected else 'applied'}",
        change=Change(f"node {node.name}", before, {"sharing": str(sharing), "resources": expected or "not known yet"}),
        timeout=NODE_TIMEOUT,
        args={"key": key, "devices": devices},
        is_repair=is_selected or not node.resources,
        precedes=MIG if current and current.method == MPS else "",  # MPS would stop the plugin on MIG devices
    )
