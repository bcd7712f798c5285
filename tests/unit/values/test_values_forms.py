"""Each tool's way of keeping values: what is read from it, and what happens when it is the file to edit."""

from pathlib import Path

import pytest

from plugins.module_utils._common.documents import load_mapping
from plugins.module_utils._gpu.values.chart.versions import NEWEST
from plugins.module_utils._gpu.values.checks.keys import key_findings
from plugins.module_utils._gpu.values.files.sources import source_of
from tests.integration.runners import Modules, finding

NEW = {"driver": {"version": "580.126.20"}}
POOL = {"key": "pool", "operator": "Equal", "value": "gpu", "effect": "NoSchedule"}
KUSTOMIZE = "helmCharts:\n  - {name: coredns, valuesFile: absent.yaml}\n  - name: gpu-operator\n"
HELMFILE = """\
environments: {default: {}}
---
releases:
  - {name: dns, chart: coredns/coredns, values: [dns.yaml.gotmpl]}
  - name: gpus
    chart: nvidia/gpu-operator
"""
ARGO = "kind: Application\nspec:\n  source:\n    chart: gpu-operator\n    helm:\n"
POLICY = """\
apiVersion: nvidia.com/v1
kind: ClusterPolicy
metadata: {name: gpu-cluster-policy}
spec:
  operator: {use_ocp_driver_toolkit: true}
  driver:
    version: 570.195.03  # pinned
    useNvidiaDriverCRD: false
    upgradePolicy:
      podDeletion: {timeoutSeconds: 300}
"""
FILES = {
    "base.yaml": "driver: {version: 550.144.03, usePrecompiled: false}\n",
    "last.yaml": "driver: {version: 570.195.03}\n",
}
INLINE = "{driver: {version: 565.57.01, enabled: true}}"


def driver(version, **more):
    return {"driver": {"version": version, **more}}


@pytest.fixture
def manifest(tmp_path):
    """Writes a manifest beside the values files that it may name."""

    def write(text):
        for name, content in {**FILES, "manifest.yaml": text}.items():
            (tmp_path / name).write_text(content)
        return tmp_path / "manifest.yaml"

    return write


def offline(*paths, **arguments):
    src = [source_of(str(path), arguments.get("values_key"), lambda name: Path(name).read_text()) for path in paths]
    return Modules().run("gpu_operator_values", offline=True, src=src, **arguments)


BOTH = {"enabled": True, "usePrecompiled": False}
WITH_BASE = f"{KUSTOMIZE}    valuesFile: base.yaml\n    valuesInline: {INLINE}\n"
LAYERED = {
    "kustomize": (WITH_BASE, driver("565.57.01", **BOTH)),
    "kustomize, merge": (WITH_BASE + "    valuesMerge: merge\n", driver("550.144.03", **BOTH)),
    "kustomize, replace": (WITH_BASE + "    valuesMerge: replace\n", driver("565.57.01", enabled=True)),
    "kustomize, more files": (WITH_BASE + "    additionalValuesFiles: [last.yaml]\n", driver("570.195.03", **BOTH)),
    "kustomize, null": (
        f"{KUSTOMIZE}    valuesFile: base.yaml\n    valuesInline: {{driver: {{usePrecompiled: null}}, gfd: null}}\n",
        driver("550.144.03"),
    ),
    "helmfile": (f"{HELMFILE}    values: [base.yaml, {INLINE}]\n", driver("565.57.01", **BOTH)),
    "helmfile, file last": (f"{HELMFILE}    values: [{INLINE}, base.yaml]\n", driver("550.144.03", **BOTH)),
    "helmfile, set": (
        f"{HELMFILE}    values: [last.yaml]\n    setString: [{{name: driver.version, value: 580}}]\n    set:\n"
        "    - {name: driver.enabled, value: true}\n    - {name: driver.args, values: ['a,b', c]}\n"
        "    - {name: driver.secretEnv, value: '{a}'}\n",
        driver("580", enabled=True, args=["a,b", "c"], secretEnv="{a}"),
    ),
    "rancher fleet": (
        f"helm:\n  chart: gpu-operator\n  valuesFiles: [base.yaml]\n  values: {INLINE}\n",
        driver("550.144.03", **BOTH),
    ),
    "k3s with a config": (
        f"kind: HelmChartConfig\nmetadata: {{name: g}}\nspec: {{valuesContent: '{INLINE}'}}\n---\n"
        "kind: HelmChart\nmetadata: {name: g}\nspec:\n  chart: gpu-operator\n"
        f"  valuesContent: |\n    {FILES['base.yaml']}",
        driver("565.57.01", **BOTH),
    ),
    "argo set": (
        f"kind: ApplicationSet\nspec:\n  template:\n    spec:\n      source:\n        chart: gpu-operator\n"
        f"        helm: {{valuesObject: {INLINE}}}\n",
        driver("565.57.01", enabled=True),
    ),
    "list": (f"kind: List\nitems:\n- {{kind: ClusterPolicy, spec: {INLINE}}}\n", driver("565.57.01", enabled=True)),
}


