"""What dcgm-exporter serves."""

from ..hardware import bus_id

CONTAINERS = ("nvidia-dcgm-exporter", "nvidia-dcgm-exporter-dra")
PORT, PREFIX = 9400, "DCGM_FI_DEV_"
LAST_XID = PREFIX + "XID_ERRORS"
GAUGES = {
    "SM_CLOCK": 1410,
    "MEMORY_TEMP": 38,
    "GPU_TEMP": 34,
    "POWER_USAGE": 71.25,
    "GPU_UTIL": 0,
    "FB_USED": 0,
    "ROW_REMAP_FAILURE": 0,
}
COUNTERS = ("PCIE_REPLAY_COUNTER", "UNCORRECTABLE_REMAPPED_ROWS", "CORRECTABLE_REMAPPED_ROWS", "NVLINK_BANDWIDTH_TOTAL")
USUAL = {PREFIX + name: value for name, value in (GAUGES | dict.fromkeys(COUNTERS, 0)).items()}
XID_MESSAGES = {0: "No Error", 48: "Double Bit ECC Error", 79: "GPU has fallen off the bus"}


def full_name(name):
    return name if name.startswith("DCGM_") else PREFIX + name


def metrics(machine):
    """A blank value is left out. The last XID hides all before it."""
    series = {}
    for index, gpu in enumerate(machine.gpus):
        values = USUAL | {LAST_XID: gpu.last_xid} | gpu.metrics
        for defect in gpu.defects:
            values |= defect.metrics
        for name, value in ((name, value) for name, value in values.items() if value is not None):
            code = {"err_code": value, "err_msg": XID_MESSAGES.get(value, "Unknown Error")} if name == LAST_XID else {}
            for labels in _entities(machine, index):
                pairs = ",".join(f'{key}="{text}"' for key, text in (labels | code).items())
                series.setdefault(name, []).append(f"{name}{{{pairs}}} {value}\n")
    return "".join(_header(name) + "".join(lines) for name, lines in series.items())


def _header(name):
    short = name.removeprefix(PREFIX)
    kind = "counter" if short in COUNTERS or short.endswith("_TOTAL") else "gauge"
    return f"# HELP {name} {short.replace('_', ' ').capitalize()}.\n# TYPE {name} {kind}\n"


def _entities(machine, index):
    """The labels of a GPU, or of each of its MIG instances."""
    labels = {
        "gpu": index,
        "UUID": machine.gpu_uuid(index),
        "pci_bus_id": bus_id(index),
        "device": f"nvidia{index}",
        "modelName": machine.model.product.replace("-", " "),
        "hostname": machine.name,
        "DCGM_FI_DRIVER_VERSION": machine.driver_version,
    }
    profiles = [profile for profile, count in machine.gpus[index].instances.items() for _ in range(count)]
    return [labels | {"GPU_I_PROFILE": each, "GPU_I_ID": n} for n, each in enumerate(profiles, 1)] or [labels]
