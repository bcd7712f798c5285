"""One node's kubelet: runs its pods, and reports their status and the node's resources."""

import threading
import time

from ..hardware import Fault
from . import (
    conditions,
    config_manager,
    device_plugin,
    dra_plugin,
    driver,
    driver_manager,
    exporter,
    feature_discovery,
    gpu_tests,
    mig_manager,
    operator,
    other_stacks,
    pod_network,
    reboot_pods,
    training,
    validator,
)
from .container import Container
from .world import forever, has_ended, labels_of, timestamp

NOT_READY = "node.kubernetes.io/not-ready"
JOB_FINALIZER = "batch.kubernetes.io/job-tracking"
PROGRAMS = {
    "gpu-operator": operator.run,
    "upgrade-crd": operator.upgrade_crds,
    "worker": feature_discovery.label_hardware,
    "gpu-feature-discovery": feature_discovery.label_gpus,
    "k8s-driver-manager": driver_manager.run,
    "nvidia-driver-ctr": driver.run,
    "nvidia-device-plugin": device_plugin.run,
    "nvidia-device-plugin-ctr": device_plugin.run,  # the stand-alone one
    "mps-control-daemon-ctr": device_plugin.run_mps_daemon,
    "config-manager-init": config_manager.choose_once,
    "config-manager": config_manager.follow_label,
    "gpus": dra_plugin.serve_gpus,
    "compute-domains": dra_plugin.serve_compute_domains,
    "nvidia-mig-manager": mig_manager.run,
    "nvidia-container-toolkit-ctr": validator.run_toolkit,
    "driver-validation": validator.validate_driver,
    "toolkit-validation": validator.validate_toolkit,
    "plugin-validation": validator.validate_plugin,
    "nvidia-operator-validator": validator.run,
    "nvidia-sandbox-device-plugin-ctr": other_stacks.run_kubevirt_plugin,
    "nvidia-kata-sandbox-device-plugin-ctr": other_stacks.run_kata_plugin,
    other_stacks.THIRD_PARTY_PLUGIN: other_stacks.run_third_party_plugin,
    other_stacks.KAI_BINDER: other_stacks.run_kai_binder,
    training.CONTAINER: training.run,
}
COUNT_GPUS = (  # when they start
    device_plugin.run,
    feature_discovery.label_gpus,
    dra_plugin.serve_gpus,
    other_stacks.run_third_party_plugin,
    other_stacks.run_kubevirt_plugin,
    other_stacks.run_kata_plugin,
)


def _finish(container):
    yield


def _idle(container):
    yield from forever()


def _program(spec, default):
    return PROGRAMS.get(spec["name"]) or gpu_tests.program_for(spec) or reboot_pods.program_for(spec) or default


class PodRun:
    def __init__(self, host, pod):
        def containers(field, default):
            is_init = field == "initContainers"
            return [
                Container(host, pod, spec, _program(spec, default), is_init, driver.can_pull(spec["image"]), files)
                for spec in pod["spec"].get(field, [])
            ]

        files = {}
        self.host, self.meta = host, pod["metadata"]
        self.init, self.main = containers("initContainers", _finish), containers("containers", _idle)
        self.address = pod_network.new_address() if self.main[0].spec["name"] in exporter.CONTAINERS else None
        self._deadline = time.monotonic() + pod["spec"].get("activeDeadlineSeconds", float("inf"))
        self._is_overdue = False
        self._reported = None
        self._ready, self._ready_since = False, timestamp()
        self._gone_at = None
        self._prepared = None  # the DRA drivers that have prepared its claims, once all have

    def step(self, pod):
        if "deletionTimestamp" in pod["metadata"]:
            self._terminate(pod)
        elif self._is_overdue or (time.monotonic() > self._deadline and self._is_at_work(pod)):
            self._end_overdue()
        elif not self._prepare_claims(pod):
            self._report(initialized=False)
        elif not has_ended(pod):
            pending = next((container for container in self.init if not container.completed), None)
            for container in [pending] if pending else self.main:
                container.step()
            self._report(initialized=pending is None)

    def kill(self):
        for container in self.init + self.main:
            container.kill()

    def _is_at_work(self, pod):
        return not has_ended(pod) and not all(container.completed for container in self.main)

    def _end_overdue(self):
        self._is_overdue = True
        self.kill()
        for container in self.main:
            container.stopped()
        self._report(initialized=True)

    def _prepare_claims(self, pod):
        if self._prepared is None:
            world = self.host.world
            drivers = {device["driver"] for device in world.allocations(pod)}
            is_allocated = all(claim and "allocation" in claim.get("status", {}) for claim in world.claims_of(pod))
            if has_ended(pod):
                self._prepared = set()
            elif is_allocated and drivers <= self.host.machine.dra_drivers:
                self._prepared = drivers
        return self._prepared is not None

    def _terminate(self, pod):
        """A pod stays Terminating until the plugins that prepared its claims are there to release them."""
        if self._gone_at is None:
            self.kill()
            hangs = (
                self.host.has(Fault.VALIDATOR_HANGS) and labels_of({"metadata": self.meta}).get("app") == validator.APP
            )
            self._gone_at = float("inf") if hangs else time.monotonic() + self.host.world.delays.pod_shutdown
        is_released = has_ended(pod) or (self._prepared or set()) <= self.host.machine.dra_drivers
        if time.monotonic() >= self._gone_at and is_released:
            if JOB_FINALIZER in pod["metadata"].get("finalizers", ()) and pod["status"]["phase"] == "Running":
                for container in self.main:  # the pod outlasts its deletion, so its last status is seen
                    container.stopped()
                self._report(initialized=True)
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": self.meta["uid"]}}
            self.host.world.api.delete("pods", self.meta["name"], self.meta["namespace"], **options)
            self._gone_at = float("inf")

    def _phase(self, initialized):
        if all(container.completed for container in self.main):
            return "Failed" if any(container.exit_code for container in self.main) else "Succeeded"
        return "Running" if initialized and any(c.lines is not None for c in self.main) else "Pending"

    def _report(self, initialized):
        statuses = [container.status() for container in self.main]
        ready = all(status["ready"] for status in statuses)
        if ready != self._ready:
            self._ready, self._ready_since = ready, timestamp()
        status = {
            "phase": self._phase(initialized),
            "conditions": [
                {"type": "Initialized", "status": str(initialized)},
                {"type": "Ready", "status": str(ready), "lastTransitionTime": self._ready_since},
            ],
            "initContainerStatuses": [container.status() for container in self.init],
            "containerStatuses": statuses,
        }
        if self.address:
            status |= {"podIP": self.address, "podIPs": [{"ip": self.address}, {"$patch": "replace"}]}
        if self._is_overdue:
            status |= {"phase": "Failed", "reason": "DeadlineExceeded", "message": "The pod ran past its deadline"}
        if status != self._reported:
            self.host.world.api.patch(
                "pods",
                f"{self.meta['name']}/status",
                {"metadata": {"uid": self.meta["uid"]}, "status": status},
                self.meta["namespace"],
                kind="strategic-merge",
                ignore=[404, 409, 422],
            )
            self._reported = status


