"""Which operands restart when a value changes. The table was measured with the operator v26.7.0."""

from __future__ import annotations

from ...._kube.helm.tree import Path, PathTable, lookup
from ...._kube.objects import Json
from ..chart.keys import NFD

CHART_VERSION = "the chart's version"  # treated as a path, because it is a label on every pod template
DRIVER, TOOLKIT, PLUGIN, GFD = "driver", "container-toolkit", "device-plugin", "gpu-feature-discovery"
MIG_MANAGER, VALIDATOR, DCGM, EXPORTER = "mig-manager", "operator-validator", "dcgm", "dcgm-exporter"
STATUS_EXPORTER, DRA_DRIVER, NFD_WORKER = "node-status-exporter", "dra-driver", "nfd-worker"

AFTER_THE_TOOLKIT = (PLUGIN, GFD, MIG_MANAGER, VALIDATOR, DCGM, EXPORTER)
AFTER_THE_DRIVER = (TOOLKIT, *AFTER_THE_TOOLKIT)
EVERY_POD = (DRIVER, *AFTER_THE_DRIVER, STATUS_EXPORTER, DRA_DRIVER)
VALIDATOR_IMAGE = ("repository", "image", "version", "imagePullPolicy", "imagePullSecrets", "resources")
NEVER_READ = ("driver.nodeSelector", "driver.tolerations", "driver.rollingUpdate")

RESTARTS: PathTable[tuple[str, ...]] = PathTable(
    {
        CHART_VERSION: (*EVERY_POD, NFD_WORKER),
        "nameOverride": EVERY_POD,  # it is in the label managed-by
        "operator.image": EVERY_POD,
        "operator.version": EVERY_POD,
        "operator.runtimeClass": AFTER_THE_DRIVER,
        "daemonsets": EVERY_POD,
        "daemonsets.updateStrategy": (),
        "daemonsets.rollingUpdate": (),
        "hostPaths": EVERY_POD,
        "hostPaths.rootFS": (DRIVER, TOOLKIT, PLUGIN, MIG_MANAGER, VALIDATOR, STATUS_EXPORTER),
        "hostPaths.driverInstallDir": (TOOLKIT, PLUGIN, MIG_MANAGER, VALIDATOR, DRA_DRIVER),
        "hostPaths.kubeletRootDir": (EXPORTER, DRA_DRIVER),
        "driver": (DRIVER,),
        "driver.upgradePolicy": (),
        "driver.nvidiaDriverCRD": (),
        "driver.nvidiaDriverCRD.enabled": (DRIVER,),
        **dict.fromkeys(NEVER_READ, ()),
        "gds": (DRIVER,),
        "gds.enabled": (DRIVER, PLUGIN),
        "gdrcopy": (DRIVER,),
        "gdrcopy.enabled": (DRIVER, PLUGIN),
        "cdi": (TOOLKIT, PLUGIN, MIG_MANAGER),
        "cdi.nriPluginEnabled": AFTER_THE_DRIVER,
        "toolkit": (TOOLKIT,),
        "toolkit.enabled": (TOOLKIT, PLUGIN, MIG_MANAGER),
        "toolkit.installDir": (TOOLKIT, PLUGIN, MIG_MANAGER),
        "validator": (VALIDATOR,),
        "validator.driver": (TOOLKIT, VALIDATOR),
        "validator.toolkit": AFTER_THE_TOOLKIT,
        **{f"validator.{key}": AFTER_THE_DRIVER for key in VALIDATOR_IMAGE},
        "mig": (PLUGIN, GFD, VALIDATOR),
        "migManager": (MIG_MANAGER,),
        "migManager.config.default": (),
        "migManager.config.data": (),
        "devicePlugin": (PLUGIN,),
        "devicePlugin.config": (PLUGIN, GFD),
        "devicePlugin.config.data": (),
        "gfd": (GFD,),
        "dcgm": (DCGM,),
        "dcgm.enabled": (DCGM, EXPORTER),
        "dcgmExporter": (EXPORTER,),
        "dcgmExporter.config.data": (),
        "dcgmExporter.service": (),
        "dcgmExporter.serviceMonitor": (),
        "nodeStatusExporter": (STATUS_EXPORTER,),
        "draDriver": (DRA_DRIVER,),
        f"{NFD}.image": (NFD_WORKER,),
        f"{NFD}.imagePullSecrets": (NFD_WORKER,),
        f"{NFD}.priorityClassName": (NFD_WORKER,),
        f"{NFD}.worker": (NFD_WORKER,),
    }
)
# For each operand, the values that must all be true for it to run, with the default of each.
_POLICY = {"clusterPolicy.deployCR": True}
SWITCHES: dict[str, dict[str, bool]] = {
    DRIVER: {"driver.enabled": True},
    TOOLKIT: {"toolkit.enabled": True, **_POLICY},
    PLUGIN: {"devicePlugin.enabled": True, **_POLICY},
    GFD: {"gfd.enabled": True, **_POLICY},
    MIG_MANAGER: {"migManager.enabled": True, **_POLICY},
    VALIDATOR: _POLICY,
    DCGM: {"dcgm.enabled": False},
    EXPORTER: {"dcgmExporter.enabled": True},
    STATUS_EXPORTER: {"nodeStatusExporter.enabled": False, **_POLICY},
    DRA_DRIVER: {"gpuCluster.deployCR": False},
    NFD_WORKER: {"nfd.enabled": True},
}


def restarted_by(path: Path) -> tuple[str, ...]:
    return RESTARTS.get(path) or ()


def deployed(values: Json) -> set[str]:
    """Return the operands that run under these values."""

    def is_on(path: str, default: bool) -> bool:
        return default if lookup(values, path) is None else bool(lookup(values, path))

    return {name for name, switches in SWITCHES.items() if all(is_on(*switch) for switch in switches.items())}
