"""`make demo`: converges a mixed fleet, and then one that is never idle. Both are judged from the cluster's side."""

import time
from concurrent.futures import ThreadPoolExecutor

import yaml

from . import scenario
from .cluster import Cluster
from .jobs import Jobs, Queue
from .outages import OutageWatch
from .sandbox import ROOT, Sandbox
from .simulator import validator

FLEET_FILE, BUSY_FLEET_FILE = "examples/fleet.yml", "examples/busy-fleet.yml"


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
    return table(rows)


def job_table(cluster, jobs):
    running, cordoned = jobs.running(), cluster.cordoned()
    rows = [("NODE", "STATE", "DRIVER", "JOBS")]
    for name in scenario.BUSY_NODES:
        state = "cordoned" if name in cordoned else "in service"
        rows.append((name, state, cluster.driver(name) or "-", " ".join(sorted(running.get(name, "-")))))
    return table(rows)


def table(rows):
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def heading(text):
    print(f"\n=== {text}", flush=True)


def converge(sandbox, fleet_file, *flags):
    """Return how many writes the API server saw."""
    command = ("ansible-playbook", "gpuops.fleet.converge", "-e", f"@{fleet_file}", *flags)
    print("$", *command, flush=True)
    audit = sandbox.audit()
    quiet = {"ANSIBLE_DISPLAY_SKIPPED_HOSTS": "false", "ANSIBLE_DEPRECATION_WARNINGS": "false"}
    sandbox.run(*command, "-e", f"@{sandbox.chart_variables}", env=quiet, cwd=ROOT, capture_output=False, check=True)
    return len(audit.writes())


def mixed_fleet(sandbox):
    """Return whether the runs with nothing to write wrote nothing, and each GPU node was drained once."""
    cluster = Cluster(sandbox)
    scenario.build(cluster)
    before = node_table(cluster)
    print(before)
    heading("A dry run")
    dry_writes = converge(sandbox, FLEET_FILE, "--check", "--diff")
    heading("The real run")
    with OutageWatch(sandbox.api) as outages:
        writes = converge(sandbox, FLEET_FILE)
    heading("Again, with nothing left to do")
    second_writes = converge(sandbox, FLEET_FILE)
    heading("Before")
    print(before)
    heading("After")
    print(node_table(cluster))
    print(f"\nWrites in the audit log: dry run {dry_writes}, real run {writes}, second run {second_writes}.")
    print(f"Most nodes out of service at once in a rollout: {len(outages.most_out)} {sorted(outages.most_out)}.")
    drains = {name: outages.drains(name) for name, model, *_ in scenario.NODES if model}
    print(f"Times that each GPU node was drained: {', '.join(f'{name} {count}' for name, count in drains.items())}.")
    return not dry_writes and not second_writes and set(drains.values()) == {1}


def busy_fleet(sandbox):
    """Return whether every node got the new driver and is back in service, with no job harmed."""
    cluster = Cluster(sandbox)
    jobs, audit = Jobs(cluster), sandbox.audit()
    scenario.build_busy(cluster, jobs)
    with Queue(jobs, *scenario.QUEUED), ThreadPoolExecutor(1) as background:
        print(job_table(cluster, jobs))
        heading("A dry run")
        dry_writes = converge(sandbox, BUSY_FLEET_FILE, "--check")
        heading("A run reserves nodes, and ends")
        converge(sandbox, BUSY_FLEET_FILE)
        print(job_table(cluster, jobs))
        heading("A run that stays takes each node when its jobs have ended")
        ending = background.submit(end_jobs, jobs)
        converge(sandbox, BUSY_FLEET_FILE, "-e", "gpu_fleet_start_within=5m")
        ending.result()
        heading("After")
        print(job_table(cluster, jobs))
    removed = [write for write in audit.writes() if write.resource == "pods" and "/namespaces/default/" in write.uri]
    version = yaml.safe_load((ROOT / BUSY_FLEET_FILE).read_text())["gpu_fleet_operator_values"]["driver"]["version"]
    done = [name for name in scenario.BUSY_NODES if cluster.driver(name) == version and name not in cluster.cordoned()]
    succeeded, harmed = jobs.succeeded(), jobs.harmed()
    print(f"\nNodes in service with driver {version}: {len(done)} of {len(scenario.BUSY_NODES)}.")
    print(f"In the audit log: {dry_writes} writes by the dry run, {len(removed)} evictions or deletions of jobs' pods.")
    print(f"By the Jobs' status: {len(succeeded)} ran to their end, {len(harmed)} lost a pod.")
    is_done = done == list(scenario.BUSY_NODES) and succeeded >= scenario.BUSY_JOBS.keys()
    return is_done and not (dry_writes or removed or harmed)


def end_jobs(jobs):
    """End the long jobs one after the other, with seconds for days."""
    for name in scenario.BUSY_JOBS:
        time.sleep(4)
        jobs.finish(name)
        print(f"(The job {name} has ended.)", flush=True)


def main():
    started = time.monotonic()
    heading("Starting a control plane with eight simulated nodes")
    with Sandbox() as sandbox:
        passed = [mixed_fleet(sandbox)]
        heading("Another fleet: every GPU is in use, and a queue refills any that falls free")
        sandbox.reset()
        passed.append(busy_fleet(sandbox))
    print(f"The sandbox is gone. That took {time.monotonic() - started:.0f} seconds.")
    return 0 if all(passed) else 1
