"""Checks that the driver's pod is admitted, and has the memory and the time to build the driver."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple

from ...._common.outcome import Finding, Severity
from ...._common.text import listed
from ...._common.times import format_duration
from ...._kube.helm.tree import lookup, merge, nested
from ...._kube.limits import Limits
from ...._kube.objects import Json, Node
from ...._kube.quantities import format_memory, parse_quantity
from ...drivers.versions import BUILD_MEMORY, LONGEST_BUILD, install_times, longer_probe
from ...fleet import Fleet, GpuNode
from ...operator import probe_budget
from .fixes import APPLY_FIX

BUILD_PEAK, BUILD_SAFE_MEMORY = parse_quantity("1400Mi"), parse_quantity("2Gi")
SMALL_NODE, SMALL_NODE_BUDGET = 8, 3000  # CPUs and seconds; a build has been seen to take 21 minutes on six CPUs
MIN_PROBE_BUDGET = 600


class ProbeNeed(NamedTuple):
    """A reason for the startup probe to allow a build this many seconds."""

    seconds: int
    why: str
    severity: Severity = Severity.WARNING


def _declared_quantity(values: Json, kind: str, resource: str) -> Decimal | None:
    quantity = lookup(values, f"driver.resources.{kind}.{resource}")
    return parse_quantity(quantity) if quantity else None


def _applied(values: Json, limits: Limits, resource: str) -> tuple[Decimal | None, Decimal | None]:
    """Return the driver's request and limit once the LimitRanges have added their defaults."""
    request, limit = (_declared_quantity(values, kind, resource) for kind in ("requests", "limits"))
    return limits.applied(resource, request, limit)


def limit_range_findings(values: Json, limits: Limits) -> Iterator[Finding]:
    """Yield a finding if the API server would reject the driver pod's resources.

    Such a pod is never created, and only an Event on the DaemonSet says why.
    """
    for resource in ("cpu", "memory"):
        request, limit = _applied(values, limits, resource)
        # `memory_findings` reports this case, with a fix.
        is_low_memory = resource == "memory" and request and limit and request > limit
        if not is_low_memory and (problem := limits.objection(resource, request, limit)):
            message = f"The driver pod would be refused: {problem}."
            remedy = f"Change it, or the LimitRange {limits.names}."
            yield Finding(
                "driver-resources-forbidden", Severity.ERROR, f"driver.resources ({resource})", message, remedy
            )


def memory_findings(values: Json, limits: Limits) -> Iterator[Finding]:
    """Yield a finding if the driver's memory limit is too low for a build, or is below its request."""
    request, limit = _applied(values, limits, "memory")
    if limit is None or limit >= max(BUILD_SAFE_MEMORY, request or 0):
        return
    source = "" if _declared_quantity(values, "limits", "memory") else f" by the LimitRange {limits.names}"
    is_refused = request is not None and request > limit
    effect = "its request is above that, so no pod is created" if is_refused else "a build can take 1.4Gi"
    raised = min(max(parse_quantity(BUILD_MEMORY), request or limit), limits.most.get("memory", Decimal("inf")))
    fix = nested("driver.resources.limits.memory", format_memory(raised))
    declares_request = bool(_declared_quantity(values, "requests", "memory"))
    if request and not declares_request and not limits.objection("memory", request, raised):
        # An unset request defaults to the limit, and the driver pod may preempt jobs to get that much.
        fix = merge(fix, nested("driver.resources.requests.memory", format_memory(request)))
    is_fixable = raised > limit and raised >= max(BUILD_PEAK, request or 0)
    yield Finding(
        "driver-memory-low",
        Severity.ERROR if limit < BUILD_PEAK or is_refused else Severity.WARNING,
        "driver.resources.limits.memory",
        f"The driver is limited to {format_memory(limit)}{source}, and {effect}.",
        APPLY_FIX if is_fixable else f"Raise the maximum of the LimitRange {limits.names}.",
        fix if is_fixable else None,
    )


def probe_findings(values: Json, fleet: Fleet, nodes: Sequence[Node], limits: Limits) -> Iterator[Finding]:
    """Yield a finding if the startup probe would kill a build on one of these nodes."""
    budget = probe_budget(values)
    cpu_limit = limits.applied("cpu", None, _declared_quantity(values, "limits", "cpu"))[1] or math.inf
    needs = [ProbeNeed(MIN_PROBE_BUDGET, "a build takes minutes on any node")]
    if small := [node.name for node in nodes if 0 < min(node.cpus, cpu_limit) <= SMALL_NODE]:
        needs.append(ProbeNeed(SMALL_NODE_BUDGET, f"{listed(small, 3)} builds with {SMALL_NODE} CPUs or fewer"))
    for node in nodes:
        needs += _needs_of_builds(fleet.gpu_node(node.name), budget)
    if unmet := [need for need in needs if need.seconds > budget]:
        worst = max(unmet, key=lambda need: (need.severity is Severity.ERROR, need.seconds))
        subject = "driver.startupProbe.failureThreshold"
        message = f"The startup probe kills a build after {format_duration(budget)}, and {worst.why}."
        fix = longer_probe(values, max(need.seconds for need in unmet))
        yield Finding("probe-budget-short", worst.severity, subject, message, APPLY_FIX, fix)


def _needs_of_builds(node: GpuNode, budget: float) -> Iterator[ProbeNeed]:
    """Yield twice the time of a build on the node that the probe has killed, or that came close to `budget`."""
    finished, killed = install_times(node)
    if killed and killed < LONGEST_BUILD:
        why = f"a build on {node.name} was killed after {format_duration(killed)}"
        yield ProbeNeed(2 * math.ceil(killed), why, Severity.ERROR)
    if finished and finished > 0.75 * budget:
        yield ProbeNeed(2 * math.ceil(finished), f"the build on {node.name} took {format_duration(finished)}")
