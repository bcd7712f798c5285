"""Credentials that a program or a file supplies, that expire, and that must not be left on disk."""

import base64
import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from plugins.module_utils._common.errors import FleetError
from plugins.module_utils._kube.auth import credentials
from tests.integration import proxies
from tests.integration.logins import (
    Plugin,
    config_with,
    embedded_certificate,
    identity,
    kubectls_identity,
    log_in,
    same_as_kubectl,
    write,
)
from tests.sandbox.sandbox import ROOT

LOG_IN_AND_WAIT = """
import json, sys
from tests.integration.logins import user
print(user(json.loads(sys.stdin.readline())), flush=True)
sys.stdin.read()
"""


@pytest.fixture
def plane(sandbox):
    return sandbox.control_plane


@pytest.fixture
def plugin(plane, tmp_path):
    return Plugin(plane, tmp_path)


@pytest.fixture
def options(plane, plugin):
    return {"kubeconfig": config_with(plane, {"exec": plugin.entry})}


@pytest.fixture
def agreed(sandbox, plane, tmp_path, monkeypatch):
    def agreed(user):
        monkeypatch.setenv("KUBECONFIG", str(write(tmp_path / "config", config_with(plane, user))))
        return same_as_kubectl(sandbox, tmp_path)["username"]

    return agreed


def name(transport):
    return identity(transport)["username"]


def test_a_plugins_token_or_certificate_is_the_identity(plugin, agreed):
    plugin.issue_token("guest", seconds=3600)
    assert agreed({"exec": plugin.entry}) == "guest"
    plugin.issue_certificate("robot")
    assert agreed({"exec": plugin.entry}) == "robot"
    plugin.issue_token("ansible", seconds=60)
    assert agreed({"exec": plugin.entry, "as": "viewer"}) == "viewer"


def test_a_plugins_relative_command_starts_at_its_file_and_gets_its_variables(plugin, agreed, tmp_path):
    plugin.issue_token("guest", seconds=60)
    write(tmp_path / "bin/login", '#!/bin/sh\nexec "$PYTHON" "$@"\n').chmod(0o700)
    entry = {**plugin.entry, "command": "./bin/login", "env": [{"name": "PYTHON", "value": sys.executable}]}
    assert agreed({"exec": entry}) == "guest"


def test_a_plugin_is_told_of_the_cluster_if_it_asks(plane, plugin, agreed):
    plugin.issue_token("guest")
    agreed({"exec": {**plugin.entry, "provideClusterInfo": True}})
    ours, kubectls = (run["spec"]["cluster"] for run in plugin.runs()[:2])
    assert ours == {key: value for key, value in kubectls.items() if value}
    assert ours["server"] == plane.url


def test_a_plugin_is_not_run_beside_another_credential(plane, plugin, options, agreed):
    plugin.issue_token("ansible")
    assert agreed({"exec": plugin.entry, "token": plane.tokens["guest"]}) == "guest"
    assert agreed({"exec": plugin.entry, **embedded_certificate(plane, "robot")}) == "robot"
    assert name(log_in({**options, "api_key": plane.tokens["guest"]})) == "guest"
    assert plugin.runs() == []


def test_a_short_lived_token_is_used_until_it_expires(plugin, options, monkeypatch):
    monkeypatch.setattr(credentials, "LEAST_INTERVAL", 0)
    plugin.issue_token("guest", seconds=290)
    transport = log_in(options)
    assert {name(transport) for _ in range(10)} == {"guest"}
    assert len(plugin.runs()) == 1


def test_a_plugin_that_gives_expired_tokens_is_not_run_for_each_request(plugin, options, monkeypatch):
    monkeypatch.setattr(credentials, "LEAST_INTERVAL", 3600)
    plugin.issue_token("guest", seconds=0)
    transport = log_in(options)
    assert {name(transport) for _ in range(10)} == {"guest"}
    assert len(plugin.runs()) == 1


def test_an_expired_token_or_certificate_is_fetched_again(plugin, options, monkeypatch):
    monkeypatch.setattr(credentials, "LEAST_INTERVAL", 0)
    plugin.issue_certificate("first", seconds=0)
    transport = log_in(options)
    assert name(transport) == "first"
    plugin.issue_certificate("second", seconds=0)
    assert name(transport) == "second"
    plugin.issue_token("guest", seconds=3600)
    assert name(transport) == "guest"
    plugin.issue_token("ansible")
    assert name(transport) == "guest"


