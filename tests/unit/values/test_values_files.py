"""Reading values where people keep them, and writing them back with nothing else touched."""

import difflib
import json
import textwrap

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from plugins.module_utils._common.documents import dump, load_documents, load_mapping
from plugins.module_utils._common.splicing import edited, is_same
from tests.integration.runners import Modules, finding, source

PLAIN = """\
# Pinned after the outage in März.
driver:
    version: '570.195.03'   # see the post-mortem
    env:
    -   {name: RULE, value: "{{ range .x }}${name}"}

mig: {strategy: mixed}  # for the notebooks
"""
CLEAN = yaml.safe_load(PLAIN)
NEW = {"driver": {"version": "580.126.20"}}


def inside(template, depth):
    return template + textwrap.indent(PLAIN, " " * depth)


FLUX = "kind: HelmRelease\nspec:\n  chart: {spec: {chart: gpu-operator, version: 25.3.2}}\n  values:\n"
ARGO = "kind: Application\nspec:\n  source:\n    chart: gpu-operator\n    helm:\n"
OTHER = "kind: HelmRelease\nmetadata: {name: dns}\nspec: {chart: {spec: {chart: coredns}}, values: {replicas: 2}}\n"
EDITABLE = {
    "plain": PLAIN,
    "marked": f"---\n{PLAIN}---\n# nothing more\n",
    "umbrella": inside("global: {region: eu}\ngpu-operator:\n  enabled: true\n", 2) + "ingress: {on: true}\n",
    "alias": inside("ingress: {host: x}\nplatform-gpu:\n", 2),
    "flux": inside(f"kind: Namespace\n---\n{OTHER}---\n{FLUX}", 4),
    "argo object": inside(f"{ARGO}      valuesObject:\n", 8),
    "kustomize": inside("kind: Kustomization\nhelmCharts:\n- name: gpu-operator\n  valuesInline:\n", 4),
    "rancher fleet": inside("defaultNamespace: gpus\nhelm:\n  chart: gpu-operator\n  values:\n", 4),
    "k3s mapping": inside("kind: HelmChart\nspec:\n  chart: gpu-operator\n  values:\n", 4),
    "json": json.dumps(CLEAN, indent=2),
    "json with tabs": json.dumps(CLEAN, indent="\t"),
}
IN_A_STRING = {
    "argo": inside(f"{ARGO}      values: |\n", 8),
    "argo sources": inside(
        "kind: Application\nspec:\n  sources:\n  - {ref: values}\n  - chart: gpu-operator\n    helm:\n"
        "      parameters: [{name: mig.strategy, value: mixed}]\n      values: |\n",
        8,
    ).replace("{strategy: mixed}", "{strategy: none}"),
    "k3s": inside("kind: HelmChart\nspec:\n  chart: gpu-operator\n  valuesContent: |-\n", 4),
    "cluster api": inside("kind: HelmChartProxy\nspec:\n  chartName: gpu-operator\n  valuesTemplate: |\n", 4),
}
SAVED_AS = {
    "utf-8": lambda text: text.encode(),
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "no last newline": lambda text: text.rstrip().encode(),
}


def offline(*paths, **arguments):
    return Modules().run("gpu_operator_values", offline=True, src=[source(path) for path in paths], **arguments)


