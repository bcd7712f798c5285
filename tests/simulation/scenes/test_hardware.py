"""Quarantining nodes with a faulty GPU, and repairing them."""

import pytest

from plugins.module_utils._common.codes import Code
from plugins.module_utils._common.outcome import Status
from plugins.module_utils._common.times import DAY
from plugins.module_utils._rollout.stored.record import Phase
from tests.simulation import hardware_interruptions
from tests.simulation.gpus import BY_NOTHING, BY_REBOOT, BY_RESET
from tests.simulation.jobs import Job
from tests.simulation.objects import PLUGIN, SEVENTHS
from tests.simulation.world import NEW, OLD

QUARANTINE, REPAIR = {"on_gpu_fault": "quarantine"}, {"on_gpu_fault": "repair"}
REBOOTING, TEST = {**REPAIR, "reboot_method": "pod"}, {"acceptance_test": "cuda"}
FENCED = {"key": "remediation.medik8s.io/self-node-remediation", "effect": "NoExecute"}


def remedies(machine):
    return machine.gpus.resets, machine.gpus.boots


def test_a_quarantine_evicts_nothing_and_ignores_the_budget_and_the_window(sim):
    job = Job(sim[1])
    sim.person.cordon(sim[3])
    sim[1].gpus.fail(119, BY_RESET)
    run = sim.converge(**QUARANTINE, start_within=0, drain={"busy": "evict"})
    assert (run.code("gpu-1"), sim[1].record.is_quarantined, job.is_running) == (Code.QUARANTINED, True, True)
    assert not sim.converge(**QUARANTINE).outcome.changed


def test_a_quarantine_names_the_xid_and_leaves_the_evidence_to_the_faults_finding(sim):
    sim[1].gpus.fail(79, BY_REBOOT)
    assert sim.converge(**QUARANTINE).outcome.nodes["gpu-1"].reasons[0].text == "quarantined for a GPU fault (Xid 79)"


def test_overlapping_runs_keep_to_max_quarantined_and_report_the_rest(simulate):
    sim = simulate(6)
    for machine in sim.machines[:4]:
        machine.gpus.fail(79, BY_REBOOT)
    runs = [
        sim.start(**QUARANTINE, max_quarantined=2, nodes=names) for names in (["gpu-1", "gpu-2"], ["gpu-3", "gpu-4"])
    ]
    sim.finish(*runs)
    assert sum(sim.cordons) == 2
    assert [code for run in runs for code in run.codes].count(Code.MAX_QUARANTINED) == 2
    assert {finding.id for run in runs for finding in run.outcome.errors} == {"too-many-faults"}


@pytest.mark.parametrize(
    ("mark", "code"),
    [
        (lambda sim: sim.person.pause(sim[1]), Code.PAUSED),
        (lambda sim: sim.person.cordon(sim[1]), Code.FOREIGN_CORDON),
        (lambda sim: sim[1].annotate({"quarantineHealthEvent": "{}"}, "NVSentinel"), Code.OTHER_TOOL),
        (lambda sim: sim[1].patch({"spec": {"taints": [FENCED]}}, "medik8s"), Code.OTHER_TOOL),
    ],
)
def test_a_faulty_node_that_is_not_ours_is_left_alone(sim, mark, code):
    sim[1].gpus.fail(119, BY_RESET)
    mark(sim)
    assert (sim.converge(**REBOOTING).code("gpu-1"), sim[1].record, remedies(sim[1])) == (code, None, (0, 0))


@pytest.mark.parametrize(
    ("xid", "cured_by", "expected"), [(119, BY_RESET, (1, 0)), (79, BY_REBOOT, (0, 1)), (119, BY_REBOOT, (1, 1))]
)
def test_a_repair_takes_the_lightest_remedy_that_cures(sim, xid, cured_by, expected):
    sim[1].gpus.fail(xid, cured_by, has_condition=True)
    run = sim.converge(**REBOOTING, **TEST)
    assert (run.code("gpu-1"), remedies(sim[1]), sim[1].gpus.tests) == (Code.GPU_REPAIRED, expected, 1)
    assert ("rebooted" in run.outcome.nodes["gpu-1"].reason) == bool(expected[1])
    sim.require_converged()


def test_a_repair_waits_across_runs_for_the_job_although_a_restart_has_hidden_the_fault(sim):
    job = Job(sim[1])
    sim[1].gpus.fail(119, BY_RESET)
    assert (sim.converge(**REPAIR).code("gpu-1"), sim[1].is_open, job.is_running) == (Code.BUSY, False, True)
    sim[1].operands.delete(sim[1].pods[PLUGIN])
    job.end()
    sim.wait(120)
    assert (sim.converge(**REPAIR).code("gpu-1"), remedies(sim[1])) == (Code.GPU_REPAIRED, (1, 0))


def test_evict_after_counts_from_the_quarantine(sim):
    job, options = Job(sim[1]), {**REPAIR, "drain": {"busy": "reserve", "evict_after": "2h"}}
    sim[1].gpus.fail(119, BY_RESET)
    for _ in range(2):
        sim.converge(**options)
        assert job.is_running
        sim.wait(4000)
    assert (sim.converge(**options).code("gpu-1"), job.was_evicted) == (Code.GPU_REPAIRED, True)


