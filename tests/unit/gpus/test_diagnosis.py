"""Which cause a diagnosis names for each state of a node and of its driver pod."""

from dataclasses import replace

import pytest

from plugins.module_utils._common.times import format_timestamp
from plugins.module_utils._gpu.diagnosis.chain import diagnose
from plugins.module_utils._gpu.diagnosis.source import DiagnosisSource
from plugins.module_utils._gpu.drivers.versions import target_of
from plugins.module_utils._kube.objects import parse_daemonset, parse_event, parse_revision
from tests.unit.builders import NOW, gpu_node, operand

JUST_NOW = format_timestamp(NOW - 5)
PAUSED = {"nvidia.com/gpu.deploy.device-plugin": "paused-for-driver-upgrade"}


class Known(DiagnosisSource):
    def __init__(self, log="", event="", ago=5):
        self._log = log
        self._events = [
            parse_event({"metadata": {"name": "e"}, "message": event, "lastTimestamp": format_timestamp(NOW - ago)})
        ]

    def log(self, pod, container):
        return self._log

    def events(self, about):
        return self._events


def driver(**container):
    return {"driver": operand("driver", ready=False, since=JUST_NOW, container=container)}


def crashed(code=1, reason="Error"):
    return driver(lastState={"terminated": {"exitCode": code, "reason": reason}})


def pulling(message):
    return driver(state={"waiting": {"reason": "ImagePullBackOff", "message": message}})


def terminating(seconds_overdue):
    return {
        "operator-validator": operand("operator-validator", deletionTimestamp=format_timestamp(NOW - seconds_overdue))
    }


CASES = [
    ({}, None),
    ({"labels": {"nvidia.com/gpu.deploy.driver": "pre-installed"}, "pods": {"driver": None}}, None),
    ({"ready": False, "pods": terminating(999)}, "node-not-ready"),
    ({"labels": {"nvidia.com/gpu.deploy.operands": "false"}}, "operands-disabled"),
    ({"pods": terminating(999) | driver(), "labels": PAUSED}, "operand-stuck-terminating"),
    ({"pods": terminating(10) | driver(), "labels": PAUSED}, "driver-installing"),
    ({"pods": pulling("manifest unknown")}, "driver-image-missing"),
    ({"pods": pulling("429 Too Many Requests")}, "driver-image-pull-failing"),
    ({"pods": crashed(100, "OOMKilled")}, "driver-oom"),
    ({"pods": crashed(137)}, "driver-failed"),
    ({"labels": PAUSED}, "labels-paused"),
    ({"labels": PAUSED | {"nvidia.com/mig.config.state": "pending"}}, "mig-changing"),
    (
        {
            "labels": {"nvidia.com/gpu.product": None, "nvidia.com/gpu.count": None},
            "pods": {"driver": operand("driver", since=JUST_NOW)},
        },
        "labels-pending",
    ),
    ({"pods": {"device-plugin": None}}, "operand-not-ready"),
    ({"pods": {"driver": None}}, "operand-not-ready"),
    ({"pods": terminating(-30)}, "operand-starting"),
    ({"count": 4, "labels": {"nvidia.com/mig.capable": "false", "nvidia.com/mig.config": None}}, "gpu-unhealthy"),
    ({"labels": {"nvidia.com/mig.config": "all-1g.10gb"}}, "mig-drift"),
    ({"offers": {"nvidia.com/gpu": 1}, "capacity": {"nvidia.com/gpu": 2}}, "gpu-unhealthy"),
    ({"offers": {}, "pods": {"device-plugin": operand("device-plugin", since=JUST_NOW)}}, "operand-starting"),
    ({"pods": {"operator-validator": operand("operator-validator", ready=False)}}, "operand-not-ready"),
    ({"offers": {}, "labels": {"nvidia.com/mig.config": None}}, "no-gpus-advertised"),
    ({"offers": {}, "capacity": {"nvidia.com/gpu": 2}}, "no-gpus-advertised"),
    ({"annotations": {"gpuops.fleet/rollout": '{"format": 1, "gpus": 2}'}}, None),
    ({"annotations": {"gpuops.fleet/rollout": '{"format": 1, "gpus": 3}'}}, "gpu-missing"),
]


@pytest.mark.parametrize(("state", "cause"), CASES, ids=[str(cause) for _, cause in CASES])
def test_the_earliest_broken_link_is_the_cause(state, cause):
    found = diagnose(gpu_node(**state))
    assert (found.cause.id if found else None) == cause


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("Could not resolve Linux kernel version", "kernel-headers-missing"),
        ("make: *** [Makefile:80: modules] Error 2", "driver-build-failed"),
        ("Could not unload NVIDIA driver kernel modules, driver is in use", "driver-in-use"),
        ("Loading of unsigned module is rejected", "secure-boot"),
        ("Error: Unable to find a match: kernel-headers-5.14.0", "kernel-headers-missing"),
        ("ERROR: Failed to update package cache", "package-mirror-unreachable"),
        ("FATAL: failed to reach RHEL package repositories", "package-mirror-unreachable"),
        ('An error occurred while performing the step: "Building kernel modules"', "driver-build-failed"),
        ("cannot proceed until all GPU pods are drained from the node", "driver-in-use"),
        ("An instance of the NVIDIA driver is already running, aborting", "driver-locked"),
        ("Failed to unload nouveau driver", "nouveau-loaded"),
        ("Unable to load the kernel module 'nvidia.ko'. A driver such as nouveau may be present", "driver-failed"),
        ("Unable to determine if Secure Boot is enabled", "driver-failed"),
    ],
)
def test_the_log_line_is_quoted_and_the_exit_traps_is_not(line, cause):
    found = diagnose(gpu_node(pods=crashed()), Known(f"Starting\n{line}\nUnloading NVIDIA driver kernel modules...\n"))
    assert found.cause.id == cause
    assert line in found.finding.message
    assert "Unloading" not in found.finding.message


