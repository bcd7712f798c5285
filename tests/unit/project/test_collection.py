"""What is written twice, once for Ansible and once for people, must agree."""

import ast
import importlib
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from ansible.module_utils.common.arg_spec import ArgumentSpecValidator
from ansible_collections.kubernetes.core.plugins.module_utils.args_common import AUTH_ARG_SPEC

from plugins.module_utils._ansible.result import build_result
from plugins.module_utils._common.outcome import Outcome
from plugins.module_utils._config.targets import Targets
from plugins.module_utils._config.variables import VARIABLES

ROOT = Path(__file__).parents[3]
MODULES = sorted(path.stem for path in (ROOT / "plugins/modules").glob("*.py") if path.stem != "_installed")
SOURCES = sorted((ROOT / "plugins").rglob("*.py"))


def load(name):
    return importlib.import_module(f"plugins.modules.{name}")


def essentials(options):
    return {
        name: (
            {
                field: option[field]
                for field in ("type", "default", "choices", "aliases", "elements")
                if field in option
            },
            essentials(option.get("suboptions") or option.get("options") or {}),
        )
        for name, option in options.items()
    }


@pytest.fixture(scope="module")
def documented(tmp_path_factory):
    """As ansible-doc shows it, with the fragments merged in."""
    command = [sys.executable, "-m", "ansible", "doc", "--json", *(f"gpuops.fleet.{name}" for name in MODULES)]
    home = str(tmp_path_factory.mktemp("home"))
    environment = {"ANSIBLE_COLLECTIONS_PATH": f"{sys.prefix}/collections", "HOME": home, "LC_ALL": "C.UTF-8"}
    shown = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    return json.loads(shown.stdout)


@pytest.mark.parametrize("name", MODULES)
def test_the_documentation_matches_the_argument_spec(documented, name):
    shown = documented[f"gpuops.fleet.{name}"]
    assert essentials(shown["doc"]["options"]) == essentials(load(name).ARGUMENT_SPEC)
    assert all(
        f"C({key})" in " ".join(shown["doc"]["notes"]) for key in build_result(Outcome(), False).keys() - {"changed"}
    )


@pytest.mark.parametrize("name", MODULES)
def test_the_examples_are_valid(name):
    for task in yaml.safe_load(load(name).EXAMPLES):
        validated = ArgumentSpecValidator(load(name).ARGUMENT_SPEC).validate(task[f"gpuops.fleet.{name}"] or {})
        assert validated.error_messages == []
        Targets.parse(validated.validated_parameters)


def test_every_module_is_in_the_action_group_and_has_the_shared_action():
    runtime = yaml.safe_load((ROOT / "meta/runtime.yml").read_text())
    assert runtime["action_groups"]["k8s"][1:] == sorted([*MODULES, "_report"])
    assert ["_converge", *runtime["plugin_routing"]["modules"]] == MODULES  # the first has an action of its own


def test_every_connection_option_of_kubernetes_core_is_accepted():
    ours = load("gpu_fleet_info").ARGUMENT_SPEC
    for name, theirs in AUTH_ARG_SPEC.items():
        assert ours[name]["type"] == theirs.get("type", "str")
        assert ours[name].get("aliases") == theirs.get("aliases")


def test_every_variable_that_the_docs_and_roles_name_exists():
    files = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md"), *(ROOT / "roles").rglob("*.yml")]
    named = {name for file in files for name in re.findall(r"\bgpu_fleet_\w+", file.read_text())}
    assert named - set(MODULES) <= set(VARIABLES)


def test_the_source_is_python_3_9():
    assert all(ast.parse(file.read_text(), feature_version=(3, 9)) for file in SOURCES)
