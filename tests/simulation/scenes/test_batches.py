"""`batch_by`: the nodes of a job or of a rack go out together."""

from dataclasses import replace

import pytest

from plugins.module_utils._common.codes import Code
from plugins.module_utils._rollout.stored.marks import steering_run
from plugins.module_utils._rollout.stored.record import Phase
from tests.simulation.actors import spoil
from tests.simulation.gangs import Gang, service
from tests.simulation.promises.busy import RACK
from tests.simulation.world import BAD, NEW, OLD

BY_JOB = {"drain": {"busy": "evict"}, "batch_by": "job"}
BY_RACK = {"batch_by": RACK, "max_unavailable": 3}
DONE = Code.DRIVER_REPLACED


def finding_ids(run):
    return {finding.id for finding in run.outcome.findings}


def racks(simulate, *names, version=NEW):
    sim = simulate([{"rack": name} for name in names])
    sim.person.declare_driver(version)
    return sim


class TestJobs:
    def test_interleaved_jobs_are_each_evicted_at_one_moment_and_one_node_is_the_canary(self, simulate):
        sim = simulate(4)
        jobs = Gang("first", sim.machines[::2]), Gang("second", sim.machines[1::2])
        sim.person.declare_driver(NEW)
        run = sim.start(**BY_JOB, max_unavailable=2)
        sim.until(lambda: Phase.VERIFYING in sim.phases)
        sim.wait(10)
        assert [job.evictions for job in jobs] == [2, 0]
        assert sim.phases == [Phase.VERIFYING, None, Phase.DRAINING, None]
        assert (sim.finish(run).codes, finding_ids(run)) == ([DONE] * 4, set())

    def test_a_bad_driver_costs_one_job_and_one_node(self, simulate):
        sim = simulate(3)
        Gang("a", sim.machines[:2]), (spared := Gang("b", [sim[3]], gpus=1)), Gang("c", [sim[3]], gpus=1)
        spoil(sim.world, BAD)
        sim.person.declare_driver(BAD)
        sim.converge(**BY_JOB, max_unavailable=3)
        assert (sim.phases, spared.evictions) == ([Phase.FAILED, None, None], 0)

    def test_a_job_that_is_larger_than_the_budget_is_done_in_parts_with_a_warning(self, simulate):
        sim = simulate(3)
        Gang("wide", sim.machines)
        sim.wait(1)  # a pod from the very second of an eviction counts as the job's return
        sim.person.declare_driver(NEW)
        run = sim.start(**BY_JOB, max_unavailable=2)
        assert max(sim.observe(run, lambda: sum(sim.cordons))) == 2
        assert (run.codes, finding_ids(run)) == ([DONE] * 3, {"job-restarts"})

    @pytest.mark.parametrize(("busy", "found"), [("evict", "job-restarts"), ("wait", "job-in-parts")])
    def test_going_node_by_node_through_a_job_gets_a_finding(self, simulate, busy, found):
        sim = simulate(2)
        Gang("train", sim.machines)
        sim.person.declare_driver(NEW)
        assert finding_ids(sim.converge(drain={"busy": busy})) == {found}

    def test_node_by_node_the_nodes_of_one_job_follow_each_other(self, simulate):
        sim = simulate(4)
        jobs = Gang("a", sim.machines[::2]), Gang("b", sim.machines[1::2])
        sim.person.declare_driver(NEW)
        run = sim.start(drain={"busy": "evict"})
        evictions = sim.observe(run, lambda: tuple(job.evictions for job in jobs))
        assert evictions == [(0, 0), (1, 0), (2, 0), (2, 1), (2, 2)]

    def test_a_job_that_came_back_on_an_outdated_node_is_not_evicted_again(self, simulate):
        sim = simulate(2)
        first = Gang("first", [sim[1]], gpus=1)
        Gang("second", [sim[2]], gpus=1)
        sim.person.declare_driver(NEW)
        run = sim.start(**BY_JOB)
        sim.until(lambda: not sim[1].jobs)
        first.place([sim[2]])
        assert sim.finish(run).codes == [DONE, Code.JOB_RESTARTED]
        assert sim.converge(**BY_JOB).codes == [None, Code.JOB_RESTARTED]
        first.end()
        assert (sim.converge(**BY_JOB).codes, first.evictions, sim.world.progress) == ([None, DONE], 1, [])

    def test_a_job_that_a_chain_of_jobs_cuts_through_is_not_hit_again(self, simulate):
        sim = simulate(3)
        Gang("a", sim.machines[:2], gpus=1)
        cut = Gang("b", sim.machines[1:], gpus=1)
        sim.person.declare_driver(NEW)
        run = sim.start(**BY_JOB, max_unavailable=2)
        sim.until(lambda: cut.evictions)
        cut.add_unschedulable_pod()
        assert (sim.finish(run).codes, cut.evictions) == ([DONE, DONE, Code.JOB_RESTARTED], 1)

    def test_a_paused_node_keeps_its_whole_job_from_being_evicted(self, simulate):
        sim = simulate(2)
        job = Gang("train", sim.machines)
        sim.person.pause(sim[2])
        sim.person.declare_driver(NEW)
        assert (sim.converge(**BY_JOB, max_unavailable=2).codes, job.evictions) == (
            [Code.BATCH_WAITING, Code.PAUSED],
            0,
        )


