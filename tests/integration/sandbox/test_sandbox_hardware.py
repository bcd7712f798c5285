"""The sandbox's faulty GPUs, reboots and test pods have the habits that the other tests rely on."""

import json

import pytest

from tests.integration.scenes import working_nodes
from tests.sandbox.api import path_of
from tests.sandbox.claims import claim_spec, use_claim
from tests.sandbox.cluster import NAMESPACE, OLD_DRIVER, WITH_DRA
from tests.sandbox.hardware import Fault
from tests.sandbox.simulator.reboot_pods import unknown_words
from tests.sandbox.simulator.world import DEPLOY, has_ended
from tests.sandbox.stacks import add_bottlerocket_node
from tests.sandbox.waiting import wait_until

pytestmark = pytest.mark.slow

NODE, GPU, PLUGIN = "gpu-1", "nvidia.com/gpu", "nvidia-device-plugin-daemonset"
CUDA, DCGM = "nvcr.io/nvidia/k8s/cuda-sample:vectoradd", "nvcr.io/nvidia/cloud-native/dcgm:4.6.0"
GUARDED = '[ "$(cat /proc/sys/kernel/random/boot_id)" = "$BOOT_ID" ] || exit 0; exec chroot /host reboot'
CLIENTS = {
    "device-plugin": PLUGIN,
    "gpu-feature-discovery": "gpu-feature-discovery",
    "dcgm-exporter": "nvidia-dcgm-exporter",
}


def log_of(cluster, pod):
    meta = pod["metadata"]
    return cluster.api.open("GET", path_of("pods", f"{meta['name']}/log", meta["namespace"])).data.decode()


def run_to_end(cluster, spec):
    """Return the pod's exit code and its log."""
    body = {"metadata": {"generateName": "once-"}, "spec": {"restartPolicy": "Never", **spec}}
    name = cluster.api.create("pods", body, "default")["metadata"]["name"]
    pod = wait_until(lambda: has_ended(pod := cluster.api.get("pods", name, "default")) and pod, "the pod's end")
    code = pod["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"]
    return pod["status"].get("reason", code), log_of(cluster, pod)


def gpu_test(image, gpus=2, **spec):
    container = {"name": "test", "image": image, "resources": {"limits": {GPU: gpus} if gpus else {}}}
    return {"containers": [container], "tolerations": [{"operator": "Exists"}], **spec}


def reboot_pod(cluster, script=GUARDED, privileged=True):
    container = {
        "name": "reboot",
        "image": "busybox:1.37.0",
        "command": ["sh", "-c", script],
        "env": [{"name": "BOOT_ID", "value": cluster.boot_id(NODE)}],
        "securityContext": {"privileged": privileged},
        "volumeMounts": [{"name": "host", "mountPath": "/host"}],
    }
    return {"nodeName": NODE, "containers": [container], "volumes": [{"name": "host", "hostPath": {"path": "/"}}]}


def counts(cluster):
    status = cluster.node(NODE)["status"]
    return int(status["allocatable"][GPU]), int(status["capacity"][GPU])


def metrics(cluster):
    name = cluster.operand(NODE, "nvidia-dcgm-exporter")["metadata"]["name"]
    response = cluster.api.open("GET", path_of("pods", f"{name}:9400/proxy/metrics", NAMESPACE))
    return response.data.decode() if response.status == 200 else response.status


def reset(cluster):
    pod = cluster.operand(NODE, "nvidia-driver-daemonset")["metadata"]["name"]
    done = cluster.sandbox.run("kubectl", "exec", "--namespace", NAMESPACE, pod, "--", "nvidia-smi", "--gpu-reset")
    return done.returncode, done.stdout


def switch_clients(cluster, on):
    cluster.api.patch("nodes", NODE, {"metadata": {"labels": {DEPLOY + key: str(on).lower() for key in CLIENTS}}})
    wait_until(lambda: all(bool(cluster.operand(NODE, app)) == on for app in CLIENTS.values()), "the GPUs' clients")


def test_a_restart_of_the_plugin_hides_a_fault_that_only_the_right_remedy_cures(cluster):
    working_nodes(cluster, 1)
    cluster.break_gpu(NODE, xid=13)
    assert counts(cluster) == (2, 2)
    cluster.break_gpu(NODE, xid=119, gpu=1, cured_by="reset", condition="eks", metrics={"ROW_REMAP_PENDING": 1})
    assert counts(cluster) == (1, 2)
    assert "XidCriticalError: Xid=119 on Device=GPU-" in log_of(cluster, cluster.operand(NODE, PLUGIN))
    assert 'err_code="119"' in metrics(cluster)
    assert "DCGM_FI_DEV_ROW_REMAP_PENDING{" in metrics(cluster)
    code, output = reset(cluster)
    assert (code, "In use by another client" in output) == (255, True)

    cluster.api.delete("pods", cluster.operand(NODE, PLUGIN)["metadata"]["name"], NAMESPACE)
    wait_until(lambda: counts(cluster) == (2, 2), "the plugin to forget")
    assert cluster.conditions(NODE)["AcceleratedHardwareReady"]["reason"] == "NvidiaXID119Error"

    cluster.break_gpu(NODE, xid=95, cured_by="reboot")
    switch_clients(cluster, on=False)
    assert (reset(cluster)[0], cluster.resets(NODE)) == (0, 1)
    switch_clients(cluster, on=True)
    wait_until(lambda: counts(cluster) == (1, 2), "the other fault to show again")
    assert cluster.conditions(NODE)["AcceleratedHardwareReady"]["status"] == "True"

    cluster.reboot(NODE)
    cluster.wait_until_working()
    assert counts(cluster) == (2, 2)
    assert 'err_code="95"' not in metrics(cluster)
    cluster.set_faults(NODE, Fault.EXPORTER_UNREACHABLE)
    assert metrics(cluster) == 503


