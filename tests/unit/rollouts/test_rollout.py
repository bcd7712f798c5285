"""The engine's pure parts, and the formats that it stores."""

import pytest

from plugins.module_utils._common.codes import Code
from plugins.module_utils._common.outcome import Change
from plugins.module_utils._common.stored import UnreadableFormat
from plugins.module_utils._config.rollout_options import Allowance, RolloutOptions
from plugins.module_utils._gpu.fleet import Fleet
from plugins.module_utils._gpu.mig.applied import recorded_layout
from plugins.module_utils._gpu.mig.publishing import current_entries
from plugins.module_utils._gpu.placement.tainting import plan_present
from plugins.module_utils._kube.objects import parse_document
from plugins.module_utils._rollout.goals import DRIVER, Goal
from plugins.module_utils._rollout.model import Action, NodePlan, NodeView, Run
from plugins.module_utils._rollout.scheduling.budget import Usage
from plugins.module_utils._rollout.scheduling.candidate import Candidate
from plugins.module_utils._rollout.scheduling.failures import nodes_that_stop
from plugins.module_utils._rollout.scheduling.schedule import admit
from plugins.module_utils._rollout.stored.ledger import failures_in, rejections_in
from plugins.module_utils._rollout.stored.marks import Marks
from plugins.module_utils._rollout.stored.record import ANNOTATION, Phase, Record, record_of
from plugins.module_utils._rollout.stored.state import Failure, Rejection, SharedState
from tests.unit.builders import LONG_AGO, NOW, gpu_node, node


def test_a_dead_runs_node_holds_room_but_no_slot():
    record = Record(Phase.VERIFYING, "driver", "goal", "dead", LONG_AGO, was_cordoned=False, applied=True)
    orphan, waiting = node("orphan", annotations={ANNOTATION: record.as_text()}, unschedulable=True), gpu_node()
    usage = Usage.count(Fleet({"orphan": orphan, waiting.name: waiting.node}, NOW), SharedState())
    action = Action(Goal(DRIVER, "another"), Code.DRIVER_REPLACED, "", Change("", {}, {}), timeout=1)
    plan = NodePlan(waiting.name, waiting.node.uid, (action,))

    def admitted(max_unavailable):
        options = RolloutOptions(max_parallel=1, max_unavailable=Allowance(max_unavailable))
        return admit(Candidate(plan, NodeView(waiting, None, SharedState()), options), usage, Run("run", NOW))

    assert admitted(2) == plan
    assert admitted(1).result.code is Code.MAX_UNAVAILABLE
    assert "orphan (verifying)" in admitted(1).result.reason


def test_a_goal_is_stopped_by_the_nodes_on_which_any_revision_of_its_target_failed():
    goals = [("b", "driver 580 (r1)"), ("b", "driver 580 (r2)"), ("a", "driver 580 (r2)"), ("c", "driver 595 (r3)")]
    failures = [Failure(goal, name, "run", LONG_AGO, "a crash") for name, goal in goals]
    assert [nodes_that_stop(Goal(DRIVER, "580", "r4"), failures, most) for most in (1, 2)] == [["a", "b"], []]


def written(record):
    """Return the text that a patch stores for the record, under the annotation's released name."""
    return Marks().recording(node(), record)["metadata"]["annotations"]["gpuops.fleet/rollout"]


class TestFormat1StaysReadable:
    """Clusters hold these texts. Never edit them to make a test pass."""

    RECORD = (
        '{"format":1,"phase":"failed","work":"mig","goal":"g","run":"0a1b2c3d","since":"2026-12-25T00:00:00Z",'
        '"was_cordoned":true,"applied":true,"cause":"c"}'
    )

    def test_the_record(self):
        record = record_of(node(annotations={ANNOTATION: self.RECORD}))
        assert record == Record(Phase.FAILED, "mig", "g", "0a1b2c3d", "2026-12-25T00:00:00Z", True, True, "c")
        assert written(record) == self.RECORD

    def test_a_hold(self):
        text = self.RECORD.replace("failed", "held").replace("}", ',"holds":["a","b"],"attempts":2}')
        record = record_of(node(annotations={ANNOTATION: text}))
        assert (record.phase, record.holds, record.attempts) == (Phase.HELD, ("a", "b"), 2)
        assert written(record) == text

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
        "text", ["", "[]", '{"format":1}', RECORD.replace(":1,", ":9,"), RECORD.replace("failed", "new")]
    )
    def test_anything_else_is_not_guessed_at(self, text):
        with pytest.raises(UnreadableFormat):
            record_of(node(annotations={ANNOTATION: text}))
