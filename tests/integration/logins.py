"""Logging in as the collection does and as kubectl does, and asking the API server who has arrived."""

import base64
import json
import os
import sys
from datetime import UTC, datetime, timedelta

from plugins.module_utils._kube.api.client import Client
from plugins.module_utils._kube.api.transport import Request, Transport
from plugins.module_utils._kube.auth.connection import Connection

REVIEW = Request(
    "create selfsubjectreviews",
    "POST",
    "/apis/authentication.k8s.io/v1/selfsubjectreviews",
    body={"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"},
)
PLUGIN = """
import json, os, pathlib, sys
folder = pathlib.Path(__file__).parent
with open(folder / "runs", "a") as runs:
    print(os.environ["KUBERNETES_EXEC_INFO"].strip(), file=runs)
status = json.loads((folder / "status").read_text())
print(json.dumps({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status}))
"""


def log_in(options, environ=None, **rules):
    return Transport(Connection.resolve(options, environ or {}, **rules))


def identity(transport):
    return json.loads(transport.send(REVIEW))["status"]["userInfo"]


def user(options, environ=None, **rules):
    return identity(log_in(options, environ, **rules))["username"]


def kubectl(sandbox, *arguments):
    """Runs with this process's kubeconfig, home and proxies, which are what the collection sees."""
    shared = {name: value for name, value in os.environ.items() if name.startswith("KUBE") or name.endswith("_PROXY")}
    return sandbox.run("kubectl", *arguments, env={"KUBECONFIG": "", "HOME": os.environ["HOME"], **shared})


def kubectls_identity(sandbox, *flags):
    done = kubectl(sandbox, "auth", "whoami", "--output=json", *flags)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["status"]["userInfo"]


def same_as_kubectl(sandbox, folder):
    """The identity, once kubectl, the collection and the kubeconfig for Helm agree on it and on the server."""
    transport = log_in({})
    ours, handed = identity(transport), write(folder / "handed/config", transport.session.as_kubeconfig("handed"))
    assert ours == kubectls_identity(sandbox) == kubectls_identity(sandbox, f"--kubeconfig={handed}")
    server = kubectl(sandbox, "config", "view", "--minify", "--output=jsonpath={.clusters[0].cluster.server}")
    assert transport.session.host == server.stdout
    return ours


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def config_with(plane, user=None, **cluster):
    """The sandbox's kubeconfig, with another user entry or further fields for the cluster."""
    config = plane.kubeconfig("ansible")
    config["users"][0]["user"] = config["users"][0]["user"] if user is None else user
    config["clusters"][0]["cluster"].update({name.replace("_", "-"): value for name, value in cluster.items()})
    return config


def embedded_certificate(plane, name, group="sandbox"):
    certificate, key = (base64.b64encode(path.read_bytes()).decode() for path in plane.authority.issue(name, group))
    return {"client-certificate-data": certificate, "client-key-data": key}


class Plugin:
    """An exec plugin that answers with what the test last issued, and notes each of its runs."""

    def __init__(self, plane, folder):
        self._plane, self.path = plane, write(folder / "plugin.py", PLUGIN)
        self.entry = {
            "apiVersion": "client.authentication.k8s.io/v1",
            "interactiveMode": "Never",
            "command": sys.executable,
            "args": [str(self.path)],
        }

    def issue(self, seconds=None, **status):
        if seconds is not None:
            expiry = datetime.now(UTC) + timedelta(seconds=seconds)
            status["expirationTimestamp"] = expiry.strftime("%Y-%m-%dT%H:%M:%SZ")
        write(self.path.with_name("status"), status)

    def issue_token(self, name, seconds=None):
        self.issue(seconds, token=self._plane.tokens[name])

    def issue_certificate(self, name, seconds=None):
        certificate, key = self._plane.authority.issue(name)
        self.issue(seconds, clientCertificateData=certificate.read_text(), clientKeyData=key.read_text())

    def runs(self):
        path = self.path.with_name("runs")
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def connect(retry=None, **options):
    return Client(Transport(Connection(**options), retry=retry))
