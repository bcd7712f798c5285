"""The roles' variables: the option `x` is the variable `gpu_fleet_x`."""

from __future__ import annotations

import re
from collections.abc import Collection

from .._common.errors import InputError
from .._common.text import near_matches
from .option_rows.of_roles import MAINTENANCE_VARIABLES, REPORT_VARIABLES
from .options import TABLE

PREFIX = "gpu_fleet_"
# The playbooks read `hosts`. In a workflow, AWX passes `report` on from the job before. The roles set `result`.
OTHER_NAMES = ("hosts", "report", "result")
_OPTIONS = (*(option for group in TABLE for option in group.options), *REPORT_VARIABLES, *MAINTENANCE_VARIABLES)
_NAMES = (*(name for option in _OPTIONS for name in option.variable_names), *OTHER_NAMES)
VARIABLES = tuple(PREFIX + name for name in dict.fromkeys(_NAMES))


def refuse_unknown(variables: Collection[str]) -> None:
    """Refuse a variable that has the prefix, or nearly so, and is no option. A typo would silently drop a setting."""
    by_letters = {_letters(name): name for name in VARIABLES}
    for name in variables:
        # With the real variable beside it, the other spelling may be what the real variable is set from.
        if (real := by_letters.get(_letters(name))) and real not in variables:
            raise InputError(f"There is no variable {name}. Did you mean {real}?")
        if name not in VARIABLES and (name.startswith(PREFIX) or _has_misspelt_prefix(name)):
            meant = near_matches(name, VARIABLES, cutoff=0.85)
            hint = f"Did you mean {meant[0]}?" if meant else f"Names that start with {PREFIX} are reserved for options."
            raise InputError(f"There is no variable {name}. {hint}")


def _letters(name: str) -> str:
    """Return the name without case and separators, so that GPU_FLEET_POOLS and gpuFleetPools compare equal."""
    return re.sub("[_.-]", "", str(name).lower())


def _has_misspelt_prefix(name: str) -> bool:
    """Return whether the name is an option behind a prefix such as `gpu_flet_`."""
    starts = (
        name.removesuffix(option) for variable in VARIABLES if name.endswith(option := variable.removeprefix(PREFIX))
    )
    return name.startswith("g") and any(
        len(s) <= len(PREFIX) and near_matches(s, [PREFIX], cutoff=0.85) for s in starts
    )
