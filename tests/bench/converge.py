"""A converge with nothing to change, which is what a schedule runs most, and a dry run of a new driver."""

import json
from pathlib import Path

from tests.sandbox import scenario
from tests.sandbox.cluster import POOL, Cluster
from tests.sandbox.sandbox import ROOT, Sandbox

from .measure import compare, heading, measure, playbook, require, show, verdict
from .static_fleet import OPERATOR_VALUES, POOLS, StaticFleet, pool_name
from .taints import BY_PRODUCT

NEW_DRIVER = "580.126.20"
UPGRADE = {
    "gpu_fleet_operator_values": {**OPERATOR_VALUES, "driver": {**OPERATOR_VALUES["driver"], "version": NEW_DRIVER}},
    "gpu_fleet_allow_driver_restart": True,
    "gpu_fleet_max_unavailable": "10%",
    "gpu_fleet_max_reserved": "100%",
    "gpu_fleet_drain": {"busy": "reserve"},
}


def run_playbook(sandbox, name, fleet_file, *flags):
    variables = ("-e", f"@{sandbox.chart_variables}", "-e", f"@{fleet_file}")
    return measure(sandbox, sandbox.command("ansible-playbook", f"gpuops.fleet.{name}", *variables, *flags))


def converge(sandbox, fleet_file, *flags):
    return run_playbook(sandbox, "converge", fleet_file, *flags)


def converge_again(sandbox, fleet_file):
    cost = converge(sandbox, fleet_file)
    require(cost.writes == 0, "a converged fleet")
    return cost


def pools_file(sandbox, count, upgrades=False):
    """Every step has something to check on every node. Fewer pools cover the same nodes."""
    selectors = [f"{POOL} in ({','.join(map(pool_name, range(first, POOLS, count)))})" for first in range(count)]
    wishes = {"taints": ["nvidia.com/gpu=true:NoSchedule", BY_PRODUCT], "mig_config": "all-disabled"}
    pools = [{"name": f"pool-{number}", "selector": selector, **wishes} for number, selector in enumerate(selectors)]
    variables = {"gpu_fleet_operator_values": OPERATOR_VALUES, "gpu_fleet_pools": pools}
    path = sandbox.folder / f"{count}-pools{'-upgraded' * upgrades}.json"
    path.write_text(json.dumps(variables | (UPGRADE if upgrades else {})))
    return path


def converged_fleet(sandbox):
    """Return a busy static fleet on which `pools_file` leaves nothing to do."""
    return StaticFleet(Cluster(sandbox), lambda: converge(sandbox, pools_file(sandbox, POOLS)), busy=True)


def dry_run(sandbox, fleet):
    saved = sandbox.folder / "plan.json"
    cost = converge(sandbox, pools_file(sandbox, POOLS, upgrades=True), "--check", "-e", f"gpu_fleet_plan_out={saved}")
    require(cost.writes == 0 and saved.read_text().count(NEW_DRIVER) >= fleet.count, "a plan for every node")
    return cost


def run_large(size):
    """A converge and a dry run share one fleet, which grows."""
    with Sandbox() as sandbox:
        fleet, ten_pools, one_pool = converged_fleet(sandbox), pools_file(sandbox, POOLS), pools_file(sandbox, 1)
        contenders = {
            "an empty playbook": lambda: measure(sandbox, playbook(sandbox)),
            "a bare list": lambda: measure(
                sandbox, sandbox.command("python", Path(__file__).with_name("bare_list.py"))
            ),
            "diagnose": lambda: run_playbook(sandbox, "diagnose", ten_pools),
            "converge": lambda: converge_again(sandbox, ten_pools),
            "a dry run of a new driver": lambda: dry_run(sandbox, fleet),
        }

        def compare_at(count, *names):
            fleet.grow(size.of(count))
            heading(f"A busy, converged fleet in {POOLS} pools: {fleet.describe()}")
            return compare(size, {name: contenders[name] for name in names})

        diagnosis, small, small_dry = compare_at(1000, "diagnose", "converge", "a dry run of a new driver")
        verdict(small_dry.requests <= 60, f"dry run: {small_dry.requests} requests; target 60")
        ratio = small_dry.wall / diagnosis.wall
        verdict(ratio <= 2, f"dry run: {ratio:.2f} times the diagnosis; target 2")

        empty, listing, large, large_dry = compare_at(5000, *(name for name in contenders if name != "diagnose"))
        floor = empty.wall + listing.wall
        verdict(large.wall <= 1.5 * floor, f"converge: {large.wall / floor:.2f} times the floor; target 1.5")
        for name, before, after, most in (("converge", small, large, 300), ("dry run", small_dry, large_dry, 400)):
            verdict(after.peak < most, f"{name}: {after.peak:.0f} MB; target {most}")
            time, memory = after.wall / before.wall, after.peak / before.peak
            growth = f"{time:.1f} times the time, {memory:.1f} times the memory"
            verdict(max(time, memory) <= 5, f"{name}, 5 times the nodes: {growth}")

        unrelated = size.of(50_000)
        fleet.add_unrelated_pods(unrelated)
        heading(f"The same, beside {unrelated:,} unrelated pods")
        show("converge, in one pool", cost := converge_again(sandbox, one_pool))
        verdict(cost.requests == large.requests, "neither pods nor pools add a request")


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
