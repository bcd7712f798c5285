"""A drain's verdict on each pod."""

from dataclasses import replace

import pytest

from plugins.module_utils._common.codes import Code
from plugins.module_utils._common.outcome import Change
from plugins.module_utils._common.times import format_timestamp
from plugins.module_utils._config.rollout_options import DrainOptions
from plugins.module_utils._gpu.occupants import Occupants
from plugins.module_utils._kube.own_pod import OwnPod
from plugins.module_utils._kube.workloads.disruption import parse_budget
from plugins.module_utils._rollout.goals import REBOOT, Goal
from plugins.module_utils._rollout.model import Action, drain_for
from plugins.module_utils._rollout.planning.drain import plan_drain
from tests.unit.builders import LONG_AGO, NOW, pod

READY = {"conditions": [{"type": "Ready", "status": "True"}]}
STATIC = {"annotations": {"kubernetes.io/config.mirror": "x"}}


def plan(pods, known=None, **options):
    return plan_drain(Occupants(pods, NOW, **(known or {})), DrainOptions(**options))


def names(pods):
    return [each.name for each in pods]


def budget(allowed, name="b", healthy=1, **spec):
    status = {"disruptionsAllowed": allowed, "currentHealthy": healthy, "desiredHealthy": 1}
    metadata = {"name": name, "namespace": "ns"}
    return parse_budget({"metadata": metadata, "spec": {"selector": {}, **spec}, "status": status})


def test_what_is_spared_evicted_and_awaited():
    pods = [
        pod("job"),
        pod("web", gpus=0),
        pod("agent", "DaemonSet", gpus=0),
        pod("static", None, gpus=0, meta=STATIC),
        pod("leaving", None, meta={"deletionTimestamp": LONG_AGO}),
        pod("init", gpus=0, initContainers=[{"name": "i", "resources": {"requests": {"nvidia.com/mig-1g.5gb": 1}}}]),
    ]

    def verdict(**options):
        found = plan(pods, **options)
        return [names(group) for group in (found.jobs, found.to_evict, found.leaving)]

    assert verdict() == [["job", "init"], [], ["leaving"]]
    assert verdict(busy="evict") == [[], ["job", "init"], ["leaving"]]
    assert verdict(busy="wait", scope="all") == [["job", "init"], ["web"], ["leaving"]]
    assert verdict(skip_wait_for_delete_timeout=60) == [["job", "init"], [], []]


def test_a_job_that_may_take_longer_than_the_drain_to_stop_is_still_a_job():
    stopping = [
        pod(name, meta={"deletionTimestamp": format_timestamp(NOW + left)})
        for name, left in (("slow", 3600), ("quick", 30))
    ]
    assert names(plan(stopping).jobs) == ["slow"]


def test_every_blocker_is_named_at_once_and_its_own_option_overrides_it():
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "gone", "controller": True}
    pods = [
        pod("orphan", meta={"ownerReferences": [owner]}, status={"phase": "Pending"}),
        pod("scratch", volumes=[{"emptyDir": {}}], status={"phase": "Pending"}),
        pod("precious", meta={"annotations": {"karpenter.sh/do-not-disrupt": "true"}}, status={"phase": "Pending"}),
        pod("twice-guarded"),
        pod("exporter", "DaemonSet"),
    ]
    known = {"lost_daemonsets": {"ns/gone"}, "budgets": [budget(5), budget(5, "other")]}
    options = ["force", "delete_emptydir_data", "ignore_do_not_disrupt", "disable_eviction", "ignore_daemonsets"]
    reasons = plan(pods, known, busy="evict").obstacle.reason.split("; ")
    for blocked, option, reason in zip(pods, options, reasons, strict=True):
        assert blocked.key in reason
        assert f"drain.{option} overrides" in reason
        assert blocked.key not in plan(pods, known, busy="evict", **{option: True}).obstacle.reason
    assert plan(pods, known, busy="evict", **dict.fromkeys(options, True)).obstacle is None


