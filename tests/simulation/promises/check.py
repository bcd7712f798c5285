"""What the checks of all promises have in common: the events that they are told of."""

from dataclasses import dataclass

from plugins.module_utils._rollout.stored.record import Record

NOTICE = 2  # seconds between a run's last fresh read and the request that rests on it


class BrokenPromise(AssertionError):
    def __init__(self, rule, text):
        super().__init__(f"{rule}: {text}")
        self.rule = rule


@dataclass(frozen=True)
class Claim:
    """A node as it was when a run took it for an action."""

    run: object
    earlier: Record | None
    was_working: bool
    was_serving: bool

    @property
    def was_reserved(self):
        return self.earlier is not None and self.earlier.is_reservation

    @property
    def had_something_to_lose(self):
        return self.was_working and not (self.earlier and self.earlier.applied)


class Check:
    """A subclass overrides the events that concern its promise."""

    def __init__(self, world):
        self.world = world

    def require(self, holds, rule, text):
        if not holds:
            self.world.log(f"BROKEN: {rule}: {text}")
            self.world.queue.fail(BrokenPromise(rule, text))

    def could_have_seen(self, run, since):
        """Return whether the run must know by now what happened at that time.

        A request that is retried through an outage rests on what the run read before the outage.
        """
        return since is not None and self.world.queue.time > max(since, run.connection.outage_ends) + NOTICE

    def changed_by_other(self, machine, before, by):
        """Someone other than a run has written the node."""

    def changed_by_run(self, machine, before, run):
        """A run has written the node. The next three events follow this one where they apply."""

    def claimed(self, machine, claim):
        """The node's record has entered the phase `draining`."""

    def action_begun(self, machine, claim, goal):
        """The node's record has entered the phase `applying`."""

    def released(self, machine, before, run):
        """The node's record is gone."""

    def pod_evicted(self, machine, claim):
        pass

    def pod_deleted(self, machine, pod, run, force):
        pass

    def pods_written(self, machine):
        pass

    def node_removed(self, machine):
        pass

    def cluster_paused(self, is_paused):
        pass

    def failures_acknowledged(self, names):
        pass

    def run_ended(self, run):
        """The run has ended by itself."""


def is_serving(machine, node):
    has_record = "gpuops.fleet/rollout" in node.annotations
    return node.ready and not (node.cordoned or has_record) and (bool(node.allocatable) or not machine.has_plugin)
