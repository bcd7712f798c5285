"""The lines that a rollout prints as it goes."""

from plugins.module_utils._common.codes import Code
from plugins.module_utils._common.outcome import NodeResult, Status
from plugins.module_utils._rollout.running.journal import Journal


def test_a_line_has_the_progress_and_the_time_left():
    lines, clock = [], [0]
    journal = Journal(lines.append, lambda: clock[0])
    journal.expect(["a", "b", "c"])
    journal.begun("a")
    clock[0] = 600
    journal.ended("a", NodeResult.of(Status.CHANGED, Code.RELEASED, "upgraded"))
    assert lines == ["a: changed, upgraded (1 of 3 done, about 20m left)"]


def test_a_wait_is_printed_once_it_lasts_and_again_only_when_its_cause_changes():
    lines, clock = [], [0]
    journal = Journal(lines.append, lambda: clock[0])
    journal.say("a", "draining")
    for clock[0], awaited in ((1, "a brief pod"), (10, "x for 10s"), (60, "x for 1m"), (70, "y")):
        journal.waiting("a", "draining", awaited)
    assert lines == ["a: draining", "a: draining, waiting: x for 10s", "a: draining, waiting: y"]
