"""The driver pod's init container. With automatic upgrades off it lifts any cordon, whoever set it."""

from ..claims import GPU_DRIVER
from .operands import DRA_EXPORTER, DRA_PLUGIN, DRA_VALIDATOR, OPERANDS
from .upgrade_controller import ENABLED
from .world import DEPLOY, until, uses_gpu_unseen

PAUSED = "paused-for-driver-upgrade"
CLIENTS = [operand for operand in (*OPERANDS, DRA_VALIDATOR, DRA_EXPORTER) if operand.deploy != "driver"]
CLIENTS.sort(key=lambda operand: operand.deploy != "operator-validator")


def run(container):
    host = container.host
    evicts = host.annotations.get(ENABLED) != "true"
    if not host.machine.driver_version:
        has_succeeded = yield from _stop_kubelet_plugin(container)
    elif not (yield from _stop(container, CLIENTS)):
        has_succeeded = False
    elif host.machine.driver_digest == container.env["DRIVER_CONFIG_DIGEST"]:
        has_succeeded = yield from _stop_kubelet_plugin(container)
        evicts &= not has_succeeded  # the one way out that leaves a cordon alone
    else:
        has_succeeded = yield from _unload(container, evicts)
    if evicts:
        host.cordon(False)
    _relabel(host, [*CLIENTS, DRA_PLUGIN], _resumed)
    return 0 if has_succeeded else 1


def _stop(container, clients):
    _relabel(container.host, clients, _paused)
    for client in clients:
        container.log(f"Waiting for {client.app} to shutdown")
        timeout = container.delays.operand_shutdown_timeout
        if not (yield from until(lambda app=client.app: not container.host.pods(app), timeout)):
            container.log(f"Failed to wait for {client.app} to shutdown")
            return False
    return True


def _stop_kubelet_plugin(container):
    """It goes last, because no pod with a claim can end without it."""
    return DEPLOY + DRA_PLUGIN.deploy not in container.host.labels or (yield from _stop(container, [DRA_PLUGIN]))


def _unload(container, evicts):
    """Unlike the operator, it takes a pod with an admin claim for a user of the GPUs."""
    host = container.host
    if evicts:
        host.cordon(True)
        if not (yield from host.evict(lambda: _evictable(host))):
            container.log("cannot proceed until all GPU pods are drained from the node")
            return False
    if holders := host.claim_holders(GPU_DRIVER):
        names = ", ".join(f"{pod['metadata']['namespace']}/{pod['metadata']['name']}" for pod in holders)
        container.log(f"cannot drain the DRA kubelet-plugin: pod(s) still hold GPU resource claims: {names}")
        return False
    if not (yield from _stop_kubelet_plugin(container)):
        return False
    if host.gpu_pods() or any(map(uses_gpu_unseen, host.active_pods())):
        if not evicts:
            container.log("Auto eviction of GPU pods is disabled by the upgrade policy")
        container.log("Could not unload NVIDIA driver kernel modules, driver is in use")
        return False
    host.machine.unload_driver()
    return True


def _evictable(host):
    def is_of_a_daemonset(pod):
        return any(owner["kind"] == "DaemonSet" for owner in pod["metadata"].get("ownerReferences", []))

    return host.gpu_pods() + [pod for pod in host.claim_holders(GPU_DRIVER) if not is_of_a_daemonset(pod)]


def _relabel(host, clients, change):
    keys = [DEPLOY + client.deploy for client in clients]
    host.label({key: change(host.labels[key]) for key in keys if key in host.labels})


def _paused(value):
    if value in ("", "false") or PAUSED in value:
        return value
    return PAUSED if value == "true" else f"{value}_{PAUSED}"


def _resumed(value):
    return "true" if value == PAUSED else value.removesuffix(f"_{PAUSED}")
