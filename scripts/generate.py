"""`make generate`: write the documentation and the roles' argument specs that come from the table of options.

In each file, only the part after the marker is replaced. What stands before the marker is written by hand.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from plugins.module_utils._config import module_names
from plugins.module_utils._config.option_rows.of_roles import MAINTENANCE_VARIABLES, REPORT_VARIABLES
from plugins.module_utils._config.options import TABLE
from plugins.module_utils._config.schema import Option
from plugins.module_utils._config.settings import PER_POOL, default_of
from plugins.module_utils._config.specs import groups_of, options_of
from plugins.module_utils._config.variables import PREFIX
from scripts.manual_tables import generated_pages

ROOT = Path(__file__).parents[1]
MARKER = "Written by `make generate` from here on. Edit plugins/module_utils/_config/option_rows/."
END_OF_STRING, END_OF_MARKDOWN = '"""', "<!-- End of what `make generate` writes. -->"
NEW_FRAGMENT = f'''\
# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)


class ModuleDocFragment:
    DOCUMENTATION = r"""
# {MARKER}
"""
'''
WRAP_AFTER = 96  # PyYAML breaks a line at the first space past this column


class Dumper(yaml.SafeDumper):
    """Indents lists and repeats values in place of aliases, as ansible-lint and readers expect."""

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)

    def ignore_aliases(self, data: Any) -> bool:
        return True


Dumper.add_representer(tuple, lambda dumper, items: dumper.represent_sequence("tag:yaml.org,2002:seq", items, True))


def as_yaml(data: Any) -> str:
    return yaml.dump(data, Dumper=Dumper, sort_keys=False, width=WRAP_AFTER)


def documented(options: Iterable[Option], suboptions_key: str = "suboptions") -> dict[str, Any]:
    """Return options in the format of a module's documentation. A role's spec has another key for suboptions."""
    entries = {}
    for option in options:
        paragraphs = option.doc.splitlines()
        entry = {
            "description": paragraphs if len(paragraphs) > 1 else option.doc,
            "type": option.type,
            "elements": option.elements,
            "choices": option.choices or None,
            "default": tuple(option.default) if isinstance(option.default, list) else option.default,
            "aliases": option.aliases or None,
            "version_added": option.version_added,
            suboptions_key: documented(option.suboptions, suboptions_key) or None,
        }
        entries[option.name] = {key: value for key, value in entry.items() if value is not None}
    return entries


def module_documentation(module: str) -> str:
    groups = groups_of(module)
    fragments = [f"gpuops.fleet.{group.fragment}" for group in groups if group.fragment]
    own = documented(option for group in groups if not group.fragment for option in group.options)
    return as_yaml({"extends_documentation_fragment": fragments, **({"options": own} if own else {})})


def options_read_by(role: str) -> list[Option]:
    """Return the options whose variables a role reads."""
    if role == "node_maintenance":
        # The role names the node itself, and has defaults of its own.
        defaults = {"reason": "node maintenance", "restore_mig": True}
        of_drain = [option for option in options_of(module_names.DRAIN) if option.name not in ("nodes", "selector")]
        return [*MAINTENANCE_VARIABLES, *(replace(o, default=defaults.get(o.name, o.default)) for o in of_drain)]
    module = {"access": module_names.ACCESS, "report": module_names.INFO}.get(role, module_names.CONVERGE)
    return [*options_of(module_names.INFO), *options_of(module), *REPORT_VARIABLES]


def with_variable_names(option: Option) -> Option:
    """Return the option with documentation that refers to variables, where it referred to other options."""
    variables = {o.name: o.variable_names[0] for group in TABLE for o in group.options if o.variable_names}

    def reference(match: re.Match[str]) -> str:
        return f"C({PREFIX}{variables[match[1]]}{match[2]})" if match[1] in variables else f"C({match[1]}{match[2]})"

    doc = re.sub(r"\bO\((\w+)([^)]*)\)", reference, option.doc)
    return replace(option, doc=doc, suboptions=tuple(map(with_variable_names, option.suboptions)))


def role_variables(role: str) -> str:
    """Return the entry point `variables` of a role's argument spec.

    Ansible templates whatever `main` lists before the role starts, even if tags skip the role, and with no limit on
    size. Listing every variable there would fail plays that work, so the full list is an entry point that nothing runs.
    """
    variables = []
    for option in filter(lambda option: option.variable_names, options_read_by(role)):
        name, *others = (PREFIX + name for name in option.variable_names)
        variables.append(replace(with_variable_names(option), name=name, aliases=()))
        variables += [
            Option(other, option.type, f"Another name for C({name}).", elements=option.elements) for other in others
        ]
    entry_point = {
        "short_description": "Every variable that the role reads",
        "version_added": "1.1.0",
        "description": [
            "This entry point is documentation, and has no tasks.",
            "Each variable may also be text, as from an AWX survey. Times are seconds, or durations such as V(20m).",
        ],
        "options": documented(variables, "options"),
    }
    return as_yaml({"argument_specs": {"variables": entry_point}}).partition("\n")[2]


def pool_table() -> str:
    rows = ["| Option | Default | Meaning | Strictest |", "|---|---|---|---|"]
    for name, option in PER_POOL.items():
        default = default_of(name) if option.default is None else option.default
        values = default if isinstance(default, list) else [default]
        shown = "none" if default is None else ", ".join(f"`{str(value).lower()}`" for value in values)
        meaning = re.sub(r"\b[CEMOV]\(([^)]*)\)", r"`\1`", option.doc.splitlines()[0]).removesuffix(".")
        rows.append(f"| `{name}` | {shown} | {meaning} | {option.strictest.description} |")
    return "\n" + "\n".join(rows) + "\n\n"


def with_generated(text: str, generated: str, end: str | None = None) -> str:
    """Return the text with `generated` between the marker's line and `end`, or else the end of the text."""
    start = text.index("\n", text.index(MARKER)) + 1
    return text[:start] + generated + (text[text.index(end, start) :] if end else "")


def generated_files() -> Iterator[tuple[Path, str]]:
    """Yield each file that has a generated part, with the content that the file should have."""
    for group in filter(lambda group: group.fragment, TABLE):
        path = ROOT / f"plugins/doc_fragments/{group.fragment}.py"
        text = path.read_text() if path.exists() else NEW_FRAGMENT
        yield path, with_generated(text, as_yaml({"options": documented(group.options)}), END_OF_STRING)
    for module in module_names.MODULES:
        path = ROOT / f"plugins/modules/{module}.py"
        yield path, with_generated(path.read_text(), module_documentation(module), END_OF_STRING)
    for path in sorted(ROOT.glob("roles/*/meta/argument_specs.yml")):
        yield path, with_generated(path.read_text(), role_variables(path.parents[1].name))
    path = ROOT / "docs/fleet-file.md"
    yield path, with_generated(path.read_text(), pool_table(), END_OF_MARKDOWN)
    yield from generated_pages()


def main() -> None:
    for path, content in list(generated_files()):
        if not path.exists() or path.read_text() != content:
            path.write_text(content)
            print(f"wrote {path.relative_to(ROOT)}")


if __name__ == "__main__":
    main()
