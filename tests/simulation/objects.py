"""The API objects of the simulated cluster, in the parsed form that the engine reads."""

import zlib
from dataclasses import dataclass, replace
from functools import cache

from plugins.module_utils._gpu import labels
from plugins.module_utils._gpu.drivers.versions import CONTAINER
from plugins.module_utils._gpu.operator import Operator
from plugins.module_utils._kube.objects import parse_daemonset, parse_revision
from tests.unit import builders

NAMESPACE = "gpu-operator"
DRIVER, TOOLKIT, PLUGIN, GFD, MIG_MANAGER, VALIDATOR = OPERANDS = tuple(builders.APPS)
H100, A100 = builders.H100, "NVIDIA-A100-SXM4-80GB"
GPUS = 2
WHOLE, SEVENTHS, THIRDS, HALVES = "all-disabled", "all-1g.10gb", "all-2g.20gb", "all-3g.40gb"
RESOURCES = {
    WHOLE: {labels.WHOLE_GPU: GPUS},
    SEVENTHS: {"nvidia.com/mig-1g.10gb": 7 * GPUS},
    THIRDS: {"nvidia.com/mig-2g.20gb": 3 * GPUS},
    HALVES: {"nvidia.com/mig-3g.40gb": 2 * GPUS},
}
FAILED_EXIT = {"exitCode": 1, "reason": "Error"}


@dataclass(frozen=True)
class DriverTemplate:
    """The pod template of the driver DaemonSets, of which there is one for each kernel."""

    version: str
    edit: int = 0  # stands for any other change, such as a new toleration

    @property
    def image(self):
        return f"nvcr.io/nvidia/driver:{self.version}-ubuntu22.04"

    def revision(self, kernel):
        return f"{zlib.crc32(f'{self} {kernel}'.encode()):08x}"


@cache
def operator(template, kernels):
    daemonsets, revisions = [], []
    for kernel in kernels:
        name = f"nvidia-driver-{kernel}"
        pod = {
            "metadata": {"labels": {"app.kubernetes.io/component": "nvidia-driver"}},
            "spec": {
                "containers": [{"name": CONTAINER, "image": template.image}],
                "nodeSelector": {labels.KERNEL: kernel},
                "tolerations": [{"operator": "Exists"}],
            },
        }
        metadata = {"name": name, "namespace": NAMESPACE, "uid": name}
        daemonsets.append(parse_daemonset({"metadata": metadata, "spec": {"template": pod}}))
        metadata = {"name": f"{name}-{template.revision(kernel)}", "ownerReferences": [{"uid": name}]}
        revisions.append(parse_revision({"metadata": metadata, "revision": 1}))
    return Operator(NAMESPACE, {"mig": {"strategy": "mixed"}}, None, daemonsets, revisions)


def node(name, kernel, layout, has_plugin):
    """Return a node as it is before GPU feature discovery and the device plugin have reported."""
    own = {labels.PRESENT: "true", labels.KERNEL: kernel, labels.MIG_CONFIG: layout, labels.MIG_STATE: "success"}
    deploy = {labels.DEPLOY + kind: "true" if has_plugin or kind != PLUGIN else "false" for kind in OPERANDS}
    return builders.node(name, own | deploy, offers={})


def discovered_labels(product, driver):
    return {labels.PRODUCT: product, labels.COUNT: str(GPUS), labels.MIG_CAPABLE: "true", labels.DRIVER_VERSION: driver}


@cache
def operand_pod(kind):
    return replace(builders.operand(kind, ready=False), namespace=NAMESPACE)


@cache
def driver_pod(template, kernel):
    pod = operand_pod(DRIVER)
    main = pod.containers[0]._replace(name=CONTAINER, image=template.image)
    manager = main._replace(name="k8s-driver-manager", is_init=True)
    revision = {"controller-revision-hash": template.revision(kernel)}
    return replace(pod, labels=pod.labels | revision, containers=[manager, main])


@cache
def job_pod():
    return replace(builders.pod(owner="Job"), ready=True)


def version_of(driver_pod):
    return driver_pod.containers[-1].image.rpartition(":")[2].partition("-")[0]


def with_main_container(pod, **status):
    """Return the pod with its init containers done, and this status for its last container."""
    *inits, main = pod.containers
    return replace(pod, containers=[*(each._replace(ready=True) for each in inits), main._replace(**status)])
