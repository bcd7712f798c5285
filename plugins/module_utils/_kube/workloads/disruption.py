"""Reads what protects a pod from eviction: PodDisruptionBudgets and do-not-disrupt annotations."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..._common.errors import InputError
from ..._common.text import counted, listed
from ..._common.times import parse_duration
from ..api.resources import Resource
from ..objects import Json, Object
from ..pods import Pod
from ..selectors import Selector, stored_selector

DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
PROTECTIONS = {
    DO_NOT_DISRUPT: "true",
    "karpenter.sh/do-not-evict": "true",
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
}


@dataclass(frozen=True)
class Budget(Object):
    """A PodDisruptionBudget.

    `allowed` is its `disruptionsAllowed`. `is_met` says that enough of its pods are healthy, and `frees_unready` that
    its `unhealthyPodEvictionPolicy` is AlwaysAllow.
    """

    selector: Selector | None  # None selects no pod
    allowed: int
    is_met: bool
    frees_unready: bool

    def selects(self, pod: Pod) -> bool:
        return pod.namespace == self.namespace and self.selector is not None and self.selector.matches(pod.labels)


def parse_budget(raw: Json) -> Budget:
    spec, status = raw.get("spec", {}), raw.get("status", {})
    return Budget(
        **Object.metadata(raw),
        selector=None if spec.get("selector") is None else stored_selector(spec["selector"]),
        allowed=status.get("disruptionsAllowed", 0),
        is_met=status.get("currentHealthy", 0) >= status.get("desiredHealthy", 0) > 0,
        frees_unready=spec.get("unhealthyPodEvictionPolicy") == "AlwaysAllow",
    )


BUDGETS = Resource("policy/v1", "poddisruptionbudgets", parse_budget)


def budgets_selecting(pod: Pod, budgets: Iterable[Budget]) -> list[Budget]:
    """Return the budgets that apply to an eviction of the pod. The API server checks no budget for a Pending pod."""
    return [] if pod.phase == "Pending" else [budget for budget in budgets if budget.selects(pod)]


class Shortfall(NamedTuple):
    text: str
    opens_in_turns: bool  # each evicted pod has a replacement, which opens the budget again once it is Ready


def budget_shortfalls(pods: Sequence[Pod], budgets: Iterable[Budget]) -> Iterator[Shortfall]:
    """Yield each budget that does not allow all of these pods to be evicted at once.

    The pods are counted here because a dry-run eviction uses up no budget: it succeeds for every pod even if only one
    may be evicted.
    """
    for budget in budgets:
        unready_go = budget.frees_unready or budget.is_met
        guarded = [pod for pod in pods if budgets_selecting(pod, [budget]) and (pod.ready or not unready_go)]
        if len(guarded) > budget.allowed:
            allows = f"only {counted(budget.allowed, 'eviction')} at a time" if budget.allowed else "no eviction"
            text = f"the disruption budget {budget.key} allows {allows} of {listed(pod.key for pod in guarded)}"
            yield Shortfall(text, opens_in_turns=budget.allowed > 0 and all(pod.owner for pod in guarded))


def is_protected(pod: Pod, now: float) -> bool:
    """Return whether an annotation forbids disrupting the pod.

    Karpenter's annotation may also hold a duration, which counts from the pod's start.
    """
    if any(pod.annotations.get(key, "").lower() == value for key, value in PROTECTIONS.items()):
        return True
    try:
        return now < pod.started + parse_duration(pod.annotations.get(DO_NOT_DISRUPT, ""))
    except InputError:
        return False
