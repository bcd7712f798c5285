"""Reading and writing YAML."""

from __future__ import annotations

from typing import Any

from .errors import FleetError, InputError


def _yaml() -> Any:
    try:
        import yaml
    except ImportError:
        raise FleetError("The Python library PyYAML is missing; install it with `pip install PyYAML`.") from None
    return yaml


def load_documents(text: str | bytes) -> list[Any]:
    """The documents that are not empty. Bytes may be UTF-8 or UTF-16, with a byte-order mark."""
    yaml = _yaml()

    class Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
        """Leaves dates as text, as Helm and Kubernetes do."""

    Loader.add_constructor("tag:yaml.org,2002:timestamp", Loader.construct_yaml_str)
    try:
        return [document for document in yaml.load_all(text, Loader) if document is not None]
    except yaml.YAMLError as error:
        # The parser's own text quotes the line, which may hold a secret.
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        raise InputError(f"not valid YAML{where} ({getattr(error, 'problem', 'unreadable text')}).") from None


def load_mapping(text: str | bytes) -> dict[str, Any]:
    documents = load_documents(text) or [{}]
    if len(documents) > 1:
        raise InputError(f"holds {len(documents)} YAML documents; give one.")
    if not isinstance(documents[0], dict):
        raise InputError("must be a YAML mapping.")
    return documents[0]


def dump(data: Any) -> str:
    yaml = _yaml()

    class Dumper(yaml.SafeDumper):  # type: ignore[misc,name-defined]
        """Writes text of several lines as a block, and no anchors, so that a diff can be read."""

        def represent_text(self, text: str) -> Any:
            return self.represent_scalar("tag:yaml.org,2002:str", text, style="|" if "\n" in text else None)

        def ignore_aliases(self, data: Any) -> bool:
            return True

    Dumper.add_representer(str, Dumper.represent_text)
    return str(yaml.dump(data, Dumper=Dumper, default_flow_style=False, width=1000, allow_unicode=True))
