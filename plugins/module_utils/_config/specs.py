"""Ansible's argument specs, built from the table of options."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from .._common.errors import InputError
from .module_names import CONVERGE, PLAN
from .options import TABLE
from .schema import Group, Option

Spec = dict[str, dict[str, Any]]


def options_of(module: str) -> list[Option]:
    """Return the options that a module takes, in the table's order."""
    return list({option.name: option for group in groups_of(module) for option in group.options}.values())


def groups_of(module: str) -> list[Group]:
    """Return the groups of options that a module takes."""
    names = {module, PLAN} if module == CONVERGE else {module}
    return [group for group in TABLE if not names.isdisjoint(group.modules)]


def argument_spec(module: str) -> Spec:
    """Return a module's argument spec."""
    return spec_of(options_of(module))


def spec_of(options: Iterable[Option]) -> Spec:
    return {option.name: _entry(option) for option in options}


def _entry(option: Option) -> dict[str, Any]:
    entry = {
        "type": option.type,
        "elements": option.elements,
        "default": option.default,
        "choices": list(option.choices) or None,
        "aliases": list(option.aliases) or None,
        "no_log": option.no_log,
        "apply_defaults": option.apply_defaults or None,
        "options": spec_of(option.suboptions) or None,
    }
    return {key: value for key, value in entry.items() if value is not None}


def option_names(spec: Spec) -> dict[str, str]:
    """Map each name and alias in a spec to the option that it sets."""
    return {name: option for option, details in spec.items() for name in (option, *details.get("aliases", ()))}


def require_selection(given: Mapping[str, Any]) -> None:
    """Refuse a null `nodes` or `selector`. Call this before validation, after which a null looks like no option."""
    for name in ("nodes", "selector"):
        if name in given and given[name] is None:
            raise InputError(f"{name}: is empty, which would select every node; give a value, or leave it out.")
