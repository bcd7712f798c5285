"""The two ways to change the layout of a drained node. Both are safe to repeat."""

from __future__ import annotations

from ..._cluster.mig_managers import MigManagers
from ..._common.errors import FleetError
from ..._common.text import shortened
from ..._gpu.diagnosis import causes
from ..._gpu.fleet import GpuNode
from ..._gpu.labels import MIG_CONFIG, MIG_STATE
from ..._gpu.mig import manager
from ..._gpu.mig.sources import custom_config_map
from ..._gpu.operands import Operand
from ..._kube.api.remote_command import Completed
from ..._rollout.work import ActionFailed, ClaimedNode
from ..operand_control import clients_paused, restart, set_labels


def by_label(claimed: ClaimedNode, node: GpuNode, config: str) -> None:
    """Have the MIG manager apply a config.

    The manager acts only when its label changes and when it starts, so a retry has to restart the manager.
    """
    is_selected = node.labels.get(MIG_CONFIG) == config
    if is_selected or _may_have_old_file(node):
        _restart_manager(claimed, node)
    if is_selected:  # if the GPUs are right already, the manager restarts nothing, and the plugin is what is wrong
        restart(claimed, node, Operand.PLUGIN, Operand.GFD)
    else:
        set_labels(claimed, {MIG_CONFIG: config, MIG_STATE: None})


def by_exec(claimed: ClaimedNode, node: GpuNode, managers: MigManagers, config: str) -> None:
    """Run nvidia-mig-parted in the manager's pod. The label is set last, or a working manager would act beside us."""
    if _may_have_old_file(node):
        _restart_manager(claimed, node)
    node = claimed.wait(lambda now: _manager_unavailable(now, managers))
    with clients_paused(claimed, node) as node:
        applied = _run(claimed, managers, node, "apply", config)
        needs_reboot = manager.needs_reboot(applied.output)
        if applied.exit_code == 0 or needs_reboot or not _keeps_earlier_layout(claimed, managers, node):
            set_labels(claimed, {MIG_CONFIG: config, MIG_STATE: "failed" if applied.exit_code else "success"})
        restart(claimed, node, Operand.VALIDATOR)
    if applied.exit_code:
        said = manager.error_in(applied.output) or shortened(applied.output[-300:])
        cause = f'nvidia-mig-parted exited with {applied.exit_code}: "{said}"'
        raise ActionFailed(cause, causes.MIG_REBOOT_NEEDED.on(node, f"{cause}.").finding if needs_reboot else None)


def clean_up_after_manager(claimed: ClaimedNode) -> GpuNode:
    """Undo what a MIG manager that timed out leaves for ever: the state `pending`, and paused operands."""
    node = claimed.at_start
    stale = {MIG_STATE: None} if node.labels.get(MIG_STATE) == "pending" else {}
    labels = {**manager.resuming(node.node, manager.PAUSED_BY_MANAGER), **stale}
    set_labels(claimed, labels)
    return claimed.read() if labels else node


def _keeps_earlier_layout(claimed: ClaimedNode, managers: MigManagers, node: GpuNode) -> bool:
    """Return whether the GPUs still have the layout that the node's label selects, after a change that failed."""
    earlier = node.labels.get(MIG_CONFIG)
    return bool(earlier) and _run(claimed, managers, node, "assert", str(earlier)).exit_code == 0


def _run(claimed: ClaimedNode, managers: MigManagers, node: GpuNode, action: str, config: str) -> Completed:
    try:
        return managers.run(node, action, config, max(claimed.time_left(), 1))
    except FleetError as error:
        raise ActionFailed(str(error).rstrip(".")) from None


def _restart_manager(claimed: ClaimedNode, node: GpuNode) -> None:
    set_labels(claimed, {MIG_STATE: None})  # the old answer must not be taken for the answer to this request
    restart(claimed, node, Operand.MIG_MANAGER)


def _manager_unavailable(node: GpuNode, managers: MigManagers) -> str | None:
    pod = node.pod(Operand.MIG_MANAGER)
    if not pod or not pod.ready:
        return "the MIG manager's pod is not Ready"
    # A manager that has just started looks at the GPUs for some seconds before it sets a state.
    is_busy = not manager.will_hang(node) and managers.log(node, fresh_for=1).is_at_work
    return "the MIG manager is at work itself" if is_busy or node.labels.get(MIG_STATE) == "pending" else None


def _may_have_old_file(node: GpuNode) -> bool:
    """Return whether the manager may lack the latest definitions: an edited ConfigMap reaches a pod a minute late."""
    pod, name = node.pod(Operand.MIG_MANAGER), custom_config_map(node.operator) if node.operator else None
    files = node.operator.config_maps.get(name) if node.operator and name else None
    return bool(pod and files and (name not in pod.config_maps or pod.created <= files.last_written))
