"""Predicts what a namespace's LimitRanges do to a container. The effect shows on the pod, never on its DaemonSet."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal

from .api.resources import Resource
from .objects import Document, parse_document
from .quantities import parse_quantity

LIMIT_RANGES = Resource("v1", "limitranges", parse_document)
Amounts = dict[str, Decimal]


@dataclass(frozen=True)
class Limits:
    """The container rules of a namespace's LimitRanges, by resource. `least` and `most` are their `min` and `max`."""

    names: str = ""
    default: Amounts = field(default_factory=dict)
    default_request: Amounts = field(default_factory=dict)
    least: Amounts = field(default_factory=dict)
    most: Amounts = field(default_factory=dict)
    ratio: Amounts = field(default_factory=dict)

    @classmethod
    def of(cls, ranges: Sequence[Document]) -> Limits:
        """Combine the LimitRanges. Where several set the same rule, the strictest value is kept."""
        rules = [
            rule for each in ranges for rule in each.body["spec"].get("limits") or () if rule["type"] == "Container"
        ]

        def strictest(kind: str) -> Amounts:
            amounts = sorted((parse_quantity(q), name) for rule in rules for name, q in rule.get(kind, {}).items())
            return {name: amount for amount, name in (amounts if kind == "min" else reversed(amounts))}

        kinds = ("default", "defaultRequest", "min", "max", "maxLimitRequestRatio")
        return cls(", ".join(each.key for each in ranges), *map(strictest, kinds))

    def applied(
        self, resource: str, request: Decimal | None, limit: Decimal | None
    ) -> tuple[Decimal | None, Decimal | None]:
        """Return a container's request and limit for the resource after the defaults have been filled in."""
        return request or limit or self.default_request.get(resource), limit or self.default.get(resource)

    def objection(self, resource: str, request: Decimal | None, limit: Decimal | None) -> str | None:
        """Return why the API server would reject a container with this request and limit, or None."""
        if request and limit and request > limit:
            return f"its {resource} request is above its limit"
        if request and request < self.least.get(resource, 0):
            return f"its {resource} request is below the namespace's minimum"
        if limit and limit > self.most.get(resource, limit):
            return f"its {resource} limit is above the namespace's maximum"
        if request and limit and resource in self.ratio and limit / request > self.ratio[resource]:
            return f"its {resource} limit is too many times its request"
        return None
