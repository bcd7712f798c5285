"""Small clusters that several test files start from."""

import itertools
import json
import shlex
import threading

import pytest

from plugins.module_utils._common.errors import FleetError
from tests.sandbox.cluster import NAMESPACE, POOL, VALUES
from tests.sandbox.waiting import wait_until

NEW_DRIVER = "580.126.20"
RECORD = "gpuops.fleet/rollout"
DRIVER_OWNER = "nvidia.com/gpu-operator.driver.owner"
ROLL = {"allow_driver_restart": True}


def slow(*values):
    """A case of a parametrized test that only `make test-release` runs."""
    return pytest.param(*values, marks=pytest.mark.slow)


def working_nodes(cluster, count, model="L4", **values):
    names = [f"gpu-{number}" for number in range(1, count + 1)]
    for name in names:
        cluster.add_node(name, model)
    cluster.install_operator({**VALUES, **values})
    return names


def outdated_nodes(cluster, count, version=NEW_DRIVER):
    names = working_nodes(cluster, count)
    cluster.change_policy({"driver": {"version": version}})
    return names


def on(node):
    return {"kubernetes.io/hostname": node}


def record(cluster, name):
    text = cluster.node(name)["metadata"].get("annotations", {}).get(RECORD)
    return json.loads(text) if text else None


def phases(cluster):
    """The phase of each node that has a record."""
    names = [node["metadata"]["name"] for node in cluster.api.list("nodes")]
    return {name: found["phase"] for name in names if (found := record(cluster, name))}


def leftovers(cluster):
    """Whatever a finished run should not leave behind."""
    records = [
        node["metadata"]["name"] for node in cluster.api.list("nodes") if record(cluster, node["metadata"]["name"])
    ]
    return records + [lease["metadata"]["name"] for lease in cluster.api.list("leases", "gpuops-fleet")]


def expire_leases(cluster, namespace="gpuops-fleet"):
    for lease in cluster.api.list("leases", namespace):
        long_ago = {"spec": {"renewTime": "2020-01-01T00:00:00.000000Z"}}
        cluster.api.patch("leases", lease["metadata"]["name"], long_ago, namespace, ignore=[404])


def uids(pods):
    return {pod["metadata"]["uid"] for pod in pods}


def bare_pod(cluster, name, node, gpus=0, meta=None, **spec):
    container = {"name": "main", "image": "work:1", "resources": {"limits": {"nvidia.com/gpu": gpus} if gpus else {}}}
    pod = {
        "metadata": {"name": name, "labels": {"app": name}, **(meta or {})},
        "spec": {"nodeName": node, "containers": [container], **spec},
    }
    cluster.api.create("pods", pod, "default")
    return wait_until(lambda: cluster.workload_pods(name), name)


def bare_gpu_pod(cluster, name, node, **spec):
    return bare_pod(cluster, name, node, gpus=1, **spec)


def pod_names(cluster, node):
    return {pod["metadata"]["labels"]["app"] for pod in cluster.pods(node, "default")}


def await_phase(cluster, name, phase):
    wait_until(lambda: (record(cluster, name) or {}).get("phase") == phase, f"{name} to be {phase}")


def drivers(cluster, names):
    return [cluster.driver(name) for name in names]


def events(cluster, name):
    """The reasons of our Events on a node, oldest first."""
    found = cluster.api.list("events", "default", fieldSelector=f"involvedObject.name={name},source=gpuops.fleet")
    return [event["reason"] for event in found]


def dying_after(writes=0, sending=None):
    """After that many writes, or the one that holds this text, the client is dead, like a killed process's."""

    def wrap(client):
        send, now, count, dead = client.transport.send, client.now, itertools.count(1), threading.Event()

        def dying_now():
            if dead.is_set():
                raise FleetError("killed")
            return now()

        def dying_send(request):
            dying_now()
            is_write = request.method != "GET" and "accessreviews" not in request.path
            if is_write and (next(count) == writes or (sending and sending in str(request.body))):
                dead.set()
            return send(request)

        client.transport.send, client.now = dying_send, dying_now
        return client

    return wrap


