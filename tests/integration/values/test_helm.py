"""Running Helm: beside other people's upgrades, when it is stopped, and however it is set up."""

import contextlib
import json
import os
import shlex
import signal
import socket
import subprocess

import pytest

from tests.integration.runners import finding
from tests.integration.scenes import NEW_DRIVER, expire_leases, slow, working_nodes
from tests.sandbox.cluster import NAMESPACE, OLD_DRIVER, VALUES
from tests.sandbox.sandbox import CHART
from tests.sandbox.waiting import wait_until

MODULE, PLAN = "gpu_operator_values", "gpu_fleet_plan"
TOOLKIT = {"toolkit": {"env": [{"name": "REGISTRY_TOKEN", "value": "s3cret"}]}}
APPLY = {"apply": True, "chart_ref": str(CHART)}
WEBHOOKS = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"


def history(cluster):
    return [revision["status"] for revision in json.loads(cluster.helm("history", "gpu-operator", "-o", "json"))]


def policy(cluster):
    return cluster.api.get("clusterpolicies", "cluster-policy")["spec"]


@pytest.fixture
def helm_after(cluster, tmp_path, monkeypatch):
    """Put a `helm` on the PATH that runs some shell first, at the first upgrade or at each. `$HELM` is the real one."""
    real, done = shlex.quote(cluster.sandbox.command("helm")[0]), shlex.quote(str(tmp_path / "done"))

    def install(shell, every_time=False):
        (tmp_path / "helm").write_text(
            f'#!/bin/sh\nHELM={real}\nif [ "$1" = upgrade ] && [ ! -e {done} ]; then\n'
            f'{"" if every_time else f"touch {done}"}\n{shell}\nfi\nexec "$HELM" "$@"\n'
        )
        (tmp_path / "helm").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    return install


THEIR_UPGRADE = f'"$HELM" upgrade gpu-operator {shlex.quote(str(CHART))} -n {NAMESPACE} --reuse-values'
THEIR_UPGRADE += f" --set driver.version={NEW_DRIVER} >&2 </dev/null"


def webhook(resource, port):
    rule = {"apiGroups": ["*"], "apiVersions": ["*"], "resources": [resource], "operations": ["CREATE", "UPDATE"]}
    return {
        "name": f"{resource}.example.com",
        "rules": [rule],
        "clientConfig": {"url": f"https://127.0.0.1:{port}"},
        "timeoutSeconds": 30,
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }


@contextlib.contextmanager
def helm_held_at_the_policy(cluster):
    """Keep writes of the ClusterPolicy waiting on a webhook, and yield a function that waits for Helm to arrive.

    A second webhook, which refuses its connections, shows when the API server has taken up the first.
    """

    def is_in_force():
        path, probe = "/api/v1/namespaces/default/resourcequotas", {"metadata": {"name": "probe"}}
        return cluster.api.request("POST", path, probe, ignore=[500], dryRun="All") is None

    with socket.create_server(("127.0.0.1", 0)) as silent, socket.socket() as refusing, contextlib.ExitStack() as held:
        refusing.bind(("127.0.0.1", 0))
        silent.settimeout(120)
        hooks = [
            webhook("clusterpolicies", silent.getsockname()[1]),
            webhook("resourcequotas", refusing.getsockname()[1]),
        ]
        cluster.api.request("POST", WEBHOOKS, {"metadata": {"name": "slow"}, "webhooks": hooks})
        try:
            wait_until(is_in_force, "the webhook")
            yield lambda: held.enter_context(silent.accept()[0])
        finally:
            cluster.api.request("DELETE", f"{WEBHOOKS}/slow")
            wait_until(lambda: not is_in_force(), "the webhook to go")


def kill_a_converge_during_helm(cluster, playbooks, values):
    with helm_held_at_the_policy(cluster) as await_helm, playbooks.started({"gpu_fleet_operator_values": values}):
        await_helm()
    expire_leases(cluster, NAMESPACE)
    assert history(cluster)[-1].startswith("pending")


