"""What the work that replaces drivers and the work that repairs their operands have in common."""

from __future__ import annotations

from collections.abc import Mapping

from ..._cluster.reader import ClusterReader
from ..._config.settings import NodeSettings
from ..._rollout.deletions import DeletionAllowance
from ..._rollout.work import Work


class DriverStackWork(Work):
    """A work on the drivers of the nodes in `settings`. With `only_broken`, it leaves working drivers alone."""

    def __init__(
        self,
        settings: Mapping[str, NodeSettings],
        reader: ClusterReader,
        deletions: DeletionAllowance,
        only_broken: bool,
    ) -> None:
        self._settings, self._reader, self._deletions, self._only_broken = settings, reader, deletions, only_broken

    def _may_restart_working_driver(self, name: str) -> bool:
        return self._settings[name].allow_driver_restart and not self._only_broken
