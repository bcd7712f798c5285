"""Node feature discovery, which needs no driver, and GPU feature discovery, whose labels come late and can vanish."""

import json

from .device_plugin import is_uniform, mig_devices, time_slicing
from .driver import CUDA_OF_VERSION
from .operands import NFD
from .world import forever, sleep


def label_hardware(container):
    machine = container.machine
    yield from sleep(container.delays.feature_discovery)
    features = {
        "system-os_release.ID": machine.os[0],
        "system-os_release.VERSION_ID": machine.os[1],
        "kernel-version.full": machine.kernel,
        **dict.fromkeys(name.removeprefix(NFD) for name in container.host.labels if name.startswith(NFD + "pci-")),
        **(_pci_labels(json.loads(container.env.get("PCI_SOURCE", "{}"))) if machine.gpus else {}),
    }
    container.host.label({NFD + name: value for name, value in features.items()})
    yield from forever()


def _pci_labels(source):
    gpu = {"class": "0302", "vendor": "10de", "device": "2330"}
    name = "_".join(value for field, value in gpu.items() if field in source.get("deviceLabelFields", ["vendor"]))
    is_listed = gpu["class"].startswith(tuple(source.get("deviceClassWhitelist", ["03"])))
    return {f"pci-{name}.present": "true"} if is_listed else {}


def label_gpus(container):
    yield from sleep(container.delays.feature_discovery)
    labels = {f"nvidia.com/{name}": str(value) for name, value in _gpu_features(container).items()}
    container.host.label(labels)
    try:
        yield from forever()
    finally:
        container.host.label(dict.fromkeys(labels))


def _gpu_features(container):
    machine, strategy = container.machine, container.env["MIG_STRATEGY"]
    product, count, devices = machine.model.product, len(machine.gpus), mig_devices(machine)
    features = {
        "gpu.memory": machine.model.memory_mib,
        "mig.capable": str(bool(machine.model.profiles)).lower(),
        "cuda.driver-version.full": machine.driver_version,
        "cuda.runtime-version.full": CUDA_OF_VERSION.get(machine.driver_version),
    }
    if machine.clique:
        features["gpu.clique"] = machine.clique
    if strategy != "none":
        features["mig.strategy"] = strategy
    if strategy == "mixed":
        features |= {f"mig-{profile}.count": number for profile, number in devices.items()}
    elif strategy == "single" and not is_uniform(machine):
        product, count = f"{product}-MIG-INVALID", 0
    elif strategy == "single" and devices:
        [(profile, count)] = devices.items()
        product = f"{product}-MIG-{profile}"
    sharing = time_slicing(container)
    if sharing and not sharing.get("renameByDefault"):
        product += "-SHARED"
    return features | {"gpu.product": product, "gpu.count": count}