class TestNoUpgradeIsLost:
    def test_one_that_comes_before_helm_reads_the_release(self, cluster, modules, helm_after):
        working_nodes(cluster, 1)
        helm_after(THEIR_UPGRADE)
        result = modules.succeed(MODULE, overrides=TOOLKIT, **APPLY)
        assert finding(result, "release-changed")["severity"] == "warning"
        assert cluster.release_values() == {"driver": {**VALUES["driver"], "version": NEW_DRIVER}, **TOOLKIT}
        assert history(cluster) == ["superseded", "superseded", "deployed"]

    @pytest.mark.slow
    def test_one_that_comes_after_our_last_look(self, cluster, modules, helm_after):
        working_nodes(cluster, 1)
        helm_after(f'values=$(cat)\n{THEIR_UPGRADE}\nprintf %s "$values" | "$HELM" "$@"\nexit')
        assert finding(modules.succeed(MODULE, overrides=TOOLKIT, **APPLY), "release-changed")
        assert cluster.release_values() == {"driver": {**VALUES["driver"], "version": NEW_DRIVER}, **TOOLKIT}
        assert policy(cluster)["driver"]["version"] == NEW_DRIVER

    def test_the_new_plan_needs_its_own_consent(self, cluster, modules, helm_after):
        working_nodes(cluster, 1)
        helm_after(THEIR_UPGRADE)
        result = modules.fail(MODULE, overrides={**TOOLKIT, "driver": {"version": OLD_DRIVER}}, **APPLY)
        assert finding(result, "driver-restart-not-allowed")
        assert cluster.release_values()["driver"]["version"] == NEW_DRIVER

    @pytest.mark.slow
    def test_a_release_that_keeps_changing_is_given_up(self, cluster, modules, helm_after):
        working_nodes(cluster, 1)
        helm_after(THEIR_UPGRADE, every_time=True)
        assert "3 times" in modules.fail(MODULE, overrides=TOOLKIT, **APPLY)["msg"]
        assert ("toolkit" in cluster.release_values(), cluster.api.list("leases", NAMESPACE)) == (False, [])


class TestStoppedDuringHelm:
    @pytest.mark.parametrize("how", [slow("SIGINT"), slow("SIGTERM"), "SIGKILL"])
    def test_no_credential_stays_on_disk(self, cluster, playbooks, monkeypatch, how):
        working_nodes(cluster, 1)
        # Ansible puts a socket in TMPDIR, and pytest's own folders can be too long for a socket's path.
        (scratch := cluster.sandbox.folder / how).mkdir()
        monkeypatch.setenv("TMPDIR", str(scratch))
        password = playbooks.write("password", "correct horse")
        vaulted = playbooks.write("vaulted", cluster.sandbox.kubeconfig.read_text())
        cluster.sandbox.run("ansible-vault", "encrypt", "--vault-password-file", password, vaulted, check=True)
        fleet = {"gpu_fleet_operator_values": TOOLKIT, "gpu_fleet_kubeconfig": str(vaulted)}
        with (
            helm_held_at_the_policy(cluster) as await_helm,
            playbooks.started(fleet, "--vault-password-file", password) as playbook,
        ):
            await_helm()
            os.killpg(playbook.pid, getattr(signal, how))
            playbook.wait(120)
        secrets = (cluster.sandbox.control_plane.tokens["ansible"].encode(), b"s3cret")
        folders = (scratch, cluster.sandbox.folder / "tmp", cluster.sandbox.folder / ".ansible")
        files = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
        assert [path for path in files if any(secret in path.read_bytes() for secret in secrets)] == []

    @pytest.mark.slow
    def test_the_next_run_finishes_the_upgrade(self, cluster, playbooks):
        working_nodes(cluster, 1)
        kill_a_converge_during_helm(cluster, playbooks, TOOLKIT)
        audit = cluster.sandbox.audit()
        playbooks.converge({"gpu_fleet_operator_values": TOOLKIT}, "--check")
        assert audit.writes() == []
        playbooks.converge({"gpu_fleet_operator_values": TOOLKIT})
        assert history(cluster) == ["superseded", "failed", "deployed"]
        assert policy(cluster)["toolkit"]["env"] == TOOLKIT["toolkit"]["env"]

    @pytest.mark.slow
    def test_the_next_run_finishes_a_first_install(self, cluster, modules, playbooks):
        cluster.add_node("gpu-1", "L4")
        kill_a_converge_during_helm(cluster, playbooks, VALUES)
        modules.succeed(MODULE, overrides=VALUES, **APPLY)
        assert history(cluster)[-1] == "deployed"
        cluster.wait_until_working()

    @pytest.mark.slow
    def test_the_next_run_rolls_back_what_is_no_longer_declared(self, cluster, modules, playbooks):
        working_nodes(cluster, 1)
        kill_a_converge_during_helm(cluster, playbooks, TOOLKIT)
        assert modules.succeed(MODULE, overrides={}, **APPLY)["changed"]
        assert (history(cluster), cluster.release_values()) == (["superseded", "failed", "deployed"], VALUES)
        assert modules.succeed(PLAN, overrides={})["steps"] == []

    def test_a_later_revision_of_somebody_else_is_not_taken_for_ours(self, cluster, modules):
        working_nodes(cluster, 1)
        modules.succeed(MODULE, overrides=TOOLKIT, **APPLY)
        theirs = ("upgrade", "gpu-operator", CHART, "-n", NAMESPACE, "--reuse-values", "--set", "mig.strategy=mixed")
        with (
            helm_held_at_the_policy(cluster) as await_helm,
            subprocess.Popen(cluster.sandbox.command("helm", *theirs), env=cluster.sandbox.environment) as helm,
        ):
            try:
                await_helm()
            finally:
                helm.kill()
        assert finding(modules.fail(MODULE, overrides={"gfd": {"env": []}}, **APPLY), "release-pending")
        assert history(cluster)[-1] == "pending-upgrade"


