"""nvidia-mig-parted. It does not check that a profile exists: an unknown one empties the GPU and succeeds."""

import argparse

import yaml

from ..hardware import Fault

BALANCED = {0: 2, 2: 1, 3: 1}  # counts by position in a model's profiles


def stock_file(models):
    configs = {
        "all-disabled": [{"devices": "all", "mig-enabled": False}],
        "all-enabled": [{"devices": "all", "mig-enabled": True, "mig-devices": {}}],
    }
    for model in models:
        layouts = {f"all-{profile}": {profile: model.shape(profile).most} for profile in model.profiles}
        if model.profiles:
            layouts["all-balanced"] = {model.profiles[index]: count for index, count in BALANCED.items()}
        for name, layout in layouts.items():
            entry = {"device-filter": [model.pci_id], "devices": "all", "mig-enabled": True, "mig-devices": layout}
            configs.setdefault(name, []).append(entry)
    return yaml.safe_dump({"version": "v1", "mig-configs": configs})


def select(container, name):
    """The named config's entries, from the file that this manager reads, or None."""
    if "CONFIG_FILE" in container.env:
        text = container.mounted("config").get("config.yaml", "{}")
    else:
        text = stock_file([container.machine.model])
    return yaml.safe_load(text).get("mig-configs", {}).get(name)


def _assignments(machine, entries):
    for entry in entries:
        filters = entry.get("device-filter", [machine.model.pci_id])
        if machine.model.pci_id in ([filters] if isinstance(filters, str) else filters):
            for index, gpu in enumerate(machine.gpus):
                if entry["devices"] == "all" or index in entry["devices"]:
                    yield gpu, entry["mig-enabled"], entry.get("mig-devices", {})


def is_applied(machine, entries):
    wanted = list(_assignments(machine, entries))
    covers_all = len({id(gpu) for gpu, _, _ in wanted}) == len(machine.gpus)
    return covers_all and all((gpu.mig_enabled, gpu.instances) == (mode, layout) for gpu, mode, layout in wanted)


def apply(host, entries):
    """Return an error message, or None. Nothing is rolled back."""
    machine = host.machine
    if host.gpu_pods() or machine.devices:
        return "error setting MIGConfig: In use by another client"
    for gpu, mode, layout in _assignments(machine, entries):
        gpu.mig_enabled, gpu.instances = mode, {}
        shapes = [machine.model.shape(profile) for profile, count in layout.items() for _ in range(count)]
        if None in shapes:
            continue
        overfull = sum(s.compute_slices for s in shapes) > 7 or sum(s.memory_slots for s in shapes) > 8
        if overfull or host.has(Fault.MIG_APPLY_FAILS):
            return "error setting MIGConfig: all orderings failed"
        gpu.instances = dict(layout)
    return None


def command_line(container, arguments):
    parser = argparse.ArgumentParser()
    parser.add_argument("action")
    parser.add_argument("-f")
    parser.add_argument("-c")
    options, _ = parser.parse_known_args(arguments)
    entries = select(container, options.c)
    if entries is None:
        return 1, f"Error selecting MIG config: selected mig-config not present: {options.c}"
    if options.action == "assert":
        if is_applied(container.machine, entries):
            return 0, "Selected MIG configuration currently applied"
        return 1, "Assertion failure: selected configuration not currently applied"
    if options.action != "apply":
        return 1, f"the sandbox does not simulate {options.action}"
    error = None if is_applied(container.machine, entries) else apply(container.host, entries)
    return (1, error) if error else (0, "MIG configuration applied successfully")
