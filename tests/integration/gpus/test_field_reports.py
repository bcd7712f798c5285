"""Failures that users have reported, rebuilt as objects on the real API server and seen three hours later.

No simulated kubelet runs these nodes. The test writes each pod's status, and serves its logs.
"""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import yaml

from plugins.module_utils._cluster.context import Context
from plugins.module_utils._cluster.snapshot import read_fleet
from tests.integration.logins import connect
from tests.integration.runners import statuses
from tests.sandbox.cluster import NAMESPACE
from tests.sandbox.sandbox import CHART
from tests.sandbox.simulator import kubelet_server
from tests.sandbox.simulator.world import timestamp
from tests.sandbox.waiting import wait_until

LATER = 3 * 3600
DEPLOY = "nvidia.com/gpu.deploy."
PCI = {"feature.node.kubernetes.io/pci-10de.present": "true"}
# Each operand's app, init container and container.
OPERANDS = {
    "driver": ("nvidia-driver-daemonset", "k8s-driver-manager", "nvidia-driver-ctr"),
    "container-toolkit": ("nvidia-container-toolkit-daemonset", "driver-validation", "nvidia-container-toolkit-ctr"),
    "operator-validator": ("nvidia-operator-validator", "toolkit-validation", "nvidia-operator-validator"),
    "device-plugin": ("nvidia-device-plugin-daemonset", "toolkit-validation", "nvidia-device-plugin"),
}
DONE = {"state": {"terminated": {"exitCode": 0}}, "ready": True}
UP = {"state": {"running": {}}, "ready": True}
WAITING = {"state": {"waiting": {"reason": "PodInitializing"}}}
NOT_A_FILE = "hostPath type check failed: /etc/yum.repos.d/redhat.repo is not a file"
NOT_SHARED = 'path "/run/nvidia/validations" is mounted on "/run" but it is not a shared mount'
NO_GLIBC = "version `GLIBC_2.27' not found"
NO_DNS = ["Temporary failure resolving 'mirror.example'", "Could not resolve Linux kernel version"]


def crashing(**ended):
    last = {"terminated": {"exitCode": 1, "reason": "Error", **ended}}
    return {"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": last, "restartCount": 30}


def later(client):
    client.now = lambda: client.transport.now() + LATER
    return client


class Scene:
    def __init__(self, cluster, port, logs):
        self.api, self._port, self._logs = cluster.api, port, logs
        self.api.create("namespaces", {"metadata": {"name": NAMESPACE}}, ignore=[409])
        crd = yaml.safe_load((CHART / "crds/clusterpolicy.yaml").read_text())
        self.api.create("customresourcedefinitions", crd, ignore=[409])
        policy = {"apiVersion": "nvidia.com/v1", "kind": "ClusterPolicy", "metadata": {"name": "policy"}, "spec": {}}
        wait_until(lambda: self.api.create("clusterpolicies", policy, ignore=[404]), "the CRD")
        wait_until(lambda: self.api.get("serviceaccounts", "default", NAMESPACE), "the service account")

    def node(self, name, labels, gpus=0):
        resources = {"cpu": "8", "memory": "8Gi", "pods": "110", "nvidia.com/gpu": str(gpus)}
        status = {
            "capacity": resources,
            "conditions": [{"type": "Ready", "status": "True"}],
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self._port}},
        }
        self.api.create("nodes", {"metadata": {"name": name, "labels": labels}, "status": status})
        self.api.patch("nodes", name, {"spec": {"taints": None}})

    def daemonset(self, name, labels, **spec):
        template = {"metadata": {"labels": labels}, "spec": spec}
        body = {"selector": {"matchLabels": labels}, "template": template}
        self.api.create("daemonsets", {"metadata": {"name": name, "labels": labels}, "spec": body}, NAMESPACE)

    def operands(self):
        for operand, (app, init, main) in OPERANDS.items():
            labels = {"app": app} | ({"app.kubernetes.io/component": "nvidia-driver"} if operand == "driver" else {})
            init, main = ([{"name": name, "image": "registry.example/x:580.1-os"}] for name in (init, main))
            self.daemonset(app, labels, nodeSelector={DEPLOY + operand: "true"}, initContainers=init, containers=main)

    def pod(self, node, operand):
        query = {"labelSelector": f"app={OPERANDS[operand][0]}", "fieldSelector": f"spec.nodeName={node}"}
        return wait_until(lambda: self.api.list("pods", NAMESPACE, **query), f"the {operand} of {node}")[0]

    def report(self, pod, init=DONE, main=UP, log=()):
        status = {
            "phase": "Running" if init is DONE else "Pending",
            "conditions": [{"type": "Ready", "status": str(main is UP), "lastTransitionTime": timestamp()}],
        }
        for part, own in (("initContainer", init), ("container", main)):
            base = {"image": "x", "imageID": "", "ready": False, "restartCount": 0}
            status[f"{part}Statuses"] = [base | own | {"name": c["name"]} for c in pod["spec"].get(f"{part}s", ())]
        self.api.patch("pods", f"{pod['metadata']['name']}/status", {"status": status}, NAMESPACE)
        self._logs[pod["metadata"]["name"]] = [("", line) for line in log]

    def warn(self, pod, reason, message):
        about = {"kind": "Pod", **{key: pod["metadata"][key] for key in ("name", "namespace", "uid")}}
        event = {"involvedObject": about, "type": "Warning", "reason": reason, "message": message}
        self.api.create("events", {"metadata": {"generateName": "e."}, **event}, NAMESPACE)


