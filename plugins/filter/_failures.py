# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Filters that turn failures which only the controller can see into results for the report. For internal use."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Callable

from ..module_utils._common.text import listed


def shared_cluster(hosts: Sequence[str], host: str, hostvars: Mapping[str, Any]) -> dict[str, Any]:
    """Return a failed result if another of the hosts reaches the same cluster as `host`, or else an empty mapping."""
    ids = {name: hostvars[name].get("__gpu_fleet_identity", {}).get("cluster_id") for name in hosts}
    others = [name for name in hosts if name != host and ids[host] and ids[name] == ids[host]]
    advice = "give each its own gpu_fleet_kubeconfig or gpu_fleet_context, or pick one with gpu_fleet_hosts"
    failure = f"The hosts {listed([host, *others])} reach the same cluster, so it is left alone; {advice}."
    return {"aborted": True, "failure": failure} if others else {}


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {"_shared_cluster": shared_cluster}
