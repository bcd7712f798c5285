"""etcd, the API server, the controller manager and the scheduler, as child processes on loopback."""

import base64
import contextlib
import ctypes
import json
import secrets
import signal
import socket
import subprocess
import sys
from pathlib import Path

import urllib3

from . import audit
from .api import Api
from .pki import Authority
from .store import Store
from .waiting import wait_until

PROGRAMS = Path(sys.prefix) / "bin"
PR_SET_PDEATHSIG = 1
DEVICE_TAINTS = "DRADeviceTaints"
LIBC = ctypes.CDLL(None)
# `sandbox` is the simulator and the tests, `ansible` is the collection, and `guest` has no rights.
GROUP_OF_USER = {"sandbox": "system:masters", "ansible": "system:masters", "guest": "guests"}


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


class ControlPlane:
    def __init__(self, folder, pod_network, one_thread=False):
        self._folder = folder
        # Memory is cheaper than the collector's time. On busy cores, Go's idle threads only spin.
        self._go_settings = {"GOGC": "300"} | ({"GOMAXPROCS": "1"} if one_thread else {})
        # Go sends what is not for loopback to these, so the API server's requests to pods stay on this machine.
        self._go_settings |= dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), pod_network)
        self._processes = {}
        # With the first, exec reaches the simulated kubelet as a WebSocket instead of SPDY.
        self._feature_gates = {
            "TranslateStreamCloseWebsocketRequests": "false",
            "MutatingAdmissionPolicy": "true",
            DEVICE_TAINTS: "true",
        }
        self._etcd_port, self._peer_port, self.port = free_ports(3)
        self.url = f"https://127.0.0.1:{self.port}"
        self.store = Store(f"http://127.0.0.1:{self._etcd_port}")
        self.authority = Authority(folder / "pki")
        self.tokens = {user: secrets.token_hex(16) for user in GROUP_OF_USER}
        self.audit_log = folder / "audit.log"
        self.api = Api(self.url, self.authority.certificate, self.tokens["sandbox"])
        self._serving = self.authority.issue("kube-apiserver")
        _, self._signing_key = self.authority.issue("service-accounts")

    def kubeconfig(self, user):
        authority = base64.b64encode(self.authority.certificate.read_bytes()).decode()
        return {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "local", "cluster": {"server": self.url, "certificate-authority-data": authority}}],
            "users": [{"name": user, "user": {"token": self.tokens[user]}}],
            "contexts": [{"name": "local", "context": {"cluster": "local", "user": user}}],
            "current-context": "local",
        }

    def write_kubeconfig(self, user):
        return self._write(f"{user}.kubeconfig", json.dumps(self.kubeconfig(user)))

    def start(self):
        self._start_etcd()
        self._start_api_server()
        common = {
            "kubeconfig": self.write_kubeconfig("sandbox"),
            "leader-elect": "false",
            "secure-port": 0,
            "kube-api-qps": 500,
            "kube-api-burst": 500,
            "feature-gates": f"{DEVICE_TAINTS}=true",
        }
        # Simulated kubelets send no heartbeats, so the node lifecycle controller would mark them dead.
        manager = {"controllers": "*,-node-lifecycle-controller", "service-account-private-key-file": self._signing_key}
        self._spawn("kube-controller-manager", common | manager)
        self._spawn("kube-scheduler", common)
        self._await(lambda: self.api.get("serviceaccounts", "default", "default"), "the controller manager")

    def stop(self):
        while self._processes:
            self._end(next(reversed(self._processes)))

    def restart_api_server(self):
        self._end("kube-apiserver")
        self._start_api_server()

    @contextlib.contextmanager
    def without_feature(self, gate):
        """Restart the API server with that gate off, and again afterwards. The APIs that it serves stay the same."""
        usual = self._feature_gates
        self._feature_gates = usual | {gate: "false"}
        try:
            self.restart_api_server()
            yield
        finally:
            self._feature_gates = usual
            self.restart_api_server()

    def stop_controllers(self):
        self._end("kube-scheduler")
        self._end("kube-controller-manager")

    def _start_etcd(self):
        client, peer = f"http://127.0.0.1:{self._etcd_port}", f"http://127.0.0.1:{self._peer_port}"
        flags = {
            "data-dir": self._folder / "etcd",
            "unsafe-no-fsync": "true",
            "listen-client-urls": client,
            "advertise-client-urls": client,
            "listen-peer-urls": peer,
            "initial-advertise-peer-urls": peer,
            "initial-cluster": f"default={peer}",
        }
        self._spawn("etcd", flags)

    def _start_api_server(self):
        users = "".join(f"{self.tokens[user]},{user},{user},{group}\n" for user, group in GROUP_OF_USER.items())
        flags = {
            "etcd-servers": f"http://127.0.0.1:{self._etcd_port}",
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "secure-port": self.port,
            "tls-cert-file": self._serving[0],
            "tls-private-key-file": self._serving[1],
            "client-ca-file": self.authority.certificate,
            "token-auth-file": self._write("tokens.csv", users),
            "allow-privileged": "true",
            "authorization-mode": "Node,RBAC",
            "enable-admission-plugins": "NodeRestriction",
            "runtime-config": "admissionregistration.k8s.io/v1beta1=true,"
            + ",".join(f"resource.k8s.io/{version}=true" for version in ("v1alpha3", "v1beta1", "v1beta2")),
            "service-account-issuer": self.url,
            "service-account-key-file": self._signing_key,
            "service-account-signing-key-file": self._signing_key,
            "service-cluster-ip-range": "192.0.2.0/24",
            "endpoint-reconciler-type": "none",
            "kubelet-preferred-address-types": "InternalIP",
            "feature-gates": ",".join(f"{name}={value}" for name, value in self._feature_gates.items()),
            "audit-policy-file": self._write("audit-policy.json", json.dumps(audit.POLICY)),
            "audit-log-path": self.audit_log,
            "audit-log-maxsize": 10000,
        }
        self._spawn("kube-apiserver", flags)
        self._await(lambda: self.api.open("GET", "/readyz").data == b"ok", "the API server")

    def _write(self, name, text):
        path = self._folder / name
        path.write_text(text)
        return path

    def _spawn(self, program, flags):
        with (self._folder / f"{program}.log").open("ab") as log:
            self._processes[program] = subprocess.Popen(
                [PROGRAMS / program, *(f"--{name}={value}" for name, value in flags.items())],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=self._go_settings,
                start_new_session=True,
                # Even a SIGKILL of the tests must leave nothing running.
                preexec_fn=lambda: LIBC.prctl(PR_SET_PDEATHSIG, signal.SIGKILL),
            )

    def _end(self, program):
        process = self._processes.pop(program)
        process.kill()  # a graceful stop waits a minute for open watches, and the data is thrown away
        process.wait()

    def _await(self, ready, what):
        def check():
            for program, process in self._processes.items():
                if process.poll() is not None:
                    log = (self._folder / f"{program}.log").read_text()
                    raise RuntimeError(f"{program} exited with {process.returncode}:\n{log[-2000:]}")
            with contextlib.suppress(urllib3.exceptions.HTTPError):
                return ready()

        wait_until(check, what)
