"""One rank of a job that spans nodes. It keeps its GPUs while another rank is missing, as under torchrun."""

import time

from .world import is_ready, labels_of

CONTAINER = "rank"
FINISH_ANNOTATION = "sandbox.example/finish"
JOB_LABEL = "batch.kubernetes.io/job-name"
JOB_UID_LABEL = "batch.kubernetes.io/controller-uid"


def run(container):
    """End once all ranks have run together for SECONDS, or all run and one has FINISH_ANNOTATION.

    A rank that is replaced starts the work of all of them over.
    """
    size, seconds = int(container.env["WORLD_SIZE"]), float(container.env["SECONDS"])
    job, together, since = labels_of(container.pod)[JOB_UID_LABEL], set(), 0
    while True:
        pods = [pod for pod in container.host.world.pods.all() if labels_of(pod).get(JOB_UID_LABEL) == job]
        if any(pod["status"]["phase"] == "Succeeded" for pod in pods):
            return 0
        ranks = {pod["metadata"]["uid"] for pod in pods if is_ready(pod)}
        if ranks != together:
            together, since = ranks, time.monotonic()
            container.log(f"{len(ranks)} of {size} ranks have joined")
        is_asked = any(FINISH_ANNOTATION in pod["metadata"].get("annotations", {}) for pod in pods)
        if len(ranks) == size and (is_asked or time.monotonic() - since >= seconds):
            return 0
        yield
