"""gpu_support_bundle and its playbook."""

import gzip
import tarfile

import pytest

from plugins.module_utils._operations.bundle import support_bundle
from tests.integration.scenes import NEW_DRIVER, account, bare_pod, working_nodes
from tests.sandbox.cluster import NAMESPACE, VALUES
from tests.sandbox.waiting import wait_until

BUNDLE = "gpu_support_bundle"
pytestmark = pytest.mark.slow


def files_in(path):
    with tarfile.open(path) as tar:
        return {each.name.partition("/")[2]: tar.extractfile(each).read().decode() for each in tar}


def test_the_tier_read_gets_the_evidence_on_a_broken_node_and_no_secret(cluster, modules, playbooks, tmp_path):
    env = [{"name": "NGC_API_KEY", "value": "hunter2-key"}, {"name": "PROXY", "value": "http://me:hunter2-url@proxy"}]
    working_nodes(cluster, 2, driver={**VALUES["driver"], "env": env})
    bare_pod(cluster, "web", "gpu-1")
    theirs = {"nodeName": "gpu-1", "containers": [{"name": "main", "image": "private-model:1"}]}
    cluster.api.create("pods", {"metadata": {"name": "theirs"}, "spec": theirs}, NAMESPACE)
    cluster.set_faults("gpu-1", "no-kernel-headers")
    cluster.change_policy({"driver": {"version": NEW_DRIVER}})
    cluster.api.delete("pods", cluster.operand("gpu-1", "nvidia-driver-daemonset")["metadata"]["name"], NAMESPACE)
    path, login = tmp_path / "bundle.tar.gz", account(cluster, modules, "read")

    def with_earlier_log():
        modules.succeed(BUNDLE, support_bundle_dest=str(path), **login)
        return any(name.endswith("nvidia-driver-ctr.previous.log") for name in files_in(path))

    audit = cluster.sandbox.audit()
    assert modules.succeed(BUNDLE, check=True, support_bundle_dest=str(path), **login)["changed"]
    assert not path.exists()
    wait_until(with_earlier_log, "the driver to fail")
    files = files_in(path)
    assert (path.stat().st_mode & 0o777, audit.writes()) == (0o600, [])
    assert "secrets" not in {request.resource for request in audit.requests()}
    assert {name.split("/")[1] for name in files if name.startswith("nodes/")} == {"gpu-1"}
    assert "subject: gpu-1" in files["findings.yaml"]
    assert "<hidden>" in files["operator/clusterpolicies.yaml"]
    assert "may not read it\n    nodes/gpu-1/events.yaml" in files["README.txt"]
    assert not any(word in text for text in files.values() for word in ("hunter2", "private-model", "work:1"))

    play = playbooks.run(
        "gpuops.fleet.support_bundle", {"gpu_fleet_nodes": "gpu-2", "gpu_fleet_support_bundle_size": "64Ki"}
    )
    small = tmp_path / "gpu-support-bundle.tar.gz"
    assert f"Wrote {small} for gpu-2." in play.output
    assert len(gzip.decompress(small.read_bytes())) <= 64 * 1024
    assert {"findings.yaml", "nodes/gpu-2/node.yaml"} <= files_in(small).keys()
    assert "for lack of room" in files_in(small)["README.txt"]


def test_the_requests_do_not_grow_with_the_fleet(cluster, modules, tmp_path, monkeypatch):
    monkeypatch.setattr(support_bundle, "MOST_NODES", 2)
    path, counts = tmp_path / "bundle.tar.gz", []
    for numbers in (range(3), range(3, 12)):
        for number in numbers:
            labels = {"nvidia.com/gpu.present": "true"}
            cluster.api.create("nodes", {"metadata": {"name": f"down-{number}", "labels": labels}})
        audit = cluster.sandbox.audit()
        result = modules.succeed(BUNDLE, support_bundle_dest=str(path))
        counts.append(len(audit.requests()))
    assert (len(result["bundled_nodes"]), result["nodes_left_out"], counts[0]) == (2, 10, counts[1])
    assert "lacks 10 further nodes" in files_in(path)["README.txt"]


def test_the_requests_for_logs_and_events_stop_at_their_limit(cluster, modules, tmp_path, monkeypatch):
    names, path = working_nodes(cluster, 1), tmp_path / "bundle.tar.gz"

    def requests_of_a_bundle():
        audit = cluster.sandbox.audit()
        modules.succeed(BUNDLE, support_bundle_dest=str(path), nodes=names)
        return sum(request.resource == "events" or "/log?" in request.uri for request in audit.requests())

    needed = requests_of_a_bundle()
    assert "requests for logs" not in files_in(path)["README.txt"]
    for limit in (needed - 2, 3):  # within the least useful files, and within the most useful
        monkeypatch.setattr(support_bundle, "MOST_REQUESTS", limit)
        assert requests_of_a_bundle() == limit
        assert f"- {needed - limit} files: left out, after {limit} requests" in files_in(path)["README.txt"]
        assert "nodes/gpu-1/node.yaml" in files_in(path)


def test_bad_input_is_refused(modules, tmp_path):
    (mine := tmp_path / "fleet.yml").write_text("mine")
    assert "is no archive" in modules.fail(BUNDLE, support_bundle_dest=str(mine))["msg"]
    for size in ("20", "lots", "-1Mi", "1.2.3Mi", "2Gi"):
        assert "is not a size" in modules.fail(BUNDLE, support_bundle_size=size)["msg"]
