"""The engine's pure parts, and the formats that it stores."""

from dataclasses import replace

import pytest
from plugins.module_utils._rollout.decisions import Task

from plugins.module_utils._common.outcome import Change
from plugins.module_utils._common.stored import UnreadableFormat
from plugins.module_utils._config.rollout_options import Allowance, RolloutOptions
from plugins.module_utils._gpu.mig.applied import recorded_layout
from plugins.module_utils._gpu.mig.publishing import current_entries
from plugins.module_utils._gpu.tainting import plan_present
from plugins.module_utils._kube.objects import parse_document
from plugins.module_utils._rollout.budget import Usage
from plugins.module_utils._rollout.ledger import Failure, Rejection, SharedState, failures_in, rejections_in
from plugins.module_utils._rollout.record import ANNOTATION, Phase, Record, record_of
from plugins.module_utils._rollout.work import Need
from tests.unit.builders import LONG_AGO, node

NEED = Need("goal", "", Change("", {}, {}), 1)


def recorded(target, phase, run="run"):
    patch = Record(phase, "driver", "goal", run, LONG_AGO, target.cordoned).as_patch()
    return replace(target, cordoned=True, annotations=patch["metadata"]["annotations"])


def test_an_orphan_holds_room_but_no_slot():
    nodes = {"orphan": recorded(node("orphan"), Phase.VERIFYING, run="dead"), "next": node("next")}
    usage = Usage.count(nodes, SharedState())
    assert usage.refusal(Task(nodes["next"], RolloutOptions(max_unavailable=Allowance(2)), NEED), "run", ()) is None
    assert "orphan (verifying)" in usage.refusal(Task(nodes["next"], RolloutOptions(), NEED), "run", ()).reason


class TestFormat1StaysReadable:
    """Clusters hold these texts. Never edit them to make a test pass."""

    RECORD = (
        '{"format":1,"phase":"failed","work":"mig","goal":"g","run":"0a1b2c3d","since":"2026-12-25T00:00:00Z",'
        '"was_cordoned":true,"applied":true,"cause":"c"}'
    )

    def test_the_record(self):
        record = record_of(node(annotations={ANNOTATION: self.RECORD}))
        assert record == Record(Phase.FAILED, "mig", "g", "0a1b2c3d", "2026-12-25T00:00:00Z", True, True, "c")
        assert record.as_patch()["metadata"]["annotations"] == {"gpuops.fleet/rollout": self.RECORD}

    def test_a_hold(self):
        text = self.RECORD.replace("failed", "held").replace("}", ',"holds":["a","b"],"attempts":2}')
        record = record_of(node(annotations={ANNOTATION: text}))
        assert (record.phase, record.holds, record.attempts) == (Phase.HELD, ("a", "b"), 2)
        assert record.as_patch()["metadata"]["annotations"] == {"gpuops.fleet/rollout": text}

    def test_the_failures(self):
        text = '{"format":1,"failures":[{"goal":"g","node":"n","run":"r","since":"s","cause":"c"}]}'
        ledger = parse_document({"metadata": {"name": "failures"}, "data": {"failures.json": text}})
        assert failures_in(ledger) == [Failure("g", "n", "r", "s", "c")]

    def test_the_mig_layout_and_the_current_entries(self):
        note = {"gpuops.fleet/mig": '{"format":1,"config":"a","gpus":["whole","3g.40gb=2"]}'}
        assert recorded_layout(node(labels={"nvidia.com/mig.config": "a"}, annotations=note)) == ["whole", "3g.40gb=2"]
        assert current_entries({"gpuops-fleet.json": '{"format":1,"current":{"a":"a-5f2c19ab"}}'}) == {
            "a": "a-5f2c19ab"
        }

    def test_the_rejected_drivers(self):
        text = '{"format":1,"rejected":[{"version":"v","node":"n","since":"s","cause":"c"}]}'
        ledger = parse_document({"metadata": {"name": "failures"}, "data": {"rejected.json": text}})
        assert rejections_in(ledger) == [Rejection("v", "n", "s", "c")]

    def test_the_taints(self):
        note = {"gpuops.fleet/taints": '{"format":1,"taints":["a:NoSchedule"]}'}
        assert (
            plan_present(node(annotations=note, taints=[{"key": "a", "effect": "NoSchedule"}]), [], True).taints == []
        )

    @pytest.mark.parametrize(
        "text", ["", "[]", '{"format":1}', RECORD.replace(":1,", ":2,"), RECORD.replace("failed", "new")]
    )
    def test_anything_else_is_not_guessed_at(self, text):
        with pytest.raises(UnreadableFormat):
            record_of(node(annotations={ANNOTATION: text}))
