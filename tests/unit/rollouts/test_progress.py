"""What the stored progress keeps, and what it lets go."""

from plugins.module_utils._rollout.goals import DRIVER, REBOOT, Goal
from plugins.module_utils._rollout.stored.progress import MOST_GOALS, MOST_REBOOT_ENTRIES, Progress, with_verified


def test_other_goals_push_out_no_reason_of_a_reboot():
    stored = with_verified([], "gpu-0", [Goal(REBOOT, "for a kernel")], 0)
    for number in range(1, 2 * MOST_GOALS):
        stored = with_verified(stored, f"gpu-{number}", [Goal(DRIVER, f"580.{number}")], 0)
    assert [each.kind for each in stored] == [REBOOT] + [DRIVER] * MOST_GOALS


def test_the_oldest_reasons_go_before_they_fill_the_config_map():
    nodes = {f"gpu-{number}": 0 for number in range(MOST_REBOOT_ENTRIES // 2)}
    stored = [Progress(str(Goal(REBOOT, f"for {reason}")), nodes) for reason in "AB"]
    stored = with_verified(stored, "gpu-0", [Goal(REBOOT, "for C")], 0)
    assert [each.goal for each in stored] == ["the reboot for B", "the reboot for C"]
