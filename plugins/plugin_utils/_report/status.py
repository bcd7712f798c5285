# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The sections of the playbook status: versions, each goal's progress, what nodes wait for, and live runs."""

from __future__ import annotations

from collections import Counter

from ...module_utils._common.text import counted, listed
from ...module_utils._operations.converge.status import STATES
from .results import Result
from .table import Row, table, with_names
from .verdicts import IN_PROGRESS

LISTED = (IN_PROGRESS, "node-reserved", "node-held")  # the findings that these sections replace


def status_sections(fleet: Result) -> dict[str, list[str]]:
    return {
        "Versions": table(_versions(fleet)),
        "Goals": table([(goal["goal"], _progress(goal)) for goal in fleet["goals"]]),
        "Out of service": table(_waiting(fleet)),
        "Runs": table([*map(_run, fleet["runs"]), *_upgrade_controller(fleet)]),
    }


def _versions(fleet: Result) -> list[Row]:
    operator, drivers = fleet["operator"], Counter(node["driver_version"] for node in fleet["gpu_nodes"])
    installed = (operator.get("version") or "installed") if operator["installed"] else "not installed"
    rows: list[Row] = [("GPU Operator", installed)]
    for version, count in drivers.most_common():
        rows.append((f"driver {version}" if version else "no working driver", counted(count, "node")))
    return rows


def _progress(goal: Result) -> str:
    others = [f"{goal[state]} {state.replace('_', ' ')}" for state in STATES[1:] if goal[state]]
    done = f"{goal['done']} of {sum(goal[state] for state in STATES)} done"
    return ", ".join([done, *others]) + ("; stopped" if goal["stopped"] else "")


def _waiting(fleet: Result) -> list[Row]:
    """Return the rows of the nodes that are out of service: ours, the longest out first, and then others' cordons."""
    records = {node["name"]: node["rollout"] for node in fleet["gpu_nodes"] if node["rollout"]}
    oldest_first = sorted(records.items(), key=lambda item: item[1]["since"])
    rows = with_names((name, own["state"], own["since"], own["waits_for"]) for name, own in oldest_first)
    others = (node["name"] for node in fleet["gpu_nodes"] if node["cordoned"] and not node["rollout"])
    rows += with_names((name, "cordoned by someone else", "-", "whoever cordoned it") for name in others)
    return [("NAME", "STATE", "SINCE", "WAITS FOR"), *rows] if rows else []


def _run(run: Result) -> Row:
    nodes = f"working on {listed(run['nodes'])}" if run["nodes"] else "has no node now"
    return f"run {run['id']}", f"since {run['since']}, {nodes}" if run["since"] else nodes


def _upgrade_controller(fleet: Result) -> list[Row]:
    return [
        (f["subject"], f["message"]) for f in fleet["findings"] if (f["id"], f["subject"]) == (IN_PROGRESS, "operator")
    ]
