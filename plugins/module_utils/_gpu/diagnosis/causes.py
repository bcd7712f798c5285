"""Everything that can be wrong with a node, with its outlook and its remedy."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from enum import Enum, auto

from ..._common.outcome import Finding, Severity
from ..._kube.objects import Json
from ..drivers.objects import how_to_change, own_object
from ..fleet import GpuNode
from .remedies import (
    ACCESS,
    BUNDLE,
    CONVERGE,
    CORDON,
    DRIVER_PODS,
    KUBECTL,
    REBOOT,
    RECOVER,
    REPAIR,
    SMI,
    THERE,
    UNCORDON,
    filled,
    in_values,
    logs_of,
)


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

        If the node has its own NVIDIADriver, the `driver` values do not reach it, so the remedy names that object.
        """
        finding = Finding(self.id, self.severity, node.name, evidence, filled(remedy or self.remedy, node), fix_values)
        if re.search(r"(?<![\w.])driver\.[a-z]", finding.remedy) and (driver := own_object(node)):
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
    cure: Json | None = None  # the Helm values that fix it, even if the finding's remedy is for an NVIDIADriver

    @property
    def outlook(self) -> Outlook:
        return self.cause.outlook

    @property
    def is_transient(self) -> bool:
        return self.outlook is Outlook.TRANSIENT

    def __str__(self) -> str:
        return f"{self.cause.id}: {self.finding.message.rstrip('.')}"


WITHOUT_DRIVER = "kubectl label --overwrite node {node} nvidia.com/gpu.deploy.driver=false"


def _transient(id: str) -> Cause:
    return Cause(id, Outlook.TRANSIENT, "Wait. A restart would only start this step again.", Severity.INFO)


LABELS_PENDING = _transient("labels-pending")
DRIVER_INSTALLING = _transient("driver-installing")
OPERAND_STARTING = _transient("operand-starting")
MIG_CHANGING = _transient("mig-changing")

