"""Promise 8: results are true. That every run ends is checked where it is awaited, in `Simulation.finish`."""

from collections import defaultdict
from dataclasses import dataclass, field

from plugins.module_utils._common.codes import Code
from plugins.module_utils._common.outcome import Status
from plugins.module_utils._gpu.labels import MIG_CONFIG
from plugins.module_utils._rollout.goals import DRIVER, MIG
from plugins.module_utils._rollout.stored.record import Phase
from tests.simulation.promises.check import Check
from tests.simulation.runs import Converge, Drain

CLAIMS_OF_WORK = {Code.DRIVER_REPLACED: DRIVER, Code.MIG_APPLIED: MIG}


@dataclass
class Deeds:
    """What one run really did to one node."""

    drains: int = 0
    kinds: set = field(default_factory=set)
    evicted: int = 0
    forced: int = 0
    has_failed: bool = False
    was_drained_and_held: bool = False


class Results(Check):
    """Each node gets a result, which names the evictions, forced deletes and failures, and claims nothing untrue.

    A run that reports no trouble for a node leaves it as declared, unless something else has changed it meanwhile.
    Limit: a pod that goes by itself just before its eviction is named as evicted.
    """

    def __init__(self, world):
        super().__init__(world)
        self.deeds = defaultdict(Deeds)  # by run and node name
        self._written_by = defaultdict(list)  # the times and the runs, by machine

    def changed_by_run(self, machine, before, run):
        deeds = self.deeds[run, machine.name]
        self._written_by[machine].append((self.world.queue.time, run))
        deeds.was_drained_and_held |= machine.phase is Phase.HELD and not machine.jobs
        deeds.has_failed |= machine.phase is Phase.FAILED and machine.record.run == run.id

    def claimed(self, machine, claim):
        self.deeds[claim.run, machine.name].drains += 1

    def action_begun(self, machine, claim, goal):
        self.deeds[claim.run, machine.name].kinds.add(goal.kind)

    def pod_evicted(self, machine, claim):
        self.deeds[claim.run, machine.name].evicted += 1

    def pod_deleted(self, machine, pod, run, force):
        self.deeds[run, machine.name].forced += force
        forced = sum(self.deeds[run, name].forced for name in run.settings)
        self.require(forced <= run.deletions.most, "max-deletions", f"{run} force-deleted {forced} pods")

    def run_ended(self, run):
        self.require(run.error is None or run.was_cut_off, "results", f"{run} failed: {run.error}")
        for name in run.settings:
            if name in run.outcome.nodes:
                self._require_true(run, name, self.deeds[run, name])
            else:
                self.require(run.error, "results", f"{run} has no result for {name}")

    def _require_true(self, run, name, deeds):
        status, reasons, machine = run.status(name), run.reasons(name), self.world.machines.get(name)

        def require(holds, text):
            self.require(holds, "results", f"{run} reports {run.outcome.nodes[name]} for {name}, {text}")

        require(not deeds.evicted or Code.PODS_EVICTED in reasons, "but evicted pods")
        require(not deeds.forced or Code.PODS_FORCE_DELETED in reasons, "but force-deleted pods")
        require(not deeds.has_failed or status is Status.FAILED, "but recorded a failure")
        require(not (deeds.kinds or deeds.evicted) or run.outcome.changed, "and no change")
        for code, kind in CLAIMS_OF_WORK.items():
            require(code not in reasons or kind in deeds.kinds, "which it did not do")
        if status not in (Status.OK, Status.CHANGED) or machine is None or not self._was_left_to(run, machine):
            return
        if isinstance(run, Drain) and status is Status.CHANGED:
            require(deeds.was_drained_and_held, "which it did not drain")
        if isinstance(run, Converge) and not run.only_broken and self.world.driver_declared_at <= run.started:
            require(machine.has_current_driver_pod, "whose driver is outdated")
            require(run.settings[name].mig_config in (None, machine.node.labels[MIG_CONFIG]), "with another layout")
            require(not (machine.record and machine.record.run == run.id and machine.record.applied), "unverified")

    def _was_left_to(self, run, machine):
        """Return whether no other run has written the node since this one began, nor has it been registered again."""
        others = (by for time, by in self._written_by[machine] if by is not run and time >= run.started - run.lag)
        return not any(others) and machine.registered_at <= run.started
