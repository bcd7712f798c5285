"""One run of a module: the real works and the real loop, on a simulated cluster."""

import math
from dataclasses import replace

from plugins.module_utils._common.errors import FleetError
from plugins.module_utils._common.outcome import Outcome
from plugins.module_utils._config.settings import build_settings, parse_settings
from plugins.module_utils._operations.driver.repair import RepairWork
from plugins.module_utils._operations.driver.work import DriverWork
from plugins.module_utils._operations.hardware.findings import Examined
from plugins.module_utils._operations.hardware.node_reboot import RebootWork
from plugins.module_utils._operations.hardware.repair import with_hardware
from plugins.module_utils._operations.maintenance import node_return
from plugins.module_utils._operations.maintenance.node_drain import HoldWork
from plugins.module_utils._operations.mig.work import MigWork
from plugins.module_utils._rollout.deletions import DeletionAllowance
from plugins.module_utils._rollout.goals import DRIVER, REBOOT, Goal
from plugins.module_utils._rollout.planning.predict import Predictor
from plugins.module_utils._rollout.running.loop import Loop
from plugins.module_utils._rollout.stored.progress import progress_of
from plugins.module_utils._rollout.work import Rollout
from tests.simulation.cluster import SimulatedCluster
from tests.simulation.connection import Connection


class Run:
    """`options` are those of the fleet file, and `pools` overrides them by node. Watches are up to `lag` late."""

    def __init__(
        self, world, promises, id, nodes=None, pools=None, lag=0.1, stuck_for=120, max_deletions=10, **options
    ):
        self._world, self._promises, self.id, self.lag = world, promises, id, lag
        self.settings = {
            name: build_settings(parse_settings({"allow_driver_restart": True} | options | (pools or {}).get(name, {})))
            for name in nodes or world.machines
        }
        self.deletions = DeletionAllowance(stuck_for, max_deletions)
        self.connection = Connection(world)
        self.cluster = SimulatedCluster(world, self, promises, lag)
        self.outcome, self.error = Outcome(), None
        self.started, self.stopped_at = world.queue.time, None
        self.is_over = self.was_killed = self.was_cut_off = False
        self.returns = {}
        world.log(f"{self} starts: {type(self).__name__} of {list(self.settings)} with {options}, lag {lag}")
        self.tasks = [world.queue.start(self._main)]

    def __str__(self):
        return self.id

    def code(self, name):
        return self.outcome.nodes[name].code

    @property
    def codes(self):
        """Return each node's main code, in the order of the nodes' names."""
        return [self.code(name) for name in sorted(self.outcome.nodes)]

    def reasons(self, name):
        return {reason.code for reason in self.outcome.nodes[name].reasons}

    def status(self, name):
        return self.outcome.nodes[name].status

    def stop(self):
        """Stop the playbook. The module's process lives on."""
        if self.stopped_at is None:
            self._world.log(f"the playbook of {self} is stopped")
            self.stopped_at = self._world.queue.time

    def kill(self):
        if not self.is_over:
            self._world.log(f"{self} is killed")
            self.was_killed = True
            self._exit()

    def cut_off(self, seconds, delivers_late=False):
        self._world.log(f"{self} loses the API server for {seconds:.0f} seconds")
        self.was_cut_off = True
        self.connection.cut(seconds, delivers_late)

    def at_request(self, which, call):
        """Make a call once, just before a request: the one with this number, or the next one of this kind."""

        def before_request(what):
            if which in (what, self.connection.requests):
                self.connection.before_request = lambda what: None
                call()

        self.connection.before_request = before_request

    def rollout(self, fleet):
        raise NotImplementedError

    def predict(self, rollout, fleet):
        cluster = self.cluster
        return Predictor(rollout, fleet, cluster.read_state(), cluster.diagnose, cluster.read_workloads).predict()

    def conclude(self):
        """Do what the module does after the engine has ended."""

    def _main(self):
        try:
            self._roll()
            self.conclude()
        except FleetError as error:
            self.error = error
        self.cluster.release_run_lease()
        results = {name: f"{result.status.value}: {result.reason}" for name, result in self.outcome.nodes.items()}
        self._world.log(f"{self} ends with {self.error or 'no error'}: {results}")
        self._promises.run_ended(self)
        self._exit()

    def _roll(self):
        """Do as `engine.roll` does: predict, and run the loop if there is work."""
        cluster, world = self.cluster, self._world
        self.connection.request("read the fleet")
        fleet = world.fleet()
        self.settings = {name: own for name, own in self.settings.items() if name in fleet.nodes}
        rollout = self.rollout(fleet)
        prediction = self.predict(rollout, fleet)
        if not prediction.has_work:
            self.outcome.absorb(prediction.outcome)
            return
        self.outcome.note(*prediction.warnings)
        if prediction.writes and not rollout.returns:
            cluster.announce_run()
        Loop(rollout, cluster, world.queue, self.id, self.outcome, self._say, lambda: self.stopped_at is not None).run()

    def _say(self, line):
        self._world.log(f"  {self} says: {line}")

    def _exit(self):
        self.is_over = True
        self.connection.cut(math.inf)
        self.cluster.stop_watches()
        for task in self.tasks:
            task.cancel()

    def _acknowledge(self):
        """Forget the failures on the nodes that a person has seen to, as gpu_node_drain does."""
        names = {name for name, result in self.outcome.nodes.items() if not result.status.fails}
        self.cluster.forget(lambda failure: failure.node in names)
        self._promises.failures_acknowledged(names)


