"""A converge with nothing to change, which is what a schedule runs most."""

import json
from pathlib import Path

from tests.sandbox import scenario
from tests.sandbox.cluster import POOL, Cluster
from tests.sandbox.sandbox import ROOT, Sandbox

from .measure import compare, heading, measure, playbook, require, verdict
from .static_fleet import OPERATOR_VALUES, POOLS, StaticFleet, pool_name
from .taints import BY_PRODUCT


def converge(sandbox, fleet_file):
    variables = ("-e", f"@{sandbox.chart_variables}", "-e", f"@{fleet_file}")
    return measure(sandbox, sandbox.command("ansible-playbook", "gpuops.fleet.converge", *variables))


def converge_again(sandbox, fleet_file):
    cost = converge(sandbox, fleet_file)
    require(cost.writes == 0, "a converged fleet")
    return cost


def pools_file(sandbox, count):
    """Every step has something to check on every node. Fewer pools cover the same nodes."""
    selectors = [f"{POOL} in ({','.join(map(pool_name, range(first, POOLS, count)))})" for first in range(count)]
    wishes = {"taints": ["nvidia.com/gpu=true:NoSchedule", BY_PRODUCT], "mig_config": "all-disabled"}
    pools = [{"name": f"pool-{number}", "selector": selector, **wishes} for number, selector in enumerate(selectors)]
    path = sandbox.folder / f"{count}-pools.json"
    path.write_text(json.dumps({"gpu_fleet_operator_values": OPERATOR_VALUES, "gpu_fleet_pools": pools}))
    return path


def run_large(size):
    with Sandbox() as sandbox:
        ten_pools, one_pool = pools_file(sandbox, POOLS), pools_file(sandbox, 1)
        fleet = StaticFleet(Cluster(sandbox), prepare=lambda: converge(sandbox, ten_pools))
        contenders = {
            "an empty playbook": lambda: measure(sandbox, playbook(sandbox)),
            "a bare list": lambda: measure(
                sandbox, sandbox.command("python", Path(__file__).with_name("bare_list.py"))
            ),
            "converge": lambda: converge_again(sandbox, ten_pools),
        }
        results = []
        for count in (size.of(500), size.of(5000)):
            fleet.grow(count)
            heading(f"Converge, nothing to change, {POOLS} pools: {fleet.describe()}")
            results.append(compare(size, contenders))
        (*_, small), (empty, listing, large) = results
        floor = empty.wall + listing.wall
        verdict(large.wall <= 2 * floor, f"{large.wall / floor:.2f} times the floor; target 2")
        verdict(large.peak < 300, f"{large.peak:.0f} MB; target 300")
        time, memory = large.wall / small.wall, large.peak / small.peak
        verdict(
            max(time, memory) <= 10, f"10 times the nodes: {time:.1f} times the time, {memory:.1f} times the memory"
        )

        unrelated = size.of(50_000)
        fleet.add_unrelated_pods(unrelated)
        heading(f"The same, beside {unrelated:,} unrelated pods")
        costs = compare(
            size, {"converge": contenders["converge"], "in one pool": lambda: converge_again(sandbox, one_pool)}
        )
        verdict({cost.requests for cost in costs} == {large.requests}, "neither pods nor pools add a request")


def run_small(size):
    with Sandbox() as sandbox:
        scenario.build(Cluster(sandbox))
        fleet_file = ROOT / "examples/fleet.yml"
        converge(sandbox, fleet_file)
        sandbox.simulator.freeze()
        heading("Converge, nothing to change: the 8 nodes of examples/fleet.yml")
        empty, ours = compare(
            size,
            {
                "an empty playbook": lambda: measure(sandbox, playbook(sandbox)),
                "converge": lambda: converge_again(sandbox, fleet_file),
            },
        )
        verdict(ours.wall <= 3 * empty.wall, f"{ours.wall / empty.wall:.1f} times the empty playbook; target 3")
