"""The values of the options `driver`, `sharing` and `labels`, with their parsers."""

from __future__ import annotations

import hashlib
import json
import re
from dataclasses import dataclass
from typing import Any

from .._common.errors import InputError, located
from .._common.sizes import require_bounded
from .._common.stored import PREFIX
from .._common.text import as_text, did_you_mean
from .._gpu import labels as nvidia
from .._gpu.operands import DEFAULT_DRIVER
from .._gpu.sharing.settings import METHODS, MOST_MPS_REPLICAS, MPS, NOT_SHARED, Sharing
from .._kube.names import checked_key, checked_value
from .._kube.objects import Json
from .driver_fields import require_driver_fields
from .parsers import at_least

OBJECT_PREFIX, PRECOMPILED_SUFFIX = "gpuops-", "-precompiled"
LONGEST_STEM = 34  # so that the name, with a hash and `-precompiled`, fits in a label's value
# Labels that another program keeps, or whose change takes GPUs away outside a rollout. By their start.
REFUSED_LABELS = {
    nvidia.MIG_CONFIG: "declare mig_config, which drains a node first",
    nvidia.PLUGIN_CONFIG: "declare sharing, which drains a node first",
    "nvidia.com/": "NVIDIA's components keep these labels, or restart at once when one changes",
    **dict.fromkeys(("kubernetes.io/", "beta.kubernetes.io/"), "the kubelet keeps these labels"),
    nvidia.NFD: "node feature discovery keeps these labels",
    PREFIX: "this collection keeps these labels",
}


@dataclass(frozen=True)
class PoolDriver:
    """The driver that a pool declares. With no `fields`, its nodes are to have the fleet's default driver."""

    fields: Json | None = None
    pool: str = ""

    @property
    def object_stem(self) -> str:
        """Return the name of the pool's NVIDIADriver. A hash keeps apart the pools whose names had to be altered."""
        stem = re.sub("[^a-z0-9]+", "-", self.pool.lower())[:LONGEST_STEM].strip("-")
        is_exact = stem == self.pool and not stem.endswith("precompiled")
        suffix = "" if is_exact else "-" + hashlib.sha256(self.pool.encode()).hexdigest()[:8]
        return OBJECT_PREFIX + (stem + suffix).lstrip("-")

    def __str__(self) -> str:
        return DEFAULT_DRIVER if self.fields is None else f"{self.fields['version']} of the pool {self.pool}"


def parse_driver(value: Any) -> PoolDriver:
    """Return a pool's driver, from `default` or from the fields of an NVIDIADriver."""
    if value == DEFAULT_DRIVER:
        return PoolDriver()
    if not isinstance(value, dict) or value.get("version") in (None, ""):
        raise InputError('must be default, or a mapping with at least a version, such as {version: "580.126.20"}.')
    require_bounded(value)
    fields = json.loads(json.dumps(value, default=str))
    if type(fields["version"]) is int:  # a precompiled driver's branch
        fields["version"] = str(fields["version"])
    require_driver_fields(fields)
    if not re.fullmatch(r"\d+(\.\d+){0,2}|sha256:[0-9a-f]{64}", fields["version"]):
        raise InputError(f'version: {fields["version"]!r} is not a version such as "580.126.20", a branch or a digest.')
    return PoolDriver(fields)


def parse_sharing(value: Any) -> Sharing:
    """Return how GPUs are shared, from `none`, `{time_slicing: N}` or `{mps: N}`."""
    if value == "none":
        return NOT_SHARED
    if not isinstance(value, dict) or len(value) != 1 or not value.keys() <= METHODS.keys():
        hint = did_you_mean(str(next(iter(value))), METHODS) if isinstance(value, dict) and len(value) == 1 else ""
        raise InputError(f"must be {{time_slicing: N}}, {{mps: N}} or none.{hint}")
    [(method, given)] = value.items()
    with located(method):
        replicas = at_least(1)(given)
        if replicas == 1:
            raise InputError("one replica shares nothing; write sharing: none.")
        if method == MPS and replicas > MOST_MPS_REPLICAS:
            raise InputError(f"MPS allows {MOST_MPS_REPLICAS} replicas at most.")
    return Sharing(method, replicas)


def parse_labels(value: Any) -> dict[str, str]:
    """Return node labels, from a mapping."""
    if not isinstance(value, dict):
        raise InputError("must be a mapping of labels, such as {team: research}.")
    labels = {}
    for key, given in value.items():
        with located(str(key)):
            if given is None or isinstance(given, (float, list, dict)):
                raise InputError("put the label's value in quotes, so that YAML reads it as text.")
            if why := next((why for start, why in REFUSED_LABELS.items() if str(key).startswith(start)), None):
                raise InputError(f"cannot be set as a label; {why}.")
            labels[checked_key(as_text(key))] = checked_value(as_text(given))
    return labels
