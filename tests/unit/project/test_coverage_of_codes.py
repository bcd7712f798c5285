"""Every finding id and every reason code is named by some test. Users' playbooks depend on both."""

import ast
import re
from functools import cache
from pathlib import Path

from plugins.module_utils._common.codes import Code

ROOT = Path(__file__).parents[3]
SUITES = ("unit", "simulation", "integration", "release")
# An id alone, in a report's brackets, or after its severity. A word in a sentence does not count.
MENTION = re.compile(r"^([a-z-]+)$|\[([a-z-]+)\]|^(?:error|warning|info) ([a-z-]+)")


def nodes_of(path):
    return list(ast.walk(ast.parse(path.read_text())))


@cache
def finding_ids():
    """Return the first argument of each `Finding` and `Cause` that the collection makes."""
    ids, named, constants = set(), set(), {}
    for node in (node for path in (ROOT / "plugins").rglob("*.py") for node in nodes_of(path)):
        match node:
            case ast.Assign([ast.Name(name)], ast.Constant(str(text))) if name.isupper():
                constants[name] = text
            case ast.Call(ast.Name("Finding" | "Cause" | "_transient"), [ast.Constant(str(text)), *_]):
                ids.add(text)
            case ast.Call(ast.Name("Finding" | "Cause"), [ast.Name(name), *_]):
                named.add(name)
    return ids | {constants[name] for name in named & constants.keys()}


@cache
def named_by_tests():
    names = set()
    for path in (path for suite in SUITES for path in (ROOT / "tests" / suite).rglob("*.py")):
        for node in nodes_of(path):
            match node:
                case ast.Constant(str(text)):
                    names.update("".join(groups) for groups in MENTION.findall(text))
                case ast.Attribute(ast.Name("Code"), member) if member in Code.__members__:
                    names.add(Code[member].value)
    return names


def rows_of(page):
    return sorted(re.findall(r"^\| `([a-z-]+)` \|", (ROOT / "docs" / page).read_text(), re.M))


def test_the_ids_in_the_source_are_those_in_the_manual():
    assert sorted(finding_ids()) == rows_of("findings.md")


def test_the_codes_in_the_source_are_those_in_the_manual():
    assert sorted(["status", "code", "codes", "done", "reason", *(code.value for code in Code)]) == rows_of(
        "reasons.md"
    )


def test_every_finding_id_has_a_test():
    untested = finding_ids() - named_by_tests()
    assert not untested, " ".join(sorted(untested))


def test_every_reason_code_has_a_test():
    untested = {code.value for code in Code} - named_by_tests()
    assert not untested, " ".join(sorted(untested))
