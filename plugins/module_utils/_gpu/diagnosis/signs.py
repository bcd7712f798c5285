"""The table of what logs, Events and containers' messages say when the GPU stack fails, and what helps."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..._kube.helm.tree import nested
from ..._kube.objects import Json
from . import causes
from .causes import Cause
from .remedies import CONVERGE, REBOOT, SMI, in_values


class Sign(NamedTuple):
    pattern: str
    cause: Cause | None = None  # None leaves the general cause, such as operand-not-ready, and adds only a remedy
    remedy: str = ""  # in place of the cause's own
    fix: Json | None = None
    of_driver: bool = False  # it has this meaning only in the driver's pod
    unless: str = ""  # a pattern that shows that the program got past this
    only_with: str = ""  # a pattern that the log must show as well
    may_be_stale: bool = False  # under a Ready toolkit, a restart of that toolkit can cure it


NO_NETWORK = (
    r"Temporary failure resolving|Could not resolve (host|proxy|')|Could not connect to|Unable to connect to"
    r"|Network is unreachable|Connection (timed out|failed)|Curl error \(\d+\)"
)
# The kernel's packages never come from NVIDIA's sources, so trouble with those does not explain missing headers.
NOT_NVIDIAS = r"(?m)^(?!.*nvidia\.com).*"
NO_KERNEL_PACKAGE = r"Unable to (find a match:|locate package) (kernel|linux)-"
BAD_CERTIFICATE = r"x509: |[Cc]ertificate verif\w+ failed|SSL certificate problem|certificate is NOT trusted"
HAS_PACKAGES = r"Compiling NVIDIA driver kernel modules|Done, now waiting for signal"
CRITICAL_QUOTA = (
    """echo '{"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "critical-pods"}, "spec": {"hard": """
    """{"pods": "10000"}, "scopeSelector": {"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", """
    """"values": ["system-node-critical", "system-cluster-critical"]}]}}}' | kubectl -n {namespace} apply -f -"""
)
RUNTIME = (
    "Its containers do not get NVIDIA's runtime. Install the container toolkit, and make nvidia the default runtime or "
    "the pod's runtimeClassName. With the operator's toolkit, check CONTAINERD_CONFIG in toolkit.env."
)

