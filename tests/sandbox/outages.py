"""An independent watch on how many GPU nodes are out of service at once."""

import itertools
import json
from collections import defaultdict

from .api import Cache
from .cluster import gpu_resources
from .waiting import wait_until

DRIVER_VERSION = "nvidia.com/cuda.driver-version.full"


class OutageWatch:
    """Use as a context manager. It sees every version of every Node, so no moment is missed."""

    def __init__(self, api):
        self._api = api
        self.most_cordoned = set()
        self.ever_cordoned = set()
        # Cordoned or offering no GPU, while a node has a new cordon. At other times the operator may be restarting
        # device plugins after a change of its values, which no budget of ours governs.
        self.most_out = set()
        self._cordoned_at_first = None
        self.annotations = defaultdict(list)  # by node: each new set of them, in order
        self._serving = []  # after each change: the driver of each node that is open and offers GPUs

    def __enter__(self):
        self._nodes = None
        self._nodes = Cache(self._api, "nodes", self._count)
        self._nodes.synced.wait()
        self._count()
        return self

    def __exit__(self, *exception):
        newest = max(map(_version, self._api.list("nodes")))
        wait_until(lambda: max(map(_version, self._nodes.all())) >= newest, "the watch to catch up")
        self._nodes.close()

    def drains(self, name):
        """How often the node's record entered the phase `draining`, or went past it. A reservation is no drain."""
        records = [json.loads(seen.get("gpuops.fleet/rollout", "{}")) for seen in self.annotations[name]]
        seen = (None if record.get("phase") == "reserved" else record.get("phase") for record in records)
        phases = [phase for phase, _ in itertools.groupby(seen)]
        return sum(now == "draining" or before is None for before, now in itertools.pairwise(phases))

    def served_together(self, names):
        """Return the most driver versions with which these nodes were in service at one moment."""
        return max(({seen[name] for name in names if name in seen} for seen in self._serving), key=len)

    def _count(self):
        nodes = {node["metadata"]["name"]: node for node in (self._nodes.all() if self._nodes else [])}
        cordoned = {name for name, node in nodes.items() if node["spec"].get("unschedulable")}
        without_gpus = {
            name
            for name, node in nodes.items()
            if "nvidia.com/gpu.present" in node["metadata"]["labels"] and not gpu_resources(node)
        }
        for name, node in nodes.items():
            if [annotations := node["metadata"].get("annotations", {})] != self.annotations[name][-1:]:
                self.annotations[name].append(annotations)
        versions = {name: node["metadata"]["labels"].get(DRIVER_VERSION) for name, node in nodes.items()}
        self._serving.append({name: v for name, v in versions.items() if v and name not in cordoned | without_gpus})
        self.ever_cordoned |= cordoned
        self.most_cordoned = max(self.most_cordoned, cordoned, key=len)
        if self._cordoned_at_first is None:
            self._cordoned_at_first = cordoned if nodes else None
        elif cordoned - self._cordoned_at_first:
            self.most_out = max(self.most_out, cordoned | without_gpus, key=len)


def _version(node):
    return int(node["metadata"]["resourceVersion"])
