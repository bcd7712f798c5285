"""Everything that can be wrong with a node, with its outlook and its remedy."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from enum import Enum, auto

from ..._common.outcome import Finding, Severity
from ..._kube.objects import Json
from ..fleet import GpuNode
from ..pool_drivers import how_to_change, own_object


class Outlook(Enum):
    """What it takes for a problem to go away."""

    TRANSIENT = auto()  # it should clear by itself
    STALLED = auto()  # it may or may not clear by itself
    NEEDS_RESTART = auto()  # a drain and a restart of the operand fix it
    NEEDS_VALUES = auto()  # waiting cannot fix it, but other Helm values can
    NEEDS_PERSON = auto()  # nothing that this collection can do fixes it

    @property
    def is_permanent(self) -> bool:
        return self in (Outlook.NEEDS_VALUES, Outlook.NEEDS_PERSON)


@dataclass(frozen=True)
class Cause:
    """One kind of problem that a node can have. `id` is the id of the finding that reports it."""

    id: str
    outlook: Outlook
    remedy: str
    severity: Severity = Severity.ERROR

    def on(self, node: GpuNode, evidence: str, fix_values: Json | None = None, remedy: str = "") -> Diagnosis:
        """Return the diagnosis that this cause applies to the node, with `evidence` as its message.

        Driver values do not define a driver that comes from another NVIDIADriver, so the remedy then names that object.
        """
        finding = Finding(self.id, self.severity, node.name, evidence, remedy or self.remedy, fix_values)
        if re.search(r"\bdriver\.[a-z]", finding.remedy) and (driver := own_object(node)):
            change = (fix_values or {}).get("driver")
            where = f"Its driver comes from the NVIDIADriver {driver.name}, not from the operator's values."
            remedy = f"{where} {how_to_change(driver, change) if change else finding.remedy}"
            finding = replace(finding, remedy=remedy, fix_values=None)
        return Diagnosis(self, finding, fix_values)


@dataclass(frozen=True)
class Diagnosis:
    """The cause that was found on one node, and the finding that reports it."""

    cause: Cause
    finding: Finding
    cure: Json | None = None  # as Helm values, also where the finding gives it for an NVIDIADriver

    @property
    def outlook(self) -> Outlook:
        return self.cause.outlook

    @property
    def is_transient(self) -> bool:
        return self.outlook is Outlook.TRANSIENT

    def __str__(self) -> str:
        return f"{self.cause.id}: {self.finding.message.rstrip('.')}"


def _transient(id: str) -> Cause:
    return Cause(id, Outlook.TRANSIENT, "Wait; a restart would only begin it again.", Severity.INFO)


LABELS_PENDING = _transient("labels-pending")
DRIVER_INSTALLING = _transient("driver-installing")
OPERAND_STARTING = _transient("operand-starting")
MIG_CHANGING = _transient("mig-changing")

NODE_NOT_READY = Cause("node-not-ready", Outlook.STALLED, "Check its kubelet and its network.", Severity.WARNING)
OPERANDS_DISABLED = Cause("operands-disabled", Outlook.NEEDS_PERSON, "Remove the label to use its GPUs.", Severity.INFO)
TAINT_NOT_TOLERATED = Cause(
    "taint-not-tolerated",
    Outlook.NEEDS_PERSON,
    "Remove the taint, or declare it in the fleet file, or apply fix_values.",
)
KEPT_OFF_BY_HOLD = Cause(
    "operands-held-off", Outlook.STALLED, "They start when gpuops.fleet.uncordon returns the node.", Severity.INFO
)
STUCK_TERMINATING = Cause(
    "operand-stuck-terminating",
    Outlook.NEEDS_RESTART,
    "stuck_pod_breaker frees an idle node; gpu_driver_rollout drains a busy or cordoned one first.",
)
IMAGE_MISSING = Cause(
    "driver-image-missing",
    Outlook.NEEDS_VALUES,
    "Choose a driver.version that has an image for this operating system, and for its kernel if precompiled.",
)
IMAGE_PULL_FAILING = Cause("driver-image-pull-failing", Outlook.STALLED, "Check the registry and its pull secret.")
DRIVER_OOM = Cause(
    "driver-oom", Outlook.NEEDS_VALUES, "Raise driver.resources.limits.memory; a LimitRange may have set it."
)
PROBE_TIMEOUT = Cause("driver-probe-timeout", Outlook.NEEDS_VALUES, "Raise driver.startupProbe.failureThreshold.")
PROBE_FAILING = Cause("driver-probe-failing", Outlook.NEEDS_PERSON, "nvidia-smi fails there; look at the GPUs.")
DRIVER_POD_REFUSED = Cause("driver-pod-refused", Outlook.NEEDS_VALUES, "Change driver.resources, or what refuses it.")
NO_PACKAGE_MIRROR = Cause(
    "package-mirror-unreachable", Outlook.STALLED, "Check the node's way to its packages, or set driver.repoConfig."
)
NOUVEAU_LOADED = Cause("nouveau-loaded", Outlook.NEEDS_PERSON, "Blacklist the module nouveau, and reboot.")
DRIVER_LOCKED = Cause("driver-locked", Outlook.NEEDS_PERSON, "An old driver container is still alive; reboot the node.")
TOOLKIT_STALE = Cause("toolkit-stale", Outlook.NEEDS_RESTART, "gpu_driver_rollout drains it and restarts the toolkit.")
RUNTIME_MISSING = Cause(
    "runtime-not-configured",
    Outlook.NEEDS_VALUES,
    "Set CONTAINERD_CONFIG and CONTAINERD_SOCKET in toolkit.env to the paths that this distribution uses.",
)
HEADERS_MISSING = Cause(
    "kernel-headers-missing", Outlook.NEEDS_PERSON, "Boot a kernel whose headers the package sources still carry."
)
SECURE_BOOT = Cause("secure-boot", Outlook.NEEDS_PERSON, "Turn Secure Boot off, or use a signed, precompiled driver.")
BUILD_FAILED = Cause("driver-build-failed", Outlook.NEEDS_VALUES, "Choose a driver.version that supports this kernel.")
DRIVER_IN_USE = Cause(
    "driver-in-use", Outlook.NEEDS_RESTART, "Its GPU pods must go first; gpu_driver_rollout sees to it."
)
DRIVER_FAILED = Cause(
    "driver-failed", Outlook.STALLED, "The cause is not one that we know; read the driver pod's logs."
)
LABELS_PAUSED = Cause("labels-paused", Outlook.STALLED, "stuck_pod_breaker restores them.")
OPERAND_NOT_READY = Cause(
    "operand-not-ready", Outlook.STALLED, "Read the events and logs of that pod, or of its DaemonSet."
)
MIG_DRIFT = Cause("mig-drift", Outlook.STALLED, "Apply the config again with mig_config_apply.")
MIG_STUCK = Cause("mig-stuck", Outlook.STALLED, "mig_config_apply resumes the operands and restarts the manager.")
MIG_REBOOT_NEEDED = Cause(
    "mig-reboot-needed",
    Outlook.NEEDS_PERSON,
    "Reboot the node, as with the role node_maintenance; we never do unasked.",
)
USE_EXEC = "set method: exec, which is mig_method in a pool or the fleet file"
MIG_MANAGER_HUNG = Cause("mig-manager-hung", Outlook.STALLED, f"A restart does not help; {USE_EXEC}.")
PLUGIN_OUTDATED = Cause(
    "plugin-outdated",
    Outlook.STALLED,
    "Delete that pod, unless the operator is about to; jobs go on.",
    Severity.WARNING,
)
DEVICE_UNHEALTHY = Cause(
    "gpu-unhealthy",
    Outlook.STALLED,
    "Look for Xid errors in the kernel log; a drain does not cure this.",
    Severity.WARNING,
)
GPU_MISSING = Cause(
    "gpu-missing", Outlook.STALLED, "Look at the hardware. If it is meant so, uncordon it with verify: false."
)
GPU_FAULT = Cause("gpu-fault", Outlook.STALLED, "Reboot the node, and have its hardware checked if the fault returns.")
GPU_SUSPECT = Cause("gpu-suspect", Outlook.STALLED, "Look at the node's GPUs with nvidia-smi.", Severity.WARNING)
NO_GPUS = Cause("no-gpus-advertised", Outlook.STALLED, "Check that a device plugin runs there, and read its log.")
DRA_NOT_VERIFIED = Cause(
    "dra-not-verified",
    Outlook.STALLED,
    "Let this identity list and watch resourceslices.resource.k8s.io, as the playbook gpuops.fleet.access does.",
    Severity.WARNING,
)
SLICES_MISSING = Cause(
    "dra-slices-missing",
    Outlook.STALLED,
    "Read the log of the node's DRA kubelet plugin; a restart publishes them anew.",
)
GPU_CLUSTER_ERROR = Cause("gpucluster-error", Outlook.STALLED, "Mend what it names; see `kubectl describe gpucluster`.")
SUPPLY_UNKNOWN = Cause(
    "gpu-supply-unknown", Outlook.STALLED, "Name its GPU resources in gpu_resources.", Severity.WARNING
)
COUNT_UNKNOWN = Cause(
    "gpu-count-unknown", Outlook.STALLED, "Run GPU feature discovery there, or leave out gpus.", Severity.WARNING
)
DRIVER_UNOWNED = Cause(
    "driver-unowned",
    Outlook.STALLED,
    "Set driver.nvidiaDriverCRD.deployDefaultCR: true, or give its pool a driver. If its driver is on the host, label "
    "it nvidia.com/gpu.deploy.driver=false.",
)
# These say that we cannot tell whether the GPUs work, not that they are broken.
UNVERIFIABLE = (DRA_NOT_VERIFIED, SUPPLY_UNKNOWN, COUNT_UNKNOWN)

IDS = frozenset(cause.id for cause in list(globals().values()) if isinstance(cause, Cause))
