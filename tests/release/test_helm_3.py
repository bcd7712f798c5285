"""The tests of running Helm once more, with Helm 3, which patches objects by comparing two manifests."""

import pytest

from tests.integration.scenes import working_nodes
from tests.integration.values.test_helm import (  # noqa: F401
    APPLY,
    MODULE,
    TOOLKIT,
    TestNoUpgradeIsLost,
    TestStoppedDuringHelm,
    helm_after,
    policy,
    test_a_pinned_default_is_stored_although_helm_diff_sees_no_change,
    test_a_release_in_config_maps_is_found_and_stays_there,
)


@pytest.fixture(autouse=True)
def _helm_3(_no_outside_cluster, sandbox, tmp_path, monkeypatch):
    (folder := tmp_path / "helm-3").mkdir()
    (folder / "helm").symlink_to(sandbox.folder / "env/release/oldest/bin/helm")
    monkeypatch.setattr(sandbox, "helm_folder", folder)
    monkeypatch.setenv("PATH", sandbox.settings["PATH"])
    assert sandbox.run("helm", "version", "--short").stdout.startswith("v3.")


def test_a_release_of_helm_4_is_upgraded_without_the_flag_that_helm_3_lacks(cluster, modules, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(cluster.sandbox, "helm_folder", cluster.sandbox.folder / "env/bin")
        working_nodes(cluster, 1)
    cluster.api.patch("clusterpolicies", "cluster-policy", {"spec": {"gfd": {"enabled": False}}})
    modules.succeed(MODULE, overrides=TOOLKIT, force_conflicts=True, **APPLY)
    assert policy(cluster)["toolkit"]["env"] == TOOLKIT["toolkit"]["env"]
