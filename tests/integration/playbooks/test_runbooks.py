"""Each runbook's files and commands, in the scene that the runbook describes."""

import shutil

import pytest

from tests.integration.runbooks import FOLDER, Runbook
from tests.integration.scenes import NEW_DRIVER, drivers, phases, working_nodes
from tests.sandbox.cluster import OLD_DRIVER, VALUES
from tests.sandbox.hardware import Fault
from tests.sandbox.sandbox import CHART, ROOT
from tests.sandbox.waiting import wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def book(request, sandbox, tmp_path):
    """The runbook that the test is named after. The test must follow it to its end."""
    runbook = Runbook(request.node.name.removeprefix("test_").replace("_", "-"), sandbox, tmp_path)
    yield runbook
    assert runbook.is_finished()


def test_adopt(cluster, book):
    cluster.add_node("cpu-1")
    for name in ("gpu-1", "gpu-2"):
        cluster.add_node(name, "L4", pool="training")
    cluster.install_operator(VALUES)
    audit = cluster.sandbox.audit()
    book.step()
    book.step()
    book.step()
    assert audit.writes() == []
    assert OLD_DRIVER in (book.folder / "fleet.yml").read_text()
    book.step()
    assert cluster.taints("gpu-1") == cluster.taints("gpu-2") == ["nvidia.com/gpu=true:NoSchedule"]


def test_upgrade_driver(cluster, jobs, book):
    names = working_nodes(cluster, 3)
    jobs.run("train", "gpu-2", "gpu-3")
    book.step()
    assert drivers(cluster, names) == [OLD_DRIVER] * 3
    book.step()
    assert drivers(cluster, names) == [NEW_DRIVER, OLD_DRIVER, OLD_DRIVER]
    assert phases(cluster) == {"gpu-2": "reserved", "gpu-3": "reserved"}
    book.step()
    jobs.finish("train")
    book.step()
    assert drivers(cluster, names) == [NEW_DRIVER] * 3
    assert cluster.cordoned() == jobs.harmed() == set()


def test_stop_rollout(cluster, jobs, modules, playbooks, book):
    names = working_nodes(cluster, 2)
    jobs.run("train", "gpu-2")
    rollout = {
        "operator_values": {"driver": {"version": NEW_DRIVER}},
        "allow_driver_restart": True,
        "drain": {"busy": "reserve"},
    }
    modules.converge(chart_ref=str(CHART), **rollout)
    playbooks.write("fleet.yml", {f"gpu_fleet_{name}": value for name, value in rollout.items()})
    assert cluster.cordoned() == {"gpu-2"}
    book.step()
    book.step()
    assert cluster.cordoned() == set()
    assert drivers(cluster, names) == [NEW_DRIVER, OLD_DRIVER]
    book.step()
    assert drivers(cluster, names) == [OLD_DRIVER] * 2
    assert cluster.cordoned() == jobs.harmed() == set()


def test_stuck_rollout(cluster, modules, book):
    names = working_nodes(cluster, 2)
    cluster.set_faults("gpu-1", Fault.NO_KERNEL_HEADERS)
    values = {"driver": {"version": NEW_DRIVER}}
    modules.converge(chart_ref=str(CHART), operator_values=values, allow_driver_restart=True)
    assert phases(cluster) == {"gpu-1": "failed"}
    book.step()
    book.step()
    book.step()
    assert cluster.driver("gpu-2") == NEW_DRIVER
    assert cluster.cordoned() == {"gpu-1"}
    cluster.set_faults("gpu-1")
    cluster.wait_until_working()
    book.step()
    assert drivers(cluster, names) == [NEW_DRIVER] * 2
    assert cluster.cordoned() == set()


def test_failed_gpu(cluster, jobs, book):
    working_nodes(cluster, 2)
    jobs.run("train", "gpu-1", gpus=1)
    cluster.break_gpu("gpu-1", xid=79, gpu=1)
    book.step()
    book.step()
    assert cluster.cordoned() == {"gpu-1"}
    assert cluster.reboots("gpu-1") == 0
    jobs.finish("train")
    book.step()
    assert (cluster.reboots("gpu-1"), len(cluster.test_runs("gpu-1"))) == (1, 1)
    assert cluster.resources("gpu-1") == {"nvidia.com/gpu": 2}
    assert cluster.cordoned() == jobs.harmed() == set()


def test_slice_or_share(cluster, book):
    cluster.add_node("h100-1", "H100", labels={"pool": "inference"})
    cluster.add_node("l4-1", "L4", labels={"pool": "notebooks"})
    cluster.install_operator(VALUES)
    book.step()
    assert cluster.resources("h100-1") == cluster.resources("l4-1") == {"nvidia.com/gpu": 2}
    book.step()
    assert cluster.resources("h100-1") == {"nvidia.com/gpu": 14}
    assert cluster.resources("l4-1") == {"nvidia.com/gpu": 8}
    assert cluster.cordoned() == set()


def test_patch_kernels(cluster, jobs, playbooks, book):
    cluster.add_node("gpu-3", "L4", kernel="6.8.0-90-generic")
    working_nodes(cluster, 2)
    jobs.run("train", "gpu-2")
    mark = {"dest": f"{book.folder}/{{{{ inventory_hostname }}}}.patched", "content": ""}
    playbooks.write("patch-and-reboot.yml", [{"ansible.builtin.copy": mark}])
    book.step("-e", "ansible_connection=local", "-e", "ansible_python_interpreter={{ansible_playbook_python}}")
    assert [path.stem for path in book.folder.glob("*.patched")] == ["gpu-1"]
    book.step()
    assert [cluster.reboots(name) for name in ("gpu-1", "gpu-2", "gpu-3")] == [1, 0, 0]
    assert cluster.cordoned() == jobs.harmed() == set()


def test_schedule(cluster, book):
    working_nodes(cluster, 1)
    shutil.copytree(ROOT / "examples/cronjob", book.folder / "cronjob")
    book.step()
    book.step()
    (pod,) = wait_until(lambda: cluster.api.list("pods", "gpuops-fleet"), "the job's pod")
    assert pod["spec"]["serviceAccountName"] == "gpuops-fleet-rollouts"
    book.step()
    assert "gpu_fleet_last_success_timestamp_seconds{" in (book.folder / "gpu-fleet.prom").read_text()


def test_every_runbook_has_a_test():
    assert [page.name for page in FOLDER.iterdir() if f"test_{page.stem.replace('-', '_')}" not in globals()] == []
