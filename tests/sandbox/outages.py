"""An independent watch on how many GPU nodes are out of service at once."""

import itertools
import json
from collections import defaultdict
from typing import NamedTuple

from .api import Cache
from .claims import gpu_devices
from .cluster import gpu_resources
from .simulator.operands import DRA_PLUGIN, PRESENT
from .simulator.world import is_ready, labels_of
from .waiting import wait_until

DRIVER_VERSION = "nvidia.com/cuda.driver-version.full"
WATCHED = {"nodes": {}, "resourceslices": {}, "pods": {"labelSelector": f"app={DRA_PLUGIN.app}"}}


class Moment(NamedTuple):
    cordoned: set[str]
    without_gpus: set[str]
    serving: dict[str, str]  # the driver of each node that is open and offers GPUs


class OutageWatch:
    """Use as a context manager. It sees every version of every Node, so no moment is missed.

    A node offers GPUs if it has a GPU resource, or else ResourceSlices and a Ready kubelet plugin to serve them.
    """

    def __init__(self, api):
        self._api = api
        self._caches = {}
        self._changes = []  # the version of each, its resource, and all objects of that resource after it

    def __enter__(self):
        for resource, selectors in WATCHED.items():
            self._caches[resource] = Cache(self._api, resource, lambda r=resource: self._note(r), **selectors)
        for resource, cache in self._caches.items():
            cache.synced.wait()
            self._note(resource)
        return self

    def __exit__(self, *exception):
        for resource, cache in self._caches.items():
            newest = max(map(_version, self._api.list(resource, **WATCHED[resource])), default=0)
            wait_until(lambda r=resource, newest=newest: self._has_seen(r, newest), "the watch to catch up")
            cache.close()

    @property
    def ever_cordoned(self):
        return set().union(*(moment.cordoned for moment in self._moments()))

    @property
    def most_cordoned(self):
        return max((moment.cordoned for moment in self._moments()), key=len)

    @property
    def most_out(self):
        """The most nodes that were cordoned or offered no GPU, while a node had a new cordon.

        At other times the operator may be restarting device plugins after a change of its values, which no budget of
        ours governs.
        """
        first, *later = self._moments()
        out = (moment.cordoned | moment.without_gpus for moment in later if moment.cordoned - first.cordoned)
        return max(out, key=len, default=set())

    @property
    def annotations(self):
        """By node: each new set of them, in order."""
        found = defaultdict(list)
        for node in (node for _, resource, nodes in self._in_order() if resource == "nodes" for node in nodes):
            seen, annotations = found[node["metadata"]["name"]], node["metadata"].get("annotations", {})
            if [annotations] != seen[-1:]:
                seen.append(annotations)
        return found

    def drains(self, name):
        """How often the node's record entered the phase `draining`, or went past it. A reservation is no drain."""
        records = [json.loads(seen.get("gpuops.fleet/rollout", "{}")) for seen in self.annotations[name]]
        seen = (None if record.get("phase") == "reserved" else record.get("phase") for record in records)
        phases = [phase for phase, _ in itertools.groupby(seen)]
        return sum(now == "draining" or before is None for before, now in itertools.pairwise(phases))

    def served_together(self, names):
        """Return the most driver versions with which these nodes were in service at one moment."""
        serving = (moment.serving for moment in self._moments())
        return max(({seen[name] for name in names if name in seen} for seen in serving), key=len)

    def _note(self, resource):
        if cache := self._caches.get(resource):
            self._changes.append((cache.version, resource, cache.all()))

    def _has_seen(self, resource, version):
        return any(change[1] == resource and change[0] >= version for change in list(self._changes))

    def _in_order(self):
        """The three watches deliver at their own pace, so go by etcd's order."""
        return sorted(self._changes, key=lambda change: change[0])

    def _moments(self):
        state = {}
        for _, resource, objects in self._in_order():
            state[resource] = objects
            if len(state) == len(WATCHED):
                yield _moment(**state)


def _moment(nodes, resourceslices, pods):
    with_plugin = {pod["spec"]["nodeName"] for pod in pods if is_ready(pod)}
    moment = Moment(set(), set(), {})
    for node in nodes:
        name, labels = node["metadata"]["name"], labels_of(node)
        devices = list(gpu_devices(resourceslices, name).values()) if name in with_plugin else []
        version = devices[0]["driverVersion"] if devices else labels.get(DRIVER_VERSION)
        if node["spec"].get("unschedulable"):
            moment.cordoned.add(name)
        if PRESENT in labels and not (devices or gpu_resources(node)):
            moment.without_gpus.add(name)
        if version and name not in moment.cordoned | moment.without_gpus:
            moment.serving[name] = version
    return moment


def _version(item):
    return int(item["metadata"]["resourceVersion"])
