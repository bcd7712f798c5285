"""The fleets that examples/fleet.yml and examples/busy-fleet.yml describe, as they are before their first converge."""

from .cluster import POOL
from .jobs import Shape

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

BUSY_NODES = [f"train-{number}" for number in range(1, 6)]
BUSY_JOBS = {"evaluate": ["train-3"], "finetune": ["train-2", "train-5"], "pretrain": ["train-1", "train-4"]}
QUEUED = [Shape(gpus=8, seconds=8), Shape(gpus=4, seconds=5), Shape(gpus=4, seconds=7), Shape(2, gpus=8, seconds=6)]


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


def build_busy(cluster, jobs):
    for name in BUSY_NODES:
        cluster.add_node(name, "H100", 8, "gpu-training")
    cluster.install_operator()
    for name, nodes in BUSY_JOBS.items():
        jobs.run(name, *nodes, gpus=8)
