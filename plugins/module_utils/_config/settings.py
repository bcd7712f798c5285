"""The options that a pool can override, and how each is read. A task's own options go through the same table."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Callable

from .._common.errors import InputError, located
from .._common.text import as_text, did_you_mean
from .._common.times import parse_clock_time, parse_duration
from .._kube.names import checked_value
from .._kube.selectors import parse_selector
from .._kube.taints import Taint, parse_taints
from .rollout_options import Allowance, DrainOptions, RolloutOptions


@dataclass(frozen=True)
class NodeSettings:
    taints: tuple[Taint, ...] | None = None
    prune: bool = False
    toleration_check: str = "fail"
    allow_eviction: bool = False
    mig_config: str | None = None
    mig_method: str = "label"
    allow_driver_restart: bool = False
    rollout: RolloutOptions = field(default_factory=RolloutOptions)
    undecided: tuple[str, ...] = ()  # options with no safe value until the node's pool is known


def _boolean(value: Any) -> bool:
    text = as_text(value).lower()
    if text not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise InputError(f"{value!r} is neither true nor false.")
    return text in ("true", "yes", "on", "1")


def _one_of(*choices: str) -> Callable[[Any], str]:
    def parse(value: Any) -> str:
        if value not in choices:
            raise InputError(f"{value!r} is not one of {', '.join(choices)}.")
        return str(value)

    return parse


def _at_least(least: int) -> Callable[[Any], int]:
    def parse(value: Any) -> int:
        if not as_text(value).isdecimal() or int(value) < least:
            raise InputError(f"{value!r} is not a whole number of {least} or more.")
        return int(value)

    return parse


def _allowance(value: Any) -> Allowance:
    match = re.fullmatch(r"(\d+)|(\d+(?:\.\d+)?) ?%", as_text(value).strip())
    if not match or float(match[2] or 0) > 100:
        raise InputError(f"{value!r} is neither a number of nodes nor a percentage such as 25%.")
    return Allowance(float(match[1] or match[2]), is_percentage=match[1] is None)


def time_limit(value: Any) -> float:
    if not (seconds := parse_duration(value)):
        raise InputError("must be more than zero; there is no unlimited wait.")
    return seconds


def _clock_time(value: Any) -> str:
    parse_clock_time(value, now=0)
    return str(value)


def _config_name(value: Any) -> str:
    if not as_text(value):
        raise InputError("is empty; name a config, such as all-disabled, or leave the option out.")
    return checked_value(as_text(value))


def _names(value: Any) -> tuple[str, ...]:
    if not isinstance(value, list):
        raise InputError("must be a list of names.")
    return tuple(map(str, value))


CHOICES = {
    "toleration_check": ("fail", "warn", "skip"),
    "mig_method": ("label", "exec"),
    "drain.scope": ("gpu", "all"),
    "drain.busy": ("skip", "wait", "evict"),
}
PARSERS: dict[str, Callable[[Any], Any]] = {
    **{name: _one_of(*choices) for name, choices in CHOICES.items()},
    "taints": parse_taints,
    "prune": _boolean,
    "allow_eviction": _boolean,
    "mig_config": _config_name,
    "allow_driver_restart": _boolean,
    "max_parallel": _at_least(1),
    "max_unavailable": _allowance,
    "max_failures": _at_least(0),
    "retry_failed": _boolean,
    "node_timeout": time_limit,
    "start_within": parse_duration,
    "start_before": _clock_time,
    "drain.timeout": time_limit,
    "drain.force": _boolean,
    "drain.delete_emptydir_data": _boolean,
    "drain.ignore_do_not_disrupt": _boolean,
    "drain.ignore_daemonsets": _boolean,
    "drain.disable_eviction": _boolean,
    "drain.skip_wait_for_delete_timeout": parse_duration,
    "drain.runtime_classes": _names,
    "drain.extra_selector": parse_selector,
}
NAMES = tuple(dict.fromkeys(name.partition(".")[0] for name in PARSERS))


def parse_settings(given: Mapping[str, Any]) -> dict[str, Any]:
    """Only what is set, with the drain's options flattened, so that layers can be compared and merged key by key."""
    drain = {} if given.get("drain") is None else given["drain"]
    if not isinstance(drain, dict):
        raise InputError("drain: must be a mapping, such as {busy: evict}.")
    flat = {name: given.get(name) for name in NAMES if name != "drain"}
    flat.update({f"drain.{name}": value for name, value in drain.items()})
    parsed = {}
    for name, value in flat.items():
        if name not in PARSERS:
            raise InputError(f"there is no option {name}.{did_you_mean(name, PARSERS)}")
        if value is not None:
            with located(name):
                parsed[name] = PARSERS[name](value)
    return parsed


def build_settings(parsed: Mapping[str, Any]) -> NodeSettings:
    def own(kind: type, prefix: str = "") -> dict[str, Any]:
        return {f.name: parsed[prefix + f.name] for f in fields(kind) if prefix + f.name in parsed}

    rollout = RolloutOptions(**own(RolloutOptions), drain=DrainOptions(**own(DrainOptions, "drain.")))
    return NodeSettings(**own(NodeSettings), rollout=rollout)
