"""Each way of stopping ansible-playbook gives back a node on which nothing has been applied."""

import os
import signal
from contextlib import suppress

import pytest

from tests.integration.scenes import await_phase, bare_gpu_pod, leftovers, outdated_nodes, pod_names, slow
from tests.sandbox.cluster import OLD_DRIVER
from tests.sandbox.waiting import wait_until


def to_the_playbook(playbook, processes, stop):
    os.kill(playbook.pid, stop)


def to_its_group(playbook, processes, stop):
    os.killpg(playbook.pid, stop)


def to_every_process(playbook, processes, stop):
    """As systemd stops a unit. Before ansible-core 2.19 a signal to the group also reaches them all."""
    for pid in processes:
        with suppress(ProcessLookupError):
            os.kill(pid, stop)


@pytest.mark.parametrize(
    ("stop", "send"),
    [
        (signal.SIGINT, to_its_group),
        (signal.SIGTERM, to_the_playbook),
        slow(signal.SIGTERM, to_its_group),
        slow(signal.SIGHUP, to_the_playbook),
        slow(signal.SIGHUP, to_its_group),
        slow(signal.SIGHUP, to_every_process),
    ],
    ids=lambda each: getattr(each, "name", None) or each.__name__,
)
def test_a_node_that_waits_for_its_job_is_given_back(cluster, playbooks, stop, send):
    outdated_nodes(cluster, 1)
    bare_gpu_pod(cluster, "job", "gpu-1")
    with playbooks.started({"gpu_fleet_allow_driver_restart": True, "gpu_fleet_drain": {"busy": "wait"}}) as playbook:
        await_phase(cluster, "gpu-1", "draining")
        assert cluster.cordoned() == {"gpu-1"}
        send(playbook, playbooks.survivors(), stop)
        wait_until(lambda: playbook.poll() is not None and not playbooks.survivors(), "every process to end")
    assert (cluster.cordoned(), leftovers(cluster)) == (set(), [])
    assert (cluster.driver("gpu-1"), pod_names(cluster, "gpu-1")) == (OLD_DRIVER, {"job"})
