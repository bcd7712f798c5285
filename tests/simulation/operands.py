"""What the GPU Operator's pods do on one node, with their bad habits. Times are in seconds, as (least, most)."""

from dataclasses import replace
from enum import Enum, auto

from plugins.module_utils._gpu.diagnosis.pauses import FOR_DRIVER
from plugins.module_utils._gpu.labels import DEPLOY, MIG_CONFIG, MIG_STATE
from plugins.module_utils._gpu.mig.manager import PAUSED_BY_MANAGER
from tests.simulation import objects
from tests.simulation.objects import DRIVER, FAILED_EXIT, GFD, MIG_MANAGER, OPERANDS, PLUGIN, TOOLKIT, VALIDATOR, WHOLE

POD_STOP, POD_START, REPORT = (1, 4), (2, 8), (1, 4)
DRIVER_BUILD, MIG_APPLY, REBOOT = (15, 60), (5, 25), (30, 90)
GRACE_PERIOD = 30
NOT_READY_AFTER = 40  # until then, the status of a node that is down still shows what ran before
CLIENTS = tuple(kind for kind in OPERANDS if kind != DRIVER)


class Fault(Enum):
    """How a driver version fails. A MIG layout with any of these makes the MIG manager report `failed`."""

    NO_IMAGE = auto()
    CRASHES = auto()
    NEVER_READY = auto()


DRIVER_STATUS = {
    Fault.NO_IMAGE: {"waiting_for": "ImagePullBackOff", "waiting_message": "manifest unknown"},
    Fault.CRASHES: {"waiting_for": "CrashLoopBackOff", "restarts": 3, "last_exit": FAILED_EXIT},
    Fault.NEVER_READY: {},
}


