"""The operator: labels GPU nodes and keeps the operands' DaemonSets. It notices changes late, and hand edits never."""

from ..api import path_of
from ..hardware import MODELS
from . import mig_parted, upgrade_controller
from .feature_discovery import NFD
from .mig_manager import CONFIG
from .operands import DEFAULT_MIG_FILE, OPERANDS, digest, render
from .world import DEPLOY, sleep

HASH = "nvidia.com/last-applied-hash"
DEFAULT_MIG_DATA = {"config.yaml": mig_parted.stock_file(MODELS.values())}


def run(container):
    world, namespace = container.host.world, container.pod["metadata"]["namespace"]
    upgrades = upgrade_controller.UpgradeController(world, namespace)
    while True:
        policies = world.policies.all()
        yield from sleep(container.delays.operator_reconcile)
        for policy in policies[:1]:
            hosts = [host for host in map(world.host, world.machines) if NFD + "pci-10de.present" in host.labels]
            for host in hosts:
                _label(host, policy["spec"])
            if hosts:
                _keep_default_mig_file(world, namespace)
                _keep_daemonsets(world, namespace, policy, system="".join(hosts[0].machine.os))
                upgrades.step(hosts, policy["spec"]["driver"].get("upgradePolicy", {}))
            _report(world, namespace, policy)


def _label(host, spec):
    mig_capable = host.labels.get("nvidia.com/mig.capable") == "true"
    wanted = {DEPLOY + operand.deploy: "true" for operand in OPERANDS if mig_capable or operand.deploy != "mig-manager"}
    if host.labels.get(DEPLOY + "operands") == "false":
        host.label({DEPLOY + operand.deploy: None for operand in OPERANDS})
        return
    wanted["nvidia.com/gpu.present"] = "true"
    if mig_capable and (default := spec["migManager"]["config"].get("default")):
        wanted[CONFIG] = default
    host.label({key: value for key, value in wanted.items() if not host.labels.get(key)})


def _keep_default_mig_file(world, namespace):
    live = world.config_maps.get(DEFAULT_MIG_FILE, namespace)
    body = {"metadata": {"name": DEFAULT_MIG_FILE}, "data": DEFAULT_MIG_DATA}
    if live is None:
        world.api.create("configmaps", body, namespace, ignore=[409])
    elif live["data"] != DEFAULT_MIG_DATA:
        world.api.patch("configmaps", DEFAULT_MIG_FILE, body, namespace, ignore=[404])


def _keep_daemonsets(world, namespace, policy, system):
    for operand in OPERANDS:
        live = world.daemonsets.get(operand.app, namespace)
        if not policy["spec"].get(operand.settings, {}).get("enabled", True):
            if live:
                world.api.delete("daemonsets", operand.app, namespace)
            continue
        wanted = render(operand, policy, system)
        wanted["metadata"]["annotations"] = {HASH: digest(wanted)}
        if live is None:
            world.api.create("daemonsets", wanted, namespace, ignore=[409])
        elif live["metadata"]["annotations"].get(HASH) != wanted["metadata"]["annotations"][HASH]:
            world.api.request("PUT", path_of("daemonsets", operand.app, namespace), wanted, ignore=[404, 409])


def _report(world, namespace, policy):
    """A DaemonSet that wants no pods counts as ready, so `ready` holds when taints keep every operand off."""
    statuses = [live["status"] for operand in OPERANDS if (live := world.daemonsets.get(operand.app, namespace))]
    ready = all(
        status["desiredNumberScheduled"] == status["numberReady"] == status.get("updatedNumberScheduled", 0)
        for status in statuses
    )
    status = {"state": "ready" if ready else "notReady", "namespace": namespace}
    if policy.get("status") != status:
        world.api.patch("clusterpolicies", f"{policy['metadata']['name']}/status", {"status": status}, ignore=[404])
