"""Turns the world's changes into the events that the checks are told of."""

from plugins.module_utils._rollout.goals import Goal
from plugins.module_utils._rollout.stored.record import Phase, readable_record
from tests.simulation.promises.budget import Budget
from tests.simulation.promises.busy import Racks, Reservations
from tests.simulation.promises.canary import Canary
from tests.simulation.promises.check import Claim, is_serving
from tests.simulation.promises.guarded import Guarded
from tests.simulation.promises.others_work import HandsOff, OthersMarks
from tests.simulation.promises.results import Results
from tests.simulation.promises.verified import Verified
from tests.simulation.runs import Run
from tests.simulation.world import Observer


class Monitor(Observer):
    def __init__(self, world, runs):
        self.marks, self.results = OthersMarks(world), Results(world)
        others = HandsOff(world), Budget(world), Canary(world), Verified(world), Guarded(world, runs)
        self._checks = [self.marks, *others, Reservations(world), Racks(world), self.results]
        self._claims = {}  # the latest, by machine and run
        world.observers.append(self)

    def node_written(self, machine, before, by):
        if not isinstance(by, Run):
            self._tell("changed_by_other", machine, before, by)
            return
        self._tell("changed_by_run", machine, before, by)
        earlier, record = readable_record(before), machine.record
        if earlier and not record:
            self._tell("released", machine, before, by)
        if not record or record.run != by.id or (earlier and (earlier.run, earlier.phase) == (by.id, record.phase)):
            return
        if record.phase is Phase.DRAINING or (machine, by) not in self._claims:
            self._claims[machine, by] = Claim(by, earlier, machine.works, is_serving(machine, before))
        if record.phase is Phase.DRAINING:
            self._tell("claimed", machine, self._claims[machine, by])
        elif record.phase is Phase.APPLYING:
            self._tell("action_begun", machine, self._claims[machine, by], Goal.parse(record.goal))

    def pod_evicted(self, machine, run):
        self._tell("pod_evicted", machine, self._claims[machine, run])

    def pod_deleted(self, machine, pod, run, force):
        self._tell("pod_deleted", machine, pod, run, force)

    def pods_written(self, machine):
        self._tell("pods_written", machine)

    def node_removed(self, machine):
        self._tell("node_removed", machine)

    def cluster_paused(self, is_paused):
        self._tell("cluster_paused", is_paused)

    def failures_acknowledged(self, names):
        self._tell("failures_acknowledged", names)

    def run_ended(self, run):
        self._tell("run_ended", run)

    def _tell(self, event, *arguments):
        for check in self._checks:
            getattr(check, event)(*arguments)