@pytest.fixture
def scene(cluster):
    logs = {}

    def container(namespace, pod, name):
        return SimpleNamespace(lines=logs.get(pod), previous_lines=logs.get(pod))

    server = kubelet_server.serve(cluster.sandbox.control_plane.authority, container, nullcontext())
    yield Scene(cluster, server.server_address[1], logs)
    server.shutdown()
    server.server_close()


def test_each_failure_is_named_and_only_one_that_a_restart_cures_gets_one(scene, modules):
    running = {"state": {"running": {"startedAt": timestamp()}}}
    cannot_create = {"state": {"waiting": {"reason": "CreateContainerError", "message": NOT_SHARED}}}
    cannot_start = crashing(exitCode=128, reason="StartError", message="error running hook: " * 80 + NO_GLIBC)
    watcher, host = "failed to create FS watcher: too many open files", "driver is already pre-installed on the node"
    broken = {
        "mount": ("driver", WAITING, WAITING, []),
        "host-driver": ("driver", running, WAITING, [host]),
        "dns": ("driver", DONE, crashing(), NO_DNS),
        "glibc": ("operator-validator", cannot_start, WAITING, []),
        "stale": ("operator-validator", crashing(), WAITING, ["nvidia-smi: executable file not found in $PATH"]),
        "not-shared": ("container-toolkit", cannot_create, WAITING, []),
        "inotify": ("device-plugin", DONE, crashing(), [watcher]),
    }
    for name in broken:
        scene.node(name, PCI | {DEPLOY + operand: "true" for operand in OPERANDS})
    scene.node("no-deploy-labels", PCI)
    scene.node("no-nfd", {"node.kubernetes.io/instance-type": "g5.xlarge"})
    scene.operands()
    for name, (culprit, *state) in broken.items():
        for operand in OPERANDS:
            scene.report(scene.pod(name, operand), *(state if operand == culprit else ()))
    scene.warn(scene.pod("mount", "driver"), "FailedMount", NOT_A_FILE)
    container = {"name": "main", "image": "x", "resources": {"limits": {"memory": "100Mi"}}}
    operator = {"metadata": {"name": "operator", "labels": {"app": "gpu-operator"}}}
    operator = scene.api.create("pods", operator | {"spec": {"nodeName": "dns", "containers": [container]}}, NAMESPACE)
    scene.report(operator, main=crashing(exitCode=137, reason="OOMKilled"))
    scene.api.patch(
        "namespaces", NAMESPACE, {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "baseline"}}}
    )
    volumes = [{"name": "sys", "hostPath": {"path": "/sys"}}]
    probe = {"metadata": {"name": "probe"}, "spec": {"containers": [container], "volumes": volumes}}
    pods = f"/api/v1/namespaces/{NAMESPACE}/pods"
    wait_until(lambda: not scene.api.request("POST", pods, probe, ignore=[403], dryRun="All"), "Pod Security")
    scene.daemonset("nfd-worker", {"app": "nfd-worker"}, containers=[container], volumes=volumes)
    wait_until(
        lambda: scene.api.list("events", NAMESPACE, fieldSelector="reason=FailedCreate,involvedObject.name=nfd-worker"),
        "the refusal",
    )

    found = {each["subject"]: each for each in modules.succeed("gpu_fleet_info", wrap_client=later)["findings"]}
    expected = {
        "mount": ("pod-cannot-start", NOT_A_FILE, "on the host"),
        "host-driver": ("host-driver-present", host, "driver.enabled"),
        "no-nfd": ("pod-refused", "violates PodSecurity", f"namespace {NAMESPACE} pod-security"),
        "no-deploy-labels": ("operator-down", "out of memory", "operator.resources.limits.memory"),
        "dns": ("package-mirror-unreachable", NO_DNS[0], "DNS"),
        "glibc": ("toolkit-incompatible", NO_GLIBC, "toolkit.version"),
        "not-shared": ("pod-cannot-start", NOT_SHARED, "make-rshared"),
        "inotify": ("inotify-exhausted", watcher, "fs.inotify.max_user_instances"),
    }
    for name, (id, said, remedy) in expected.items():
        assert (found[name]["id"], found[name]["severity"]) == (id, "error"), found[name]
        assert said in found[name]["message"]
        assert remedy in found[name]["remedy"], found[name]
    plan = modules.run("gpu_driver_rollout", check=True, wrap_client=later, max_unavailable="100%")
    assert [name for name, status in statuses(plan).items() if status == "changed"] == ["stale"], plan


