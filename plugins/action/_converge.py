# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The action of the roles' one task. It reads the saved plan, and keeps the long results for the report."""

from __future__ import annotations

import json
import tempfile
from pathlib import Path
from typing import Any

from ansible import constants

from ..module_utils._ansible.result import BYTES_OF_LIST, cut_to
from ..module_utils._common.errors import located
from ..module_utils._config.specs import Spec
from ..plugin_utils import _saved_plans as saved_plans
from . import _shared
from ._shared import Arguments


class ActionModule(_shared.ActionModule):
    def _act(self, variables: dict[str, Any]) -> dict[str, Any]:
        result = super()._act(variables)
        if "plan" in result:  # as a variable, Ansible would template the text of every node, and AWX would drop it
            with tempfile.NamedTemporaryFile("w", dir=constants.DEFAULT_LOCAL_TMP, delete=False) as file:
                json.dump({key: result.pop(key) for key in ("plan", "steps")}, file)
            result["details"] = file.name
        if left_out := cut_to(result.get("diff", []), BYTES_OF_LIST["diff"]):
            self._display.warning(f"The last {left_out} entries of the diff were cut; select fewer nodes.")
        return result

    def _arguments(self, spec: Spec, given: Arguments, variables: dict[str, Any]) -> Arguments:
        arguments = super()._arguments(spec, given, variables)
        if (source := arguments.get("plan_in")) is not None:
            arguments["plan_in"] = self._plans_in(source, variables)
        return arguments

    def _plans_in(self, source: Any, variables: dict[str, Any]) -> list[Any]:
        if isinstance(source, str) and source != saved_plans.ARTIFACT:
            content = Path(self._existing("plan_in", source)).read_bytes()
            with located(f"plan_in: {source}"):
                return saved_plans.in_file(content)
        with located("plan_in"):
            return saved_plans.in_artifacts(variables) if isinstance(source, str) else saved_plans.in_document(source)
