"""Checks that the driver's pod is admitted, and has the memory and the time to build the driver."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from decimal import Decimal

from ...._common.outcome import Finding, Severity
from ...._common.text import listed
from ...._common.times import format_duration
from ...._kube.limits import Limits
from ...._kube.objects import Json, Node
from ...._kube.quantities import format_memory, parse_quantity
from ...driver import BUILD_MEMORY, LONGEST_BUILD, install_times, longer_probe
from ...fleet import Fleet, probe_budget
from ..tree import lookup, merge, nested

BUILD_PEAK, BUILD_SAFE_MEMORY = parse_quantity("1400Mi"), parse_quantity("2Gi")
SMALL_NODE, SMALL_NODE_BUDGET = 8, 3000  # CPUs and seconds; a build has been seen to take 21 minutes on six CPUs
MIN_PROBE_BUDGET = 600


def _declared_quantity(values: Json, kind: str, resource: str) -> Decimal | None:
    quantity = lookup(values, f"driver.resources.{kind}.{resource}")
    return parse_quantity(quantity) if quantity else None


def limit_range_findings(values: Json, limits: Limits) -> Iterator[Finding]:
    """Yield a finding if the API server would reject the driver pod's resources.

    Such a pod is never created, and only an Event on the DaemonSet says why.
    """
    for resource in ("cpu", "memory"):
        request, limit = limits.applied(
            resource, _declared_quantity(values, "requests", resource), _declared_quantity(values, "limits", resource)
        )
        # `memory_findings` reports this case, with a fix.
        is_low_memory = resource == "memory" and request and limit and request > limit
        if not is_low_memory and (problem := limits.objection(resource, request, limit)):
            message = f"The driver pod would be refused: {problem}."
            remedy = f"Change it, or the LimitRange {limits.names}."
            yield Finding(
                "driver-resources-forbidden", Severity.ERROR, f"driver.resources ({resource})", message, remedy
            )


def memory_findings(values: Json, limits: Limits) -> Iterator[Finding]:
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


def probe_findings(values: Json, fleet: Fleet, nodes: Sequence[Node], limits: Limits) -> Iterator[Finding]:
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
