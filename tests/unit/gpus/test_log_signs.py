"""The table of log signs, and how text from the cluster is quoted."""

import pytest

from plugins.module_utils._gpu.diagnosis.quoting import LONGEST, advice_in, log_ending, quoted
from plugins.module_utils._gpu.diagnosis.signs import SIGNS, find_sign

# A log whose last line is the sign, the finding that it means (None leaves the general one), and a word of its remedy.
LINES = [
    ("NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus.", "gpu-fault", "reboot"),
    ("error getting device handle for index '3': GPU requires reset", "gpu-fault", "reset"),
    ("Failed to allocate device vector A (error code uncorrectable ECC error encountered)!", "gpu-fault", "reset"),
    ("error getting device handle for index '6': Unknown Error", None, "dmesg"),
    ("(error code CUDA-capable device(s) is/are busy or unavailable)!", None, "compute mode"),
    (
        "E: Failed to fetch http://m.example/l/linux/linux-headers-5.15_all.deb  404  Not Found",
        "kernel-headers-missing",
        "kernel",
    ),
    ("Status code: 404 for http://m.example/kernel-devel-5.14.rpm (IP: 192.0.2.1)", "kernel-headers-missing", "kernel"),
    ("Could not resolve 'developer.download.nvidia.com'", "package-mirror-unreachable", "DNS"),
    ("failed to create FS watcher: too many open files", "inotify-exhausted", "max_user_instances"),
    ("inotify_add_watch /var/lib/kubelet: no space left on device", "inotify-exhausted", "max_user_watches"),
    ("tar: nv-kernel.o: No space left on device", "disk-full", "disk"),
    ("NVIDIA GPU driver is already pre-installed on the node", "host-driver-present", "driver.enabled"),
    ("could not insert 'nvidia': Key was rejected by service", "secure-boot", "Secure Boot"),
    ("Failed to unload nouveau driver", "nouveau-loaded", "Blacklist"),
    ("An instance of the NVIDIA driver is already running", "driver-locked", "reboot"),
    ("NVRM: requires use of the NVIDIA open kernel modules.", "driver-unsupported", "kernelModuleType: open"),
    ("NVRM: is not supported by open nvidia.ko", "driver-unsupported", "proprietary"),
    ("NVRM: supported through the NVIDIA 470.xx Legacy drivers", "driver-unsupported", "branch"),
    ("NVRM: The NVIDIA probe routine was not called for 1 device(s).", None, "vfio-pci"),
    ("NVRM: This PCI I/O region assigned to your NVIDIA device is invalid:", None, "4G"),
    (
        "Proceeding with Linux kernel version 6.8.0\nE: Unable to locate package linux-modules-6.8.0",
        "kernel-headers-missing",
        "kernel",
    ),
    ("Certificate verification failed: The certificate is NOT trusted.", "package-mirror-unreachable", "certConfig"),
    ("W: GPG error: NO_PUBKEY A4B469963BF863CC", "package-mirror-unreachable", "key"),
    ("Temporary failure resolving 'mirror.example'", "package-mirror-unreachable", "DNS"),
    ("W: Failed to fetch http://mirror.example/InRelease", "package-mirror-unreachable", "repoConfig"),
    ("E: Unable to locate package linux-headers-6.8.0-1", "kernel-headers-missing", "kernel"),
    ("cc: error: unrecognized command-line option '-ftrivial-auto-var-init=zero'", "driver-build-failed", "compiler"),
    ("make: *** [Makefile:80: modules] Error 2", "driver-build-failed", "driver.version"),
    ("Could not unload NVIDIA driver kernel modules, driver is in use", "driver-in-use", "driver_recovery"),
    ("Waiting for MOFED to be installed", None, "useHostMofed"),
    ("modprobe: ERROR: could not insert 'nvidia_peermem': Invalid argument", None, "MOFED"),
    (
        "Failed to allocate device vector A (error code system not yet initialized)!",
        "fabric-not-ready",
        "fabricmanager",
    ),
    ("Failed to initialize NVML: Driver/library version mismatch", "driver-library-mismatch", "reboot"),
    ("CUDA driver version is insufficient for CUDA runtime version", None, "driver.version"),
    ("/lib64/libc.so.6: version `GLIBC_2.27' not found", "toolkit-incompatible", "toolkit.version"),
    ("error creating symlink creator: failed to load module", None, "DISABLE_DEV_CHAR_SYMLINK_CREATION"),
    ("unable to signal containerd: unable to dial", "runtime-not-configured", "CONTAINERD_SOCKET"),
    ("unable to load config: unsupported config version: 3", "toolkit-incompatible", "containerd"),
    ('path "/run/nvidia" is mounted on "/run" but it is not a shared mount', None, "make-rshared"),
    ("hostPath type check failed: /etc/x is not a file", None, "on the host"),
    ('configmap "licensing" not found', None, "Create"),
    ("mkdir /usr/local/nvidia: read-only file system", None, "installDir"),
    ("unresolvable CDI devices management.nvidia.com/gpu=all", None, "cdi.enabled"),
    ("Failed to initialize NVML: Unknown Error", None, "systemd"),
    ("nvml error: driver not loaded", None, "module"),
    ('exec: \\"nvidia-smi\\": executable file not found in $PATH', None, "runtime"),
    ("Incompatible strategy detected auto", None, "runtimeClassName"),
    ("More than one MIG device type present on node", None, "mixed"),
    ("device 0 has MIG enabled but no MIG devices", None, "all-disabled"),
    ("specified config a100 does not exist", None, "device-plugin.config"),
    ("The third-party Profiling module returned an unrecoverable error", None, "DCGM_FI_PROF"),
    ("NVRM: RmInitAdapter failed! (0x26:0x56:1474)", None, "dmesg"),
    ('violates PodSecurity "baseline:latest": hostPath volumes', None, "enforce=privileged"),
    ("insufficient quota to match these scopes", None, "ResourceQuota"),
    ("exceeded quota: pods", None, "resourcequota"),
    ("unable to validate against any security context constraint", None, "SecurityContextConstraints"),
    ('admission webhook "policy.example" denied the request', None, "webhook"),
    ("0/3 nodes are available: 1 Insufficient cpu", None, "priority"),
    ('nodes is forbidden: User "system:serviceaccount:a:b" cannot list', None, "roles"),
    ('no matches for kind "NVIDIADriver"', None, "CRD"),
    ("x509: certificate signed by unknown authority", None, "authority"),
    ("cni plugin not initialized", None, "CNI"),
    ("dial tcp 10.96.0.1:443: i/o timeout", None, "NO_PROXY"),
    ("exec /usr/bin/nvidia-validator: exec format error", None, "architecture"),
]


