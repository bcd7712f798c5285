# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The variables that steer the report. No module takes them, so they are checked on the controller."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ansible.module_utils.common.arg_spec import ArgumentSpecValidator

from ...module_utils._common.errors import InputError
from ...module_utils._common.text import listed
from ...module_utils._config.module_names import CONVERGE
from ...module_utils._config.option_rows.of_roles import REPORT_VARIABLES
from ...module_utils._config.specs import options_of, spec_of
from ...module_utils._config.text_input import parse_values
from ...module_utils._config.variables import PREFIX

FILES = ("plan_out", "report_json", "report_html", "report_metrics")  # the metrics last, to count the others' failures
SETTINGS = (*REPORT_VARIABLES, *(option for option in options_of(CONVERGE) if option.name == "plan_out"))
SPEC = spec_of(SETTINGS)


def read_settings(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return each setting or its default. Raises InputError for one that cannot be followed."""
    stripped = {name: value.strip() if isinstance(value, str) else value for name, value in given.items()}
    values = parse_values({name: value for name, value in stripped.items() if value is not None}, SPEC)
    checked = ArgumentSpecValidator(SPEC).validate(values)
    if checked.error_messages:
        raise InputError(f"A gpu_fleet_ variable is wrong: {'; '.join(checked.error_messages)}.")
    settings: dict[str, Any] = checked.validated_parameters
    if settings["report_metrics"] and not importlib.util.find_spec("prometheus_client"):
        raise InputError("gpu_fleet_report_metrics needs a library on the controller: pip install prometheus-client")
    paths = [os.path.abspath(os.path.expanduser(settings[name])) for name in FILES if settings[name]]
    if len(set(paths)) < len(paths):
        raise InputError(f"Two of {listed(PREFIX + name for name in FILES)} name the same file; give each its own.")
    return settings


def usable_settings(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings with the default in place of each wrong one, so that the run's failure is still reported."""
    usable: dict[str, Any] = {}
    for name, value in given.items():
        with suppress(InputError):
            read_settings({**usable, name: value})
            usable[name] = value
    return read_settings(usable)
