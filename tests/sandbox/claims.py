"""The words of Dynamic Resource Allocation that the simulator and the tests share."""

GPU_DRIVER, DOMAIN_DRIVER = "gpu.nvidia.com", "compute-domain.nvidia.com"
CHANNEL_CLASS = "compute-domain-default-channel.nvidia.com"
ADMIN_NAMESPACE = {"metadata": {"labels": {"resource.kubernetes.io/admin-access": "true"}}}


def claim_spec(device_class=GPU_DRIVER, **exactly):
    return {"devices": {"requests": [{"name": "devices", "exactly": {"deviceClassName": device_class, **exactly}}]}}


GPU_CLAIM = claim_spec()
ADMIN_CLAIM = claim_spec(adminAccess=True)
IMEX_CLAIM = claim_spec(CHANNEL_CLASS)


def use_claim(pod, **source):
    """Give the claim to the first container of a pod's spec. `source` names the claim or its template."""
    pod["resourceClaims"] = [{"name": "devices", **source}]
    container = pod["containers"][0]
    container["resources"] = {**container.get("resources", {}), "claims": [{"name": "devices"}]}


def gpu_devices(slices, node):
    """The attributes of each GPU or MIG device that the slices list for a node, by the device's name."""
    specs = [
        each["spec"] for each in slices if (each["spec"]["driver"], each["spec"]["nodeName"]) == (GPU_DRIVER, node)
    ]
    return {
        device["name"]: {name: next(iter(value.values())) for name, value in device["attributes"].items()}
        for spec in specs
        for device in spec.get("devices", [])
    }
