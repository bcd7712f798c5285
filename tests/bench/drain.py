"""Draining one node, on the whole sandbox: a simulated kubelet ends the pods."""

from tests.sandbox.cluster import Cluster
from tests.sandbox.sandbox import Sandbox
from tests.sandbox.waiting import wait_until

from .measure import compare, heading, measure, playbook, require, verdict
from .static_fleet import add_realistic_node, node_name

NODE = node_name(0)


def run(size):
    with Sandbox() as sandbox:
        cluster, count = Cluster(sandbox), size.of(50)
        cluster.add_node("cpu")
        add_realistic_node(cluster, 0, "H100")
        cluster.cordon(NODE)  # so that the operator's own pods go elsewhere
        cluster.install_operator()

        def refill():
            in_service = {"metadata": {"annotations": {"gpuops.fleet/rollout": None}}, "spec": {"unschedulable": None}}
            cluster.api.patch("nodes", NODE, in_service)

        def drain(command):
            refill()
            wait_until(lambda: len(cluster.workload_pods("web")) == count, "the pods to be back")
            cost = measure(sandbox, command)
            require(cluster.cordoned() == {NODE} and not cluster.pods(NODE, "default"), "a drained node")
            return cost

        refill()
        cluster.run_workload("web", {"kubernetes.io/hostname": NODE}, count, limits={"cpu": "100m"})
        waiting = {"ignore_daemonsets": True, "wait_timeout": 600, "wait_sleep": 1}
        commands = {
            "kubectl drain": sandbox.command("kubectl", "drain", NODE, "--ignore-daemonsets"),
            "k8s_drain with a wait": playbook(
                sandbox, {"kubernetes.core.k8s_drain": {"name": NODE, "delete_options": waiting}}
            ),
            "gpu_node_drain": playbook(sandbox, {"gpuops.fleet.gpu_node_drain": {"nodes": [NODE]}}),
        }
        heading(f"Drain a node with {count} pods")
        *rivals, ours = compare(
            size, {name: lambda command=command: drain(command) for name, command in commands.items()}
        )
        for name, rival in zip(commands, rivals, strict=False):
            verdict(ours.wall < rival.wall, f"{rival.wall / ours.wall:.2f} times the speed of {name}; target above 1")
