"""The device plugin and its MPS daemon. They look at the GPUs and their config when they start and when they reload."""

from collections import Counter
from dataclasses import replace
from functools import partial

from .config_manager import ConfigError, read_sharing, until_reload
from .world import forever, sleep, timestamp
from .xids import XidWatch

GPU = "nvidia.com/gpu"
MOST_MPS_REPLICAS = 48


def mig_devices(machine):
    return sum((Counter(gpu.instances) for gpu in machine.gpus), Counter())


def has_mig(machine):
    return any(gpu.mig_enabled for gpu in machine.gpus)


def is_uniform(machine):
    """Whether the layout is legal under the `single` strategy."""
    return not has_mig(machine) or (all(gpu.instances for gpu in machine.gpus) and len(mig_devices(machine)) == 1)


def run(container):
    machine, strategy = container.machine, container.env.get("MIG_STRATEGY", "none")
    while True:
        yield from sleep(container.delays.plugin_start)
        reload = until_reload(container)
        try:
            sharing = read_sharing(container)
            _check(machine, strategy, sharing)
        except ConfigError as error:
            container.log(str(error))
            return 1
        count = partial(_devices, strategy=strategy, sharing=sharing)
        devices, xids = count(machine), XidWatch(container.host)
        try:
            for _ in reload:
                if not machine.devices and (sharing.strategy != "mps" or "mps" in machine.ready_files):
                    machine.devices = devices
                for index, xid in withdraw(machine, xids, count):
                    container.log(_xid_line(machine.gpu_uuid(index), xid))
                yield
        finally:
            _unregister(machine)


def run_on_host(host):
    """The plugin that comes with the operating system. It has no pod, and so no log."""
    machine, xids = host.machine, XidWatch(host)
    try:
        for _ in forever():
            machine.devices = {GPU: len(machine.gpus)}
            withdraw(machine, xids, lambda part: {GPU: len(part.gpus)})
            yield
    finally:
        _unregister(machine)


def withdraw(machine, xids, count):
    """Mark every device of a GPU with a new XID as unhealthy, and return those XIDs. `count` takes a machine."""
    if news := xids.poll():
        machine.withdrawn |= {index for index, _ in news}
        gpus = [gpu for index, gpu in enumerate(machine.gpus) if index in machine.withdrawn]
        machine.unhealthy = count(replace(machine, gpus=gpus))
    return news


def _unregister(machine):
    """A plugin that starts again takes every GPU for healthy."""
    machine.devices, machine.withdrawn, machine.unhealthy = {}, set(), {}


def _xid_line(device, xid):
    now = timestamp()
    header = f"I{now[5:7]}{now[8:10]} {now[11:19]}.000000       1 health.go:170]"
    return f"{header} XidCriticalError: Xid={xid} on Device={device}; marking device as unhealthy."


def run_mps_daemon(container):
    while True:
        reload = until_reload(container)
        try:
            sharing = read_sharing(container)
            if sharing.strategy == "mps" and max(sharing.replicas.values()) > MOST_MPS_REPLICAS:
                raise ConfigError("invalid MPS configuration: too many replicas")
        except ConfigError as error:
            container.log(str(error))
            return 1
        if sharing.strategy == "mps":
            container.machine.ready_files.add("mps")
        try:
            yield from reload
        finally:
            container.machine.ready_files.discard("mps")


def _check(machine, strategy, sharing):
    if strategy == "single" and not is_uniform(machine):
        raise ConfigError("More than one MIG device type present on node")
    if sharing.strategy == "mps" and strategy == "mixed":
        raise ConfigError("using --mig-strategy=mixed is not supported with MPS")
    if sharing.strategy == "mps" and strategy == "single" and has_mig(machine):
        raise ConfigError("sharing using MPS is not supported for MIG devices")


def _devices(machine, strategy, sharing):
    devices = Counter({GPU: sum(strategy == "none" or not gpu.mig_enabled for gpu in machine.gpus)})
    if strategy != "none":
        for profile, count in mig_devices(machine).items():
            devices[GPU if strategy == "single" else f"nvidia.com/mig-{profile}"] += count
    for name, replicas in sharing.replicas.items():
        devices[name + (".shared" if sharing.renames else "")] = devices.pop(name, 0) * replicas
    return dict(+devices)
