"""The machines behind the simulated nodes."""

from dataclasses import dataclass, field
from enum import StrEnum

FAULTS_ANNOTATION = "sandbox.example/faults"


class Fault(StrEnum):
    """Switched on per node, as a comma-separated list in the node's FAULTS_ANNOTATION."""

    VALIDATOR_HANGS = "validator-hangs"  # a deleted validator pod stays Terminating
    NO_KERNEL_HEADERS = "no-kernel-headers"
    SECURE_BOOT = "secure-boot"
    SLOW_DRIVER_BUILD = "slow-driver-build"  # the build lasts until the fault is switched off
    MIG_MANAGER_HANGS = "mig-manager-hangs"  # as on Talos: one log line, then nothing
    NO_SYSTEMD = "no-systemd"  # not even a socket: the MIG manager fails before it writes a label
    MIG_APPLY_FAILS = "mig-apply-fails"
    NO_GPU_RESET = "no-gpu-reset"  # as in a VM: a new MIG mode takes a reboot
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
class Gpu:
    mig_enabled: bool = False
    pending_mode: bool | None = None
    instances: dict[str, int] = field(default_factory=dict)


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
    host_driver: str | None = None  # the version that comes with the operating system
    has_host_plugin: bool = False  # so do the container toolkit and the device plugin
    driver_version: str | None = None  # of the loaded kernel modules
    driver_digest: str | None = None
    ready_files: set[str] = field(default_factory=set)  # /run/nvidia/validations
    devices: dict[str, int] = field(default_factory=dict)  # what the device plugin offers the kubelet
    dra_drivers: set[str] = field(default_factory=set)  # whose plugins are registered with the kubelet

    def unload_driver(self):
        """MIG mode survives this, and a reboot; the instances do not."""
        self.driver_version = self.driver_digest = None
        for gpu in self.gpus:
            gpu.instances = {}

    def reboot(self):
        self.unload_driver()
        self.ready_files.clear()
        for gpu in self.gpus:
            gpu.mig_enabled, gpu.pending_mode = gpu.mig_enabled if gpu.pending_mode is None else gpu.pending_mode, None
        self.boots += 1