class Kubelet:
    def __init__(self, host):
        self.host = host
        self.runs = {}
        self.stepping = threading.Lock()
        self._boots = host.machine.boots
        self._down_since = None
        self._last_offered = {}  # resource name to (count, when)
        self._last_registered = {}  # DRA driver to when
        self._reported = {"capacity": {}, "allocatable": {}}
        self._conditions = conditions.Reporter(host)
        self._host_plugin = None

    def step(self, pods):
        machine = self.host.machine
        if self._boots != machine.boots:
            self._boots, self._down_since = machine.boots, time.monotonic()
            self.stop()
            machine.unload_driver()  # whatever a program did in its last moment
            self._last_offered = dict.fromkeys(self._last_offered, (0, 0))
            self._last_registered = dict.fromkeys(self._last_registered, -float("inf"))
            self._report_conditions([{"type": "Ready", "status": "Unknown"}])  # the node lifecycle controller's job
        if self._down_since is not None:
            if machine.stays_down or time.monotonic() - self._down_since < self.host.world.delays.reboot:
                return
            self._report_resources()
            self._remove_stale_slices()
            self._conditions.step(self._report_conditions)
            self._report_conditions([{"type": "Ready", "status": "True"}], nodeInfo={"bootID": machine.boot_id})
            self._down_since = None
        if machine.host_driver:
            machine.driver_version = machine.host_driver
            machine.ready_files.add("driver-ctr")
        if machine.has_host_plugin:
            machine.ready_files.add("runtime")
            self._host_plugin = self._host_plugin or device_plugin.run_on_host(self.host)
            next(self._host_plugin)
        for uid in self.runs.keys() - {pod["metadata"]["uid"] for pod in pods}:
            self.runs.pop(uid).kill()
        for pod in pods:
            uid = pod["metadata"]["uid"]
            if uid not in self.runs:
                self.runs[uid] = PodRun(self.host, pod)
            self.runs[uid].step(pod)
        self._report_resources()
        self._remove_stale_slices()
        self._conditions.step(self._report_conditions)
        self._lift_not_ready_taint()

    def count_gpus_again(self):
        for run in self.runs.values():
            for container in run.main:
                if PROGRAMS.get(container.spec["name"]) in COUNT_GPUS:
                    container.start_over()

    def stop(self):
        if self._host_plugin:
            self._host_plugin.close()
            self._host_plugin = None
        while self.runs:
            self.runs.popitem()[1].kill()

    def _report_conditions(self, changed, **status):
        """The node's other conditions stay."""
        body = {"status": {"conditions": changed, **status}}
        self.host.world.api.patch("nodes", f"{self.host.name}/status", body, kind="strategic-merge", ignore=[404])

    def _report_resources(self):
        """A withdrawn resource keeps its key at "0", and its capacity for some minutes."""
        now, devices, unhealthy = time.monotonic(), self.host.machine.devices, self.host.machine.unhealthy
        self._last_offered.update({name: (count, now) for name, count in devices.items()})
        linger = self.host.world.delays.capacity_linger
        status = {
            "capacity": {name: str(n if now - at <= linger else 0) for name, (n, at) in self._last_offered.items()},
            "allocatable": {
                name: str(max(devices.get(name, 0) - unhealthy.get(name, 0), 0)) for name in self._last_offered
            },
        }
        if status != self._reported:
            self.host.world.api.patch("nodes", f"{self.host.name}/status", {"status": status}, ignore=[404])
            self._reported = status

    def _remove_stale_slices(self):
        """The slices of a plugin that has gone stay for a while, and the scheduler goes on using them."""
        now = time.monotonic()
        self._last_registered |= dict.fromkeys(self.host.machine.dra_drivers, now)
        for name, seen in list(self._last_registered.items()):
            if now - seen > self.host.world.delays.slice_linger:
                dra_plugin.remove_slices(self.host, name)
                del self._last_registered[name]

    def _lift_not_ready_taint(self):
        """The node lifecycle controller's job, which is switched off."""
        node = self.host.node
        taints = node["spec"].get("taints", [])
        if any(taint["key"] == NOT_READY for taint in taints):
            others = [taint for taint in taints if taint["key"] != NOT_READY]
            version = node["metadata"]["resourceVersion"]
            self.host.patch({"metadata": {"resourceVersion": version}, "spec": {"taints": others}})
