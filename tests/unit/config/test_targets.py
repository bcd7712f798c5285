"""What a selection or a pool is told when it finds no node."""

import pytest

from plugins.module_utils._config.targets import Targets
from tests.unit.builders import node

NODES = {"a": node("a", labels={"team": "ml"})}


@pytest.mark.parametrize(
    ("declared", "expected"),
    [
        ({"selector": "team=ml"}, []),
        ({"selector": "team=web"}, [("no-nodes-selected", "warning", "selector")]),
        ({"pools": [{"name": "p", "nodes": ["a"]}]}, []),
        ({"pools": [{"name": "p", "nodes": ["a", "b"]}]}, [("node-not-found", "warning", "pool p")]),
        ({"pools": [{"name": "p", "selector": "team=web"}]}, [("pool-empty", "info", "pool p")]),
    ],
)
def test_a_gap_in_the_declaration_is_named_and_is_no_error(declared, expected):
    gaps = Targets.parse(declared).gaps(NODES)
    assert [(found.id, found.severity, found.subject) for found in gaps] == expected
