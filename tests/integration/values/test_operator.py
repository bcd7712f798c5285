"""Putting values in force: through Helm, past what gets in its way, and where there is no release."""

import json
import random
import shutil
import subprocess

import pytest
import yaml

from plugins.module_utils._kube.helm.tree import merge
from tests.integration.runners import finding, source
from tests.integration.scenes import NEW_DRIVER, ROLL, on, working_nodes
from tests.sandbox.cluster import NAMESPACE, OLD_DRIVER, VALUES
from tests.sandbox.sandbox import CHART
from tests.sandbox.waiting import wait_until

MODULE, PLAN = "gpu_operator_values", "gpu_fleet_plan"
UPGRADE = {"overrides": {"driver": {"version": NEW_DRIVER}}, **ROLL}
ROLE = {"roles": ["gpuops.fleet.operator"]}
EXPORTER = {"dcgmExporter": {"env": [{"name": "A", "value": "b"}]}}


def spec(cluster):
    return cluster.api.get("clusterpolicies", "cluster-policy")["spec"]


@pytest.mark.slow
def test_the_values_of_the_outage_yield_each_finding_and_after_fix_the_driver_comes_up(cluster, modules, playbooks):
    cluster.add_node("gpu-1", "L4", cpus=6, taints=[{"key": "team", "value": "ml", "effect": "NoSchedule"}])
    cluster.add_node("cpu-1")
    cluster.limit_memory("128Mi")
    shared = "version: v1\nsharing: {timeSlicing: {resources: [{name: nvidia.com/gpu, replicas: 2}]}}"
    cluster.api.create("configmaps", {"metadata": {"name": "slices"}, "data": {"any": shared}}, NAMESPACE)
    values = playbooks.write("values.yaml", {**VALUES, "devicePlugin": {"config": {"name": "slices"}}})
    cluster.api.patch("nodes", "gpu-1", {"metadata": {"labels": {"nvidia.com/gpu.present": "true"}}})
    result = modules.fail(MODULE, src=[source(values)], taints=["team=ml:NoSchedule"], cuda_version="13.0")
    assert {found["id"] for found in result["findings"]} == {
        "cuda-needs-newer-driver",
        "driver-memory-low",
        "probe-budget-short",
        "sharing-inactive",
        "toleration-missing",
    }
    fleet = {"gpu_fleet_operator_values_files": ["values.yaml"], "gpu_fleet_taints": ["team=ml:NoSchedule"]}
    audit = cluster.sandbox.audit()
    assert "driver-memory-low" in playbooks.converge(fleet, fails=True).output
    assert audit.writes() == []

    playbooks.converge(fleet | {"gpu_fleet_fix": True})
    assert (cluster.driver("gpu-1"), cluster.resources("gpu-1")) == (OLD_DRIVER, {"nvidia.com/gpu": 2})
    assert (playbooks.converge(fleet | {"gpu_fleet_fix": True}).changed, cluster.release_revisions()) == (0, 1)


def test_our_merge_agrees_with_helms(sandbox, modules, tmp_path):
    chance = random.Random(11)
    scalars = [
        "~",
        "",
        "{}",
        "[]",
        '""',
        "y",
        "no",
        "1e3",
        "010",
        "0x1F",
        "1:30",
        "2026-01-02",
        "1_000",
        "[a]",
        '"{{ x }}"',
    ]

    def random_yaml(depth=0):
        keys = chance.sample("abc", chance.randint(1, 3))
        inner = (
            "\n" + random_yaml(depth + 1) if depth < 2 and chance.random() < 0.6 else chance.choice(scalars)
            for _ in keys
        )
        return "\n".join(f"{'  ' * depth}{key}: {value}" for key, value in zip(keys, inner, strict=True))

    def rendered(*files):
        output = sandbox.run(
            "helm", "template", tmp_path / "chart", *(f"--values={file}" for file in files), check=True
        ).stdout
        return yaml.safe_load(output)["values"]

    def without_nulls(values):
        return {k: without_nulls(v) if isinstance(v, dict) else v for k, v in values.items() if v is not None}

    def cases():
        return "\n".join(f"case{n}:\n{random_yaml(1)}" for n in range(150))

    (tmp_path / "chart/templates").mkdir(parents=True)
    (tmp_path / "chart/Chart.yaml").write_text("{apiVersion: v2, name: echo, version: 1.0.0}")
    (tmp_path / "chart/templates/echo.yaml").write_text("values: {{ toJson .Values }}")
    files = [tmp_path / name for name in ("chart/values.yaml", "first.yaml", "second.yaml", "third.yaml")]
    for file in files:
        file.write_text(cases())
    defaults, ours = (
        modules.run(MODULE, offline=True, src=list(map(source, part)))["release_values"]
        for part in (files[:1], files[1:])
    )
    (tmp_path / "ours.json").write_text(json.dumps(ours))
    assert rendered(tmp_path / "ours.json") == rendered(*files[1:])
    assert without_nulls(merge(defaults, ours)) == without_nulls(rendered(*files[1:]))


