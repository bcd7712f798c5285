"""Works out the fleet file of a cluster as it is. Whatever a converge would act on is left out, with a note."""

from __future__ import annotations

from ..._common.secrets import Secrets
from ..._gpu.fleet import Fleet
from ..._kube.helm.tree import merge
from ..._kube.taints import parse_taints
from ..values.owner import Installation, Route
from .devices import declare_gpus, declare_layout, declare_sharing
from .drivers import declare_drivers
from .grouping import group_nodes
from .mig_configs import declare_definitions
from .model import FleetFile
from .taints import declare_taints
from .values import declare_values


def describe(fleet: Fleet, installed: Installation | None, cluster_id: str) -> FleetFile:
    """Return the fleet file. `installed` is None if there is no operator, or if its release may not be read."""
    file = FleetFile(cluster_id, group_nodes(fleet))
    in_force = merge(installed.defaults, installed.values) if installed else None
    secrets = Secrets(installed.values if installed else None)
    for pool in file.pools:
        declare_gpus(pool)
        declare_taints(pool, fleet, in_force)
        declare_layout(pool)
        declare_sharing(pool, fleet)
    if not file.pools:
        file.pool_notes.append("The cluster has no GPU node just now, so there are no pools.")
    declare_drivers(file, fleet, secrets)
    declare_definitions(file, fleet, in_force if installed and installed.route is not Route.COMMIT else None)
    file.value_notes.append(_about_values(fleet, installed))
    if installed and installed.route is Route.HELM:
        taints = [taint for pool in file.pools for taint in parse_taints(pool.options.get("taints", []))]
        declare_values(file, installed, taints, secrets)
        if installed.latest and installed.latest.status != "deployed":
            file.value_notes.append(f"The release's last revision is {installed.latest.status}; see `helm history`.")
    return file


def _about_values(fleet: Fleet, installed: Installation | None) -> str:
    if fleet.operator is None:
        return "The cluster has no GPU Operator. Declaring gpu_fleet_operator_values would install one."
    if installed is None:
        return (
            "The operator's values are not exported, because this identity may not list the Secrets that hold its Helm "
            "release. A converge keeps them. To get them, export as an administrator, or run gpuops.fleet.access with "
            "gpu_fleet_access_release=true first."
        )
    if installed.route is Route.COMMIT:
        return (
            f"The operator's values are not exported, because {installed.owner} applies them. Keep them there. "
            "If a converge needs other values, it gives you the change to commit."
        )
    if installed.route is Route.POLICY:
        return (
            "The operator's values are not exported: it has no Helm release, as under OLM, and its ClusterPolicy does "
            "not tell your settings from defaults. What you declare in gpu_fleet_operator_values is merged over it."
        )
    return (
        "The values that were set in the operator's Helm release. gpu_fleet_operator_values is merged over the "
        "release's, so whatever it leaves out stays."
    )
