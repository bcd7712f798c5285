"""The privileged pod that reboots a node, and how to tell that it has failed to. Pure."""

from __future__ import annotations

from contextlib import suppress
from typing import Callable

from ..._common.errors import FleetError
from ..._common.stored import REBOOT_NAMESPACE
from ..._kube.objects import Node
from ..._kube.pods import Pod
from .launched import Launch, how_it_failed, why_not_started

# After the boot the kubelet may run the pod again, whatever its restart policy, so the boot ID is compared first.
SCRIPT = '[ "$(cat /proc/sys/kernel/random/boot_id)" = "$BOOT_ID" ] || exit 0; exec chroot /host reboot'
KILLED_BY_SIGNAL = 128  # exit codes above this are what the shutdown itself causes


def reboot_launch(node: Node, image: str, timeout: float) -> Launch:
    """Return the pod. Without the host's PID namespace, systemd would ignore a request from a chroot."""
    container = {
        "image": image,
        "command": ["sh", "-c", SCRIPT],
        "env": [{"name": "BOOT_ID", "value": node.boot_id}],
        "securityContext": {"privileged": True, "runAsUser": 0},
        "volumeMounts": [{"name": "host", "mountPath": "/host"}],
    }
    spec = {"nodeName": node.name, "hostPID": True, "volumes": [{"name": "host", "hostPath": {"path": "/"}}]}
    return Launch(REBOOT_NAMESPACE, node.name, container, spec, timeout)


def why_no_reboot(pod: Pod, now: float, read_log: Callable[[Pod], str]) -> str | None:
    """Return why the pod will not reboot its node, or None while it still may."""
    if pod.phase != "Failed":
        return why_not_started(pod, now)
    ended, log = pod.containers[-1].last_exit, ""
    is_refused = not ended and pod.reason not in ("", "Terminated", "NodeShutdown")
    if not is_refused and not (ended and ended["exitCode"] <= KILLED_BY_SIGNAL):
        return None
    with suppress(FleetError):
        log = read_log(pod)
    return how_it_failed(pod, log)
