"""The promises, over random fleets and any order of runs, deaths, failures and people.

The model only carries out what the pure code decides: `triage`, `Usage`, `Record` and `plan_release`.
"""

import random
from collections import Counter
from dataclasses import dataclass, field, replace

import pytest
from plugins.module_utils._rollout.decisions import Task, Tidy
from plugins.module_utils._rollout.triage import triage

from plugins.module_utils._common.outcome import OK, Change
from plugins.module_utils._config.rollout_options import Allowance, RolloutOptions
from plugins.module_utils._gpu.diagnosis import causes
from plugins.module_utils._gpu.fleet import GpuNode
from plugins.module_utils._rollout.budget import Usage, failure_of
from plugins.module_utils._rollout.ledger import SharedState
from plugins.module_utils._rollout.record import Phase, Record, patched, record_of
from plugins.module_utils._rollout.release import Release, plan_release
from plugins.module_utils._rollout.work import Need
from tests.unit.builders import LONG_AGO, NOW, node


@dataclass
class Run:
    """It is also its own `Work`."""

    id: str
    name: str
    goal: str
    world: "World"
    claims: dict = field(default_factory=dict)
    proven: set = field(default_factory=set)

    def assess(self, target, diagnosis):
        has = self.world.has[target.name].get(self.name) == self.goal
        return OK if has and not diagnosis else Need(self.goal, "", Change("", {}, {}), 1, is_repair=bool(diagnosis))


class World:
    def __init__(self, chance):
        self.chance = chance
        self.nodes = {str(n): node(str(n), unschedulable=chance.random() < 0.2) for n in range(chance.randint(1, 9))}
        self.administrators = {name for name, each in self.nodes.items() if each.cordoned}
        self.options = RolloutOptions(
            chance.randint(1, 3), Allowance(chance.randint(1, 100), True), chance.randint(0, 1)
        )
        self.goals = {"driver": chance.choice(["good driver", "bad driver"]), "mig": "good layout"}
        self.has = {name: {} for name in self.nodes}
        self.broken, self.held, self.runs, self.ledger = set(), set(), [], []
        self.started, self.excused, self.seen = 0, 0, Counter()
        self.harmed = set()

    @property
    def state(self):
        return SharedState(live_runs=frozenset(run.id for run in self.runs), failures=self.ledger)

    def write(self, name, patch):
        self.nodes[name] = patched(self.nodes[name], patch)

    def start(self, kind=None):
        self.started += 1
        kind = kind or self.chance.choice(list(self.goals))
        self.runs.append(Run(f"run-{self.started}", kind, self.goals[kind], self))

    def kill(self):
        if self.runs and self.runs.pop(self.chance.randrange(len(self.runs))).claims:
            self.excused += 1  # nobody saw how its nodes fared
            self.seen["orphan"] += 1

    def consider(self, run, name):
        target = GpuNode(self.nodes[name], (), None, NOW)
        diagnosis = causes.IMAGE_MISSING.on(target, "") if name in self.broken else None
        decision = triage(target, diagnosis, run, self.options, self.state)
        if isinstance(decision, Tidy):
            self.write(name, decision.patch)
        elif isinstance(decision, Task):
            usage = Usage.count(self.nodes, self.state)
            if not usage.refusal(decision, run.id, run.proven):
                assert name in usage.out or len(usage.out) < self.options.max_unavailable.of(len(self.nodes))
                assert not any(name in other.claims for other in self.runs)
                assert name not in self.held or decision.is_repair
                run.claims[name] = decision
                self.write(name, decision.first_record(run.name, run.id, LONG_AGO).as_patch())

    def advance(self, run, name):
        task, record = run.claims[name], record_of(self.nodes[name])
        assert record.run == run.id
        if record.phase is Phase.DRAINING and self.chance.random() < 0.1:
            after = task.given_back(record)
        elif record.phase is Phase.DRAINING:
            after = replace(record, phase=Phase.APPLYING, applied=True)
        elif record.phase is Phase.APPLYING:
            self.has[name][run.name] = run.goal
            if run.name == "driver":
                (self.broken.add if "bad" in run.goal else self.broken.discard)(name)
                self.harmed |= self.broken
            after = replace(record, phase=Phase.VERIFYING)
        elif name in self.broken:
            after = replace(record, phase=Phase.FAILED, cause="broken")
            self.ledger.append(failure_of(name, after))
            self.seen["failure"] += 1
        else:
            after = record.finished()
            self.ledger = [f for f in self.ledger if (f.node, f.work) != (name, record.work)]
            run.proven.add(task.cohort)
        self.write(name, record.patch_to(after))
        if not (after and after.in_progress and after.run == run.id):
            del run.claims[name]

    def work(self, run=None, name=None):
        if self.runs:
            run = run or self.chance.choice(self.runs)
            name = name or self.chance.choice([*self.nodes, *run.claims, *run.claims])
            (self.advance if name in run.claims else self.consider)(run, name)

    def hold(self):
        name = self.chance.choice(list(self.nodes))
        first = Record(Phase.HELD, "drain", "a hold", "", LONG_AGO, self.nodes[name].cordoned)
        self.write(name, (record_of(self.nodes[name]) or first).holding(["person"]).as_patch())
        self.held.add(name)
        self.seen["hold"] += 1

    def release(self, name=None):
        name = name or self.chance.choice(list(self.nodes))
        plan = plan_release(self.nodes[name], ["person"], lift_any_cordon=False, expects_others=False)
        if isinstance(plan, Release) and name not in self.broken and not any(name in run.claims for run in self.runs):
            self.write(name, plan.patch)
            self.held.discard(name)

    def check(self):
        cordoned = {name for name, each in self.nodes.items() if each.cordoned}
        assert self.administrators | self.held | self.broken <= cordoned
        assert sum(len(run.claims) for run in self.runs) <= self.options.max_parallel
        assert len(self.harmed) <= 1 + self.options.max_failures + self.excused

    def converge(self):
        """Good goals, and runs that live to their end."""
        self.runs, self.goals["driver"] = [], "good driver"
        self.options = replace(self.options, max_unavailable=Allowance(100, True), retry_failed=True)
        for kind in ("driver", "mig") * 2:
            self.start(kind)
            for name in self.nodes:
                self.release(name)
                for _ in range(12):
                    self.work(self.runs[0], name)
                while self.runs[0].claims:
                    self.work(self.runs[0], name)
            self.runs = []


def play(seed):
    chance = random.Random(seed)
    world = World(chance)
    moves = {world.work: 60, world.start: 4, world.kill: 2, world.hold: 1, world.release: 2}
    for move in chance.choices(list(moves), list(moves.values()), k=250):
        move()
        world.check()
    return world


@pytest.mark.parametrize("seeds", [range(start, start + 50) for start in range(0, 200, 50)], ids=str)
def test_the_promises_hold_and_later_runs_finish_the_job(seeds):
    seen = Counter()
    for seed in seeds:
        world = play(seed)
        seen += world.seen
        world.converge()
        assert {name for name, each in world.nodes.items() if each.cordoned} == world.administrators, seed
        assert not any(map(record_of, world.nodes.values())), seed
        assert all(has == world.goals for has in world.has.values()), seed
    assert min(seen[kind] for kind in ("orphan", "failure", "hold")) > 10
