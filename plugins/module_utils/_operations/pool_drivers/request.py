"""What a task asks of the pools' NVIDIADriver objects."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..._config.pool_options import PoolDriver
from ..._config.targets import Pool, Targets


@dataclass(frozen=True)
class DriverRequest:
    """The task's options that concern the pools' drivers.

    A role that runs only some steps leaves `takes_declarations` off, so that it changes no pool's version.
    """

    targets: Targets
    takes_declarations: bool = True
    follows_values: bool = False  # the task changes the operator's values, which all our objects then follow
    follows_tolerations: bool = False  # our objects get the default object's tolerations, also if nothing else changes
    is_first_install: bool = False
    cures: bool = False  # the task is a recovery, which fixes broken drivers
    rolls_back: bool = False
    started_at: float | None = None
    cuda_version: str | None = None
    ignore_findings: Sequence[str] = ()

    @property
    def pools(self) -> dict[str, Pool]:
        """Return the pools that declare a driver, by name."""
        return {
            pool.name: pool for pool in self.targets.pools if self.takes_declarations and "driver" in pool.overrides
        }

    def declared_for(self, pool: str) -> PoolDriver | None:
        return self.option(pool, "driver") if self.takes_declarations else None

    def option(self, pool: str, name: str) -> Any:
        """Return the pool's value of an option, or else the task's."""
        own = next((each.overrides for each in self.targets.pools if each.name == pool), {})
        return {**self.targets.defaults, **own}.get(name)