@pytest.mark.slow
def test_our_own_killed_rollback_is_finished(cluster, modules, playbooks):
    working_nodes(cluster, 1)
    cluster.api.patch("clusterpolicies", "cluster-policy", {"spec": {"mig": {"strategy": "mixed"}}})
    with helm_held_at_the_policy(cluster) as await_helm, playbooks.started({"gpu_fleet_force_conflicts": True}):
        await_helm()
    expire_leases(cluster, NAMESPACE)
    modules.succeed(MODULE, force_conflicts=True, **APPLY)
    assert (history(cluster)[-1], policy(cluster)["mig"]["strategy"]) == ("deployed", "single")


def test_the_history_of_an_uninstalled_release_is_not_brought_back(cluster, modules):
    cluster.add_node("cpu-1")
    modules.succeed(MODULE, overrides=TOOLKIT, **APPLY)
    cluster.helm("uninstall", "gpu-operator", "--keep-history")
    assert modules.succeed(MODULE, overrides=VALUES, **APPLY)["findings"] == []
    assert (cluster.release_values(), cluster.release_revisions()) == (VALUES, 2)


@pytest.mark.slow
def test_a_pinned_default_is_stored_although_helm_diff_sees_no_change(cluster, playbooks, tmp_path):
    working_nodes(cluster, 1)
    (plugin := tmp_path / "plugins/diff").mkdir(parents=True)
    (plugin / "plugin.yaml").write_text('{name: diff, version: 3.13.0, usage: Shows no change, command: "true"}')
    fleet, env = {"gpu_fleet_operator_values": {"mig": {"strategy": "single"}}}, {"HELM_PLUGINS": str(plugin.parent)}
    assert "diff" in cluster.sandbox.run("helm", "plugin", "list", env=env).stdout
    playbooks.converge(fleet, env=env)
    assert (playbooks.converge(fleet, env=env).changed, cluster.release_values()["mig"]) == (0, {"strategy": "single"})


def test_a_release_in_config_maps_is_found_and_stays_there(cluster, modules, monkeypatch):
    cluster.add_node("gpu-1", "L4")
    with monkeypatch.context() as patched:
        patched.setenv("HELM_DRIVER", "configmap")
        modules.succeed(MODULE, overrides=VALUES, **APPLY)
    cluster.wait_until_working()
    modules.succeed(MODULE, overrides=TOOLKIT, **APPLY)
    stored = {kind: len(cluster.api.list(kind, labelSelector="owner=helm")) for kind in ("configmaps", "secrets")}
    assert (stored, policy(cluster)["driver"]["version"]) == ({"configmaps": 2, "secrets": 0}, OLD_DRIVER)
    assert modules.succeed(PLAN, overrides=TOOLKIT)["steps"] == []


