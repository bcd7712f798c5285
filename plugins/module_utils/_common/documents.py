"""Reading and writing YAML as Helm and Kubernetes read it."""

from __future__ import annotations

import codecs
import json
import re
from functools import cache
from typing import Any

from .errors import FleetError, InputError
from .sizes import Size, require_small

TAG = "tag:yaml.org,2002:"
DIGITS = r"[0-9][0-9_]*"
# Where Go's YAML differs from Python's: `y` is true and `1e3` a number, while `1:30` and dates are text.
SCALARS = {
    "bool": "[yYnN]|[Yy]es|YES|[Nn]o|NO|[Tt]rue|TRUE|[Ff]alse|FALSE|[Oo]n|ON|[Oo]ff|OFF",
    "int": r"[-+]?(0b[01_]+|0o?[0-7_]+|0x[0-9a-fA-F_]+|0|[1-9][0-9_]*)",
    "float": rf"[-+]?(\.[0-9]+|{DIGITS}(\.[0-9_]*)?)([eE][-+]?[0-9]+)?",
    "null": "~|[Nn]ull|NULL|",
    "merge": "<<",
}
# JSON allows these characters unescaped. Helm reads JSON as YAML, which treats them as line ends or rejects them.
NEEDS_ESCAPE = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
JINJA = re.compile(r"\{[{%#]|^#jinja2:")
ODD_SPACE = "[\xa0\u2007\u202f\u3000]"  # common in text copied from a web page; to YAML these are letters
# Patterns for lines that YAML rejects, each with its cause, which the parser's own message would not make clear.
CAUSES = {
    r"\{\{": "The line holds a Go or Jinja template, which we do not render; give the rendered file.",
    r"^\s*```": "The line is a Markdown code fence; remove it.",
    r"^(<{7}|={7}|>{7})": "The line is a marker of a merge conflict; resolve the conflict.",
    r"^[ -]*\t": "The line is indented with a tab; use spaces.",
    ODD_SPACE: "The line holds a no-break or wide space; use plain spaces.",
}


def library() -> Any:
    """Import and return PyYAML, or raise an error that says how to install it."""
    try:
        import yaml
    except ImportError:
        raise FleetError("The Python library PyYAML is missing; install it with `pip install PyYAML`.") from None
    return yaml


@cache
def _loader() -> Any:
    yaml = library()

    class Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
        yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012
        bool_values = {**yaml.SafeLoader.bool_values, "y": True, "n": False}  # noqa: RUF012

        def construct_mapping(self, node: Any, deep: bool = False) -> dict[str, Any]:
            """Build a mapping whose keys are all strings, as in JSON."""
            self.flatten_mapping(node)
            for key, _ in node.value:
                key.tag = TAG + "str" if isinstance(key, yaml.ScalarNode) else key.tag
            return dict(super().construct_mapping(node, deep))

    for kind, pattern in SCALARS.items():
        Loader.add_implicit_resolver(TAG + kind, re.compile(f"(?:{pattern})$"), None)
    Loader.add_constructor(TAG + "timestamp", Loader.construct_yaml_str)
    for kind in ("binary", "set", "omap", "pairs"):  # JSON has none of these
        Loader.add_constructor(TAG + kind, Loader.construct_undefined)
    return Loader


def encoding_of(content: bytes) -> str:
    """Return the content's encoding, as a codec that keeps a byte-order mark so that the mark is written back."""
    marks = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
    return marks.get(content[:2], "utf-8")


def decode(content: bytes) -> str:
    try:
        return content.decode(encoding_of(content))
    except UnicodeDecodeError as error:
        line = content[: error.start].count(b"\n") + 1
        raise InputError(f"line {line} is not UTF-8; save the file in that encoding.") from None


def load_documents(text: str | bytes, keep_empty: bool = False) -> list[Any]:
    """Parse all YAML documents in the text. Raises InputError if the text is invalid or too large."""
    yaml = library()
    require_small(len(text))
    text = decode(text) if isinstance(text, bytes) else str(text)
    try:
        _require_bounded(yaml.parse(text, _loader()))
        _require_plain_spaces(text)
        return [document for document in yaml.load_all(text, _loader()) if keep_empty or document is not None]
    except (yaml.YAMLError, ValueError, LookupError) as error:  # the last two for a value that does not fit its tag
        raise InputError(_described(error, text)) from None


