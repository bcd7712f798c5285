"""The general rules of a diagnosis: deadlines, where it looks, and when it proposes a restart."""

from dataclasses import replace

import pytest

from plugins.module_utils._gpu.diagnosis.admission import admission_findings
from plugins.module_utils._gpu.diagnosis.bystanders import bystander_findings
from plugins.module_utils._gpu.diagnosis.chain import diagnose
from plugins.module_utils._gpu.fleet import Fleet
from tests.unit.builders import APPS, NOW, daemonset, gpu_node, node, operand, pod
from tests.unit.gpus.broken_pods import HOURS, WAITING, Seen, ago, crashing, running, unready, warning

PCI = {"feature.node.kubernetes.io/pci-10de.present": "true"}
NFD = {"app.kubernetes.io/name": "node-feature-discovery"}
DRIVER, MANAGER, PEERMEM = "nvidia-driver-ctr", "k8s-driver-manager", "nvidia-peermem-ctr"


def with_pods(*pods, **state):
    return gpu_node(pods={each.name: each for each in pods}, **state)


def with_daemonset(gpu, labels):
    return replace(
        gpu, operator=replace(gpu.operator, daemonsets=[daemonset("image", labels, namespace="gpu-operator")])
    )


def bare(labels=None, age=HOURS, pods=()):
    return replace(gpu_node(), node=replace(node(labels=labels, offers={}), created=NOW - age), pods=pods)


def check(gpu, source, cause, said="", remedy=""):
    found = diagnose(gpu, source).finding
    assert (found.id, said in found.message, remedy in found.remedy) == (cause, True, True), found
    return found


class TestTheDriver:
    @pytest.mark.parametrize(("age", "cause"), [(60, "driver-installing"), (HOURS, "driver-stalled")])
    @pytest.mark.parametrize("part", ["init", "main"])
    def test_a_container_that_runs_has_a_deadline(self, age, cause, part):
        driver = unready("driver", age, **{"main": {DRIVER: WAITING}, part: {"slow": running(age)}})
        check(with_pods(driver), Seen({"slow": "Step 4 of 9"}), cause, "Step 4 of 9" * (age == HOURS))

    def test_the_deadline_begins_anew_after_a_long_init_container(self):
        done = {"state": {"terminated": {"exitCode": 0, "finishedAt": ago(30)}}, "ready": True}
        check(with_pods(unready("driver", init={MANAGER: done})), Seen(), "driver-installing")

    def test_the_deadline_begins_anew_when_the_node_comes_back(self):
        gpu = with_pods(unready("driver"))
        check(gpu, Seen(), "driver-stalled")
        check(replace(gpu, node=replace(gpu.node, ready_changed=NOW - 30)), Seen(), "driver-installing")

    def test_a_known_wait_of_the_manager_counts_before_the_deadline(self):
        driver, log = unready("driver", 700, {MANAGER: running(700)}), {MANAGER: "Waiting for MOFED to be installed"}
        check(with_pods(driver), Seen(log), "driver-stalled", "MOFED", "useHostMofed")

    def test_the_event_that_names_the_cause_beats_a_newer_timeout(self):
        events = [
            warning('secret "license" not found', 60),
            warning("Unable to mount: timed out waiting for the condition"),
        ]
        check(with_pods(unready("driver", 300)), Seen(events=events), "pod-cannot-start", '"license" not found')
        check(with_pods(unready("driver", 60)), Seen(events=events), "driver-installing")
        pulling = [*events, warning("Pulling image", 5, "Pulling", "Normal")]
        check(with_pods(unready("driver", 300)), Seen(events=pulling), "driver-installing")

    def test_a_sidecar_counts_only_once_the_driver_is_ready(self):
        killed = {PEERMEM: crashing(1, startedAt=ago(1270), finishedAt=ago(10))}
        spec = {"driver": {"startupProbe": {"failureThreshold": 360}}}
        building = unready("driver", 1300, main={DRIVER: running(1300), **killed})
        check(with_pods(building, spec=spec), Seen(), "driver-installing")
        built = unready("driver", 1300, main={DRIVER: running(1300, True), **killed})
        check(with_pods(built), Seen(), "driver-installing")
        broken = unready("driver", 600, main={DRIVER: running(600, True), PEERMEM: crashing()})
        log = {PEERMEM: "could not insert 'nvidia_peermem': Invalid argument"}
        check(with_pods(broken), Seen(log), "driver-sidecar-failing", "nvidia_peermem", "MOFED")

    def test_a_cure_never_lowers_the_probe(self):
        driver = unready("driver", main={DRIVER: crashing(startedAt=ago(610), finishedAt=ago(10))})
        driver = replace(driver, containers=[driver.containers[0]._replace(probe_budget=600)])
        gpu = with_pods(driver, spec={"driver": {"startupProbe": {"failureThreshold": 360}}})
        assert (
            check(gpu, Seen(), "driver-probe-timeout").fix_values["driver"]["startupProbe"]["failureThreshold"] == 360
        )
        check(gpu, Seen({DRIVER: "Could not connect to mirror.example:80"}), "package-mirror-unreachable")

    @pytest.mark.parametrize(("ended", "cause"), [(100, "driver-installing"), (HOURS, "driver-stalled")])
    def test_a_manager_that_gave_up_must_try_again(self, ended, cause):
        driver = unready("driver", init={MANAGER: crashing(startedAt=ago(ended + 300), finishedAt=ago(ended))})
        source = Seen({MANAGER: "Failed to wait for operator-validator to shutdown"})
        check(gpu_node(pods={"driver": driver, "operator-validator": None}), source, cause)
        check(with_pods(driver), source, "driver-stalled", "operator-validator")

    def test_a_lost_gpu_from_before_a_reboot_is_no_fault(self):
        gpu = with_pods(unready("driver", main={DRIVER: crashing(finishedAt=ago(300))}))
        check(gpu, Seen({DRIVER: "GPU is lost"}), "gpu-fault")
        check(
            replace(gpu, node=replace(gpu.node, ready_changed=NOW - 60)), Seen({DRIVER: "GPU is lost"}), "driver-failed"
        )


