import os

import pytest

from tests.integration.runners import Modules, Playbooks
from tests.sandbox.cluster import Cluster
from tests.sandbox.jobs import Jobs
from tests.sandbox.sandbox import Sandbox


@pytest.fixture(scope="session")
def sandbox():
    with Sandbox(economical=True) as started:
        yield started


@pytest.fixture(autouse=True)
def _no_outside_cluster(monkeypatch, sandbox):
    """Operations that run in this process must not find the developer's own credentials or proxy."""
    for name in list(os.environ):
        if name.startswith(("K8S_AUTH_", "KUBE", "HELM_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(sandbox.folder))
    monkeypatch.setenv("KUBECONFIG", str(sandbox.kubeconfig))
    monkeypatch.setenv("PATH", sandbox.settings["PATH"])


@pytest.fixture
def cluster(sandbox):
    sandbox.reset()
    yield Cluster(sandbox)
    crashes, sandbox.simulator.crashes = sandbox.simulator.crashes, []
    assert not crashes, crashes[0]


@pytest.fixture
def jobs(cluster):
    return Jobs(cluster)


@pytest.fixture
def modules():
    return Modules()


@pytest.fixture
def playbooks(sandbox, tmp_path):
    return Playbooks(sandbox, tmp_path)
