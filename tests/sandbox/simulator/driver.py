"""The driver container: builds the kernel modules unless they are precompiled, loads them, and waits."""

from kubernetes.utils import parse_quantity

from ..hardware import Fault
from .container import OOM_KILLED
from .world import forever, sleep, until

CUDA_OF_VERSION = {"570.195.03": "12.8", "580.105.08": "13.0", "580.126.20": "13.0", "595.91.07": "13.2"}
DOES_NOT_COMPILE = "590.48.01"
SYSTEMS = ("ubuntu22.04", "ubuntu24.04")
VERSION_OF_BRANCH = {"570": "570.195.03", "580": "580.126.20"}  # a precompiled image's tag names only the branch
PRECOMPILED_KERNELS = ("6.8.0-85-generic", "6.8.0-87-generic")
BUILD_CPU_SECONDS = 8000  # 22 minutes on six CPUs
BUILD_MEMORY = parse_quantity("1400Mi")


def can_pull(image):
    name, _, tag = image.rpartition(":")
    version, _, system = tag.partition("-")
    if not name.endswith("/driver"):
        return "missing" not in image
    if version in VERSION_OF_BRANCH:
        return system in (f"{kernel}-{os}" for kernel in PRECOMPILED_KERNELS for os in SYSTEMS)
    return version in (*CUDA_OF_VERSION, DOES_NOT_COMPILE) and system in SYSTEMS


def run(container):
    machine = container.machine
    if machine.driver_version is None:
        version = container.spec["image"].rpartition(":")[2].partition("-")[0]
        if version in VERSION_OF_BRANCH:
            yield from sleep(container.delays.driver_build)
        elif failure := (yield from _build(container)):
            return failure
        machine.driver_version = VERSION_OF_BRANCH.get(version, version)
        machine.driver_digest = container.env["DRIVER_CONFIG_DIGEST"]
    container.log("Done, now waiting for signal")
    container.probe_passes = True
    machine.ready_files.add("driver-ctr")
    try:
        yield from forever()
    finally:
        machine.ready_files.discard("driver-ctr")


def _build(container):
    def fail(line):
        container.log(line)
        container.log("Unloading NVIDIA driver kernel modules...")  # the exit trap buries the real error
        return 1

    container.log("Resolving Linux kernel version...")
    if container.host.has(Fault.NO_KERNEL_HEADERS):
        return fail("Could not resolve Linux kernel version")
    container.log("Installing Linux kernel headers...")
    limit = container.spec.get("resources", {}).get("limits", {}).get("memory")
    if limit and parse_quantity(limit) < BUILD_MEMORY:
        return OOM_KILLED
    yield from sleep(container.delays.driver_build)
    probe = container.spec["startupProbe"]
    budget = probe["initialDelaySeconds"] + probe["periodSeconds"] * probe["failureThreshold"]
    if BUILD_CPU_SECONDS / container.machine.cpus * container.machine.slowness > budget:  # as if that time had passed
        container.log("Compiling NVIDIA driver kernel modules...")
        return container.killed_by_probe(budget)
    yield from until(lambda: not container.host.has(Fault.SLOW_DRIVER_BUILD))
    if DOES_NOT_COMPILE in container.spec["image"]:
        return fail("make: *** [Makefile:115: modules] Error 2")
    if container.host.has(Fault.SECURE_BOOT):
        return fail("modprobe: ERROR: could not insert 'nvidia': Key was rejected by service")
    return None