NODE_NOT_READY = Cause(
    "node-not-ready",
    Outlook.STALLED,
    "Check its kubelet and its network: kubectl describe node {node}",
    Severity.WARNING,
)
OPERANDS_DISABLED = Cause(
    "operands-disabled",
    Outlook.NEEDS_PERSON,
    "To use its GPUs, run: kubectl label node {node} nvidia.com/gpu.deploy.operands-",
    Severity.INFO,
)
TAINT_NOT_TOLERATED = Cause(
    "taint-not-tolerated",
    Outlook.NEEDS_PERSON,
    "Remove the taint, or declare it in the fleet file, or apply fix_values.",
)
KEPT_OFF_BY_HOLD = Cause(
    "operands-held-off", Outlook.STALLED, f"They start when the node is returned: {UNCORDON}", Severity.INFO
)
STUCK_TERMINATING = Cause(
    "operand-stuck-terminating",
    Outlook.NEEDS_RESTART,
    f"Free the pod, after a drain if the node is busy: {RECOVER}",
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
PROBE_FAILING = Cause("driver-probe-failing", Outlook.NEEDS_PERSON, f"nvidia-smi fails there; look at the GPUs: {SMI}")
DRIVER_POD_REFUSED = Cause("driver-pod-refused", Outlook.NEEDS_VALUES, "Change driver.resources, or what refuses it.")
NO_PACKAGE_MIRROR = Cause(
    "package-mirror-unreachable",
    Outlook.STALLED,
    "Its package sources cannot be reached. Check the node's DNS and its proxy, or set driver.repoConfig to a mirror.",
)
NOUVEAU_LOADED = Cause("nouveau-loaded", Outlook.NEEDS_PERSON, f"Blacklist the module nouveau, then {REBOOT}")
DRIVER_LOCKED = Cause("driver-locked", Outlook.NEEDS_PERSON, f"An old driver container is still alive; {REBOOT}")
TOOLKIT_STALE = Cause("toolkit-stale", Outlook.NEEDS_RESTART, f"Drain it and restart the toolkit: {RECOVER}")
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
    "driver-in-use",
    Outlook.NEEDS_RESTART,
    f"Its GPU pods must go first. To drain the node and restart the driver, run: {RECOVER}",
)
DRIVER_FAILED = Cause(
    "driver-failed",
    Outlook.STALLED,
    f"We do not recognise the cause; read the driver pod's logs: "
    f"{KUBECTL} logs {DRIVER_PODS} --all-containers --prefix --tail=100",
)
LABELS_PAUSED = Cause("labels-paused", Outlook.STALLED, f"To restore those labels, run: {RECOVER}")
OPERAND_NOT_READY = Cause(
    "operand-not-ready",
    Outlook.STALLED,
    f"Read the events and logs of that pod, or of its DaemonSet. This gathers them: {BUNDLE}",
)
MIG_DRIFT = Cause("mig-drift", Outlook.STALLED, f"Declare its mig_config, and apply it again: {CONVERGE}")
MIG_STUCK = Cause(
    "mig-stuck",
    Outlook.STALLED,
    f"Declare its mig_config; this then resumes the operands and restarts the manager: {CONVERGE}",
)
MIG_REBOOT_NEEDED = Cause(
    "mig-reboot-needed",
    Outlook.NEEDS_PERSON,
    f"The new MIG mode takes effect only after a reboot, so {REBOOT}",
)
USE_EXEC = "set gpu_fleet_mig_method: exec in the fleet file, or mig_method: exec in its pool"
MIG_MANAGER_HUNG = Cause("mig-manager-hung", Outlook.STALLED, f"A restart does not help; {USE_EXEC}.")
PLUGIN_OUTDATED = Cause(
    "plugin-outdated",
    Outlook.STALLED,
    "Restart the device plugin, unless the operator is about to. Running jobs continue. Run: "
    f"{KUBECTL} delete pods -l app=nvidia-device-plugin-daemonset {THERE}",
    Severity.WARNING,
)
DEVICE_UNHEALTHY = Cause(
    "gpu-unhealthy",
    Outlook.STALLED,
    "Look for Xid errors in the kernel log; a drain does not cure this.",
    Severity.WARNING,
)
GPU_MISSING = Cause(
    "gpu-missing",
    Outlook.STALLED,
    f"Look at the hardware. If the GPU was removed on purpose, run: {UNCORDON} -e gpu_fleet_verify=false",
)
GPU_FAULT = Cause("gpu-fault", Outlook.STALLED, f"Have its hardware checked if the fault returns after you {REBOOT}")
GPU_NEEDS_RESET = Cause(GPU_FAULT.id, Outlook.STALLED, f"To reset the GPU, run: {REPAIR}")
GPU_SUSPECT = Cause("gpu-suspect", Outlook.STALLED, f"Look at the node's GPUs: {SMI}", Severity.WARNING)
NO_GPUS = Cause(
    "no-gpus-advertised",
    Outlook.STALLED,
    f"Check that a device plugin runs there, and read its log: kubectl get pods -A {THERE}",
)
DRA_NOT_VERIFIED = Cause(
    "dra-not-verified",
    Outlook.STALLED,
    f"Let this identity list and watch resourceslices.resource.k8s.io. "
    f"For an account of ours, run with its tier: {ACCESS}read",
    Severity.WARNING,
)
SLICES_MISSING = Cause(
    "dra-slices-missing",
    Outlook.STALLED,
    f"Read the log of the node's DRA kubelet plugin; a restart publishes them anew. This gathers it: {BUNDLE}",
)
GPU_CLUSTER_ERROR = Cause(
    "gpucluster-error", Outlook.STALLED, "Fix the error that the GPUCluster reports: kubectl describe gpucluster"
)
SUPPLY_UNKNOWN = Cause(
    "gpu-supply-unknown", Outlook.STALLED, "Name its GPU resources in gpu_fleet_gpu_resources.", Severity.WARNING
)
COUNT_UNKNOWN = Cause(
    "gpu-count-unknown", Outlook.STALLED, "Run GPU feature discovery there, or leave out gpus.", Severity.WARNING
)
DRIVER_UNOWNED = Cause(
    "driver-unowned",
    Outlook.STALLED,
    f"Give its pool a driver, or {in_values('driver.nvidiaDriverCRD.deployDefaultCR', True)}. If its driver is on "
    f"the host, run: {WITHOUT_DRIVER}",
)
DRIVER_STALLED = Cause(
    "driver-stalled", Outlook.STALLED, "Fix what the driver is waiting for; a restart does not help."
)
DRIVER_UNSUPPORTED = Cause(
    "driver-unsupported", Outlook.NEEDS_VALUES, "Choose a driver.version from a branch that supports this GPU."
)
SIDECAR_FAILING = Cause("driver-sidecar-failing", Outlook.STALLED, "Fix that container, or turn its feature off.")
HOST_DRIVER = Cause(
    "host-driver-present",
    Outlook.NEEDS_PERSON,
    "The host has its own driver. Remove that, or turn the operator's off: for all nodes with driver.enabled: false in "
    f"gpu_fleet_operator_values, or for this one with: {WITHOUT_DRIVER}",
)
NO_HOST_DRIVER = Cause(
    "host-driver-missing",
    Outlook.STALLED,
    "Make nvidia-smi work on the host, or set hostPaths.driverInstallDir to where its driver is. Or let the operator "
    "install one, with driver.enabled: true in gpu_fleet_operator_values.",
)
DRIVER_MISMATCH = Cause(
    "driver-library-mismatch",
    Outlook.STALLED,
    f"The loaded module and the libraries differ, as after an upgrade on the host. Keep one driver, and {REBOOT}",
)
FABRIC_NOT_READY = Cause(
    "fabric-not-ready",
    Outlook.STALLED,
    "GPUs behind an NVSwitch need the fabric manager, in the driver's exact version. With a driver on the host, run "
    "`systemctl enable --now nvidia-fabricmanager`; otherwise read /var/log/fabricmanager.log in the driver's pod.",
)
TOOLKIT_INCOMPATIBLE = Cause(
    "toolkit-incompatible",
    Outlook.NEEDS_VALUES,
    "Choose a toolkit.version that is built for this operating system and its glibc.",
)
INOTIFY_EXHAUSTED = Cause(
    "inotify-exhausted",
    Outlook.STALLED,
    "Raise the node's inotify limits, not that on file handles, and keep them in /etc/sysctl.d: "
    "sysctl -w fs.inotify.max_user_instances=8192 fs.inotify.max_user_watches=524288",
)
DISK_FULL = Cause("disk-full", Outlook.STALLED, "Free space on the node's disk, or give it a larger one.")
CANNOT_START = Cause("pod-cannot-start", Outlook.STALLED, "Fix what the message names; a restart does not help.")
POD_REFUSED = Cause("pod-refused", Outlook.STALLED, "Change the policy that refuses the pod, or exempt its namespace.")
OPERAND_OOM = Cause("operand-oom", Outlook.STALLED, "Raise the memory limit of that container.")
OPERATOR_DOWN = Cause(
    "operator-down", Outlook.STALLED, f"Fix the operator's own pod: {KUBECTL} describe pods -l app=gpu-operator"
)
LABELS_OVERDUE = Cause(
    "labels-overdue",
    Outlook.STALLED,
    f"Read the logs of feature discovery and of the operator: {logs_of('gpu-operator')}",
)
MIG_OVERDUE = Cause(
    "mig-overdue", Outlook.STALLED, f"Read the log of the node's MIG manager: {logs_of('nvidia-mig-manager')}"
)
# These two are findings beside a node's diagnosis, so they never keep it from being verified.
SIDE_POD_FAILING = Cause("side-pod-failing", Outlook.STALLED, "Read that pod's log.", Severity.WARNING)
ADMISSION_FAILING = Cause(
    "gpu-admission-failing",
    Outlook.STALLED,
    f"Read its device plugin's log, and run nvidia-smi on it. New GPU pods may fail there too, so cordon it: {CORDON}",
)
# These say that we cannot tell whether the GPUs work, not that they are broken.
UNVERIFIABLE = (DRA_NOT_VERIFIED, SUPPLY_UNKNOWN, COUNT_UNKNOWN)

IDS = frozenset(cause.id for cause in list(globals().values()) if isinstance(cause, Cause))
