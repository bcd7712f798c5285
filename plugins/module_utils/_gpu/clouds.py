"""Recognises a GPU node by the labels of its cloud provider.

NVIDIA's labels and resources cannot be used for this until a plugin works on the node.
"""

from __future__ import annotations

import re
from collections.abc import Mapping

# These patterns also go into admission policies, so they use only syntax that RE2 supports too.
INSTANCE_TYPES = "|".join(
    (
        r"^(p[2-9][a-z0-9-]*|g[23]s?|g4dn|gr?[5-9][a-z]*)\.",  # AWS; g4ad is AMD
        r"^(a[2-4]x?-(high|mega|ultra|edge|max)gpu|g[24]-standard)-",  # Google
        r"^Standard_(NCC?[0-9].*|NV[0-9]+(s_v[23]|_Promo|adm?s_A10_v5)?)$",  # Azure; the other NV and NG sizes are AMD
        r"^Standard_ND[0-9]+[a-z]*(_NDR)?(_(A|H|B|GB)[0-9]{3})?(_v[0-9])?$",  # Azure; MI300X is AMD
        r"^(L4|L40S|H100|B300|GPU-3070|RENDER)-",  # Scaleway
        r"^(BM|VM)\.GPU([234]\.|\.(A|H|L|B|GB)[0-9]|\.RTX)",  # Oracle; BM.GPU.MI300X.8 is AMD
        r"^gpu-([ahlb][0-9]+s?|[0-9]+ada)x[0-9]+-",  # DigitalOcean; gpu-mi300x1 is AMD
    )
)
INSTANCE_TYPE = "node.kubernetes.io/instance-type"
GPU_LABELS = {
    INSTANCE_TYPE: INSTANCE_TYPES,
    "cloud.google.com/gke-accelerator": "^nvidia",
    "k8s.amazonaws.com/accelerator": "^nvidia",
    "karpenter.k8s.aws/instance-gpu-manufacturer": "^nvidia$",
    "kubernetes.azure.com/accelerator": "^nvidia$",
}
POOL_LABELS = (
    "karpenter.sh/nodepool",
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "k8s.scaleway.com/pool-name",
)


def cloud_pool(labels: Mapping[str, str]) -> str | None:
    """Return the name of the cloud provider's node pool or node group that the labels show, or None."""
    return next((labels[key] for key in POOL_LABELS if key in labels), None)


def is_gpu_instance(instance_type: str) -> bool:
    return bool(re.search(INSTANCE_TYPES, instance_type))


def cloud_shows_gpu(labels: Mapping[str, str]) -> bool:
    """Return whether a label of the cloud provider shows that the node has an NVIDIA GPU."""
    return any(key in labels and re.search(pattern, labels[key]) for key, pattern in GPU_LABELS.items())
