"""The pods that a run launches on a closed node, to test it or to reboot it. Pure."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass

from ..._common.stored import REBOOT_NAMESPACE, RUN_LABEL, TEST_NAMESPACE
from ..._common.text import shortened
from ..._kube.objects import Json
from ..._kube.pods import Pod

CONTAINER = "main"
POD_SECURITY = {TEST_NAMESPACE: "baseline", REBOOT_NAMESPACE: "privileged"}
START_ALLOWANCE = 120  # seconds in which the scheduler or the kubelet may get over an error
LONGEST_QUOTE = 500
IN_PROGRESS = (None, "ContainerCreating", "PodInitializing")  # the reasons for which a sound container waits


@dataclass(frozen=True)
class Launch:
    """A pod to create. `spec` has what is particular to it."""

    namespace: str
    node: str
    container: Json
    spec: Json
    timeout: float
    device_classes: tuple[str, ...] = ()  # of which the pod claims all the node's devices, under DRA

    def name(self, run: str, now: float) -> str:
        return f"gpuops-{run}-{hashlib.sha256(f'{self.node} {now}'.encode()).hexdigest()[:8]}"

    def manifest(self, name: str, run: str) -> Json:
        """Return the pod. The kubelet ends it at its deadline, in case its run has died."""
        container, spec = {"name": CONTAINER, **self.container}, dict(self.spec)
        if self.device_classes:
            container["resources"] = {"claims": [{"name": "gpus"}]}
            spec["resourceClaims"] = [{"name": "gpus", "resourceClaimName": name}]
        return {
            "metadata": {"name": name, "labels": {RUN_LABEL: run, "app.kubernetes.io/managed-by": "gpuops.fleet"}},
            "spec": {
                "restartPolicy": "Never",
                "automountServiceAccountToken": False,
                "terminationGracePeriodSeconds": 5,
                "activeDeadlineSeconds": max(round(self.timeout), 1),
                "tolerations": [{"operator": "Exists"}],
                "containers": [container],
                **spec,
            },
        }


def namespace_manifest(name: str) -> Json:
    level = POD_SECURITY.get(name)
    return {"metadata": {"name": name, **({"labels": {"pod-security.kubernetes.io/enforce": level}} if level else {})}}


def why_not_started(pod: Pod, now: float) -> str | None:
    """Return why the pod will not start, once it has had time to."""
    container = pod.containers[-1]
    if pod.phase != "Pending" or now - pod.created < START_ALLOWANCE:
        return None
    if container.waiting_for not in IN_PROGRESS:
        return f'{pod.key} waits with {container.waiting_for}: "{shortened(container.waiting_message)}"'
    return None


def how_it_failed(pod: Pod, log: str) -> str:
    """Return how a failed pod ended, with the end of its log."""
    ended = pod.containers[-1].last_exit
    how = f"exited with {ended['exitCode']}" if ended and not pod.reason else f"ended with {pod.reason or 'an error'}"
    said = " | ".join([line.strip() for line in log.splitlines() if line.strip()][-5:])
    said = " ".join((said or pod.message or ended.get("message", "")).split())
    quoted = said if len(said) <= LONGEST_QUOTE else "..." + said[-LONGEST_QUOTE:]
    return f"{pod.key} {how}" + (f': "{quoted}"' if said else "")
