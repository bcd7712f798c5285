"""The machines behind the simulated nodes."""

import uuid
from dataclasses import dataclass, field
from enum import StrEnum

FAULTS_ANNOTATION = "sandbox.example/faults"
APPLICATION_XIDS = (13, 31, 43, 45, 68)
OFF_THE_BUS = 79


class Fault(StrEnum):
    """Switched on per node, as a comma-separated list in the node's FAULTS_ANNOTATION."""

    VALIDATOR_HANGS = "validator-hangs"  # a deleted validator pod stays Terminating
    NO_KERNEL_HEADERS = "no-kernel-headers"
    SECURE_BOOT = "secure-boot"
    SLOW_DRIVER_BUILD = "slow-driver-build"  # the build lasts until the fault is switched off
    MIG_MANAGER_HANGS = "mig-manager-hangs"  # as on Talos: one log line, then nothing
    NO_SYSTEMD = "no-systemd"  # not even a socket: the MIG manager fails before it writes a label
    MIG_APPLY_FAILS = "mig-apply-fails"
    NO_GPU_RESET = "no-gpu-reset"  # as in a VM: a new MIG mode takes a reboot, and nvidia-smi resets no GPU
    NO_REBOOT_PROGRAM = "no-reboot-program"  # as on Talos
    EXPORTER_UNREACHABLE = "exporter-unreachable"  # the API server has no route to the node's pods
    TEST_HANGS = "test-hangs"  # a test pod runs until the fault is switched off
    DCGM_SKIPS = "dcgm-skips"  # dcgmi skips every test, and exits with 0
    DRA_PLUGIN_CRASHES = "dra-plugin-crashes"
    GPU_MISSING = "gpu-missing"  # from its next start, the DRA plugin finds one GPU fewer
    GPU_TAINTED = "gpu-tainted"  # the DRA plugin taints the first device for an XID


@dataclass(frozen=True)
class Model:
    product: str
    pci_id: str
    memory_mib: int
    profiles: tuple[str, ...] = ()  # in the order of SHAPES

    def shape(self, profile):
        return dict(zip(self.profiles, SHAPES, strict=False)).get(profile)


@dataclass(frozen=True)
class Shape:
    most: int
    compute_slices: int
    memory_slots: int


SHAPES = (Shape(7, 1, 1), Shape(4, 1, 2), Shape(3, 2, 2), Shape(2, 3, 4), Shape(1, 4, 4), Shape(1, 7, 8))


def _model(product, pci_id, memory_mib, profiles=""):
    return Model(product, f"0x{pci_id}10DE", memory_mib, tuple(profiles.split()))


MODELS = {
    "L4": _model("NVIDIA-L4", "27B8", 23034),
    "A100": _model("NVIDIA-A100-SXM4-40GB", "20B0", 40960, "1g.5gb 1g.10gb 2g.10gb 3g.20gb 4g.20gb 7g.40gb"),
    "H100": _model("NVIDIA-H100-80GB-HBM3", "2330", 81559, "1g.10gb 1g.20gb 2g.20gb 3g.40gb 4g.40gb 7g.80gb"),
    "B200": _model("NVIDIA-B200", "2901", 183359, "1g.23gb 1g.45gb 2g.45gb 3g.90gb 4g.90gb 7g.180gb"),
}


@dataclass
class Defect:
    xid: int | None  # None if only a test finds it
    cured_by: str | None  # "reset", for which a reboot does as well, or "reboot"
    condition: str | None = None  # who reports it on the Node; see simulator/conditions.py
    metrics: dict[str, float] = field(default_factory=dict)
    is_dormant: bool = False  # after a remedy that did not cure it, until its XID comes again


@dataclass
class Gpu:
    mig_enabled: bool = False
    pending_mode: bool | None = None
    instances: dict[str, int] = field(default_factory=dict)
    defects: list[Defect] = field(default_factory=list)
    last_xid: int = 0
    metrics: dict[str, float | None] = field(default_factory=dict)  # in the place of the exporter's usual values

    def restart(self, remedy):
        """`remedy` is "reset" or "reboot"."""
        self.mig_enabled = self.mig_enabled if self.pending_mode is None else self.pending_mode
        self.pending_mode, self.instances, self.last_xid = None, {}, 0
        self.defects = [defect for defect in self.defects if defect.cured_by not in ("reset", remedy)]
        for defect in self.defects:
            defect.is_dormant = True


@dataclass
class Machine:
    name: str
    model: Model | None
    gpus: list[Gpu]
    os: tuple[str, str] = ("ubuntu", "24.04")
    kernel: str = "6.8.0-85-generic"
    cpus: int = 32
    slowness: float = 1  # of a build, beyond what its CPUs explain
    mig_seconds: float | None = None  # how long a new layout takes, if not the world's delay
    has_stale_runtime: bool = False  # until the toolkit starts again
    clique: str | None = None  # its NVLink domain, if that spans nodes
    boots: int = 0
    boot_id: str = field(default_factory=lambda: str(uuid.uuid4()))
    stays_down: bool = False  # once it reboots
    rebooted_by: set[str] = field(default_factory=set)  # the UIDs of pods
    resets: int = 0
    xids: list[tuple[int, int]] = field(default_factory=list)  # each GPU's index and XID, in order
    back_after_reboot: list[Gpu] = field(default_factory=list)  # lost GPUs
    host_driver: str | None = None  # the version that comes with the operating system
    has_host_plugin: bool = False  # so do the container toolkit and the device plugin
    driver_version: str | None = None  # of the loaded kernel modules
    driver_digest: str | None = None
    ready_files: set[str] = field(default_factory=set)  # /run/nvidia/validations
    devices: dict[str, int] = field(default_factory=dict)  # what the device plugin offers the kubelet
    withdrawn: set[int] = field(default_factory=set)  # the GPUs that the plugin holds to be unhealthy
    unhealthy: dict[str, int] = field(default_factory=dict)  # their share of `devices`
    dra_drivers: set[str] = field(default_factory=set)  # whose plugins are registered with the kubelet

    def unload_driver(self):
        """MIG mode survives this, and a reboot; the instances do not."""
        self.driver_version = self.driver_digest = None
        for gpu in self.gpus:
            gpu.instances = {}

    def reboot(self):
        self.unload_driver()
        self.ready_files.clear()
        self.boot_id = str(uuid.uuid4())
        self.boots += 1
        while self.back_after_reboot:
            self.gpus.append(self.back_after_reboot.pop())
        for gpu in self.gpus:
            gpu.restart("reboot")

    def gpu_uuid(self, index):
        return f"GPU-{uuid.uuid5(uuid.NAMESPACE_OID, f'{self.name}/gpu-{index}')}"

    def raise_xid(self, index, xid):
        self.gpus[index].last_xid = xid
        self.xids.append((index, xid))

    def wake_defects(self):
        for index, gpu in enumerate(self.gpus):
            for defect in gpu.defects:
                if defect.is_dormant and defect.xid:
                    self.raise_xid(index, defect.xid)
                defect.is_dormant = False


def bus_id(index):
    return f"00000000:{0x18 + 0x10 * index:02X}:00.0"
