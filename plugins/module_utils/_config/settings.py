"""A node's settings: the options that a task sets, and that a pool can override."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from .._common.errors import InputError, located
from .._common.text import did_you_mean
from .._gpu.sharing.settings import Sharing
from .._kube.taints import Taint
from .module_names import PLAN
from .parsers import one_of
from .pool_options import PoolDriver
from .rollout_options import DrainOptions, RolloutOptions
from .schema import Option
from .specs import options_of


@dataclass(frozen=True)
class NodeSettings:
    """The options in force for one node."""

    taints: tuple[Taint, ...] | None = None
    labels: Mapping[str, str] | None = None
    prune: bool = False
    toleration_check: str = "fail"
    allow_eviction: bool = False
    mig_config: str | None = None
    mig_method: str = "label"
    sharing: Sharing | None = None
    driver: PoolDriver | None = None
    gpus: int | None = None
    allow_driver_restart: bool = False
    rollout: RolloutOptions = field(default_factory=RolloutOptions)
    undecided: tuple[str, ...] = ()  # options with no safe value until the node's pool is known


def _per_pool_options() -> dict[str, Option]:
    """Return the options that a pool can set, by names such as `prune` and `drain.busy`. The plan takes them all."""
    flat = {}
    for option in options_of(PLAN):
        flat.update({option.name: option, **{f"{option.name}.{each.name}": each for each in option.suboptions}})
    return {name: option for name, option in flat.items() if option.strictest}


PER_POOL = _per_pool_options()
NAMES = tuple(dict.fromkeys(name.partition(".")[0] for name in PER_POOL))


def parse_settings(given: Mapping[str, Any]) -> dict[str, Any]:
    """Parse the options that a task or a pool sets. `drain` is flattened, so that results can be merged key by key."""
    drain = {} if given.get("drain") is None else given["drain"]
    if not isinstance(drain, dict):
        raise InputError("drain: must be a mapping, such as {busy: evict}.")
    flat = {name: given.get(name) for name in NAMES if name != "drain"}
    flat.update({f"drain.{name}": value for name, value in drain.items()})
    parsed = {}
    for name, value in flat.items():
        if name not in PER_POOL:
            raise InputError(f"there is no option {name}.{did_you_mean(name, PER_POOL)}")
        if value is not None:
            with located(name):
                parsed[name] = (PER_POOL[name].parse or one_of(*PER_POOL[name].choices))(value)
    return parsed


def build_settings(parsed: Mapping[str, Any]) -> NodeSettings:
    """Return the settings for options as `parse_settings` gives them. The other fields keep their defaults."""

    def own(kind: type, prefix: str = "") -> dict[str, Any]:
        return {f.name: parsed[prefix + f.name] for f in fields(kind) if prefix + f.name in parsed}

    rollout = RolloutOptions(**own(RolloutOptions), drain=DrainOptions(**own(DrainOptions, "drain.")))
    return NodeSettings(**own(NodeSettings), rollout=rollout)


def default_of(name: str) -> Any:
    """Return the value that an option of PER_POOL has when neither the task nor a pool sets it."""
    defaults = NodeSettings()
    if name.startswith("drain."):
        return getattr(defaults.rollout.drain, name.removeprefix("drain."))
    return getattr(defaults if hasattr(defaults, name) else defaults.rollout, name)
