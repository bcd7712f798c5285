"""The types of the table of options."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable, Literal

from .strictness import Rule


@dataclass(frozen=True)
class Option:
    """One option: its entry in an argument spec, its documentation, and how a pool sets it."""

    name: str
    type: str  # as Ansible names it
    doc: str  # in Ansible's markup, one paragraph on each line
    default: Any = None
    choices: tuple[str, ...] = ()
    elements: str | None = None
    aliases: tuple[str, ...] = ()
    suboptions: tuple[Option, ...] = ()
    apply_defaults: bool = False
    no_log: bool | None = None
    version_added: str | None = None
    # The names that are also variables, with the prefix gpu_fleet_. None means the option's name and all its aliases.
    variables: tuple[str, ...] | None = None
    # How a variable that is text, as from an AWX survey, is split into a list. "verbatim" is not even read as YAML.
    from_text: Literal["words", "lines", "verbatim"] | None = None
    never_blank: bool = False  # a blank variable is refused, because leaving the option out widens a run or prunes
    # A pool can set an option that has `strictest`. NodeSettings, or a part of it, then has a field of the same name.
    strictest: Rule | None = None
    parse: Callable[[Any], Any] | None = None  # gives that field's value; an option with `choices` needs none

    @property
    def variable_names(self) -> tuple[str, ...]:
        return (self.name, *self.aliases) if self.variables is None else self.variables


@dataclass(frozen=True)
class Group:
    """Options that the same modules take. An option replaces an earlier group's option of the same name."""

    modules: tuple[str, ...]
    options: tuple[Option, ...]
    fragment: str | None = None  # the doc fragment that documents them; with None, each module's own file does
