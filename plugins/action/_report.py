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
from ansible.errors import AnsibleConnectionFailure, AnsibleError

from ..module_utils._common.errors import FleetError, InputError
from ..module_utils._common.text import printable
from ..module_utils._common.times import format_timestamp
from ..module_utils._config.module_names import INFO
from ..module_utils._config.specs import argument_spec, option_names
from ..module_utils._config.steps import Step
from ..module_utils._config.variables import PREFIX
from ..plugin_utils import _saved_plans as saved_plans
from ..plugin_utils._report import data, files, maintenance, metrics, model, page, text
from ..plugin_utils._report.model import Report
from ..plugin_utils._report.next_steps import next_steps
from ..plugin_utils._report.settings import FILES, SETTINGS, usable_settings
from . import _shared

RENDERERS = {"report_json": files.as_json, "report_html": page.render}
PLANNING = ("converge", *(step.value for step in Step))  # the playbooks and roles that can save a plan
SCRATCH = Path(constants.DEFAULT_LOCAL_TMP)


class ActionModule(_shared.ActionModule):
    """The report action.

    The argument `of` holds the `playbook` by name and the result of its `task`. Without a task, the report is about the
    fleet as it is. With the argument `maintenance`, which is the title, it is about all hosts of node_maintenance.
    Other arguments come from `module_defaults`, and go to the diagnosis.
    """

    _supports_async = False

    def _act(self, variables: dict[str, Any]) -> dict[str, Any]:
        host = str(variables["inventory_hostname"])
        if "maintenance" in self._task.args:
            return self._on_maintenance(host, variables)
        subject, settings = _plain(self._task.args["of"]), self._settings(variables)
        report = self._report(subject, settings, variables)
        notes, stats = self._publish(report, host, subject["playbook"], settings)
        lines = [*text.lines(report), *notes]
        self._show(host, lines)
        stats["gpu_fleet_report"] = {host: data.artifact(report, lines, len(variables["ansible_play_hosts_all"]))}
        # This task must not fail, because Ansible drops a failed task's stats. The next task fails the play.
        return {**self._result(report), "ansible_stats": {"data": stats, "per_host": False, "aggregate": True}}

    def _settings(self, variables: dict[str, Any]) -> dict[str, Any]:
        """Return the report's settings. An error in them is not raised, since the task or the diagnosis reports it."""
        try:
            return usable_settings(self._variables_named((option.name for option in SETTINGS), variables))
        except (InputError, AnsibleError):
            return usable_settings({})

    def _on_maintenance(self, host: str, variables: dict[str, Any]) -> dict[str, Any]:
        check_mode = bool(self._task.check_mode)
        if due := maintenance.report_if_due(variables, check_mode):
            self._show(str(self._task.args["maintenance"]), text.lines(due))
        return self._result(maintenance.of_own_host(host, variables, check_mode))

    def _result(self, report: Report) -> dict[str, Any]:
        """Return what the roles register as gpu_fleet_result. It is kept out of the job's events, for its size."""
        self._task.no_log = True
        failure = report.failure and printable(report.failure)  # the text may quote Helm's output
        whole = data.whole(report, format_timestamp(time.time()))
        return {**whole, "changed": report.changed, "failure": failure, "_ansible_no_log": True}

    def _show(self, title: str, lines: Sequence[str]) -> None:
        # Anything on stdout would corrupt a JSON callback's output.
        self._display.display(
            "\n".join([f"[{title}] {lines[0]}", *lines[1:]]), stderr="json" in constants.DEFAULT_STDOUT_CALLBACK
        )

    def _report(self, subject: Mapping[str, Any], settings: Mapping[str, Any], variables: dict[str, Any]) -> Report:
        task, check_mode = subject.get("task"), bool(self._task.check_mode)
        if task is None:
            report = model.of_diagnosis(self._diagnosis(variables), as_status=subject["playbook"] == "status")
        elif "details" in task:
            run = json.loads(Path(task["details"]).read_bytes())
            report = model.of_run(run["plan"], run["steps"], check_mode)
            if settings["fail_on_drift"]:
                model.fail_on_drift(report)
        else:
            report = model.of_task(task, check_mode)
            report.next = next_steps(subject["playbook"], task, check_mode, variables)
        wants_fleet = settings["fail_on"] != "never" or any(settings[name] for name in (*RENDERERS, "report_metrics"))
        if wants_fleet and task is not None:
            report.fleet = self._diagnosis(variables)
        report.is_of_some_nodes = any(PREFIX + name in variables for name in _shared.SELECTION)
        model.fail_on(report, settings["fail_on"])
        return report

    def _diagnosis(self, variables: dict[str, Any]) -> Any:
        known = option_names(argument_spec(INFO))
        given = {name: value for name, value in self._task.args.items() if name in known}
        given.update(fleet_variables=True, detailed=True, warn=False)
        try:
            return _plain(self._run_module(INFO, given, variables))
        except AnsibleConnectionFailure as error:
            return {"failure": str(error)}

    def _publish(
        self, report: Report, host: str, playbook: str, settings: Mapping[str, Any]
    ) -> tuple[list[str], dict[str, Any]]:
        """Write the files that are asked for. Return a line for each, and the artifacts besides the report."""
        paths = {name: Path(settings[name]).expanduser().absolute() for name in FILES if settings[name]}
        if settings["plan_out"] == saved_plans.ARTIFACT or not (self._task.check_mode and playbook in PLANNING):
            paths.pop("plan_out", None)
        notes = []
        for name, path in paths.items():
            try:
                notes.append(self._write(name, path, report, host, playbook))
            except FleetError as error:
                report.fail(str(error))
        return notes, saved_plans.as_artifact(report.saved_plan) if report.saved_plan else {}

    def _write(self, name: str, path: Path, report: Report, host: str, playbook: str) -> str:
        if name == "report_metrics":
            metrics.add_to_file(path, report, host, playbook, time.time())
        elif name in RENDERERS:
            files.add_to_file(path, RENDERERS[name], host, data.whole(report, format_timestamp(time.time())), SCRATCH)
        elif report.saved_plan:
            files.add_to_file(path, files.as_json, host, {"summary": text.lines(report), **report.saved_plan}, SCRATCH)
            return f"The plan is saved. To apply it, drop --check, and set gpu_fleet_plan_in={path} instead."
        else:
            if path.exists():  # an older plan must not pass for this one
                files.add_to_file(path, files.as_json, host, {}, SCRATCH)
            return f"No plan is saved to {path}."
        return f"Written to {path}"


def _plain(value: Any) -> Any:
    """Return a copy without Ansible's own types, or its objects for warnings and exceptions."""
    return json.loads(json.dumps(value, default=str))
