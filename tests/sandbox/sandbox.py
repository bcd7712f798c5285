"""The sandbox's life cycle, and the environment in which programs reach it and nothing else."""

import contextlib
import copy
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from .audit import Audit
from .control_plane import ControlPlane
from .emptying import empty
from .simulator.loop import Simulator
from .simulator.pod_network import PodNetwork
from .simulator.world import Delays

ROOT = Path(__file__).resolve().parents[2]
CHART = Path(__file__).resolve().parent / "chart"
CACHES = Path(__file__).resolve().parent / "caches"
INHERITED = ("LANG", "LC_ALL", "TERM", "NO_COLOR", "TMPDIR")


class Sandbox:
    """Use as a context manager. Everything it writes is in one temporary folder.

    An `economical` one takes less CPU time: each server gets one thread, and Ansible packs and compiles each module
    once. So it does not show the times that users see, nor an edit of the collection while it runs.
    """

    def __init__(self, economical=False):
        self._economical = economical

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gpuops-sandbox-")))
            pod_network = PodNetwork()
            stack.callback(pod_network.stop)
            self.control_plane = ControlPlane(self.folder, pod_network.url, one_thread=self._economical)
            stack.callback(self.control_plane.stop)
            self.control_plane.start()
            self.api = self.control_plane.api
            self.simulator = Simulator(self.api, self.control_plane.authority, pod_network)
            stack.callback(self.simulator.stop)
            self.kubeconfig = self.control_plane.write_kubeconfig("ansible")
            # Ansible and its Helm module split the paths of programs at spaces, and the clone's may have some.
            (self.folder / "env").symlink_to(sys.prefix)
            self._python = self.folder / "env/bin/python"
            self._own_variables = self._make_caches() if self._economical else {}
            self.helm_folder = self.folder / "env/bin"
            self.chart_variables = self.folder / "chart.json"
            self.chart_variables.write_text(
                json.dumps({"gpu_fleet_chart_ref": str(shutil.copytree(CHART, self.folder / "chart"))})
            )
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._cleanup.close()

    def _make_caches(self):
        """Return the variables that switch them on."""
        hooks = shutil.copytree(CACHES, self.folder / "cache-hooks")
        (self.folder / "cache").mkdir()
        return {
            "SANDBOX_CACHE": str(self.folder / "cache"),
            "PYTHONPATH": str(hooks / "python"),
            "ANSIBLE_CALLBACK_PLUGINS": str(hooks / "callbacks"),
        }

    def through(self, python, **variables):
        """The same cluster, reached with the Ansible of another Python, and with no caches."""
        other = copy.copy(self)
        other._python, other._own_variables = python, variables
        return other

    @property
    def settings(self):
        """The variables that point Ansible, Helm and kubectl at this sandbox."""
        return {
            "KUBECONFIG": str(self.kubeconfig),
            "PATH": os.pathsep.join(
                dict.fromkeys((str(self.helm_folder), f"{self.folder}/env/bin", os.environ["PATH"]))
            ),
            "ANSIBLE_COLLECTIONS_PATH": f"{self.folder}/env/collections",
        }

    @property
    def environment(self):
        """A home of its own and no inherited credentials, so that the user's clusters are out of reach."""
        return {
            **{name: os.environ[name] for name in INHERITED if name in os.environ},
            **self.settings,
            "HOME": str(self.folder),
            "LC_ALL": "C.UTF-8",
            "ANSIBLE_REMOTE_TMP": f"{self.folder}/tmp",
            "ANSIBLE_LOCALHOST_WARNING": "false",
            "ANSIBLE_INVENTORY_UNPARSED_WARNING": "false",
            **self._own_variables,
        }

    def command(self, program, *arguments):
        """The command line that runs one of the environment's programs through the link."""
        if program.startswith("ansible-"):
            return [str(self._python), "-m", "ansible", program.removeprefix("ansible-"), *map(str, arguments)]
        folder = self.helm_folder if program == "helm" else self.folder / "env/bin"
        return [str(folder / program), *map(str, arguments)]

    def run(self, *command, env=None, **options):
        options = {"capture_output": True, "text": True, "stdin": subprocess.DEVNULL, **options}
        return subprocess.run(self.command(*command), env=self.environment | (env or {}), **options)

    def audit(self):
        return Audit(self.control_plane.audit_log)

    def reset(self):
        """Return to an empty cluster, which is much quicker than starting another."""
        world = self.simulator.world
        for name in list(world.machines):
            self.simulator.power_off(name)
        world.delays = Delays()
        world.test_runs, world.failing_drivers = [], set()
        empty(self.control_plane.store, world)
