"""Requests, watches, exec and Helm all take the same route to the API server, with the same identity."""

import sys

import pytest

from plugins.module_utils._common.errors import FleetError
from plugins.module_utils._kube.api.client import EVERYTHING, Client
from plugins.module_utils._kube.api.remote_command import run_command
from plugins.module_utils._kube.api.resources import NODES, PODS
from plugins.module_utils._kube.auth import credentials
from tests.integration import proxies
from tests.integration.logins import Plugin, config_with, embedded_certificate, log_in, same_as_kubectl, user, write
from tests.integration.scenes import bare_pod
from tests.sandbox.waiting import wait_until

NOT_FOUND = 127  # the simulated container's answer to any command
BEHIND_THE_PROXY = {"server": "https://api.invalid", "tls_server_name": "127.0.0.1"}


@pytest.fixture
def plane(sandbox):
    return sandbox.control_plane


@pytest.fixture
def pod(cluster):
    cluster.add_node("cpu")
    bare_pod(cluster, "job", "cpu")
    wait_until(lambda: cluster.api.get("pods", "job", "default")["status"]["phase"] == "Running", "the pod to run")
    return Client(log_in({})).get(PODS, "job", "default")


@pytest.fixture
def use(monkeypatch, tmp_path):
    return lambda config: monkeypatch.setenv("KUBECONFIG", str(write(tmp_path / "config", config)))


def exit_code(transport, pod):
    return run_command(Client(transport), pod, "main", ["true"], 120).exit_code


def test_a_watch_exec_and_helm_have_the_rights_of_the_impersonated_user(sandbox, plane, pod, use, tmp_path):
    def acting_in(*groups):
        acting = {"as": "josé", "as-uid": "7", "as-groups": groups, "as-user-extra": {"a/b": ["c", "d"]}}
        login = {**embedded_certificate(plane, "robot", "system:masters"), **acting}
        use(config_with(plane, login, server=f"https://localhost:{plane.port}", tls_server_name="127.0.0.1"))
        assert same_as_kubectl(sandbox, tmp_path)["username"] == "josé"
        return Client(log_in({})), sandbox.run("helm", "list", f"--kubeconfig={tmp_path}/handed/config")

    client, helm = acting_in("red", "system:masters")
    _, version = client.list_with_version(NODES, EVERYTHING)
    sandbox.api.patch("nodes", "cpu", {"metadata": {"labels": {"a": "b"}}})
    assert next(client.watch(NODES, EVERYTHING, version, 120))[0] in ("MODIFIED", "BOOKMARK")
    assert exit_code(client.transport, pod) == NOT_FOUND
    assert helm.returncode == 0, helm.stderr

    client, helm = acting_in("red")
    with pytest.raises(FleetError, match='User "josé" cannot watch'):
        next(client.watch(NODES, EVERYTHING, version, 120))
    with pytest.raises(FleetError, match=r'User "josé" cannot \w+ resource "pods/exec"'):
        exit_code(client.transport, pod)
    assert 'User "josé" cannot list' in helm.stderr


def test_exec_logs_in_again_after_a_401(plane, pod, tmp_path, monkeypatch):
    monkeypatch.setattr(credentials, "LEAST_INTERVAL", 3600)
    plugin = Plugin(plane, tmp_path)
    plugin.issue(token="revoked")
    transport = log_in({"kubeconfig": config_with(plane, {"exec": plugin.entry})})
    plugin.issue_token("ansible")
    assert exit_code(transport, pod) == NOT_FOUND


def test_proxy_url_beats_the_environment_and_carries_its_login(sandbox, plane, pod, use, tmp_path, monkeypatch):
    chosen, other = [], []
    with proxies.tunnel(plane.port, chosen) as proxy, proxies.tunnel(plane.port, other) as other_proxy:
        monkeypatch.setenv("HTTPS_PROXY", other_proxy)
        monkeypatch.setenv("NO_PROXY", "*")
        use(config_with(plane, proxy_url=proxy.replace("//", "//me:p%40ss@")))
        assert same_as_kubectl(sandbox, tmp_path)["username"] == "ansible"
        before = len(chosen)
        assert exit_code(log_in({}), pod) == NOT_FOUND
    assert len(chosen) > before >= 3  # the collection, and kubectl with each kubeconfig
    assert {headers["Proxy-Authorization"] for headers in chosen} == {"Basic bWU6cEBzcw=="}
    assert other == []


def test_the_environments_proxy_serves_where_the_kubeconfig_names_none(sandbox, plane, pod, use, tmp_path, monkeypatch):
    with proxies.tunnel(plane.port, []) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy.removeprefix("http://"))
        use(config_with(plane, **BEHIND_THE_PROXY))
        assert same_as_kubectl(sandbox, tmp_path)["username"] == "ansible"
        assert exit_code(log_in({}), pod) == NOT_FOUND


def test_the_environments_proxy_is_not_used_for_loopback(sandbox, plane, pod, tmp_path, monkeypatch):
    seen = []
    with proxies.tunnel(plane.port, seen) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy)
        assert same_as_kubectl(sandbox, tmp_path)["username"] == "ansible"
        assert exit_code(log_in({}), pod) == NOT_FOUND
    assert seen == []


def test_an_https_proxy_carries_requests_and_exec_is_refused(sandbox, plane, pod, use, tmp_path):
    seen = []
    with proxies.tunnel(plane.port, seen, certificate=plane.authority.issue("proxy")) as proxy:
        use(config_with(plane, proxy_url=proxy.replace("//", "//me:hunter2@")))
        assert same_as_kubectl(sandbox, tmp_path)["username"] == "ansible"
        assert len(seen) >= 3
        transport = log_in({})
        for attempt in (transport.session.require_websockets, lambda: exit_code(transport, pod)):
            with pytest.raises(FleetError, match=r"through the https:// proxy at 127\.0\.0\.1:\d+; set proxy"):
                attempt()


def test_a_socks_proxy_without_its_library_is_refused(plane, monkeypatch):
    monkeypatch.setitem(sys.modules, "socks", None)
    monkeypatch.delitem(sys.modules, "urllib3.contrib.socks", raising=False)
    with pytest.raises(FleetError, match="pip install PySocks"):
        user({"kubeconfig": config_with(plane, proxy_url=f"socks5://127.0.0.1:{plane.port}")})
