"""A run that loses the API server while it claims a node, for so long that another run takes its Leases."""

import threading

import pytest

from tests.integration import proxies
from tests.integration.people import evictions
from tests.integration.runners import codes
from tests.integration.scenes import ROLL, await_phase, expire_leases, leftovers, on, outdated_nodes, record, slow
from tests.sandbox.cluster import OLD_DRIVER
from tests.sandbox.hardware import Fault
from tests.sandbox.outages import OutageWatch
from tests.sandbox.waiting import wait_until

DRIVER = "gpu_driver_rollout"
ROOM_FOR_ONE = {**ROLL, "max_unavailable": 1, "max_parallel": 2, "drain": {"busy": "evict"}}


class Outage:
    """Every request fails from the first patch of a node until `over` is set. That patch may only be delayed."""

    def __init__(self, delivers_patch):
        self._delivers_patch = delivers_patch
        self.begun, self.over = threading.Event(), threading.Event()
        self.later_lists_of_leases = 0

    def __call__(self, method, path):
        if self.over.is_set():
            self.later_lists_of_leases += method == "GET" and path.partition("?")[0].endswith("/leases")
            return None
        if method == "PATCH" and "/nodes/" in path and not self.begun.is_set():
            self.begun.set()
            if self._delivers_patch:
                self.over.wait()
                return None
        return 503 if self.begun.is_set() else None


@pytest.mark.parametrize("arrives_late", [True, slow(False)], ids=["the cordon arrives late", "the cordon is refused"])
def test_its_node_keeps_its_job_while_the_other_run_has_the_room(cluster, modules, arrives_late):
    outdated_nodes(cluster, 2)
    cluster.run_workload("job", on("gpu-1"))
    cluster.set_faults("gpu-2", Fault.SLOW_DRIVER_BUILD)
    outage, audit, stopped = Outage(arrives_late), cluster.sandbox.audit(), threading.Event()
    with proxies.unreliable(cluster.sandbox.control_plane, outage) as proxy, OutageWatch(cluster.api) as outages:
        try:
            first = modules.start(DRIVER, **ROOM_FOR_ONE, nodes=["gpu-1"], host=proxy, abandoned=stopped.is_set)
            wait_until(outage.begun.is_set, "the first run's cordon")
            expire_leases(cluster)
            second = modules.start(DRIVER, **ROOM_FOR_ONE, nodes=["gpu-2"])
            await_phase(cluster, "gpu-2", "verifying")
            outage.over.set()
            wait_until(lambda: first.done() or outage.later_lists_of_leases >= 3, "the first run to count again")
            meanwhile = evictions(audit), record(cluster, "gpu-1"), cluster.driver("gpu-1")
        finally:
            stopped.set()
            outage.over.set()
            cluster.set_faults("gpu-2")
        results = [codes(run.result()) for run in (first, second)]
    assert meanwhile == ([], None, OLD_DRIVER)
    assert results == [{"gpu-1": "run-stopped"}, {"gpu-2": "driver-replaced"}]
    assert arrives_late or len(outages.most_out) == 1
    assert (cluster.cordoned(), leftovers(cluster)) == (set(), [])
