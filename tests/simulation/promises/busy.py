"""The promises for busy fleets: jobs are spared, idle GPUs stay within the budget, and a rack has one driver."""

from collections import defaultdict

from plugins.module_utils._gpu.labels import WHOLE_GPU
from plugins.module_utils._rollout.stored.record import readable_record
from tests.simulation.objects import GPUS
from tests.simulation.promises.check import Check

RACK = "nvidia.com/gpu.clique"


class Reservations(Check):
    """Under `reserve` no job is evicted before `evict_after`, and each reservation is made within the limits.

    Limit: jobs end at any time, so the idle GPUs are judged at two moments only: when a node with idle GPUs is
    reserved, and when a run ends.
    """

    def __init__(self, world):
        super().__init__(world)
        self._shares = defaultdict(list)  # the times and the idle shares, by machine

    def pods_written(self, machine):
        used = sum(job.pod.amounts.get(WHOLE_GPU, 0) for job in machine.jobs)
        self._shares[machine] = [*self._shares[machine][-20:], (self.world.queue.time, max(1 - used / GPUS, 0))]

    def pod_evicted(self, machine, claim):
        drain = claim.run.settings[machine.name].rollout.drain
        has_consent = drain.busy != "reserve" or drain.evict_after or drain.evict_services
        self.require(has_consent, "job-spared", f"{claim.run} evicted from {machine.name} under reserve")

    def changed_by_run(self, machine, before, run):
        if readable_record(before) or not (machine.record and machine.record.is_reservation) or run.was_cut_off:
            return
        options, machines = run.settings[machine.name].rollout, self.world.machines.values()
        reserved = [each for each in machines if each.record and each.record.is_reservation]
        most = (options.max_reserved or options.max_unavailable).of(len(machines) + self.world.removed)
        self.require(len(reserved) <= most, "max-reserved", f"{run} made {len(reserved)} reservations")
        if self._least_share(machine, run):
            self._require_room(reserved, run, options, f"reserved {machine.name}")

    def run_ended(self, run):
        """Judge a run that ended undisturbed and alone. Racks are left out, since they may have to stay closed."""
        if run.error or run.stopped_at or run.was_cut_off or self.world.live_runs - {run.id}:
            return
        options = {name: settings.rollout for name, settings in run.settings.items() if settings.rollout.reserves}
        own = [each for name, each in self.world.machines.items() if name in options and each.rack is None]
        if reserved := [each for each in own if each.record and each.record.is_reservation]:
            roomiest = max(options.values(), key=lambda each: each.max_unavailable.of(len(self.world.machines)))
            self._require_room(reserved, run, roomiest, "ended")

    def _require_room(self, reserved, run, options, event):
        idle = sum(self._least_share(each, run) for each in reserved if each.record.counts_idle_gpus)
        room = options.max_unavailable.of(len(self.world.machines) + self.world.removed)
        self.require(idle <= room, "max-unavailable", f"{run} {event}, with {idle} nodes' GPUs idle")

    def _least_share(self, machine, run):
        """Return the least that was idle within the time that the run's watch and its writes may lag."""
        since, shares = self.world.queue.time - 10 - run.lag * len(self.world.machines), self._shares[machine]
        earlier = [share for time, share in shares if time < since][-1:]
        return min(earlier + [share for time, share in shares if time >= since], default=0)


class Racks(Check):
    """No run opens a node while the serving nodes of its rack all have another driver.

    Limits: a person's `uncordon`, and the moment in which NVIDIA's driver manager has lifted a cordon.
    """

    def released(self, machine, before, run):
        if run.returns or machine.rack is None or machine.node.cordoned or machine.jobs:
            return
        mates = [each for each in self.world.machines.values() if each.rack == machine.rack and each is not machine]
        serving = {each.driver for each in mates if each.works and each.record is None and not each.node.cordoned}
        self.require(not serving or machine.driver in serving, "rack", f"{run} opened {machine.name} beside {serving}")