@pytest.fixture
def file(tmp_path):
    def write(content, name="values.yaml"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
@pytest.mark.parametrize("text", EDITABLE.values(), ids=EDITABLE)
def test_every_wrapper_reads_alike_and_round_trips_with_one_line_changed(file, text, save):
    path = file(save(text))
    result = offline(path, dest=str(path))
    assert (result["release_values"], result["findings"], result["changed"]) == (CLEAN, [], False)
    assert offline(path, dest=str(path), overrides=NEW, check=True)["changed"]
    assert path.read_bytes() == save(text)
    assert offline(path, dest=str(path), overrides=NEW)["changed"]
    assert path.read_bytes() == save(text.replace("570.195.03", "580.126.20"))


@pytest.mark.parametrize("text", EDITABLE.values(), ids=EDITABLE)
def test_additions_only_add_lines(file, text):
    path = file(text)
    result = offline(
        path,
        dest=str(path),
        taints=["team=ml:NoSchedule"],
        overrides={"driver": {"resources": {"limits": {"memory": "4Gi"}}}},
    )
    assert offline(path)["release_values"] == result["release_values"] != CLEAN
    removed = [line for line in difflib.ndiff(text.splitlines(), path.read_text().splitlines()) if line[0] == "-"]
    assert len(removed) == (2 if text.startswith("{") else 0)  # JSON needs its commas


@pytest.mark.parametrize("text", IN_A_STRING.values(), ids=IN_A_STRING)
def test_values_inside_a_string_read_alike_and_the_change_is_returned(file, text):
    path = file(text)
    assert offline(path)["release_values"] == CLEAN
    result = offline(path, dest=str(path), overrides=NEW)
    assert (finding(result, "dest-not-edited")["fix_values"], result["changed"], path.read_text()) == (NEW, False, text)


def test_a_layer_gets_only_the_change_and_a_new_file_everything(file, tmp_path):
    base, prod = file(PLAIN, "base.yaml"), file("# production\n", "prod.yaml")
    prod.chmod(0o640)
    offline(base, prod, dest=str(prod), overrides=NEW)
    assert (prod.read_text(), prod.stat().st_mode & 0o777) == ("# production\ndriver:\n  version: 580.126.20\n", 0o640)
    assert "a later file" in offline(base, prod, dest=str(base), overrides={"driver": {"version": "595.91.07"}})["msg"]
    whole = offline(base, prod, dest=str(tmp_path / "whole.yaml"))["release_values"]
    assert (load_mapping((tmp_path / "whole.yaml").read_text()), base.read_text()) == (whole, PLAIN)
    assert len(list(tmp_path.iterdir())) == 3


def test_an_error_writes_nothing(file):
    path = file(PLAIN)
    result = offline(path, dest=str(path), overrides=NEW, cuda_version="13.0")
    assert result["changed"]
    result = offline(path, dest=str(path), overrides={"driver": {"version": "550.144.03"}}, cuda_version="13.0")
    assert (result["failed"], result["changed"], "580.126.20" in path.read_text()) == (True, False, True)


def test_the_manifests_chart_version_decides_which_keys_are_read(file):
    path = file(FLUX + "    driver: {hostNetwork: true}\n")
    assert "from v26.3, and this is v25.3" in finding(offline(path), "unknown-key")["message"]


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("driver:\n  version: 1\n bad: [", "values.yaml: not valid YAML at line 3"),
        ("driver: {}\n---\nmig: {}\n", "several sets of values (document 1, document 2)"),
        ("a: {driver: {}}\nb: {driver: {}}\n", "may be under a or b"),
        ("driver: {}\ngpu-operator: {mig: {}}\n", "both under gpu-operator and beside it"),
        (f"{ARGO}      valueFiles: [$values/gpu.yaml]\n", "give the file $values/gpu.yaml"),
        (OTHER, "holds no values for the GPU Operator's chart"),
        ("- driver\n", "must be a YAML mapping"),
        (BOMB, "counting aliases"),
        ("a: &a [*a]", "counting aliases"),
        ("a: " + "[" * 60 + "]" * 60, "50 levels"),
        ("#" * 5_000_000, "4 MiB"),
    ],
    ids=lambda text: text[:30],
)
def test_what_is_broken_or_ambiguous_is_named(file, text, message):
    assert message in offline(file(text))["msg"]


def test_a_dest_that_is_too_large_is_refused(file):
    assert "larger than the limit" in offline(dest=str(file(b"\xff" * 5_000_000)), overrides=NEW)["msg"]


def test_values_key_settles_an_ambiguity(file):
    assert offline(file("a: {driver: {}}\nb: {mig: {}}\n"), values_key="b")["release_values"] == {"mig": {}}