def test_a_direct_call_shows_no_secret_but_registers_it(playbooks):
    playbooks.write("values.yaml", {"toolkit": {"env": [{"name": "API_TOKEN", "value": "s3cret"}]}})
    check = {"src": ["values.yaml"], "offline": True}
    tasks = [
        {
            "gpuops.fleet.gpu_operator_values": {**check, "dest": "values.yaml", "overrides": {"gfd": {"env": []}}},
            "register": "r",
        },
        {"ansible.builtin.assert": {"that": "r.release_values.toolkit.env[0].value | length == 6"}},
        {"gpuops.fleet.gpu_operator_values": {**check, "overrides": {"drivr": {}}}},
    ]
    output = playbooks.play(None, "-vvv", "--diff", tasks=tasks, env={"KUBECONFIG": "/nonexistent"}, fails=True).output
    assert ("s3cret" in output, "Did you mean driver?" in output) == (False, True)
    assert "gfd" in (playbooks.folder / "values.yaml").read_text()


@pytest.mark.parametrize(
    ("wish", "wait", "severity"),
    [
        ({"start_within": "2h"}, {}, "error"),
        (
            {"pools": [{"name": "p", "nodes": ["gpu-1"], "drain": {"busy": "wait"}}]},
            {"podSelector": "app=other"},
            "error",
        ),
        ({"drain": {"busy": "skip"}}, {"podSelector": "app=job"}, "warning"),
        ({"drain": {"timeout": "5m"}}, {}, "warning"),
        ({"waves": ["1", "100%"]}, {}, "error"),
    ],
)
def test_the_operators_controller_gets_no_change_that_would_break_a_wish(cluster, modules, wish, wait, severity):
    working_nodes(cluster, 1, driver={"version": OLD_DRIVER, "upgradePolicy": {"waitForCompletion": wait}})
    cluster.run_workload("job", on("gpu-1"))
    result = modules.run(MODULE, **UPGRADE, **wish)
    found = finding(result, "auto-upgrade-on")
    assert (found["severity"], found["fix_values"]) == (severity, {"driver": {"upgradePolicy": {"autoUpgrade": False}}})
    assert result["impact"]["gpu_pods"] == 1


@pytest.mark.slow
def test_a_hand_patch_is_reported_before_helm_fails_on_it_and_undone_on_request(cluster, modules, playbooks):
    working_nodes(cluster, 1)

    def patch_by_hand():
        patch = '{"spec": {"gfd": {"enabled": false}}}'
        cluster.sandbox.run(
            "kubectl", "patch", "clusterpolicy", "cluster-policy", "--type=merge", "-p", patch, check=True
        )

    patch_by_hand()
    assert "kubectl-patch" in finding(modules.succeed(PLAN, overrides={}), "policy-drift")["message"]
    assert finding(modules.fail(PLAN, overrides=EXPORTER), "field-conflict")["subject"] == "gfd.enabled"
    assert modules.succeed(PLAN, overrides={"gfd": {"enabled": False}})["findings"] == []
    for values in (EXPORTER, {}):  # with an upgrade, and with none to make
        patch_by_hand()
        playbooks.play({"gpu_fleet_operator_values": values, "gpu_fleet_force_conflicts": True}, **ROLE)
        assert (spec(cluster)["gfd"], spec(cluster)["dcgmExporter"]["env"]) == (
            {"enabled": True},
            EXPORTER["dcgmExporter"]["env"],
        )
    assert modules.succeed(PLAN, overrides={}, force_conflicts=True)["steps"] == []


def test_what_an_upgrade_would_change_besides_the_values_needs_consent(cluster, modules, tmp_path):
    working_nodes(cluster, 1)
    chart = shutil.copytree(CHART, tmp_path / "chart")
    (chart / "Chart.yaml").write_text((CHART / "Chart.yaml").read_text().replace("v26.7.0", "v26.7.9"))
    refused = modules.fail(PLAN, overrides=EXPORTER, chart_ref=str(chart))
    assert "v26.7.9" in finding(refused, "chart-version-differs")["remedy"]

    cluster.cordon("gpu-1")  # so that the operator's new pod stays Pending, and Helm gives up
    changes = f"driver.version={NEW_DRIVER},operator.tolerations=null"
    with pytest.raises(RuntimeError, match="UPGRADE FAILED"):
        cluster.helm("upgrade", "gpu-operator", CHART, "--reuse-values", "--set", changes, "--wait", "--timeout=1s")
    assert finding(modules.fail(PLAN, overrides=EXPORTER), "driver-restart-not-allowed")["subject"] == "driver.version"


