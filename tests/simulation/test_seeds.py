"""A sample of the random stories and of the interruptions. tests/release has a thousand seeds, and every request."""

import pytest

from tests.simulation.busy_seeds import play_busy
from tests.simulation.interruptions import INTERRUPTIONS, interrupt, requests
from tests.simulation.seeds import play


@pytest.mark.parametrize("seed", range(36))
def test_the_promises_hold_and_a_calm_run_finishes_the_job(seed):
    assert all(machine.works for machine in play(seed).machines)


@pytest.mark.parametrize("seed", range(8))
def test_a_disturbed_schedule_converges_a_fleet_that_is_never_idle(seed):
    assert all(machine.works for machine in play_busy(seed).machines)


@pytest.mark.parametrize("interruption", INTERRUPTIONS)
def test_a_run_may_be_interrupted_at_any_request(interruption):
    sample = requests()[INTERRUPTIONS.index(interruption) * 4 :: 40]
    assert all(machine.works for request in sample for machine in interrupt(interruption, request).machines)


def test_a_seed_always_gives_the_same_history():
    first, again, other = (play(seed, history_length=None).world.history for seed in (3, 3, 4))
    assert first == again != other
