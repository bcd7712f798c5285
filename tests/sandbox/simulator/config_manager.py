"""The config manager, which picks a ConfigMap's key for the device plugin, feature discovery and the MPS daemon.

It acts when it starts and when the node's label changes. An edit of the ConfigMap wakes nobody.
"""

from dataclasses import dataclass

import yaml

from .world import until

LABEL = "nvidia.com/device-plugin.config"
MOUNT_PATH = "/available-configs"
MPS_CAPABLE = "nvidia.com/mps.capable"
CHOSEN = "/config/config.yaml"  # a link to one of the mounted files


class ConfigError(Exception):
    pass


@dataclass(frozen=True)
class Sharing:
    strategy: str
    replicas: dict[str, int]  # by resource
    renames: bool = False


def choose_once(container):
    yield
    return 0 if _choose(container) else 1


def follow_label(container):
    """A key that its pod cannot see ends it, and the main container goes on with the config that it has."""
    while _choose(container):
        seen = container.host.labels.get(LABEL)
        yield from until(lambda seen=seen: container.host.labels.get(LABEL) != seen)
    return 1


def until_reload(container):
    """Return a wait that ends when another key is chosen than the present one."""
    key = container.pod_files.get(CHOSEN)
    return until(lambda: container.pod_files.get(CHOSEN) != key)


def read_sharing(container):
    """What the chosen file says now, as far as the pod's volume has caught up with the ConfigMap."""
    if not (key := container.pod_files.get(CHOSEN)):
        return Sharing("none", {})
    if key not in (files := _files(container)):
        raise ConfigError(f"unable to load config: open {CHOSEN}: no such file or directory")
    section = (yaml.safe_load(files[key]) or {}).get("sharing", {})
    for field, strategy in (("mps", "mps"), ("timeSlicing", "time-slicing")):
        if resources := section.get(field, {}).get("resources"):
            replicas = {_qualified(resource["name"]): resource.get("replicas") for resource in resources}
            if not all(isinstance(count, int) and count >= 2 for count in replicas.values()):
                raise ConfigError("unable to load config: number of replicas must be >= 2")
            return Sharing(strategy, replicas, section[field].get("renameByDefault", False))
    return Sharing("none", {})


def _qualified(resource):
    return resource if "/" in resource else f"nvidia.com/{resource}"


def _choose(container):
    key = container.host.labels.get(LABEL) or container.env.get("DEFAULT_CONFIG")
    files = _files(container)
    if key and key not in files:
        container.log(f"specified config {key} does not exist")
        return False
    container.pod_files[CHOSEN] = key
    return True


def _files(container):
    mounts = container.spec["volumeMounts"]
    return container.mounted(next(mount["name"] for mount in mounts if mount["mountPath"] == MOUNT_PATH))
