"""The checks of the promises can fail: each test puts one fault into the real engine, and a check must catch it.

The scenes are those of the other tests, where the engine as it is passes them.
"""

from dataclasses import replace

import pytest

from plugins.module_utils._gpu.drivers.versions import platform_of, target_of
from plugins.module_utils._operations.driver.work import DriverWork
from plugins.module_utils._operations.mig.work import MigWork
from plugins.module_utils._rollout.deletions import DeletionAllowance
from plugins.module_utils._rollout.goals import DRIVER, Goal
from plugins.module_utils._rollout.model import Done
from plugins.module_utils._rollout.planning import plan
from plugins.module_utils._rollout.running import guard
from plugins.module_utils._rollout.scheduling import budget, schedule
from plugins.module_utils._rollout.stored import marks
from plugins.module_utils._rollout.stored.record import Phase, Record
from plugins.module_utils._rollout.visiting import advance, advance_drain, advance_verify, claim, results, verify
from plugins.module_utils._rollout.visiting.visits import Visits
from tests.simulation import calm, simulation
from tests.simulation.jobs import Job
from tests.simulation.objects import SEVENTHS
from tests.simulation.operands import Fault
from tests.simulation.promises.check import BrokenPromise
from tests.simulation.scenes import test_budget as budgets
from tests.simulation.scenes import test_canary as canaries
from tests.simulation.scenes import test_cordons as cordons
from tests.simulation.scenes import test_hands_off as hands_off
from tests.simulation.scenes import test_maintenance as maintenance
from tests.simulation.scenes import test_recovery as recovery
from tests.simulation.world import BAD, NEW


def breaks(rule):
    return pytest.raises(BrokenPromise, check=lambda error: error.rule == rule)


@pytest.fixture
def wrap(monkeypatch):
    """Replace a function by one that is given the original as its first argument."""

    def put(owner, name, faulty):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *arguments, **named: faulty(original, *arguments, **named))

    return put


@pytest.mark.parametrize(
    ("reason", "rule"),
    [
        ("node-paused", "pause"),
        ("cluster-paused", "pause"),
        ("held", "hold"),
        ("kured", "other-tool"),
        ("playbook-stopped", "stopped"),
    ],
)
def test_reasons_to_stop_are_read_only_before_the_claim(sim, monkeypatch, reason, rule):
    monkeypatch.setattr(advance_drain, "_why_not_begin", lambda *arguments: None)
    with breaks(rule):
        hands_off.interrupt_a_wait(sim, hands_off.REASONS_TO_STOP[reason][1])


def test_a_failed_node_is_released_under_a_pause(sim, monkeypatch):
    hands_off.failed_node_works_again(sim)
    sim.person.pause(sim[1])
    for module in (advance_verify, schedule):
        monkeypatch.setattr(module, "hands_off", lambda node, for_a_person: None)
    with breaks("pause"):
        sim.converge(nodes=["gpu-1"])


def test_a_repair_counts_as_the_drivers_canary(simulate, wrap):
    def proving_the_driver(end_visit, visits, name, ending):
        node = visits._engine.cluster.cached_node(name)
        driver = Goal(DRIVER, target_of(node).version, target_of(node).revision, platform_of(node))
        end_visit(visits, name, replace(ending, proven=(driver,) if ending.proven else ()))

    wrap(Visits, "end", proving_the_driver)
    with breaks("canary"):
        canaries.repair_ends_during_a_bad_drivers_trial(simulate)


def test_one_mig_canary_stands_for_every_model(simulate, wrap):
    def without_cohort(make, *arguments):
        action = make(*arguments)
        return replace(action, goal=replace(action.goal, cohort=""))

    wrap(MigWork, "_action", without_cohort)
    with breaks("canary"):
        canaries.layout_fails_on_one_model(simulate)


def test_a_dead_runs_canary_is_not_on_trial(sim, wrap):
    canaries.run_dies_on_its_canary(sim)
    wrap(budget.Usage, "count", lambda count, *arguments: replace(count(*arguments), unverified={}))
    with breaks("canary"):
        sim.converge(nodes=["gpu-2"], **canaries.WIDE)


def test_a_node_is_on_trial_only_for_the_version_that_its_record_names(sim, monkeypatch):
    monkeypatch.setattr(budget, "_with_declared_driver", lambda record, node: record.all_goals)
    with breaks("canary"):
        canaries.bad_version_is_declared_while_the_pod_is_replaced(sim)


def test_a_lost_canary_is_not_counted(sim, monkeypatch):
    monkeypatch.setattr(advance, "_goals_on_trial", lambda visit, run: ())
    with breaks("goal-stopped"):
        canaries.canary_is_removed(sim, Phase.VERIFYING)


def test_failures_count_by_revision(sim, monkeypatch):
    canaries.declare_bad_driver(sim)
    sim.converge(**canaries.WIDE)
    sim.person.declare_driver(BAD, edit=1)
    monkeypatch.setattr(budget.Failure, "counts_against", lambda failure, goal: failure.goal == str(goal))
    with breaks("goal-stopped"):
        sim.converge(nodes=["gpu-2"], **canaries.WIDE)


