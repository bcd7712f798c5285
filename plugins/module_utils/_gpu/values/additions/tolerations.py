"""Computes the Helm values that make the operands tolerate the declared taints. Nothing in force is added again."""

from __future__ import annotations

from collections.abc import Sequence

from ...._kube.helm.tree import lookup, merge, nested
from ...._kube.objects import Json
from ...._kube.taints import Taint, covering
from ...placement.tolerations import CHART_DEFAULTS, NFD_LIST, OPERAND_LIST


def toleration_lists(effective: Json) -> dict[str, list[Json]]:
    """Return the operands' and the NFD worker's lists of tolerations that are in force, by values path.

    The operator replaces an empty list with its default, while NFD keeps an empty list.
    """
    lists = {OPERAND_LIST: lookup(effective, OPERAND_LIST) or CHART_DEFAULTS[OPERAND_LIST]}
    if lookup(effective, "nfd.enabled") is not False:
        own = lookup(effective, NFD_LIST)
        lists[NFD_LIST] = own if own or own == [] else CHART_DEFAULTS[NFD_LIST]
    return lists


def toleration_values(effective: Json, taints: Sequence[Taint], released: Json | None = None) -> Json:
    """Return the values that add tolerations for the taints to each list that lacks them.

    If an earlier run has already extended a default list in the `released` values, that list is kept as it is, because
    chart versions spell the same default in different ways.
    """
    lists = []
    for path, own in toleration_lists(effective).items():
        if (wanted := covering(own, taints)) != own:
            earlier = lookup(released, path) or []
            is_alike = list(map(_comparable, earlier)) == list(map(_comparable, wanted))
            lists.append(nested(path, earlier if is_alike else wanted))
    return merge(*lists)


def _comparable(toleration: Json) -> Json:
    """Return the toleration in a form for comparing. For a `node-role.` toleration, only the key counts."""
    return {"key": toleration["key"]} if str(toleration.get("key")).startswith("node-role.") else toleration
