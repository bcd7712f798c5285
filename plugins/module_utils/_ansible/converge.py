"""A converge as one module: plan, run the next step that has work, and plan again.

Each plan and each step is the operation of a public module, with a client and a result of its own.
"""

from __future__ import annotations

import gc
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from .._cluster.context import Context
from .._cluster.snapshot import read_cluster_id
from .._common.codes import Code
from .._common.errors import InputError
from .._common.outcome import Outcome, Status
from .._common.text import printable
from .._config import module_names
from .._config.specs import Spec, options_of
from .._config.steps import ROLLOUT_STEPS, Step
from .._gpu.health.verdict import OF_HARDWARE
from .._operations.converge import fleet_plan, node_rollout
from .._operations.converge.saved_plan import approval_from
from .._operations.driver import stuck_pods
from .._operations.hardware.findings import QUARANTINED
from .._operations.taints import daemonset_tolerations, node_taint
from .._operations.values import operator_values
from .module import Operation, exit_module, perform, start_module
from .result import left_undone
from .stop_signals import StopSignals

Result = dict[str, Any]
# What the report needs of each result. The rest may hold the operator's values, and with them secrets.
REPORTED = (
    *("changed", "aborted", "failure", "refused", "summary", "nodes", "findings", "truncated"),
    *("changed_objects", "changed_values", "impact", "batches", "estimate", "saved_plan"),
)


@dataclass(frozen=True)
class StepModule:
    name: str
    operation: Operation
    doing: str  # for the progress line


PLAN = StepModule(module_names.PLAN, fleet_plan.run, "")
ROLLOUT = StepModule(module_names.NODE_ROLLOUT, node_rollout.run, "")  # it has a line for each node
STEPS = {
    Step.OPERATOR: StepModule(module_names.VALUES, operator_values.run, "applying the operator's settings"),
    Step.TOLERATIONS: StepModule(module_names.TOLERATIONS, daemonset_tolerations.run, "adding tolerations"),
    Step.TAINTS: StepModule(module_names.TAINT, node_taint.run, "setting taints and labels"),
    Step.REPAIRS: StepModule(module_names.BREAKER, stuck_pods.run, "freeing stuck operands"),
    **dict.fromkeys(ROLLOUT_STEPS, ROLLOUT),
}


def run_converge(argument_spec: Spec) -> None:
    module, context, signals = start_module(argument_spec, takes_nodes=False)
    result = Converge(context, module.params, signals, module._diff).run()
    if skipped := [node["name"] for node in result["plan"].get("nodes", ()) if node["status"] == Status.SKIPPED]:
        module.warn(printable(left_undone(skipped)))
    exit_module(module, result)


class Converge:
    def __init__(self, context: Context, params: Mapping[str, Any], signals: StopSignals, with_diff: bool) -> None:
        self._context, self._signals, self._with_diff = context, signals, with_diff
        self._params = {**params, "done": []}
        self._steps: list[Result] = []

    def run(self) -> Result:
        """Return the last plan and the result of each step. A step that fails on some nodes does not end the loop."""
        params, plan = self._params, self._perform(StepModule(module_names.CONVERGE, self._first_plan, ""))
        first = plan
        while plan.get("next_step") and not self._context.check_mode and not self._context.abandoned():
            params["started_at"], step = plan["started_at"], STEPS[Step(plan["next_step"])]
            if step.doing:
                self._context.progress(step.doing)
            rolled = {"steps": plan["next_steps"], "only_broken": plan["only_broken"]} if step is ROLLOUT else {}
            self._steps.append(result := self._perform(step, apply=True, **rolled))
            if result["aborted"]:
                break
            params["done"] += [name for name in plan["next_steps"] if name in plan["steps"]]
            params["already_deleted"] = result.get("force_deleted", params["already_deleted"])
            plan = plan if self._context.abandoned() else self._perform(PLAN)
        plan["findings"] += _hidden_faults(first, plan, self._steps)
        return _joined(plan, self._steps)

    def _first_plan(self, context: Context, params: Mapping[str, Any]) -> None:
        if params["plan_out"] and not context.check_mode:
            raise InputError("plan_out: only a dry run saves a plan; add --check, or leave plan_out out.")
        if params["plan_in"] is not None:
            self._params["approval"] = approval_from(params["plan_in"], params, read_cluster_id(context.client))
        fleet_plan.run(context, {**params, "approval": self._params.get("approval")})

    def _perform(self, step: StepModule, **arguments: Any) -> Result:
        """Run an operation with those of the converge's options that its module takes."""
        given = {**self._params, **arguments}
        params = {option.name: given.get(option.name, option.default) for option in options_of(step.name)}
        context = replace(self._context, outcome=Outcome(may_be_cut=False))
        self._signals.interrupts = step is not ROLLOUT
        gc.collect()  # the previous step's snapshot, so that a large fleet is not held twice
        result = perform(step.operation, context, {**params, "approval": given.get("approval")}, self._with_diff)
        return {"aborted": False, **result, "failure": result["msg"] if result["failed"] else None}


def _hidden_faults(first: Result, last: Result, steps: list[Result]) -> list[Result]:
    """Return the first plan's GPU faults that are gone without a repair. A restart of the device plugin hides them."""
    faults = {cause.id for cause in OF_HARDWARE}
    known = {finding["subject"] for finding in last["findings"] if finding["id"] in (*faults, QUARANTINED)}
    known |= {node["name"] for step in steps for node in step["nodes"] if Code.GPU_REPAIRED in node["codes"]}
    return [finding for finding in first["findings"] if finding["id"] in faults and finding["subject"] not in known]


def _for_report(result: Result) -> Result:
    return {key: value for key, value in result.items() if key in REPORTED}


def _joined(plan: Result, steps: list[Result]) -> Result:
    results = [*steps, plan]
    diffs = [result.pop("diff", []) for result in results]
    failure = next((result for result in results if result["failed"]), {})
    return {
        "plan": _for_report(plan),
        "steps": list(map(_for_report, steps)),
        "summary": plan["summary"],
        "changed": any(result["changed"] for result in results),
        "diff": [change for diff in (diffs[:-1] if steps else diffs) for change in diff],
        "failed": bool(failure),
        **{key: failure[key] for key in ("msg", "exception") if key in failure},
    }
