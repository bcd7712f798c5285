import pytest

from tests.simulation.simulation import Simulation


@pytest.fixture
def simulate():
    """Make a Simulation. Pytest shows its history if the test fails."""
    made = []

    def make(nodes):
        made.append(Simulation(nodes))
        return made[-1]

    yield make
    for each in made:
        print(each.report())
        each.queue.close()


@pytest.fixture
def sim(simulate):
    """Three idle nodes. The default max_unavailable lets one of them out."""
    return simulate(3)
