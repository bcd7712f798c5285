"""Node feature discovery, which needs no driver, and GPU feature discovery, whose labels come late and can vanish."""

import json

from .config_manager import ConfigError, read_sharing, until_reload
from .device_plugin import GPU, has_mig, is_uniform, mig_devices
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
    labels = {}
    try:
        while True:
            yield from sleep(container.delays.feature_discovery)
            reload = until_reload(container)
            features = _gpu_features(container, read_sharing(container))
            earlier, labels = labels, {f"nvidia.com/{name}": str(value) for name, value in features.items()}
            container.host.label(dict.fromkeys(earlier) | labels)
            yield from reload
    except ConfigError as error:
        container.log(str(error))
        return 1
    finally:
        container.host.label(dict.fromkeys(labels))


def _gpu_features(container, sharing):
    machine, strategy = container.machine, container.env["MIG_STRATEGY"]
    product, count, devices = machine.model.product, len(machine.gpus), mig_devices(machine)
    if sharing.strategy == "mps" and has_mig(machine):
        raise ConfigError("MPS sharing is not supported for MIG devices")
    features = {
        "mps.capable": str(sharing.strategy == "mps").lower(),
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
        for profile, number in devices.items():
            features |= _resource_features(f"nvidia.com/mig-{profile}", f"{product}-MIG-{profile}", number, sharing)
    elif strategy == "single" and not is_uniform(machine):
        product, count = f"{product}-MIG-INVALID", 0
    elif strategy == "single" and devices:
        [(profile, count)] = devices.items()
        product = f"{product}-MIG-{profile}"
    return features | _resource_features(GPU, product, count, sharing)


def _resource_features(resource, product, count, sharing):
    """The count stays that of the devices, and the product's name changes unless the resource's does."""
    name, replicas = resource.removeprefix("nvidia.com/"), sharing.replicas.get(resource, 1)
    return {
        f"{name}.product": product + ("-SHARED" if replicas > 1 and not sharing.renames else ""),
        f"{name}.count": count,
        f"{name}.replicas": replicas,
        f"{name}.sharing-strategy": sharing.strategy if replicas > 1 else "none",
    }