@pytest.mark.parametrize(
    ("volumes", "is_data"),
    [
        ([("Memory", ["/dev/shm"])], False),
        ([("Memory", ["/dev/shm/", "/dev/shm"])], False),
        ([("", ["/dev/shm"])], True),
        ([("HugePages", ["/dev/shm"])], True),
        ([("Memory", ["/cache"])], True),
        ([("Memory", ["/dev/shm/cache"])], True),
        ([("Memory", [])], True),
        ([("Memory", ["/dev/shm", "/checkpoints"])], True),
        ([("Memory", ["/dev/shm"]), ("", ["/scratch"])], True),
    ],
)
def test_only_memory_at_dev_shm_is_no_emptydir_data(volumes, is_data):
    sidecars = [
        {"name": f"c{number}-{index}", "volumeMounts": [{"name": f"v{number}", "mountPath": path}]}
        for number, (_, paths) in enumerate(volumes)
        for index, path in enumerate(paths)
    ]
    declared = [{"name": f"v{number}", "emptyDir": {"medium": medium}} for number, (medium, _) in enumerate(volumes)]
    obstacle = plan([pod(volumes=declared, initContainers=sidecars)], busy="evict").obstacle
    assert ("emptyDir data" in str(obstacle)) is is_data


@pytest.mark.parametrize(
    ("annotations", "is_spared"),
    [
        ({"karpenter.sh/do-not-evict": "true"}, True),
        ({"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}, True),
        ({"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}, False),
        ({"karpenter.sh/do-not-disrupt": "false"}, False),
        ({"karpenter.sh/do-not-disrupt": "2h"}, True),
        ({"karpenter.sh/do-not-disrupt": "30m"}, False),
    ],
)
def test_a_protected_pod_is_waited_for_like_a_job(annotations, is_spared):
    web = pod(gpus=0, meta={"annotations": annotations}, status={"startTime": format_timestamp(NOW - 3600)})
    assert bool(plan([web], scope="all", busy="wait").jobs) == is_spared


@pytest.mark.parametrize(("system_class", "users"), [(None, ["named"]), ("nvidia", [])])
def test_a_runtime_class_that_even_the_systems_pods_have_says_nothing(system_class, users):
    proxy = pod("proxy", "DaemonSet", 0, {"namespace": "kube-system"}, runtimeClassName=system_class)
    static = pod("etcd", None, 0, {"namespace": "kube-system", **STATIC})
    assert names(Occupants([proxy, static, pod("named", gpus=0, runtimeClassName="nvidia")], NOW).gpu_users()) == users


def test_a_daemonset_that_the_managers_pause_holds_no_gpu():
    client = pod("client", "DaemonSet", nodeSelector={"nvidia.com/gpu.deploy.client": "true"})
    exporter = pod("exporter", "DaemonSet", 0, runtimeClassName="nvidia")
    found = plan([client, exporter])
    assert (names(found.holders), found.obstacle) == (["exporter"], None)


def test_pods_are_counted_against_each_budget():
    def hindered(pods, *budgets):
        return bool(plan(pods, {"budgets": budgets}, busy="evict").hindrances)

    two, unready = [pod("a", status=READY), pod("b", status=READY)], [pod("unready")]
    assert (hindered(two, budget(1)), hindered(two, budget(2))) == (True, False)
    assert not hindered(two, replace(budget(0), namespace="other"), budget(0, selector=None))
    assert (hindered(unready, budget(0)), hindered(unready, budget(0, healthy=0))) == (False, True)
    assert not hindered(unready, budget(0, healthy=0, unhealthyPodEvictionPolicy="AlwaysAllow"))


def test_our_own_pod_is_known_by_its_mounts_where_the_host_name_is_the_nodes():
    uid = "0b1c2d3e-0000-4000-8000-123456789abc"
    own = OwnPod.from_signs(
        "node-1", f"9 8 8:1 /var/lib/kubelet/pods/{uid}/etc-hosts /etc/hosts rw - ext4 /dev/sda1 rw"
    )
    assert [own.matches(each) for each in (pod(meta={"uid": uid}), pod(meta={"uid": "another"}), pod())] == [1, 0, 0]


def test_a_reboot_spares_jobs_without_a_gpu_unless_the_user_chose_that_scope():
    owners = {"launcher": "MPIJob", "etl": "Job", "web": "ReplicaSet"}
    pods = [
        pod(name, gpus=0, meta={"ownerReferences": [{"kind": kind, "name": name, "controller": True}]})
        for name, kind in owners.items()
    ]
    reboot = Action(Goal(REBOOT, "for a kernel"), Code.REBOOTED, "", Change("", {}, {}), 0, reboots=True)

    def verdict(**options):
        found = plan_drain(Occupants(pods, NOW), drain_for([reboot], DrainOptions(**options)))
        return names(found.jobs), names(found.to_evict)

    assert verdict() == (["launcher", "etl"], ["web"])
    assert verdict(busy="evict") == verdict(scope="all") == ([], ["launcher", "etl", "web"])
