"""A scheduled run that finds only reserved nodes still busy, beside a converge with nothing to do."""

from tests.sandbox.cluster import Cluster
from tests.sandbox.hardware import MODELS
from tests.sandbox.sandbox import Sandbox

from .converge import converge, converge_again, converged_fleet, pools_file
from .measure import compare, heading, require, verdict
from .static_fleet import POOLS, StaticFleet


def reserved_fleet(sandbox):
    """Return a busy static fleet that is wholly reserved for a new driver, which one idle node of each model proved."""
    cluster = Cluster(sandbox)

    def reserve():
        for number, model in enumerate(MODELS):
            cluster.add_node(f"canary-{number}", model, 8)
        cluster.wait_until_working()
        converge(sandbox, pools_file(sandbox, POOLS, upgrades=True))

    return StaticFleet(cluster, reserve, busy=True)


def run(size):
    with Sandbox() as quiet, Sandbox() as waiting:
        count = size.of(1000)
        converged_fleet(quiet).grow(count)
        (fleet := reserved_fleet(waiting)).grow(count)
        require(len(Cluster(waiting).cordoned()) == count, "every busy node to be reserved")
        heading(f"A scheduled run: {fleet.describe()}")
        contenders = {
            "converge, nothing to do": lambda: converge_again(quiet, pools_file(quiet, POOLS)),
            "converge, every node reserved": lambda: converge(waiting, pools_file(waiting, POOLS, upgrades=True)),
        }
        idle, ours = compare(size, contenders)
    ratio = ours.wall / idle.wall
    verdict(ratio <= 1.5, f"{ratio:.2f} times a converge with nothing to do; target 1.5")
    verdict(ours.writes == 0, f"{ours.writes} writes; target 0")
