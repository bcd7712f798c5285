"""The table of options, and what is built and generated from it."""

import re
from pathlib import Path

import pytest
import yaml
from ansible.module_utils.common.arg_spec import ArgumentSpecValidator

from plugins.module_utils._config import module_names
from plugins.module_utils._config.settings import PER_POOL, NodeSettings, build_settings, default_of, parse_settings
from plugins.module_utils._config.specs import argument_spec, options_of
from plugins.module_utils._config.variables import OTHER_NAMES, PREFIX, VARIABLES
from plugins.module_utils._operations.access_tiers import TIERS
from scripts.generate import generated_files

ROOT = Path(__file__).parents[3]
ROLES = sorted(path.name for path in (ROOT / "roles").iterdir())


@pytest.fixture(scope="module")
def role_specs():
    texts = {role: (ROOT / "roles" / role / "meta/argument_specs.yml").read_text() for role in ROLES}
    return {role: yaml.load(text, yaml.CSafeLoader)["argument_specs"] for role, text in texts.items()}


def test_the_generated_files_are_current():
    expected = dict(generated_files())
    stale = [str(path) for path, content in expected.items() if not path.exists() or path.read_text() != content]
    assert stale == [], "run `make generate`"
    modules = {path for path in ROOT.glob("plugins/modules/*.py") if path.stem != "_installed"}  # it has no options
    assert {*ROOT.glob("plugins/doc_fragments/*.py"), *modules} <= expected.keys()


def test_the_tables_defaults_are_those_of_the_settings():
    params = ArgumentSpecValidator(argument_spec(module_names.PLAN)).validate({"drain": {}}).validated_parameters
    assert build_settings(parse_settings(params)) == NodeSettings()


@pytest.mark.parametrize("name", PER_POOL)
def test_an_option_of_pools_has_a_parser_and_reaches_the_settings(name):
    assert PER_POOL[name].parse or PER_POOL[name].choices
    assert build_settings({name: default_of(name)}) == NodeSettings() != build_settings({name: object()})


def test_the_choice_of_tiers_is_complete():
    assert argument_spec(module_names.ACCESS)["access_tier"]["choices"] == list(TIERS)


def test_every_variable_is_in_the_spec_of_a_role(role_specs):
    listed = {name for spec in role_specs.values() for name in spec["variables"]["options"]}
    of_playbooks = {
        name
        for module in (module_names.EXPORT, module_names.BUNDLE)
        for o in options_of(module)
        for name in o.variable_names
    }
    assert listed <= set(VARIABLES) <= listed | {PREFIX + name for name in (*OTHER_NAMES, *of_playbooks)}


@pytest.mark.parametrize("role", ROLES)
def test_a_roles_spec_lists_the_variables_that_its_own_files_use(role_specs, role):
    files = [*(ROOT / "roles" / role).glob("tasks/*.yml"), *(ROOT / "roles" / role).glob("vars/*.yml")]
    used = {name for file in files for name in re.findall(r"\{\{ \[?(gpu_fleet_\w+)", file.read_text())}
    assert used | role_specs[role]["main"]["options"].keys() <= role_specs[role]["variables"]["options"].keys()


def test_what_the_roles_pass_from_task_to_task_is_no_variable():
    assert not {PREFIX + name for name in ("already_deleted", "done", "started_at", "steps")} & set(VARIABLES)
