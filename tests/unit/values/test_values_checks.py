"""Each check of the values: what it catches, and what it accepts."""

from dataclasses import replace

import pytest

from plugins.module_utils._common.times import format_timestamp
from plugins.module_utils._gpu.fleet import Fleet
from plugins.module_utils._gpu.operator import ConfigFiles
from plugins.module_utils._gpu.values.chart.keys import PATHS
from plugins.module_utils._gpu.values.chart.versions import NEWEST, assumed_defaults
from plugins.module_utils._gpu.values.review import Review
from plugins.module_utils._kube.helm.tree import lookup, merge, nested, nested_at
from plugins.module_utils._kube.limits import Limits
from plugins.module_utils._kube.objects import parse_document
from tests.integration.runners import Modules
from tests.unit.builders import NOW, driver_pod, gpu_node

GPU = {"key": "nvidia.com/gpu", "operator": "Exists"}
TEAM = {"key": "team", "operator": "Exists"}
NFD = "node-feature-discovery"
OBJECTS = nested("driver.nvidiaDriverCRD.enabled", True)
DRA = {**OBJECTS, "clusterPolicy": {"deployCR": False}, "gpuCluster": {"deployCR": True}}
OS = "feature.node.kubernetes.io/system-os_release."


def sharing(config, method="timeSlicing", strategy="single", **resource):
    resources = [{"name": "nvidia.com/gpu", "replicas": 4, **resource}]
    data = {"any": {"version": "v1", "sharing": {method: {"resources": resources}}}}
    return {
        "mig": {"strategy": strategy},
        "devicePlugin": {"config": {"create": True, "name": "s", "data": data, **config}},
    }


def mig_file(**configs):
    document = {"version": "v1", "mig-configs": {"all-disabled": [{"devices": "all", "mig-enabled": False}], **configs}}
    return {"migManager": {"config": {"create": True, "name": "m", "data": {"config.yaml": document}}}}


def offline(values, **arguments):
    return Modules().run("gpu_operator_values", offline=True, overrides=values, **arguments)


