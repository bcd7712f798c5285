"""The table of objects that can state when a job ends at the latest."""

from __future__ import annotations

from dataclasses import dataclass

from ..api.resources import Resource
from ..objects import Json, Object, moment
from .job_kinds import KUBEFLOW_KINDS

KUEUE_LIMIT = "kueue.x-k8s.io/max-exec-time-seconds"


@dataclass(frozen=True)
class Deadline(Object):
    pods_name: str  # the name by which its pods know it
    ends_by: float | None


def parse_deadline(raw: Json) -> Deadline:
    """Count from the start, which under Kueue is the admission, or else from the creation."""
    meta, spec, status = Object.metadata(raw), raw.get("spec") or {}, raw.get("status") or {}
    limits = (
        spec.get("activeDeadlineSeconds"),
        (spec.get("runPolicy") or {}).get("activeDeadlineSeconds"),
        meta["labels"].get(KUEUE_LIMIT),
    )
    seconds = min((int(str(limit)) for limit in limits if str(limit).isdecimal()), default=None)
    resumed = [each.get("lastTransitionTime") for each in status.get("conditions") or () if each["type"] == "Suspended"]
    started = moment(status.get("startTime") or next(iter(resumed), None)) or meta["created"]
    name = status.get("rayClusterName") or meta["name"]
    return Deadline(**meta, pods_name=name, ends_by=started + seconds if seconds else None)


def _resource(api_version: str, plural: str) -> Resource[Deadline]:
    return Resource(api_version, plural, parse_deadline)


# By the kind with which job_kinds.py names the pods' job. A TrainJob has the name of its JobSet.
DEADLINE_SOURCES = {
    "Job": [_resource("batch/v1", "jobs")],
    "JobSet": [
        _resource("jobset.x-k8s.io/v1alpha2", "jobsets"),
        _resource("trainer.kubeflow.org/v1alpha1", "trainjobs"),
    ],
    "RayCluster": [_resource("ray.io/v1", "rayjobs")],
    **{kind: [_resource("kubeflow.org/v1", kind.lower() + "s")] for kind in KUBEFLOW_KINDS},
    "MPIJob": [_resource("kubeflow.org/v2beta1", "mpijobs"), _resource("kubeflow.org/v1", "mpijobs")],
}
