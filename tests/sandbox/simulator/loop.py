"""Steps every kubelet, and through them every simulated program, on one thread."""

import contextlib
import threading
import traceback
from collections import defaultdict

import urllib3

from ..api import ApiError
from ..waiting import wait_until
from . import kubelet_server
from .kubelet import Kubelet
from .world import World

TICK = 0.03


class Simulator:
    def __init__(self, api, authority, pod_network):
        self.world = World(api)
        self.crashes = []  # bugs of the simulator, for the tests to report
        self._kubelets = {}
        self._lock = threading.Lock()
        self._ticks = 0
        self._stopped = threading.Event()
        pod_network.find_container = self._find_container
        self._server = kubelet_server.serve(authority, self._find_container, self._lock)
        self.kubelet_port = self._server.server_address[1]
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def power_on(self, machine):
        with self._lock:
            self.world.machines[machine.name] = machine
            self._kubelets[machine.name] = Kubelet(self.world.host(machine.name))

    def power_off(self, name):
        with self._lock:
            self._kubelets.pop(name).stop()
            del self.world.machines[name]

    @contextlib.contextmanager
    def changing(self, name):
        """Give a node's kubelet while no program runs, and afterwards let the programs see what has changed."""
        with self._lock:
            yield self._kubelets[name]
        self.settle()

    def settle(self):
        """Return once every kubelet has taken a whole step."""
        goal = self._ticks + 2
        wait_until(lambda: self._ticks >= goal, "the simulator's next step")

    def freeze(self):
        """Leave the cluster as it is, for good."""
        self._stopped.set()
        self._thread.join()
        self.world.close()

    def stop(self):
        self.freeze()
        for name in list(self._kubelets):
            self.power_off(name)
        self._server.shutdown()
        self._server.server_close()

    def _run(self):
        while not self._stopped.wait(TICK):
            pods = defaultdict(list)
            for pod in self.world.pods.all():
                pods[pod["spec"].get("nodeName")].append(pod)
            with self._lock:
                for name, kubelet in self._kubelets.items():
                    self._step(kubelet, pods[name])
            self._ticks += 1

    def _step(self, kubelet, pods):
        try:
            with kubelet.stepping:
                kubelet.step(pods)
        except urllib3.exceptions.HTTPError:
            pass  # the API server is restarting; a program that was cut short restarts too
        except Exception as error:
            if not (isinstance(error, ApiError) and error.status in (429, 500, 503)):
                self.crashes.append(traceback.format_exc())

    def _find_container(self, namespace, pod, name):
        """Wait for the step of the pod's own kubelet only, as one node does not keep another's requests waiting."""
        for kubelet in list(self._kubelets.values()):
            for run in list(kubelet.runs.values()):
                if (run.meta["namespace"], run.meta["name"]) == (namespace, pod):
                    with kubelet.stepping:
                        return next((c for c in run.init + run.main if c.spec["name"] == name), None)
        return None
