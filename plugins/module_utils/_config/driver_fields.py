"""The fields of an NVIDIADriver that a pool may set, and the check of their shapes.

The API server would reject or silently drop a mistake, but only after Helm has run, and never in check mode.
"""

from __future__ import annotations

import re
from typing import Any

from .._common.errors import InputError, located
from .._common.stored import Scalar, Shape, one_of
from .._common.text import did_you_mean

TEXT = Scalar("text; put it in quotes", lambda value: isinstance(value, str))
BOOLEAN = Scalar("true or false", lambda value: isinstance(value, bool))
NUMBER = Scalar("a whole number", lambda value: type(value) is int and value >= 0)
ANYTHING = Scalar("anything", lambda value: True)
QUANTITY = Scalar(
    'a quantity such as 4Gi or "0.5"',
    lambda value: type(value) in (str, int) and bool(re.fullmatch(r"\d+(\.\d+)?([mkMGTPE]|[KMGTPE]i)?", str(value))),
)
ENV: Shape = [{"name": TEXT, "value": TEXT}]
IMAGE: dict[str, Shape] = {
    **dict.fromkeys(("repository", "image", "version"), TEXT),
    "imagePullPolicy": one_of("Always", "IfNotPresent", "Never"),
    "imagePullSecrets": [TEXT],
    "env": ENV,
}
SIDECAR: Shape = {**IMAGE, "enabled": BOOLEAN, "args": [TEXT]}
PROBE: Shape = dict.fromkeys(
    ("initialDelaySeconds", "timeoutSeconds", "periodSeconds", "successThreshold", "failureThreshold"), NUMBER
)
TOLERATION: Shape = {
    **dict.fromkeys(("key", "value"), TEXT),
    "operator": one_of("Exists", "Equal"),
    "effect": one_of("NoSchedule", "PreferNoSchedule", "NoExecute"),
    "tolerationSeconds": NUMBER,
}
FIELDS: dict[str, Shape] = {
    **IMAGE,
    **dict.fromkeys(("secretEnv", "priorityClassName"), TEXT),
    **dict.fromkeys(("usePrecompiled", "useOpenKernelModules", "hostNetwork"), BOOLEAN),
    **dict.fromkeys(("startupProbe", "livenessProbe", "readinessProbe"), PROBE),
    **dict.fromkeys(("gds", "gdrcopy"), SIDECAR),
    **{name: {"*": TEXT} for name in ("labels", "annotations")},
    **{name: {"name": TEXT} for name in ("repoConfig", "certConfig", "kernelModuleConfig", "virtualTopologyConfig")},
    "kernelModuleType": one_of("auto", "open", "proprietary"),
    "args": [TEXT],
    "tolerations": [TOLERATION],
    "resources": {"limits": {"*": QUANTITY}, "requests": {"*": QUANTITY}},
    "manager": IMAGE,
    "rdma": {"enabled": BOOLEAN, "useHostMofed": BOOLEAN},
    "licensingConfig": {"secretName": TEXT, "name": TEXT, "nlsEnabled": BOOLEAN},
    "podSecurityContext": {"*": ANYTHING},
}
REFUSED_FIELDS = {
    **dict.fromkeys(("nodeSelector", "nodeAffinity", "default"), "the pool's selector chooses the nodes"),
    "upgradePolicy": "this collection rolls the pool's driver, under the pool's own rollout options",
    "driverType": "it follows driver.nvidiaDriverCRD.driverType of the operator's values",
}


def require_driver_fields(fields: dict[str, Any]) -> None:
    """Refuse a field that is unknown, is not the pool's to set, or has the wrong shape. No message quotes a value."""
    for name in fields.keys() & REFUSED_FIELDS.keys():
        raise InputError(f"{name}: leave it out, because {REFUSED_FIELDS[name]}.")
    _require(fields, FIELDS)


def _require(value: Any, shape: Shape) -> None:
    if isinstance(shape, Scalar):
        if not shape.accepts(value):
            raise InputError(f"must be {shape.description}.")
    elif isinstance(shape, list):
        if not isinstance(value, list):
            raise InputError("must be a list.")
        for position, item in enumerate(value):
            with located(f"item {position + 1}"):
                _require(item, shape[0])
    elif not isinstance(value, dict):
        raise InputError("must be a mapping" + ("." if "*" in shape else f" with {', '.join(shape)}."))
    else:
        for name, item in value.items():
            if "*" not in shape and name not in shape:
                raise InputError(f"an NVIDIADriver has no field {name!r} here.{did_you_mean(name, shape)}")
            with located(name):
                _require(item, shape.get(name) or shape["*"])
