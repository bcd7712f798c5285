"""Promise 4: others' work survives, and we keep off a node that is paused, held or another tool's."""

from collections import defaultdict

from plugins.module_utils._common.stored import HELD_TAINT, PAUSED
from plugins.module_utils._rollout.stored.record import QUARANTINE, readable_record
from tests.simulation.actors import DO_NOT_DISRUPT, KURED, PERSON
from tests.simulation.promises.check import Check
from tests.simulation.runs import Drain

ROLLOUT, ADDED, MIG_NOTE = "gpuops.fleet/rollout", "gpuops.fleet/added", "gpuops.fleet/mig"
FAULTS = "gpuops.fleet/faults"


class OthersMarks(Check):
    """A run changes only its own annotations, lifts only its own cordon, and removes no hold unasked.

    Limits: a cordon or an annotation that is laid over ours cannot be seen. And a person who asks for a node back
    while its cordon is off does not get an earlier cordon put back.
    """

    def __init__(self, world):
        super().__init__(world)
        self.ever_cordoned = set()  # the machines that a person has cordoned
        self._cordoned, self._protected, self._own_holds = set(), set(), defaultdict(set)

    def changed_by_other(self, machine, before, by):
        node = machine.node
        if by == PERSON and not machine.record:
            if node.cordoned and not before.cordoned:
                self._cordoned.add(machine)
                self.ever_cordoned.add(machine)
            self._protected.update((machine, key) for key in DO_NOT_DISRUPT if key in node.annotations)
        if not node.cordoned and (by != "the driver manager" or not machine.record) and before.cordoned:
            self._cordoned.discard(machine)

    def changed_by_run(self, machine, before, run):
        node, name, request = machine.node, machine.name, run.returns.get(machine.name)
        changed = {key for key, _ in before.annotations.items() ^ node.annotations.items()}
        foreign = changed - {ROLLOUT, ADDED, MIG_NOTE, FAULTS, *DO_NOT_DISRUPT}
        self.require(not foreign, "foreign-marks", f"{run} changed {foreign} on {name}")
        if request and request.forgets_foreign_cordon:
            self._cordoned.discard(machine)
        is_lifted = before.cordoned and not node.cordoned and machine in self._cordoned
        self.require(not is_lifted, "foreign-cordon", f"{run} lifted a person's cordon on {name}")
        own = self._own_holds[machine, run]  # a drain that fails takes its own hold back
        own |= _holds(node) - _holds(before)
        lost = _holds(before) - _holds(node) - own - set(request.holds if request else ())
        lost -= {QUARANTINE} if run.settings[name].rollout.on_gpu_fault == "repair" else set()
        self.require(not lost, "holds", f"{run} removed the holds {lost} from {name}")
        if machine.record and ROLLOUT in changed:
            is_protected = all(node.annotations.get(key) == "true" for key in DO_NOT_DISRUPT)
            self.require(is_protected, "autoscaler-marks", f"{run} left {name} for an autoscaler to remove")

    def released(self, machine, before, run):
        node, name = machine.node, machine.name
        for key in DO_NOT_DISRUPT:
            is_foreign, is_there = (machine, key) in self._protected, key in node.annotations
            self.require(is_there or not is_foreign, "foreign-marks", f"{run} removed a person's {key} from {name}")
            self.require(is_foreign or not is_there, "own-marks", f"{run} left {key} on {name}")
        has_own = ADDED in node.annotations or any(taint["key"] == HELD_TAINT for taint in node.taints)
        self.require(not has_own, "own-marks", f"{run} left our taint or our list of marks on {name}")
        self.require(machine in self.ever_cordoned or not node.cordoned, "own-marks", f"{run} left {name} cordoned")


class HandsOff(Check):
    """No claim, eviction or action begins under a pause, another tool's mark or a new hold, or for a stopped playbook.

    No pod is force-deleted under a pause, no node is claimed after its window, and no action begins beside a job.
    Limit: a request that is already on its way, or is being retried through an outage, is not called back.
    """

    def __init__(self, world):
        super().__init__(world)
        self._cluster_paused = None
        self._marked = {}  # since when, by machine and annotation
        self._held = {}  # since when, by machine and reason

    def cluster_paused(self, is_paused):
        self._cluster_paused = self.world.queue.time if is_paused else None

    def changed_by_other(self, machine, before, by):
        for key in (PAUSED, KURED):
            if key not in machine.node.annotations:
                self._marked.pop((machine, key), None)
            elif key not in before.annotations:
                self._marked[machine, key] = self.world.queue.time
        for reason in _holds(machine.node) - _holds(before):
            self._held[machine, reason] = self.world.queue.time

    def claimed(self, machine, claim):
        run, options = claim.run, claim.run.settings[machine.name].rollout
        self._require_free(machine, claim, "claimed")
        if options.start_within is not None:
            is_late = self.could_have_seen(run, run.started + options.start_within)
            self.require(not is_late, "window", f"{run} claimed {machine.name} after its window")
        is_allowed = options.is_named or not claim.had_something_to_lose or isinstance(run, Drain)
        self.require(
            is_allowed or not _holds_at(claim) - {QUARANTINE}, "hold", f"{run} claimed {machine.name} under a hold"
        )

    def pod_evicted(self, machine, claim):
        self._require_free(machine, claim, "evicted from")

    def action_begun(self, machine, claim, goal):
        self._require_free(machine, claim, f"began {goal} on")
        self.require(not machine.jobs, "drained", f"{claim.run} began {goal} on {machine.name} beside a job")

    def pod_deleted(self, machine, pod, run, force):
        if force:
            self._require_no_pause(machine, run, f"force-deleted {pod.name} on")

    def released(self, machine, before, run):
        if readable_record(before).applied and not run.returns and readable_record(before).run != run.id:
            self._require_no_pause(machine, run, "released an earlier run's failed node,")

    def _require_free(self, machine, claim, did):
        run, text = claim.run, f"{claim.run} {did} {machine.name}"
        self._require_no_pause(machine, run, did)
        self.require(not self.could_have_seen(run, self._marked.get((machine, KURED))), "other-tool", text)
        self.require(not self.could_have_seen(run, run.stopped_at), "stopped", text)
        for reason in _holds(machine.node) - _holds_at(claim):
            self.require(not self.could_have_seen(run, self._held.get((machine, reason))), "hold", text)

    def _require_no_pause(self, machine, run, did):
        for since in (self._cluster_paused, self._marked.get((machine, PAUSED))):
            self.require(not self.could_have_seen(run, since), "pause", f"{run} {did} {machine.name}")


def _holds(node):
    record = readable_record(node)
    return set(record.holds if record else ())


def _holds_at(claim):
    return set(claim.earlier.holds if claim.earlier else ())
