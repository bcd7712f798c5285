"""Edits a YAML text so that it holds other data, and touches only the lines that have to change.

A round trip through a YAML library can keep comments, but rewrites every line in one style. So the parser is used only
to find where each value is. After each edit the text is parsed again, which also shows what the edit changed elsewhere
through an anchor.
"""

from __future__ import annotations

import json
import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any

from .documents import as_helm_input, dump, library, load_documents
from .errors import InputError

MOST_EDITS = 2000


@dataclass(frozen=True)
class _Alias:
    """The position of an alias in the text. PyYAML would return the anchor's node, with the anchor's position."""

    start_mark: Any
    end_mark: Any
    id = "alias"


def edited(text: str, documents: Sequence[Any]) -> str:
    """Return the text, edited so that it holds `documents`, which has an entry for each document, even an empty one."""
    is_crlf = "\r\n" in text and "\n" not in text.replace("\r\n", "")
    mark, body = ("\ufeff", text[1:]) if text.startswith("\ufeff") else ("", text)
    body = body.replace("\r\n", "\n") if is_crlf else body
    for _ in range(MOST_EDITS):
        current = load_documents(body, keep_empty=True) or [None]
        index = next((i for i, pair in enumerate(zip(current, documents)) if not is_same(*pair)), None)
        if index is None:
            return mark + (body.replace("\n", "\r\n") if is_crlf else body)
        body = _Editor(body).one_step(index, current[index], documents[index])
    raise InputError("cannot be edited in place; make the change by hand.")


def is_same(first: Any, second: Any) -> bool:
    """Return whether Helm stores both values alike.

    Unlike `==`, this tells 1 from true, and does not tell 2**53 from 2**53 + 1.
    """
    return _as_stored(first) == _as_stored(second)


def _as_stored(data: Any) -> str:
    """Return the data as JSON in which each number is a 64-bit float, as it is in Helm."""

    def number(text: str) -> float:
        return float(text) or 0.0  # without the sign of -0.0

    return json.dumps(json.loads(json.dumps(data), parse_int=number, parse_float=number), sort_keys=True)


