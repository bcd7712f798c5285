# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The variables that steer the report. No module takes them, so they are checked on the controller."""

from __future__ import annotations

import importlib.util
from collections.abc import Mapping
from typing import Any

from ansible.module_utils.common.arg_spec import ArgumentSpecValidator

from ...module_utils._common.errors import InputError
from ...module_utils._config.options import CONVERGE, REPORT_VARIABLES
from ...module_utils._config.specs import options_of

SETTINGS = (*REPORT_VARIABLES, *(option for option in options_of(CONVERGE) if option.name == "plan_out"))


def read_settings(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return each setting or its default. Raises InputError for one that cannot be followed."""
    spec = {o.name: {"type": o.type, "default": o.default, "choices": o.choices or None} for o in SETTINGS}
    answered = {name: value.strip() if isinstance(value, str) else value for name, value in given.items()}
    checked = ArgumentSpecValidator(spec).validate({k: v for k, v in answered.items() if v not in ("", None)})
    if checked.error_messages:
        raise InputError(f"A gpu_fleet_ variable is wrong: {'; '.join(checked.error_messages)}.")
    settings: dict[str, Any] = checked.validated_parameters
    if settings["report_metrics"] and not importlib.util.find_spec("prometheus_client"):
        raise InputError("gpu_fleet_report_metrics needs a library on the controller: pip install prometheus-client")
    return settings
