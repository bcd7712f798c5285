"""The tools that judge a collection before it is published, as far as they work without the internet."""

import json
import shutil
import subprocess

import pytest
import yaml

from tests.release.installation import Installation, copy_of_the_checkout, python_of
from tests.sandbox.sandbox import ROOT

MODULES = {path.stem for path in (ROOT / "plugins/modules").glob("*.py")}
# These first download a script or a program.
SANITY_ONLINE = "ansible-doc changelog import pep8 pylint runtime-metadata validate-modules yamllint pslint shellcheck"


@pytest.fixture
def installation(sandbox, tarball, tmp_path):
    installed = Installation(sandbox, tmp_path, "publishing")
    installed.install(tarball)
    return installed


@pytest.fixture
def tool(sandbox, tmp_path):
    """Runs one, which must succeed. Each gets a launcher, since the clone's path may have a space and a shebang not."""
    python, launchers = python_of(sandbox, "publishing"), tmp_path / "bin"
    launchers.mkdir()
    for program in python.parent.glob("an[st]*"):
        (launchers / program.name).write_text(f'#!/bin/sh\nexec {python} {program} "$@"\n')
        (launchers / program.name).chmod(0o755)
    variables = {"PATH": f"{launchers}:{python.parent}:/usr/bin:/bin", "ANSIBLE_COLLECTIONS_PATH": "/nonexistent"}
    environment = sandbox.through(python, **variables).environment

    def run(*command, cwd=tmp_path, **more):
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        done = subprocess.run(command, env=environment | more, cwd=cwd, **options)
        assert done.returncode == 0, done.stdout
        return done.stdout

    return run


def test_galaxy_imports_it_with_the_docs_of_every_module(tool, tarball, installation, tmp_path):
    (tmp_path / "importer.cfg").write_text("[galaxy-importer]\nOFFLINE_ANSIBLE_LINT = True\n")
    shutil.rmtree(installation.collections / "gpuops")  # the importer must read the tarball's
    output = tool(
        *("python", "-m", "galaxy_importer.main", tarball),
        GALAXY_IMPORTER_CONFIG=str(tmp_path / "importer.cfg"),
        ANSIBLE_COLLECTIONS_PATH=str(installation.collections.parent),
    )
    assert [line for line in output.splitlines() if line.startswith(("ERROR", "WARNING"))] == []
    contents = json.loads((tmp_path / "importer_result.json").read_text())["docs_blob"]["contents"]
    assert {
        each["content_name"] for each in contents if each["content_type"] == "module" and each["doc_strings"]
    } == MODULES


def test_the_reference_documentation_passes_antsibulls_lint(tool, installation):
    tool(
        *("antsibull-docs", "lint-collection-docs", "--plugin-docs", installation.collections / "gpuops/fleet"),
        ANSIBLE_COLLECTIONS_PATH=str(installation.collections.parent),
    )


def test_ansible_tests_sanity_checks_pass(tool, tmp_path):
    collection = copy_of_the_checkout(tmp_path / "ansible_collections/gpuops/fleet")
    skipped = [f"--skip-test={name}" for name in SANITY_ONLINE.split()]
    output = tool("ansible-test", "sanity", "--local", "--python=3.13", *skipped, cwd=collection)
    assert 'Running sanity test "compile"' in output


@pytest.mark.parametrize("kind", ["modules", "inventory"])
def test_the_sanity_check_validate_modules_passes(tool, sandbox, tmp_path, kind):
    """Through its own program, since ansible-test would first download get-pip.py to make it an environment."""
    folder = "ansible_collections/gpuops/fleet"
    collection = copy_of_the_checkout(tmp_path / folder)
    libraries = python_of(sandbox, "publishing").parents[1] / "lib/python3.13/site-packages"
    program = libraries / "ansible_test/_util/controller/sanity/validate-modules/validate.py"
    files = [path.relative_to(collection) for path in collection.glob(f"plugins/{kind}/*.py")]
    files = [path for path in files if path.stem != "_installed"]  # it has no AnsibleModule, and only starts another
    options = ["--format=json", "--arg-spec", "--collection", folder, f"--plugin-type={kind.removesuffix('s')}"]
    report = json.loads(
        tool("python", program, *options, *files, cwd=collection, ANSIBLE_COLLECTIONS_PATH=str(tmp_path))
    )
    assert files
    assert [error for each in report.values() for error in each["errors"]] == []


def test_the_changelog_is_valid_and_generated_for_this_version(tool, tmp_path):
    collection = copy_of_the_checkout(tmp_path / "fleet")
    tool("antsibull-changelog", "lint", cwd=collection)
    tool("antsibull-changelog", "lint-changelog-yaml", "changelogs/changelog.yaml", cwd=collection)
    tool("antsibull-changelog", "generate", cwd=collection)
    assert (collection / "CHANGELOG.md").read_text() == (ROOT / "CHANGELOG.md").read_text()
    releases = yaml.safe_load((ROOT / "changelogs/changelog.yaml").read_text())["releases"]
    assert yaml.safe_load((ROOT / "galaxy.yml").read_text())["version"] in releases


def test_an_execution_environment_learns_of_the_library_and_helm(tool, installation):
    shutil.rmtree(installation.collections / "kubernetes")  # it asks for the library too
    found = tool("ansible-builder", "introspect", installation.collections.parent)
    needs = yaml.safe_load(found[found.index("---") :])
    assert [line.split(">=")[0].split()[0] for line in needs["python"]] == ["kubernetes", "prometheus-client"]
    assert [line.split()[0] for line in needs["system"]] == ["helm"]


def test_the_example_execution_environment_makes_a_build_context_with_the_tarball(tool, tarball, tmp_path):
    for file in (tarball, ROOT / "examples/execution-environment.yml"):
        shutil.copy(file, tmp_path)
    tool("ansible-builder", "create")
    build = tmp_path / "context/_build"
    (ours,) = yaml.safe_load((build / "requirements.yml").read_text())["collections"]
    assert (build / ours["name"]).read_bytes() == tarball.read_bytes()
