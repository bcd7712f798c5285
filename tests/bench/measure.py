"""Running a command, with all that it starts, and showing what it cost."""

import contextlib
import json
import os
import subprocess
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

SAMPLE_EVERY = 0.1
ONCE_BEYOND = 35  # seconds; a longer run evens out the noise by itself


@dataclass(frozen=True)
class Size:
    scale: float
    runs: int

    def of(self, count):
        return max(round(count * self.scale), 4)


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float
    memory: list[float]  # in MB, at each sample
    requests: int
    writes: int

    @property
    def peak(self):
        return max(self.memory)


def playbook(sandbox, *tasks):
    """The command that runs these tasks."""
    with tempfile.NamedTemporaryFile("w", dir=sandbox.folder, suffix=".yml", delete=False) as file:
        json.dump([{"hosts": "localhost", "gather_facts": False, "tasks": tasks}], file)
    return sandbox.command("ansible-playbook", file.name)


def measure(sandbox, command, env=None):
    audit, memory, ended = sandbox.audit(), [], threading.Event()

    def sample():
        while not ended.wait(SAMPLE_EVERY if memory else 0.02):
            memory.append(_kilobytes(process.pid) * 1024 / 1e6)

    with tempfile.TemporaryFile() as output:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        started = time.monotonic()
        process = subprocess.Popen(command, env=sandbox.environment | (env or {}), cwd=sandbox.folder, **streams)
        threading.Thread(target=sample, daemon=True).start()
        _, process.returncode, usage = os.wait4(process.pid, 0)
        wall = time.monotonic() - started
        ended.set()
        if process.returncode:
            output.seek(0)
            raise RuntimeError(f"{command} failed:\n{output.read().decode()[-1500:]}")
    return Cost(wall, usage.ru_utime + usage.ru_stime, memory or [0], len(audit.requests()), len(audit.writes()))


def _kilobytes(pid):
    """Of a process and its descendants. A page that several share counts once."""
    with contextlib.suppress(OSError, IndexError):  # it has just ended
        own = int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0])
        children = [
            child for file in Path(f"/proc/{pid}/task").glob("*/children") for child in file.read_text().split()
        ]
        return own + sum(map(_kilobytes, children))
    return 0


def compare(size, contenders):
    """They take turns, so that a slow spell of the machine hits them all. Show and return each one's median run."""
    costs = {name: [] for name in contenders}
    for _ in range(size.runs):
        for name, run in contenders.items():
            if not any(cost.wall > ONCE_BEYOND for cost in costs[name]):
                costs[name].append(run())
    medians = [sorted(own, key=lambda cost: cost.wall)[len(own) // 2] for own in costs.values()]
    for name, cost in zip(contenders, medians, strict=True):
        show(name, cost)
    return medians


def heading(text):
    print(f"\n{text}\n{'':44}{'wall s':>8}{'CPU s':>8}{'peak MB':>9}{'requests':>10}{'writes':>8}", flush=True)


def show(name, cost):
    print(f"  {name:42}{cost.wall:8.2f}{cost.cpu:8.2f}{cost.peak:9.0f}{cost.requests:10}{cost.writes:8}", flush=True)


def verdict(is_met, text):
    print(f"  {'met   ' if is_met else 'MISSED'} {text}", flush=True)


def require(holds, what):
    """A quick run that did not do the work is no result."""
    if not holds:
        raise RuntimeError(f"The benchmark expected {what}.")
