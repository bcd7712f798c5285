"""The GPU Operator's settings and objects, whether a ClusterPolicy or a GPUCluster and NVIDIADrivers hold them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from .._common.stored import MANAGED
from .._kube.helm.tree import lookup, merge
from .._kube.objects import DaemonSet, Document, Json, Revision
from .operands import DEFAULT_DRIVER, SETTINGS_KEY, Operand, is_operator_owned, operand_of

DEFAULT_NAMESPACE = "gpu-operator"
DEFAULT_PROBE = {"initialDelaySeconds": 60, "periodSeconds": 10, "timeoutSeconds": 60, "failureThreshold": 120}
HELM_RELEASE, HELM_NAMESPACE = "meta.helm.sh/release-name", "meta.helm.sh/release-namespace"
# The driver settings that the chart's NVIDIADriver holds in place of the ClusterPolicy, under the same names.
DRIVER_FIELDS = (
    "repository",
    "image",
    "version",
    "usePrecompiled",
    "startupProbe",
    "resources",
    "env",
    "upgradePolicy",
)
# The ClusterPolicy settings that a GPUCluster implies: drivers come from NVIDIADriver objects, and DRA replaces these
# operands.
GPU_CLUSTER_IMPLIES = {
    "driver": {"useNvidiaDriverCRD": True},
    **{key: {"enabled": False} for key in ("toolkit", "devicePlugin", "gfd", "migManager", "validator")},
}


def namespace_of(policy: Document) -> str:
    """Return the namespace of the operator that this ClusterPolicy or GPUCluster configures."""
    return str(lookup(policy.body, "status.namespace") or policy.annotations.get(HELM_NAMESPACE, DEFAULT_NAMESPACE))


def startup_probe(spec: Json) -> Json:
    """Return the driver's startup probe, with the operator's default for each field that is not set."""
    return {
        **DEFAULT_PROBE,
        **{key: value for key, value in (lookup(spec, "driver.startupProbe") or {}).items() if value},
    }


def probe_budget(spec: Json) -> float:
    """Return the seconds that a driver may take to build before its startup probe kills the container."""
    probe = startup_probe(spec)
    return float(probe["initialDelaySeconds"] + probe["periodSeconds"] * probe["failureThreshold"])


def has_chart_labels(policy: Document) -> bool:
    return not policy.labels.keys().isdisjoint({"helm.sh/chart", "app.kubernetes.io/instance"})


def is_gpu_cluster(policy: Document) -> bool:
    return policy.body.get("kind") == "GPUCluster"


def uses_driver_objects(policy: Document) -> bool:
    """Return whether NVIDIADriver objects define the drivers, in place of the ClusterPolicy's `driver` section."""
    return is_gpu_cluster(policy) or bool(lookup(policy.body, "spec.driver.useNvidiaDriverCRD"))


def settings_of(policy: Json, default_driver: Json) -> Json:
    """Return the operator's settings as one ClusterPolicy's spec, whichever objects hold them."""
    driver = {key: value for key, value in default_driver.get("spec", {}).items() if key in DRIVER_FIELDS}
    implied = GPU_CLUSTER_IMPLIES if policy.get("kind") == "GPUCluster" else {}
    return merge(policy.get("spec") or {}, implied, {"driver": driver} if driver else {})


def active_policy(policies: Sequence[Document]) -> Document | None:
    """Return the first ClusterPolicy or GPUCluster that the operator does not ignore, or None."""
    return next((policy for policy in policies if lookup(policy.body, "status.state") != "ignored"), None)


@dataclass(frozen=True)
class ConfigFiles:
    """The files in one ConfigMap, with when it was last written and whether this collection manages it."""

    data: Mapping[str, str]
    last_written: float = 0
    is_ours: bool = False

    @classmethod
    def by_name(cls, config_maps: Sequence[Document]) -> dict[str, ConfigFiles]:
        return {
            item.name: cls(item.body.get("data") or {}, item.last_written, MANAGED in item.labels)
            for item in config_maps
        }