def _described(error: Exception, text: str) -> str:
    """Return where and why the text is not valid YAML.

    The parser's own message is not used, because it quotes the line, which may hold a secret.
    """
    problem = getattr(error, "problem", None) or getattr(error, "reason", "a value cannot be read as its type")
    if "tag" in problem or "alias" in problem:  # these quote a value that starts with ! or *
        problem = "unknown tag or alias; put a value that starts with ! or * in quotes"
    marks = [mark.line for name in ("problem_mark", "context_mark") if (mark := getattr(error, name, None))]
    lines = text.removeprefix("\ufeff").splitlines()
    suspects = [*marks, *(line - 1 for line in marks)]  # the parser often stops one line after the mistake
    for number in (number for number in suspects if 0 <= number < len(lines)):
        for pattern, cause in CAUSES.items():
            if re.search(pattern, lines[number]):
                return f"not valid YAML at line {number + 1}. {cause}"
    return f"not valid YAML{f' at line {marks[0] + 1}' if marks else ''} ({problem})."


def _require_plain_spaces(text: str) -> None:
    """Reject a no-break space in an indentation or after a key. Such text may be valid YAML with another meaning."""
    yaml, start = library(), re.compile(rf"[ -]*(?![ -])([\w./-]+:)?{ODD_SPACE}")
    suspects = {number for number, line in enumerate(text.removeprefix("\ufeff").splitlines()) if start.match(line)}
    for event in yaml.parse(text, _loader()) if suspects else ():
        is_plain = isinstance(event, yaml.ScalarEvent) and not event.style
        if is_plain and (lines := suspects.intersection(range(event.start_mark.line, event.end_mark.line + 1))):
            raise InputError(f"not valid YAML at line {min(lines) + 1}. {CAUSES[ODD_SPACE]}")


def _require_bounded(events: Any) -> None:
    """Raise InputError if the parser's events would expand to more data than the limits allow.

    This runs before any data is built, because a few aliases can expand to billions of values, or refer to themselves.
    """
    yaml = library()
    anchored: dict[str, tuple[Size, int]] = {}  # the size and nesting height of each anchor's value
    opened: list[list[Any]] = []  # for each open collection: its anchor, the total at its start, and its deepest level
    total = Size()
    for event in events:
        size, height = Size(), 0
        if isinstance(event, yaml.ScalarEvent):
            anchored[event.anchor] = (size := Size(1, len(event.value)), 0)
        elif isinstance(event, yaml.AliasEvent):
            size, height = anchored.get(event.anchor, (size, 0))
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append([event.anchor, total, 0])
            size, anchored[event.anchor] = Size(1), (Size(float("inf")), 0)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start, deepest = opened.pop()
            anchored[anchor] = (total - start, height := deepest - len(opened))
        else:
            size = Size(1)  # the start or end of a document
        total += size
        if opened:
            opened[-1][2] = max(opened[-1][2], len(opened) + height)
        if limit := total.limit_passed(len(opened) + height):
            raise InputError(f"at line {event.start_mark.line + 1} it passes the limit of {limit}.")


def load_mapping(text: str | bytes) -> dict[str, Any]:
    documents = load_documents(text) or [{}]
    if len(documents) > 1:
        raise InputError(f"holds {len(documents)} YAML documents; give one.")
    if not isinstance(documents[0], dict):
        raise InputError("must be a YAML mapping.")
    return documents[0]


def as_helm_input(values: Any) -> str:
    """Return the values as one line of JSON that Helm, and any other YAML parser, reads as exactly these values."""
    try:
        text = json.dumps(values, ensure_ascii=False, allow_nan=False).encode().decode()
    except ValueError:
        raise InputError("The values hold infinity, NaN or invalid Unicode, which Helm cannot store.") from None
    return NEEDS_ESCAPE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def dump(data: Any, indents_lists: bool = False, for_ansible: bool = False, **style: Any) -> str:
    """Return the data as YAML. `for_ansible` tags as `!unsafe` each text that Ansible would take for a template."""
    yaml = library()

    class Dumper(yaml.SafeDumper):  # type: ignore[misc,name-defined]
        """Writes multi-line text as a block scalar, and writes no anchors, so that diffs are readable."""

        def represent_text(self, text: str) -> Any:
            looks_typed = any(re.fullmatch(pattern, text) for pattern in SCALARS.values())
            style = '"' if NEEDS_ESCAPE.search(text) else "|" if "\n" in text else "'" if looks_typed else None
            if for_ansible and style == "|" and (text.endswith("\n\n") or text.isspace()):
                style = '"'  # as a block, it would take in any blank line that is written after it
            is_template = for_ansible and JINJA.search(text)
            return self.represent_scalar("!unsafe" if is_template else TAG + "str", text, style=style)

        def ignore_aliases(self, data: Any) -> bool:
            return True

        def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
            super().increase_indent(flow, indentless and not indents_lists)

    Dumper.add_representer(str, Dumper.represent_text)
    options = {"default_flow_style": False, "width": 1000, "allow_unicode": True, **style}
    return str(yaml.dump(data, Dumper=Dumper, **options))