@pytest.mark.parametrize(("xid", "options"), [(79, REPAIR), (54, REBOOTING)])
def test_a_fault_with_no_allowed_remedy_stays_quarantined_and_keeps_its_job(sim, xid, options):
    job = Job(sim[1])
    sim[1].gpus.fail(xid, BY_NOTHING)
    run = sim.converge(**options, drain={"busy": "evict"})
    assert (run.code("gpu-1"), sim[1].is_open, job.is_running) == (Code.REPAIR_UNAVAILABLE, False, True)


def test_a_node_that_a_person_has_rebooted_is_only_tested_and_returned(sim):
    sim[1].gpus.fail(79, BY_REBOOT)
    sim.converge(**REPAIR)
    sim[1].operands.reboot()
    sim.wait(600)
    assert sim.converge(**REBOOTING, **TEST).code("gpu-1") is Code.GPU_REPAIRED
    assert (remedies(sim[1]), sim[1].gpus.tests, sim[1].is_open) == ((0, 1), 1, True)


def test_a_fault_that_nothing_cures_is_rebooted_once_and_stops_no_other_repair(sim):
    sim[1].gpus.fail(79, BY_NOTHING, has_condition=True)
    sim[2].gpus.fail(119, BY_RESET)
    assert sim.converge(**REBOOTING, max_quarantined=2).codes[:2] == [Code.ACTION_FAILED, Code.GPU_REPAIRED]
    assert sim.converge(**REBOOTING).code("gpu-1") is Code.FAILED_EARLIER
    assert sim.converge(**REBOOTING, retry_failed=True).status("gpu-1") is Status.FAILED
    assert (remedies(sim[1]), sim[1].is_open) == ((0, 1), False)
    assert sim.give_back("gpu-1").codes == [Code.NOT_VERIFIED]


@pytest.mark.parametrize(("days", "third"), [(1, Code.FAULT_RECURRING), (4, Code.GPU_REPAIRED)])
def test_a_fault_that_returns_gets_a_reboot_and_at_the_third_time_in_a_week_a_person(sim, days, third):
    codes = []
    for _ in range(3):
        sim[1].gpus.fail(119, BY_RESET)
        codes.append(sim.converge(**REBOOTING).code("gpu-1"))
        sim.wait(days * DAY)
    assert codes == [Code.GPU_REPAIRED, Code.GPU_REPAIRED, third]
    assert (remedies(sim[1]), sim[1].is_open) == ((1, 1 + (days == 4)), days == 4)


def test_an_applications_xid_causes_no_quarantine_and_its_gpu_returns_only_after_a_test_or_a_reset(sim):
    sim[1].gpus.fail(94, None)
    assert not sim.converge(**QUARANTINE).outcome.changed
    assert sim.converge(**REPAIR, **TEST).code("gpu-1") is Code.GPU_REPAIRED
    assert (remedies(sim[1]), sim[1].gpus.tests, sim[1].works) == ((0, 0), 1, True)
    sim[1].gpus.fail(94, None)
    sim.converge(**REPAIR)
    assert (remedies(sim[1]), sim[1].works) == ((1, 0), True)


def test_a_repaired_node_gets_its_layout_back_and_its_new_driver_in_the_same_visit(simulate):
    sim = simulate([{"layout": SEVENTHS}])
    sim.person.declare_driver(NEW)
    sim[1].gpus.fail(119, BY_RESET)
    run = sim.converge(**REPAIR, **TEST, mig_config=SEVENTHS)
    assert {Code.GPU_REPAIRED, Code.DRIVER_REPLACED} <= run.reasons("gpu-1")
    assert (run.status("gpu-1"), sim[1].gpus.tests) == (Status.CHANGED, 1)
    sim.require_converged(SEVENTHS)


def test_no_repair_begins_under_a_persons_hold(sim):
    sim[1].gpus.fail(119, BY_RESET)
    sim.converge(**QUARANTINE)
    sim.person.hold(sim[1])
    assert (sim.converge(**REPAIR).code("gpu-1"), remedies(sim[1])) == (Code.ON_HOLD, (0, 0))


def test_a_reserved_node_that_fails_is_quarantined(sim):
    Job(sim[1])
    sim.person.declare_driver(NEW)
    sim.converge(nodes=["gpu-1"], drain={"busy": "reserve"})
    sim[1].gpus.fail(119, BY_RESET)
    sim.converge(**QUARANTINE, nodes=["gpu-1"], drain={"busy": "reserve"})
    assert (sim[1].phase, sim[1].record.is_quarantined, sim[1].driver) == (Phase.HELD, True, OLD)


@pytest.mark.parametrize("kind", hardware_interruptions.OPTIONS)
def test_a_killed_run_causes_one_reboot_and_leaves_no_pod(kind):
    sample = hardware_interruptions.requests(kind)[::10]
    assert all(hardware_interruptions.interrupt(kind, request)[1].works for request in sample)
