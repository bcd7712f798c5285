"""Checks the driver's values: that its version has an image for the nodes, and supports their CUDA version."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from ...._common.outcome import Finding, Severity
from ...._common.text import listed
from ...._kube.helm.tree import lookup, nested
from ...._kube.limits import Limits
from ...._kube.objects import Json, Node
from ... import labels
from ...fleet import Fleet
from .driver_pod import limit_range_findings, memory_findings, probe_findings

DRIVER_FOR_CUDA = {10: "440.33", 11: "450.80.02", 12: "525", 13: "580"}
BAD_WITH_MIXED_MIG = ("570.124.06", "570.133.20", "570.148.08", "570.158.01")
OLDEST_IMAGE = {"ubuntu24.04": "535", "ubuntu26.04": "595"}  # the oldest driver branch with an image, as of August 2026
WITHOUT_IMAGES = ("debian", "talos", "cos", "bottlerocket")
WORKLOAD_CONFIG = "nvidia.com/gpu.workload.config"
TAGGED_BY_MAJOR = ("rhel", "rocky", "ol", "rhcos")


def driver_findings(values: Json, fleet: Fleet, limits: Limits, cuda_version: str | None) -> Iterator[Finding]:
    """Yield the findings about the driver's version and image, and those of `driver_pod.py` about its pod."""
    if lookup(values, "driver.enabled") is False:
        return
    version = str(lookup(values, "driver.version") or "")
    nodes = [node for node in fleet.nodes.values() if _gets_the_driver(node, values)]
    if _numbers(version):
        yield from _version_findings(values, version, cuda_version)
    yield from _os_findings(values, version, nodes)
    yield from limit_range_findings(values, limits)
    if lookup(values, "driver.usePrecompiled"):
        yield from _precompiled_findings(values, version)
    else:
        yield from memory_findings(values, limits)
        yield from probe_findings(values, fleet, nodes, limits)


def _gets_the_driver(node: Node, values: Json) -> bool:
    """Return whether the operator runs its driver on the node, or will once it has labelled the node."""
    is_exempt = node.labels.get(labels.DEPLOY + "driver", "true") != "true"
    is_exempt |= node.labels.get(labels.DEPLOY + "operands") == "false"
    workload = node.labels.get(WORKLOAD_CONFIG) or lookup(values, "sandboxWorkloads.defaultWorkload")
    is_for_vms = lookup(values, "sandboxWorkloads.enabled") and workload in ("vm-passthrough", "vm-vgpu")
    return labels.has_gpu(node) and not is_exempt and not is_for_vms


def _numbers(version: str) -> tuple[int, ...]:
    """Return the numbers in a driver version, or an empty tuple for a digest."""
    return tuple(map(int, version.split("."))) if re.fullmatch(r"\d+(\.\d+)*", version) else ()


def is_older(version: str, than: str) -> bool:
    """Return whether `version` is older than `than`. A branch alone, such as 570, stands for its newest driver.

    A digest is never older, because it names no version.
    """
    return () < _numbers(version) < _numbers(than)[: len(_numbers(version))]


def _version_findings(values: Json, version: str, cuda: str | None) -> Iterator[Finding]:
    major = int(cuda.partition(".")[0]) if cuda else 0
    needed = DRIVER_FOR_CUDA.get(min(major, max(DRIVER_FOR_CUDA)))
    if needed and is_older(version, needed):
        message = f"CUDA {cuda} needs driver {needed} or newer, and this is {version}."
        yield Finding("cuda-needs-newer-driver", Severity.ERROR, "driver.version", message, "Choose a newer driver.")
    elif major > max(DRIVER_FOR_CUDA):
        message, remedy = f"We do not know which driver CUDA {cuda} needs.", "See NVIDIA's CUDA Compatibility guide."
        yield Finding("cuda-needs-newer-driver", Severity.WARNING, "driver.version", message, remedy)
    if version in BAD_WITH_MIXED_MIG:
        severity = Severity.WARNING if lookup(values, "mig.strategy") == "mixed" else Severity.INFO
        message = f"With {version}, pods stay Pending on nodes that have both MIG devices and whole GPUs."
        yield Finding("driver-known-bad", severity, "driver.version", message, "Choose a newer driver.")


def _os_findings(values: Json, version: str, nodes: Sequence[Node]) -> Iterator[Finding]:
    by_system: dict[str, list[str]] = defaultdict(list)
    for node in nodes:
        if system := labels.system_of(node):
            tag = system.partition(".")[0] if node.labels.get(labels.OS_NAME) in TAGGED_BY_MAJOR else system
            by_system[tag].append(node.name)
    has_several_sets = lookup(values, "driver.nvidiaDriverCRD.enabled") or lookup(values, "driver.usePrecompiled")
    if len(by_system) > 1 and not has_several_sets:
        systems = "; ".join(f"{system} on {listed(names, 3)}" for system, names in sorted(by_system.items()))
        message = f"One DaemonSet serves {systems}. Its image fits one of them, and which one can change at any time."
        remedy = "Run one system, or set driver.nvidiaDriverCRD.enabled, which makes a DaemonSet for each."
        yield Finding("mixed-os", Severity.ERROR, "driver", message, remedy)
    if _has_own_images(values):
        return
    for system, names in sorted(by_system.items()):
        oldest = OLDEST_IMAGE.get(system)
        if system.startswith(WITHOUT_IMAGES) or (oldest and is_older(version, oldest)):
            message = f"By our table, which may be behind, {version} has no image for {system} ({listed(names, 3)})."
            remedy = (
                f"Choose driver {oldest} or newer." if oldest else "Install it on the host; set driver.enabled false."
            )
            yield Finding("driver-image-missing", Severity.WARNING, "driver.version", message, remedy)
            return


def _has_own_images(values: Json) -> bool:
    return not str(lookup(values, "driver.repository") or "/nvidia").endswith("/nvidia")


def _precompiled_findings(values: Json, version: str) -> Iterator[Finding]:
    if len(_numbers(version)) > 1 and not _has_own_images(values):
        branch = version.partition(".")[0]
        message = f"NVIDIA tags its precompiled images by branch, so {version} is unlikely to have one."
        remedy, fix = f'Set driver.version: "{branch}".', nested("driver.version", branch)
        yield Finding("driver-image-missing", Severity.WARNING, "driver.version", message, remedy, fix)
