"""The operator's handling of NVIDIADriver objects: which object owns each node, and when it refuses them all."""

from . import daemonsets
from .driver_daemonsets import OS_LABELS, OWNER, for_object, image_of
from .operands import PRESENT
from .world import DEPLOY, is_driver, labels_of

WATCHED_LABELS = (OWNER, PRESENT, DEPLOY + "operands", "nvidia.com/gpu.workload.config", "nvidia.com/mig.capable")


class Owners:
    """Keeps the owner labels. It looks only after certain events, and then at every node.

    So a node that gains a label which another object selects stays where it is, until any such event moves it: an
    edit of an object, a new node, a driver pod that appears or starts anywhere, or a change of a watched label.
    """

    def __init__(self, world):
        self._world = world
        self._settings, self._pods = None, set()
        self._is_due = True

    def step(self, policy, drivers, hosts):
        self._note_events(policy, drivers, hosts)
        if not self._is_due or refusal(drivers, [host.node for host in hosts]):
            return
        self._is_due = False
        default = [driver for driver in drivers if driver["spec"]["default"]]
        for host in hosts:
            candidates = _selecting(drivers, host.node) + default
            host.label({OWNER: _name(candidates[0]) if candidates else None})

    def _note_events(self, policy, drivers, hosts):
        selectors = {_name(driver): driver["spec"].get("nodeSelector", {}) for driver in drivers}
        generations = {each["metadata"]["uid"]: each["metadata"]["generation"] for each in (policy, *drivers)}
        labels = {
            host.name: [host.labels.get(key) for key in (*WATCHED_LABELS, *selectors.get(host.labels.get(OWNER), ()))]
            for host in hosts
        }
        driver_pods = filter(is_driver, self._world.pods.all())
        pods = {(pod["metadata"]["uid"], pod["status"]["phase"] == "Running") for pod in driver_pods}
        self._is_due |= (generations, labels) != self._settings or not pods <= self._pods
        self._settings, self._pods = (generations, labels), pods


def reconcile(world, namespace, drivers, hosts):
    """Keep each object's DaemonSets and status. While one is refused, none of them gets a change."""
    refused = refusal(drivers, world.nodes.all())
    for driver in drivers:
        error = refused
        if not error and not image_of(driver["spec"]):
            error = ("ReconcileFailed", "repository, image and version do not name an image")
        if not error:
            needed = set(driver["spec"].get("nodeSelector", {}).items())
            served = [host for host in owned(driver, hosts) if needed <= host.labels.items()]
            machines = [host.machine for host in served if all(label in host.labels for label in OS_LABELS)]
            daemonsets.keep(world, namespace, driver, for_object(driver, machines))
            error = None if daemonsets.are_ready(world, driver) else ("DriverNotReady", "a pod is outdated or starting")
        daemonsets.report(world, driver, error)


def disable(world, drivers):
    """Under a ClusterPolicy that runs the driver itself, an object keeps the DaemonSets that it has."""
    for driver in drivers:
        daemonsets.report(world, driver, ("Reconciled", "the ClusterPolicy lacks useNvidiaDriverCRD"), state="disabled")


def owned(driver, hosts):
    return [host for host in hosts if host.labels.get(OWNER) == _name(driver)]


def refusal(drivers, nodes):
    """Return the reason and the message with which every object is refused, or None."""
    if reserved := [_name(driver) for driver in drivers if OWNER in driver["spec"].get("nodeSelector", {})]:
        return "ConflictingNodeSelector", f"{reserved[0]} selects on the owner label"
    if sum(driver["spec"]["default"] for driver in drivers) > 1:
        return "ReconcileFailed", "more than one object is the default"
    for node in nodes:
        if len(found := _selecting(drivers, node)) > 1:
            return "ConflictingNodeSelector", f"{' and '.join(map(_name, found))} select {_name(node)}"
    return None


def _selecting(drivers, node):
    return [
        driver
        for driver in drivers
        if not driver["spec"]["default"]
        and driver["spec"].get("nodeSelector", {PRESENT: "true"}).items() <= labels_of(node).items()
    ]


def _name(item):
    return item["metadata"]["name"]
