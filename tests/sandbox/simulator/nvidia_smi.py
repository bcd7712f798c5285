"""nvidia-smi in the driver's container, as far as it resets GPUs. Like the real one, it prints errors to stdout."""

from ..hardware import OFF_THE_BUS, Fault, bus_id
from . import exporter
from .mig_parted import third_party_clients
from .world import uses_gpu_unseen

# The containers that hold every GPU open. "gpus" is the DRA plugin.
CLIENTS = {"nvidia-device-plugin", "nvidia-device-plugin-ctr", "gpu-feature-discovery", "gpus", *exporter.CONTAINERS}


def command_line(host, arguments):
    """Return the exit code and the output."""
    machine = host.machine
    if machine.driver_version is None:
        return 9, "NVIDIA-SMI has failed: no NVIDIA driver is loaded."
    every = range(len(machine.gpus))
    match arguments:
        case ["--gpu-reset" | "-r"]:
            return _reset(host, every)
        case ["--gpu-reset" | "-r", "-i" | "--id", ids] | ["-i" | "--id", ids, "--gpu-reset" | "-r"]:
            known = {name: index for index in every for name in (str(index), machine.gpu_uuid(index), bus_id(index))}
            chosen = [known.get(name) for name in ids.split(",")]
            return (6, "No devices were found") if None in chosen else _reset(host, chosen)
    return 2, f"The sandbox's nvidia-smi does not know these arguments: {' '.join(arguments)}"


def _reset(host, indexes):
    machine = host.machine
    for index in indexes:
        if any(defect.xid == OFF_THE_BUS for defect in machine.gpus[index].defects):
            return 255, f"Unable to determine the device handle for GPU{index}: {bus_id(index)}: Unknown Error"
    if refusal := _refusal(host):
        code, why = refusal
        return code, "\n".join(["These GPUs could not be reset:", *(f"  GPU {bus_id(i)}: {why}" for i in indexes)])
    for index in indexes:
        machine.gpus[index].restart("reset")
    machine.resets += 1
    return 0, "\n".join([*(f"GPU {bus_id(index)} was successfully reset." for index in indexes), "All done."])


def _refusal(host):
    if host.has(Fault.NO_GPU_RESET):
        return 3, "Not Supported"
    is_held = any(
        uses_gpu_unseen(pod) or any(container["name"] in CLIENTS for container in pod["spec"]["containers"])
        for pod in host.active_pods()
    )
    if is_held or host.gpu_pods() or host.machine.devices or third_party_clients(host):
        return 255, "In use by another client"
    return None
