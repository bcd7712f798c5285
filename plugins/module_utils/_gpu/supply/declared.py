"""What the options `gpu_resources` and `gpus` tell us about a fleet's GPUs."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, Callable

from ..._common.errors import InputError
from ..._kube.objects import Node
from ..labels import has_gpu
from .resources import is_other_device

NATIVE_RESOURCES = ("cpu", "memory", "pods", "ephemeral-storage", "hugepages-2Mi", "hugepages-1Gi")


@dataclass(frozen=True)
class DeclaredGpus:
    patterns: Sequence[str] = ()
    gpus: int | None = None  # for GPU nodes whose pools name no number
    pools: Sequence[tuple[Callable[[Node], bool], int]] = ()  # the test for each pool's members, and their number

    def matching(self, resources: Iterable[str]) -> frozenset[str]:
        """Return the resources that the patterns name. A wildcard leaves out network cards and the like."""
        matches = (name for name in resources if any(fnmatchcase(name, pattern) for pattern in self.patterns))
        return frozenset(name for name in matches if name in self.patterns or not is_other_device(name))

    def gpus_of(self, node: Node) -> int | None:
        """Return how many GPUs the node should have. A pool's number holds even for a member that shows none."""
        of_pools = [gpus for is_member, gpus in self.pools if is_member(node)]
        if of_pools:
            return max(of_pools)
        return self.gpus if self.gpus and has_gpu(node) else None


def parse_pattern(value: Any) -> str:
    """Return a pattern of `gpu_resources`: the name of an extended resource, in which `*` and `?` are wildcards."""
    example = "such as example.com/gpu or example.com/gpu-*"
    if not isinstance(value, str) or not re.fullmatch(r"[\w.*?-]+(/[\w.*?-]+)?", value, re.ASCII):
        raise InputError(f"{value!r} is not a resource's name with the wildcards * and ?, {example}.")
    if native := next((name for name in NATIVE_RESOURCES if fnmatchcase(name, value)), None):
        raise InputError(f"{value!r} matches {native}, which is no GPU; name an extended resource, {example}.")
    if not re.search("[A-Za-z0-9]", value):
        raise InputError(f"{value!r} matches every device, also network cards; name the GPUs', {example}.")
    if not re.search("[/*]", value):
        raise InputError(f"{value!r} has no domain, so it matches no extended resource; write it in full, {example}.")
    return value
