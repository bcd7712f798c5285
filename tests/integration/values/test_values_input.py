"""Input that Helm or Ansible reads too, against the real Helm and the real Ansible."""

import base64
import json
import re

import pytest

from plugins.module_utils._common.documents import as_helm_input
from plugins.module_utils._common.errors import InputError
from plugins.module_utils._common.secrets import redact
from plugins.module_utils._gpu.values.files.parameters import Parameter, with_parameters
from tests.integration.runners import finding
from tests.integration.scenes import NEW_DRIVER, ROLL, working_nodes
from tests.sandbox.sandbox import CHART

MODULE = "gpu_operator_values"
ODD_NUMBERS = [1.0, 0.5, -0.0, 1_000_000, 2**53 + 1, 10**30, 1e-7, 1e22]
ODD_TEXTS = ["😀", "a\x85b", "a\x7fb", "a \u2028 b", "a\u2029", "\ufeff\uffff", "\x00\t\r\n---\n", "\\u0041/", "1e3"]


def test_values_that_helm_has_stored_need_no_second_upgrade(cluster, modules):
    working_nodes(cluster, 1)
    odd = {"numbers": ODD_NUMBERS, "texts": ODD_TEXTS, "null": None, "empty": {}, "<<": {"a\x85": 1}}
    asked = {"overrides": {"global": odd, "toolkit": {"resources": {"limits": {"cpu": 1.0}}}}}
    first = modules.succeed(MODULE, **asked)
    cluster.helm("upgrade", "gpu-operator", CHART, "-f", "-", input=as_helm_input(first["release_values"]), stdin=None)
    assert cluster.release_values()["global"]["texts"] == ODD_TEXTS
    second = modules.succeed(MODULE, **asked)
    assert (first["needs_upgrade"], second["needs_upgrade"], second["diff"], second["findings"]) == (
        True,
        False,
        [],
        [],
    )


@pytest.mark.slow
def test_a_cpu_limit_of_one_point_zero_is_no_drift(cluster, playbooks):
    working_nodes(cluster, 1)
    fleet = "gpu_fleet_operator_values: {operator: {resources: {limits: {cpu: 1.0}}}}\n"
    playbooks.converge(fleet)
    assert playbooks.converge(fleet + "gpu_fleet_fail_on_drift: true\n", "--check").changed == 0


@pytest.fixture
def chart(tmp_path):
    """A chart that renders the values that it is given, or fails and quotes `fail` as Go does."""
    folder = tmp_path / "charts/gpu-operator"
    (folder / "templates").mkdir(parents=True)
    (folder / "Chart.yaml").write_text("apiVersion: v2\nname: gpu-operator\nversion: 1.0.0\n")
    (folder / "values.yaml").write_text("{}")
    (folder / "templates/values.yaml").write_text(
        '{{ with .Values.fail }}{{ fail (printf "(%q) (%s)" . (toJson .)) }}{{ end }}\n'
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: values}\ndata:\n  given: {{ toJson .Values | b64enc }}\n"
    )
    return folder


def given_values(rendered):
    return json.loads(base64.b64decode(re.search(r"given: (\S+)", rendered.stdout)[1]))


START = {"list": [{"a": 1, "b": 2}, {"a": 3}], "text": "t"}


@pytest.mark.parametrize("is_text", [False, True])
def test_parameters_are_set_as_helm_sets_them(sandbox, chart, is_text):
    words = ["", "0", "007", "-05", "+5", "TRUE", "1.5", "[]", "{}", r"{x,1,y\,z}", r"x\,y", r"a\\b", "a=b", "9" * 20]
    settings = {f"word{number}": word for number, word in enumerate(words)}
    settings |= {"list[0].a": "9", "list[3].c[1]": "x", "new[0][1]": "false", r"a\.b/c.d": "1", "text": "{u}"}
    (chart / "start.json").write_text(json.dumps(START))
    flags = [f"--set{'-string' * is_text}={name}={value}" for name, value in settings.items()]
    theirs = given_values(sandbox.run("helm", "template", chart, "-f", chart / "start.json", *flags, check=True))
    ours = with_parameters(START, [Parameter(name, value, is_text) for name, value in settings.items()], {})
    assert json.dumps(ours, sort_keys=True) == json.dumps(theirs, sort_keys=True)