class Operands:
    def __init__(self, machine):
        self._machine, self._queue = machine, machine.world.queue
        self._task = None
        self._handled = machine.layout  # the label that the MIG manager last acted on
        self.is_applying_layout = False
        self.has_stale_toolkit = False
        self.sticking = set()  # the kinds whose present pod will stay Terminating until it is forced

    def begin(self):
        """Put the pods of a node that has worked for a day in place."""
        machine, long_ago = self._machine, self._queue.now() - 86400
        pods = {kind: self._ready(self._new_pod(kind)) for kind in OPERANDS if self._is_wanted(kind)}
        machine.pods = {kind: replace(pod, created=long_ago, ready_changed=long_ago) for kind, pod in pods.items()}
        machine.node = machine.reported()
        self._restart(self._operate)

    def stop(self):
        self.is_applying_layout = False
        if self._task:
            self._task.cancel()

    def delete(self, pod, force=False):
        for kind in [kind for kind, own in self._machine.pods.items() if own.uid == pod.uid]:
            if force:
                self._remove({kind: pod.uid})
            else:
                self._terminate([kind])

    def follow_labels(self):
        """Remove the pods whose deploy label is no longer `true`, as their DaemonSets do."""
        self._terminate([kind for kind in self._machine.pods if not self._is_wanted(kind)])

    def break_toolkit(self):
        """Leave the validator crashing until the toolkit's pod is replaced."""
        self.has_stale_toolkit = True
        status = {"name": "toolkit-validation", "ready": False, "restarts": 3, "last_exit": FAILED_EXIT}
        pod = objects.with_main_container(self._machine.pods[VALIDATOR], **status)
        self._machine.put_pods({VALIDATOR: replace(pod, ready=False)})

    def leave_terminating(self, kind):
        self.sticking.add(kind)
        self._terminate([kind])

    def reboot(self):
        if self._machine.down_since is None:
            self._machine.down_since = self._queue.time
            self._restart(self._boot)

    def change_layout(self, layout):
        """Do what nvidia-mig-parted does, and return whether it succeeded."""
        machine = self._machine
        self._queue.sleep(*MIG_APPLY)
        if machine.world.fault_of(layout, machine) or machine.jobs:
            return False
        machine.layout = layout
        return True

    def _restart(self, call):
        self.stop()
        self._task = self._queue.start(call)

    def _boot(self):
        machine, seconds = self._machine, self._queue.random.uniform(*REBOOT)
        self._queue.sleep(min(seconds, NOT_READY_AFTER))
        if seconds > NOT_READY_AFTER:
            machine.write(replace(machine.node, ready=False), "the node controller")
            self._queue.sleep(seconds - NOT_READY_AFTER)
        for job in list(machine.jobs):
            job.end()
        driver, machine.down_since = machine.pods.get(DRIVER), None
        machine.put_pods(dict.fromkeys(kind for kind in machine.pods if kind != DRIVER or driver.terminating))
        if DRIVER in machine.pods:
            containers = [each._replace(ready=False) for each in driver.containers]
            machine.put_pods({DRIVER: replace(driver, ready=False, containers=containers)})
        self.has_stale_toolkit, self.sticking = False, set()
        machine.gpus.booted()
        machine.write(replace(machine.reported(), ready=True, ready_changed=self._queue.now()), "the kubelet")
        self._install_driver()

    def _install_driver(self):
        machine = self._machine
        if DRIVER not in machine.pods:
            self._queue.sleep(0.5)
            machine.put_pods({DRIVER: self._new_pod(DRIVER)})
        self._run_driver_manager()
        version = objects.version_of(machine.pods[DRIVER])
        fault = machine.world.fault_of(version, machine)
        self._queue.sleep(*(POD_START if fault is Fault.NO_IMAGE else DRIVER_BUILD))
        if fault:
            machine.put_pods({DRIVER: objects.with_main_container(machine.pods[DRIVER], **DRIVER_STATUS[fault])})
            return
        machine.driver = version
        machine.put_pods({DRIVER: self._ready(machine.pods[DRIVER])})
        self._operate()

    def _run_driver_manager(self):
        """Stop the driver's clients, unload it, which wipes the MIG layout, and lift any cordon."""
        machine, by = self._machine, "the driver manager"
        self._queue.sleep(*POD_START)
        machine.label(self._relabelled("true", FOR_DRIVER, CLIENTS), by)
        machine.changed.until(lambda: machine.pods.keys() == {DRIVER})
        for job in list(machine.jobs):
            job.end()
        machine.driver, machine.layout = None, WHOLE
        resumed = self._relabelled(FOR_DRIVER, "true", CLIENTS)
        machine.patch({"metadata": {"labels": resumed}, "spec": {"unschedulable": False}}, by)
        machine.put_pods({DRIVER: objects.with_main_container(machine.pods[DRIVER])})

    def _operate(self):
        """Keep the driver's clients running, and the layout as the label selects it."""
        machine = self._machine
        while True:
            if machine.is_ready(MIG_MANAGER) and machine.node.labels[MIG_CONFIG] != self._handled:
                self._run_mig_manager()
            elif self._startable():
                self._start_clients()
            elif machine.reported() != machine.node:
                self._queue.sleep(*REPORT)
                machine.write(machine.reported(), "the kubelet")
            else:
                machine.changed.wait()

    def _run_mig_manager(self):
        machine, by, clients = self._machine, "the MIG manager", (PLUGIN, GFD)
        layout = self._handled = machine.node.labels[MIG_CONFIG]
        if layout == machine.layout:
            machine.label({MIG_STATE: "success"}, by)
            return
        self.is_applying_layout = True
        machine.label({MIG_STATE: "pending"} | self._relabelled("true", PAUSED_BY_MANAGER, clients), by)
        machine.changed.until(lambda: machine.pods.keys().isdisjoint(clients))
        state = "success" if self.change_layout(layout) else "failed"
        self.is_applying_layout = False
        machine.label({MIG_STATE: state} | self._relabelled(PAUSED_BY_MANAGER, "true", clients), by)

    def _start_clients(self):
        machine = self._machine
        machine.put_pods({kind: self._new_pod(kind) for kind in self._startable() if kind not in machine.pods})
        self._queue.sleep(*POD_START)
        started = [kind for kind in self._startable() if kind in machine.pods]
        if MIG_MANAGER in started:
            self._handled = None
        machine.put_pods({kind: self._ready(machine.pods[kind]) for kind in started})

    def _startable(self):
        pods, blocked = self._machine.pods, VALIDATOR if self.has_stale_toolkit else None
        unready = (kind for kind in CLIENTS if kind not in pods or not (pods[kind].ready or pods[kind].terminating))
        return [kind for kind in unready if kind != blocked and self._is_wanted(kind)]

    def _terminate(self, kinds):
        machine, deadline = self._machine, self._queue.now() + GRACE_PERIOD
        pods = {kind: machine.pods[kind] for kind in kinds if not machine.pods[kind].terminating}
        if not pods:
            return
        if DRIVER in pods and machine.down_since is None:
            self.stop()
        machine.put_pods({kind: replace(pod, ready=False, deletion_deadline=deadline) for kind, pod in pods.items()})
        leaving = {kind: pod.uid for kind, pod in pods.items() if kind not in self.sticking}
        self._queue.after(self._queue.random.uniform(*POD_STOP), lambda: self._remove(leaving))

    def _remove(self, uids):
        machine = self._machine
        kinds = [kind for kind, uid in uids.items() if kind in machine.pods and machine.pods[kind].uid == uid]
        if not kinds or machine.down_since is not None:
            return
        self.sticking.difference_update(kinds)
        self.has_stale_toolkit &= TOOLKIT not in kinds
        machine.put_pods(dict.fromkeys(kinds))
        if PLUGIN in kinds or GFD in kinds:
            machine.write(machine.reported(), "the kubelet")
        if DRIVER in kinds:
            self._restart(self._install_driver)
        elif MIG_MANAGER in kinds and self.is_applying_layout:
            self._restart(self._operate)

    def _is_wanted(self, kind):
        return self._machine.node.labels[DEPLOY + kind] == "true"

    def _relabelled(self, old, new, kinds):
        return {DEPLOY + kind: new for kind in kinds if self._machine.node.labels[DEPLOY + kind] == old}

    def _new_pod(self, kind):
        machine = self._machine
        pod = objects.driver_pod(machine.world.driver, machine.kernel) if kind == DRIVER else objects.operand_pod(kind)
        return replace(machine.new_pod(pod, kind), node_selector={DEPLOY + kind: "true"})

    def _ready(self, pod):
        pod = objects.with_main_container(pod, ready=True, restarts=0, last_exit={}, waiting_for=None)
        return replace(pod, ready=True, ready_changed=self._queue.now())