@pytest.mark.slow
def test_a_release_in_secrets_stays_there_whatever_the_environment_says(cluster, modules, monkeypatch):
    working_nodes(cluster, 1)
    monkeypatch.setenv("HELM_DRIVER", "configmap")
    monkeypatch.setenv("HELM_KUBETOKEN", "of-another-cluster")
    modules.succeed(MODULE, overrides=TOOLKIT, **APPLY)
    assert cluster.release_values() == {**VALUES, **TOOLKIT}


def mark_as_rancher_fleet_does(cluster):
    marks = {"metadata": {"annotations": {"objectset.rio.cattle.io/id": "default-gpus"}}}
    cluster.api.patch("clusterpolicies", "cluster-policy", marks)


def mark_as_k3s_does(cluster):
    marks = {"metadata": {"labels": {"helmcharts.helm.cattle.io/configHash": "abc"}}}
    cluster.api.patch("secrets", "sh.helm.release.v1.gpu-operator.v1", marks, NAMESPACE)


def add_a_helm_chart(cluster):
    cluster.define("helm.cattle.io", "HelmChart")
    chart = {"apiVersion": "helm.cattle.io/v1", "kind": "HelmChart", "metadata": {"name": "gpu-operator"}}
    chart["spec"] = {"targetNamespace": NAMESPACE}
    wait_until(lambda: cluster.api.create("helmcharts", chart, "default", ignore=[404]), "the CRD")


@pytest.mark.parametrize(
    ("mark", "owner"), [(mark_as_rancher_fleet_does, "Rancher"), (mark_as_k3s_does, "k3s"), (add_a_helm_chart, "k3s")]
)
def test_a_release_that_another_tool_upgrades_is_left_to_it(cluster, modules, mark, owner):
    working_nodes(cluster, 1)
    mark(cluster)
    audit = cluster.sandbox.audit()
    assert owner in finding(modules.fail(MODULE, overrides=TOOLKIT, **APPLY), "change-to-commit")["message"]
    assert audit.writes() == []
    modules.succeed(MODULE, overrides=TOOLKIT, operator_owner="helm", **APPLY)
    assert cluster.release_revisions() == 2


def test_a_missing_helm_or_chart_is_named_and_nothing_is_reported_as_changed(cluster, modules, monkeypatch, tmp_path):
    working_nodes(cluster, 1)
    result = modules.fail(MODULE, overrides=TOOLKIT, apply=True)
    assert ("helm repo add" in result["msg"], result["changed"], result["changed_objects"]) == (True, False, [])
    monkeypatch.setenv("PATH", str(tmp_path))
    audit = cluster.sandbox.audit()
    assert "install Helm" in modules.fail(MODULE, overrides=TOOLKIT, **APPLY)["msg"]
    assert audit.writes() == []


def test_a_release_that_was_edited_by_hand_is_named(cluster, modules):
    working_nodes(cluster, 1)
    cluster.api.patch("secrets", "sh.helm.release.v1.gpu-operator.v1", {"data": {"release": "b29wcw=="}}, NAMESPACE)
    assert "sh.helm.release.v1.gpu-operator.v1" in modules.fail(PLAN, overrides=TOOLKIT)["msg"]


@pytest.mark.slow
def test_the_files_of_helm_folder_serve_a_helm_task_of_ones_own(cluster, playbooks):
    working_nodes(cluster, 1)
    work_out = {"overrides": TOOLKIT, "helm_folder": str(playbooks.folder), "chart_ref": str(CHART)}
    handed = ("kubeconfig", "release_name", "release_namespace", "chart_ref")
    upgrade = {name: f"{{{{ r.helm.{name} }}}}" for name in handed} | {"values_files": ["{{ r.helm.values_file }}"]}
    tasks = [
        {"gpuops.fleet.gpu_operator_values": work_out, "register": "r"},
        {"kubernetes.core.helm": upgrade, "environment": "{{ r.helm.environment }}"},
    ]
    playbooks.play(None, tasks=tasks)
    assert cluster.release_values() == {**VALUES, **TOOLKIT}
