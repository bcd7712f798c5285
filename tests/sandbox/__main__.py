"""python -m tests.sandbox demo | start | stop | run -- COMMAND"""

import argparse
import fcntl
import json
import os
import shlex
import signal
import subprocess
import sys

from . import demo, scenario
from .cluster import Cluster
from .sandbox import ROOT, Sandbox
from .waiting import wait_until

STATE = ROOT / ".sandbox"
LOCK, DETAILS, LOG = STATE / "lock", STATE / "details.json", STATE / "log"


def is_running():
    """By a lock, not a process id, which another process may have by now."""
    STATE.mkdir(exist_ok=True)
    with LOCK.open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def serve(_):
    with LOCK.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with Sandbox() as sandbox:
            scenario.build(Cluster(sandbox))
            details = {"pid": os.getpid(), "settings": sandbox.settings, "chart": str(sandbox.chart_variables)}
            DETAILS.with_suffix(".new").write_text(json.dumps(details))
            DETAILS.with_suffix(".new").replace(DETAILS)
            signal.pause()


def start(_):
    if not is_running():
        DETAILS.unlink(missing_ok=True)
        with LOG.open("w") as log:
            command = [sys.executable, "-m", __package__, "serve"]
            server = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)
        wait_until(lambda: DETAILS.exists() or server.poll() is not None, "the sandbox")
        if not DETAILS.exists():
            return f"The sandbox did not start:\n{LOG.read_text()}"
    wait_until(DETAILS.exists, "the sandbox")
    details = json.loads(DETAILS.read_text())
    for name, value in details["settings"].items():
        own_part, _, inherited = value.partition(os.pathsep)
        print(f"export {name}={shlex.quote(own_part)}" + (f':"${name}"' if inherited else ""))
    print(f"# Try: ansible-playbook gpuops.fleet.converge -e @{demo.FLEET_FILE} -e @{details['chart']}")
    print("# Stop it with: make sandbox-stop")
    return None


def stop(_):
    if is_running():
        wait_until(DETAILS.exists, "the sandbox to finish starting")
        os.kill(json.loads(DETAILS.read_text())["pid"], signal.SIGTERM)
        wait_until(lambda: not is_running(), "the sandbox to stop")
    DETAILS.unlink(missing_ok=True)


def run(command):
    with Sandbox(economical=True) as sandbox:
        scenario.build(Cluster(sandbox))
        chart = {"SANDBOX_CHART_VARIABLES": str(sandbox.chart_variables)}
        return sandbox.run(*command, env=chart, capture_output=False).returncode


def main():
    actions = {"demo": lambda _: demo.main(), "start": start, "stop": stop, "run": run, "serve": serve}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("action", choices=actions)
    parser.add_argument("command", nargs="*")
    arguments = parser.parse_args()
    for ending in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(ending, lambda number, frame: sys.exit(128 + number))  # so that the sandbox is cleaned up
    sys.exit(actions[arguments.action](arguments.command))


main()
