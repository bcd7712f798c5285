"""Checks that the operator can build each image's name, for which it needs the repository, image and version."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from ...._common.outcome import Finding, Severity
from ...._kube.helm.tree import lookup, nested
from ...._kube.objects import Json

IMAGE_PARTS = ("repository", "image", "version")
NVIDIA = "nvcr.io/nvidia"
STOCK_IMAGES = {
    "driver": (NVIDIA, "driver"),
    "driver.manager": (f"{NVIDIA}/cloud-native", "k8s-driver-manager"),
    "toolkit": (f"{NVIDIA}/k8s", "container-toolkit"),
    "devicePlugin": (NVIDIA, "k8s-device-plugin"),
    "gfd": (NVIDIA, "k8s-device-plugin"),
    "migManager": (f"{NVIDIA}/cloud-native", "k8s-mig-manager"),
    "dcgm": (f"{NVIDIA}/cloud-native", "dcgm"),
    "dcgmExporter": (f"{NVIDIA}/k8s", "dcgm-exporter"),
    "gds": (f"{NVIDIA}/cloud-native", "nvidia-fs"),
    "gdrcopy": (f"{NVIDIA}/cloud-native", "gdrdrv"),
    "validator": (NVIDIA, "gpu-operator"),
    "nodeStatusExporter": (NVIDIA, "gpu-operator"),
}


def incomplete_images(values: Json, changed: Collection[str]) -> Iterator[Finding]:
    """Yield a finding for each changed image that lacks its repository, image or version.

    This is for a ClusterPolicy that no chart fills in, such as OLM's, which names no image at all. If neither the
    repository nor the version is set, `image` is taken to be a complete reference.
    """
    for section, stock in STOCK_IMAGES.items():
        lacking = [part for part in IMAGE_PARTS if not lookup(values, f"{section}.{part}")]
        is_changed = any(f"{section}.{part}" in changed for part in IMAGE_PARTS)
        if is_changed and lacking and not {"repository", "version"} <= set(lacking):
            stock_parts = {part: value for part, value in zip(IMAGE_PARTS, stock) if part in lacking}
            message = f"The operator needs repository, image and version together, and lacks {' and '.join(lacking)}."
            remedy = f"Set {section}.version too." if "version" in lacking else "Apply fix_values, or name your mirror."
            fix = nested(section, stock_parts) if stock_parts else None
            yield Finding("image-incomplete", Severity.ERROR, section, message, remedy, fix)
