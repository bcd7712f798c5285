"""The engine's pure parts, and the formats that it stores."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from plugins.module_utils._common.outcome import Change
from plugins.module_utils._common.stored import UnreadableFormat
from plugins.module_utils._gpu.tainting import plan_present
from plugins.module_utils._kube.objects import parse_document
from plugins.module_utils._rollout.budget import Usage
from plugins.module_utils._rollout.drain import plan_drain
from plugins.module_utils._rollout.options import Allowance, DrainOptions, RolloutOptions
from plugins.module_utils._rollout.record import ANNOTATION, Phase, Record, record_of
from plugins.module_utils._rollout.state import Failure, SharedState, failures_in
from plugins.module_utils._rollout.triage import Task
from plugins.module_utils._rollout.work import Need
from tests.unit.builders import LONG_AGO, node, pod

NEED = Need("goal", "", Change("", {}, {}), 1)


def test_drain_rules():
    pods = [
        pod("job"),
        pod("web", gpus=0),
        pod("agent", "DaemonSet", gpus=0),
        pod("static", None, gpus=0, meta={"annotations": {"kubernetes.io/config.mirror": "x"}}),
        pod("finished", None, status={"phase": "Succeeded"}),
        pod("leaving", None, meta={"deletionTimestamp": LONG_AGO}),
        pod("init", gpus=0, initContainers=[{"name": "i", "resources": {"requests": {"nvidia.com/mig-1g.5gb": 1}}}]),
    ]

    def verdict(**options):
        plan = plan_drain(pods, DrainOptions(**options))
        return [[pod.name for pod in group] for group in (plan.jobs, plan.to_evict, plan.leaving)] + [plan.blockers]

    assert verdict() == [["job", "init"], [], ["leaving"], []]
    assert verdict(busy="evict") == [[], ["job", "init"], ["leaving"], []]
    assert verdict(busy="wait", scope="all") == [["job", "init"], ["web"], ["leaving"], []]


def test_a_daemonset_pod_that_holds_a_gpu_blocks_the_drain():
    options = DrainOptions(busy="evict", force=True)
    assert "ns/agent holds a GPU" in plan_drain([pod("agent", "DaemonSet")], options).obstacle(options).reason


def recorded(target, phase, run="run"):
    patch = Record(phase, "driver", "goal", run, LONG_AGO, target.cordoned).as_patch()
    return replace(target, cordoned=True, annotations=patch["metadata"]["annotations"])


@given(
    cordoned=st.lists(st.booleans(), min_size=1, max_size=12),
    limits=st.tuples(st.integers(1, 4), st.integers(0, 100), st.integers(0, 2)),
    data=st.data(),
)
def test_no_order_of_claims_and_endings_breaks_a_budget(cordoned, limits, data):
    parallel, percentage, borne = limits
    options = RolloutOptions(parallel, Allowance(percentage, is_percentage=True), borne)
    original = {str(index): node(str(index), unschedulable=flag) for index, flag in enumerate(cordoned)}
    nodes, waiting, working, failed, proven = dict(original), set(original), set(), set(), set()
    room = max(-(-len(nodes) * percentage // 100), sum(cordoned))
    for _ in range(2 * len(nodes)):
        name = data.draw(st.sampled_from(sorted(nodes)))
        usage = Usage.count(nodes, SharedState(live_runs=frozenset({"run"})))
        if name in working:
            working.remove(name)
            fails = data.draw(st.booleans())
            (failed if fails else proven).add(name if fails else "goal")
            nodes[name] = recorded(original[name], Phase.FAILED) if fails else original[name]
        elif name in waiting and not usage.refusal(Task(nodes[name], options, NEED), "run", proven):
            assert len(failed) <= borne
            waiting.remove(name)
            working.add(name)
            nodes[name] = recorded(original[name], Phase.DRAINING)
        assert len(working) <= (parallel if proven else 1)
        assert sum(node.cordoned for node in nodes.values()) <= room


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

    def test_the_failures(self):
        text = '{"format":1,"failures":[{"goal":"g","node":"n","run":"r","since":"s","cause":"c"}]}'
        ledger = parse_document({"metadata": {"name": "failures"}, "data": {"failures.json": text}})
        assert failures_in(ledger) == [Failure("g", "n", "r", "s", "c")]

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
