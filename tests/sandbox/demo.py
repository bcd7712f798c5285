"""`make demo`: a dry run, a converge, and a converge with nothing to do, judged from the cluster's side."""

import time

from . import scenario
from .cluster import Cluster
from .outages import OutageWatch
from .sandbox import ROOT, Sandbox
from .simulator import validator

FLEET_FILE = "examples/fleet.yml"


def node_table(cluster):
    rows = [("NODE", "GPU", "STATE", "DRIVER", "OFFERS", "TAINTS")]
    for name, model, gpus, _ in scenario.NODES:
        stuck = "deletionTimestamp" in (cluster.operand(name, validator.APP) or {"metadata": {}})["metadata"]
        state = "deadlocked" if stuck else "cordoned" if name in cluster.cordoned() else "in service"
        offers = " ".join(
            f"{key.removeprefix('nvidia.com/')}={count}" for key, count in cluster.resources(name).items()
        )
        cells = (
            f"{gpus} x {model}" if model else "",
            state,
            cluster.driver(name),
            offers,
            " ".join(cluster.taints(name)),
        )
        rows.append((name, *(cell or "-" for cell in cells)))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def heading(text):
    print(f"\n=== {text}", flush=True)


def converge(sandbox, *flags):
    """Return how many writes the API server saw."""
    command = ("ansible-playbook", "gpuops.fleet.converge", "-e", f"@{FLEET_FILE}", *flags)
    print("$", *command, flush=True)
    audit = sandbox.audit()
    quiet = {"ANSIBLE_DISPLAY_SKIPPED_HOSTS": "false", "ANSIBLE_DEPRECATION_WARNINGS": "false"}
    sandbox.run(*command, "-e", f"@{sandbox.chart_variables}", env=quiet, cwd=ROOT, capture_output=False, check=True)
    return len(audit.writes())


def main():
    started = time.monotonic()
    heading("Starting a control plane with eight simulated nodes")
    with Sandbox() as sandbox:
        cluster = Cluster(sandbox)
        scenario.build(cluster)
        before = node_table(cluster)
        print(before)
        heading("A dry run")
        dry_writes = converge(sandbox, "--check", "--diff")
        heading("The real run")
        with OutageWatch(sandbox.api) as outages:
            writes = converge(sandbox)
        heading("Again, with nothing left to do")
        second_writes = converge(sandbox)
        heading("Before")
        print(before)
        heading("After")
        print(node_table(cluster))
    print(f"\nWrites in the audit log: dry run {dry_writes}, real run {writes}, second run {second_writes}.")
    print(f"Most nodes out of service at once in a rollout: {len(outages.most_out)} {sorted(outages.most_out)}.")
    drains = {name: outages.drains(name) for name, model, *_ in scenario.NODES if model}
    print(f"Times that each GPU node was drained: {', '.join(f'{name} {count}' for name, count in drains.items())}.")
    print(f"The sandbox is gone. That took {time.monotonic() - started:.0f} seconds.")
    return 1 if dry_writes or second_writes or set(drains.values()) != {1} else 0
