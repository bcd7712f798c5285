"""What differs between the chart's versions, from v24.9 to v26.7."""

from __future__ import annotations

import re

from ...._kube.helm.tree import merge, nested
from ...._kube.objects import Json
from ...operator import DEFAULT_PROBE
from ...placement.tolerations import CHART_DEFAULTS
from .keys import KEYS_BY_SECTION

Version = tuple[int, int]

DEFAULT_DRIVERS: dict[Version, str] = {
    (24, 9): "550.144.03",
    (25, 3): "580.82.07",
    (25, 10): "580.105.08",
    (26, 3): "580.126.20",
    (26, 7): "595.91.07",
}
OLDEST, NEWEST = min(DEFAULT_DRIVERS), max(DEFAULT_DRIVERS)

_ADDED = {
    (25, 3): "dcgmExporter.service driver.kernelModuleType",
    (25, 10): "dcgmExporter.hostPID dcgmExporter.hpcJobMapping driver.licensingConfig.secretName driver.secretEnv",
    (26, 3): "cdi.nriPluginEnabled dcgmExporter.annotations dcgmExporter.enablePodLabels dcgmExporter.enablePodUID "
    "dcgmExporter.podLabelAllowlistRegex extraObjects kataSandboxDevicePlugin sandboxWorkloads.mode "
    "vgpuManager.kernelModuleConfig "
    + " ".join(f"{section}.hostNetwork" for section, keys in KEYS_BY_SECTION.items() if "hostNetwork" in keys),
    (26, 7): "clusterPolicy draDriver gpuCluster hostPaths.kubeletRootDir operator.env operator.metrics",
}
READ_FROM = {path: version for version, paths in _ADDED.items() for path in paths.split()}
# For each obsolete key: the first chart version that ignores it, and what to do instead.
OBSOLETE: dict[str, tuple[Version, str]] = {
    "psp": (OLDEST, "Use psa.enabled."),
    "driver.rollingUpdate": (OLDEST, "Use driver.upgradePolicy."),
    "operator.defaultRuntime": ((25, 3), "Remove it; the operator detects the runtime."),
    "driver.useOpenKernelModules": ((25, 3), "Use driver.kernelModuleType."),
    "cdi.default": ((25, 10), "Remove it; cdi.enabled decides."),
    "operator.initContainer": ((26, 7), "Remove it."),
    "driver.nvidiaDriverCRD.nodeSelector": ((26, 7), "Create an NVIDIADriver with that selector."),
    "devicePlugin.mps": (OLDEST, "Remove it; the chart never passes it on."),
}
# The chart's own values file has these values, whether or not the chart reads them.
STOCK_VALUES: Json = {"cdi.default": False, "devicePlugin.mps": {"root": "/run/nvidia/mps"}}


def parse_version(text: str | None) -> Version:
    """Return a chart's major and minor version.

    A chart from a Git checkout has a placeholder for its version, and is treated as the newest.
    """
    found = re.search(r"(\d\d)\.(\d+)", text or "")
    return (int(found[1]), int(found[2])) if found else NEWEST


def named(version: Version) -> str:
    return "v{}.{}".format(*version)


def assumed_defaults(version: Version) -> Json:
    """Return the chart defaults that the checks depend on, for use when the chart is not installed."""
    driver = {"startupProbe": DEFAULT_PROBE, "upgradePolicy": {"autoUpgrade": True}}
    known = {"version": DEFAULT_DRIVERS[version]} if version in DEFAULT_DRIVERS else {}
    lists = (nested(path, tolerations) for path, tolerations in CHART_DEFAULTS.items())
    return merge({"driver": {**driver, **known}, "mig": {"strategy": "single"}}, *lists)
