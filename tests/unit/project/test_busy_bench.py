"""The benchmark of busy fleets, on a few nodes."""

from tests.bench.busy import plot, row
from tests.bench.busy.models import node_names
from tests.bench.busy.workload import Workload
from tests.simulation.events import EventQueue


def test_the_workload_fills_the_fleet_and_places_the_largest_jobs():
    workload = Workload(EventQueue(0), node_names(64), seed=1)
    assert not any(workload.free.values())
    assert {len(job.nodes) for job in workload.running} >= {1, 16}


def test_every_policy_finishes_and_is_drawn(tmp_path):
    meters = {name: meter for name, (meter,) in row.compare(nodes=4, seeds=[1]).items()}
    assert not meters[row.RESERVE].evicted
    assert meters[row.PLAIN].evicted
    assert meters[row.PLAIN].hours < meters[row.FLOOR].hours <= meters[row.RESERVE].hours
    plot.draw(meters, 1, tmp_path / "plot.svg")
    assert "Nodes done" in (tmp_path / "plot.svg").read_text()