class Converge(Run):
    """gpu_node_rollout. `named` says that the task lists its nodes, and `undecided` that their pool is unknown."""

    def __init__(self, *arguments, only_broken=False, named=False, undecided=(), **options):
        super().__init__(*arguments, **options)
        self.only_broken = only_broken
        for name, own in self.settings.items():
            self.settings[name] = replace(own, rollout=replace(own.rollout, is_named=named), undecided=undecided)

    def rollout(self, fleet):
        reader = self.cluster.reader
        works = (
            RepairWork(self.settings, reader, self.deletions, self.only_broken),
            DriverWork(self.settings, reader, self.deletions, self.only_broken),
            MigWork(self.settings, reader.mig_managers),
        )
        decides = {work.kind: self.settings for work in works if not (self.only_broken and work.kind == DRIVER)}
        rollout = Rollout(works, self.settings, fleet.now, self.deletions, decides=decides)
        acting = (fleet.gpu_node(name) for name, own in self.settings.items() if own.rollout.on_gpu_fault != "report")
        troubled = {node.name: found for node in acting if (found := Examined(node, *reader.examine(node))).is_troubled}
        return with_hardware(rollout, self.settings, troubled, reader.examine, self.cluster.run_command)


class Reboot(Run):
    """gpu_node_reboot, with a reason."""

    def __init__(self, *arguments, reason="a kernel", **options):
        super().__init__(*arguments, reboot_method="pod", **options)
        self._goal = Goal(REBOOT, f"for {reason}")

    def rollout(self, fleet):
        work = RebootWork(self._goal, self.settings, fleet, progress_of(self._goal, self._world.progress))
        return Rollout([work], self.settings, fleet.now, self.deletions)


class Drain(Run):
    """gpu_node_drain with `state: drained`."""

    def __init__(self, *arguments, reason="maintenance", **options):
        super().__init__(*arguments, **options)
        self.reason = reason

    def rollout(self, fleet):
        empty = {name for name in self.settings if not self._world.machines[name].jobs}
        return Rollout([HoldWork(self.reason, self.settings, empty)], self.settings, fleet.now, self.deletions)

    def conclude(self):
        self._acknowledge()


class Return(Run):
    """gpu_node_drain with `state: uncordoned`."""

    def __init__(self, *arguments, verify=True, **options):
        super().__init__(*arguments, **options)
        self._params = {"lift_any_cordon": False, "verify": verify}

    def rollout(self, fleet):
        for name, own in self.settings.items():
            node = fleet.gpu_node(name)
            self.settings[name] = node_return.for_restoring(own, node)
            self.returns[name] = node_return.request_for(node, own, self._params, only_hold=None)
        works = [MigWork(self.settings, self.cluster.reader.mig_managers)]
        return Rollout(works, self.settings, fleet.now, self.deletions, self.returns)

    def conclude(self):
        self._acknowledge()
