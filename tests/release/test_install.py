"""Each way to install the collection, and then a converge outside the checkout."""

import subprocess
import tarfile

import pytest

from tests.integration.scenes import working_nodes
from tests.release.installation import Installation, copy_of_the_checkout

SHIPPED = {
    "extensions",
    *("MANIFEST.json", "FILES.json", "README.md", "COPYING", "CHANGELOG.md"),
    *("changelogs", "docs", "examples", "meta", "playbooks", "plugins", "roles"),
}


@pytest.fixture
def git_url(tmp_path_factory):
    repository = copy_of_the_checkout(tmp_path_factory.mktemp("repository"))
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], ["commit", "--message", "All"]):
        subprocess.run([*git, *arguments], cwd=repository, check=True, capture_output=True)
    return f"git+file://{repository}"


@pytest.mark.parametrize("source", ["tarball", "git_url"])
def test_it_installs_and_converges(cluster, tmp_path, request, source):
    working_nodes(cluster, 1, "H100")
    installation = Installation(cluster.sandbox, tmp_path)
    installation.install(request.getfixturevalue(source))
    assert {path.name for path in (installation.collections / "gpuops/fleet").iterdir()} == SHIPPED
    fleet = {
        "gpu_fleet_taints": ["nvidia.com/gpu=ml:NoSchedule"],
        "gpu_fleet_mig_config": "all-1g.10gb",
        "gpu_fleet_report_html": "report.html",
    }
    installation.playbooks.converge(fleet)
    assert (cluster.taints("gpu-1"), cluster.resources("gpu-1")) == (
        ["nvidia.com/gpu=ml:NoSchedule"],
        {"nvidia.com/gpu": 14},
    )
    assert "gpu-1" in (tmp_path / "report.html").read_text()


def test_the_tarball_carries_no_tests_environment_or_sandbox(tarball):
    with tarfile.open(tarball) as archive:
        names = archive.getnames()
    assert {name.partition("/")[0] for name in names} == SHIPPED
    assert [name for name in names if "__pycache__" in name or "/." in name] == []