def test_a_lost_gpu_comes_back_with_a_reboot_and_a_lasting_fault_does_too(cluster):
    working_nodes(cluster, 1)
    cluster.lose_gpu(NODE)
    assert (counts(cluster), cluster.labels(NODE)["nvidia.com/gpu.count"]) == ((1, 1), "1")
    cluster.break_gpu(NODE, cured_by=None, condition="nvsentinel")
    assert "Unable to determine the device handle" in reset(cluster)[1]
    first = cluster.boot_id(NODE)
    cluster.hold_down(NODE)
    cluster.reboot(NODE)
    assert (cluster.conditions(NODE)["Ready"]["status"], cluster.boot_id(NODE)) == ("Unknown", first)
    cluster.let_boot(NODE)
    wait_until(lambda: counts(cluster) == (1, 2), "the fault to show again")
    assert cluster.boot_id(NODE) != first
    assert cluster.conditions(NODE)["SysLogsXIDError"]["status"] == "True"


def test_a_reboot_pod_runs_again_after_the_boot(cluster):
    cluster.add_node(NODE)
    assert run_to_end(cluster, reboot_pod(cluster, privileged=False))[0] == 1
    assert (run_to_end(cluster, reboot_pod(cluster))[0], cluster.reboots(NODE)) == (0, 1)
    cluster.set_faults(NODE, Fault.NO_REBOOT_PROGRAM)
    assert run_to_end(cluster, reboot_pod(cluster))[0] == 127
    cluster.set_faults(NODE)
    cluster.api.create(
        "pods",
        {"metadata": {"name": "rash"}, "spec": reboot_pod(cluster, "chroot /host reboot") | {"restartPolicy": "Never"}},
        "default",
    )
    wait_until(lambda: has_ended(cluster.api.get("pods", "rash", "default")), "the pod's end")
    assert cluster.reboots(NODE) == 3


@pytest.mark.parametrize(
    "script", ["/nowhere/tool", "chroot /host /nowhere/tool", "PATH=nowhere tool", "echo > file", "cd"]
)
def test_a_script_that_could_get_past_the_stubs_is_refused(script):
    assert unknown_words(script)


def test_test_pods_find_a_silent_fault_on_the_gpus_that_they_get(cluster):
    working_nodes(cluster, 1)
    cluster.cordon(NODE)
    code, log = run_to_end(cluster, gpu_test(CUDA))
    assert (code, log.count("Test PASSED")) == (0, 2)
    [run] = cluster.test_runs(NODE)
    assert (run.limits, run.cordoned, run.driver) == ({GPU: 2}, True, OLD_DRIVER)

    cluster.break_gpu(NODE, xid=None, gpu=1)
    assert run_to_end(cluster, gpu_test(CUDA, gpus=1))[0] == 0
    code, log = run_to_end(cluster, gpu_test(DCGM))
    [memory] = json.loads(log[log.index("{") :])["DCGM Diagnostic"]["test_categories"][1]["tests"]
    assert (code, [result["status"] for result in memory["results"]]) == (226, ["Pass", "Fail"])

    cluster.set_faults(NODE, Fault.DCGM_SKIPS)
    code, log = run_to_end(cluster, gpu_test(DCGM))
    assert (code, "Pass" in log, "Skip" in log) == (0, False, True)
    cluster.mend_gpus(NODE)
    cluster.fail_tests_on_driver(OLD_DRIVER)
    assert run_to_end(cluster, gpu_test("example.com/gpu-test:1"))[0] == 1
    cluster.set_faults(NODE, Fault.TEST_HANGS)
    assert run_to_end(cluster, gpu_test(CUDA, activeDeadlineSeconds=1))[0] == "DeadlineExceeded"


def test_under_dra_a_test_pod_claims_every_gpu_and_an_xid_taints_one(cluster):
    cluster.add_node(NODE, "L4", gpus=3)
    cluster.install_operator(WITH_DRA)
    cluster.lose_gpu(NODE)
    use_claim(spec := gpu_test(CUDA, gpus=0), **cluster.add_claim("all", claim_spec(allocationMode="All")))
    assert run_to_end(cluster, spec)[0] == 0
    assert sorted(cluster.test_runs()[0].claimed) == ["gpu-0", "gpu-1"]
    cluster.break_gpu(NODE, xid=119, gpu=1)
    devices = [device for each in cluster.api.list("resourceslices") for device in each["spec"]["devices"]]
    assert {each["name"]: each["taints"][0]["value"] for each in devices if "taints" in each} == {"gpu-1": "119"}


def test_a_plugin_on_the_host_keeps_a_gpu_withdrawn_until_the_reboot(cluster):
    add_bottlerocket_node(cluster, NODE)
    cluster.break_gpu(NODE)
    assert counts(cluster) == (1, 2)
    cluster.reboot(NODE)
    wait_until(lambda: counts(cluster) == (2, 2), "both GPUs")


def test_every_replica_of_a_shared_gpu_is_withdrawn(cluster):
    sharing = {"version": "v1", "sharing": {"timeSlicing": {"resources": [{"name": GPU, "replicas": 4}]}}}
    config = {"create": True, "name": "plugin", "default": "four", "data": {"four": json.dumps(sharing)}}
    working_nodes(cluster, 1, devicePlugin={"config": config})
    cluster.break_gpu(NODE)
    assert counts(cluster) == (4, 8)
