# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Says what comes after the playbooks export, support_bundle and pause."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from typing import Any

from ...module_utils._common.text import listed
from ...module_utils._operations.converge.fleet_info import RESUME
from .results import Result, failure_in

RESUME_NODES = "To go on, run this for the same nodes: ansible-playbook gpuops.fleet.resume"


def next_steps(playbook: str, result: Result, check_mode: bool, variables: Mapping[str, Any]) -> list[str]:
    """Return the playbook's own lines for the summary's section Next."""
    if failure_in(result):
        return []
    if playbook == "pause" and not check_mode:
        has_nodes = any(result["summary"].values())  # `nodes` omits those that were paused already
        return [RESUME_NODES if has_nodes else RESUME]
    if playbook in ("export", "support_bundle"):
        return _after_writing_file(playbook, result, check_mode, variables)
    return []


def _after_writing_file(playbook: str, result: Result, check_mode: bool, variables: Mapping[str, Any]) -> list[str]:
    path = what = result["path"]
    if playbook == "support_bundle":
        nodes = result["bundled_nodes"]
        what += f" for {listed(nodes)}" if nodes else " with no node; name some in gpu_fleet_nodes"
        command = ["tar", "-xzOf", path, "gpu-support-bundle/README.txt"]
        step = f"Before you send it, see what it holds and lacks: {shlex.join(command)}"
    else:
        command = ["ansible-playbook", "gpuops.fleet.converge", *_inventory(variables), "-e", f"@{path}"]
        step = f"Read it, then run: {shlex.join(command)} --check --diff"
    if check_mode and result["changed"]:
        return [f"Would write {what}.", "Run this without --check to get it."]
    return [f"{'Wrote' if result['changed'] else 'Up to date:'} {what}.", step]


def _inventory(variables: Mapping[str, Any]) -> list[str]:
    """Return the arguments with which ansible-playbook reaches this host's cluster and no other."""
    if not variables["groups"]["all"]:
        return []
    sources = [word for source in variables["ansible_inventory_sources"] for word in ("-i", str(source))]
    return [*sources, "--limit", str(variables["inventory_hostname"])]