def test_what_only_an_event_shows():
    ended = {"terminated": {"exitCode": 1, "finishedAt": JUST_NOW}}
    killed, kill = gpu_node(pods=driver(lastState=ended)), "Container main failed startup probe, will be restarted"
    found = diagnose(killed, Known("make: *** [modules] Terminated", kill))
    assert (found.cause.id, found.finding.fix_values) == (
        "driver-probe-timeout",
        {"driver": {"startupProbe": {"failureThreshold": 246}}},
    )
    assert diagnose(killed, Known("", kill, ago=3000)).cause.id == "driver-failed"
    backing_off = gpu_node(pods=pulling("Back-off pulling image"))
    assert diagnose(backing_off, Known(event="Failed to pull image: not found")).cause.id == "driver-image-missing"


def test_no_runtime_is_a_symptom_until_the_driver_and_the_toolkit_are_up():
    source = Known(event='failed to get sandbox runtime: no runtime for "nvidia" is configured')
    waiting = {"operator-validator": replace(operand("operator-validator", ready=False), phase="Pending")}
    assert diagnose(gpu_node(pods=waiting | driver()), source).cause.id == "driver-installing"
    just_up = {"container-toolkit": operand("container-toolkit", since=JUST_NOW)}
    assert diagnose(gpu_node(pods=waiting | just_up), source).cause.id == "operand-starting"
    found = diagnose(gpu_node(pods=waiting), source)
    assert (found.cause.id, "CONTAINERD_CONFIG" in found.finding.remedy) == ("runtime-not-configured", True)


def test_an_operand_that_keeps_crashing_is_quoted():
    looping = operand(
        "device-plugin", False, JUST_NOW, {"restartCount": 4, "lastState": {"terminated": {"exitCode": 2}}}
    )
    assert (
        'exited with 2, and its log ends "no NVML"'
        in diagnose(gpu_node(pods={"device-plugin": looping}), Known("no NVML")).finding.message
    )


@pytest.mark.parametrize(
    ("name", "owner", "selector", "image", "version"),
    [
        (
            "nvidia-gpu-driver-ubuntu24.04-6b7f",
            "NVIDIADriver",
            {"os": "ubuntu"},
            "driver:580.126.20-ubuntu24.04",
            "580.126.20",
        ),
        (
            "nvidia-driver-daemonset-6.8.0-85-ubuntu24.04",
            "ClusterPolicy",
            {"kernel": "6.8"},
            "driver:580-6.8.0-85-ubuntu24.04",
            "580",
        ),
        ("nvidia-driver-daemonset-418.94.2025", "ClusterPolicy", {"ostree": "418"}, "driver@sha256:ab", "sha256:ab"),
    ],
    ids=["NVIDIADriver", "precompiled", "OpenShift"],
)
def test_a_driver_under_any_name_is_found_among_several_daemonsets(name, owner, selector, image, version):
    labels = {"app": name, "app.kubernetes.io/component": "nvidia-driver"}

    def daemonset(uid, node_selector):
        pod = {"nodeSelector": node_selector, "containers": [{"name": "nvidia-driver-ctr", "image": image}]}
        return parse_daemonset(
            {
                "metadata": {"name": name, "uid": uid},
                "spec": {"template": {"metadata": {"labels": labels}, "spec": pod}},
            }
        )

    revision = parse_revision(
        {"metadata": {"name": f"{name}-h4sh", "ownerReferences": [{"uid": "own"}]}, "revision": 1}
    )
    pods = {"driver": replace(crashed()["driver"], labels=labels)}
    node = gpu_node(labels=selector, pods=pods, spec={"driver": {"useNvidiaDriverCRD": owner == "NVIDIADriver"}})
    sets = [daemonset("other", dict.fromkeys(selector, "other")), daemonset("own", selector)]
    node = replace(node, operator=replace(node.operator, daemonsets=sets, revisions=[revision]))
    assert (target_of(node).version, target_of(node).revision) == (version, "h4sh")
    assert diagnose(node, Known("Key was rejected by service")).cause.id == "secure-boot"


@pytest.mark.parametrize(("running_for", "cause"), [(20, "package-mirror-unreachable"), (400, "driver-installing")])
def test_a_build_that_has_outlived_the_one_that_failed_is_left_to_run(running_for, cause):
    ended = {"exitCode": 1, "startedAt": format_timestamp(NOW - 560), "finishedAt": format_timestamp(NOW - 500)}
    pods = driver(
        lastState={"terminated": ended}, state={"running": {"startedAt": format_timestamp(NOW - running_for)}}
    )
    assert diagnose(gpu_node(pods=pods), Known("Failed to update package cache")).cause.id == cause


def test_a_probe_that_fails_after_the_install_is_no_slow_build():
    ended = {"exitCode": 137, "startedAt": format_timestamp(NOW - 1300), "finishedAt": JUST_NOW}
    source = Known("Done, now waiting for signal", "Startup probe failed: No devices were found")
    found = diagnose(gpu_node(pods=driver(lastState={"terminated": ended})), source)
    assert (found.cause.id, found.finding.fix_values) == ("driver-probe-failing", None)
    assert "No devices were found" in found.finding.message
