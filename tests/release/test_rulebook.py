"""The rulebook of the installed collection, in the real ansible-rulebook."""

import json
import socket
import subprocess

import pytest
import urllib3

from tests.integration.scenes import VALUES, leftovers
from tests.release.installation import Installation, python_of
from tests.sandbox.control_plane import free_ports
from tests.sandbox.waiting import wait_until

TOKEN = "only-for-this-test"


class Listener:
    def __init__(self, process, port, log):
        self._process, self._port, self._log = process, port, log

    @property
    def output(self):
        text = self._log.read_text()
        assert self._process.poll() is None, text
        return text

    def is_listening(self):
        with socket.socket() as probe:
            return self.output is not None and probe.connect_ex(("127.0.0.1", self._port)) == 0

    def notify(self, *alerts, token=TOKEN):
        body = {"version": "4", "status": "firing", "receiver": "gpu-repair", "alerts": alerts}
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        url = f"http://127.0.0.1:{self._port}/alerts"
        return urllib3.request("POST", url, json=body, headers=headers, timeout=120).status


@pytest.fixture
def listener(cluster, tarball, tmp_path):
    """The sandbox is the host `paris`. Its group also has `oslo`, which no alert names."""
    sandbox, installation = cluster.sandbox, Installation(cluster.sandbox, tmp_path)
    installation.install(tarball)
    hosts = {"paris": None, "oslo": {"gpu_fleet_kubeconfig": str(tmp_path / "no-such-kubeconfig")}}
    [port], python, log = free_ports(1), python_of(sandbox, "events"), tmp_path / "log"
    (tmp_path / "clusters.json").write_text(json.dumps({"europe": {"hosts": hosts}}))
    (tmp_path / "alerts.json").write_text(json.dumps({"alerts_port": port, "alerts_token": TOKEN}))
    (launchers := tmp_path / "bin").mkdir()  # the clone's path may have a space, which a shebang cannot
    for program in ("ansible-galaxy", "ansible-playbook"):
        (launchers / program).write_text(f'#!/bin/sh\nexec {" ".join(sandbox.command(program))} "$@"\n')
        (launchers / program).chmod(0o755)
    environment = sandbox.environment | {
        "PATH": f"{launchers}:{sandbox.environment['PATH']}",
        "ANSIBLE_COLLECTIONS_PATH": str(installation.collections.parent),
        "JAVA_HOME": str(python.parents[1] / "lib/jvm"),
        "PYTHONUNBUFFERED": "1",
    }
    command = [python, "-m", "ansible_rulebook", "--rulebook", "gpuops.fleet.repair_on_alert"]
    command += ["--inventory", "clusters.json", "--vars", "alerts.json"]
    with (
        log.open("w") as output,
        subprocess.Popen(
            command, env=environment, cwd=tmp_path, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        ) as process,
    ):
        try:
            started = Listener(process, port, log)
            wait_until(started.is_listening, "the rulebook to listen")
            yield started
        finally:
            process.kill()
            print(log.read_text())


def alert(node, status="firing", **labels):
    labels = {"alertname": "GpuFleetGpuFault", "cluster": "paris", "node": node, **labels}
    return {"status": status, "labels": {name: value for name, value in labels.items() if value is not None}}


def test_an_alert_repairs_its_own_node_once_and_nothing_else(cluster, listener, tmp_path):
    names = ["gpu-1", "1e3", "bystander"]  # a template would make a number of the second
    for name in names:
        cluster.add_node(name, "L4")
    cluster.install_operator(VALUES)
    for name in names:
        cluster.break_gpu(name, xid=119, cured_by="reset")
    template = f"{{{{ lookup('pipe', 'touch {tmp_path}/templated') }}}}"

    assert [listener.notify(alert("bystander"), token=token) for token in (None, "wrong")] == [401, 401]
    for text in (template, "gpu-1,bystander", "*", "", None, ["bystander"]):
        assert listener.notify(alert(text), alert("bystander", cluster=text)) == 200
    listener.notify(alert("bystander", "resolved"), alert("bystander", alertname="Other"))
    decorated = alert("gpu-1", summary=template) | {"annotations": {"text": template}, "meta": {"hosts": "oslo"}}
    listener.notify(decorated, alert("1e3"))
    listener.notify(alert("gpu-1"))
    listener.notify(alert("bystander", cluster="europe"))

    # Playbooks run one after another, so this refusal comes after all else.
    wait_until(lambda: "label cluster is europe" in listener.output, "the last alert's refusal", timeout=400)
    assert [cluster.resets(name) for name in names] == [1, 1, 0]
    assert (cluster.cordoned(), leftovers(cluster)) == (set(), [])
    assert listener.output.count("TASK [Choose the host of exactly that name]") == 2
    assert "no-such-kubeconfig" not in listener.output
    assert not (tmp_path / "templated").exists()
