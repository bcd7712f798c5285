"""The checks for busy fleets can fail: each catches a fault that is put into the engine."""

from dataclasses import replace

from plugins.module_utils._rollout.running import rack_guard
from plugins.module_utils._rollout.scheduling import reservations
from plugins.module_utils._rollout.scheduling.candidate import Candidate
from plugins.module_utils._rollout.stored.record import Phase
from tests.simulation.gangs import Gang
from tests.simulation.scenes.test_batches import BY_RACK, racks
from tests.simulation.scenes.test_ended_jobs import OPTIONS, reserved_fleet
from tests.simulation.scenes.test_reservations import ALL, RESERVE, full_fleet
from tests.simulation.test_old_faults import breaks
from tests.simulation.world import NEW


def test_a_job_is_evicted_without_a_deadline(simulate, monkeypatch):
    sim, _ = full_fleet(simulate, 2)
    monkeypatch.setattr(Candidate, "is_overdue", True)
    monkeypatch.setattr(
        Candidate, "assuming_overdue", lambda own: replace(own, plan=replace(own.plan, is_overdue=True))
    )
    with breaks("job-spared"):
        sim.converge(**RESERVE)


def test_reservations_have_no_limit(simulate, monkeypatch):
    sim, _ = full_fleet(simulate, 4)
    monkeypatch.setattr(reservations, "_lack", lambda *arguments: None)
    with breaks("max-reserved"):
        sim.converge(**RESERVE)


def test_idle_gpus_are_not_counted(simulate, monkeypatch):
    sim = simulate(5)
    for machine in sim.machines[1:]:
        Gang(machine.name, [machine], gpus=1)
    sim.person.declare_driver(NEW)
    monkeypatch.setattr(reservations, "_lack", lambda *arguments: None)
    with breaks("max-unavailable"):
        sim.converge(**ALL, max_unavailable=1)


def test_a_run_ends_without_giving_reservations_back(simulate, monkeypatch):
    sim, (job,) = reserved_fleet(simulate, 5)
    job.end()
    monkeypatch.setattr(reservations, "_lack", lambda *arguments: None)
    with breaks("max-unavailable"):
        sim.converge(**OPTIONS, start_within=10)


def test_a_rack_is_opened_with_two_drivers(simulate, monkeypatch):
    sim = racks(simulate, "a", "a")
    monkeypatch.setattr(rack_guard, "why_kept_closed", lambda *arguments: None)
    run = sim.start(**BY_RACK)
    sim.until(lambda: sim[1].phase is Phase.VERIFYING)
    run.stop()
    with breaks("rack"):
        sim.finish(run)
