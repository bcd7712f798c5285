"""Pods that are not Ready, and the logs and Events that a diagnosis can read about them."""

from plugins.module_utils._common.times import format_timestamp
from plugins.module_utils._gpu.diagnosis.source import DiagnosisSource
from plugins.module_utils._kube.objects import parse_event
from tests.unit.builders import APPS, NOW, operand, pod

HOURS = 3 * 3600
WAITING = {"state": {"waiting": {"reason": "PodInitializing"}}}


def ago(seconds):
    return format_timestamp(NOW - seconds)


def running(seconds, ready=False):
    return {"state": {"running": {"startedAt": ago(seconds)}}, "ready": ready}


def crashing(restarts=9, **ended):
    last = {"terminated": {"exitCode": 1, "reason": "Error", **ended}}
    return {"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": last, "restartCount": restarts}


def unready(app, age=HOURS, init=None, main=None, labels=None, memory=None, **status):
    """A pod that is not Ready. `init` and `main` map its containers' names to their status."""
    parts = {"initContainer": init or {}, "container": main or {"main": WAITING}}
    labels = (labels or {"app": APPS.get(app, app)}) | (operand(app).labels if app in APPS else {})
    resources = {"limits": {"memory": memory}} if memory else {}
    return pod(
        app,
        meta={"labels": labels, "creationTimestamp": ago(age)},
        status={f"{part}Statuses": [{"name": n, **s} for n, s in own.items()] for part, own in parts.items()} | status,
        **{f"{part}s": [{"name": name, "resources": resources} for name in own] for part, own in parts.items()},
    )


def warning(message, seconds=30, reason="Failed", type="Warning"):
    return parse_event(
        {"metadata": {}, "message": message, "reason": reason, "type": type, "lastTimestamp": ago(seconds)}
    )


class Seen(DiagnosisSource):
    def __init__(self, logs=None, events=(), pods=None, labelled=None):
        self._logs, self._events, self._pods, self._labelled = logs or {}, events, pods, labelled

    def log(self, pod, container):
        return self._logs.get(container.name, "")

    def events(self, about):
        return self._events

    def pods_labelled(self, namespace, selector):
        wanted = dict(pair.split("=") for pair in selector.split(","))
        return self._pods and [each for each in self._pods if wanted.items() <= each.labels.items()]

    def pod_of(self, daemonset, node):
        return next(iter(self._pods or ()), None)

    def unscheduled(self, daemonset, node):
        return next((each for each in self._pods or () if each.is_unschedulable), None)

    def labelled_at(self, node, label):
        return self._labelled
