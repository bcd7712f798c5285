"""Every way to log in, and every way for that to go wrong."""

import json
import socket
import sys
from datetime import UTC, datetime

import pytest

from plugins.module_utils._kube.api.client import Client
from plugins.module_utils._kube.api.resources import NODES
from tests.integration import proxies
from tests.integration.logins import Plugin, config_with, identity, log_in, user
from tests.sandbox.control_plane import free_ports
from tests.sandbox.pki import Authority


@pytest.fixture
def plane(sandbox):
    return sandbox.control_plane


@pytest.fixture
def server(plane):
    return {"host": plane.url, "ca_cert": str(plane.authority.certificate)}


def test_kubeconfig_as_a_path_a_mapping_or_the_default(plane):
    assert user({"kubeconfig": str(plane.write_kubeconfig("guest"))}) == "guest"
    assert user({"kubeconfig": plane.kubeconfig("guest")}) == "guest"
    assert user({}) == "ansible"


def test_context_picks_the_user(plane):
    config = plane.kubeconfig("ansible")
    config["users"] += plane.kubeconfig("guest")["users"]
    config["contexts"].append({"name": "other", "context": {"cluster": "local", "user": "guest"}})
    assert user({"kubeconfig": config, "context": "other"}) == "guest"
    assert user({"kubeconfig": config}, {"K8S_AUTH_CONTEXT": "other"}) == "guest"


def test_the_variables_of_an_awx_bearer_token_credential(plane):
    environ = {"K8S_AUTH_HOST": plane.url, "K8S_AUTH_API_KEY": plane.tokens["guest"]}
    assert user({}, environ | {"K8S_AUTH_VERIFY_SSL": "False"}) == "guest"
    verified = {"K8S_AUTH_VERIFY_SSL": "True", "K8S_AUTH_SSL_CA_CERT": str(plane.authority.certificate)}
    assert user({}, environ | verified) == "guest"


def test_a_token_beats_the_kubeconfigs_unless_the_kubeconfig_is_a_hosts_own(plane, sandbox):
    options, environ = {"kubeconfig": str(sandbox.kubeconfig)}, {"K8S_AUTH_API_KEY": plane.tokens["guest"]}
    assert user(options, environ) == "guest"
    assert user(options, environ, own_cluster=True) == "ansible"


def test_client_certificate(plane, server):
    certificate, key = plane.authority.issue("robot")
    assert user({**server, "client_cert": str(certificate), "client_key": str(key)}) == "robot"


def test_impersonation_with_several_groups():
    found = identity(log_in({"impersonate_user": "auditor"}, {"K8S_AUTH_IMPERSONATE_GROUPS": "red,blue"}))
    assert found["username"] == "auditor"
    assert {"red", "blue"} <= set(found["groups"])


def test_proxy_with_its_login_and_no_proxy(plane):
    seen = []
    with proxies.tunnel(plane.port, seen) as proxy:
        assert user({"proxy": proxy, "no_proxy": "127.0.0.1"}) == "ansible"
        assert not seen
        assert user({"proxy": proxy}, {"K8S_AUTH_PROXY_HEADERS_PROXY_BASIC_AUTH": "a:b"}) == "ansible"
    assert seen[0]["Proxy-Authorization"] == "Basic YTpi"


def test_a_credential_that_is_rejected_midway_is_fetched_again(plane, tmp_path):
    plugin = Plugin(plane, tmp_path)
    plugin.issue_token("guest")
    faults = [None, 401, None]
    with proxies.unreliable(plane, lambda method, path: faults.pop(0)) as proxy:
        transport = log_in({"kubeconfig": config_with(plane, {"exec": plugin.entry}), "host": proxy})
        assert identity(transport)["username"] == "guest"
        plugin.issue_token("ansible")
        assert identity(transport)["username"] == "ansible"


def test_the_login_can_be_handed_to_another_program(plane, server, sandbox, tmp_path):
    certificate, key = plane.authority.issue("robot", "system:masters")
    options = {**server, "client_cert": str(certificate), "client_key": str(key), "impersonate_user": "auditor"}
    (tmp_path / "config").write_text(json.dumps(log_in(options).session.as_kubeconfig("handed")))
    whoami = sandbox.run("kubectl", "--kubeconfig", tmp_path / "config", "auth", "whoami", "--output", "json")
    assert json.loads(whoami.stdout)["status"]["userInfo"]["username"] == "auditor"


def cause(modules, **options):
    message = modules.fail("gpu_fleet_info", **options)["msg"]
    assert "\n" not in message
    assert len(message) < 400
    return message


def test_a_refused_connection(modules):
    host = f"https://127.0.0.1:{free_ports(1)[0]}"
    assert f"The connection to {host} was refused" in cause(modules, host=host, api_key="token")


def test_a_silent_server(modules):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        host = f"https://127.0.0.1:{silent.getsockname()[1]}"
        assert "did not answer within 1 seconds" in cause(modules, host=host, api_key="token", request_timeout=1)


def test_a_server_that_drips_bytes_meets_the_deadline_too(modules):
    class Dripping(proxies.Quiet):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 100000\r\n\r\n")
            self.connection.settimeout(0.1)
            for _ in range(100):
                self.wfile.write(b" ")
                with pytest.raises(TimeoutError):
                    self.connection.recv(1)

    with proxies.serving(Dripping) as host:
        assert "did not answer" in cause(modules, host=host, api_key="token", request_timeout=1)


def test_a_bad_certificate(modules, plane, tmp_path):
    stranger = str(Authority(tmp_path).certificate)
    assert "is not trusted" in cause(modules, host=plane.url, api_key="token", ca_cert=stranger)


def test_a_401(modules, server):
    assert "rejected the credentials (401)" in cause(modules, **server, api_key="wrong")


def test_a_403_names_the_verb_and_the_resource(modules, plane):
    assert cause(modules, kubeconfig=plane.kubeconfig("guest")).startswith("Not allowed to list nodes (403")


def test_a_missing_library(modules, monkeypatch):
    monkeypatch.setitem(sys.modules, "kubernetes", None)
    assert "The Python library kubernetes is missing" in cause(modules)


def test_a_failing_credential_plugin(modules, plane, tmp_path):
    failing = {**Plugin(plane, tmp_path).entry, "args": ["-c", "raise SystemExit('please log in')"]}
    message = cause(modules, kubeconfig=config_with(plane, {"exec": failing}))
    assert "credential plugin failed" in message
    assert "please log in" in message


def test_kubeconfig_mistakes(modules, tmp_path, server):
    (tmp_path / "broken").write_text("users: [{token: hunter2hunter2")
    assert "There is no kubeconfig at" in cause(modules, kubeconfig=str(tmp_path / "absent"))
    assert "nowhere" in cause(modules, context="nowhere")
    assert "hunter2" not in cause(modules, kubeconfig=str(tmp_path / "broken"))
    assert "cannot be read" in cause(modules, host=server["host"], api_key="token", ca_cert=str(tmp_path / "absent"))


def test_cluster_id_guards_against_the_wrong_cluster(modules, sandbox):
    actual = sandbox.api.get("namespaces", "kube-system")["metadata"]["uid"]
    assert modules.succeed("gpu_fleet_info", cluster_id=actual)["cluster_id"] == actual
    assert f"has the id {actual}, not other" in cause(modules, cluster_id="other")


def test_the_clock_is_the_servers(monkeypatch):
    true_time = datetime.now(UTC).timestamp()
    monkeypatch.setattr("time.time", lambda: true_time - 7200)
    client = Client(log_in({}))
    client.list(NODES)
    assert client.now() > true_time - 2
