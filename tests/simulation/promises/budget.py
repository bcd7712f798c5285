"""Promise 5, first half: max_unavailable and max_parallel hold across overlapping runs."""

from tests.simulation.promises.check import Check, is_serving


class Budget(Check):
    """A node loses no pod and gets no action unless the budget had room for it at some time since its claim.

    Limit: a claim that arrives late, or just after another node went out by itself, can exceed the budget by a cordon
    until the run has counted again. So can nodes that break, or that people take out.
    """

    def __init__(self, world):
        super().__init__(world)
        self._excess = {}  # the limits that each claim has exceeded ever since it was made, by machine and run

    def claimed(self, machine, claim):
        self._excess[machine, claim.run] = {
            "max-parallel",
            *(["max-unavailable"] if claim.was_serving or claim.was_reserved else []),
        }
        self._count()

    def changed_by_other(self, machine, before, by):
        self._count()

    def changed_by_run(self, machine, before, run):
        self._count()

    def node_removed(self, machine):
        self._count()

    def pod_evicted(self, machine, claim):
        self._require_room(machine, claim.run)

    def action_begun(self, machine, claim, goal):
        self._require_room(machine, claim.run)

    def released(self, machine, before, run):
        self._excess.pop((machine, run), None)

    def _require_room(self, machine, run):
        self._count()
        for limit in sorted(self._excess.get((machine, run), ())):
            self.require(False, limit, f"{run} disturbed {machine.name}; out: {self._out()}, taken: {self._taken()}")

    def _count(self):
        for (machine, run), exceeded in list(self._excess.items()):
            options = run.settings[machine.name].rollout
            if sum(self._out().values()) <= options.max_unavailable.of(len(self.world.machines)):
                exceeded.discard("max-unavailable")
            if len(self._taken()) <= options.max_parallel:
                exceeded.discard("max-parallel")
            if not exceeded:
                del self._excess[machine, run]

    def _out(self):
        """Return what each node takes from the budget.

        A reservation that counts idle GPUs takes nothing here: jobs end at any time, and `Reservations` judges those.
        """
        out = {name: each for name, each in self.world.machines.items() if not is_serving(each, each.node)}
        return {
            name: not (each.record and each.record.is_reservation and each.record.counts_idle_gpus)
            for name, each in out.items()
        }

    def _taken(self):
        live, records = self.world.live_runs, {name: each.record for name, each in self.world.machines.items()}
        return {r.batch or name for name, r in records.items() if r and r.in_progress and r.run in live}
