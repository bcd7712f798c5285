"""One node's GPUs: their faults, their resets, and the test and reboot pods that we launch on them."""

from dataclasses import replace

from plugins.module_utils._common.stored import REBOOT_NAMESPACE, RUN_LABEL
from plugins.module_utils._kube.api.remote_command import Completed
from plugins.module_utils._kube.objects import Condition
from tests.simulation import objects
from tests.simulation.objects import FAILED_EXIT, GFD, PLUGIN, WHOLE

POD_START, TEST, RESET = (1, 5), (20, 60), (5, 20)
BY_RESET, BY_REBOOT, BY_NOTHING = "a reset", "a reboot", "nothing"


class Gpus:
    def __init__(self, machine):
        self._machine, self._queue = machine, machine.world.queue
        self.cured_by = None  # of the fault that a GPU has now
        self.xid, self._seen_by, self._has_condition = None, None, False
        self.resets = self.boots = self.tests = 0
        self.launched = {}  # by UID
        self.fails_test = lambda: self.cured_by is not None
        self.can_reboot = True

    @property
    def is_withdrawn(self):
        """Return whether the device plugin keeps a GPU back. A new plugin does not, whatever the GPU's state."""
        plugin = self._machine.pods.get(PLUGIN)
        return plugin is not None and plugin.uid == self._seen_by

    @property
    def conditions(self):
        return (Condition("XIDErrors", "True", "", f"Xid {self.xid}"),) if self._has_condition and self.cured_by else ()

    def fail(self, xid, cured_by, has_condition=False):
        """Report an XID. With `cured_by` None it is an application's, and the GPU is sound."""
        machine = self._machine
        self.xid, self.cured_by, self._has_condition = xid, cured_by, has_condition
        self._seen_by = machine.pods[PLUGIN].uid
        machine.write(machine.reported(), f"Xid {xid}")

    def reset(self):
        machine = self._machine
        if machine.jobs or not machine.pods.keys().isdisjoint({PLUGIN, GFD}):
            return Completed(255, "In use by another client")
        if self.xid == 79 or machine.down_since is not None:
            return Completed(255, "Unable to determine the device handle")
        self.resets, machine.layout = self.resets + 1, WHOLE
        self.cured_by = None if self.cured_by == BY_RESET else self.cured_by
        self._queue.sleep(*RESET)
        return Completed(0, "All done.")

    def booted(self):
        """Cure what a reboot cures, and run the reboot pods again, as a kubelet may."""
        self.boots += 1
        self.cured_by = self.cured_by if self.cured_by == BY_NOTHING else None
        for pod, launch in list(self.launched.values()):
            if launch.namespace == REBOOT_NAMESPACE:
                self._queue.start(lambda pod=pod, launch=launch: self._run(pod, launch))

    @property
    def boot_id(self):
        return f"boot-{self.boots}"

    def launch(self, launch, run):
        pod = self._machine.new_pod(objects.job_pod(), "ours")
        pod = replace(pod, namespace=launch.namespace, labels={RUN_LABEL: run.id}, phase="Pending")
        self._put(pod, launch)
        self._queue.start(lambda: self._run(pod, launch))
        return pod

    def remove(self, pod):
        if self.launched.pop(pod.uid, None):
            self._machine.pods_changed()

    def _run(self, pod, launch):
        machine = self._machine
        self._queue.sleep(*POD_START)
        if pod.uid not in self.launched or machine.down_since is not None:
            return
        if launch.namespace == REBOOT_NAMESPACE:
            is_good = self.can_reboot
            if is_good and launch.container["env"][0]["value"] == self.boot_id:
                machine.operands.reboot()
                return
        else:
            self.tests += 1
            self._queue.sleep(*TEST)
            is_good = not (self.fails_test() or machine.jobs)
        if pod.uid in self.launched:
            ended = objects.with_main_container(pod, last_exit={} if is_good else FAILED_EXIT)
            self._put(replace(ended, phase="Succeeded" if is_good else "Failed"), launch)

    def _put(self, pod, launch):
        self.launched[pod.uid] = replace(pod, version=self._machine.world.next_id()), launch
        self._machine.pods_changed()
