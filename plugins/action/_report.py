# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Reports on one cluster at the end of a playbook: prints the summary, publishes it as stats, and writes the files."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ansible import constants
from ansible.module_utils.parsing.convert_bool import boolean
from ansible.plugins.action import ActionBase
from ansible.utils.display import Display

from ..module_utils._common.errors import FleetError
from ..module_utils._common.text import printable
from ..module_utils._common.times import format_timestamp
from ..plugin_utils._report import data, files, maintenance, model, page, text
from ..plugin_utils._report.model import Report

DRIFTED = "The cluster differs from what is declared, and gpu_fleet_fail_on_drift is set."
RENDERERS = {"json": files.as_json, "html": page.render}


class ActionModule(ActionBase):  # type: ignore[misc]
    """The report action.

    The argument `of` holds a run's `plan` and `steps`, or the result of one `task`. If it is empty, the report is about
    the argument `fleet`. With `maintenance`, which is the report's title, it is about all hosts of node_maintenance.
    """

    _VALID_ARGS = frozenset(("of", "fleet", "fail_on_drift", "maintenance", *RENDERERS))
    _requires_connection = False

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        result: dict[str, Any] = super().run(tmp, task_vars)
        variables, arguments = (
            task_vars or {},
            json.loads(json.dumps(self._task.args)),
        )  # plain data, without Ansible's own types
        if "maintenance" in arguments:
            if due := maintenance.report_if_due(variables, bool(self._task.check_mode)):
                self._show(str(arguments["maintenance"]), text.lines(due))
            return {**result, "changed": False}
        host, report = str(variables["inventory_hostname"]), self._report(arguments)
        lines = text.lines(report, shows_fleet=not arguments["of"])
        try:
            lines += self._write_files(arguments, host, report)
        except FleetError as error:
            report.failure = report.failure or str(error)
            lines.append(str(error))
        self._show(host, lines)
        own = data.artifact(report, lines, clusters=len(variables["ansible_play_hosts_all"]))
        stats = {"data": {"gpu_fleet_report": {host: own}}, "per_host": False, "aggregate": True}
        # This task must not fail, because Ansible drops a failed task's stats. The next task fails the play.
        failure = report.failure and printable(report.failure)  # the text may quote Helm's output
        return {**result, "changed": False, "ansible_stats": stats, "failure": failure}

    def _show(self, title: str, lines: Sequence[str]) -> None:
        # Anything on stdout would corrupt a JSON callback's output.
        Display().display(
            "\n".join([f"[{title}] {lines[0]}", *lines[1:]]), stderr="json" in constants.DEFAULT_STDOUT_CALLBACK
        )

    def _report(self, arguments: Mapping[str, Any]) -> Report:
        given, fleet, check_mode = arguments["of"], arguments.get("fleet") or {}, bool(self._task.check_mode)
        if not given:
            return model.of_diagnosis(fleet)
        if "task" in given:
            report = model.of_task(given["task"], check_mode)
        else:
            report = model.of_run(given["plan"], given["steps"], check_mode)
            if boolean(arguments.get("fail_on_drift") or False) and report.has_drift and not report.failure:
                report.failure = DRIFTED
                report.errors.append(DRIFTED)
        report.fleet = fleet
        return report

    def _write_files(self, arguments: Mapping[str, Any], host: str, report: Report) -> list[str]:
        paths = {kind: Path(arguments[kind]).expanduser().absolute() for kind in RENDERERS if arguments.get(kind)}
        for kind, path in paths.items():
            cluster = data.whole(report, format_timestamp(time.time()))
            files.add_to_file(path, RENDERERS[kind], host, cluster, Path(constants.DEFAULT_LOCAL_TMP))
        return [f"Written to {path}" for path in paths.values()]
