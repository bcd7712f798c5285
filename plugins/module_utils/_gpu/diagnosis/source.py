"""The logs, Events and other data that a diagnosis can ask for, beyond the node's own objects.

Each answer can cost an API request, or be unavailable.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..._kube.objects import DaemonSet, Event, Object
from ..._kube.pods import Container, Pod
from ..fleet import GpuNode
from ..mig.manager import ManagerLog
from .quoting import log_ending

# The driver's script logs these lines while it exits, after the actual error.
EXIT_TRAP_LINES = ("Unloading NVIDIA driver", "Unmounting NVIDIA driver", "Stopping NVIDIA")


class DiagnosisSource:
    """Supplies logs and Events to a diagnosis. This base class returns none."""

    def log(self, pod: Pod, container: Container) -> str:
        """Return the log of the container's latest failed run, followed by the log of the run after it."""
        return ""

    def events(self, about: Object) -> Sequence[Event]:
        """Return the Events about the object, oldest first."""
        return ()

    def manager_log(self, node: GpuNode) -> ManagerLog:
        """Return what the log of the node's MIG manager shows."""
        return ManagerLog()

    def kernels_that_run(self, driver_version: str) -> Sequence[str]:
        """Return the kernel versions on which this driver version works elsewhere in the fleet."""
        return ()

    def daemonsets(self) -> Sequence[DaemonSet]:
        """Return the DaemonSets of every namespace."""
        return ()

    def pod_of(self, daemonset: DaemonSet, node: GpuNode) -> Pod | None:
        """Return the node's pod of a DaemonSet that is not the operator's, if it has one."""
        return None

    def unscheduled(self, daemonset: DaemonSet, node: GpuNode) -> Pod | None:
        """Return the DaemonSet's pod that is meant for the node, but that the scheduler has not put there."""
        return None

    def pods_labelled(self, namespace: str, selector: str) -> Sequence[Pod] | None:
        """Return the namespace's pods that match the label selector, or None if they cannot be read."""
        return None

    def labelled_at(self, node: GpuNode, label: str) -> float | None:
        """Return when the writer of this label last changed the node, or None if that is unknown."""
        return None

    def useful_lines(self, pod: Pod, container: Container) -> list[str]:
        """Return the container's log lines, without blank lines and those that the driver's script logs on exit."""
        lines = self.log(pod, container).splitlines()
        return [line for line in lines if line.strip() and not line.startswith(EXIT_TRAP_LINES)]

    def lines_of_running(self, pod: Pod) -> list[str]:
        """Return the log lines of a pod that is up. A container that only manages the config comes first."""
        running = (container for container in pod.containers if not container.is_init)
        ordered = sorted(running, key=lambda container: "config" not in container.name)
        return [line for container in ordered for line in self.useful_lines(pod, container)]

    def describe_running(self, pod: Pod) -> str:
        """Return a clause with the end of the log of a pod that is up, but does not do its job."""
        return f"{pod.name} runs, and {log_ending(self.lines_of_running(pod))}"

    def event_matching(self, about: Object, *texts: str) -> Event | None:
        """Return the object's newest Event whose message contains any of the texts, or None."""
        return next((event for event in reversed(self.events(about)) if any(t in event.message for t in texts)), None)
