"""Promise 7, while a run lives: it puts back the cordon of each selected node that has a record."""

from collections import Counter

from tests.simulation.promises.check import Check

OPEN_AT_MOST = 60  # seconds, which cover a slow watch and a loop that is waiting for one
MOST_LIFTS = 4


class Guarded(Check):
    """No held or failed node, and none that a run is working on, stays open while that run lives and selects it.

    Limits: a run that loses the API server, and a tool that keeps lifting the cordon, on which a run gives up.
    """

    def __init__(self, world, runs):
        super().__init__(world)
        self._runs, self._opened_at, self._lifts = runs, {}, Counter()

    def changed_by_other(self, machine, before, by):
        if machine.node.cordoned or not machine.record:
            self._opened_at.pop(machine, None)
        elif before.cordoned:
            self._opened_at[machine] = opened = self.world.queue.time
            self._lifts[machine] += 1
            self.world.queue.after(OPEN_AT_MOST, lambda: self._require_closed(machine, opened))

    def changed_by_run(self, machine, before, run):
        self.changed_by_other(machine, before, run)

    def _require_closed(self, machine, opened):
        if self._opened_at.get(machine) != opened or not machine.exists or self._lifts[machine] > MOST_LIFTS:
            return
        for run in self._runs:
            is_able = run.started < opened and not (run.is_over or run.was_cut_off) and machine.name in run.settings
            is_in_charge = not machine.record.in_progress or machine.record.run == run.id
            self.require(not (is_able and is_in_charge), "guarded", f"{run} left {machine.name} open")
