"""The collection's bytecode is kept outside it, and never outlives its source."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
PROGRAM = """
import sys
from plugins.plugin_utils._bytecode import keep
sys.path.append(sys.argv[1])
import outer
keep("outer", sys.argv[2])
from outer.inner.leaf import VALUE
print(VALUE, sys.pycache_prefix)
"""


@pytest.fixture
def leaf(tmp_path):
    (tmp_path / "source/outer/inner").mkdir(parents=True)
    path = tmp_path / "source/outer/inner/leaf.py"
    path.write_text("VALUE = 1")
    return path


def imported(leaf, cache):
    command = [sys.executable, "-E", "-c", PROGRAM, leaf.parents[2], cache]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout.strip()


def test_bytecode_goes_to_the_folder_and_not_beside_the_source(leaf, tmp_path):
    assert imported(leaf, tmp_path / "cache") == "1 None"
    assert [path.relative_to(tmp_path).parts[0] for path in tmp_path.rglob("*.pyc")] == ["cache"]


def test_a_changed_source_is_compiled_again(leaf, tmp_path):
    imported(leaf, tmp_path / "cache")
    leaf.write_text("VALUE = 22")
    assert imported(leaf, tmp_path / "cache") == "22 None"


def test_a_folder_that_cannot_be_made_is_done_without(leaf):
    assert imported(leaf, leaf / "cache") == "1 None"