CASES = [
    ({"drivr": {"version": "1"}}, {}, "error unknown-key: Did you mean driver?"),
    ({"drivr": {"version": "1"}}, {"chart_version": "v27.3.0"}, "warning unknown-key"),
    ({"driver": {"novelty": 1}}, {"chart_version": "v27.3.0"}, "info unknown-key"),
    ({"drivr": {"version": "1"}}, {"ignore_findings": ["unknown-key"]}, None),
    ({"gfd": {"tolerations": []}}, {}, "warning unknown-key: daemonsets.tolerations"),
    ({NFD: {"tolerations": []}}, {}, f"warning unknown-key: {NFD}.worker.tolerations"),
    ({NFD: {"enabled": False}}, {}, "warning unknown-key: nfd.enabled"),
    ({"nfd": {"worker": {}}}, {}, f"warning unknown-key: {NFD}.worker"),
    ({"driver": {"upgradePolicy": {"podDeletion": {}}}}, {}, "error unknown-key: gpuPodDeletion"),
    ({"driver": {"startupProbe": {"failureTreshold": 3}}}, {}, "error unknown-key: failureThreshold"),
    ({"operator": {"defaultRuntime": "containerd"}}, {}, "warning obsolete-key"),
    ({"operator": {"defaultRuntime": "containerd"}}, {"chart_version": "24.9.2"}, None),
    ({"psp": {"enabled": True}}, {}, "warning obsolete-key: psa"),
    ({"driver": {"livenessProbe": {"periodSeconds": 1}}}, {}, "error key-crashes-operator"),
    ({"driver": {"version": 575.10}}, {}, "error version-not-string"),
    ({"driver": {"version": 580, "usePrecompiled": True}}, {"cuda_version": "13"}, "warning version-not-string"),
    ({"driver": {"version": "580.126.20", "usePrecompiled": True}}, {}, 'warning driver-image-missing: "580"'),
    (DRA, {}, None),
    (merge(DRA, nested("driver.version", "570.195.03")), {}, "error dra-needs-newer-driver"),
    (merge(DRA, nested("driver.version", "sha256:" + "0" * 64)), {}, None),
    ({**DRA, "driver": {"enabled": False, "version": "570.195.03"}}, {}, None),
    ({**DRA, "driver": {"enabled": True}}, {}, "error dra-values-invalid: nvidiaDriverCRD.enabled"),
    ({**DRA, "clusterPolicy": {"deployCR": True}}, {}, "error dra-values-invalid: clusterPolicy.deployCR"),
    (merge(DRA, sharing({"default": "any"})), {}, "warning dra-ignores-value"),
    ({"mig": {"strategy": "mixd"}}, {}, "error invalid-value"),
    ({"toolkit": None}, {}, "error invalid-value"),
    ({"toolkit": {"env": [{"name": "A", "value": False}]}}, {}, "error invalid-value"),
    ({"driver.enabled": False}, {}, "error unknown-key: Nest the keys, as in `driver: {enabled: ...}`"),
    ({"driver": {"rdma.enabled": True}}, {}, "error unknown-key: `rdma: {enabled: ...}`"),
    ({"daemonsets": {"tolerations[0]": GPU}}, {}, "error unknown-key: Nest the keys"),
    ({"daemonsets": {"labels": {"driver.example.com/enabled": "true", "version": "a b"}}}, {}, None),
    ({"driver": {"version": "570.195.03"}}, {"cuda_version": "13.0"}, "error cuda-needs-newer-driver"),
    ({}, {"cuda_version": "13.0", "chart_version": "v24.9.2"}, "error cuda-needs-newer-driver"),
    ({"driver": {"version": "595.91.07"}}, {"cuda_version": "11.8"}, None),
    ({"driver": {"version": "570.148.08"}, "mig": {"strategy": "mixed"}}, {}, "warning driver-known-bad"),
    ({"driver": {"resources": {"limits": {"memory": "512Mi"}}}}, {}, "error driver-memory-low"),
    ({"driver": {"enabled": False, "resources": {"limits": {"memory": "512Mi"}}}}, {}, None),
    ({"driver": {"startupProbe": {"failureThreshold": 3}}}, {}, "warning probe-budget-short"),
    ({"daemonsets": {"tolerations": [GPU, TEAM]}}, {}, "warning toleration-missing"),
    ({"daemonsets": {"tolerations": [TEAM]}, "nfd": {"enabled": False}}, {}, "warning toleration-missing"),
    (
        {"daemonsets": {"tolerations": [GPU, TEAM]}, NFD: {"worker": {"tolerations": [{"operator": "Exists"}]}}},
        {},
        None,
    ),
    (
        {
            "daemonsets": {"tolerations": [GPU, {**TEAM, "effect": "NoExecute"}]},
            NFD: {"worker": {"tolerations": [GPU, {**TEAM, "effect": "NoSchedule"}]}},
            "nfd": {"enabled": False},
        },
        {},
        None,
    ),
    (
        {
            "daemonsets": {"tolerations": [GPU, TEAM, {**TEAM, "effect": "NoExecute"}]},
            NFD: {"worker": {"tolerations": [GPU, {**TEAM, "effect": "NoSchedule"}]}},
        },
        {},
        "warning toleration-missing",
    ),
    ({"nfd": {"enabled": False}}, {"taints": ["team=ml:NoSchedule"]}, "error toleration-missing"),
    ({}, {"taints": ["team=ml:NoSchedule"], "fix": True}, None),
    (sharing({"default": "any"}), {}, None),
    (sharing({}), {}, "warning sharing-inactive"),
    (sharing({"default": "ayn"}), {}, "error sharing-inactive"),
    (sharing({"default": "any", "create": False}), {}, "warning sharing-inactive"),
    (sharing({"default": "any"}, replicas=1), {}, "error sharing-invalid"),
    (sharing({"default": "any"}, "mps", "mixed"), {}, "error sharing-invalid"),
    (sharing({"default": "any"}, name="nvidia.com/mig-1g.5gb"), {}, "warning sharing-invalid"),
    (mig_file(mine={"1g.5gb": 7}), {}, None),
    (mig_file(mine=[{"devices": 0}]), {}, "error mig-layout-invalid"),
    (mig_file(mine={"1g.5gb": 1, "4g.20gb": 1}), {}, "warning mig-layout-invalid"),
    (mig_file(mine={"1g.5gb": 1, "4g.20gb": 1}), {"mig_config": "mine"}, "error mig-layout-invalid"),
    (assumed_defaults(NEWEST), {"cuda_version": "13.2"}, None),
]


@pytest.mark.parametrize(("values", "arguments", "expected"), CASES)
def test_offline(values, arguments, expected):
    result = offline(values, **arguments)
    verdict, _, remedy = (expected or "").partition(": ")
    assert [f"{found['severity']} {found['id']}" for found in result["findings"]] == ([verdict] if verdict else [])
    assert all(remedy in found["remedy"] for found in result["findings"])
    assert result["failed"] == verdict.startswith("error")


@pytest.mark.parametrize(("values", "arguments", "expected"), [case for case in CASES if case[2]])
def test_fix_cures_what_is_safe_to_cure_and_changes_nothing_else(values, arguments, expected):
    fixed = offline(values, **arguments, fix=True)
    is_safe = expected.split()[1] in ("toleration-missing", "driver-memory-low", "probe-budget-short")
    assert bool(fixed["fixed"]) == is_safe == (offline(fixed["release_values"], **arguments)["findings"] == [])
    assert is_safe or fixed["release_values"] == offline(values, **arguments)["release_values"]


