"""Promise 5, second half: each goal starts on one node, and stays stopped if that fails."""

from dataclasses import dataclass

from plugins.module_utils._gpu.labels import MIG_CONFIG
from plugins.module_utils._rollout.goals import DRIVER, MIG, Goal
from plugins.module_utils._rollout.stored.record import Phase
from tests.simulation.objects import version_of
from tests.simulation.promises.check import Check


@dataclass
class Trial:
    """A driver version or a MIG layout that a run gave to a node, and that has not worked there."""

    target: str
    run: object
    old_pod: str | None  # the UID of the driver pod that is to be replaced
    has_failed: bool = False
    cost_jobs: bool = False


class Canary(Check):
    """A working node gets a target only if that has worked in its cohort, or is on trial on no other node.

    Nor does it get one that has failed on more than `max_failures` nodes, a canary that was removed included,
    but for a run's first if that cost no job.
    And no action begins under the name of a driver that is no longer declared, once the run's watch shows that.
    Limits: only the run that has a canary can store its removal. Until it has, and for good if it dies or loses the
    API server first, another run may start a new canary. And the nodes whose driver pods are being replaced when
    another driver is declared all get that driver.
    """

    def __init__(self, world):
        super().__init__(world)
        self._trials = {}  # by machine and kind of work
        self._proven = set()  # of (target, cohort)
        self._evicted, self._excused = set(), set()  # of (machine, run), and of (run, target)

    def action_begun(self, machine, claim, goal):
        if goal.kind not in (DRIVER, MIG):
            return
        if goal.kind == DRIVER and goal.target != self.world.driver.version:
            is_known = self.could_have_seen(claim.run, self.world.driver_declared_at + claim.run.lag)
            self.require(not is_known, "goal", f"{claim.run} began {goal} on {machine.name}, which is not declared")
        if claim.had_something_to_lose:
            self._require_not_stopped(machine, claim.run, goal)
            if (_name(goal), _cohort(machine, goal.kind)) not in self._proven:
                self._require_no_trial(machine, claim.run, goal)
        pod = machine.pods.get(DRIVER)
        self._trials[machine, goal.kind] = Trial(
            _name(goal), claim.run, pod and pod.uid, cost_jobs=(machine, claim.run) in self._evicted
        )

    def pod_evicted(self, machine, claim):
        self._evicted.add((machine, claim.run))

    def node_removed(self, machine):
        for kind in (DRIVER, MIG):
            trial = self._trials.get((machine, kind))
            if trial and not (trial.cost_jobs or trial.has_failed or (trial.run, trial.target) in self._excused):
                self._excused.add((trial.run, trial.target))
                del self._trials[machine, kind]

    def changed_by_other(self, machine, before, by):
        self.pods_written(machine)

    def changed_by_run(self, machine, before, run):
        record = machine.record
        for kind in (DRIVER, MIG):
            if not (trial := self._trials.get((machine, kind))):
                continue
            trial.has_failed |= record is not None and record.phase is Phase.FAILED
            is_blameless = trial.has_failed and not self.world.fault_of(trial.target, machine)
            if record is None or record.phase is Phase.HELD or is_blameless:
                del self._trials[machine, kind]

    def pods_written(self, machine):
        trial, pod = self._trials.get((machine, DRIVER)), machine.pods.get(DRIVER)
        if trial and not trial.has_failed and not (pod and pod.uid == trial.old_pod and not pod.terminating):
            trial.target = version_of(pod) if pod and not pod.terminating else self.world.driver.version
        if machine.works:
            for kind, target in ((DRIVER, machine.driver), (MIG, machine.node.labels[MIG_CONFIG])):
                self._proven.add((target, _cohort(machine, kind)))
                if (machine, kind) in self._trials and self._trials[machine, kind].target == target:
                    del self._trials[machine, kind]

    def failures_acknowledged(self, names):
        self._trials = {key: trial for key, trial in self._trials.items() if key[0].name not in names}

    def _require_no_trial(self, machine, run, goal):
        for other in self.world.machines.values():
            self.pods_written(other)  # a pod that is on its way out is replaced by the driver that is declared now
        options, pending, failed = run.settings[machine.name].rollout, [], []
        for (other, _), trial in self._trials.items():
            if other is machine or trial.target != _name(goal):
                continue
            if not trial.has_failed and (trial.target, _cohort(other, goal.kind)) in self._proven:
                continue  # that node is no canary
            if self._has_worked_again(other):
                continue
            if other.exists and not trial.has_failed:
                pending.append(other.name)
            elif (trial.has_failed or _is_loss_known(trial, run)) and (trial.run is run or not options.retry_failed):
                failed.append(other.name)
        text = f"{run} began {goal} on {machine.name}, though it"
        self.require(not pending, "canary", f"{text} is on trial on {pending}")
        self.require(len(failed) <= options.max_failures, "goal-stopped", f"{text} did not work on {failed}")

    def _has_worked_again(self, removed):
        """Return whether a removed node has been registered again, and its stored failure has ended."""
        world, name = self.world, removed.name
        was_stored, stands = (any(each.node == name for each in kept) for kept in (world.stored_at, world.failures))
        return not removed.exists and name in world.machines and was_stored and not stands

    def _require_not_stopped(self, machine, run, goal):
        """A drain that timed out stops other nodes, but not another try on a node whose own drain did."""
        options = run.settings[machine.name].rollout
        failed = {
            failure.node
            for failure in self.world.failures
            if Goal.parse(failure.goal).target == goal.target
            and (failure.run == run.id or not (options.retry_failed or failure.drains))
            and self.could_have_seen(run, self.world.stored_at[failure])
        }
        is_stopped = len(failed - {machine.name}) > options.max_failures
        self.require(not is_stopped, "goal-stopped", f"{run} began {goal} on {machine.name}, after {failed} failed")


def _is_loss_known(trial, run):
    owner = trial.run
    is_undisturbed = not (owner.was_killed or owner.was_cut_off)
    return is_undisturbed and (owner is run or owner.is_over)


def _name(goal):
    """Return the driver's version, or the MIG config's name without its hash."""
    return goal.target.split()[0]


def _cohort(machine, kind):
    return machine.kernel if kind == DRIVER else machine.product