def test_a_pod_that_the_scheduler_cannot_place_is_found_without_its_node(scene, modules):
    scene.node("full", PCI | {DEPLOY + "device-plugin": "true"})
    app, greedy = OPERANDS["device-plugin"][0], {"name": "main", "image": "x", "resources": {"requests": {"cpu": "99"}}}
    scene.daemonset(app, {"app": app}, containers=[greedy])
    wait_until(lambda: "Unschedulable" in str(scene.api.list("pods", NAMESPACE)), "the scheduler")
    [found] = modules.succeed("gpu_fleet_info", wrap_client=later)["findings"]
    assert (found["id"], "Insufficient cpu" in found["message"]) == ("pod-cannot-start", True)


def test_a_users_pod_that_the_kubelet_rejected_is_reported(scene):
    scene.node("rejecting", {}, gpus=8)
    container = {"name": "main", "image": "x", "resources": {"limits": {"nvidia.com/gpu": "1"}}}
    spec = {"nodeName": "rejecting", "containers": [container]}
    scene.api.create("pods", {"metadata": {"name": "train"}, "spec": spec}, "default")
    status = {"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": "Allocate failed: nvml: GPU is lost"}
    scene.api.patch("pods", "train/status", {"status": status}, "default")
    context = Context(connect, False, print, lambda: False)
    [found] = context.reader.findings_beside(read_fleet(context), {"rejecting": None})
    assert (found.id, found.severity.value, "GPU is lost" in found.message) == ("gpu-admission-failing", "error", True)


def test_the_age_of_a_mig_state_comes_from_its_writer(scene, modules):
    scene.node("slicing", PCI | {DEPLOY + "mig-manager": "true", "nvidia.com/mig.config.state": "pending"})
    assert modules.succeed("gpu_fleet_info")["gpu_nodes"][0]["health"] == "mig-changing"
    assert modules.succeed("gpu_fleet_info", wrap_client=later)["gpu_nodes"][0]["health"] == "mig-overdue"
