"""Setting the scene in a sandbox, and reading its state back from the API server."""

import json
from datetime import UTC, datetime, timedelta

import yaml

from .breakdowns import Breakdowns
from .claims import ADMIN_NAMESPACE, gpu_devices, use_claim
from .hardware import FAULTS_ANNOTATION, MODELS, Fault, Gpu, Machine
from .sandbox import CHART
from .simulator import validator
from .simulator.operands import DRA_OPERANDS, DRIVER, MPS_DAEMON, for_node, is_enabled
from .simulator.world import GPU_VENDORS, is_driver, is_ready, labels_of
from .waiting import wait_until

NAMESPACE = "gpu-operator"
NFD_NAMESPACE = "openshift-nfd"  # where OLM puts it
POOL = "k8s.scaleway.com/pool-name"
OLD_DRIVER = "570.195.03"
DRA_DRIVER = "580.105.08"  # DRA needs 580; a ResourceSlice spells it 580.105.8
VALUES = {"driver": {"version": OLD_DRIVER, "upgradePolicy": {"autoUpgrade": False}}}
WITH_OBJECTS = {"driver": {**VALUES["driver"], "nvidiaDriverCRD": {"enabled": True}}}
WITH_DRA = {
    "driver": {**WITH_OBJECTS["driver"], "version": DRA_DRIVER},
    "clusterPolicy": {"deployCR": False},
    "gpuCluster": {"deployCR": True},
}


def gpu_resources(node):
    allocatable = node.get("status", {}).get("allocatable", {})
    return {name: int(count) for name, count in allocatable.items() if name.startswith(GPU_VENDORS) and count != "0"}


