"""The operator's controller of NVIDIADriver objects: which object owns each node, and when it refuses them all."""

from .operands import OWNER, render_for_object


def reconcile(world, drivers, hosts):
    """Yield each object with its hosts and its DaemonSets, one for each operating system.

    If two objects select one node, no object gets any.
    """
    selecting = {host.name: [driver for driver in drivers if _selects(driver, host)] for host in hosts}
    shared = [name for name, found in selecting.items() if len(found) > 1]
    for driver in drivers:
        _report(world, driver, shared)
    if shared:
        return
    default = [driver for driver in drivers if driver["spec"].get("default")]
    for host in hosts:
        host.label({OWNER: next((driver["metadata"]["name"] for driver in selecting[host.name] + default), None)})
    for driver in drivers:
        own = [host for host in hosts if host.labels.get(OWNER) == driver["metadata"]["name"]]
        systems = {host.machine.os: host.machine for host in own}
        yield driver, own, [render_for_object(driver, machine) for machine in systems.values()]


def _selects(driver, host):
    return not driver["spec"].get("default") and driver["spec"].get("nodeSelector", {}).items() <= host.labels.items()


def _report(world, driver, shared):
    error = {"type": "Error", "status": "False", "reason": "Ready"}
    if shared:
        error |= {"status": "True", "reason": "ConflictingNodeSelector", "message": f"two objects select {shared[0]}"}
    status = {"state": "notReady" if shared else "ready", "conditions": [error]}
    if driver.get("status") != status:
        world.api.patch("nvidiadrivers", f"{driver['metadata']['name']}/status", {"status": status}, ignore=[404])
