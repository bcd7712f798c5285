"""Which pods are one job, when it ends, and what a drain makes of services and of Slurm."""

from dataclasses import replace

import pytest

from plugins.module_utils._common.errors import InputError
from plugins.module_utils._common.groups import linked_groups
from plugins.module_utils._common.times import format_timestamp, parse_timestamp
from plugins.module_utils._config.rollout_options import DrainOptions
from plugins.module_utils._config.settings import parse_settings
from plugins.module_utils._config.targets import Targets
from plugins.module_utils._gpu.occupants import Occupants, share_in_use
from plugins.module_utils._kube.workloads.job_deadlines import parse_deadline
from plugins.module_utils._kube.workloads.job_kinds import JOB_KINDS, gang_keys, namespace_of
from plugins.module_utils._kube.workloads.jobs import Jobs
from plugins.module_utils._rollout.planning.drain import plan_drain
from tests.unit.builders import LONG_AGO, NOW, node, pod

START = parse_timestamp(LONG_AGO)
LWS = "leaderworkerset.sigs.k8s.io/"


def member(name, owner="Other", owner_name=None, labels=None, annotations=None, namespace="ns", **spec):
    owners = [{"kind": owner, "name": owner_name or f"owner-of-{name}", "controller": True}]
    meta = {"ownerReferences": owners, "labels": labels, "annotations": annotations, "namespace": namespace}
    return pod(name, meta=meta, **{"nodeName": f"node-of-{name}", **spec})


def labelled(key):
    return {"labels": {key: "x"}}


def annotated(key):
    return {"annotations": {key: "x"}}


GANGS = {
    "JobSet": labelled("jobset.sigs.k8s.io/jobset-name"),
    "LeaderWorkerSet by index": {"owner": "StatefulSet", "labels": {LWS + "name": "x", LWS + "group-index": "0"}},
    "LeaderWorkerSet by key": {"owner": "StatefulSet", **labelled(LWS + "group-key")},
    **{
        kind: {"owner": kind, "owner_name": "x"}
        for kind in ("PyTorchJob", "TFJob", "MPIJob", "XGBoostJob", "PaddleJob", "JAXJob")
    },
    "Kubeflow": labelled("training.kubeflow.org/job-name"),
    "Ray": labelled("ray.io/cluster"),
    "Volcano's job": labelled("volcano.sh/job-name"),
    "Spark": labelled("spark-app-selector"),
    "Grove": {"owner": "PodClique", **labelled("grove.io/podgang")},
    "Grove, scaled": {"owner": "PodClique", **labelled("grove.io/base-podgang")},
    "Indexed Job": {"owner": "Job", "owner_name": "x", **annotated("batch.kubernetes.io/job-completion-index")},
    "Kueue by label": labelled("kueue.x-k8s.io/pod-group-name"),
    "Kueue by annotation": annotated("kueue.x-k8s.io/pod-group-name"),
    "Kueue's Workload": annotated("kueue.x-k8s.io/workload"),
    "Volcano": annotated("scheduling.k8s.io/group-name"),
    "Volcano, newer": annotated("scheduling.volcano.sh/group-name"),
    "KAI": annotated("pod-group-name"),
    "coscheduling": labelled("scheduling.x-k8s.io/pod-group"),
    "Kubernetes 1.35": {"workloadRef": {"name": "x", "podGroup": "workers"}},
    "Kubernetes 1.36": {"schedulingGroup": {"podGroupName": "x"}},
    "YuniKorn": {"labels": {"applicationId": "x"}, **annotated("yunikorn.apache.org/task-group-name")},
}


@pytest.mark.parametrize("marks", GANGS.values(), ids=GANGS)
def test_pods_with_a_common_mark_are_one_job_within_their_namespace(marks):
    pods = [member("a", **marks), member("b", **marks), member("c", **marks, namespace="other"), member("d")]
    assert [len(Jobs(pods).of(each).nodes) for each in pods] == [2, 2, 1, 1]
    assert gang_keys(pods[0])


def test_every_row_of_the_table_has_a_case():
    pods = [member("a", **marks) for marks in GANGS.values()]
    assert [row.kind for row in JOB_KINDS if not any(map(row.name_of, pods))] == []


def test_groups_that_share_a_key_merge_and_take_the_name_that_users_know():
    jobset, group = labelled("jobset.sigs.k8s.io/jobset-name"), annotated("pod-group-name")
    pods = [member("a", **jobset), member("b", **jobset, **group), member("c", **group)]
    assert {(job.name, len(job.nodes)) for job in map(Jobs(pods).of, pods)} == {("JobSet ns/x", 3)}
    assert linked_groups(["ab", "x", "cd", "bc", ""], list) == [["ab", "cd", "bc"], ["x"], [""]]


def test_a_deployments_replicas_are_no_gang_though_their_scheduler_groups_them():
    marks = {"labels": {"pod-template-hash": "5f"}, **annotated("pod-group-name")}
    pods = [member(name, "ReplicaSet", "chat-5f", **marks) for name in "ab"]
    jobs = [job for job, _ in Jobs(pods).grouped(pods)]
    assert [(job.name, len(job.nodes), job.is_service) for job in jobs] == [("Deployment ns/chat", 1, True)] * 2


