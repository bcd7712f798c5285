"""`drain.busy: reserve`: busy nodes are closed, and changed when their jobs have ended."""

import pytest

from plugins.module_utils._common.codes import Code
from plugins.module_utils._common.outcome import Status
from plugins.module_utils._common.times import format_timestamp
from plugins.module_utils._rollout.stored.record import Phase
from tests.simulation.actors import spoil
from tests.simulation.gangs import Gang, GangQueue, service
from tests.simulation.objects import SEVENTHS
from tests.simulation.runs import Drain
from tests.simulation.simulation import HOUR
from tests.simulation.world import BAD, NEW, NEWER, OLD

RESERVE = {"drain": {"busy": "reserve"}}
ALL = {**RESERVE, "max_reserved": "100%"}
RESERVED = Phase.RESERVED


def full_fleet(simulate, nodes, idle=1, version=NEW):
    """Return a fleet whose first nodes are idle, and the job on each of the others."""
    sim = simulate(nodes)
    jobs = [Gang(f"job-{machine.name}", [machine]) for machine in sim.machines[idle:]]
    sim.person.declare_driver(version)
    return sim, jobs


def writes(sim, **options):
    """Return whether a run changes any node, or takes a lease."""
    before = [machine.node.version for machine in sim.machines]
    run = sim.start(**options)
    leases = sim.observe(run, lambda: bool(sim.world.live_runs))
    return True in leases or before != [machine.node.version for machine in sim.machines]


def test_a_node_is_changed_by_a_later_run_once_its_job_has_ended(simulate):
    sim, (job,) = full_fleet(simulate, 2)
    first = sim.converge(**RESERVE)
    assert (first.codes, first.status("gpu-2")) == ([Code.DRIVER_REPLACED, Code.RESERVED], Status.SKIPPED)
    assert (sim.phases, sim[2].record.run, sim[2].node.taints) == ([None, RESERVED], "", [])
    assert not writes(sim, **RESERVE)
    job.end()
    assert sim.converge().codes == [None, Code.DRIVER_REPLACED]  # any run starts it
    sim.require_converged()
    assert job.evictions == 0


def test_a_run_that_stays_starts_a_node_as_its_job_ends_also_while_it_works_on_another(simulate):
    sim, jobs = full_fleet(simulate, 3)
    run = sim.start(**RESERVE, max_unavailable=3, max_parallel=2, start_within="1h")
    sim.until(lambda: sim.phases == [None, RESERVED, RESERVED])
    for job, machine in zip(jobs, sim.machines[1:], strict=True):
        job.end()
        sim.wait(2)
        assert machine.record.in_progress
    assert sim.finish(run).codes == [Code.DRIVER_REPLACED] * 3


def test_only_the_canary_is_reserved_until_the_goal_is_proven_and_that_proof_outlasts_the_run(simulate):
    sim, jobs = full_fleet(simulate, 4, idle=0)
    assert sim.converge(**ALL).codes == [Code.RESERVED, Code.CANARY, Code.CANARY, Code.CANARY]
    jobs[0].end()
    sim.converge(**ALL, nodes=["gpu-1"], named=True)
    assert sim.converge(**ALL).codes == [None, *[Code.RESERVED] * 3]
    for job in jobs[1:]:
        job.end()
        sim.converge(**ALL)
    sim.require_converged()
    assert sim.world.progress == []


def test_by_default_reservations_fit_the_room_and_give_way_to_an_idle_node(simulate):
    sim, jobs = full_fleet(simulate, 4)
    assert sim.converge(**RESERVE).codes[1:] == [Code.RESERVED, Code.MAX_RESERVED, Code.MAX_RESERVED]
    jobs[-1].end()
    run = sim.start(**RESERVE)
    assert max(sim.observe(run, lambda: sum(sim.cordons))) == 1
    assert (sim.drivers, sim.phases) == ([NEW, OLD, OLD, NEW], [None, RESERVED, None, None])


def test_max_reserved_limits_the_number(simulate):
    sim, _ = full_fleet(simulate, 5)
    run = sim.converge(**RESERVE, max_reserved=3, max_unavailable=1)
    assert run.codes[1:] == [*[Code.RESERVED] * 3, Code.MAX_RESERVED]


def test_reservations_are_lifted_when_too_many_jobs_end_together(simulate):
    sim, jobs = full_fleet(simulate, 5)
    sim.converge(**ALL, max_unavailable=2)
    for job in jobs:
        job.end()
    run = sim.start(**ALL, max_unavailable=2)
    sim.until(lambda: Phase.APPLYING in sim.phases)
    assert max(sim.observe(run, lambda: sum(sim.cordons))) == 2
    assert sum(Code.RESERVATION_LIFTED in run.reasons(machine.name) for machine in sim.machines) == 2
    sim.require_converged()


