"""The roles' variables: the option `x` is the variable `gpu_fleet_x`."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Callable

from .._common.errors import InputError
from .._common.text import near_matches
from .options import Spec, option_names

PREFIX = "gpu_fleet_"
MODULES = ("gpu_fleet_plan", "gpu_node_drain", "gpu_fleet_access")  # they have every option that is a variable
# The roles' own. In a workflow, AWX passes `report` on from the job before.
NO_OPTIONS = ("hosts", "node", "maintenance_tasks", "report", "report_json", "report_html", "fail_on_drift")
# Set by the roles themselves, or too vague a name without a module around it.
NOT_VARIABLES = (
    "fleet_variables",
    "progress_file",
    "steps",
    "done",
    "already_deleted",
    "started_at",
    "overrides",
    "src",
    "dest",
    "state",
    "name",
    "tier",
    "at_once",
    "keep_other_holds",
)


def known_variables(spec_of: Callable[[str], Spec]) -> list[str]:
    names = dict.fromkeys(name for module in MODULES for name in option_names(spec_of(module)))
    return [PREFIX + name for name in (*names, *NO_OPTIONS) if name not in NOT_VARIABLES]


def refuse_unknown(variables: Collection[str], known: Collection[str]) -> None:
    by_letters = {_letters(name): name for name in known}
    for name in variables:
        # With the real variable beside it, the other spelling may be what the real variable is set from.
        if (real := by_letters.get(_letters(name))) and real not in variables:
            raise InputError(f"There is no variable {name}. Did you mean {real}?")
        if name not in known and (name.startswith(PREFIX) or _has_misspelt_prefix(name, known)):
            meant = near_matches(name, known, cutoff=0.85)
            hint = f"Did you mean {meant[0]}?" if meant else f"Names that start with {PREFIX} are reserved for options."
            raise InputError(f"There is no variable {name}. {hint}")


def _letters(name: str) -> str:
    """What GPU_FLEET_POOLS, gpuFleetPools and gpu-fleet-pools have in common with gpu_fleet_pools."""
    return re.sub("[_.-]", "", str(name).lower())


def _has_misspelt_prefix(name: str, known: Collection[str]) -> bool:
    starts = (name.removesuffix(option) for variable in known if name.endswith(option := variable.removeprefix(PREFIX)))
    return name.startswith("g") and any(
        len(s) <= len(PREFIX) and near_matches(s, [PREFIX], cutoff=0.85) for s in starts
    )