class _Editor:
    """Makes one edit to a YAML text. Each editing method returns the whole new text."""

    def __init__(self, text: str) -> None:
        yaml = library()

        class Composer(yaml.SafeLoader):  # type: ignore[misc,name-defined]
            def compose_node(self, parent: Any, index: Any) -> Any:
                if self.check_event(yaml.AliasEvent):
                    event = self.get_event()
                    return _Alias(event.start_mark, event.end_mark)
                return super().compose_node(parent, index)

        self._is_json = text.lstrip().startswith('{"') or bool(re.match(r'\s*{\s+"', text))
        self._text = text
        # This parser, unlike the one that read the values, refuses tabs between tokens.
        self._roots = list(yaml.compose_all(text.replace("\t", " "), Composer))

    def one_step(self, index: int, old: Any, new: Any) -> str:
        """Return the text after one edit that brings the document at `index` closer to `new`."""
        root = self._roots[index] if self._roots else None
        if old is None or root is None:
            return self._insert_lines(self._end(root) if root else len(self._text), self._block(new, 0))
        return self._within(root, old, new) or self._splice(root.start_mark.index, self._end(root), self._inline(new))

    def _within(self, node: Any, old: Any, new: Any) -> str | None:
        """Return the text after one edit inside the node, or None if the whole node has to be replaced."""
        if node.id == "mapping" and isinstance(new, dict) and new and (old or self._is_json):
            return self._in_mapping(node, old, new)
        if node.id == "sequence" and isinstance(new, list) and old and new:
            return self._in_sequence(node, old, new)
        return None

    def _in_mapping(self, node: Any, old: dict[str, Any], new: dict[str, Any]) -> str | None:
        pairs = {key.value: (key, value) for key, value in node.value if key.id == "scalar"}
        name = next(n for n in {**new, **old} if n not in old or n not in new or not is_same(old[n], new[n]))
        if name in new and name in pairs:
            key, value = pairs[name]
            return self._within(value, old[name], new[name]) or self._replace(key, value, new[name], node.flow_style)
        if name in new:
            return self._append(node, {name: new[name]})
        start = pairs[name][0].start_mark if name in pairs and not node.flow_style else None
        if start is None or self._text[start.index - start.column : start.index].strip():
            return None
        return self._splice(start.index - start.column, self._line_end(self._end(pairs[name][1])) + 1, "")

    def _in_sequence(self, node: Any, old: list[Any], new: list[Any]) -> str | None:
        """Return the text after one edit inside a list, or None if the whole list has to be replaced.

        Items are inserted and deleted whole, so that each comment stays with its item.
        """
        opcodes = SequenceMatcher(None, list(map(_identity, old)), list(map(_identity, new)), False).get_opcodes()
        action, at, _, start, end = next((opcode for opcode in opcodes if opcode[0] != "equal"), ("", 0, 0, 0, 0))
        if action == "insert" and at == len(old):
            return self._append(node, new[start:end])
        if action in ("insert", "delete"):
            line = None if node.flow_style else self._line_of_item(node.value[at])
            if line is None:
                return None
            if action == "insert":
                return self._splice(line, line, self._block(new[start:end], self._column(node)))
            return self._splice(line, self._line_end(self._end(node.value[at])) + 1, "")
        item, before, after = next(each for each in zip(node.value, old, new) if not is_same(*each[1:]))
        return self._within(item, before, after) or self._splice(
            item.start_mark.index, self._end(item), self._inline(after)
        )

    def _line_of_item(self, item: Any) -> int | None:
        """Return the index at which a list item's line begins, including the comments above it.

        Return None if the item does not start on a line of its own.
        """
        start = item.start_mark.index - item.start_mark.column
        if not re.fullmatch(r" *- +", self._text[start : item.start_mark.index]):
            return None
        comments = re.search(r"(?:^ +#.*\n)*\Z", self._text[:start], re.M)
        return comments.start() if comments else int(start)

    def _append(self, node: Any, more: Any) -> str:
        last = _children(node)[-1] if node.value else None
        if node.flow_style:
            at = self._end(last) if last else node.end_mark.index - 1
            return self._splice(at, at, (", " if last else "") + self._inline(more)[1:-1])
        return self._insert_lines(self._end(last), self._block(more, self._column(node)))

    def _replace(self, key: Any, value: Any, new: Any, is_in_flow: bool) -> str:
        start, end = self._text.index(":", key.end_mark.index) + 1, self._end(value)
        anchor = re.match(r"\s*&\S+", self._text[start:end])
        start += anchor.end() if anchor else 0
        is_block = (isinstance(new, (dict, list)) and bool(new)) or (isinstance(new, str) and "\n" in new)
        if is_in_flow or not is_block or (getattr(value, "flow_style", False) and value.value):
            inline = self._inline(new, getattr(value, "style", None))
            if (
                value.id == "scalar"
                and value.start_mark.index < end
                and value.start_mark.line > key.end_mark.line
                and not anchor
            ):
                return self._splice(value.start_mark.index, end, inline)  # keep comments between the key and the value
            return self._splice(start, max(start, end), f" {inline}")
        # What follows the key on its own line, such as a comment, stays there.
        header, _, lines = self._block({"k": new}, key.start_mark.column).partition("\n")
        line_end = self._line_end(start)
        rest = self._text[end:line_end] if end <= line_end else re.sub(r"^\s*[|>]\S*", "", self._text[start:line_end])
        return self._splice(start, self._line_end(end), f"{header.partition(':')[2]}{rest}\n{lines.rstrip()}")

    def _inline(self, value: Any, quote: str | None = None) -> str:
        if self._is_json or (isinstance(value, str) and quote == '"') or "\\n" in json.dumps(value):
            return as_helm_input(value)
        style: dict[str, Any] = {"default_style": "'"} if isinstance(value, str) and quote == "'" else {}
        return dump([value], default_flow_style=True, sort_keys=False, **style).strip()[1:-1]

    def _block(self, value: Any, column: int) -> str:
        """Return the value as block YAML at this column, in the indentation style that the file already uses."""
        nested = [
            (inner.id, self._column(inner) - key.start_mark.column)
            for node in _walk(self._roots)
            if node.id == "mapping"
            for key, inner in node.value
            if inner.id in ("mapping", "sequence") and not inner.flow_style
        ]
        step = next((offset for kind, offset in nested if kind == "mapping"), 2)
        indents_lists = next((offset > 0 for kind, offset in nested if kind == "sequence"), True)
        return textwrap.indent(dump(value, indents_lists, indent=step, sort_keys=False), " " * column)

    def _column(self, node: Any) -> int:
        """Return the column of a block's keys or dashes. The node's own start mark may be that of its anchor."""
        first = _children(node)[0].start_mark
        if node.id == "mapping":
            return int(first.column)
        dash = self._text.rindex("-", 0, len(re.sub(r"(\s+#.*)*\s*$", "", self._text[: first.index])))
        return dash - self._text.rfind("\n", 0, dash) - 1

    def _end(self, node: Any) -> int:
        """Return the index at which the node's content ends.

        A block's own end mark is not used, because it lies after the comments and blank lines that follow the block.
        """
        if node.id in ("mapping", "sequence") and not node.flow_style:
            return self._end(_children(node)[-1])
        if getattr(node, "style", None) not in ("|", ">"):
            return int(node.end_mark.index)
        kept_blank_lines = max(len(node.value) - len(node.value.rstrip("\n")) - 1, 0)
        return len(self._text[: node.end_mark.index].rstrip()) + kept_blank_lines

    def _line_end(self, index: int) -> int:
        found = self._text.find("\n", index)
        return len(self._text) if found < 0 else found

    def _insert_lines(self, after: int, lines: str) -> str:
        at = self._line_end(after)
        if at == len(self._text) and self._text[-1:] in ("", "\n"):
            return self._text + lines
        return self._splice(at, at, "\n" + lines.rstrip("\n") + ("\n" if at == len(self._text) else ""))

    def _splice(self, start: int, end: int, text: str) -> str:
        return self._text[:start] + text + self._text[end:]


def _identity(item: Any) -> str:
    """Return what identifies a list item across edits: its `name`, or else its `key`, or else the whole item."""
    return json.dumps(item.get("name", item.get("key", item)) if isinstance(item, dict) else item, sort_keys=True)


def _children(node: Any) -> list[Any]:
    if node.id == "mapping":
        return [child for pair in node.value for child in pair]
    return list(node.value) if node.id == "sequence" else []


def _walk(nodes: Sequence[Any]) -> Iterator[Any]:
    for node in nodes:
        yield node
        yield from _walk(_children(node))