class Cluster(Breakdowns):
    def __init__(self, sandbox):
        self.sandbox, self.api, self.world = sandbox, sandbox.api, sandbox.simulator.world

    def add_node(self, name, model=None, gpus=2, pool=None, labels=None, taints=(), cpus=32, **machine):
        machine = Machine(
            name, MODELS[model] if model else None, [Gpu() for _ in range(gpus if model else 0)], cpus=cpus, **machine
        )
        resources = {"cpu": str(cpus), "memory": "256Gi", "pods": "110"}
        node = {
            "metadata": {
                "name": name,
                "labels": {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", **(labels or {})},
            },
            "spec": {"taints": list(taints)},
            "status": {
                "capacity": resources,
                "allocatable": resources,
                "conditions": [{"type": "Ready", "status": "True"}],
                "nodeInfo": {"bootID": machine.boot_id},
                "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
                "daemonEndpoints": {"kubeletEndpoint": {"Port": self.sandbox.simulator.kubelet_port}},
            },
        }
        if pool:
            node["metadata"]["labels"][POOL] = pool
        self.api.create("nodes", node)
        self.sandbox.simulator.power_on(machine)
        wait_until(lambda: "not-ready" not in str(self.taints(name)), f"{name} to register")
        return machine

    def helm(self, *arguments, **options):
        own = {"KUBECONFIG": str(self.sandbox.folder / "sandbox.kubeconfig")}
        done = self.sandbox.run("helm", *arguments, "--namespace", NAMESPACE, env=own, **options)
        if done.returncode:
            raise RuntimeError(done.stderr)
        return done.stdout

    def install_operator(self, values=VALUES, release="gpu-operator"):
        arguments = ["install", release, CHART, "--create-namespace", "--values", "-", "--disable-openapi-validation"]
        caches = (self.world.policies, self.world.gpu_clusters, self.world.drivers)
        if all(cache.synced.is_set() for cache in caches):  # the CRDs outlive a reset
            arguments.append("--skip-crds")
        self.helm(*arguments, input=json.dumps(values), stdin=None)
        self.wait_until_working()

    def install_operator_without_helm(self, annotations=None, names_image=True, nfd_namespace=NFD_NAMESPACE):
        """As OLM and a person leave it, with none of the chart's labels on the ClusterPolicy, and NFD apart.

        Unless the ClusterPolicy `names_image`, the driver is the one in the operator's environment.
        """
        for namespace in (NAMESPACE, nfd_namespace):
            self.api.create("namespaces", {"metadata": {"name": namespace}}, ignore=[409])
        crd = yaml.safe_load((CHART / "crds/clusterpolicy.yaml").read_text())
        self.api.request("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", crd, ignore=[409])
        rendered = self.helm("template", "olm", CHART, "--values", "-", input=json.dumps(VALUES), stdin=None)
        for item in yaml.safe_load_all(rendered):
            if item["kind"] == "ClusterPolicy":
                item["metadata"] = {"name": "cluster-policy", "annotations": annotations}
                for field in () if names_image else ("repository", "image", "version"):
                    del item["spec"]["driver"][field]
                wait_until(lambda item=item: self.api.create("clusterpolicies", item, ignore=[404]), "the CRD")
            else:
                self.api.create(
                    f"{item['kind'].lower()}s", item, nfd_namespace if item["kind"] == "DaemonSet" else NAMESPACE
                )
        if not names_image:
            self.bundle_driver(OLD_DRIVER)
        self.wait_until_working()

    def bundle_driver(self, version):
        """Name the driver in the operator's environment, as each of OLM's bundles does."""
        env = [{"name": "DRIVER_IMAGE", "value": f"registry.example/nvidia/driver:{version}"}]
        patch = {"spec": {"template": {"spec": {"containers": [{"name": "gpu-operator", "env": env}]}}}}
        self.api.patch("deployments", "gpu-operator", patch, NAMESPACE, kind="strategic-merge")

    def define(self, group, kind):
        """Install the CRD of another tool's namespaced kind, with no schema."""
        plural, anything = f"{kind.lower()}s", {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": anything}}
        spec = {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]}
        crd = {"metadata": {"name": f"{plural}.{group}"}, "spec": spec}
        self.api.create("customresourcedefinitions", crd, ignore=[409])

    def add_driver_object(self, name, version, selector, **spec):
        spec = {"repository": "registry.example/nvidia", "image": "driver", "version": version, **spec}
        driver = {"apiVersion": "nvidia.com/v1alpha1", "kind": "NVIDIADriver", "metadata": {"name": name}}
        self.api.create("nvidiadrivers", {**driver, "spec": {"nodeSelector": selector, **spec}})

    def stop_operator(self):
        self.api.patch("deployments", "gpu-operator", {"spec": {"replicas": 0}}, NAMESPACE)
        wait_until(
            lambda: not self.api.list("pods", NAMESPACE, labelSelector="app=gpu-operator"), "the operator to stop"
        )

    def limit_memory(self, default):
        self.api.create("namespaces", {"metadata": {"name": NAMESPACE}}, ignore=[409])
        limits = {"limits": [{"type": "Container", "default": {"memory": default}}]}
        self.api.create("limitranges", {"metadata": {"name": "small"}, "spec": limits}, NAMESPACE)

    def release_values(self, release="gpu-operator"):
        return json.loads(self.helm("get", "values", release, "--output", "json"))

    def release_revisions(self, release="gpu-operator"):
        return len(json.loads(self.helm("history", release, "--output", "json")))

    def change_policy(self, spec):
        """Edit the ClusterPolicy's driver settings, and wait until the DaemonSet controller has seen the result."""
        before = self.api.get("daemonsets", DRIVER.app, NAMESPACE)["metadata"]["generation"]
        self.api.patch("clusterpolicies", "cluster-policy", {"spec": spec})
        wait_until(
            lambda: self.api.get("daemonsets", DRIVER.app, NAMESPACE)["status"]["observedGeneration"] > before,
            "the new driver template",
        )

    def is_working(self, name):
        """Ask the API server only once the simulator's copy says so, because this is polled."""
        host = self.world.host(name)
        return bool(self._works(name, host.node, host.pods()) and self._works(name, self.node(name), self.pods(name)))

    def _works(self, name, node, pods):
        machine = self.world.machines[name]
        pods = [pod for pod in pods if pod["metadata"]["namespace"] == NAMESPACE and is_ready(pod)]
        ready = {labels_of(pod).get("app") for pod in pods}
        ready |= {DRIVER.app} if machine.host_driver or any(map(is_driver, pods)) else set()
        if self.world.gpu_clusters.all():
            return {operand.app for operand in (DRIVER, *DRA_OPERANDS)} <= ready
        spec = next((policy["spec"] for policy in self.world.policies.all()), {})
        operands = [o for o in for_node(spec, labels_of(node)) if is_enabled(o, spec) and o is not MPS_DAEMON]
        expected = {o.app for o in operands if machine.model.profiles or o.deploy != "mig-manager"}
        has_answered = labels_of(node).get("nvidia.com/mig.config.state") == "success"
        hangs = self.world.host(name).has(Fault.MIG_MANAGER_HANGS)
        mig_idle = "nvidia-mig-manager" not in expected or has_answered or hangs
        is_labelled = "gpu-feature-discovery" not in expected or "nvidia.com/gpu.product" in labels_of(node)
        return expected <= ready and mig_idle and is_labelled and bool(gpu_resources(node))

    def wait_until_working(self):
        for name, machine in self.world.machines.items():
            if machine.gpus:
                wait_until(lambda name=name: self.is_working(name), f"the GPUs of {name}")

    def run_workload(
        self, name, selector, replicas=1, min_available=None, limits=None, claim=None, by_name=False, meta=None
    ):
        """A Deployment that tolerates every taint but the cordon's, optionally under a disruption budget.

        Each pod asks for one GPU, or for `limits`, or for a `claim` of claims.py: from a template, or `by_name`.
        `meta` has further labels and annotations for the pods.
        """
        tolerated = ("nvidia.com/gpu", "nvidia.com/gpu.product")
        limits = limits or ({} if claim else {"nvidia.com/gpu": 1})
        pod = {
            "nodeSelector": selector,
            "tolerations": [{"key": key, "operator": "Exists", "effect": "NoSchedule"} for key in tolerated],
            "containers": [{"name": "main", "image": "work:1", "resources": {"limits": limits}}],
        }
        if claim:
            use_claim(pod, **self.add_claim(name, claim, by_name))
        own = {"matchLabels": {"app": name}}
        meta = meta or {}
        template = {"metadata": {**meta, "labels": {"app": name, **meta.get("labels", {})}}, "spec": pod}
        spec = {"replicas": replicas, "selector": own, "template": template}
        self.api.create("deployments", {"metadata": {"name": name}, "spec": spec}, "default")
        wait_until(lambda: len(self.workload_pods(name)) == replicas, f"workload {name}")
        if min_available is not None:
            budget = {"metadata": {"name": name}, "spec": {"selector": own, "minAvailable": min_available}}
            self.api.create("poddisruptionbudgets", budget, "default")
            wait_until(
                lambda: self.api.get("poddisruptionbudgets", name, "default")["status"]["currentHealthy"] == replicas,
                f"budget {name}",
            )
        return self.workload_pods(name)

    def add_claim(self, name, spec, by_name=False):
        """Create a ResourceClaimTemplate, or a ResourceClaim. Return the field with which a pod refers to it."""
        self.api.patch("namespaces", "default", ADMIN_NAMESPACE)
        if by_name:
            self.api.create("resourceclaims", {"metadata": {"name": name}, "spec": spec}, "default")
            return {"resourceClaimName": name}
        self.api.create("resourceclaimtemplates", {"metadata": {"name": name}, "spec": {"spec": spec}}, "default")
        return {"resourceClaimTemplateName": name}

    def set_faults(self, name, *faults):
        self.api.patch("nodes", name, {"metadata": {"annotations": {FAULTS_ANNOTATION: ",".join(faults) or None}}})
        host = self.world.host(name)
        wait_until(lambda: all(host.has(fault) == (fault in faults) for fault in Fault), f"the faults of {name}")

    def cordon(self, name):
        self.api.patch("nodes", name, {"spec": {"unschedulable": True}})

    def reboot(self, name):
        """Return once the kubelet has reported that the GPUs are gone, or a node that is held down is not Ready."""
        machine = self.world.machines[name]
        machine.reboot()
        if machine.stays_down:
            self.sandbox.simulator.settle()
        else:
            # A plugin on the host offers them again at once.
            wait_until(lambda: not self.resources(name) or self.boot_id(name) == machine.boot_id, f"{name} to go down")

    def runs_its_operands(self, name):
        """Whether or not it offers a GPU."""
        ready = {labels_of(pod).get("app") for pod in self.pods(name, NAMESPACE) if is_ready(pod)}
        return {
            "nvidia-mig-manager",
            "nvidia-device-plugin-daemonset",
        } <= ready and "nvidia.com/gpu.product" in self.labels(name)

    def use_mig_file(self, configs):
        """A ConfigMap `mine`, as a user keeps it beside the chart."""
        document = {
            "version": "v1",
            "mig-configs": {"all-disabled": [{"devices": "all", "mig-enabled": False}], **configs},
        }
        body = {"metadata": {"name": "mine"}, "data": {"config.yaml": json.dumps(document)}}
        self.api.create("namespaces", {"metadata": {"name": NAMESPACE}}, ignore=[409])
        self.api.create("configmaps", body, NAMESPACE, ignore=[409]) or self.api.patch(
            "configmaps", "mine", body, NAMESPACE
        )

    def deadlock(self, name, overdue=timedelta(hours=1)):
        """Restart a node's driver pod, whose manager then waits for a validator that is stuck in Terminating."""
        self.set_faults(name, Fault.VALIDATOR_HANGS)
        self.api.delete("pods", self.operand(name, DRIVER.app)["metadata"]["name"], NAMESPACE)
        left = {DRIVER.app, validator.APP, None}
        wait_until(
            lambda: (
                {labels_of(pod).get("app") for pod in self.pods(name, NAMESPACE)} - {"gpu-operator"} == left
                and not gpu_resources(self.node(name))
            ),
            f"the operands of {name} to stop",
        )
        pod = wait_until(
            lambda: (pod := self.operand(name, validator.APP)) and "deletionTimestamp" in pod["metadata"] and pod,
            "the validator's deletion",
        )
        pod = self.overdue(pod, overdue)
        self.set_faults(name)
        return pod

    def overdue(self, pod, by=timedelta(hours=1), **metadata):
        """As if it had been deleted long ago. Its kubelet must be kept from ending it."""
        name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
        pod = self.api.get("pods", name, namespace)
        deadline = (datetime.now(UTC) - by).strftime("%Y-%m-%dT%H:%M:%SZ")
        pod["metadata"] |= {
            "deletionTimestamp": deadline,
            "deletionGracePeriodSeconds": 30,
            "resourceVersion": "",
            **metadata,
        }
        self.sandbox.control_plane.store.write({f"/registry/pods/{namespace}/{name}": json.dumps(pod).encode()})
        wait_until(
            lambda: self.world.pods.get(name, namespace)["metadata"].get("deletionTimestamp") == deadline,
            "the kubelet to see it",
        )
        return pod

    def node(self, name):
        return self.api.get("nodes", name)

    def labels(self, name):
        return labels_of(self.node(name))

    def taints(self, name):
        taints = self.node(name)["spec"].get("taints", [])
        return sorted(f"{taint['key']}={taint.get('value', '')}:{taint['effect']}" for taint in taints)

    def resources(self, name):
        return gpu_resources(self.node(name))

    def devices(self, name):
        """The attributes of each GPU in the node's ResourceSlices, by the device's name."""
        return gpu_devices(self.api.list("resourceslices"), name)

    def cordoned(self):
        return {node["metadata"]["name"] for node in self.api.list("nodes") if node["spec"].get("unschedulable")}

    def pods(self, node, namespace=None):
        return self.api.list("pods", namespace, fieldSelector=f"spec.nodeName={node}")

    def operand(self, node, app):
        return next((pod for pod in self.pods(node, NAMESPACE) if labels_of(pod).get("app") == app), None)

    def driver(self, name):
        """The version in the node's Ready driver pod, or None."""
        pod = next(filter(is_driver, self.pods(name, NAMESPACE)), None)
        return pod["spec"]["containers"][0]["image"].split(":")[1].split("-")[0] if pod and is_ready(pod) else None

    def workload_pods(self, name):
        return [pod for pod in self.api.list("pods", "default", labelSelector=f"app={name}") if is_ready(pod)]
