"""The type that the chart or the ClusterPolicy's CRD requires for each key.

A key has the same type in nearly every section, so most types are listed by key and not by path.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Callable

from ...._kube.helm.tree import Path
from ...._kube.quantities import parse_quantity
from .keys import NFD


@dataclass(frozen=True)
class Type:
    name: str  # the wording for messages
    accepts: Callable[[Any], bool]
    item: Type | None = None  # of each item of a list, or of each value of a mapping with free keys


def _is_whole(value: Any) -> bool:
    """Return whether the value is a whole number. Helm holds every number as a float, so 2.0 counts as 2."""
    return type(value) is int or (isinstance(value, float) and value.is_integer())


def _is_quantity(value: Any) -> bool:
    with suppress(ValueError, ArithmeticError):
        return not isinstance(value, (dict, list)) and parse_quantity(value).is_finite()
    return False


def _list_of(item: Type) -> Type:
    return Type("a list", lambda value: isinstance(value, list), item)


def _mapping_of(item: Type | None) -> Type:
    return Type("a mapping", lambda value: isinstance(value, dict), item)


ANY = Type("anything", lambda value: True)  # its content is not checked either
BOOLEAN = Type("true or false", lambda value: isinstance(value, bool))
WHOLE = Type("a whole number", _is_whole)
TEXT = Type("text", lambda value: isinstance(value, str))
WHOLE_OR_TEXT = Type("a whole number or text", lambda value: _is_whole(value) or isinstance(value, str))
QUOTED = Type("text", lambda value: not isinstance(value, (dict, list, bool)))  # the chart quotes a number
QUANTITY = Type("a quantity, such as 4Gi or 500m", _is_quantity)
MAPPING = _mapping_of(None)  # each of its keys has its own type

_KEYS = {
    BOOLEAN: "autoUpgrade cleanupCRD create deleteEmptyDir deployCR deployDefaultCR develMode enable enabled "
    "enablePodLabels enablePodUID force honorLabels hostNetwork hostPID hostProcess nlsEnabled nodefeaturerules "
    "nriPluginEnabled openshift runAsNonRoot upgradeCRD useHostMofed useOpenKernelModules usePrecompiled "
    "use_ocp_driver_toolkit",
    WHOLE: "failureThreshold fsGroup hostPort initialDelaySeconds maxParallelUpgrades modulus periodSeconds "
    "replicaCount runAsGroup runAsUser successThreshold timeoutSeconds tolerationSeconds",
    TEXT: "action artifactsDir configMapName defaultMode defaultRuntime defaultWorkload directory driverInstallDir "
    "driverType effect fsGroupChangePolicy fullnameOverride image imagePullPolicy installDir internalTrafficPolicy "
    "interval kernelModuleType key kubeletRootDir localhostProfile mode name nameOverride operator podSelector "
    "priorityClassName pullSecret regex replacement repository root rootFS runtimeClass scrapeTimeout "
    "seLinuxChangePolicy secretEnv secretName separator strategy supplementalGroupsPolicy targetLabel timeEncoding "
    "type updateStrategy url value "
    "defaultGPUMode gmsaCredentialSpec gmsaCredentialSpecName level role runAsUserName user",
    WHOLE_OR_TEXT: "maxUnavailable",
    QUOTED: "default version",
    MAPPING: "appArmorProfile artifacts certConfig config controller gpuClientsConfig hpcJobMapping kernelModuleConfig "
    "kubeletPlugin licensingConfig livenessProbe podSecurityContext readinessProbe repoConfig resources "
    "seLinuxOptions seccompProfile service serviceMonitor virtualTopology windowsOptions",
    _list_of(TEXT): "args imagePullSecrets podLabelAllowlistRegex sourceLabels",
    _list_of(WHOLE): "supplementalGroups",
    _list_of(MAPPING): "relabelings runtimeClasses sysctls tolerations",
    _list_of(ANY): "claims extraObjects",
    _mapping_of(TEXT): "additionalLabels annotations labels nodeSelector",
    _mapping_of(QUANTITY): "limits requests",
    _mapping_of(BOOLEAN): "featureGates",
    _mapping_of(ANY): "affinity global",
    ANY: "data env",  # each has a check of its own
}
BY_KEY = {key: kind for kind, keys in _KEYS.items() for key in keys.split()}
BY_PATH: dict[Path, Type] = {
    ("operator",): MAPPING,
    ("operator", "logging", "level"): WHOLE_OR_TEXT,
    ("psp",): MAPPING,
    ("cdi", "default"): BOOLEAN,
    ("driver", "virtualTopology", "config"): TEXT,
    ("dcgmExporter", "config", "data"): TEXT,
    ("devicePlugin", "config", "name"): QUOTED,
    ("vgpuDeviceManager", "config", "default"): TEXT,
    **{(NFD, key): MAPPING for key in ("gc", "image", "master", "prometheus", "tls", "topologyUpdater", "worker")},
    **{(NFD, key): BOOLEAN for key in ("checksumValuesOnly", "enableNodeFeatureApi", "postDeleteCleanup")},
    **{(NFD, key): TEXT for key in ("fullnameOverride", "nameOverride", "namespaceOverride")},
}
# Node Feature Discovery's chart is another project's. Only these of its keys have the same types as the operator's.
NFD_KEYS = {"enable", "create", "replicaCount", "priorityClassName", "resources", "limits", "requests", "featureGates"}
NFD_KEYS |= {"annotations", "labels", "nodeSelector", "tolerations"}
CHOICES: dict[Path, tuple[str, ...]] = {
    ("ccManager", "defaultMode"): ("on", "off", "devtools", ""),
    ("daemonsets", "updateStrategy"): ("RollingUpdate", "OnDelete", ""),
    ("driver", "kernelModuleType"): ("auto", "open", "proprietary", ""),
    ("mig", "strategy"): ("single", "mixed", "none"),
    ("migManager", "config", "default"): ("all-disabled", ""),
    ("sandboxWorkloads", "defaultWorkload"): ("container", "vm-passthrough", "vm-vgpu", ""),
    ("sandboxWorkloads", "mode"): ("kubevirt", "kata", ""),
}


def type_at(path: Path) -> Type | None:
    """Return the type of the key at this path, or None if we do not know it. The path has no list indexes."""
    if path in BY_PATH:
        return BY_PATH[path]
    if path[0] == NFD and path[-1] not in NFD_KEYS and "tolerations" not in path:
        return ANY if path[-1] in ("config", "global") else None
    return BY_KEY.get(path[-1])