def meaning(*lines, in_driver=True):
    found = find_sign(lines, in_driver)
    return found and found[0].cause and found[0].cause.id


@pytest.mark.parametrize(("log", "cause", "word"), LINES)
def test_a_known_line_has_its_cause_and_remedy(log, cause, word):
    lines = log.splitlines()
    sign, shown = find_sign(["Starting", *lines, "Exiting"], in_driver=True)
    assert (meaning(*lines), shown) == (cause, lines[-1])
    assert word in (sign.remedy or sign.cause.remedy)


def test_every_row_has_a_line():
    """This also fails for a row that an earlier, wider row hides."""
    tested = [find_sign(log.splitlines(), in_driver=True)[0] for log, _, _ in LINES]
    assert [sign.pattern for sign in SIGNS if sign not in tested] == []


@pytest.mark.parametrize(
    "line",
    [
        "warning: the compiler differs from the one used to build the kernel",
        "Driver is not pre-installed on the host. Checking driver container status.",
        "Could not create symlink: symlink /dev/nvidia0 /host-dev-char/195:0: file exists",
        "Starting NVIDIA fabric manager daemon...",
        "Not collecting DCP metrics: Profiling is not supported for this group of GPUs or GPU",
    ],
)
def test_what_working_pods_log_too_is_no_sign(line):
    assert find_sign([line], in_driver=True) is None


def test_a_cause_beats_its_consequence_unless_the_build_got_past_it():
    fetch, headers = "W: Failed to fetch http://mirror.example", "Could not resolve Linux kernel version"
    assert meaning(fetch, headers) == "package-mirror-unreachable"
    assert meaning(fetch, "write error: No space left on device", headers) == "disk-full"
    assert meaning(fetch, "Compiling NVIDIA driver kernel modules...", "make: *** Error 2") == "driver-build-failed"
    assert meaning(fetch, in_driver=False) is None


def test_trouble_with_another_package_source_does_not_explain_missing_headers():
    nvidias, other = (f"W: Failed to fetch https://{host}/InRelease 403" for host in ("a.nvidia.com", "m.example"))
    summary, missing = "W: Some index files failed to download.", "E: Unable to locate package linux-modules-6.8.0"
    assert meaning(nvidias, summary, missing) == "kernel-headers-missing"
    assert meaning(nvidias, summary, "Could not resolve Linux kernel version") == "kernel-headers-missing"
    assert meaning(other, "Proceeding with Linux kernel version 6.8.0", missing) == "kernel-headers-missing"
    assert meaning(nvidias, other, summary, missing) == "package-mirror-unreachable"
    assert meaning("E: Failed to fetch http://m.example/linux-headers-6.deb  503  Down") == "package-mirror-unreachable"


@pytest.mark.parametrize(
    "text",
    [
        "Failed to fetch http://bob:s3cr3tpw@proxy.example:3128/ubuntu",
        "Failed to fetch http://bob:p@s3cr3tpw@proxy.example",
        "+ HTTPS_PROXY=bob:s3cr3tpw@proxy.example",
        "GET https://mirror.example/a?token=s3cr3tpw failed",
        "Authorization: Bearer s3cr3tpw",
        "login --password s3cr3tpw",
    ],
)
def test_secrets_are_hidden(text):
    assert "s3cr3tpw" not in quoted(text)


def test_a_quote_is_one_line_and_keeps_the_cause():
    plain = "failed to fetch oauth token: 401 for nvcr.io/nvidia/driver@sha256:ab"
    assert quoted(f"\x1b[31m{plain}\n") == f'"{plain}"'
    long = quoted("start " + "wrapped: " * 400 + "the cause")
    assert (long[:6], long[-10:], len(long) < LONGEST + 20) == ('"start', 'the cause"', True)
    assert "the cause" in quoted("wrapped: " * 400 + "the cause" + " trace" * 400, around="the cause")


def test_an_error_under_a_stack_trace_is_quoted():
    assert "panic: no such thing" in log_ending(["panic: no such thing", "goroutine 1", "main.run()", "main.go:12"])


def test_advice_is_passed_on_without_its_timestamp():
    assert advice_in(["12:00:01 Bad mode. Please set MODE to auto"]) == 'It advises: "Please set MODE to auto".'
    assert advice_in(["Please see the log for details"]) == ""
