"""Jobs that span nodes and end, and a queue of them. The real Job controller and scheduler run them."""

import itertools
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from .simulator.training import CONTAINER, FINISH_ANNOTATION, JOB_LABEL
from .simulator.world import is_ready, labels_of
from .waiting import wait_until

NAMESPACE = "default"


class Shape(NamedTuple):
    """`gpus` is for each of the pods. Without `seconds`, a job runs until it is asked to finish."""

    pods: int = 1
    gpus: int = 2
    seconds: float = math.inf


class Jobs:
    def __init__(self, cluster):
        self._api, self._world = cluster.api, cluster.world

    def submit(self, name, shape, nodes=None, **spec):
        """Create an Indexed Job, whose pods may run only on `nodes` if those are given."""
        env = {"WORLD_SIZE": shape.pods, "SECONDS": shape.seconds}
        container = {
            "name": CONTAINER,
            "image": "train:1",
            "env": [{"name": key, "value": str(value)} for key, value in env.items()],
            "resources": {"limits": {"nvidia.com/gpu": shape.gpus}},
        }
        pod = {"restartPolicy": "Never", "containers": [container]}
        if nodes:
            term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": list(nodes)}]}
            required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
            pod["affinity"] = {"nodeAffinity": required}
        spec = {
            "completionMode": "Indexed",
            "completions": shape.pods,
            "parallelism": shape.pods,
            "backoffLimitPerIndex": 6,
            "template": {"spec": pod},
            **spec,
        }
        self._api.create("jobs", {"metadata": {"name": name}, "spec": spec}, NAMESPACE)

    def run(self, name, *nodes, gpus=2, seconds=math.inf, **spec):
        """Start a job with a pod for each of the nodes, and return its pods once all run."""
        self.submit(name, Shape(len(nodes), gpus, seconds), nodes, **spec)
        wait_until(lambda: len(self.nodes(name)) == len(nodes), f"job {name}")
        return self.pods(name)

    def finish(self, name):
        """Ask a job to end, and return once its Job is complete."""
        for pod in wait_until(lambda: list(filter(is_ready, self.pods(name))), f"a pod of {name}"):
            asked = {"metadata": {"annotations": {FINISH_ANNOTATION: "true"}}}
            self._api.patch("pods", pod["metadata"]["name"], asked, NAMESPACE)
        wait_until(lambda: name in self.succeeded(), f"job {name} to succeed")

    def pods(self, name):
        return self._api.list("pods", NAMESPACE, labelSelector=f"{JOB_LABEL}={name}")

    def nodes(self, name):
        """Return the node of each of the job's running pods."""
        return sorted(pod["spec"]["nodeName"] for pod in self.pods(name) if is_ready(pod))

    def running(self):
        """Return the names of the jobs that run on each node."""
        found = {}
        for pod in filter(is_ready, self._api.list("pods", NAMESPACE, labelSelector=JOB_LABEL)):
            found.setdefault(pod["spec"]["nodeName"], set()).add(labels_of(pod)[JOB_LABEL])
        return found

    def succeeded(self):
        """Return the jobs of which every pod has succeeded."""
        jobs = self._api.list("jobs", NAMESPACE)
        return {job["metadata"]["name"] for job in jobs if job["status"].get("succeeded") == job["spec"]["completions"]}

    def harmed(self):
        """Return the jobs that have lost a pod. A Job's status counts one only once its replacement exists."""
        pods = self._api.list("pods", NAMESPACE, labelSelector=JOB_LABEL)
        lost = [pod for pod in pods if pod["status"]["phase"] == "Failed" or "deletionTimestamp" in pod["metadata"]]
        counted = {job["metadata"]["name"] for job in self._api.list("jobs", NAMESPACE) if job["status"].get("failed")}
        return counted | {labels_of(pod)[JOB_LABEL] for pod in lost}

    def is_placed(self, name, shape):
        """Return whether each of the job's pods has a node. This is polled, so it reads the simulator's copy."""
        own = (pod for pod in self._world.pods.all() if labels_of(pod).get(JOB_LABEL) == name)
        return sum("nodeName" in pod["spec"] for pod in own) >= shape.pods


class Queue:
    """Keeps one job waiting at the scheduler, so that free GPUs are taken at once. Use as a context manager.

    The jobs are named `queued-1` and so on, and take the shapes in turn. There is no gang scheduling: a job's first pod
    holds its GPUs until the last has a node.
    """

    def __init__(self, jobs, *shapes):
        self._jobs, self._shapes = jobs, shapes or (Shape(),)
        self._closed = threading.Event()

    def __enter__(self):
        self._thread = ThreadPoolExecutor(1)
        self._feeding = self._thread.submit(self._feed)
        wait_until(lambda: self._jobs.pods("queued-1") or self._feeding.done(), "the queue's first job")
        return self

    def __exit__(self, *exception):
        self._closed.set()
        self._thread.shutdown()
        self._feeding.result()

    def _feed(self):
        for number, shape in enumerate(itertools.cycle(self._shapes), 1):
            name = f"queued-{number}"
            self._jobs.submit(name, shape)
            while not self._closed.wait(0.05) and not self._jobs.is_placed(name, shape):
                pass
            if self._closed.is_set():
                return
