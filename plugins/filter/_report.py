# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Filters for the collection's own roles. They may change in any release."""

from __future__ import annotations

from typing import Any, Callable

from ..module_utils._ansible.summary import helm_failure, summarise_fleet, summarise_run, summarise_task


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        filters = (summarise_run, summarise_task, summarise_fleet, helm_failure)
        return {f"_{each.__name__}": each for each in filters}
