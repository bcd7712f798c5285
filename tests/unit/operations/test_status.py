"""Which goals the status calls stopped."""

from plugins.module_utils._config.rollout_options import RolloutOptions
from plugins.module_utils._config.settings import NodeSettings
from plugins.module_utils._operations.converge.status import stopped_goals
from plugins.module_utils._rollout.stored.state import Failure, SharedState

SETTINGS = {"a": NodeSettings(rollout=RolloutOptions(max_failures=1))}


def failed(**goals):
    return SharedState(
        failures=[Failure(goal, node, "run", "2027-01-01T00:00:00Z", "") for node, goal in goals.items()]
    )


def test_failures_count_as_the_scheduler_counts_them():
    first, edited = "MIG config mine (0123456789)", "MIG config mine (abcdef0123)"
    assert stopped_goals(failed(a=first, b=edited), SETTINGS) == {}
    assert stopped_goals(failed(a=first, b=first), SETTINGS) == {"MIG config mine": ["a", "b"]}


def test_two_stopped_definitions_of_one_config_are_one_goal_with_the_nodes_of_both():
    state = failed(a="MIG config mine (0123456789)", b="MIG config mine (abcdef0123)")
    assert stopped_goals(state, {}) == {"MIG config mine": ["a", "b"]}
