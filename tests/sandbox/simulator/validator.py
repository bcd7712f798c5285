"""The readiness chain: each stage waits, without limit, for the file that the one before it writes."""

from .world import forever, until

APP = "nvidia-operator-validator"
PLUGIN_TIMEOUT = 150


def _is_validator(container):
    return container.pod["metadata"]["labels"]["app"] == APP


def validate_driver(container):
    container.log("command failed, retrying after 5 seconds")
    yield from until(lambda: "driver-ctr" in container.machine.ready_files)


def run_toolkit(container):
    container.machine.has_stale_runtime = False
    container.machine.ready_files.add("runtime")
    try:
        yield from forever()
    finally:
        container.machine.ready_files.discard("runtime")


def validate_toolkit(container):
    files = container.machine.ready_files
    if _is_validator(container):
        yield from until(lambda: "runtime" in files)
        if container.machine.has_stale_runtime:
            container.log("nvidia-smi: executable file not found in $PATH")
            return 1
        files.add("toolkit")
    else:
        yield from until(lambda: {"toolkit", "driver-ctr"} <= files)
    return 0


def validate_plugin(container):
    """Capacity outlives the plugin, so this can pass on a node that offers no GPU."""

    def has_capacity():
        capacity = container.host.node.get("status", {}).get("capacity", {})
        return any(name.startswith("nvidia.com/") and count != "0" for name, count in capacity.items())

    return 0 if (yield from until(has_capacity, PLUGIN_TIMEOUT)) else 1


def run(container):
    container.log("all validations are successful")
    try:
        yield from forever()
    finally:
        container.machine.ready_files.discard("toolkit")
