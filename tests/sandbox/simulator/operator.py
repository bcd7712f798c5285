"""The operator: labels GPU nodes and keeps the operands' DaemonSets. It notices changes late, and hand edits never."""

from ..hardware import MODELS
from . import daemonsets, driver_daemonsets, driver_objects, gpu_cluster, mig_parted
from .mig_manager import CONFIG
from .operands import (
    DEFAULT_MIG_FILE,
    DRA_OPERANDS,
    DRIVER,
    NFD,
    OPERANDS,
    PRESENT,
    by_workload,
    for_node,
    is_enabled,
    render,
)
from .upgrade_controller import UpgradeController
from .world import DEPLOY, forever, sleep

GPU_LABELS = [f"{NFD}pci-{device}.present" for device in ("10de", "0300_10de", "0302_10de")]
DEFAULT_MIG_DATA = {"config.yaml": mig_parted.stock_file(MODELS.values())}


def run(container):
    world = container.host.world
    operator = Operator(world, container.pod["metadata"]["namespace"], container.env.get("DRIVER_IMAGE"))
    while True:
        policies, drivers = world.policies.all() + world.gpu_clusters.all(), world.drivers.all()
        yield from sleep(container.delays.operator_reconcile)
        if len(policies) > 1:
            daemonsets.report(world, policies[-1], ("PrerequisiteNotMet", "a ClusterPolicy exists"))
        elif policies:
            operator.reconcile(policies[0], drivers)


def upgrade_crds(container):
    """The Job that Helm runs before an upgrade. It has nothing to do here but succeed."""
    meta, succeeded = container.pod["metadata"], {"status": {"phase": "Succeeded"}}
    yield from sleep(container.delays.operator_reconcile)
    container.host.world.api.patch("pods", f"{meta['name']}/status", succeeded, meta["namespace"])
    yield from forever()


class Operator:
    def __init__(self, world, namespace, default_image):
        self._world, self._namespace, self._default_image = world, namespace, default_image
        self._upgrades, self._owners = UpgradeController(world, namespace), driver_objects.Owners(world)
        self._prepared = None  # the GPUCluster whose prerequisites exist

    def reconcile(self, policy, drivers):
        """`policy` is the ClusterPolicy or the GPUCluster."""
        hosts, error = _gpu_hosts(self._world), None
        uses_objects = policy["kind"] == "GPUCluster" or policy["spec"]["driver"].get("useNvidiaDriverCRD", False)
        if policy["kind"] == "GPUCluster":
            self._keep_dra_operands(policy, hosts)
        elif hosts:
            error = self._keep_operands(policy, hosts, uses_objects)
        if uses_objects:
            self._keep_driver_objects(policy, drivers, hosts)
        else:
            driver_objects.disable(self._world, drivers)
            has_vms = policy["spec"].get("sandboxWorkloads", {}).get("enabled")
            self._upgrades.step(hosts, {} if has_vms else policy["spec"]["driver"].get("upgradePolicy", {}))
        if not error and not daemonsets.are_ready(self._world, policy):
            error = ("OperandNotReady", "a pod is outdated or starting")
        daemonsets.report(self._world, policy, error, namespace=self._namespace)

    def _keep_operands(self, policy, hosts, uses_objects):
        """Return the error that kept it from doing so, if any."""
        spec = policy["spec"]
        operands = list(dict.fromkeys(operand for kind in by_workload(spec).values() for operand in kind))
        for host in hosts:
            _label(host, spec, for_node(spec, host.labels), known=[*operands, *DRA_OPERANDS])
        _keep_default_mig_file(self._world, self._namespace)
        enabled = [operand for operand in operands if is_enabled(operand, spec)]
        wanted = [render(operand, policy) for operand in enabled if operand is not DRIVER]
        if DRIVER in enabled and not uses_objects:
            if not driver_daemonsets.image_of(spec["driver"], self._default_image):
                return "ReconcileFailed", "repository, image and version do not name the driver's image"
            wanted[:0] = driver_daemonsets.for_policy(policy, [host.machine for host in hosts], self._default_image)
        daemonsets.keep(self._world, self._namespace, policy, wanted, orphans_drivers=uses_objects)
        return None

    def _keep_dra_operands(self, cluster, hosts):
        for host in hosts:
            _label(host, cluster["spec"], [DRIVER, *DRA_OPERANDS], known=OPERANDS)
        if self._prepared != cluster["metadata"]["uid"]:
            gpu_cluster.create_prerequisites(self._world.api, self._namespace, cluster)
            self._prepared = cluster["metadata"]["uid"]
        daemonsets.keep(self._world, self._namespace, cluster, gpu_cluster.daemonsets_of(cluster))

    def _keep_driver_objects(self, policy, drivers, hosts):
        self._owners.step(policy, drivers, hosts)
        for driver in drivers:
            upgrade_policy = driver["spec"].get("upgradePolicy", {"autoUpgrade": True, "maxParallelUpgrades": 1})
            self._upgrades.step(driver_objects.owned(driver, hosts), upgrade_policy)
        driver_objects.reconcile(self._world, self._namespace, drivers, hosts)


def _gpu_hosts(world):
    """A node that has lost NFD's label loses every deploy label, and so every operand, with no drain."""
    hosts = []
    for host in map(world.host, world.machines):
        if any(label in host.labels for label in GPU_LABELS):
            hosts.append(host)
        elif host.labels.get(PRESENT) == "true" and any(label.startswith(DEPLOY) for label in host.labels):
            host.label({PRESENT: "false", **dict.fromkeys(label for label in host.labels if label.startswith(DEPLOY))})
    return hosts


def _label(host, spec, operands, known):
    """Give the node the deploy labels of its operands, and take away those of the other `known` ones."""
    host.label({DEPLOY + operand.deploy: None for operand in known if operand not in operands})
    mig_capable = host.labels.get("nvidia.com/mig.capable") == "true"
    wanted = {DEPLOY + operand.deploy: "true" for operand in operands if mig_capable or operand.deploy != "mig-manager"}
    if host.labels.get(DEPLOY + "operands") == "false":
        host.label({DEPLOY + operand.deploy: None for operand in operands})
        return
    if mig_capable and (default := spec.get("migManager", {}).get("config", {}).get("default")):
        wanted[CONFIG] = default
    host.label({PRESENT: "true", **{key: value for key, value in wanted.items() if not host.labels.get(key)}})


def _keep_default_mig_file(world, namespace):
    live = world.config_maps.get(DEFAULT_MIG_FILE, namespace)
    body = {"metadata": {"name": DEFAULT_MIG_FILE}, "data": DEFAULT_MIG_DATA}
    if live is None:
        world.api.create("configmaps", body, namespace, ignore=[409])
    elif live["data"] != DEFAULT_MIG_DATA:
        world.api.patch("configmaps", DEFAULT_MIG_FILE, body, namespace, ignore=[404])