def test_a_partly_used_node_counts_for_its_idle_gpus(simulate):
    sim = simulate(5)
    for machine in sim.machines[1:]:
        Gang(machine.name, [machine], gpus=1)
    sim.person.declare_driver(NEW)
    run = sim.converge(**ALL, max_unavailable=1)
    assert run.codes[1:] == [Code.RESERVED, Code.RESERVED, Code.MAX_UNAVAILABLE, Code.MAX_UNAVAILABLE]
    assert not writes(sim, **ALL, max_unavailable=1)


def test_the_nodes_of_an_ended_job_go_out_together_as_one_of_max_parallel(simulate):
    sim = simulate(4)
    job = Gang("train", sim.machines[1:])
    sim.person.declare_driver(NEW)
    sim.converge(**RESERVE, max_unavailable=3)
    job.members[0].end()
    assert not writes(sim, **RESERVE, max_unavailable=3)  # its other pods may yet need a restart there
    job.end()
    run = sim.start(**RESERVE, max_unavailable=3)
    assert max(sim.observe(run, lambda: sim.phases.count(Phase.VERIFYING))) == 3


def test_a_run_with_a_window_stays_and_converges_a_fleet_that_is_never_idle(simulate):
    sim = simulate(6)
    queue = GangQueue(sim.world)
    sim.wait(60)
    sim.person.declare_driver(NEW)
    sim.converge(**ALL, max_unavailable=3, start_within="10h")
    sim.require_converged()
    assert sum(gang.evictions for gang in queue.gangs) == 0


def test_a_run_that_stays_ends_with_its_window_and_leaves_the_reservation(simulate):
    sim, _ = full_fleet(simulate, 2)
    sim.converge(**RESERVE)
    began = sim.queue.time
    assert not writes(sim, **RESERVE, start_within="1h")
    assert (sim.queue.time - began >= HOUR, sim[2].phase) == (True, RESERVED)


LIFTERS = {
    "a pause of the node": lambda sim: sim.person.pause(sim[2]),
    "a pause of the cluster": lambda sim: sim.person.pause_cluster(),
    "a goal that is gone": lambda sim: sim.person.declare_driver(OLD),
}


@pytest.mark.parametrize("lift", LIFTERS.values(), ids=LIFTERS)
def test_what_lifts_a_reservation(simulate, lift):
    sim, _ = full_fleet(simulate, 2)
    sim.converge(**RESERVE)
    lift(sim)
    assert Code.RESERVATION_LIFTED in sim.converge(**RESERVE).reasons("gpu-2")
    assert (sim.phases, sim.cordons) == ([None, None], [False, False])


def test_uncordon_lifts_a_reservation_and_a_recovery_does_not(simulate):
    sim, _ = full_fleet(simulate, 2)
    sim.converge(**RESERVE)
    assert sim.converge(only_broken=True).codes == [None, Code.RESERVED]
    assert (sim.give_back("gpu-2").codes, sim.cordons) == ([Code.RELEASED], [False, False])


def test_a_stopped_goal_lifts_its_reservations(simulate):
    sim, jobs = full_fleet(simulate, 3, version=BAD)
    spoil(sim.world, BAD, on=lambda machine: machine.name == "gpu-2")
    sim.converge(**ALL, max_unavailable=2)
    jobs[0].end()
    assert sim.converge(**ALL, max_unavailable=2).codes == [None, Code.ACTION_FAILED, Code.GOAL_STOPPED]
    assert sim.phases == [None, Phase.FAILED, None]


def test_a_newer_goal_keeps_the_time_of_the_reservation(simulate):
    sim, _ = full_fleet(simulate, 1, idle=0)
    sim.converge(**RESERVE)
    since = sim[1].record.since
    sim.wait(HOUR)
    sim.person.declare_driver(NEWER)
    sim.converge(**RESERVE, mig_config=SEVENTHS)
    assert (sim[1].record.since, len(sim[1].record.goals), NEWER in sim[1].record.goal) == (since, 2, True)


