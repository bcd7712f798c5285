"""What a diagnosis may ask for beyond the node's own objects. Each answer can cost a request, or be unavailable."""

from __future__ import annotations

from collections.abc import Sequence

from ..._common.text import shortened
from ..._kube.objects import DaemonSet, Event, Object
from ..._kube.pods import Container, Pod
from ..fleet import GpuNode
from ..mig.manager import ManagerLog

EXIT_TRAP_LINES = ("Unloading NVIDIA driver", "Unmounting NVIDIA driver", "Stopping NVIDIA")  # they follow the error


class DiagnosisSource:
    """This one knows nothing."""

    def log(self, pod: Pod, container: Container) -> str:
        """Of its latest run that failed, followed by that of the run since."""
        return ""

    def events(self, about: Object) -> Sequence[Event]:
        """Oldest first."""
        return ()

    def manager_log(self, node: GpuNode) -> ManagerLog:
        return ManagerLog()

    def kernels_that_run(self, driver_version: str) -> Sequence[str]:
        return ()

    def daemonsets(self) -> Sequence[DaemonSet]:
        """Of every namespace."""
        return ()

    def useful_lines(self, pod: Pod, container: Container) -> list[str]:
        lines = self.log(pod, container).splitlines()
        return [line for line in lines if line.strip() and not line.startswith(EXIT_TRAP_LINES)]

    def ending(self, pod: Pod, container: Container) -> str:
        lines = self.useful_lines(pod, container)
        said = f'its log ends "{shortened(" | ".join(lines[-3:]))}"' if lines else "its log could not be read"
        return f"{container.name} exited with {container.last_exit['exitCode']}, and {said}."

    def event_saying(self, about: Object, *texts: str) -> Event | None:
        return next((event for event in reversed(self.events(about)) if any(t in event.message for t in texts)), None)
