# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Builds one report for all hosts of a play with the role node_maintenance, from the variables that the role sets."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...module_utils._ansible.result import build_result
from ...module_utils._common.codes import Code
from ...module_utils._common.outcome import OK, NodeResult, Outcome, Status, merged
from .model import Report, of_task
from .results import Result, failure_in

Variables = Mapping[str, Any]


@dataclass(frozen=True)
class Host:
    """What the role has done with one host of the play."""

    node: str
    has_begun: bool
    drain: Result  # the result of the task that drains the node; empty until that task has run
    back: Result  # likewise, of the task that returns the node

    @classmethod
    def read(cls, name: str, variables: Variables, play: str) -> Host:
        """Return the host's state in this play. The results of an earlier play are still among its variables."""
        begun, drain = variables.get("__gpu_fleet_maintenance") or {}, variables.get("__gpu_fleet_taken") or {}
        if (checked := variables.get("__gpu_fleet_checked") or {}).get("failed"):
            drain = {"failure": checked["msg"]}
        if begun.get("play") == play and not drain.get("skipped"):
            return cls(begun["node"], True, drain, variables.get("__gpu_fleet_returned") or {})
        return cls(name, False, drain if drain.get("skipped") else {}, {})

    @property
    def is_reached(self) -> bool:
        """Return whether the play has come to this host, also if the user's `when` skipped the role there."""
        return self.has_begun or bool(self.drain)

    def result(self) -> NodeResult:
        if not self.is_reached:
            return NodeResult.of(Status.SKIPPED, Code.RUN_STOPPED, "not reached by the play")
        if not self.has_begun:
            return OK
        drained = self._result_in(self.drain)
        if self.drain.get("left_out"):
            return replace(drained, status=Status.SKIPPED)
        if drained.status.fails:
            return drained
        if not self.back:
            return NodeResult.of(Status.FAILED, Code.HELD, "its maintenance tasks did not finish, so it stays held")
        returned = self._result_in(self.back)
        return returned if returned.status.fails else merged(drained, returned)

    def _result_in(self, result: Result) -> NodeResult:
        own = merged(*map(NodeResult.from_entry, result.get("nodes", ())))
        if (failure := failure_in(result)) and not own.status.fails:
            return NodeResult.of(Status.FAILED, Code.REQUEST_REFUSED, failure)
        return own


def report_if_due(variables: Variables, check_mode: bool) -> Report | None:
    """Return the play's report if this host is the one to print it now, or else None.

    Under `serial` a role runs once for each batch. The report is due after the last batch, and after one with a
    failure, which may end the play. The batch's last host prints it; if possible one that has not failed,
    since an unreachable one runs no task.
    """
    begun = variables["__gpu_fleet_maintenance"]

    def read(names: Sequence[str]) -> Iterator[tuple[str, Host]]:
        return ((name, Host.read(name, variables["hostvars"][name], begun["play"])) for name in names)

    batch = {name: host for name, host in read(begun["batch"]) if host.has_begun}
    remaining = [name for name in batch if name in variables["ansible_play_batch"]]
    if (remaining or list(batch))[-1:] != [variables["inventory_hostname"]]:
        return None
    has_failure = any(host.result().status.fails for host in batch.values())
    # Read from the last host backwards: in every batch but the last, that host alone shows that the play goes on.
    if not has_failure and not all(host.is_reached for _, host in read(variables["ansible_play_hosts"][::-1])):
        return None
    return of_hosts([host for _, host in read(variables["ansible_play_hosts_all"])], check_mode)


def of_own_host(name: str, variables: Variables, check_mode: bool) -> Report:
    """Return the report on one host alone, which becomes its gpu_fleet_result."""
    play = variables["__gpu_fleet_maintenance"]["play"]
    return of_hosts([Host.read(name, variables["hostvars"][name], play)], check_mode)


def of_hosts(hosts: Sequence[Host], check_mode: bool) -> Report:
    outcome = Outcome(may_be_cut=False)
    for host in hosts:
        outcome.add(host.node, host.result())
    failure = next((f"{name}: {node.reason}" for name, node in outcome.nodes.items() if node.status.fails), None)
    findings = [found for host in hosts for task in (host.drain, host.back) for found in task.get("findings", ())]
    result = {**build_result(outcome, with_diff=False), "findings": findings, "failure": failure, "aborted": False}
    result["changed"] = any(task.get("changed") for host in hosts for task in (host.drain, host.back))
    return of_task(result, check_mode)
