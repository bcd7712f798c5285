"""Stored documents: what we write opens again, and an edit by hand gives a message that says how to mend it."""

import copy
import json
import random
from dataclasses import asdict, replace

import pytest

from plugins.module_utils._common.stored import TIME, UnreadableFormat, pack
from plugins.module_utils._common.times import parse_timestamp
from plugins.module_utils._gpu.drivers.upgrades import nodes_blocking_upgrades
from plugins.module_utils._gpu.fleet import Fleet
from plugins.module_utils._gpu.health.history import Fault, read_faults
from plugins.module_utils._gpu.health.signs import Remedy
from plugins.module_utils._gpu.mig import applied
from plugins.module_utils._gpu.mig.sources import published_entries, stock_definition
from plugins.module_utils._gpu.placement.tainting import recorded_taints
from plugins.module_utils._gpu.supply.counts import gpus_before, gpus_now
from plugins.module_utils._kube.objects import parse_document
from plugins.module_utils._rollout.stored.ledger import failures_in, progress_in, rejections_in
from plugins.module_utils._rollout.stored.progress import Progress
from plugins.module_utils._rollout.stored.record import Phase, Record, record_of
from plugins.module_utils._rollout.stored.state import Failure, Rejection
from tests.unit.builders import H100, LONG_AGO, NOW, gpu_node, node

RECORD = Record(Phase.FAILED, "mig", "goal", "run", LONG_AGO, True, True, "cause", ("a", "b"), 2, 8, ("other", "goal"))
FAILURE = Failure("g", "n", "r", LONG_AGO, "c", "mig", drains=1, code="drain-failed")
REJECTION = Rejection("v", "n", LONG_AGO, "c")
FAULT = Fault(LONG_AGO, "Xid 79", Remedy.REBOOT, "a boot ID")
NOTE = {"config": "a", "gpus": ["whole", "3g.40gb=2"], "strategy": "mixed", "kinds": ["nvidia.com/gpu"]}
ANY_JSON = [None, True, False, 0, 7, -1, 1.5, 1e999, "", "false", "7", [], ["x"], [None], [[]], {}, {"a": 1}]


def on_node(annotation, read):
    return lambda text: read(node("gpu-1", annotations={f"gpuops.fleet/{annotation}": text}))


def in_ledger(key, read):
    return lambda text: read(parse_document({"metadata": {"name": "failures"}, "data": {key: text}}))


def in_mig_configs(text):
    named = {"migManager": {"config": {"name": "mine"}}}
    return published_entries(gpu_node(spec=named, files={"mine": {"gpuops-fleet.json": text}}).operator)


NODE, LEDGER = "kubectl edit node gpu-1", "kubectl edit configmap failures -n gpuops-fleet"
# The content, its reader, what that gives, the fields that may be absent, and the command that mends it.
DOCUMENTS = {
    "rollout": (
        asdict(RECORD),
        on_node("rollout", record_of),
        RECORD,
        {"holds", "attempts", "gpus", "goals", "reserved_for"}
        | {"batch", "rack", "jobs", "counts_idle_gpus", "boot_id", "failed_test"},
        NODE,
    ),
    "taints": ({"taints": ["a:NoSchedule"]}, on_node("taints", recorded_taints), ["a:NoSchedule"], set(), NODE),
    "faults": ({"faults": [asdict(FAULT)]}, on_node("faults", read_faults), [FAULT], set(), NODE),
    "mig": (NOTE, on_node("mig", applied.read_layout_annotation), NOTE, {"strategy", "kinds"}, NODE),
    "failures.json": (
        {"failures": [asdict(FAILURE)] * 2},
        in_ledger("failures.json", failures_in),
        [FAILURE] * 2,
        {"work", "drains", "code"},
        LEDGER,
    ),
    "rejected.json": (
        {"rejected": [asdict(REJECTION)]},
        in_ledger("rejected.json", lambda ledger: rejections_in(ledger, since=TIME)),
        [REJECTION],
        set(),
        LEDGER,
    ),
    "progress.json": (
        {"goals": [{"goal": "g", "verified": {"n": LONG_AGO}, "cohorts": ["c"], "evicted": {"j": LONG_AGO}}]},
        in_ledger("progress.json", progress_in),
        [Progress("g", {"n": parse_timestamp(LONG_AGO)}, ("c",), {"j": parse_timestamp(LONG_AGO)})],
        {"n", "j"},
        LEDGER,
    ),
    "gpuops-fleet.json": (
        {"current": {"a": "a-5f2c19ab"}},
        in_mig_configs,
        {"a": "a-5f2c19ab"},
        {"a"},
        "kubectl edit configmap mine -n gpu-operator",
    ),
}


def places_in(data, path=""):
    """Each value's container, its key there, and its path."""
    for key in data if isinstance(data, dict) else range(len(data)) if isinstance(data, list) else ():
        inner = f"{path}[{key}]" if isinstance(data, list) else f"{path}.{key}".lstrip(".")
        yield data, key, inner
        yield from places_in(data[key], inner)


def refusal(read, text):
    try:
        read(text)
    except UnreadableFormat as error:
        return str(error)
    return ""