def test_a_changed_goal_is_ignored(sim, monkeypatch):
    monkeypatch.setattr(DriverWork, "is_current", lambda *arguments: True)
    with breaks("goal"):
        hands_off.bad_version_replaces_the_goal_during_a_drain(sim)


def test_a_claim_is_not_confirmed_after_its_lease_was_lost(sim, monkeypatch):
    monkeypatch.setattr(claim.Claimer, "_is_confirmed", lambda *arguments: True)
    with breaks("max-unavailable"):
        budgets.claim_outlasts_its_lease(sim)


def test_max_parallel_is_ignored(sim, monkeypatch):
    monkeypatch.setattr(schedule, "BUDGET", (schedule._max_unavailable, schedule._canary))
    sim.person.declare_driver(NEW)
    with breaks("max-parallel"):
        sim.converge(max_unavailable=3)


def test_the_window_is_ignored(sim, monkeypatch):
    monkeypatch.setattr(schedule, "window_closed", lambda *arguments: None)
    sim.person.declare_driver(NEW)
    with breaks("window"):
        sim.converge(start_within=5)


def test_a_drain_overlooks_a_job(sim, wrap):
    wrap(advance_drain, "plan_drain", lambda drain, occupants, options: drain(replace(occupants, pods=[]), options))
    Job(sim[1])
    sim.person.declare_driver(NEW)
    with breaks("drained"):
        sim.converge(drain={"busy": "wait"})


def test_a_node_is_released_without_the_verifier(sim, monkeypatch):
    monkeypatch.setattr(advance_verify, "verify", lambda *arguments: Done())
    sim.person.declare_driver(NEW)
    with breaks("verified"):
        sim.converge()


def test_the_verifier_asks_for_no_heartbeat(sim, monkeypatch):
    monkeypatch.setattr(verify, "RENEWALS", 0)
    with breaks("verified"):
        maintenance.return_just_after_a_reboot(sim)


def test_no_mark_keeps_an_autoscaler_off(sim, monkeypatch):
    monkeypatch.setattr(marks, "AGAINST_AUTOSCALERS", ())
    with breaks("autoscaler-marks"):
        canaries.autoscaler_watches_a_rollout(sim)


@pytest.mark.parametrize(("removed", "rule"), [(marks.AGAINST_AUTOSCALERS, "foreign-marks"), ((), "own-marks")])
def test_a_release_removes_all_marks_against_autoscalers_or_none(sim, monkeypatch, removed, rule):
    monkeypatch.setattr(marks, "added_to", lambda node: dict.fromkeys(removed))
    with breaks(rule):
        cordons.roll_over_a_persons_marks(sim)


def test_a_release_lifts_a_persons_cordon(sim, monkeypatch):
    monkeypatch.setattr(claim, "has_foreign_cordon", lambda node: False)
    with breaks("foreign-cordon"):
        cordons.roll_over_a_persons_marks(sim)


def test_a_release_ends_a_persons_hold(sim, monkeypatch):
    monkeypatch.setattr(Record, "finished", lambda record: None)
    with breaks("holds"):
        hands_off.interrupt_a_wait(sim, hands_off.REASONS_TO_STOP["held"][1])


def test_the_cordon_that_the_driver_manager_lifts_is_not_restored(sim, monkeypatch):
    monkeypatch.setattr(advance, "_keep_cordon", lambda *arguments: None)
    canaries.declare_bad_driver(sim, Fault.NEVER_READY)
    with breaks("guarded"):
        sim.converge()


def test_a_cordon_is_restored_for_ever(sim, monkeypatch):
    monkeypatch.setattr(guard, "MOST_UPDATES", float("inf"))
    monkeypatch.setattr(simulation, "LONGEST_RUN", 120)
    with breaks("ends"):
        cordons.tool_keeps_uncordoning_a_held_node(sim)


def test_forced_deletes_have_no_allowance(sim, monkeypatch):
    monkeypatch.setattr(DeletionAllowance, "left", 1)
    with breaks("max-deletions"):
        recovery.roll_driver_past_a_stuck_pod(sim, max_deletions=0)


def test_a_result_omits_the_evicted_pods(sim, monkeypatch):
    monkeypatch.setattr(results, "naming_evictions", lambda result, *arguments: result)
    Job(sim[1])
    sim.person.declare_driver(NEW)
    with breaks("results"):
        sim.converge(drain={"busy": "evict"})


def test_a_dead_runs_node_is_never_adopted(sim, monkeypatch):
    sim.person.declare_driver(NEW)
    recovery.kill_in(sim, Phase.VERIFYING)
    monkeypatch.setattr(plan, "needs_only_verifying", lambda *arguments: False)
    with breaks("finished"):
        calm.finish_calmly(sim)


def test_a_driver_and_a_layout_take_a_drain_each(sim, wrap, monkeypatch):
    def one_action(assess, node, works):
        assessed = assess(node, works)
        return replace(assessed, actions=assessed.actions[:1], results={**assessed.results, "mig": results.STOPPED})

    wrap(plan, "assess", one_action)
    monkeypatch.setattr(advance_verify, "plan_follow_up", lambda *arguments: None)
    sim.person.declare_driver(NEW)
    with breaks("drained-once"):
        calm.finish_calmly(sim, mig_config=SEVENTHS)
