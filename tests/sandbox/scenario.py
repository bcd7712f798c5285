"""The mixed fleet that examples/fleet.yml describes, as it is before its first converge."""

from .cluster import POOL

NODES = [
    ("cpu-1", None, 0, "default"),
    ("l4-1", "L4", 4, "gpu-serving"),
    ("l4-2", "L4", 4, "gpu-serving"),
    ("a100-1", "A100", 8, "gpu"),
    ("h100-1", "H100", 8, "gpu-training"),
    ("h100-2", "H100", 2, "gpu-notebooks"),
    ("b200-1", "B200", 2, "gpu-inference"),
    ("b200-2", "B200", 2, "gpu-inference"),
]
CORDONED, DEADLOCKED = "a100-1", "h100-1"


def add_nodes(cluster):
    for name, model, gpus, pool in NODES:
        cluster.add_node(name, model, gpus, pool)


def build(cluster):
    add_nodes(cluster)
    cluster.install_operator()
    cluster.run_workload("chat", {POOL: "gpu-serving"}, replicas=2, min_available=1)
    cluster.run_workload("embeddings", {POOL: "gpu-serving"})
    cluster.cordon(CORDONED)
    cluster.deadlock(DEADLOCKED)