# The first row that matches any line applies, so a cause comes before its consequences: a full disk or a lost network
# also makes the search for headers fail, and `make` reports an error after any earlier one.
SIGNS = (
    # The host and its hardware
    Sign(r"fallen off the bus|GPU is lost|ERROR_GPU_IS_LOST", causes.GPU_FAULT),
    Sign(
        r"GPU requires reset|ERROR_RESET_REQUIRED|uncorrectable (ECC|NVLink) error (encountered|detected)",
        causes.GPU_NEEDS_RESET,
    ),
    Sign(
        r"(?i)(watcher|inotify|fsnotify).*(too many open files|no space left|limit reached)", causes.INOTIFY_EXHAUSTED
    ),
    Sign(r"[Nn]o space left on device|low on resource: ephemeral-storage|\[DiskPressure\]", causes.DISK_FULL),
    Sign(r"(?i)driver (is )?(already )?pre-?installed on the (node|host)", causes.HOST_DRIVER, of_driver=True),
    # Loading the kernel modules
    Sign(
        r"Key was rejected by service|unsigned module is rejected|not signed by a key that is trusted by the kernel"
        r"|Required key not available",
        causes.SECURE_BOOT,
    ),
    Sign(r"ailed to unload nouveau driver|Nouveau kernel driver is currently in use", causes.NOUVEAU_LOADED),
    Sign(r"An instance of the NVIDIA driver is already running", causes.DRIVER_LOCKED, of_driver=True),
    Sign(
        r"requires use of (the )?NVIDIA open kernel modules",
        causes.DRIVER_UNSUPPORTED,
        "Set driver.kernelModuleType: open.",
        nested("driver.kernelModuleType", "open"),
    ),
    Sign(
        r"not supported by open\b|does not include the required GPU",
        causes.DRIVER_UNSUPPORTED,
        "This GPU is too old for the open modules; set driver.kernelModuleType: proprietary.",
        nested("driver.kernelModuleType", "proprietary"),
    ),
    Sign(
        r"supported through the NVIDIA \S+ (?i:legacy)|(NVRM: |is )not supported by the NVIDIA \d"
        r"|not appear to have an NVIDIA GPU supported",
        causes.DRIVER_UNSUPPORTED,
        unless=r"Done, now waiting for signal",
    ),
    Sign(
        r"probe routine was not called|already bound to (vfio|nouveau)",
        remedy="Another kernel driver, such as nouveau or vfio-pci, holds the GPU; `lspci -k` names it. Blacklist it, "
        f"then {REBOOT}",
    ),
    Sign(
        r"PCI I/O region assigned to your NVIDIA device is invalid",
        remedy="The firmware gave the GPU no address space. Turn on decoding above 4G, or enlarge the VM's MMIO space.",
    ),
    # Packages and the build
    Sign(
        r"(Failed to fetch|Status code: 404 for) \S*/(linux|kernel)-[^\s/]*\.(deb +404|rpm \(IP)",
        causes.HEADERS_MISSING,
        of_driver=True,
        unless=f"{HAS_PACKAGES}|Failed to fetch \\S+\\.deb +(?!404)\\S",
    ),
    # The kernel was found in the index, so its source can be reached, whatever another source has answered.
    Sign(NO_KERNEL_PACKAGE, causes.HEADERS_MISSING, of_driver=True, only_with="Proceeding with Linux kernel version"),
    Sign(
        BAD_CERTIFICATE,
        causes.NO_PACKAGE_MIRROR,
        "The certificate of its package mirror or proxy is not trusted; supply the authority in driver.certConfig.",
        of_driver=True,
        unless=f"{HAS_PACKAGES}|x509: ",  # that is Go's wording, and so not the package manager's
    ),
    Sign(
        r"NO_PUBKEY|EXPKEYSIG|GPG check FAILED",
        causes.NO_PACKAGE_MIRROR,
        "The image lacks the key of a package source. Choose a newer driver.version, or set driver.repoConfig.",
        of_driver=True,
        unless=HAS_PACKAGES,
    ),
    Sign(
        f"{NOT_NVIDIAS}({NO_NETWORK})",
        causes.NO_PACKAGE_MIRROR,
        of_driver=True,
        unless=f"{HAS_PACKAGES}|Unable to connect to the server",
    ),
    Sign(
        rf"{NOT_NVIDIAS}(Failed to fetch|Failed to download metadata for repo|Failed to update package cache"
        r"|failed to reach RHEL package repositories)",
        causes.NO_PACKAGE_MIRROR,
        of_driver=True,
        unless=HAS_PACKAGES,
    ),
    Sign(f"Could not resolve Linux kernel version|{NO_KERNEL_PACKAGE}", causes.HEADERS_MISSING, of_driver=True),
    Sign(
        f"{NO_NETWORK}|Failed to fetch|index files failed to download",
        causes.NO_PACKAGE_MIRROR,
        of_driver=True,
        unless=f"{HAS_PACKAGES}|Unable to connect to the server",
    ),
    Sign(
        r"unrecognized command.line option|gcc-\d+: (command )?not found|[Cc]ompiler version check failed",
        causes.BUILD_FAILED,
        "The image's compiler is not the kernel's. Choose a newer driver.version, set driver.usePrecompiled, or boot "
        "the distribution's standard kernel.",
        of_driver=True,
    ),
    Sign(r'performing the step: "Building kernel modules"|make: \*\*\* ', causes.BUILD_FAILED, of_driver=True),
    Sign(r"driver is in use|cannot proceed until all GPU pods are drained", causes.DRIVER_IN_USE, of_driver=True),
    Sign(
        r"(?i)waiting for (MOFED|mellanox|.*mlx5_core)",
        remedy="It waits for the network driver. Deploy NVIDIA's Network Operator, or set driver.rdma.useHostMofed if "
        "the host has that driver, or else turn driver.rdma.enabled off.",
        of_driver=True,
        unless=HAS_PACKAGES,
    ),
    Sign(
        r"could not insert 'nvidia_(peermem|fs)'",
        remedy="The module does not fit the host's network or storage driver. Install MOFED before the GPU driver, or "
        "turn off driver.rdma.enabled or gds.enabled.",
    ),
    # CUDA and NVML
    Sign(
        r"system not yet initialized|SYSTEM_NOT_READY|(?i:fabric.?manager.*(failed|not running|don't match))",
        causes.FABRIC_NOT_READY,
    ),
    Sign(r"(?i)driver/library version mismatch|LIB_RM_VERSION_MISMATCH|NVRM: API mismatch", causes.DRIVER_MISMATCH),
    Sign(
        r"driver version is insufficient for CUDA|unsatisfied condition: cuda>=|forward compatibility was attempted"
        r"|unsupported display driver / cuda driver combination",
        remedy="The image's CUDA does not fit the driver. Choose a newer driver.version, or an older image.",
    ),
    Sign(
        r"is/are busy or unavailable|devices are busy or unavailable",
        remedy="A process holds a GPU in exclusive mode, or the GPU has failed. Look at its compute mode and its "
        f"processes: {SMI}",
    ),
    # The toolkit and the container runtime
    Sign(r"GLIBC_[\d.]+\W* not found", causes.TOOLKIT_INCOMPATIBLE),
    Sign(
        r"Failed to create symlinks under /dev/char|error creating symlink",
        remedy="If the driver works on the host, "
        + in_values("validator.driver.env", [{"name": "DISABLE_DEV_CHAR_SYMLINK_CREATION", "value": "true"}])
        + ".",
    ),
    Sign(
        r"unable to signal (containerd|crio|docker)|containerd\.sock: connect: no such file",
        causes.RUNTIME_MISSING,
    ),
    Sign(
        r"unsupported config version",
        causes.TOOLKIT_INCOMPATIBLE,
        "The toolkit is older than this containerd; choose a newer toolkit.version.",
    ),
    Sign(
        r"is not a shared (or slave )?mount",
        remedy="Run `mount --make-rshared` on the host for the mount that it names, and make that last across reboots.",
    ),
    Sign(
        r"hostPath type check failed",
        remedy="Create that path on the host, or change the setting that mounts it. On RHEL, the files of the "
        "subscription must exist unless driver.repoConfig is set.",
    ),
    Sign(
        r'(?i)(configmap|secret)s? "[^"]+" not found|couldn\'t find key',
        remedy="Create what it names in the pod's namespace, or correct that name in the values.",
    ),
    Sign(
        r"[Rr]ead-only file system",
        remedy="That path cannot be written on this host. Set toolkit.installDir or hostPaths to one that can.",
    ),
    Sign(
        r"unresolvable CDI devices",
        remedy="The runtime finds no CDI specification for the GPUs. Check the toolkit's log and /var/run/cdi, or set "
        "cdi.enabled: false in gpu_fleet_operator_values.",
        may_be_stale=True,
    ),
    Sign(
        r"Failed to initialize NVML: Unknown Error",
        remedy="The container has lost its devices, as after a reload of systemd. Delete the pod. To prevent it, "
        f"{in_values('cdi.enabled', True)}.",
        may_be_stale=True,
    ),
    Sign(
        r"(?i)driver not loaded|DRIVER_NOT_LOADED|couldn't communicate with the NVIDIA driver",
        remedy="The kernel module is not loaded. Run nvidia-smi on the host, and read its kernel log.",
        may_be_stale=True,
    ),
    Sign(
        r"nvidia-smi\W*: executable file not found|no runtime for \W*nvidia\W* is configured|LIBRARY_NOT_FOUND"
        r"|could not load NVML library|libnvidia-ml\.so\S* cannot open|Incompatible (platform|strategy) detected"
        r"|invalid device discovery strategy|nvidia-container-runtime\S*: no such file|[Rr]untime[Hh]andler .*nvidia",
        remedy=RUNTIME,
        may_be_stale=True,
    ),
    # The device plugin and the exporter
    Sign(
        r"(?i)more than one MIG device type|same migEnabled value",
        remedy=f"Its GPUs are not all sliced alike. Choose a uniform mig_config, or "
        f"{in_values('mig.strategy', 'mixed')}.",
    ),
    Sign(
        r"(?i)MIG.enabled.* (no|without) MIG devices|migEnabled=true was not configured correctly",
        remedy="A GPU is in MIG mode but has no slices. Give its pool a layout, or mig_config: all-disabled, and run: "
        + CONVERGE,
    ),
    Sign(
        r"specified config \S+ does not exist",
        remedy="Add that key to the plugin's ConfigMap, or correct the node's label. This returns it to the default: "
        "kubectl label node {node} nvidia.com/device-plugin.config-",
    ),
    Sign(
        r"Profiling (module returned|is not supported)|module of DCGM that is not currently loaded",
        remedy="Leave the DCGM_FI_PROF metrics out of the file that dcgmExporter.config names.",
        unless=r"Not collecting DCP metrics",
    ),
    Sign(
        r"RmInitAdapter failed|Unable to determine the device handle|No devices (were )?found"
        r"|could not insert 'nvidia': No such device|unable to get device link information"
        r"|error getting device handle for index",
        remedy="The driver cannot use a GPU. `dmesg | grep NVRM` on the host says whether the GPU is faulty, is held "
        "by another driver, or needs another branch.",
    ),
    # Kubernetes
    Sign(
        r"violates PodSecurity",
        remedy="Allow privileged pods there: kubectl label --overwrite namespace {namespace} "
        "pod-security.kubernetes.io/enforce=privileged",
    ),
    Sign(
        r"insufficient quota to match these scopes",
        remedy="Give the namespace a ResourceQuota for critical pods: " + CRITICAL_QUOTA,
    ),
    Sign(r"(exceeded|failed) quota", remedy="Raise the quota: kubectl -n {namespace} describe resourcequota"),
    Sign(r"security context constraint", remedy="Let its service account use the SecurityContextConstraints it needs."),
    Sign(r"admission webhook|failed calling webhook", remedy="Fix that webhook, or exempt {namespace} from it."),
    Sign(
        r"Insufficient (cpu|memory)|Too many pods|didn't have enough resource",
        remedy="Free that resource on the node, or give the pod a priority class that lets it preempt others.",
    ),
    Sign(
        r"is forbidden: User \W*system:serviceaccount",
        remedy="Its service account lacks that right. Apply the chart again, which restores its roles.",
    ),
    Sign(
        r"no matches for kind",
        remedy="A CRD is missing or old. Apply the CRDs of the installed chart version; Helm does not upgrade them.",
    ),
    Sign(
        r"x509: ",
        remedy="A certificate is not trusted. Check the node's clock, and install the authority of the registry or "
        "proxy, or add the address to NO_PROXY.",
    ),
    Sign(
        r"network plugin|cni plugin not initialized|failed to setup network for sandbox",
        remedy="Fix the node's pod network (CNI); this is not a fault of the GPU stack.",
    ),
    Sign(
        r"dial tcp.*(i/o timeout|no route to host|connection refused|no such host)",
        remedy="It cannot reach that address. Check DNS, the proxy and NO_PROXY, network policies and the pod network.",
    ),
    Sign(r"exec format error", remedy="The image is for another CPU architecture; choose one that fits the node."),
)


def find_sign(lines: Sequence[str], in_driver: bool = False, but: Iterable[Cause] = ()) -> tuple[Sign, str] | None:
    """Return the first row that applies, with the line that shows it. Rows whose cause is in `but` are skipped."""
    text, skipped = "\n".join(lines), tuple(but)
    for sign in SIGNS:
        if (sign.of_driver and not in_driver) or sign.cause in skipped or not re.search(sign.pattern, text):
            continue
        line = next((line for line in lines if re.search(sign.pattern, line)), None)
        if line and re.search(sign.only_with, text) and not (sign.unless and re.search(sign.unless, text)):
            return sign, line
    return None
