"""Rules that choose the safest of an option's possible values, for a node whose pool is not known just now."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Callable

from .rollout_options import Allowance

UNDECIDED = object()


@dataclass(frozen=True)
class Rule:
    """An order of an option's values by strictness."""

    description: str  # for the manual
    choose: Callable[[Sequence[Any]], Any]  # gets two or more different values

    def strictest_of(self, values: Sequence[Any]) -> Any:
        """Return the strictest of the values, or UNDECIDED. A value of None means that the option is not set."""
        distinct = list(dict.fromkeys(values))
        return distinct[0] if len(distinct) == 1 else self.choose(distinct)


@dataclass(frozen=True)
class SmallestAllowance(Allowance):
    """The smaller of a number and a percentage, which depends on the size of the fleet."""

    percentage: float = 100

    def of(self, total: int) -> int:
        return min(super().of(total), Allowance(self.percentage, is_percentage=True).of(total))

    def __str__(self) -> str:
        return f"the smaller of {self.amount:g} and {self.percentage:g}%"


def _smallest_allowance(allowances: Sequence[Allowance]) -> Allowance:
    numbers = [allowance.amount for allowance in allowances if not allowance.is_percentage]
    percentages = [allowance.amount for allowance in allowances if allowance.is_percentage]
    if numbers and percentages:
        return SmallestAllowance(min(numbers), percentage=min(percentages))
    return min(allowances, key=lambda allowance: allowance.amount)


def _without_none(values: Sequence[Any]) -> list[Any]:
    return [value for value in values if value is not None]


def _only_one_set(values: Sequence[Any]) -> Any:
    given = _without_none(values)
    return given[0] if len(given) == 1 else UNDECIDED


def first_of(*order: str) -> Rule:
    """Return the rule for choices that are ordered from the strictest to the laxest."""
    return Rule(", then ".join(f"`{choice}`" for choice in order), lambda values: min(values, key=order.index))


FALSE = Rule("false", all)
SMALLEST = Rule("the smallest", lambda values: min(_without_none(values)))
SMALLEST_ALLOWANCE = Rule("the smallest", _smallest_allowance)
LONGEST = Rule("the longest", lambda values: max(_without_none(values)))
UNSET_OR_LONGEST = Rule("none, then the longest", lambda values: None if None in values else max(values))
UNSET_OR_SMALLEST = Rule("none, then the smallest", lambda each: None if None in each else _smallest_allowance(each))
UNSET_OR_NO_ORDER = Rule("none; two have no order", lambda values: None if None in values else UNDECIDED)
UNION = Rule("all of them", lambda lists: tuple(dict.fromkeys(name for names in lists for name in names)))
ONLY_ONE_SET = Rule("the one that is set; two have no order", _only_one_set)
NO_ORDER = Rule("no order", lambda values: UNDECIDED)
# For what a node should look like, as opposed to how carefully it is changed. Targets leaves such an option unset.
LEAVE_AS_IS = Rule("left as it is", lambda values: None)
