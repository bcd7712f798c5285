"""Resets the GPUs of a drained node, with nvidia-smi in its driver container."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Callable

from ..._common.errors import FleetError
from ..._common.text import shortened
from ..._gpu.drivers.versions import CONTAINER
from ..._gpu.fleet import GpuNode
from ..._gpu.operands import Operand
from ..._gpu.supply.kinds import gets_operators_plugin
from ..._kube.api.remote_command import Completed
from ..._kube.pods import Pod
from ..._rollout.work import ClaimedNode
from ..operand_control import clients_paused, restart

RunCommand = Callable[[Pod, str, Sequence[str], float], Completed]
TIMEOUT = 300  # nvidia-smi can hang on a faulty GPU


def can_reset(node: GpuNode) -> bool:
    """Return whether the driver runs in a pod, and the operator's labels can stop all that holds the GPUs."""
    return node.has_ready_driver_pod and gets_operators_plugin(node)


def reset_gpus(claimed: ClaimedNode, run_command: RunCommand) -> str | None:
    """Reset all of the node's GPUs, since those on one NVLink switch cannot be reset alone. Return why that failed."""
    with clients_paused(claimed, claimed.read()) as node:
        if (pod := node.pod(Operand.DRIVER)) is None:
            return "its driver pod is gone"
        try:
            done = run_command(pod, CONTAINER, ["nvidia-smi", "--gpu-reset"], min(max(claimed.time_left(), 1), TIMEOUT))
        except FleetError as error:
            return str(error).rstrip(".")
    if done.exit_code:
        return f'nvidia-smi --gpu-reset exited with {done.exit_code}: "{shortened(done.output)}"'
    # A reset destroys the MIG devices, which the manager restores when it starts.
    restart(claimed, claimed.read(), Operand.VALIDATOR, Operand.MIG_MANAGER)
    return None
