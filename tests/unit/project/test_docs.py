"""The manual agrees with the code: its examples are accepted, its links lead somewhere, and its lists are complete."""

import importlib
import re
import shlex
from pathlib import Path

import pytest
import yaml
from ansible.module_utils.common.arg_spec import ArgumentSpecValidator

from plugins.inventory import gpu_nodes
from plugins.module_utils._config.specs import option_names
from plugins.module_utils._config.targets import Targets
from plugins.module_utils._config.variables import PREFIX, refuse_unknown
from plugins.module_utils._gpu.supply import kinds
from plugins.module_utils._operations.access_tiers import TIERS
from plugins.module_utils._operations.values.request import Request

ROOT = Path(__file__).parents[3]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def spec_of(module):
    return importlib.import_module(f"plugins.modules.{module}").ARGUMENT_SPEC


def blocks(language):
    return [
        pytest.param(text, id=f"{page.name}-{number}")
        for page in PAGES
        for number, text in enumerate(re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S))
    ]


def validated(spec, arguments):
    result = ArgumentSpecValidator(spec).validate(arguments)
    assert result.error_messages == []
    return result.validated_parameters, Targets.parse(result.validated_parameters)


def check_variables(variables):
    assert all(name.startswith(PREFIX) for name in variables)
    refuse_unknown(variables)
    spec, given = spec_of("gpu_fleet_plan"), {name.removeprefix(PREFIX): value for name, value in variables.items()}
    Request.parse(*validated(spec, {name: value for name, value in given.items() if name in option_names(spec)}))


def check_play_or_task(entry):
    if "roles" in entry:
        for role in entry["roles"]:
            assert (ROOT / "roles" / role.pop("role").removeprefix("gpuops.fleet.")).is_dir()
            check_variables(role.pop("vars", {}))
            assert role == {}  # Ansible refuses a parameter that the role's argument spec does not list
    elif "tasks" in entry or "ansible.builtin.import_playbook" in entry:
        assert entry["name"] in (ROOT / "docs/importing.md").read_text()  # a test runs it
    else:
        (module,) = (key for key in entry if key.startswith("gpuops.fleet."))
        validated(spec_of(module.removeprefix("gpuops.fleet.")), entry[module])


@pytest.mark.parametrize("text", blocks("yaml"))
def test_a_yaml_example(text):
    example = yaml.safe_load(text)
    if isinstance(example, list):
        for entry in example:
            check_play_or_task(entry)
    elif "plugin" in example:
        assert example.keys() <= yaml.safe_load(gpu_nodes.EXAMPLES).keys()  # which a release test runs
    else:
        for variables in example["all"]["hosts"].values() if "all" in example else [example]:
            check_variables(variables)


@pytest.mark.parametrize("text", blocks("sh"))
def test_a_shell_example_names_what_exists(text):
    for fleet_file in re.findall(r"<<'END'\n(.*?)^END", text, re.M | re.S):
        check_variables(yaml.safe_load(fleet_file))
    commands = [shlex.split(line, comments=True) for line in re.sub(r"(?s)<<'END'.*?\nEND", "", text).splitlines()]
    assert commands
    for program, *arguments in commands:
        if program == "make":
            assert f"\n{arguments[0]}:" in (ROOT / "Makefile").read_text()
        if program == "ansible-playbook" and arguments[0] != "-i":  # a runbook's own play, which its test runs
            assert (ROOT / "playbooks" / f"{arguments[0].removeprefix('gpuops.fleet.')}.yml").is_file()
            check_variables(dict(word.split("=", 1) for word in arguments if "=" in word))


@pytest.mark.parametrize("page", [*PAGES, *sorted(ROOT.glob("roles/*/README.md"))], ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    listed = {ROOT / path for path in re.findall(r"\]\((docs/[^)#]*\.md)\)", PAGES[0].read_text())}
    assert listed == set(PAGES[1:])


def first_column(page, header):
    """Return the names in the first column of the table whose first heading is `header`."""
    rows = (ROOT / "docs" / page).read_text().partition(f"\n| {header} |")[2].partition("\n\n")[0]
    return re.findall(r"^\| `([\w-]+)` \|", rows, re.M)


def test_the_manual_lists_the_access_tiers_in_their_order():
    assert first_column("access.md", "Tier") == list(TIERS)


def test_the_manual_lists_every_kind_of_supply():
    assert set(first_column("stacks.md", "`supply`")) == {kind.name for kind in (*kinds.KINDS, kinds.UNKNOWN)}


def test_the_manual_lists_every_role():
    assert set(first_column("fleet-file.md", "Role")) == {path.name for path in (ROOT / "roles").iterdir()}


@pytest.mark.parametrize("page", ["architecture.md", "contributing.md", "promises.md"])
def test_every_python_file_that_a_page_names_exists(page):
    files = [f"/{path}" for top in ("plugins", "scripts", "tests") for path in (ROOT / top).rglob("*.py")]
    named = re.findall(r"`([\w/]+\.py)`", (ROOT / "docs" / page).read_text())
    assert named
    assert [name for name in named if not any(file.endswith(f"/{name}") for file in files)] == []
