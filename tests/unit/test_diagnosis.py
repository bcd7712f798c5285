import pytest

from plugins.module_utils._common.times import format_timestamp
from plugins.module_utils._gpu.diagnosis.chain import diagnose
from tests.unit.builders import NOW, gpu_node, operand

JUST_NOW = format_timestamp(NOW - 5)
PAUSED = {"nvidia.com/gpu.deploy.device-plugin": "paused-for-driver-upgrade"}


def driver(**container):
    return {"driver": operand("driver", ready=False, container=container)}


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
        {"labels": {"nvidia.com/gpu.product": None}, "pods": {"driver": operand("driver", since=JUST_NOW)}},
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
    ({"offers": {}, "capacity": {"nvidia.com/gpu": 2}}, "gpu-unhealthy"),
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
        ("Unable to determine if Secure Boot is enabled", "driver-failed"),
    ],
)
def test_the_log_line_is_quoted_and_the_exit_traps_is_not(line, cause):
    found = diagnose(gpu_node(pods=crashed()), f"Starting\n{line}\nUnloading NVIDIA driver kernel modules...\n")
    assert found.cause.id == cause
    assert line in found.finding.message
    assert "Unloading" not in found.finding.message
