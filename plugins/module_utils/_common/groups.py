"""Groups items that are linked by shared keys."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Callable, TypeVar

T = TypeVar("T")


def linked_groups(items: Iterable[T], keys_of: Callable[[T], Iterable[str]]) -> list[list[T]]:
    """Return the items in groups, such that two items with a common key are in one group. The order is kept."""
    listed = list(items)
    keys = [list(keys_of(item)) for item in listed]
    having = defaultdict(list)
    for index, own in enumerate(keys):
        for key in own:
            having[key].append(index)
    groups, seen = [], set()
    for first in range(len(listed)):
        group, waiting = [], [first]
        while waiting:
            if (index := waiting.pop()) not in seen:
                seen.add(index)
                group.append(index)
                waiting += [other for key in keys[index] for other in having.pop(key, ())]
        if group:
            groups.append([listed[index] for index in sorted(group)])
    return groups
