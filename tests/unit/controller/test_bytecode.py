"""The collection's bytecode is kept outside it, and never outlives its source."""

import os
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
print(VALUE)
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
    assert imported(leaf, tmp_path / "cache") == "1"
    assert [path.relative_to(tmp_path).parts[0] for path in tmp_path.rglob("*.pyc")] == ["cache"]


def test_unchanged_source_is_not_compiled_again(leaf, tmp_path):
    imported(leaf, tmp_path / "cache")
    (entry,) = tmp_path.rglob("*.pyc")
    written = entry.stat().st_ino  # a new entry would replace the file
    assert (imported(leaf, tmp_path / "cache"), entry.stat().st_ino) == ("1", written)


def test_changed_source_is_compiled_again_although_its_size_and_time_are_the_same(leaf, tmp_path):
    for value in "12":
        leaf.write_text(f"VALUE = {value}")
        os.utime(leaf, (1, 1))
        assert imported(leaf, tmp_path / "cache") == value


def test_an_entry_that_was_cut_short_is_replaced(leaf, tmp_path):
    imported(leaf, tmp_path / "cache")
    (entry,) = tmp_path.rglob("*.pyc")
    whole = entry.stat().st_size
    os.truncate(entry, whole - 20)
    assert (imported(leaf, tmp_path / "cache"), entry.stat().st_size) == ("1", whole)


def test_a_folder_that_cannot_be_made_is_done_without(leaf):
    assert imported(leaf, leaf / "cache") == "1"
