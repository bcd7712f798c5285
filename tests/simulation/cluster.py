"""The engine's Cluster on the simulated world. Each method makes the requests that KubernetesCluster makes."""

import math
from concurrent.futures import Future
from contextlib import contextmanager, suppress

from greenlet import getcurrent

from plugins.module_utils._common.errors import FleetError
from plugins.module_utils._gpu.diagnosis.chain import diagnose
from plugins.module_utils._gpu.diagnosis.source import DiagnosisSource
from plugins.module_utils._gpu.fleet import Fleet, GpuNode
from plugins.module_utils._gpu.health.verdict import HardwareSource, joined, judge
from plugins.module_utils._gpu.labels import MIG_CONFIG
from plugins.module_utils._gpu.mig.manager import ManagerLog
from plugins.module_utils._gpu.occupants import Occupants, is_launched_by_us
from plugins.module_utils._kube.api.errors import Unreachable
from plugins.module_utils._kube.api.remote_command import Completed
from plugins.module_utils._kube.workloads.jobs import Jobs
from plugins.module_utils._rollout.stored.state import SharedState
from tests.simulation.connection import Watches
from tests.simulation.objects import MIG_MANAGER, NAMESPACE

BURST = 0.05
LONGEST_WAIT = 300


class SimulatedCluster:
    def __init__(self, world, run, promises, lag):
        self._world, self._queue, self._run, self._promises = world, world.queue, run, promises
        self._connection, self._request = run.connection, run.connection.request
        self._watches = Watches(world, run.connection, lag)
        self._has_lost_watches = False
        self._heartbeats = {}  # the latest that was seen and their count, by node
        self._current_at = -math.inf
        self._changes_seen = {}  # by waiting task
        self.reader = Reader(world, run.connection)
        world.observers.append(self._watches)

    def stop_watches(self):
        if self._watches in self._world.observers:
            self._world.observers.remove(self._watches)

    def release_run_lease(self):
        if self._run.id in self._world.run_leases:
            with suppress(FleetError):
                self._request("delete the run's lease")
                self._world.run_leases.pop(self._run.id, None)

    def cached_fleet(self):
        nodes, operator = dict(self._cached(self._watches.nodes)), self._operator()
        pods = {name: self._cached_operands(name) for name in nodes}
        return Fleet(nodes, self._queue.now(), operator.daemonsets, operator, pods)

    def cached_nodes(self):
        return list(self._cached(self._watches.nodes).values())

    def cached_node(self, name):
        node = self._cached(self._watches.nodes).get(name)
        return node and GpuNode(node, self._cached_operands(name), self._operator(), self._queue.now())

    def cached_occupants(self, name):
        return self._occupants(self._cached(self._watches.pods).get(name, ()))

    def cached_workloads(self, names):
        return self._workloads(self._cached(self._watches.pods), names)

    def cached_pod_uids(self, names):
        pods = self._cached(self._watches.pods)
        return {pod.uid for name in names for pod in pods.get(name, ()) if not pod.finished}

    def cache_age(self):
        return self._queue.time - self._current_at

    def read_workloads(self, names, awaited=()):
        self._request("list pods")
        return self._workloads({name: each.all_pods for name, each in self._world.machines.items()}, names)

    def update_progress(self, edit):
        self._request("patch ledger")
        self._world.progress = list(edit(self._world.progress))

    def stop_watching(self, name):
        """Do nothing: one watch serves the pods of all nodes."""

    def heartbeats(self, name):
        if not (machine := self._world.machines.get(name)):
            return None
        latest, count = self._heartbeats.get(name, (machine.heartbeat, 0))
        if not self._connection.is_down:
            latest, count = machine.heartbeat, count + (machine.heartbeat != latest)
        self._heartbeats[name] = latest, count
        return count

    def read_node(self, name):
        found = self.read_occupied_node(name)
        return found and found[0]

    def read_occupied_node(self, name):
        operator = self._operator()
        self._request("list pods")
        machine = self._world.machines.get(name)
        pods, everyone = (tuple(machine.pods.values()), machine.all_pods) if machine else ((), ())
        self._request("get node")
        machine = self._world.machines.get(name)
        return machine and (GpuNode(machine.node, pods, operator, self._queue.now()), self._occupants(everyone))

    def read_cordoned_nodes(self):
        self._request("list cordoned nodes")
        return [machine.node for machine in self._world.machines.values() if machine.node.cordoned]

    def read_occupants(self, names):
        self._request("list pods")
        machines = self._world.machines
        return {name: self._occupants(machines[name].all_pods if name in machines else ()) for name in names}

    def read_state(self):
        world = self._world
        self._request("get namespace")
        paused = world.paused
        self._request("list leases")
        live_runs = world.live_runs
        has_dead_leases = len(live_runs) < len(world.run_leases)
        self._request("get ledger")
        return SharedState(paused, live_runs, list(world.failures), has_dead_leases, progress=list(world.progress))

    def diagnose(self, node):
        return self.reader.diagnose(node)

    def require_permissions(self, candidates):
        """Allow everything. RBAC is the API server's to decide, and so is tested in the sandbox."""

    def announce_run(self):
        world = self._world
        if self._run.id not in world.run_leases:
            self._request("create the run's lease")
            world.run_leases = {run: lease for run, lease in world.run_leases.items() if not lease.has_ended}
            world.run_leases[self._run.id] = self._connection

    @contextmanager
    def claim_lease(self):
        world = self._world
        self._request("create the claim lease")
        if world.claim_lease not in (None, self._connection):
            if world.claim_lease.has_expired_leases:
                world.claim_lease = None
            yield None
            return
        world.claim_lease = self._connection
        try:
            yield self._holds_claim_lease
        finally:
            with suppress(FleetError):  # it has expired by then
                self._request("delete the claim lease")
            if world.claim_lease is self._connection:
                world.claim_lease = None

    def update_node(self, known, change, retries=True):
        current, written, sent_at = known, None, self._queue.time
        while (patch := change(current)) is not None:
            written = self._patch(current, patch, retries)
            current = written or self._get_again(known)
            if written or current is None or not retries:
                break
        if current and current.version != known.version:
            self._watches.catch_up()
            self._current_at = sent_at if written else self._current_at
        return current

    def remember(self, failure):
        self._request("patch ledger")
        others = [each for each in self._world.failures if (each.goal, each.node) != (failure.goal, failure.node)]
        self._world.failures, self._world.stored_at[failure] = [*others, failure], self._queue.time
        self._world.log(f"{failure.node}: {self._run} stores that {failure.goal} failed ({failure.cause})")

    def forget(self, is_over):
        self._request("patch ledger")
        for failure in list(filter(is_over, self._world.failures)):
            self._world.failures.remove(failure)
            self._world.log(f"{failure.node}: {self._run} forgets that {failure.goal} failed")

    def evict(self, pod, bypasses_budgets):
        self._request("evict")
        machine = self._world.machines.get(pod.node)
        for job in [job for job in machine.jobs if job.pod.uid == pod.uid] if machine else ():
            if job.is_guarded and not bypasses_budgets:
                return "its disruption budget allows none"
            self._world.log(f"{pod.node}: {self._run} evicts {pod.name}")
            self._promises.pod_evicted(machine, self._run)
            job.evict()
        return None

    def delete(self, pod, force=False):
        self._request("delete pod")
        machine = self._world.machines.get(pod.node)
        if machine and any(own.uid == pod.uid for own in machine.pods.values()):
            self._world.log(f"{pod.node}: {self._run} {'force-' * force}deletes {pod.name}")
            self._promises.pod_deleted(machine, pod, self._run, force)
            machine.operands.delete(pod, force)
        elif machine:
            machine.gpus.remove(pod)

    def launch(self, launch):
        self._request("create pod")
        if not (machine := self._world.machines.get(launch.node)):
            raise FleetError("The node is gone.")
        self._world.log(f"{launch.node}: {self._run} launches a pod in {launch.namespace}")
        return machine.gpus.launch(launch, self._run)

    def read_log(self, pod):
        self._request("get log")
        return "the last line of the log"

    def run_command(self, pod, container, command, seconds):
        self._request("exec")
        return self._world.machines[pod.node].gpus.reset()

    def record_event(self, node, record, message):
        with suppress(FleetError):
            self._request("create event")

    def start(self, call):
        future = Future()

        def run():
            try:
                future.set_result(call())
            except Exception as error:
                future.set_exception(error)
            self._watches.changed.announce()

        self._run.tasks.append(self._queue.start(run))
        return future

    def wait(self):
        """Wait for a change. The longer nothing has changed, the longer the wait, so that quiet hours cost little.

        A deadline is therefore noticed late by up to half of the quiet time before it.
        """
        changed, task = self._watches.changed, getcurrent()
        self._queue.sleep(BURST)
        if self._changes_seen.get(task) == changed.count:
            changed.wait(min(max(1, (self._queue.time - changed.last) / 2), LONGEST_WAIT))
        self._changes_seen[task] = changed.count

    def _workloads(self, pods, names):
        running = (pod for own in pods.values() for pod in own if pod.namespace != NAMESPACE)
        jobs = Jobs([*running, *self._world.pending_pods])
        return {name: self._occupants(pods.get(name, ()), jobs=jobs) for name in names}

    def _occupants(self, pods, **more):
        others = [pod for pod in pods if not is_launched_by_us(pod)]
        return Occupants(others, self._queue.now(), launched=list(filter(is_launched_by_us, pods)), **more)

    def _cached(self, watch):
        self._has_lost_watches |= self._connection.has_outlasted_retries
        if self._has_lost_watches:
            raise Unreachable("The API server could not be reached to watch.")
        return watch.items

    def _operator(self):
        return self._cached(self._watches.operator)[""]

    def _cached_operands(self, name):
        return [pod for pod in self._watches.pods.items.get(name, ()) if pod.namespace == NAMESPACE]

    def _holds_claim_lease(self):
        self._request("get the claim lease")
        return self._world.claim_lease is self._connection

    def _patch(self, known, patch, retries):
        """Return the written node, or None after a conflict or if the patch's fate is unknown."""
        try:
            self._request("patch node", retries)
        except Unreachable:
            if retries:
                raise
            return None
        machine = self._world.machines.get(known.name)
        if machine is None or (machine.node.uid, machine.node.version) != (known.uid, known.version):
            return None
        machine.patch(patch, self._run)
        written = machine.node
        return written if self._connection.is_answered() else None

    def _get_again(self, known):
        self._request("get node")
        machine = self._world.machines.get(known.name)
        return machine.node if machine and machine.node.uid == known.uid else None