def test_a_job_ends_by_the_latest_of_its_pods_earliest_deadlines():
    pods = [member("a", "Job", "x", activeDeadlineSeconds=60), member("b", "Job", "x")]
    assert Jobs(pods).of(pods[0]).ends_by is None
    assert Jobs(pods, {"Job ns/x": START + 600}).of(pods[0]).ends_by == START + 600
    assert Jobs(pods[:1], {"Job ns/x": START + 600}).of(pods[0]).ends_by == START + 60


@pytest.mark.parametrize(
    ("fields", "labels", "seconds"),
    [
        ({"spec": {"activeDeadlineSeconds": 60}, "status": {"startTime": format_timestamp(START + 5)}}, {}, 65),
        ({"spec": {"runPolicy": {"activeDeadlineSeconds": 60}}}, {}, 60),
        ({"spec": {"activeDeadlineSeconds": 60}}, {"kueue.x-k8s.io/max-exec-time-seconds": "30"}, 30),
        ({}, {"kueue.x-k8s.io/max-exec-time-seconds": "soon"}, None),
    ],
)
def test_an_owners_deadline(fields, labels, seconds):
    stated = parse_deadline({"metadata": {"name": "x", "creationTimestamp": LONG_AGO, "labels": labels}, **fields})
    assert stated.ends_by == (seconds and START + seconds)


def slurmd(*states, **fields):
    conditions = [{"type": f"SlurmNodeState{state}", "status": "True"} for state in states]
    return member("slurmd", "NodeSet", status={"conditions": conditions}, **fields)


@pytest.mark.parametrize(
    ("states", "is_job", "may_go"),
    [
        (("Allocated",), True, False),
        (("Mixed", "Drain"), True, False),
        (("Idle", "Completing", "Drain"), True, False),
        ((), True, False),
        (("Idle",), False, False),
        (("Idle", "Drain", "Undrain"), False, False),
        (("Idle", "Drain"), False, True),
    ],
)
@pytest.mark.parametrize("busy", ["skip", "wait", "reserve"])
def test_a_slurmd_is_a_job_while_it_runs_one_and_goes_once_it_is_drained(states, is_job, may_go, busy):
    plan = plan_drain(Occupants([slurmd(*states)], NOW), DrainOptions(busy=busy))
    assert (bool(plan.jobs), bool(plan.to_evict and not plan.undrained)) == (is_job, may_go)
    assert plan.lasting_obstacle is None


def test_slurm_states_its_jobs_deadline_and_only_a_full_slurmd_uses_its_gpus():
    deadline = {"nodeset.slinky.slurm.net/pod-deadline": format_timestamp(NOW + 60)}
    assert Jobs().of(slurmd("Mixed", annotations=deadline)).ends_by == NOW + 60
    offers = node(offers={"nvidia.com/gpu": 2})
    assert [share_in_use([slurmd(state)], offers, {}) for state in ("Allocated", "Mixed", "Idle")] == [0.5, 0, 0]


@pytest.mark.parametrize(
    ("given", "word"),
    [
        ({"drain": {"evict_after": "2027-02-01"}}, "zone"),
        ({"drain": {"evict_after": "2027-02-01T06:00:00"}}, "zone"),
        ({"drain": {"evict_after": "06:00"}}, "duration"),
        ({"drain": {"evict_after": 22 * 60}}, "22:00"),
        ({"waves": [5, 2]}, "grow"),
        ({"waves": [0, "50%"]}, "grow"),
        ({"waves": ["half"]}, "percentage"),
        ({"batch_by": "a rack"}, "key"),
        ({"max_reserved": "all"}, "percentage"),
    ],
)
def test_a_bad_option_is_refused(given, word):
    with pytest.raises(InputError, match=word):
        parse_settings(given)


def test_the_usual_spellings_of_a_time_and_of_waves_agree():
    times = ("2027-02-01T06:00:00Z", "2027-02-01 06:00:00+00:00", "2027-02-01T07:00:00+01:00")
    assert len({parse_settings({"drain": {"evict_after": time}})["drain.evict_after"] for time in times}) == 1
    assert parse_settings({"waves": "1, 10%, 100%"}) == parse_settings({"waves": [1, "10%", "100%"]})


def test_evict_after_without_reserve_is_refused():
    with pytest.raises(InputError, match="reserve"):
        Targets.parse({"drain": {"busy": "wait", "evict_after": "3d"}})


def test_a_mig_device_counts_for_its_part_of_a_gpu():
    offers = node(offers={"nvidia.com/gpu": 7, "nvidia.com/mig-1g.10gb": 7})
    assert share_in_use([replace(member("a"), amounts={"nvidia.com/mig-1g.10gb": 7})], offers, {}) == 1 / 8


@pytest.mark.parametrize(
    ("key", "namespace"),
    [("Job ml/train", "ml"), ("Kueue pod group team-a/b c/d", "team-a"), ("edited by hand", None), ("Job ../x", None)],
)
def test_the_name_of_a_job_tells_its_namespace(key, namespace):
    assert namespace_of(key) == namespace
