"""The example CronJob. The API server makes its pod, and bubblewrap runs that pod's container as a kubelet would."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from shutil import copytree

import pytest
import yaml

from tests.integration.scenes import account, await_phase, bare_gpu_pod, leftovers, outdated_nodes, working_nodes
from tests.release.installation import Installation, python_of
from tests.sandbox.sandbox import ROOT
from tests.sandbox.waiting import wait_until

EXAMPLE, NAMESPACE = ROOT / "examples/cronjob", "gpuops-fleet"


def kubectl(cluster, *arguments):
    done = cluster.sandbox.run("kubectl", "--namespace", NAMESPACE, "--warnings-as-errors", *arguments)
    assert done.returncode == 0, done.stdout + done.stderr


def scheduled_pod(cluster, modules, folder):
    """Apply the manifests under the level `restricted`, and start a job as the schedule would."""
    cluster.add_node("plain", cpus=1)  # by its size, the scheduler's last choice
    account(cluster, modules, "rollouts")
    levels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
    cluster.api.patch("namespaces", NAMESPACE, {"metadata": {"labels": levels}})
    kubectl(cluster, "apply", "--kustomize", folder)
    kubectl(cluster, "create", "job", "now", "--from=cronjob/gpu-fleet-converge")
    query = {"labelSelector": "job-name=now", "fieldSelector": "spec.nodeName!="}
    return wait_until(lambda: cluster.api.list("pods", NAMESPACE, **query), "the job's pod")[0]


def files_of(cluster, pod, volume):
    if "configMap" in volume:
        return cluster.api.get("configmaps", volume["configMap"]["name"], NAMESPACE)["data"]
    if "emptyDir" in volume:
        return {}
    bound = {"boundObjectRef": {"kind": "Pod", "apiVersion": "v1", "name": pod["metadata"]["name"]}}
    issued = cluster.api.create(
        f"serviceaccounts/{pod['spec']['serviceAccountName']}/token", {"spec": bound}, NAMESPACE
    )
    return {
        "token": issued["status"]["token"],
        "ca.crt": cluster.sandbox.control_plane.authority.certificate.read_text(),
    }


@pytest.fixture
def start(cluster, tarball, tmp_path):
    """Starts a pod's container: as process 1, as its user, with a read-only root and only its own environment.

    In place of the image there are the newest ansible-core, the installed collection and the system's libraries.
    """
    sandbox, installation = cluster.sandbox, Installation(cluster.sandbox, tmp_path)
    installation.install(tarball)
    python, programs = python_of(sandbox, "newest").resolve(), tmp_path / "programs"
    programs.mkdir()
    (programs / "ansible-playbook").write_text('#!/bin/sh\nexec /opt/python/bin/python -m ansible playbook "$@"\n')
    (programs / "ansible-playbook").chmod(0o755)
    image = {path: path for path in ("/usr", "/bin", "/lib", "/lib64")} | {
        "/opt/python": python.parents[1],
        "/opt/programs": programs,
        "/opt/collections": installation.collections.parent,
    }
    given = {
        "PATH": "/opt/programs:/opt/python/bin:/usr/bin:/bin",
        "ANSIBLE_COLLECTIONS_PATH": "/opt/collections",
        "KUBERNETES_SERVICE_HOST": "127.0.0.1",
        "KUBERNETES_SERVICE_PORT": str(sandbox.control_plane.port),
    }

    @contextlib.contextmanager
    def started(pod):
        [container], user = pod["spec"]["containers"], pod["spec"]["securityContext"]
        volumes = {volume["name"]: volume for volume in pod["spec"]["volumes"]}
        command = [Path(sys.prefix, "release/events/bin/bwrap"), "--unshare-user", "--unshare-pid", "--as-pid-1"]
        command += ["--die-with-parent", "--uid", user["runAsUser"], "--gid", user["runAsGroup"], "--cap-drop", "ALL"]
        command += ["--dev", "/dev", "--proc", "/proc"]
        for target, source in image.items():
            command += ["--ro-bind-try", source, target]
        for mount in container["volumeMounts"]:
            (folder := tmp_path / mount["name"]).mkdir()
            for name, text in files_of(cluster, pod, volumes[mount["name"]]).items():
                (folder / name).write_text(text)
            command += ["--ro-bind" if mount.get("readOnly") else "--bind", folder, mount["mountPath"]]
        log, info = tmp_path / "log", tmp_path / "info"
        with log.open("w") as output, info.open("w") as told:
            command += ["--remount-ro", "/", "--chdir", container["workingDir"], "--info-fd", told.fileno()]
            with subprocess.Popen(
                [*map(str, command), *container["command"], *container["args"]],
                env=given | {each["name"]: each["value"] for each in container["env"]},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[told.fileno()],
            ) as process:
                process.log = log.read_text
                process.stop = lambda: os.kill(json.loads(info.read_text())["child-pid"], signal.SIGTERM)
                try:
                    yield process
                finally:
                    process.kill()
                    print(process.log())

    return started


def test_the_manifests_are_accepted_and_the_container_converges_as_its_account(cluster, modules, start):
    working_nodes(cluster, 1)
    pod = scheduled_pod(cluster, modules, EXAMPLE)
    assert pod["spec"]["nodeName"] == "plain"
    with start(pod) as container:
        assert (container.wait(), "WARNING" in container.log()) == (0, False)
    assert cluster.taints("gpu-1") == ["nvidia.com/gpu=true:NoSchedule"]


def test_the_container_outlives_sigterm_until_its_node_is_given_back(cluster, modules, start, tmp_path):
    outdated_nodes(cluster, 1)
    bare_gpu_pod(cluster, "job", "gpu-1")
    edited = copytree(EXAMPLE, tmp_path / "edited")
    fleet = {"gpu_fleet_allow_driver_restart": True, "gpu_fleet_drain": {"busy": "wait"}}
    (edited / "fleet.yml").write_text(yaml.safe_dump(fleet))
    with start(scheduled_pod(cluster, modules, edited)) as container:
        await_phase(cluster, "gpu-1", "draining")
        assert cluster.cordoned() == {"gpu-1"}
        container.stop()
        assert container.wait() != 0
    assert (cluster.cordoned(), leftovers(cluster)) == (set(), [])