class Reader(DiagnosisSource, HardwareSource):
    """Stands for ClusterReader and MigManagers: the real diagnosis, and what the MIG managers would answer."""

    def __init__(self, world, connection):
        self._world, self.mig_managers = world, MigManagers(world, connection)

    def diagnose(self, node):
        return self.examine(node)[0]

    def examine(self, node):
        software = diagnose(node, self)
        hardware = judge(node, software, self)
        return joined(node, software, hardware), hardware

    def plugin_log(self, node):
        machine = self._world.machines.get(node.name)
        return f"XidCriticalError: Xid={machine.gpus.xid}" if machine and machine.gpus.is_withdrawn else ""

    def manager_log(self, node):
        return self.mig_managers.log(node)


class MigManagers:
    def __init__(self, world, connection):
        self._world, self._connection = world, connection

    def log(self, node, fresh_for=0):
        machine = self._world.machines.get(node.name)
        if machine is None or not machine.is_ready(MIG_MANAGER):
            return ManagerLog()
        return ManagerLog(machine.node.labels[MIG_CONFIG], is_idle=not machine.operands.is_applying_layout)

    def run(self, node, action, config, seconds):
        self._connection.request("exec")
        if not (machine := self._world.machines.get(node.name)):
            raise FleetError("The MIG manager's pod is gone.")
        is_in_place = machine.layout == config or (action == "apply" and machine.operands.change_layout(config))
        return Completed(int(not is_in_place), "")

    def has_lost(self, node, config):
        return node.name in self._world.machines and self._world.machines[node.name].layout != config
