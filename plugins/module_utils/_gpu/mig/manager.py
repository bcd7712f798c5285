"""Works out what a node's MIG manager is doing, from its log and from the deploy labels that it pauses."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass

from ..._common.text import shortened
from ..._common.times import parse_timestamp
from ..._kube.objects import Node
from ..._kube.pods import Pod
from .. import labels
from ..fleet import GpuNode
from ..operands import Operand

CONTAINER = "nvidia-mig-manager"
HANGS_WITHOUT_SYSTEMD = ((0, 13, 0), (0, 15, 0))  # the first and the last version that waits for D-Bus for ever
HUNG_AFTER_SILENCE = 15  # seconds; a manager that works logs its next line at once
STARTED, IDLE = "Updating to MIG config:", "Waiting for change to"
# Matches client-go's lines after the kubelet's timestamp: klog's header, a line of a trace, or the continuation of a
# multi-line entry.
CLIENT_GO_LINE = re.compile(r"\S+ ([IWEF]\d{4} \d\d:\d\d:\d\d|Trace\[\d+\]:|\t| >)")

CLIENTS = [
    labels.DEPLOY + name
    for name in ("device-plugin", "gpu-feature-discovery", "dcgm-exporter", "dcgm", "nvsm", "client")
]
PAUSED_BY_MANAGER, PAUSED_BY_US = "paused-for-mig-change", "paused-for-gpuops-fleet"


@dataclass(frozen=True)
class ManagerLog:
    """What a MIG manager's log shows about its latest run. If the log could not be read, all fields are defaults."""

    config: str | None = None
    is_idle: bool = False
    is_hung: bool = False
    silent_for: float = 0
    needs_reboot: bool = False
    error: str = ""

    @classmethod
    def parse(cls, timestamped: str, now: float) -> ManagerLog:
        """Parse a log that was read with timestamps.

        Lines from client-go are ignored: the manager's informer writes them to the same stream at any time, and they
        say nothing about the MIG change.
        """
        lines = [line for line in timestamped.strip().splitlines() if not CLIENT_GO_LINE.match(line)] or [""]
        run = "\n".join(lines[max((i for i, line in enumerate(lines) if STARTED in line), default=0) :])
        silent_for = 0.0
        with suppress(ValueError):
            silent_for = now - parse_timestamp(lines[-1][:19] + "Z")
        config = re.search(STARTED + r" ([\w.-]+)", run)
        is_hung = STARTED in lines[-1] and silent_for > HUNG_AFTER_SILENCE
        return cls(config[1] if config else None, IDLE in run, is_hung, silent_for, needs_reboot(run), error_in(run))

    @property
    def has_stopped(self) -> bool:
        """Return whether the latest run has ended or hangs, so that the manager will change nothing more."""
        return self.is_idle or self.is_hung

    @property
    def is_at_work(self) -> bool:
        return self != ManagerLog() and not self.has_stopped

    @property
    def lacks_systemd(self) -> bool:
        """Return whether the manager failed to reach systemd.

        With no D-Bus socket it fails at once, and does not hang.
        """
        return "initialize systemd" in self.error


def needs_reboot(output: str) -> bool:
    """Return whether the output of a failed run shows that the MIG mode can change only with a reboot.

    A pending mode change alone does not show that: it is also pending for a moment on a GPU that can be reset.
    """
    return "Mode change pending: true" in output and bool(re.search("resetting all GPUs|In use by another", output))


def error_in(output: str) -> str:
    """Return the last two errors in the output, as one line.

    The manager's own last error is only an exit status, so mig-parted's error before it is included.
    """
    errors = re.findall(r'level=(?:error|fatal) msg="(.*)"', output)
    return shortened(": ".join([error for error in errors if not error.startswith("Assertion failure")][-2:]))


def will_hang(node: GpuNode) -> str | None:
    """Return the MIG manager's version if the node runs Talos and that version hangs there, or else None."""
    pod = node.pod(Operand.MIG_MANAGER)
    image = next((container.image for container in pod.containers if container.name == CONTAINER), "") if pod else ""
    version = re.search(r":(v(\d+)\.(\d+)\.(\d+))", image)
    if not version or "talos" not in f"{node.labels.get(labels.OS_NAME)} {node.node.os_image}".lower():
        return None
    first, last = HANGS_WITHOUT_SYSTEMD
    return version[1] if first <= tuple(map(int, version.groups()[1:])) <= last else None


def pausing(node: Node) -> dict[str, str]:
    """Return the label changes that pause the operands which use the node's GPUs.

    Only labels that are `true` are paused, because only that value runs an operand. The paused value is our own, so the
    labels alone show what to restore.
    """
    return {label: PAUSED_BY_US for label in CLIENTS if node.labels.get(label) == "true"}


def is_paused_client(pod: Pod, node: Node) -> bool:
    """Return whether the pod's DaemonSet will remove the pod because a GPU client's deploy label no longer matches.

    Only DaemonSet pods are removed when a node label changes.
    """
    selected = {label: value for label, value in pod.node_selector.items() if label in CLIENTS}
    return pod.controller == "DaemonSet" and not selected.items() <= node.labels.items()


def resuming(node: Node, *pauses: str) -> dict[str, str]:
    """Return the label changes that restore each GPU client's deploy label whose value is one of `pauses`."""
    return {label: "true" for label in CLIENTS if node.labels.get(label) in pauses}


def left_paused(node: Node) -> dict[str, str]:
    """Return the label changes that resume the operands which are still paused after a MIG change has ended.

    These include the manager's own pauses after a failure: a manager that has ever succeeded leaves the operands paused
    when it fails.
    """
    return resuming(node, PAUSED_BY_US, *([PAUSED_BY_MANAGER] if node.labels.get(labels.MIG_STATE) == "failed" else []))