class TestWhatIsAbsent:
    def test_labels_of_feature_discovery(self):
        worker = NFD | {"role": "worker"}
        check(with_daemonset(bare(age=60), worker), Seen(), "labels-pending")
        old = with_daemonset(bare(), worker)
        check(old, Seen(), "labels-overdue", "has no pod there")
        check(old, Seen(events=[warning("Error creating: exceeded quota", HOURS)]), "pod-refused", "exceeded quota")
        master = unready(
            "master", main={"m": crashing(reason="OOMKilled")}, labels=NFD | {"role": "master"}, memory="1Gi"
        )
        check(old, Seen(pods=[master]), "operand-oom", "master is down", "node-feature-discovery.master.resources")

    def test_labels_of_the_operator(self):
        check(bare(PCI, 60), Seen(pods=[]), "labels-pending")
        check(bare(PCI), Seen(pods=[]), "operator-down", "has no pod")
        up = replace(unready("gpu-operator"), ready=True)
        check(bare(PCI), Seen({"main": "cannot reconcile"}, pods=[up]), "labels-overdue", "cannot reconcile")

    def test_a_pod_that_cannot_be_scheduled(self):
        condition = {"type": "PodScheduled", "reason": "Unschedulable", "message": "1 Insufficient cpu"}
        gpu = with_daemonset(gpu_node(pods={"device-plugin": None}), {"app": APPS["device-plugin"]})
        check(
            gpu, Seen(pods=[unready("device-plugin", conditions=[condition])]), "pod-cannot-start", "Insufficient cpu"
        )

    @pytest.mark.parametrize(("age", "cause"), [(60, "mig-changing"), (HOURS, "mig-overdue")])
    def test_the_end_of_a_mig_change(self, age, cause):
        gpu = gpu_node(labels={"nvidia.com/mig.config.state": "pending"})
        check(gpu, Seen({"main": "Waiting for clients"}, labelled=NOW - age), cause, "for clients" * (age == HOURS))

    def test_a_driver_on_the_host(self):
        toolkit = unready("container-toolkit", init={"driver-validation": running(HOURS)})
        gpu = gpu_node(pods={"driver": None, "container-toolkit": toolkit}, spec={"driver": {"enabled": False}})
        check(gpu, Seen({"driver-validation": "failed to validate the driver"}), "host-driver-missing", "to validate")


