"""The pure parts of a support bundle: its size, its names, its choice of nodes and what it hides."""

import gzip
import io
import random
import tarfile

import pytest

from plugins.module_utils._gpu.fleet import Fleet
from plugins.module_utils._operations.bundle.archive import Archive, member_name
from plugins.module_utils._operations.bundle.choice import in_turns, suspects
from plugins.module_utils._operations.bundle.redaction import LAST_APPLIED, Redactor, trimmed
from tests.unit.builders import NOW, gpu_node

SECRET = "s3cr3t-0123456789abcdef"


@pytest.mark.parametrize("seed", range(10))
def test_the_archive_keeps_to_its_size_and_says_what_it_lacks(seed):
    pick = random.Random(seed)
    size = pick.randint(64, 300) * 1024
    archive = Archive(size, NOW)
    for number in range(300):
        archive.add(member_name("é" * pick.randint(1, 300), f"{number}.log"), "ü" * pick.randint(0, 30000) + "end")
    packed = archive.finish(["Introduction"])
    assert len(gzip.decompress(packed)) <= size
    with tarfile.open(fileobj=io.BytesIO(packed)) as tar:
        *logs, readme = (tar.extractfile(each).read() for each in tar)
    assert all(log.endswith(b"end") for log in logs)
    assert f"{300 - len(logs)} files: left out".encode() in readme


@pytest.mark.parametrize("part", ["..", ".", "", "/etc", "a/../..", "..\\x", "-rf", "a\nb", "C:"])
def test_a_name_cannot_leave_its_folder(part):
    _, name, _ = member_name("nodes", part, "x").split("/")
    assert name.strip(".") == name != ""
    assert not set(name) & set("\\:\n")


@pytest.mark.parametrize(
    "line",
    [
        f"fetching https://me:{SECRET}@mirror/x",
        f"+ export NGC_API_KEY={SECRET}",
        f"header was Bearer {SECRET}",
        f"GET /blob?sv=1&sig={SECRET}&x=1",
        f'{{"password": "{SECRET}"}}',
        "-----BEGIN PRIVATE KEY-----\n2027-01-01T00:00:00Z s3cr3t0123456789abcdef\n-----END PRIVATE KEY-----",
        "login failed with s3cr3t-of-a-pod",
    ],
)
def test_a_log_loses_its_secrets_and_keeps_the_rest(line):
    redactor = Redactor([{"env": [{"name": "TOKEN", "value": "s3cr3t-of-a-pod"}, {"name": "AUTH", "value": "true"}]}])
    shown = redactor.log(f"Xid 79 is true\x1b\n{line}\nthe end")
    assert "s3cr3t" not in shown
    assert (shown.split("\n")[0], shown.split("\n")[-1]) == ("Xid 79 is true ", "the end")


def test_an_object_loses_its_earlier_copy_and_no_harmless_word():
    volume = {"name": "api", "projected": {"sources": [{"serviceAccountToken": {"path": "token"}}]}}
    raw = {
        "metadata": {"annotations": {LAST_APPLIED: SECRET, "note": "token expired"}, "managedFields": [{}]},
        "spec": {"volumes": [volume]},
        "status": {"images": [{"names": ["users/model"]}], "phase": "Running"},
    }
    assert Redactor([trimmed(raw)]).data(trimmed(raw)) == {
        "metadata": {"annotations": {"note": "token expired"}},
        "spec": {"volumes": [{"name": "api"}]},
        "status": {"phase": "Running"},
    }


def test_a_rare_kind_of_trouble_is_not_crowded_out():
    nodes = [gpu_node(name=f"down-{number}", ready=False) for number in range(100)]
    nodes += [
        gpu_node(name="sound"),
        gpu_node(name="short", offers={"nvidia.com/gpu": 1}, capacity={"nvidia.com/gpu": 2}),
    ]
    pods = {each.name: each.pods for each in nodes}
    fleet = Fleet({each.name: each.node for each in nodes}, NOW, operator=nodes[0].operator, pods=pods)
    ranked = in_turns(suspects(fleet, fleet.nodes))
    assert (ranked[:2], len(ranked)) == (["down-0", "short"], 101)
