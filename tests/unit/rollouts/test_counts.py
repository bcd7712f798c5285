"""The running counts that the scheduler keeps."""

from types import SimpleNamespace

from plugins.module_utils._config.parsers import waves
from plugins.module_utils._config.rollout_options import RolloutOptions
from plugins.module_utils._rollout.goals import DRIVER, Goal
from plugins.module_utils._rollout.scheduling.budget import Reservations
from plugins.module_utils._rollout.scheduling.waves import Audience, WaveCount

GOAL = Goal(DRIVER, "580.126.20", "revision")


def test_a_copy_of_the_reservations_has_a_sum_of_its_own():
    reserved = Reservations({"a": SimpleNamespace(cost=0.5), "b": SimpleNamespace(cost=1)})
    twin = reserved.copy()
    del twin["b"]
    assert (reserved.cost, twin.cost) == (1.5, 0.5)


def test_an_interrupted_node_counts_towards_the_size_of_its_own_wave():
    count = WaveCount(GOAL, Audience(members=frozenset("abcde"), pending=frozenset("bcde")), counts_reserved=False)
    for name in "abc":
        count.update(name, under_way=(GOAL,), done=())
    half = RolloutOptions(waves=waves(["50%"]))
    assert [count.current_wave(name, {}, half, now=0).free_places for name in "ad"] == [1, 0]