def age_plugin(cluster, node):
    """As if the device plugin had been Ready for a long time, so that what it offers is all that it will."""
    name = cluster.operand(node, "nvidia-device-plugin-daemonset")["metadata"]["name"]
    status = {"status": {"conditions": [{"type": "Ready", "lastTransitionTime": "2020-01-01T00:00:00Z"}]}}
    cluster.api.patch("pods", f"{name}/status", status, NAMESPACE, kind="strategic-merge")


def account(cluster, modules, tier, **options):
    """The login of a new ServiceAccount of that tier, once the server's RBAC cache has caught up with it."""
    name = modules.succeed("gpu_fleet_access", tier=tier, **options)["service_account"]["name"]
    subject = {"user": f"system:serviceaccount:gpuops-fleet:{name}"}
    for role in (*cluster.api.list("clusterroles", fieldSelector=f"metadata.name={name}"), *cluster.api.list("roles")):
        if role["metadata"]["name"] == name:
            wait_until(lambda role=role: _is_in_force(cluster, subject, role), f"the role {name}")
    token = cluster.api.create(f"serviceaccounts/{name}/token", {"spec": {}}, "gpuops-fleet")["status"]["token"]
    plane = cluster.sandbox.control_plane
    return {"host": plane.url, "api_key": token, "ca_cert": str(plane.authority.certificate)}


def _is_in_force(cluster, subject, role):
    rule = role["rules"][-1]
    resource, _, subresource = rule["resources"][0].partition("/")
    attributes = {
        "namespace": role["metadata"].get("namespace", ""),
        "group": rule["apiGroups"][0],
        "resource": resource,
        "subresource": subresource,
        "verb": rule["verbs"][0],
        "name": rule.get("resourceNames", [""])[0],
    }
    review = {"spec": {**subject, "resourceAttributes": attributes}}
    return cluster.api.create("subjectaccessreviews", review)["status"]["allowed"]


def as_credential(login):
    """All that AWX's Kubernetes bearer-token credential sets."""
    return {
        "KUBECONFIG": "",
        "K8S_AUTH_HOST": login["host"],
        "K8S_AUTH_API_KEY": login["api_key"],
        "K8S_AUTH_VERIFY_SSL": "True",
        "K8S_AUTH_SSL_CA_CERT": login["ca_cert"],
    }


def error_of(cluster, resource, name):
    conditions = cluster.api.get(resource, name).get("status", {}).get("conditions", [])
    return next((each["reason"] for each in conditions if each["type"] == "Error"), None)


def await_reconcile(cluster):
    """Return once the operator has been through the cluster twice, seen by its mending of a status."""
    for _ in range(2):
        cluster.api.patch("nvidiadrivers", "default/status", {"status": {"conditions": []}})
        wait_until(lambda: error_of(cluster, "nvidiadrivers", "default"), "the operator")


def foreign_object(cluster, version=NEW_DRIVER, **spec):
    """Give the pool `a` an NVIDIADriver that someone else keeps."""
    cluster.add_driver_object("theirs", version, {POOL: "a"}, upgradePolicy={"autoUpgrade": False}, **spec)
    wait_until(
        lambda: cluster.labels("a-1")[DRIVER_OWNER] == "theirs" and cluster.driver("a-1") == version, "their driver"
    )
    cluster.wait_until_working()


def run_remedy(cluster, found):
    """Paste the command that ends a finding's remedy."""
    done = cluster.sandbox.run(*shlex.split(found["remedy"].rpartition("run: ")[2]))
    assert done.returncode == 0, done.stderr


def refused(cluster, modules, module="gpu_fleet_plan", **arguments):
    """Return the result of a module that fails without a write."""
    audit = cluster.sandbox.audit()
    result = modules.fail(module, **arguments)
    assert audit.writes() == []
    return result
