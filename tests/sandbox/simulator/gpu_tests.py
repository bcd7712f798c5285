"""Containers that test GPUs. The image decides what one prints; its command is not run."""

import json
from functools import partial
from typing import NamedTuple

from ..claims import GPU_DRIVER
from ..hardware import Fault
from .device_plugin import GPU, has_mig
from .dra_plugin import gpu_index
from .world import GPU_VENDORS, sleep, until

DCGM_TESTS = {"Deployment": ["software"], "Hardware": ["memory"], "Integration": ["pcie"]}
DCGM_FAILED = 226


class Run(NamedTuple):
    node: str
    pod: str
    image: str
    limits: dict[str, int]  # of GPU resources
    claimed: list[str]  # the names of its DRA devices
    cordoned: bool
    driver: str | None


def program_for(spec):
    return next((partial(_run, test) for image, test in TESTS.items() if spec["image"].startswith(image)), None)


def _run(test, container):
    host, machine = container.host, container.machine
    asked = container.spec.get("resources", {}).get("limits", {})
    limits = {name: int(count) for name, count in asked.items() if name.startswith(GPU_VENDORS)}
    claimed = [each["device"] for each in host.world.allocations(container.pod) if each["driver"] == GPU_DRIVER]
    name, image = container.pod["metadata"]["name"], container.spec["image"]
    host.world.test_runs.append(Run(host.name, name, image, limits, claimed, host.cordoned, machine.driver_version))
    given = _given_gpus(machine, limits, claimed)
    yield from sleep(container.delays.gpu_test)
    yield from until(lambda: not host.has(Fault.TEST_HANGS))
    if machine.driver_version is None or not given:
        code, lines = 1, ["No CUDA-capable device is detected"]
    else:
        code, lines = test(host, {index: _problem(host, index) for index in given})
    for line in lines:
        container.log(line)
    return code


def _given_gpus(machine, limits, claimed):
    """A pod gets no GPU that the plugin has withdrawn, so one that asks for too few can pass on a faulty node."""
    if claimed:
        return sorted(set(map(gpu_index, claimed)))
    offered = [index for index in range(len(machine.gpus)) if index not in machine.withdrawn]
    are_whole = machine.devices == {GPU: len(machine.gpus)}
    return offered[: limits.get(GPU)] if are_whole else offered


def _problem(host, index):
    machine = host.machine
    if machine.driver_version in host.world.failing_drivers:
        return "system has unsupported display driver / cuda driver combination"
    if index >= len(machine.gpus):
        return "invalid device ordinal"
    return "uncorrectable ECC error encountered" if machine.gpus[index].defects else None


def _vector_add(host, problems):
    lines = []
    for problem in problems.values():
        lines.append("[Vector addition of 50000 elements]")
        if problem:
            return 1, [*lines, f"Failed to allocate device vector A (error code {problem})!"]
        lines += ["Test PASSED", "Done"]
    return 0, lines


def _own_test(host, problems):
    lines = [f"GPU {index}: {f'FAILED, {problem}' if problem else 'OK'}" for index, problem in problems.items()]
    return int(any(problems.values())), lines


def _dcgm(host, problems):
    skips = has_mig(host.machine) or host.has(Fault.DCGM_SKIPS)

    def result(index, problem):
        entity = {"entity_group": "GPU", "entity_group_id": 1, "entity_id": index}
        if skips or not problem:
            return entity | {"status": "Skip" if skips else "Pass"}
        warning = {"error_category": 4, "error_id": 4, "error_severity": 2, "warning": f"GPU {index}: {problem}"}
        return entity | {"status": "Fail", "warnings": [warning]}

    def test(name):
        results = [result(index, problem if name == "memory" else None) for index, problem in problems.items()]
        status = "Fail" if any(each["status"] == "Fail" for each in results) else results[0]["status"]
        return {"name": name, "results": results, "test_summary": {"status": status}}

    categories = [{"category": category, "tests": list(map(test, names))} for category, names in DCGM_TESTS.items()]
    device_id = host.machine.model.pci_id[2:6].lower()
    entities = [{"device_id": device_id, "entity_id": index, "serial_num": f"{index:013}"} for index in problems]
    report = {
        "DCGM Diagnostic": {"test_categories": categories},
        "entity_groups": [{"entities": entities, "entity_group": "GPU", "entity_group_id": 1}],
        "metadata": {"Driver Version Detected": host.machine.driver_version, "version": "4.6.0"},
    }
    lines = ["Started host engine version 4.6.0 using port number: 5555"]
    lines += json.dumps(report, indent="\t", separators=(",", " : ")).splitlines()
    return DCGM_FAILED if any(problems.values()) and not skips else 0, lines


TESTS = {
    "nvcr.io/nvidia/k8s/cuda-sample:": _vector_add,
    "nvcr.io/nvidia/cloud-native/dcgm:": _dcgm,
    "example.com/gpu-test": _own_test,
}
