"""Checks whether a MIG definition can work on a node.

The MIG manager checks none of this, and may even report success.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ..._common.text import listed, pairs
from .. import labels
from ..fleet import GpuNode
from .config import Definition, Entry, Profile
from .layout import entries_by_gpu, gpu_count, model_for, suits_model
from .models import KNOWN_PROFILES, Model, Shape, most_instances, place


@dataclass(frozen=True)
class ConfigProblem:
    """One reason why a MIG definition may not work on a node."""

    text: str
    is_certain: bool = True  # False if our tables may be out of date, or if it works but is probably a mistake


def problems(node: GpuNode, definition: Definition) -> list[str]:
    """Return the reasons why the definition certainly cannot work on the node."""
    return [problem.text for problem in _all_problems(node, definition) if problem.is_certain]


def config_warnings(node: GpuNode, definition: Definition) -> list[str]:
    """Return the reasons why the definition may not work on the node, or is probably a mistake."""
    return [problem.text for problem in _all_problems(node, definition) if not problem.is_certain]


def _all_problems(node: GpuNode, definition: Definition) -> Iterator[ConfigProblem]:
    model, count = model_for(node), gpu_count(node)
    product = node.labels.get(labels.PRODUCT, "this GPU")
    relevant, used = [entry for entry in definition if suits_model(entry, model)], entries_by_gpu(node, definition)
    if model is None:
        yield ConfigProblem(f"we do not know the profiles of {product}", is_certain=False)
    elif not relevant:
        yield ConfigProblem(f"no entry's device-filter matches {product} ({listed(model.pci_ids)})")
    elif count and (left_out := [str(index) for index, entry in enumerate(used) if entry is None]):
        text = f"it leaves out GPU {listed(left_out)}, so each start of the manager stops the plugin"
        yield ConfigProblem(text, is_certain=False)
    for entry in relevant:
        if count and entry.devices and (absent := [index for index in entry.devices if index >= count]):
            text = f"it names GPU {min(absent)}, and the node has {count}"
            yield ConfigProblem(text, is_certain=len(absent) == len(entry.devices))
        if model:
            yield from _check_profiles(entry, model, product)
    if clash := clash_with_strategy(node.operator.mig_strategy if node.operator else "single", filter(None, used)):
        yield ConfigProblem(clash)


def clash_with_strategy(strategy: str, used: Iterable[Entry]) -> str | None:
    """Return why the entries cannot be used with this `mig.strategy`, or None if they can."""
    kinds = {profile for entry in used for profile in entry.instances or ["empty" if entry.enabled else "whole"]}
    if strategy == "none" and kinds - {"whole"}:
        return "mig.strategy is none, so its devices would not be offered; set mig.strategy to mixed or single"
    if strategy == "single" and (len(kinds) > 1 or "empty" in kinds):
        return "mig.strategy is single, which needs one profile on all GPUs; set mig.strategy to mixed"
    if kinds == {"empty"}:
        return "it makes no devices, so the node could not be verified; list some under mig-devices"
    return None


def _check_profiles(entry: Entry, model: Model, product: str) -> Iterator[ConfigProblem]:
    """Yield a problem if the GPU model lacks one of the entry's profiles, or has no room for its instances."""
    compute: Counter[tuple[str, int, Shape]] = Counter()  # partial compute instances share a GPU instance
    for name, count in entry.instances.items():
        profile = Profile.parse(name)
        shape = model.shape_near(profile.slices, profile.gigabytes)
        if profile.compute > profile.slices or profile.base + profile.attributes not in model.profiles:
            # Profile names follow the memory size that the driver reports, and have varied on new hardware.
            may_exist = model.is_recent and (shape is not None or profile.base not in KNOWN_PROFILES)
            if may_exist and profile.compute <= profile.slices:
                yield ConfigProblem(f"we know of no profile {name} on {product}", is_certain=False)
            else:
                yield ConfigProblem(f"{product} has no profile {name}, only {', '.join(model.profiles)}")
                return
        if shape:
            compute[profile.base + profile.attributes, profile.slices, shape] += count * profile.compute
    instances = [(name, shape, math.ceil(total / slices)) for (name, slices, shape), total in compute.items()]
    too_many = any(count > most_instances(name, shape) for name, shape, count in instances)
    if too_many or place([shape for _, shape, count in instances for _ in range(count)]) is None:
        yield ConfigProblem(f"{pairs(entry.instances)} does not fit on one {product}")
