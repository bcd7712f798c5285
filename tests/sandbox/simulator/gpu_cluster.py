"""What the operator makes from a GPUCluster: the DRA driver, its DeviceClasses, a validator and an exporter."""

from ..claims import ADMIN_CLAIM, ADMIN_NAMESPACE, CHANNEL_CLASS, DOMAIN_DRIVER, GPU_DRIVER, claim_spec, use_claim
from .operands import (
    DRA_EXPORTER,
    DRA_OPERANDS,
    DRA_PLUGIN,
    DRA_VALIDATOR,
    daemonset,
    is_enabled,
    owner_reference,
    pod_of,
)

CONTROLLER = "nvidia-dra-driver-controller"
NAME_LABEL = "app.kubernetes.io/name"
DEVICE_CLASSES = {
    GPU_DRIVER: (GPU_DRIVER, "gpu"),
    "mig.nvidia.com": (GPU_DRIVER, "mig"),
    "vfio.gpu.nvidia.com": (GPU_DRIVER, "vfio"),
    CHANNEL_CLASS: (DOMAIN_DRIVER, "channel"),
    "compute-domain-daemon.nvidia.com": (DOMAIN_DRIVER, "daemon"),
}
CLAIM_TEMPLATES = {
    DRA_VALIDATOR: ("nvidia-dra-validator-gpu", ADMIN_CLAIM),
    DRA_EXPORTER: ("nvidia-dcgm-exporter-admin", claim_spec(adminAccess=True, allocationMode="All")),
}


def create_prerequisites(api, namespace, cluster):
    """Create all that it owns besides the DaemonSets."""

    def create(resource, name, spec, namespace=None):
        meta = {"name": name, "ownerReferences": [owner_reference(cluster)]}
        api.create(resource, {"metadata": meta, "spec": spec}, namespace, ignore=[409])

    api.patch("namespaces", namespace, ADMIN_NAMESPACE)
    for name, (driver, kind) in DEVICE_CLASSES.items():
        expression = f"device.driver == '{driver}' && device.attributes['{driver}'].type == '{kind}'"
        create("deviceclasses", name, {"selectors": [{"cel": {"expression": expression}}]})
    for name, claim in CLAIM_TEMPLATES.values():
        create("resourceclaimtemplates", name, {"spec": claim}, namespace)
    if _has_compute_domains(cluster):
        labels = {"app": CONTROLLER}
        pod = {"containers": [{"name": "compute-domain", "image": f"registry.example/nvidia/{CONTROLLER}:1"}]}
        spec = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
        create("deployments", CONTROLLER, spec, namespace)


def daemonsets_of(cluster):
    return [_render(operand, cluster) for operand in DRA_OPERANDS if is_enabled(operand, cluster["spec"])]


def _has_compute_domains(cluster):
    return cluster["spec"]["draDriver"]["computeDomains"]["enabled"]


def _render(operand, cluster):
    pod = pod_of(operand, cluster["spec"].get(operand.settings, {}))
    if operand in CLAIM_TEMPLATES:
        use_claim(pod, resourceClaimTemplateName=CLAIM_TEMPLATES[operand][0])
    if operand is DRA_PLUGIN:
        gpus = pod["containers"][0]
        gpus["startupProbe"] = {"grpc": {"port": 51515}}
        pod["containers"] += [{**gpus, "name": "compute-domains"}] if _has_compute_domains(cluster) else []
    at_once = 1 if operand is DRA_EXPORTER else "100%"
    strategy = {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": at_once}}
    common = cluster["spec"]["daemonsets"]
    if operand is not DRA_VALIDATOR:
        return daemonset(cluster, operand.app, {"app": operand.app}, common, pod, strategy)
    name = operand.container  # only its pods have the `app` label of the ClusterPolicy's validator
    rendered = daemonset(cluster, name, {"app": operand.app, NAME_LABEL: name}, common, pod, strategy)
    rendered["metadata"]["labels"] = rendered["metadata"]["labels"] | {"app": name}
    rendered["spec"]["selector"] = {"matchLabels": {NAME_LABEL: name}}
    return rendered
