"""Checks that the driver has an image for the nodes, supports their CUDA version, and has memory and time to build."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal

from ...._common.outcome import Finding, Severity
from ...._common.text import listed
from ...._common.times import format_duration
from ...._kube.limits import Limits
from ...._kube.objects import Json, Node
from ...._kube.quantities import format_memory, parse_quantity
from ... import labels
from ...driver import BUILD_MEMORY, LONGEST_BUILD, install_times, longer_probe
from ...fleet import Fleet, probe_budget
from ..tree import lookup, merge, nested

DRIVER_FOR_CUDA = {10: "440.33", 11: "450.80.02", 12: "525", 13: "580"}
BAD_WITH_MIXED_MIG = ("570.124.06", "570.133.20", "570.148.08", "570.158.01")
OLDEST_IMAGE = {"ubuntu24.04": "535", "ubuntu26.04": "595"}  # the oldest driver branch with an image, as of August 2026
WITHOUT_IMAGES = ("debian", "talos", "cos", "bottlerocket")
WORKLOAD_CONFIG = "nvidia.com/gpu.workload.config"
TAGGED_BY_MAJOR = ("rhel", "rocky", "ol", "rhcos")

BUILD_PEAK, BUILD_SAFE_MEMORY = parse_quantity("1400Mi"), parse_quantity("2Gi")
SMALL_NODE, SMALL_NODE_BUDGET = 8, 3000  # CPUs and seconds; a build has been seen to take 21 minutes on six CPUs
MIN_PROBE_BUDGET = 600


def driver_findings(values: Json, fleet: Fleet, limits: Limits, cuda_version: str | None) -> Iterator[Finding]:
    if lookup(values, "driver.enabled") is False:
        return
    version = str(lookup(values, "driver.version") or "")
    nodes = [
        node
        for node in fleet.nodes.values()
        if labels.has_gpu(node)
        and node.labels.get(labels.DEPLOY + "driver", "true") == "true"
        and node.labels.get(labels.DEPLOY + "operands") != "false"
        and not _is_for_virtual_machines(node, values)
    ]
    if _numbers(version):
        yield from _version_findings(values, version, cuda_version)
    yield from _os_findings(values, version, nodes)
    yield from _limit_range_findings(values, limits)
    if lookup(values, "driver.usePrecompiled"):
        yield from _precompiled_findings(values, version)
    else:
        yield from _memory_findings(values, limits)
        yield from _probe_findings(values, fleet, nodes, limits)


def _is_for_virtual_machines(node: Node, values: Json) -> bool:
    workload = node.labels.get(WORKLOAD_CONFIG) or lookup(values, "sandboxWorkloads.defaultWorkload")
    return bool(lookup(values, "sandboxWorkloads.enabled")) and workload in ("vm-passthrough", "vm-vgpu")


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
            by_system[
                system.partition(".")[0] if node.labels.get(labels.OS_NAME) in TAGGED_BY_MAJOR else system
            ].append(node.name)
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


def _declared_quantity(values: Json, kind: str, resource: str) -> Decimal | None:
    quantity = lookup(values, f"driver.resources.{kind}.{resource}")
    return parse_quantity(quantity) if quantity else None


def _limit_range_findings(values: Json, limits: Limits) -> Iterator[Finding]:
    """Yield a finding if the API server would reject the driver pod's resources.

    Such a pod is never created, and only an Event on the DaemonSet says why.
    """
    for resource in ("cpu", "memory"):
        request, limit = limits.applied(
            resource, _declared_quantity(values, "requests", resource), _declared_quantity(values, "limits", resource)
        )
        # `_memory_findings` reports this case, with a fix.
        is_low_memory = resource == "memory" and request and limit and request > limit
        if not is_low_memory and (problem := limits.objection(resource, request, limit)):
            message = f"The driver pod would be refused: {problem}."
            remedy = f"Change it, or the LimitRange {limits.names}."
            yield Finding(
                "driver-resources-forbidden", Severity.ERROR, f"driver.resources ({resource})", message, remedy
            )


def _memory_findings(values: Json, limits: Limits) -> Iterator[Finding]:
    own = _declared_quantity(values, "limits", "memory")
    request, limit = limits.applied("memory", _declared_quantity(values, "requests", "memory"), own)
    if limit is None or limit >= max(BUILD_SAFE_MEMORY, request or 0):
        return
    source = "" if own else f" by the LimitRange {limits.names}"
    is_refused = request is not None and request > limit
    effect = "its request is above that, so no pod is created" if is_refused else "a build can take 1.4Gi"
    raised = min(max(parse_quantity(BUILD_MEMORY), request or limit), limits.most.get("memory", Decimal("inf")))
    fix = nested("driver.resources.limits.memory", format_memory(raised))
    if (
        request
        and not _declared_quantity(values, "requests", "memory")
        and not limits.objection("memory", request, raised)
    ):
        # An unset request defaults to the limit, and the driver pod may preempt jobs to get that much.
        fix = merge(fix, nested("driver.resources.requests.memory", format_memory(request)))
    is_fixable = raised > limit and raised >= max(BUILD_PEAK, request or 0)
    yield Finding(
        "driver-memory-low",
        Severity.ERROR if limit < BUILD_PEAK or is_refused else Severity.WARNING,
        "driver.resources.limits.memory",
        f"The driver is limited to {format_memory(limit)}{source}, and {effect}.",
        "Apply fix_values, or set gpu_fleet_fix: true."
        if is_fixable
        else f"Raise the maximum of the LimitRange {limits.names}.",
        fix if is_fixable else None,
    )


def _probe_findings(values: Json, fleet: Fleet, nodes: Sequence[Node], limits: Limits) -> Iterator[Finding]:
    budget = probe_budget(values)
    cpu_limit = limits.applied("cpu", None, _declared_quantity(values, "limits", "cpu"))[1] or math.inf
    small = [node.name for node in nodes if 0 < min(node.cpus, cpu_limit) <= SMALL_NODE]
    needs = [(MIN_PROBE_BUDGET, "a build takes minutes on any node", Severity.WARNING)]
    needs += (
        [(SMALL_NODE_BUDGET, f"{listed(small, 3)} builds with {SMALL_NODE} CPUs or fewer", Severity.WARNING)]
        if small
        else []
    )
    for node in nodes:
        finished, killed = install_times(fleet.gpu_node(node.name))
        if killed and killed < LONGEST_BUILD:
            needs.append(
                (
                    2 * math.ceil(killed),
                    f"a build on {node.name} was killed after {format_duration(killed)}",
                    Severity.ERROR,
                )
            )
        if finished and finished > 0.75 * budget:
            needs.append(
                (
                    2 * math.ceil(finished),
                    f"the build on {node.name} took {format_duration(finished)}",
                    Severity.WARNING,
                )
            )
    if unmet := [need for need in needs if need[0] > budget]:
        _, why, severity = max(unmet, key=lambda need: (need[2] is Severity.ERROR, need[0]))
        yield Finding(
            "probe-budget-short",
            severity,
            "driver.startupProbe.failureThreshold",
            f"The startup probe kills a build after {format_duration(budget)}, and {why}.",
            "Apply fix_values, or set gpu_fleet_fix: true.",
            longer_probe(values, max(need[0] for need in unmet)),
        )
