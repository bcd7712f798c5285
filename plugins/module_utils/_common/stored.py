"""Writes and reads the versioned JSON documents that we store in a cluster, and checks their shape when reading."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from typing import Any, Callable, Union

from .errors import FleetError
from .outcome import Finding, Severity
from .text import shortened
from .times import parse_timestamp

NAMESPACE = "gpuops-fleet"
# Whoever may create a pod in a namespace may use its ServiceAccounts, so our pods are kept apart from the accounts.
TEST_NAMESPACE, REBOOT_NAMESPACE = NAMESPACE + "-tests", NAMESPACE + "-reboots"
PREFIX = "gpuops.fleet/"
RUN_LABEL = PREFIX + "run"  # on a test or reboot pod: the run that launched it
PAUSED = PREFIX + "paused"
MANAGED = PREFIX + "managed"
ROLLOUT = PREFIX + "rollout"
HELD_TAINT = PREFIX + "held"
FORMAT = 1
ROLLOUT_FORMAT = 2  # the newest; a record is written in format 1 whenever that can say everything


@dataclass(frozen=True)
class Place:
    """Where a document is stored, and what a person can do if it is unreadable."""

    subject: str  # a node's name, or another object's kind and name
    description: str
    remedy: str

    @classmethod
    def on_node(cls, name: str, annotation: str) -> Place:
        removal = f"kubectl annotate node {name} {annotation}-"
        remedy = f"Correct it with `kubectl edit node {name}`, or remove it with `{removal}`."
        return cls(name, f"The annotation {annotation} of node {name}", remedy)

    @classmethod
    def in_config_map(cls, namespace: str, name: str, key: str, may_be_removed: bool) -> Place:
        target, subject = f"configmap {name} -n {namespace}", f"ConfigMap {namespace}/{name}"
        removal = f", or remove it with `kubectl patch {target} -p '{json.dumps({'data': {key: None}})}'`"
        remedy = f"Correct it with `kubectl edit {target}`{removal if may_be_removed else ''}."
        return cls(subject, f"The key {key} of the {subject}", remedy)


class UnreadableFormat(FleetError):
    """A stored document is corrupt or has a newer format, so this version must not use or change it."""

    def __init__(self, place: Place, problem: str, remedy: str | None = None) -> None:
        self.subject, self.remedy = place.subject, remedy or place.remedy
        self.message = f"{place.description} {problem}."
        super().__init__(f"{self.message} {self.remedy}")

    def as_warning(self) -> Finding:
        return Finding("state-unreadable", Severity.WARNING, self.subject, self.message, self.remedy)


@contextmanager
def collecting(unreadable: list[UnreadableFormat]) -> Iterator[None]:
    """Add an UnreadableFormat from the `with` block to the list, for a caller that reports it and continues."""
    try:
        yield
    except UnreadableFormat as error:
        unreadable.append(error)


@dataclass(frozen=True)
class Scalar:
    """The shape of a single value: a test, and its description for error messages."""

    description: str
    accepts: Callable[[Any], bool]


# The expected structure of a document. A list holds the shape of every item. A mapping holds the shape of each field: a
# name that ends in `?` is optional, and `*` stands for every name. Fields that a mapping does not name are ignored, so
# that a later release can add fields.
Shape = Union[Scalar, list["Shape"], dict[str, "Shape"]]


def _is_time(value: Any) -> bool:
    try:
        parse_timestamp(value)
    except (AttributeError, OverflowError, ValueError):
        return False
    return True


TEXT = Scalar("a string", lambda value: isinstance(value, str))
TEXT_OR_NULL = Scalar("a string or null", lambda value: value is None or isinstance(value, str))
BOOLEAN = Scalar("true or false", lambda value: isinstance(value, bool))
COUNT = Scalar("a whole number, 0 or more", lambda value: type(value) is int and value >= 0)
TIME = Scalar("a time such as 2027-01-31T06:00:00Z", _is_time)


def one_of(*choices: str) -> Scalar:
    return Scalar(f"one of {', '.join(choices)}", lambda value: value in choices)


def pack(content: dict[str, Any], version: int = FORMAT) -> str:
    """Return the content as compact JSON, with the format version added."""
    return json.dumps({"format": version, **content}, separators=(",", ":"))


def unpack(text: str, place: Place, shape: dict[str, Shape], newest: int = FORMAT) -> dict[str, Any]:
    """Parse a stored document and return its content without the format version.

    Raises UnreadableFormat unless the document has the given shape, so that nothing is guessed.
    """
    try:
        content: dict[str, Any] = json.loads(text)
    except (ValueError, RecursionError):
        raise UnreadableFormat(place, "was edited by hand: it is not JSON") from None
    require_shape(content, place, {"format": Scalar(str(FORMAT), lambda value: type(value) is int and value >= FORMAT)})
    if (written := content.pop("format")) > newest:
        raise UnreadableFormat(place, f"has format {written}, of a newer gpuops.fleet", "Upgrade the collection.")
    require_shape(content, place, shape)
    return content


def known_fields(kind: type, content: dict[str, Any]) -> dict[str, Any]:
    """Return the entries of a document for which the dataclass `kind` has fields."""
    return {field.name: content[field.name] for field in fields(kind) if field.name in content}


def require_shape(content: Any, place: Place, shape: Shape) -> None:
    if misfit := next(_shape_errors(content, shape, ""), None):
        raise UnreadableFormat(place, f"was edited by hand: {misfit}")


def _shape_errors(value: Any, shape: Shape, path: str) -> Iterator[str]:
    """Yield a description of each place where the value does not have the shape."""
    if isinstance(shape, dict) and isinstance(value, dict):
        for key, inner in shape.items():
            for name in value if key == "*" else [key.removesuffix("?")]:
                field = f"{path}.{name}" if path else name
                if name in value:
                    yield from _shape_errors(value[name], inner, field)
                elif not key.endswith("?"):
                    yield f"{field} is missing"
    elif isinstance(shape, list) and isinstance(value, list):
        for index, item in enumerate(value):
            yield from _shape_errors(item, shape[0], f"{path}[{index}]")
    elif not (isinstance(shape, Scalar) and shape.accepts(value)):
        yield f"{path or 'it'} must be {_described(shape)}, not {_described(value)}"


def _described(item: Any) -> str:
    """Return a short description of a shape or a value."""
    if isinstance(item, (list, dict)):
        return "a list" if isinstance(item, list) else "an object"
    return item.description if isinstance(item, Scalar) else shortened(json.dumps(item), 40)