def test_an_edit_does_not_leak_through_an_anchor():
    text = "base: &base {a: 1}\nfirst: &list\n  - x  # why\nsame: *list\nother: *list\nmerged:\n  <<: *base\n"
    wanted = {"base": {"a": 1}, "first": ["x", "y"], "same": ["x", "y"], "other": ["x"], "merged": {"a": 2}}
    assert (
        edited(text, [wanted])
        == text.replace("why\n", "why\n  - 'y'\n").replace("other: *list", "other:\n  - x") + "  a: 2\n"
    )


@pytest.mark.parametrize(
    ("text", "change", "expected"),
    [
        (
            "env:\n  # first\n  - name: A  # a\n  # second\n  - name: B  # b\n",
            {"env": [{"name": "B"}]},
            "env:\n  # second\n  - name: B  # b\n",
        ),
        ("env:\n  - name: A  # a\n", {"env": [{"name": "Z"}, {"name": "A"}]}, "env:\n  - name: Z\n  - name: A  # a\n"),
        ("version:\n  # pinned\n  '1'\n", {"version": "2"}, "version:\n  # pinned\n  '2'\n"),
        ("version: '1'\t# tab\n", {"version": "2"}, "version: '2'\t# tab\n"),
        ("text: |+\n  kept\n\n", {"a": 1}, "text: |+\n  kept\n\na: 1\n"),
    ],
)
def test_each_comment_stays_with_its_own(text, change, expected):
    assert edited(text, [load_mapping(text) | change]) == expected


def test_only_the_operators_own_values_are_taken_for_them(file):
    assert finding(offline(file("validators: {driver: {env: []}}")), "unknown-key")["subject"] == "validators"
    assert "neither a key nor a manifest b" in offline(file("a: {driver: {}}"), values_key="b")["msg"]
    parent = file("csi: {driver: {name: x}}\n")
    Modules().succeed("gpu_operator_values", offline=True, dest=str(parent), values_key="gpus", overrides=NEW)
    assert load_mapping(parent.read_text()) == {"csi": {"driver": {"name": "x"}}, "gpus": NEW}


def test_what_another_engine_fills_in_is_not_judged_and_a_config_may_stay_a_mapping(file):
    text = "mig: {strategy: '${S}'}\ndriver: {resources: {limits: {memory: '${M}'}}}\n"
    path = file(
        text + "devicePlugin: {config: {create: true, name: s, default: 1, data: {1: {version: v1}, b: null}}}\n"
    )
    result = offline(path, dest=str(path))
    assert (result["failed"], result["findings"], result["changed"]) == (False, [], False)


@pytest.mark.parametrize("text", ["a: x\n", 'a: "x"\n', '{"a": "x"}'])
@pytest.mark.parametrize("value", ["b\x85c", "b \u2028 c", "b\x7f\nc"])
def test_characters_that_yaml_takes_for_line_ends_are_written_escaped(text, value):
    assert load_mapping(edited(text, [{"a": value}])) == {"a": value}


def test_numbers_are_compared_as_helm_stores_them():
    assert is_same([1.0, 2**53 + 1, -0.0], [1, 2**53, 0])
    assert not any(is_same(*pair) for pair in ((1, True), (1, "1"), (0, None), (1, 1.5)))


SCALARS = st.sampled_from([None, True, 1, 0.5, "", "y", "1e3", "a: b", "# c", "two\nlines\n", "- d", "{{ e }}", "ü"])
KEYS = st.sampled_from(["a", "b", "c.d", "on"])
DATA = st.dictionaries(
    KEYS, st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner), max_leaves=6)
)


@given(DATA, DATA, st.booleans(), st.sampled_from([False, None, True]), st.sampled_from([2, 4]))
def test_any_data_can_be_edited_into_any_other(old, new, indents_lists, flow, indent):
    text = "# first\n" + dump(old, indents_lists, default_flow_style=flow, indent=indent) + "# last\n"
    result = edited(text, [new])
    assert is_same(load_documents(result), [new])
    assert result.startswith("# first\n")
    assert "# last\n" in result