class TestOperands:
    @pytest.mark.parametrize(
        ("log", "ended", "cause"),
        [
            ("nvidia-smi: executable file not found in $PATH", {}, "toolkit-stale"),
            ("", {}, "toolkit-stale"),
            ("", {"reason": "StartError", "message": "hook: something new"}, "operand-not-ready"),
            ("", {"reason": "OOMKilled"}, "operand-oom"),
            ("something new", {}, "operand-not-ready"),
            ("Driver/library version mismatch", {}, "driver-library-mismatch"),
        ],
    )
    def test_the_toolkit_is_restarted_only_where_that_can_cure(self, log, ended, cause):
        validator = unready("operator-validator", init={"toolkit-validation": crashing(**ended)})
        check(with_pods(validator), Seen({"toolkit-validation": log}), cause, log or ended.get("message", ""))

    def test_the_validators_own_pod_has_the_cause_and_puts_off_no_deadline(self):
        validator = unready("operator-validator", init={"cuda-validation": running(20)})
        workload = unready("nvidia-cuda-validator", 20, init={"test": crashing(1)})
        check(with_pods(validator, workload), Seen({"test": "system not yet initialized"}), "fabric-not-ready")

    def test_an_unknown_logs_advice_is_the_remedy(self):
        plugin = unready("device-plugin", main={"main": crashing()})
        check(with_pods(plugin), Seen({"main": "bad flag. Please set X=1"}), "operand-not-ready", remedy="set X=1")
        check(with_pods(plugin), Seen({"main": "bad flag"}), "operand-not-ready", remedy="kubectl -n ns logs -l app=")

    def test_a_loop_without_an_error_and_an_eviction(self):
        looping = unready("container-toolkit", main={"main": {**crashing(), "lastState": {}}})
        check(with_pods(looping), Seen({"main": "Shutting down"}), "operand-not-ready", "without an error")
        evicted = unready("device-plugin", 5, phase="Failed", reason="Evicted", message="It had: [DiskPressure].")
        check(with_pods(evicted), Seen(), "disk-full", "Evicted")

    def test_a_stand_alone_plugin_that_crashes_or_finds_nothing(self):
        plugins = Fleet({}, NOW, [daemonset("nvcr.io/nvidia/k8s-device-plugin:v0.20.0")]).plugins
        gpu, log = replace(bare(PCI), operator=None, plugins=plugins), {"main": "could not load NVML library"}
        plugin = unready("plugin", main={"main": crashing()})
        check(gpu, Seen(log, pods=[plugin]), "operand-not-ready", "NVML", "default runtime")
        check(gpu, Seen(log, pods=[replace(plugin, ready=True)]), "no-gpus-advertised", "NVML", "default runtime")


def fleet_of(gpu):
    return Fleet({"n": gpu.node}, NOW, operator=gpu.operator, pods={"n": gpu.pods})


def test_broken_pods_that_no_gpu_needs_are_findings_but_no_diagnosis():
    oom = {"main": crashing(reason="OOMKilled")}
    gpu = with_pods(*(unready(app, main=oom, memory="128Mi") for app in ("nvidia-dcgm-exporter", "gpu-operator")))
    assert diagnose(gpu) is None
    found = bystander_findings(fleet_of(gpu), {"n": None}, Seen())
    assert {each.id: list(each.fix_values) for each in found} == {
        "operator-down": ["operator"],
        "side-pod-failing": ["dcgmExporter"],
    }


class TestRejectedPods:
    def user(self, age, gpus=2, **status):
        return pod(gpus=gpus, meta={"creationTimestamp": ago(age)}, status=status, nodeName="n")

    def severities(self, age=HOURS, gpus=2, others=(), reason="UnexpectedAdmissionError", **state):
        failed = [self.user(age, gpus, phase="Failed", reason=reason, message="Allocate failed")] * 3
        found = list(admission_findings(fleet_of(gpu_node(**state)), ["n"], failed, lambda name: others))
        assert all(each.id == "gpu-admission-failing" and "Allocate failed" in each.message for each in found)
        return [each.severity.value for each in found]

    def test_they_are_one_finding_for_the_node(self):
        assert self.severities() == ["error"]
        assert self.severities(reason="OutOfnvidia.com/gpu") == ["warning"]
        assert self.severities(gpus=0) == self.severities(reason="Evicted") == []

    def test_they_are_only_a_note_once_the_node_has_recovered(self):
        assert self.severities(age=90000) == ["info"]
        assert self.severities(pods={"device-plugin": operand("device-plugin", since=ago(600))}) == ["info"]
        assert self.severities(others=[self.user(600)]) == ["info"]
        assert self.severities(others=[self.user(600, gpus=1), self.user(2 * HOURS)]) == ["error"]