@pytest.mark.parametrize("name", ["text.a", "text[0]", "list.a", "a..b", "a[x]", "a[-1]"])
def test_a_parameter_that_helm_refuses_is_refused(sandbox, chart, name):
    (chart / "start.json").write_text(json.dumps(START))
    assert "--set" in sandbox.run("helm", "template", chart, "-f", chart / "start.json", f"--set={name}=1").stderr
    with pytest.raises(InputError, match=re.escape(f"the parameter {name}")):
        with_parameters(START, [Parameter(name, "1")], {})


def test_a_secret_that_helm_has_escaped_is_hidden(sandbox, chart):
    secret = 'one"two\\three<\n\x07\x7f\u2028é😀\U000e0001four'
    said = sandbox.run("helm", "template", chart, "-f", "-", input=as_helm_input({"fail": secret}), stdin=None).stderr
    assert '("<hidden>") ("<hidden>")' in redact(said, {"token": secret})


@pytest.mark.slow
def test_a_kustomization_is_read_with_its_files_as_kustomize_reads_it(sandbox, playbooks, chart):
    # kubectl's Kustomize asks for Helm's version with a flag that Helm 4 has dropped.
    helm = playbooks.write("helm.sh", '#!/bin/sh\n[ "$1" = version ] && echo v3.0.0 && exit\nexec helm "$@"\n')
    helm.chmod(0o755)
    playbooks.write("base.yaml", {"global": {"a": 1, "b": 1, "c": 1, "list": [1], "gone": 1}})
    playbooks.write("last.yaml", {"global": {"c": 3}})
    tasks = []
    for mode in ("override", "merge", "replace"):
        inline = {"global": {"b": 2, "c": 2, "d": 2, "list": [2], **({"gone": None} if mode != "replace" else {})}}
        files = {"valuesFile": "base.yaml", "additionalValuesFiles": ["last.yaml"]}
        content = {"helmCharts": [{"name": "gpu-operator", "valuesInline": inline, "valuesMerge": mode, **files}]}
        playbooks.write("kustomization.yaml", content)
        built = sandbox.run("kubectl", "kustomize", "--enable-helm", "--helm-command", helm, helm.parent, check=True)
        source = str(playbooks.write(f"{mode}.yaml", content))
        tasks += [
            {f"gpuops.fleet.{MODULE}": {"offline": True, "src": source}, "register": "read"},
            {"assert": {"that": "read.release_values == theirs"}, "vars": {"theirs": given_values(built)}},
        ]
    playbooks.play({}, tasks=tasks)
    (playbooks.folder / "last.yaml").unlink()
    assert f"there is no file {playbooks.folder}/last.yaml" in playbooks.play({}, tasks=tasks, fails=True).output


def test_auto_upgrade_in_quotes_stops_the_run_before_any_write(cluster, modules):
    working_nodes(cluster, 1)
    values = {"driver": {"version": NEW_DRIVER, "upgradePolicy": {"autoUpgrade": "true"}}}
    plan = modules.fail("gpu_fleet_plan", overrides=values, **ROLL)
    assert (finding(plan, "invalid-value")["subject"], plan["next_step"]) == ("driver.upgradePolicy.autoUpgrade", None)


@pytest.mark.slow
def test_nested_aliases_in_the_fleet_file_are_refused_before_ansible_expands_them(playbooks):
    levels = "".join(f"  a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 21))
    output = playbooks.converge(f"gpu_fleet_operator_values:\n  a0: &a0 [x]\n{levels}", fails=True).output
    assert "gpu_fleet_operator_values: passes the limit of 500,000 values" in output


def test_a_file_of_gigabytes_is_refused(playbooks):
    with open(huge := playbooks.folder / "huge.yaml", "wb") as file:
        file.write(b"$ANSIBLE_VAULT;1.1;AES256\n")
        file.truncate(3 * 2**30)
    options = ("mig_configs", "eksctl_config", "src")
    tasks = [{f"gpuops.fleet.{MODULE}": {"offline": True, name: str(huge)}, "register": name} for name in options]
    that = [f"'huge.yaml: is larger than the limit of 4 MiB' in {name}.msg" for name in options]
    playbooks.play({}, tasks=[{"block": tasks, "ignore_errors": True}, {"assert": {"that": that}}])