@pytest.mark.parametrize("name", DOCUMENTS)
class TestEveryDocument:
    def test_it_opens_whole_also_with_a_field_of_a_later_release(self, name):
        content, read, expected, *_ = DOCUMENTS[name]
        assert read(pack(content)) == expected
        assert refusal(read, pack({**content, "later": [1]})) == ""

    def test_a_value_of_another_type_in_any_field_is_refused_with_its_place_and_a_command(self, name):
        content, read, _, _, command = DOCUMENTS[name]
        document = json.loads(pack(content))
        for container, key, path in list(places_in(document)):
            original = container[key]
            for value in (value for value in ANY_JSON if type(value) is not type(original)):
                container[key] = value
                message = refusal(read, json.dumps(document))
                if (path, value) != ("strategy", None):  # which a node without that label is given
                    assert all(part in message for part in (name, f"edited by hand: {path} must be", command)), path
            container[key] = original

    def test_only_an_optional_field_may_be_missing(self, name):
        content, read, _, optional, _ = DOCUMENTS[name]
        document = json.loads(pack(content))
        for container, key, path in [place for place in places_in(document) if isinstance(place[0], dict)]:
            original = container.pop(key)
            message = refusal(read, json.dumps(document))
            assert message == "" if key in optional else f"{path} is missing" in message
            container[key] = original

    def test_random_edits_open_or_give_the_message(self, name):
        content, read, *_ = DOCUMENTS[name]
        chance, messages = random.Random(name), []
        for _ in range(300):
            document = json.loads(pack(content))
            for container, key, _ in chance.choices(list(places_in(document)), k=chance.randint(1, 2)):
                container[key] = copy.deepcopy(chance.choice(ANY_JSON))
            text = json.dumps(document)
            slip = chance.randrange(len(text) * 3)  # one time in three, a character is lost too
            messages.append(refusal(read, text[:slip] + text[slip + 1 :]))
        assert "" in messages
        assert all(name in message for message in messages if message)

    @pytest.mark.parametrize("text", ["x", "null", "[]", '[["format",1]]', "[" * 100_000], ids=lambda text: text[:14])
    def test_what_is_no_json_object_is_refused(self, name, text):
        assert "edited by hand: it " in refusal(DOCUMENTS[name][1], text)

    def test_a_newer_format_calls_for_an_upgrade_and_no_edit(self, name):
        assert refusal(DOCUMENTS[name][1], '{"format":9}').endswith("newer gpuops.fleet. Upgrade the collection.")


@pytest.mark.parametrize(
    "edit", [{"phase": "new"}, {"since": "yesterday"}, {"since": "0000-01-01T00:00:00Z"}, {"gpus": -1}, {"format": 0}]
)
def test_a_value_of_the_right_type_can_be_wrong_too(edit):
    (field,) = edit
    assert f"{field} must be" in refusal(on_node("rollout", record_of), pack({**asdict(RECORD), **edit}))


def test_the_note_that_is_written_on_a_node_with_no_strategy_label_opens():
    note = applied.layout_annotation(gpu_node(), stock_definition(None, "all-disabled"))
    assert applied.read_layout_annotation(node(annotations=note))["gpus"] == ["whole", "whole"]


@pytest.mark.parametrize("value", [None, 1e999, "8", [8]], ids=repr)
def test_a_count_of_gpus_that_cannot_be_read_is_unknown(value):
    labels = {"nvidia.com/gpu.product": f"{H100}-MIG-1g.10gb", "nvidia.com/mig.config": "a"}
    notes = {"gpuops.fleet/rollout": pack({"gpus": value}), "gpuops.fleet/mig": pack({**NOTE, "gpus": value})}
    edited = node(labels=labels, annotations=notes)
    assert (gpus_before(edited), gpus_now(edited)) == (0, 0)


@pytest.mark.parametrize(
    ("limit", "expected"),
    [
        ("a quarter", {"maxUnavailable": "'a quarter' is neither a number nor a percentage"}),
        (0, {"maxUnavailable": "'0' lets no node start"}),
        ("0%", {"maxUnavailable": "'0%' lets no node start"}),
        (1, {}),
        ("1%", {}),
    ],
)
def test_a_mistyped_or_zero_limit_of_the_upgrade_controller_is_named_as_what_holds_it_up(limit, expected):
    waiting = gpu_node(
        labels={"nvidia.com/gpu-driver-upgrade-state": "upgrade-required"},
        spec={"driver": {"upgradePolicy": {"maxUnavailable": limit}}},
    )
    holders = nodes_blocking_upgrades(Fleet({"n": waiting.node}, NOW, operator=waiting.operator), {})
    assert holders == expected


@pytest.mark.parametrize(
    ("fields", "expected"),
    [({}, 1), ({"phase": Phase.RESERVED, "jobs": ("Job a/b",)}, 2), ({"batch": "Job a/b"}, 2), ({"rack": "a=b"}, 2)],
)
def test_a_record_has_format_2_only_where_release_1_0_must_leave_its_node_alone(fields, expected):
    record = replace(RECORD, **fields)
    assert json.loads(record.as_text())["format"] == expected
    assert on_node("rollout", record_of)(record.as_text()) == record