def test_requests_that_are_rejected_together_share_one_new_login(plugin, options, monkeypatch):
    monkeypatch.setattr(credentials, "LEAST_INTERVAL", 0)
    plugin.issue_token("guest", seconds=0)
    transport = log_in(options)
    assert name(transport) == "guest"
    plugin.issue(token="revoked")
    transport.session.as_kubeconfig("any")  # which fetches the revoked token
    plugin.issue_token("ansible")
    before = len(plugin.runs())
    with ThreadPoolExecutor(8) as threads:
        assert set(threads.map(name, [transport] * 8)) == {"ansible"}
    assert len(plugin.runs()) == before + 1


def test_a_token_file_is_read_again(plane, tmp_path, monkeypatch):
    monkeypatch.setattr(credentials, "LEAST_INTERVAL", 0)
    token = write(tmp_path / "token", plane.tokens["guest"])
    transport = log_in({"kubeconfig": config_with(plane, {"tokenFile": str(token)})})
    assert name(transport) == "guest"
    write(token, plane.tokens["ansible"])
    assert name(transport) == "ansible"


@pytest.mark.parametrize(("seconds", "handed_user"), [(3600, "guest"), (60, "ansible")])
def test_helm_gets_the_plugin_in_place_of_a_short_lived_token(sandbox, plugin, options, tmp_path, seconds, handed_user):
    plugin.issue_token("guest", seconds)
    handed = write(tmp_path / "handed", log_in(options).session.as_kubeconfig("handed"))
    plugin.issue_token("ansible")
    assert kubectls_identity(sandbox, f"--kubeconfig={handed}")["username"] == handed_user


def test_a_plugins_failure_is_named(plane, plugin, options):
    plugin.issue(clientCertificateData="only half")
    with pytest.raises(FleetError, match="neither a token, nor a certificate with its key"):
        log_in(options)
    plugin.entry.update(command="absent-login", installHint="Ask the platform team.")
    with pytest.raises(FleetError, match=r"plugin absent-login was not found.*Ask the platform team"):
        log_in(options)


@pytest.mark.parametrize("persist", [True, False])
def test_an_oidc_token_is_refreshed_and_saved_only_on_request(plane, tmp_path, monkeypatch, persist):
    class Issuer(proxies.Quiet):
        def answer(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            tokens = {"access_token": "unused", "id_token": plane.tokens["guest"], "refresh_token": "second"}
            body = json.dumps({"token_endpoint": f"{issuer}/token", **tokens}).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST = answer

    monkeypatch.setenv("OAUTHLIB_INSECURE_TRANSPORT", "1")  # the issuer speaks plain HTTP
    expired = "e30." + base64.urlsafe_b64encode(b'{"exp": 1}').decode().rstrip("=") + ".e30"
    with proxies.serving(Issuer) as issuer:
        client = {"idp-issuer-url": issuer, "client-id": "a", "client-secret": "b"}
        provider = {"name": "oidc", "config": {**client, "id-token": expired, "refresh-token": "first"}}
        path = write(tmp_path / "config", config_with(plane, {"auth-provider": provider}))
        assert name(log_in({"kubeconfig": str(path), "persist_config": persist})) == "guest"
    provider["config"] |= {"id-token": plane.tokens["guest"], "refresh-token": "second"} if persist else {}
    assert yaml.safe_load(path.read_text()) == config_with(plane, {"auth-provider": provider})


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL], ids=lambda stop: stop.name)
@pytest.mark.parametrize("source", ["mapping", "file", "plugin"])
def test_no_key_is_left_on_disk_after_a_stop(plane, plugin, tmp_path, source, stop):
    plugin.issue_certificate("robot")
    config = config_with(plane, {"exec": plugin.entry} if source == "plugin" else embedded_certificate(plane, "robot"))
    options = {"kubeconfig": str(write(tmp_path / "config", config)) if source == "file" else config}
    (temporary := tmp_path / "temporary").mkdir()
    environment = {**os.environ, "TMPDIR": str(temporary), "HOME": str(temporary)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", LOG_IN_AND_WAIT], cwd=ROOT, env=environment, **pipes) as process:
        print(json.dumps(options), file=process.stdin, flush=True)
        assert process.stdout.readline() == "robot\n"
        process.send_signal(stop)
        assert process.wait() == -stop
    assert list(temporary.iterdir()) == []
