"""The two ways to change the layout of a drained node. Both are safe to repeat."""

from __future__ import annotations

from collections.abc import Mapping

from ..._cluster.mig_managers import MigManagers
from ..._common.errors import FleetError
from ..._common.text import listed, shortened
from ..._gpu.diagnosis import causes
from ..._gpu.fleet import GpuNode
from ..._gpu.labels import MIG_CONFIG, MIG_STATE
from ..._gpu.mig import manager
from ..._gpu.mig.sources import custom_config_map
from ..._gpu.operands import Operand
from ..._kube.client import Client, on_node
from ..._kube.remote_command import Completed
from ..._kube.resources import PODS
from ..._rollout.work import Hands, NodeFailure


def by_label(hands: Hands, node: GpuNode, config: str) -> None:
    """The manager acts when its label changes and when it starts, so a retry has to restart it."""
    is_selected = node.labels.get(MIG_CONFIG) == config
    if is_selected or _may_have_old_file(node):
        _restart_manager(hands, node)
    if is_selected:  # a manager that finds the GPUs right restarts nothing, and then it was the plugin that was wrong
        restart(hands, node, Operand.PLUGIN, Operand.GFD)
    else:
        _label(hands, {MIG_CONFIG: config, MIG_STATE: None})


def by_exec(hands: Hands, node: GpuNode, managers: MigManagers, config: str) -> None:
    """The label goes last: a manager that works would act on it at once, beside us."""
    if _may_have_old_file(node):
        _restart_manager(hands, node)
    node = hands.wait(lambda now: _manager_unavailable(now, managers))
    _label(hands, manager.pausing(node.node))
    try:
        node = hands.wait(lambda now: _clients_running(hands.client, now))
        applied = _run(hands, managers, node, "apply", config)
        needs_reboot = manager.needs_reboot(applied.output)
        earlier = node.labels.get(MIG_CONFIG)
        if (
            applied.exit_code == 0
            or needs_reboot
            or not earlier
            or _run(hands, managers, node, "assert", earlier).exit_code
        ):
            _label(hands, {MIG_CONFIG: config, MIG_STATE: "failed" if applied.exit_code else "success"})
        restart(hands, node, Operand.VALIDATOR)
    finally:
        _label(hands, manager.resuming(hands.look().node, manager.PAUSED_BY_US))  # this starts a new device plugin
    if applied.exit_code:
        said = manager.error_in(applied.output) or shortened(applied.output[-300:])
        cause = f'nvidia-mig-parted exited with {applied.exit_code}: "{said}"'
        raise NodeFailure(cause, causes.MIG_REBOOT_NEEDED.on(node, f"{cause}.").finding if needs_reboot else None)


def clear_up_after_manager(hands: Hands) -> GpuNode:
    """One that timed out leaves `pending`, and the operands paused. Nothing else ever puts them back."""
    node = hands.look()
    stale = {MIG_STATE: None} if node.labels.get(MIG_STATE) == "pending" else {}
    labels = {**manager.resuming(node.node, manager.PAUSED_BY_MANAGER), **stale}
    _label(hands, labels)
    return hands.look() if labels else node


def _run(hands: Hands, managers: MigManagers, node: GpuNode, action: str, config: str) -> Completed:
    try:
        return managers.run(node, action, config, max(hands.time_left(), 1))
    except FleetError as error:
        raise NodeFailure(str(error).rstrip(".")) from None


def _label(hands: Hands, labels: Mapping[str, str | None]) -> None:
    if labels:
        hands.patch_node({"metadata": {"labels": dict(labels)}})


def restart(hands: Hands, node: GpuNode, *operands: Operand) -> None:
    pods = [pod for operand in operands if (pod := node.pod(operand))]
    for pod in pods:
        hands.client.delete(PODS, pod)
    old = {pod.uid for pod in pods}
    hands.wait(lambda now: next((f"{pod.name} is stopping" for pod in now.pods if pod.uid in old), None))


def _restart_manager(hands: Hands, node: GpuNode) -> None:
    _label(hands, {MIG_STATE: None})  # the old answer must not be taken for the answer to this request
    restart(hands, node, Operand.MIG_MANAGER)


def _manager_unavailable(node: GpuNode, managers: MigManagers) -> str | None:
    pod = node.pod(Operand.MIG_MANAGER)
    if not pod or not pod.ready:
        return "the MIG manager's pod is not Ready"
    # One that has just started looks at the GPUs for some seconds before it sets a state.
    is_busy = not manager.is_bound_to_hang(node) and managers.log(node, fresh_for=1).is_at_work
    return "the MIG manager is at work itself" if is_busy or node.labels.get(MIG_STATE) == "pending" else None


def _clients_running(client: Client, node: GpuNode) -> str | None:
    """Third parties' DaemonSets follow the paused labels too, and from any namespace."""
    clients = [pod.key for pod in client.list(PODS, on_node(node.name)) if manager.is_paused_client(pod, node.node)]
    return f"{listed(clients)} to stop" if clients else None


def _may_have_old_file(node: GpuNode) -> bool:
    """A running pod gets an edited ConfigMap only after a minute or so, and nothing shows when."""
    pod, name = node.pod(Operand.MIG_MANAGER), custom_config_map(node.operator) if node.operator else None
    files = node.operator.config_maps.get(name) if node.operator and name else None
    return bool(pod and files and (name not in pod.config_maps or pod.created <= files.last_written))
