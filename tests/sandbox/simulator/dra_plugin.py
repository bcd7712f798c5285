"""The DRA driver's kubelet plugins, for GPUs and for IMEX channels. They look at the hardware once, when they start.

They leave their ResourceSlices behind when they stop, and the kubelet removes those only later.
"""

import contextlib
import uuid

from ..api import path_of
from ..claims import DOMAIN_DRIVER, GPU_DRIVER
from ..hardware import OFF_THE_BUS, Fault
from .driver import CUDA_OF_VERSION
from .world import forever, sleep
from .xids import XidWatch

XID_TAINT = {"key": "gpu.nvidia.com/xid", "effect": "NoSchedule"}


def serve_gpus(container):
    host = container.host
    yield from sleep(container.delays.plugin_start)
    if not host.has(Fault.DRA_PLUGIN_CRASHES) and host.machine.driver_version:
        xids = XidWatch(host)
        devices = _tainted(_gpu_devices(host), xids.poll())
        with _registered(container, GPU_DRIVER, devices):
            while not host.has(Fault.DRA_PLUGIN_CRASHES):
                marked = _tainted(devices, xids.poll())  # a taint stays until the plugin restarts
                if host.has(Fault.GPU_TAINTED):
                    marked[0] = _with_taint(marked[0], OFF_THE_BUS)
                if marked != devices:
                    _publish(host, GPU_DRIVER, devices := marked)
                yield
    container.log("Error: error creating driver: failed to initialize NVML")
    return 1


def gpu_index(device_name):
    return int(device_name.split("-")[1])


def _tainted(devices, xids):
    xid_of = dict(xids)
    return [_with_taint(each, xid) if (xid := xid_of.get(gpu_index(each["name"]))) else each for each in devices]


def _with_taint(device, xid):
    return {**device, "taints": [{**XID_TAINT, "value": str(xid)}]}


def serve_compute_domains(container):
    yield from sleep(container.delays.plugin_start)
    devices = [
        {"name": f"{kind}-0", "attributes": {"type": {"string": kind}, "id": {"int": 0}}}
        for kind in ("channel", "daemon")
    ]
    if container.machine.clique:
        container.host.label({"nvidia.com/gpu.clique": container.machine.clique})
    with _registered(container, DOMAIN_DRIVER, devices):
        yield from forever()


@contextlib.contextmanager
def _registered(container, driver, devices):
    """While this lasts, the kubelet can prepare and release that driver's claims."""
    _publish(container.host, driver, devices)
    container.machine.dra_drivers.add(driver)
    container.probe_passes = True
    try:
        yield
    finally:
        container.machine.dra_drivers.discard(driver)


def remove_slices(host, driver):
    selector = f"spec.nodeName={host.name},spec.driver={driver}"
    host.world.api.request("DELETE", path_of("resourceslices"), fieldSelector=selector)


def _publish(host, driver, devices):
    """A slice that is still there is changed in place, and its pool keeps its generation."""
    api = host.world.api
    for live in api.list("resourceslices", fieldSelector=f"spec.nodeName={host.name},spec.driver={driver}"):
        if api.patch("resourceslices", live["metadata"]["name"], {"spec": {"devices": devices}}, ignore=[404]):
            return
    if uid := host.node["metadata"].get("uid"):
        node = {"apiVersion": "v1", "kind": "Node", "name": host.name, "uid": uid, "controller": True}
        pool = {"name": host.name, "generation": 1, "resourceSliceCount": 1}
        meta = {"generateName": f"{host.name}-{driver}-", "ownerReferences": [node]}
        spec = {"driver": driver, "nodeName": host.name, "pool": pool, "devices": devices}
        api.create("resourceslices", {"metadata": meta, "spec": spec})


def _gpu_devices(host):
    machine, devices = host.machine, []
    for minor, gpu in enumerate(machine.gpus[:-1] if host.has(Fault.GPU_MISSING) else machine.gpus):
        name = f"gpu-{minor}"
        if not gpu.mig_enabled:
            memory = {"memory": {"value": f"{machine.model.memory_mib}Mi"}}
            devices.append(_device(machine, name, type="gpu", uuid=machine.gpu_uuid(minor)) | {"capacity": memory})
        profiles = [profile for profile, count in gpu.instances.items() for _ in range(count)]
        for number, profile in enumerate(profiles):
            instance = f"{name}-mig-{profile.replace('.', '')}-{machine.model.profiles.index(profile)}-{number}"
            identity = {"uuid": _uuid("MIG", machine, instance), "parentUUID": machine.gpu_uuid(minor)}
            devices.append(_device(machine, instance, type="mig", profile=profile, **identity))
    return devices


def _device(machine, name, **strings):
    strings |= {"productName": machine.model.product.replace("-", " "), "brand": "Nvidia"}
    versions = {"driverVersion": machine.driver_version, "cudaDriverVersion": CUDA_OF_VERSION[machine.driver_version]}
    attributes = {key: {"string": value} for key, value in strings.items()}
    return {"name": name, "attributes": attributes | {key: {"version": _semver(v)} for key, v in versions.items()}}


def _semver(version):
    """570.195.03 becomes 570.195.3, and 13.0 becomes 13.0.0."""
    return ".".join(str(int(part)) for part in [*version.split("."), "0"][:3])


def _uuid(prefix, machine, device):
    return f"{prefix}-{uuid.uuid5(uuid.NAMESPACE_OID, f'{machine.name}/{device}')}"