@pytest.mark.parametrize(("text", "values"), LAYERED.values(), ids=LAYERED)
def test_layers_merge_in_their_tools_order(manifest, text, values):
    result = offline(manifest(text))
    assert (result["release_values"], result["findings"]) == (values, [])


@pytest.mark.parametrize("name", LAYERED)
def test_a_manifest_is_edited_only_if_its_tool_would_then_use_the_change(manifest, name):
    text = LAYERED[name][0]
    path = manifest(text)
    result = offline(path, dest=str(path), overrides=NEW)
    if name in ("kustomize", "kustomize, replace", "helmfile", "argo set", "list"):
        assert path.read_text() == text.replace("565.57.01", "580.126.20")
    elif name == "kustomize, null":
        assert offline(path)["release_values"] == NEW
    else:
        assert (finding(result, "dest-not-edited")["fix_values"], path.read_text()) == (NEW, text)
    assert {name: (path.parent / name).read_text() for name in FILES} == FILES


@pytest.mark.parametrize(
    ("text", "added"),
    [
        (f"{KUSTOMIZE}    valuesFile: base.yaml\n", "    valuesInline:\n      driver:\n        version: 580.126.20\n"),
        (f"{HELMFILE}    values:\n      - base.yaml\n", "      - driver:\n          version: 580.126.20\n"),
        (HELMFILE, "    values:\n      - driver:\n          version: 580.126.20\n"),
    ],
)
def test_a_manifest_with_no_inline_values_gets_only_the_change(manifest, text, added):
    path = manifest(text)
    assert offline(path, dest=str(path), overrides=NEW)["changed"]
    assert path.read_text() == text + added
    assert not offline(path, dest=str(path), overrides=NEW)["changed"]


def test_a_file_that_the_manifest_names_is_one_layer_among_others(manifest):
    path = manifest(WITH_BASE + "    additionalValuesFiles: [last.yaml]\n")
    base, last = (path.parent / name for name in FILES)
    assert "would override driver.version" in offline(path, dest=str(base), overrides=NEW)["msg"]
    offline(path, dest=str(last), overrides=NEW)
    assert (base.read_text(), last.read_text()) == (FILES["base.yaml"], "driver: {version: 580.126.20}\n")


def test_inline_values_of_a_kustomization_are_checked_against_its_chart_version(manifest):
    values = "{driver: {hostNetwork: true}, gfd: {tolerations: [{key: pool, operator: Exists}]}}"
    result = offline(manifest(f"kind: Kustomization\n{KUSTOMIZE}    version: v25.3.0\n    valuesInline: {values}\n"))
    assert [found["subject"] for found in result["findings"]] == ["gfd.tolerations", "driver.hostNetwork"]


def parameters(**fields):
    lines = (f"      - {{name: 'daemonsets.tolerations[0].{key}', value: {value}}}\n" for key, value in fields.items())
    return "      parameters:\n" + "".join(lines)


def test_indexed_parameters_build_a_list_that_is_checked(manifest):
    result = offline(manifest(f"{ARGO}      values: 'mig: {{strategy: mixed}}'\n{parameters(**POOL)}"))
    assert result["release_values"] == {"mig": {"strategy": "mixed"}, "daemonsets": {"tolerations": [POOL]}}
    assert "lacks nvidia.com/gpu" in finding(result, "toleration-missing")["message"]


def test_an_indexed_parameter_changes_one_item_of_an_earlier_files_list(manifest, tmp_path):
    (tmp_path / "pools.yaml").write_text(f"daemonsets: {{tolerations: [{POOL}, {POOL}]}}")
    result = offline(tmp_path / "pools.yaml", manifest(ARGO + parameters(value="ml")))
    assert result["release_values"] == {"daemonsets": {"tolerations": [{**POOL, "value": "ml"}, POOL]}}


def test_a_cluster_policy_is_checked_in_the_charts_terms(manifest):
    result = offline(manifest(POLICY), cuda_version="13.0")
    assert [found["id"] for found in result["findings"]] == ["cuda-needs-newer-driver"]
    assert result["release_values"]["driver"]["upgradePolicy"] == {"gpuPodDeletion": {"timeoutSeconds": 300}}


