"""The device plugin. It looks at the GPUs and at its configuration once, when it starts."""

from collections import Counter

import yaml

from .world import forever, sleep


def mig_devices(machine):
    return sum((Counter(gpu.instances) for gpu in machine.gpus), Counter())


def is_uniform(machine):
    """Whether the layout is legal under the `single` strategy."""
    if not any(gpu.mig_enabled for gpu in machine.gpus):
        return True
    return all(gpu.instances for gpu in machine.gpus) and len(mig_devices(machine)) == 1


def time_slicing(container):
    key = container.host.labels.get("nvidia.com/device-plugin.config") or container.env.get("DEFAULT_CONFIG")
    if not key or "volumes" not in container.pod["spec"]:
        return {}
    config = yaml.safe_load(container.mounted("config").get(key, "{}"))
    return config.get("sharing", {}).get("timeSlicing", {})


def run(container):
    machine, strategy = container.machine, container.env.get("MIG_STRATEGY", "none")
    yield from sleep(container.delays.plugin_start)
    if strategy == "single" and not is_uniform(machine):
        container.log("More than one MIG device type present on node")
        return 1
    devices = Counter({"nvidia.com/gpu": sum(strategy == "none" or not gpu.mig_enabled for gpu in machine.gpus)})
    if strategy != "none":
        for profile, count in mig_devices(machine).items():
            devices["nvidia.com/gpu" if strategy == "single" else f"nvidia.com/mig-{profile}"] += count
    sharing = time_slicing(container)
    for shared in sharing.get("resources", []):
        name = shared["name"] + (".shared" if sharing.get("renameByDefault") else "")
        devices[name] = devices.pop(shared["name"], 0) * shared["replicas"]
    machine.devices = dict(+devices)
    try:
        yield from forever()
    finally:
        machine.devices = {}
