"""The part of `Cluster` that breaks GPUs, and tells what was done to mend and to test them."""

from .hardware import APPLICATION_XIDS, Defect
from .simulator.conditions import SETTERS
from .simulator.exporter import full_name
from .waiting import wait_until


class Breakdowns:
    """Each call returns once the API server shows its effect."""

    def break_gpu(self, name, xid=79, gpu=0, cured_by="reboot", condition=None, metrics=None):
        """With `xid=None` only a test pod finds the fault. An application's XID leaves none, unless it has a condition.

        `cured_by` is "reset", for which a reboot does as well, "reboot" or None. `condition` is a key of SETTERS.
        The exporter shows `metrics` until the cure.
        """
        if cured_by not in ("reset", "reboot", None) or (condition and (condition not in SETTERS or not xid)):
            raise ValueError(f"no such fault: {xid=}, {cured_by=}, {condition=}")
        shown = {full_name(metric): value for metric, value in (metrics or {}).items()}
        with self.sandbox.simulator.changing(name) as kubelet:
            machine = kubelet.host.machine
            if xid not in APPLICATION_XIDS or condition:
                machine.gpus[gpu].defects.append(Defect(xid, cured_by, condition, shown))
            if xid:
                machine.raise_xid(gpu, xid)

    def raise_xid(self, name, xid, gpu=0):
        """An XID on a sound GPU. The plugin may withdraw it all the same, as it does for 94."""
        with self.sandbox.simulator.changing(name) as kubelet:
            kubelet.host.machine.raise_xid(gpu, xid)

    def mend_gpus(self, name):
        """As a technician does. The plugin keeps them withdrawn until it restarts."""
        with self.sandbox.simulator.changing(name) as kubelet:
            for gpu in kubelet.host.machine.gpus:
                gpu.defects, gpu.last_xid = [], 0

    def lose_gpu(self, name, returns_after_reboot=True):
        """The last GPU of a working node vanishes. The plugin and GFD start over, and count one fewer."""
        machine, was_labelled = self.world.machines[name], "nvidia.com/gpu.count" in self.labels(name)
        if len(machine.gpus) < 2:
            raise ValueError(f"{name} must keep a GPU")
        before = self.devices(name)
        with self.sandbox.simulator.changing(name) as kubelet:
            lost = machine.gpus.pop()
            machine.back_after_reboot += [lost] if returns_after_reboot else []
            kubelet.count_gpus_again()

        def is_shown():
            is_labelled = "nvidia.com/gpu.count" in self.labels(name)
            return is_labelled == was_labelled and (machine.devices or self.devices(name) != before)

        wait_until(is_shown, f"{name} to show one GPU fewer")
        self.sandbox.simulator.settle()

    def set_metric(self, name, metric, value, gpu=0):
        """For good, whatever remedy follows. `metric` may lack DCGM_FI_DEV_, and None leaves the series out."""
        self.world.machines[name].gpus[gpu].metrics[full_name(metric)] = value

    def hold_down(self, name):
        """From its next reboot the node stays down, until `let_boot`."""
        self.world.machines[name].stays_down = True

    def let_boot(self, name):
        machine = self.world.machines[name]
        machine.stays_down = False
        wait_until(lambda: self.boot_id(name) == machine.boot_id, f"{name} to boot")

    def fail_tests_on_driver(self, version):
        self.world.failing_drivers.add(version)

    def boot_id(self, name):
        return self.node(name)["status"]["nodeInfo"]["bootID"]

    def conditions(self, name):
        return {condition["type"]: condition for condition in self.node(name)["status"]["conditions"]}

    def reboots(self, name):
        return self.world.machines[name].boots

    def resets(self, name):
        """How many calls of nvidia-smi have reset GPUs."""
        return self.world.machines[name].resets

    def test_runs(self, name=None):
        """Each start of a test pod, on that node or on any, as a `Run` of simulator/gpu_tests.py."""
        return [run for run in self.world.test_runs if name in (None, run.node)]
