import pytest

from tests.integration.conftest import _no_outside_cluster, cluster, jobs, modules, playbooks, sandbox  # noqa: F401
from tests.release.installation import Installation
from tests.sandbox.sandbox import ROOT


@pytest.fixture(scope="session")
def tarball(sandbox, tmp_path_factory):  # noqa: F811
    """Built from the checkout itself, environment and all."""
    folder = tmp_path_factory.mktemp("build")
    Installation(sandbox, folder).galaxy("build", ROOT)
    return next(folder.glob("gpuops-fleet-*.tar.gz"))