def test_a_dotted_key_is_not_nested_for_the_user_but_the_fix_is_given():
    result = offline({"driver.enabled": False})
    (found,) = result["findings"]
    assert "only with --set" in found["message"]
    assert (found["fix_values"], result["release_values"]) == (
        {"driver": {"enabled": False}},
        {"driver.enabled": False},
    )


def test_thousands_of_unknown_keys_are_refused_without_a_finding_for_each():
    result = offline({"driver": {}, **{f"key{number}": 1 for number in range(20_000)}})
    assert (len(result["findings"]), "More than 200 keys are unknown" in result["msg"]) == (201, True)


@pytest.mark.parametrize(
    ("path", "wrong", "meant"),
    [
        ("driver.upgradePolicy.autoUpgrade", "true", True),
        ("toolkit.enabled", "False", False),
        ("cdi.enabled", 1, None),
        (f"{NFD}.gc.enable", "false", False),
        ("dcgmExporter.serviceMonitor.honorLabels", "yes", None),
        ("driver.upgradePolicy.maxParallelUpgrades", "2", 2),
        ("driver.upgradePolicy.drain.timeoutSeconds", "5m", None),
        ("driver.upgradePolicy.maxUnavailable", 0.25, None),
        ("driver.version", "580.126.20 ", "580.126.20"),
        ("toolkit.repository", "\u200bnvcr.io/nvidia\n", "nvcr.io/nvidia"),
        ("driver.version", {"tag": "580.126.20"}, None),
        ("gfd.image", ["a"], None),
        ("driver.upgradePolicy.waitForCompletion.podSelector", {"app": "train"}, None),
        ("driver.imagePullSecrets", "registry", None),
        ("dcgmExporter.serviceMonitor", True, None),
        ("ccManager.defaultMode", False, None),
        ("driver.kernelModuleType", "opne", None),
        ("daemonsets.annotations.scrape", True, None),
        ("toolkit.resources.limits.memory", "4GB", None),
        ("toolkit.resources.limits.cpu", 0.5, "0.5"),
        ("operator.env", {"A": "b"}, None),
    ],
)
def test_a_value_of_the_wrong_type_is_an_error(path, wrong, meant):
    (found,) = offline(nested(path, wrong))["findings"]
    assert (found["id"], found["severity"], found["subject"]) == ("invalid-value", "error", path)
    assert lookup(found.get("fix_values"), path) == meant


@pytest.mark.parametrize(
    ("path", "wrong", "message"),
    [
        ("daemonsets.tolerations", [{"key": 1}], "daemonsets.tolerations[0].key must be text, and is a number"),
        ("devicePlugin.config.name", {"a": 1}, "devicePlugin.config.name must be text, and is a mapping"),
        ("migManager.config.data", {"config.yaml": True}, "data.config.yaml must be text, and is a boolean"),
        ("driver.startupProbe.periodSeconds", "10", "periodSeconds must be a whole number, and is text"),
        ("driver.resources.limits.memory", "4 GB", "memory must be a quantity"),
    ],
)
def test_a_wrong_type_that_other_checks_compute_with_ends_the_checks(path, wrong, message):
    assert message in offline(nested(path, wrong))["msg"]


