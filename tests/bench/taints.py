"""Tainting nodes by product: a first run and a run with nothing to change, from near and from far."""

from tests.sandbox.cluster import Cluster
from tests.sandbox.hardware import MODELS
from tests.sandbox.sandbox import Sandbox

from .latency import distant_kubeconfig
from .measure import compare, heading, measure, playbook, require, verdict
from .static_fleet import PRODUCT, StaticFleet, node_name

BY_PRODUCT = {"key": PRODUCT, "value_from_label": PRODUCT, "effect": "NoSchedule"}
LOOPED = 20
ROUND_TRIP = 0.05


def is_tainted(node):
    own = {"key": PRODUCT, "value": node["metadata"]["labels"].get(PRODUCT), "effect": "NoSchedule"}
    return own in node["spec"].get("taints", ())


def run(size):
    with Sandbox() as sandbox:
        fleet = StaticFleet(Cluster(sandbox))
        fleet.grow(size.of(1000))
        with distant_kubeconfig(sandbox, ROUND_TRIP) as distant:
            for where, kubeconfig in (("", sandbox.kubeconfig), (", 50 ms away", distant)):
                race = Race(sandbox, fleet, kubeconfig, size)
                heading(f"Taint by product, first run{where}: {fleet.describe()}")
                race.first_run()
                heading(f"Taint by product, nothing to change{where}")
                race.second_run()


class Race:
    def __init__(self, sandbox, fleet, kubeconfig, size):
        self._sandbox, self._fleet, self._size = sandbox, fleet, size
        self._env = {"KUBECONFIG": str(kubeconfig)}
        self._looped = min(LOOPED, fleet.count)
        products = [model.product for model in MODELS.values()]
        loop = {
            "kubernetes.core.k8s_taint": {
                "name": "{{ item[0] }}",
                "taints": [{"key": PRODUCT, "value": "{{ item[1] }}", "effect": "NoSchedule"}],
            },
            "loop": [(node_name(number), products[number % len(products)]) for number in range(self._looped)],
        }
        kubectl = [f"kubectl taint nodes --overwrite -l {PRODUCT}={it} {PRODUCT}={it}:NoSchedule" for it in products]
        self._loop = playbook(sandbox, loop)
        self._kubectl = ["sh", "-ec", "\n".join(kubectl)]
        self._ours = playbook(sandbox, {"gpuops.fleet.gpu_node_taint": {"taints": [BY_PRODUCT]}})

    def first_run(self):
        def from_scratch(command, count):
            self._fleet.reset_nodes()
            cost = self._measure(command)
            require(sum(map(is_tainted, self._sandbox.api.list("nodes"))) == count, f"{count} tainted nodes")
            return cost

        ours, loop, kubectl = self._compare(from_scratch)
        verdict(loop >= 300 * ours.wall, f"{loop / ours.wall:.0f} times the loop's speed, extrapolated; target 300")
        verdict(kubectl >= 1.5 * ours.wall, f"{kubectl / ours.wall:.2f} times kubectl's speed; target 1.5")

    def second_run(self):
        ours, loop, kubectl = self._compare(lambda command, count: self._measure(command))
        print(f"         {loop / ours.wall:.0f} times the loop's speed, extrapolated")
        verdict(kubectl >= 5 * ours.wall, f"{kubectl / ours.wall:.2f} times kubectl's speed; target 5")
        verdict(
            not ours.writes and ours.requests <= 15, f"{ours.writes} writes, {ours.requests} requests; target 0, 15"
        )

    def _compare(self, run):
        """Our cost, and the rivals' times for the whole fleet."""
        count = self._fleet.count
        empty, loop, kubectl, ours = compare(
            self._size,
            {
                "an empty playbook": lambda: self._measure(playbook(self._sandbox)),
                f"a k8s_taint loop, on {self._looped} nodes": lambda: run(self._loop, self._looped),
                "kubectl taint -l, once per product": lambda: run(self._kubectl, count),
                "gpu_node_taint": lambda: run(self._ours, count),
            },
        )
        return ours, empty.wall + (loop.wall - empty.wall) * count / self._looped, kubectl.wall

    def _measure(self, command):
        return measure(self._sandbox, command, self._env)