@pytest.mark.slow
def test_a_release_whose_helm_died_is_reported_and_rolled_back_on_request(cluster, modules, playbooks):
    working_nodes(cluster, 1)
    never_ready = ("--reuse-values", "--set", "mig.strategy=mixed,operator.tolerations=null", "--wait", "--timeout=10m")
    cluster.world.delays.pod_shutdown = float("inf")
    cluster.cordon("gpu-1")  # so that the operator's new pod stays Pending, and Helm waits
    command = cluster.sandbox.command("helm", "upgrade", "gpu-operator", CHART, "-n", NAMESPACE, *never_ready)
    with subprocess.Popen(command, env=cluster.sandbox.environment) as helm:
        try:
            wait_until(lambda: spec(cluster)["mig"]["strategy"] == "mixed", "Helm to apply")
        finally:
            helm.kill()
    assert (
        "Revision 2 has been pending-upgrade"
        in finding(modules.fail(PLAN, overrides=EXPORTER), "release-pending")["message"]
    )
    playbooks.play({"gpu_fleet_operator_values": EXPORTER, "gpu_fleet_rollback_pending": True}, **ROLE)
    assert (cluster.release_values(), spec(cluster)["mig"]["strategy"]) == ({**VALUES, **EXPORTER}, "single")


@pytest.mark.slow
def test_with_no_release_the_policy_and_its_config_maps_are_converged(cluster, modules, playbooks):
    cluster.add_node("gpu-1", "H100")
    cluster.install_operator_without_helm()
    refused = modules.fail(PLAN, overrides={"node-feature-discovery": {"worker": {"tolerations": []}}})
    assert "NodeFeatureDiscovery" in finding(refused, "chart-only-key")["remedy"]
    fleet = {
        "gpu_fleet_operator_values": {
            "mig": {"strategy": "mixed"},
            "driver": {"upgradePolicy": {"gpuPodDeletion": {"force": True}}},
        },
        "gpu_fleet_mig_configs": {"halves": {"3g.40gb": 2}},
        "gpu_fleet_mig_config": "halves",
    }
    playbooks.converge(fleet)
    assert cluster.resources("gpu-1") == {"nvidia.com/mig-3g.40gb": 4}
    assert spec(cluster)["driver"]["upgradePolicy"]["podDeletion"] == {"force": True}
    audit = cluster.sandbox.audit()
    assert (playbooks.converge(fleet).changed, audit.writes()) == (0, [])


def test_with_no_release_a_value_can_be_cleared_and_a_field_that_an_old_crd_drops_is_an_error(
    cluster, modules, tmp_path
):
    cluster.add_node("gpu-1", "L4")
    cluster.install_operator_without_helm()
    for env in (EXPORTER["dcgmExporter"]["env"], []):
        modules.succeed(MODULE, overrides={"dcgmExporter": {"env": env}}, helm_folder=str(tmp_path))
        assert spec(cluster)["dcgmExporter"].get("env", []) == env
    result = modules.fail(MODULE, overrides={"mig": {"novelty": "x"}}, helm_folder=str(tmp_path))
    assert "mig.novelty" in finding(result, "policy-fields-dropped")["message"]


@pytest.mark.slow
def test_an_external_owner_gets_its_file_edited_and_the_cluster_no_write(cluster, playbooks):
    cluster.add_node("gpu-1", "L4")
    cluster.install_operator_without_helm(annotations={"argocd.argoproj.io/tracking-id": "gpus"})
    manifest = playbooks.write("release.yaml", "kind: HelmRelease\nspec:\n  values: {}  # ours\n")
    fleet = {
        "gpu_fleet_operator_values": {"mig": {"strategy": "mixed"}},
        "gpu_fleet_operator_values_dest": "release.yaml",
    }
    audit = cluster.sandbox.audit()
    output = playbooks.converge(fleet, env={"ANSIBLE_SHOW_CUSTOM_STATS": "true"}).output
    assert manifest.read_text() == "kind: HelmRelease\nspec:\n  values:  # ours\n    mig:\n      strategy: mixed\n"
    assert "managed by Argo CD" in output
    assert '"to_commit": { "operator": { "mig": { "strategy": "mixed"' in " ".join(
        output.partition("CUSTOM STATS")[2].split()
    )
    assert audit.writes() == []