class TestSteering:
    def evicting(self, simulate):
        sim = simulate(3)
        service("chat", sim[1]), service("chat", sim[2]), Gang("full", [sim[3]])
        sim.person.declare_driver(NEW)
        run = sim.start(drain={"busy": "evict"})
        sim.until(lambda: sim[1].jobs[0].was_evicted)
        return sim, run

    def test_outdated_nodes_with_a_free_gpu_are_avoided_until_the_run_ends(self, simulate):
        sim, run = self.evicting(simulate)
        assert [steering_run(machine.node) for machine in sim.machines] == [None, run.id, None]
        run.stop()
        sim.finish(run)
        assert [machine.node.taints for machine in sim.machines] == [[]] * 3

    def test_the_next_run_removes_a_dead_runs_taint(self, simulate):
        sim, run = self.evicting(simulate)
        run.kill()
        sim.wait(60)
        assert Code.MARKS_REMOVED in sim.converge().reasons("gpu-2")
        assert sim[2].node.taints == []


class TestRacks:
    def test_each_goes_out_whole_although_its_label_vanishes_with_the_driver(self, simulate):
        sim = racks(simulate, "a", "b", "a", "b")
        run = sim.start(**BY_RACK)
        sim.until(lambda: RACK not in sim[1].node.labels)
        assert sim.phases == [Phase.VERIFYING, None, Phase.DRAINING, None]
        assert sim.finish(run).codes == [DONE] * 4

    def test_one_that_is_larger_than_the_budget_is_blocked(self, simulate):
        sim = racks(simulate, "a", "a", "b")
        assert sim.converge(batch_by=RACK, max_unavailable=1).codes == [*[Code.BATCH_TOO_LARGE] * 2, DONE]

    def test_a_label_that_no_node_has_is_refused(self, simulate):
        assert racks(simulate, "a").converge(batch_by="jobs").codes == [Code.LABELS_AWAITED]

    @pytest.mark.parametrize("busy", ["skip", "wait"])
    def test_one_busy_node_keeps_it_as_it_is(self, simulate, busy):
        sim = racks(simulate, "a", "a")
        Gang("train", [sim[2]])
        assert sim.converge(**BY_RACK, drain={"busy": busy}).codes == [Code.BATCH_WAITING, Code.BUSY]
        assert (sim.drivers, sim.cordons) == ([OLD, OLD], [False, False])

    def test_a_selection_of_a_part_of_it_changes_nothing(self, simulate):
        assert racks(simulate, "a", "a").converge(**BY_RACK, nodes=["gpu-1"]).codes == [Code.BATCH_WAITING]

    def test_it_is_reserved_whole_and_changed_when_its_last_job_ends(self, simulate):
        sim = racks(simulate, "a", "a", "a")
        jobs = Gang("short", [sim[1]]), Gang("long", [sim[2]])
        for job in jobs:
            assert sim.converge(**BY_RACK, drain={"busy": "reserve"}).codes == [Code.RESERVED] * 3
            job.end()
        assert sim.converge(**BY_RACK, drain={"busy": "reserve"}).codes == [DONE] * 3

    def test_with_evict_a_bad_driver_costs_only_the_canarys_job(self, simulate):
        sim = racks(simulate, "a", "a", version=BAD)
        spoil(sim.world, BAD)
        jobs = Gang("one", [sim[1]]), Gang("two", [sim[2]])
        sim.converge(**BY_RACK, drain={"busy": "evict"})
        assert ([job.evictions for job in jobs], sim.cordons) == ([1, 0], [True, False])

    def test_with_evict_the_canary_stays_closed_until_the_old_drivers_jobs_have_gone(self, simulate):
        sim = racks(simulate, "a", "a")
        Gang("one", [sim[1]]), Gang("two", [sim[2]])
        run = sim.start(**BY_RACK, drain={"busy": "evict"})
        assert (True, True) not in sim.observe(
            run, lambda: (sim[1].driver == NEW and not sim[1].record, bool(sim[2].jobs))
        )
        sim.require_converged()

    @pytest.mark.parametrize("interruption", ["pause", "kill", "stop"])
    def test_after_an_interruption_one_driver_serves_and_a_later_run_finishes(self, simulate, interruption):
        sim = racks(simulate, "a", "a", "a")
        run = sim.start(**BY_RACK)
        sim.until(lambda: sim[1].phase is Phase.VERIFYING)
        {"pause": sim.person.pause_cluster, "kill": run.kill, "stop": run.stop}[interruption]()
        sim.finish(run)
        sim.wait(300)
        sim.person.pause(sim[3])
        sim.converge()  # which knows of no rack
        assert len({machine.driver for machine in sim.machines if not machine.record}) <= 1
        sim.person.resume_cluster(), sim.person.resume(sim[3])
        sim.converge(**BY_RACK)
        sim.require_converged()

    def test_a_second_run_waits_for_the_canary_that_a_stopped_run_has_in_the_same_rack(self, simulate):
        sim = racks(simulate, "a", "a", version=BAD)
        spoil(sim.world, BAD)
        first = sim.start(**BY_RACK)
        sim.until(lambda: sim[1].phase is Phase.VERIFYING)
        first.stop()
        sim.until(lambda: sim[2].phase is None)
        second = sim.start(**BY_RACK)
        sim.finish(first, second)
        assert (sim.phases, sim[2].driver, second.codes[1]) == ([Phase.FAILED, None], OLD, Code.GOAL_STOPPED)

    def test_a_member_whose_new_pod_gets_a_newer_driver_is_that_drivers_only_canary(self, simulate):
        sim = racks(simulate, "a", "a")
        spoil(sim.world, BAD)
        Gang("one", [sim[1]]), Gang("two", [sim[2]])
        run = sim.start(**BY_RACK, drain={"busy": "evict"})
        sim.until(lambda: sim[2].phase is Phase.VERIFYING)
        sim.person.declare_driver(BAD)
        sim.finish(run)
        assert (sim[1].driver, sim[2].phase) == (NEW, Phase.FAILED)

    def test_a_busy_one_that_can_never_be_done_is_not_reserved(self, simulate):
        sim = racks(simulate, "a", "a")
        Gang("train", sim.machines)
        run = sim.converge(batch_by=RACK, max_unavailable=1, max_reserved="100%", drain={"busy": "reserve"})
        assert (run.codes, sim.cordons) == ([Code.BATCH_TOO_LARGE] * 2, [False, False])

    def test_a_member_that_is_down_keeps_it_as_it_is(self, simulate):
        sim = racks(simulate, "a", "a")
        sim[2].write(replace(sim[2].node, ready=False), "the node controller")
        assert sim.converge(**BY_RACK).codes == [Code.BATCH_WAITING, Code.NODE_UNHEALTHY]

    def test_a_held_member_gets_the_racks_driver_before_it_serves_again(self, simulate):
        sim = racks(simulate, "a", "a")
        sim.drain("gpu-2", **BY_RACK)
        assert sim.converge(**BY_RACK).codes == [DONE, Code.ON_HOLD]
        assert (finding_ids(sim.give_back("gpu-2", **BY_RACK)), sim[2].phase) == ({"still-cordoned"}, Phase.RESERVED)
        sim.converge(**BY_RACK)
        sim.require_converged()