def test_a_wrong_type_inside_a_list_is_named_with_its_index():
    values = {"operator": {"tolerations": [GPU, {"value": True}], "imagePullSecrets": [{"name": "registry"}]}}
    subjects = [found["subject"] for found in offline(values)["findings"]]
    assert subjects == ["operator.tolerations[1].value", "operator.imagePullSecrets[0]"]


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("driver.upgradePolicy.maxUnavailable", 2),
        ("driver.upgradePolicy.maxUnavailable", "25%"),
        ("daemonsets.rollingUpdate.maxUnavailable", 1),
        ("driver.startupProbe.periodSeconds", 10.0),
        ("operator.resources.limits", {"cpu": 0.5, "memory": "1e9", "example.com/name": None}),
        ("operator.env", [{"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}]),
        ("toolkit.enabled", None),
        ("toolkit.enabled", "${TOOLKIT}"),
        ("toolkit.imagePullSecrets", {}),
        ("global", {"enabled": "some", "image": {"registry": "a b"}}),
        ("extraObjects", ["kind: Secret", {"metadata": {"name": 1}, "version": 1.0}]),
        (NFD, {"image": {"tag": 1}, "imagePullSecrets": [{"name": "a"}], "worker": {"config": {"labels": [1]}}}),
    ],
)
def test_a_valid_value_is_no_wrong_type(path, value):
    assert offline(nested(path, value))["findings"] == []


def test_every_key_of_the_chart_has_a_type_and_no_wrong_type_gives_a_traceback():
    def is_refused(path, value):
        return offline(nested_at(path, value), taints=["team=ml:NoSchedule"], cuda_version="12.0", fix=True)["failed"]

    untyped = [path for path in PATHS if not sum(is_refused(path, value) for value in (True, {"a": [1]}, [["a"]]))]
    assert untyped == [(NFD, "global"), (NFD, "imagePullSecrets")]


def review(values=None, nodes=None, limits=None, **more):
    nodes = nodes or [gpu_node()]
    fleet = Fleet(
        {str(n): replace(each.node, name=str(n)) for n, each in enumerate(nodes)},
        NOW,
        operator=nodes[0].operator,
        pods={"0": nodes[0].pods},
    )
    ranges = (
        [parse_document({"metadata": {"name": "r"}, "spec": {"limits": [{"type": "Container", **limits}]}})]
        if limits
        else []
    )
    return Review(fleet, **{"config_maps": {}, **more}, limits=Limits.of(ranges)).findings(
        merge(assumed_defaults(NEWEST), values or {})
    )


def ids(findings):
    return [finding.id for finding in findings]


def resources(**kinds):
    return {"driver": {"resources": {kind: {"memory": amount} for kind, amount in kinds.items()}}}


@pytest.mark.parametrize(
    ("limits", "values", "found", "fix"),
    [
        (
            {"default": {"memory": "128Mi"}, "defaultRequest": {"memory": "64Mi"}},
            {},
            "driver-memory-low",
            resources(limits="4Gi", requests="64Mi"),
        ),
        ({"default": {"memory": "128Mi"}}, resources(requests="822Mi"), "driver-memory-low", resources(limits="4Gi")),
        ({"default": {"memory": "4Gi"}}, resources(requests="6Gi"), "driver-memory-low", resources(limits="6Gi")),
        ({"default": {"memory": "128Mi"}, "max": {"memory": "3Gi"}}, {}, "driver-memory-low", resources(limits="3Gi")),
        ({"default": {"memory": "128Mi"}, "max": {"memory": "1Gi"}}, {}, "driver-memory-low", None),
        ({"max": {"memory": "3Gi"}}, resources(limits="8Gi"), "driver-resources-forbidden", None),
        ({"default": {"memory": "128Mi"}}, resources(limits="8Gi"), None, None),
    ],
)
def test_limit_ranges(limits, values, found, fix):
    assert [(each.id, each.fix_values) for each in review(values, limits=limits)] == ([(found, fix)] if found else [])


def test_operating_systems():
    def on(*systems):
        return [gpu_node(labels={OS + "ID": name, OS + "VERSION_ID": version}) for name, version in systems]

    both, old = on(("ubuntu", "24.04"), ("ubuntu", "26.04")), {"driver": {"version": "570.195.03"}}
    assert ids(review(nodes=both)) == ["mixed-os"]
    assert ids(review({"driver": {"nvidiaDriverCRD": {"enabled": True}}}, both)) == []
    assert ids(review(nodes=on(("rhel", "9.4"), ("rhel", "9.6")))) == []
    virtual = gpu_node(labels={**both[1].labels, "nvidia.com/gpu.workload.config": "vm-passthrough"})
    assert ids(review({"sandboxWorkloads": {"enabled": True}}, [both[0], virtual])) == []
    assert "By our table" in review(old, both[1:])[0].message
    assert ids(review(merge(old, {"driver": {"repository": "mirror.example/own"}}), both[1:])) == []


def test_the_probe_is_judged_by_the_builds_that_were_seen():
    def threshold(pod):
        return [
            lookup(found.fix_values, "driver.startupProbe.failureThreshold")
            for found in review(nodes=[gpu_node(pods={"driver": pod})])
        ]

    def built_in(seconds):
        return driver_pod(True, {"running": {"startedAt": format_timestamp(NOW - 86400 - seconds)}})

    ended = {"exitCode": 137, "startedAt": format_timestamp(NOW - 1300), "finishedAt": format_timestamp(NOW - 10)}
    assert (threshold(built_in(300)), threshold(built_in(1200)), threshold(built_in(90000))) == ([], [234], [])
    assert threshold(driver_pod(False, {"terminated": ended})) == [252]
    assert threshold(driver_pod(False, {"terminated": {**ended, "reason": "OOMKilled"}})) == []


def test_a_named_config_map_must_exist_and_be_selected():
    named, present = {"devicePlugin": {"config": {"name": "s"}}}, {"s": ConfigFiles({"any": "version: v1"})}
    assert [found.severity for found in review(named)] == ["error"]
    assert review(named, config_maps=present)[0].fix_values == {"devicePlugin": {"config": {"default": "any"}}}
    assert review(named, [gpu_node(labels={"nvidia.com/device-plugin.config": "any"})], config_maps=present) == []


def test_with_no_cluster_a_change_is_not_called_harmless():
    assert "disruption" not in offline({"driver": {"enabled": False}})