@dataclass(frozen=True)
class Operator:
    """The GPU Operator's settings and objects. `spec` always has the form of a ClusterPolicy's spec."""

    namespace: str
    spec: Json
    policy: Document | None = None  # its ClusterPolicy or GPUCluster; None while the operator is only planned
    daemonsets: Sequence[DaemonSet] = ()  # all DaemonSets in the operator's namespace
    revisions: Sequence[Revision] = ()
    config_maps: Mapping[str, ConfigFiles] = field(default_factory=dict)
    drivers: Sequence[Document] | None = ()  # its NVIDIADriver objects; None if we may not read them
    planned_templates: frozenset[str] = frozenset()  # the driver DaemonSets that an earlier step of a plan changes
    lacks_drivers: bool = False  # a GPUCluster has no NVIDIADriver, though its Helm values leave no driver to the hosts

    @classmethod
    def observed(
        cls,
        policy: Document,
        daemonsets: Sequence[DaemonSet],
        revisions: Sequence[Revision],
        config_maps: Sequence[Document],
        drivers: Sequence[Document] | None = (),
    ) -> Operator:
        """Return the operator as the objects that were read from the cluster show it."""
        namespace = namespace_of(policy)
        own = [daemonset for daemonset in daemonsets if daemonset.namespace == namespace]
        default = next((each.body for each in drivers or () if each.name == DEFAULT_DRIVER), {})
        spec = settings_of(policy.body, default)
        return cls(namespace, spec, policy, own, revisions, ConfigFiles.by_name(config_maps), drivers)

    @property
    def uses_dra(self) -> bool:
        return self.policy is not None and is_gpu_cluster(self.policy)

    @cached_property
    def uses_driver_objects(self) -> bool:
        return bool(lookup(self.spec, "driver.useNvidiaDriverCRD"))

    @property
    def default_driver(self) -> Document | None:
        return self.driver_named(DEFAULT_DRIVER)

    def driver_named(self, name: str) -> Document | None:
        return next((driver for driver in self.drivers or () if driver.name == name), None)

    @cached_property
    def mig_strategy(self) -> str:
        return str(lookup(self.spec, "mig.strategy") or "single")

    @cached_property
    def upgrades_drivers(self) -> bool:
        """Return whether the operator's upgrade controller is on. Sandbox workloads always turn that controller off."""
        is_on = lookup(self.spec, "driver.upgradePolicy.autoUpgrade")
        return bool(is_on and not lookup(self.spec, "sandboxWorkloads.enabled"))

    @property
    def probe_budget(self) -> float:
        return probe_budget(self.spec)

    def enables(self, operand: Operand) -> bool:
        """Return whether the settings have the operand on. One with no switch is on if it has a DaemonSet."""
        return operand in self._enabled

    @cached_property
    def _enabled(self) -> frozenset[Operand]:
        switched_on = (each for each, key in SETTINGS_KEY.items() if lookup(self.spec, f"{key}.enabled") is not False)
        deployed = (each for each in Operand if each not in SETTINGS_KEY and self.daemonsets_of(each))
        return frozenset((*switched_on, *deployed))

    def daemonsets_of(self, operand: Operand) -> list[DaemonSet]:
        return [daemonset for own, daemonset in self._with_operands if own is operand]

    @cached_property
    def _with_operands(self) -> list[tuple[Operand | None, DaemonSet]]:
        return [(operand_of(daemonset.pod_labels), daemonset) for daemonset in self.daemonsets]

    @property
    def owned_daemonsets(self) -> list[DaemonSet]:
        return [daemonset for daemonset in self.daemonsets if is_operator_owned(daemonset)]

    def revision_of(self, daemonset: DaemonSet) -> str | None:
        """Return the `controller-revision-hash` that the DaemonSet's up-to-date pods carry, or None if unknown."""
        own = [revision for revision in self.revisions if revision.owner == daemonset.uid]
        return max(own, key=lambda revision: revision.number).name.rpartition("-")[2] if own else None
