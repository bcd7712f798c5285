"""Gives the exported pools the drivers that we keep for them.

An NVIDIADriver is named after its pool, so the pool must get its earlier name back, or its nodes would all move.
"""

from __future__ import annotations

from ..._common.secrets import Secrets, find_secrets
from ..._common.stored import UnreadableFormat
from ..._common.text import listed
from ..._gpu.drivers.objects import declaration_of, foreign_objects, nodes_of, our_objects
from ..._gpu.fleet import Fleet
from ..._gpu.labels import DRIVER_OWNER
from ..._gpu.operands import DEFAULT_DRIVER
from ..._gpu.operator import Operator
from ..._kube.objects import Document
from .devices import agreed
from .grouping import make_names_unique, pool_of_exactly
from .model import ExportedPool, FleetFile


def declare_drivers(file: FleetFile, fleet: Fleet, secrets: Secrets) -> None:
    """Declare each driver of ours for a pool of exactly its nodes, and make all the pools' names unique."""
    groups, names = list(file.pools), []
    for driver in our_objects(fleet.operator):
        try:
            names.append(declaration_of(driver).pool)
            problem = _declare(driver, file, fleet, secrets)
        except UnreadableFormat:
            problem = "our annotation on it cannot be read"
        if problem:
            file.pool_notes.append(f"The NVIDIADriver {driver.name} is not declared, because {problem}. It is kept.")
    served = {node.name for pool in file.pools if "driver" in pool.options for node in pool.members}
    for pool in groups:
        if rest := [node for node in pool.members if node.name not in served]:  # this only notes a disagreement
            agreed(pool, "driver", rest, lambda node: node.labels.get(DRIVER_OWNER, DEFAULT_DRIVER))
    make_names_unique([pool for pool in file.pools if "driver" not in pool.options], names)
    if fleet.operator:
        file.pool_notes += _about_other_objects(fleet.operator)


def _declare(driver: Document, file: FleetFile, fleet: Fleet, secrets: Secrets) -> str | None:
    """Declare the object's driver, or return why that cannot be done."""
    declaration, members = declaration_of(driver), sorted(nodes_of(driver.name, fleet), key=lambda node: node.name)
    if not declaration.fields:
        return "its nodes are leaving it"
    if any(find_secrets(declaration.fields)) or secrets.redact(declaration.fields) != declaration.fields:
        return "it holds a secret"
    if not members:
        return "it has no nodes just now"
    names = [node.name for node in members]
    pool: ExportedPool | None = next((each for each in file.pools if [n.name for n in each.members] == names), None)
    if pool is None:
        if (pool := pool_of_exactly(declaration.pool, members, fleet)) is None:
            return f"no label selects exactly its nodes ({listed(names, 3)})"
        file.pools.append(pool)
    pool.name, pool.options["driver"] = declaration.pool, declaration.fields
    pool.notes.append("Keep this pool's name: a new one would restart its drivers.")
    return None


def _about_other_objects(operator: Operator) -> list[str]:
    if operator.drivers is None:
        return ["No pool's driver is declared, because this identity may not list NVIDIADrivers."]
    theirs = [driver.name for driver in foreign_objects(operator) if driver.name != DEFAULT_DRIVER]
    return [f"Someone else keeps these NVIDIADrivers, so they are not declared: {listed(theirs)}."] if theirs else []