def test_fields_that_no_chart_passes_on_are_known_to_a_cluster_policy():
    values = {"dcgm": {"hostPort": 5555}, "operator": {"defaultRuntime": "crio"}, "drivr": {}}
    assert len(list(key_findings(values, {}, NEWEST))) == 3
    assert [found.subject for found in key_findings(values, {}, NEWEST, for_policy=True)] == ["drivr"]


def test_a_cluster_policy_is_edited_in_its_own_terms(manifest):
    path = manifest(POLICY)
    change = driver("580.126.20", nvidiaDriverCRD={"enabled": True}, upgradePolicy={"gpuPodDeletion": {"force": True}})
    assert offline(path, dest=str(path), overrides=change)["findings"] == []
    expected = POLICY.replace("570.195.03", "580.126.20").replace("false", "true").replace("300", "300, force: true")
    assert path.read_text() == expected


def test_a_cluster_policy_gets_nothing_that_it_has_no_field_for(manifest):
    path = manifest(POLICY)
    result = offline(path, dest=str(path), mig_configs={"halves": {"3g.40gb": 2}})
    assert "no field for migManager.config.create" in finding(result, "dest-not-edited")["message"]
    assert path.read_text() == POLICY
    result = offline(path, dest=str(path), taints=["pool=gpu:NoSchedule"])
    assert list(finding(result, "dest-not-edited")["fix_values"]) == ["node-feature-discovery"]
    spec = load_mapping(path.read_text())["spec"]
    assert (list(spec), spec["daemonsets"]["tolerations"][-1]["key"]) == (["operator", "driver", "daemonsets"], "pool")


@pytest.mark.parametrize(
    ("text", "unseen"),
    [
        (f"{HELMFILE}    values: [base.yaml, 'https://example.com/a.yaml']\n", "the file https://example.com/a.yaml"),
        (f"{HELMFILE}    values: [base.yaml]\n    secrets: [sealed.yaml]\n", "its secrets"),
        (f"{HELMFILE}    values: [base.yaml]\n    set: [{{name: a, file: a.txt}}]\n", "the file a.txt"),
        (f"helm: {{values: {INLINE}}}\ntargetCustomizations: [{{name: eu, helm: {{values: 1}}}}]\n", "the target eu"),
    ],
)
def test_what_cannot_be_read_is_named(manifest, text, unseen):
    assert unseen in finding(offline(manifest(text)), "values-incomplete")["message"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"{HELMFILE}    values: [gpus.yaml.gotmpl]\n", "names gpus.yaml.gotmpl, a Go template"),
        (
            f"{HELMFILE}    values: ['{{{{ .Environment.Name }}}}.yaml']\n",
            "values of the release gpus holds {{ }}, a Go",
        ),
        (f"{HELMFILE}    version: {{{{ .Values.chart }}}}\n", "line 7. The line holds a Go or Jinja template"),
        (f"{HELMFILE}    values: base.yaml\n", "values must be a list of paths or mappings"),
        (f"{HELMFILE}    installed: false\n", "only for coredns/coredns"),
        (
            f"{KUSTOMIZE}    valuesMerge: merge\n    valuesInline: {INLINE}\n",
            "the chart's defaults overrule valuesInline",
        ),
        (f"{WITH_BASE}    valuesMerge: overwrite\n", "valuesMerge must be one of override, merge, replace"),
        (
            "kind: Kustomization\nresources: [release.yaml]\n",
            "only Kustomization. Give the file that declares its release",
        ),
        (ARGO.replace("Application", "application"), "Did you mean the kind Application?"),
        (ARGO.replace("kind: Application\n", ""), "only a manifest without a kind"),
        ("apiVersion: kyverno.io/v1\nkind: ClusterPolicy\nspec: {rules: []}\n", "holds no values"),
        (POLICY.replace("podDeletion", "gpuPodDeletion"), "(its own is driver.upgradePolicy.podDeletion)"),
        (f"{ARGO}      parameters: [{{name: 'a[x]', value: b}}]\n", "the parameter a[x]: is not a name that Helm"),
        (f"{ARGO}      parameters: [{{name: 'a[999999999]', value: b}}]\n", "passes the limit"),
        (f"{ARGO}      values: 'a: b'\n      parameters: [{{name: 'a[0]', value: b}}]\n", "hold no list there"),
    ],
)
def test_a_refusal_names_its_cause_and_leaves_the_file_alone(manifest, text, cause):
    path = manifest(text)
    assert cause in offline(path)["msg"]
    assert cause in offline(dest=str(path), overrides=NEW)["msg"]
    assert path.read_text() == text