@pytest.mark.parametrize("as_date", [False, True])
def test_after_evict_after_the_whole_job_is_evicted(simulate, as_date):
    sim = simulate(3)
    job = Gang("train", sim.machines[:2])
    Gang("other", [sim[3]])
    sim.person.declare_driver(NEW)
    deadline = format_timestamp(sim.queue.now() + 2 * HOUR) if as_date else "2h"
    options = {"drain": {"busy": "reserve", "evict_after": deadline}, "max_unavailable": 2, "nodes": ["gpu-1", "gpu-2"]}
    for hours in (0, 1):
        sim.wait(hours * HOUR)
        assert (sim.converge(**options).codes, job.evictions) == ([Code.RESERVED] * 2, 0)
    sim.wait(HOUR + 60)
    run = sim.start(**options)
    sim.until(lambda: Phase.APPLYING in sim.phases)
    assert job.evictions == 2
    assert sim.finish(run).codes == [Code.DRIVER_REPLACED] * 2


@pytest.mark.parametrize("busy", ["reserve", "wait"])
def test_a_service_is_evicted_only_with_consent_and_after_the_jobs(simulate, busy):
    sim = simulate(1)
    chat, job = service("chat", sim[1]), Gang("train", [sim[1]], gpus=1)
    sim.person.declare_driver(NEW)
    assert not writes(sim, drain={"busy": busy})
    assert sim.runs[-1].codes == [Code.NEVER_IDLE]
    run = sim.start(drain={"busy": busy, "evict_services": True, "timeout": "2h"}, start_within="2h")
    sim.wait(HOUR)
    assert (sim.cordons, chat.evictions) == ([True], 0)
    job.end()
    assert (sim.finish(run).codes, chat.evictions, job.evictions) == ([Code.DRIVER_REPLACED], 1, 0)


def test_a_job_whose_restarted_pod_cannot_return_gets_its_node_back(simulate):
    sim = simulate(2)
    job = Gang("train", sim.machines)
    sim.person.declare_driver(NEW)
    sim.converge(**RESERVE, max_unavailable=2)
    job.members[0].end()
    job.add_unschedulable_pod()
    assert sim.converge(**RESERVE, max_unavailable=2).codes == [Code.JOB_STUCK, Code.RESERVED]
    assert (sim.cordons, sim.drivers) == ([False, True], [OLD, OLD])


def test_a_drain_reserves_a_busy_node_and_a_later_one_holds_it(simulate):
    sim, (job,) = full_fleet(simulate, 1, idle=0, version=OLD)
    assert sim.finish(sim.start(Drain, nodes=["gpu-1"], **RESERVE)).codes == [Code.RESERVED]
    assert (sim.converge().codes, sim.phases) == ([Code.RESERVED], [RESERVED])
    job.end()
    assert (sim.drain("gpu-1", **RESERVE).codes, sim.phases) == ([Code.HELD], [Phase.HELD])


def test_a_converge_leaves_a_node_that_is_reserved_for_maintenance(simulate):
    sim, (job,) = full_fleet(simulate, 1, idle=0)
    sim.drain("gpu-1", **RESERVE)
    job.end()
    assert not writes(sim, **RESERVE)
    assert sim.runs[-1].codes == [Code.RESERVED]


def test_a_node_does_not_wait_for_a_gang_that_has_moved_elsewhere(simulate):
    sim = simulate(2)
    job = Gang("train", [sim[1]])
    sim.person.declare_driver(NEW)
    sim.converge(**RESERVE, nodes=["gpu-1"])
    sim.wait(60)
    job.end()
    job.place([sim[2]])
    assert sim.converge(**RESERVE, nodes=["gpu-1"]).codes == [Code.DRIVER_REPLACED]


def test_a_pod_that_has_long_been_pending_keeps_no_node_from_being_reserved(simulate):
    sim = simulate(1)
    Gang("train", [sim[1]], gpus=1).add_unschedulable_pod()
    sim.person.declare_driver(NEW)
    sim.wait(HOUR)
    assert sim.converge(**RESERVE).codes == [Code.RESERVED]


def test_a_job_is_not_evicted_in_one_pool_while_another_pool_waits_for_it(simulate):
    sim = simulate(2)
    job = Gang("train", sim.machines)
    sim.person.declare_driver(NEW)
    run = sim.converge(**RESERVE, pools={"gpu-1": {"drain": {"busy": "evict"}}}, max_unavailable=2)
    assert (run.codes, job.evictions) == ([Code.BATCH_WAITING, Code.RESERVED], 0)


def test_a_proof_in_a_pool_that_does_not_reserve_counts_for_those_that_do(simulate):
    sim, _ = full_fleet(simulate, 3)
    options = {**ALL, "pools": {"gpu-1": {"drain": {"busy": "skip"}}}}
    assert sim.converge(**options).codes[1:] == [Code.RESERVED] * 2
    assert not writes(sim, **options)
