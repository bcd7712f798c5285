"""Writes a fleet file as commented YAML. The text holds no time, so that the same fleet gives the same file."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Iterator
from typing import Any

from ..._common.documents import dump
from ..._common.text import printable
from ..._config.variables import PREFIX
from .model import ExportedPool, FleetFile

WIDTH = 120
NOT_IN_YAML = re.compile("[\ufeff\ufffe\uffff]")  # not even in a comment
HEADING = (
    "The GPU fleet as gpuops.fleet.export found it. To change it, edit this file and try it with:",
    "ansible-playbook gpuops.fleet.converge -e @THIS_FILE --check --diff",
)
ABOUT_ID = "Any other cluster refuses this file. Remove the id to use the file for several."


def render(file: FleetFile) -> str:
    pools = [line for pool in file.pools for line in _pool(pool)]
    configs = [line for name, layout in file.mig_configs.items() for line in _field(name, layout, "  ")]
    sections = (
        ["---", *_comments(HEADING)],
        [*_comments([ABOUT_ID]), *_field(f"{PREFIX}cluster_id", file.cluster_id)],
        [*_comments(file.pool_notes), f"{PREFIX}pools:{'' if pools else ' []'}", *pools],
        [*_comments(file.mig_notes), *([f"{PREFIX}mig_configs:", *configs] if configs else [])],
        [*_comments(file.value_notes), *(_lines({f"{PREFIX}operator_values": file.values}) if file.values else [])],
    )
    return "\n\n".join("\n".join(lines) for lines in sections if lines) + "\n"


def _pool(pool: ExportedPool) -> Iterator[str]:
    name, *rest = (line for key, value in pool.entry.items() for line in _field(key, value, "    "))
    yield f"  - {name.lstrip()}"
    yield from rest
    yield from _comments(pool.notes, "    ")


def _field(key: str, value: Any, indent: str = "") -> list[str]:
    """Return the lines of one entry of a mapping: a single line if the value fits on it."""
    lines = _lines({key: value})
    if isinstance(value, (dict, list)):
        flow = _lines(value, default_flow_style=True)
        short = f"{lines[0]} {flow[0]}"
        lines = [short] if len(indent + short) <= WIDTH and len(flow) == 1 < len(lines) else lines
    return [line and indent + line for line in lines]


def _lines(data: Any, **style: Any) -> list[str]:
    text = dump(data, indents_lists=True, for_ansible=True, sort_keys=False, **style)
    return text.removesuffix("\n").split("\n")


def _comments(notes: Iterable[str], indent: str = "") -> Iterator[str]:
    """Yield the notes as comment lines. They quote the cluster, whose text must not end a line."""
    for note in notes:
        text = NOT_IN_YAML.sub(" ", printable(note))
        for line in textwrap.wrap(text, WIDTH - len(indent) - 2, break_long_words=False, break_on_hyphens=False):
            yield f"{indent}# {line}"
