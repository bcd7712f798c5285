"""The random story that a seed stands for: a fleet, a change, some kinds of trouble, and then a calm run."""

import random

from plugins.module_utils._kube.api.lease import DURATION
from plugins.module_utils._rollout.planning.plan import MOST_ATTEMPTS
from tests.simulation import calm
from tests.simulation.actors import Autoscaler, Uncordoner, spoil
from tests.simulation.jobs import Job, JobQueue
from tests.simulation.objects import A100, H100, HALVES, PLUGIN, SEVENTHS, THIRDS, VALIDATOR, WHOLE
from tests.simulation.operands import Fault
from tests.simulation.runs import Drain, Return
from tests.simulation.simulation import HISTORY_SHOWN, Simulation
from tests.simulation.world import BAD, KERNELS, NEW, NEWER, OLD

BAD_LAYOUT = THIRDS
UNUSUAL_OPTIONS = [
    {"retry_failed": True},
    {"only_broken": True},
    {"named": True},
    {"node_timeout": 30},
    {"max_deletions": 0},
    {"allow_driver_restart": False},
]


def play(seed, history_length=HISTORY_SHOWN):
    """Play a seed's story, and return its Simulation. Raises BrokenPromise."""
    chance = random.Random(f"story {seed}")
    hardware = [
        {"product": chance.choice([H100, H100, A100]), "kernel": chance.choice([KERNELS[0], *KERNELS])}
        for _ in range(chance.randint(2, 5))
    ]
    with Simulation(hardware, seed, history_length) as sim:
        Story(sim, chance).play()
    return sim


class Story:
    def __init__(self, sim, chance):
        self._sim, self._chance, self._person = sim, chance, sim.person
        self._layout = chance.choice([None, None, SEVENTHS, HALVES])
        self._options = {
            "max_parallel": chance.randint(1, 3),
            "max_unavailable": chance.choice([1, 2, 2, 3, "50%"]),
            "max_failures": chance.choice([0, 0, 0, 1]),
            "mig_method": chance.choice(["label", "label", "exec"]),
            "drain": {"busy": chance.choice(["evict", "evict", "wait", "skip"]), "timeout": chance.choice([120, 900])},
        }
        self._undo = []  # what ends each trouble that lasts
        self._kills = 0
        self._harmless = [self._kill, self._stop_playbook, self._overlap]
        self._troubles = [
            *self._harmless,
            *(self._outage, self._change_driver, self._change_layout, self._bad_driver, self._bad_layout),
            *(self._pause_node, self._pause_cluster, self._hold, self._maintain, self._return, self._cordon),
            *(self._uncordon, self._protect, self._kured, self._uncordoner, self._autoscaler, self._lose_node),
            *(self._stale_toolkit, self._stuck_pod, self._guarded_job, self._unusual_run),
        ]

    def play(self):
        sim, chance = self._sim, self._chance
        is_harmless = chance.random() < 0.2
        kinds = self._harmless if is_harmless else chance.sample(self._troubles, chance.randint(2, 7))
        if chance.random() < 0.6:
            JobQueue(sim.world)
            sim.wait(10)
        if not self._layout or chance.random() < 0.7:
            self._person.declare_driver(NEW)
        if not is_harmless and chance.random() < 0.3:
            chance.choice([self._bad_driver, self._bad_layout])()
        pace = chance.choice([10, 30, 120])
        for _ in range(chance.randint(3, 12)):
            if not sim.live_runs:
                self._overlap()
            sim.wait(chance.uniform(0, chance.choice([2, pace, pace])))
            trouble = chance.choice(kinds)
            if sim.live_runs and chance.random() < 0.3:  # in the midst of a run's requests, where races are
                run = chance.choice(sim.live_runs)
                wanted = run.connection.requests + chance.randint(1, 40)
                sim.queue.run_until(lambda run=run, wanted=wanted: run.connection.requests >= wanted, 120)
            if sim.machines:
                trouble()
        sim.finish(*sim.runs)
        if not is_harmless:
            for undo in self._undo:
                undo()
            self._layout = WHOLE if self._layout in (None, BAD_LAYOUT) else self._layout
            calm.mend(sim, **self._options, mig_config=self._layout)
        sim.wait(chance.choice([0, DURATION, calm.SETTLE]))
        calm.finish_calmly(sim, **self._options, mig_config=self._layout, retry_failed=not is_harmless)

    def _machine(self):
        """Return any machine, but mostly one that a run has."""
        machines = self._sim.machines
        return self._chance.choice(machines + 3 * [machine for machine in machines if machine.record])

    def _lag(self):
        return self._chance.choice([0.05, 0.05, 1, 5, 20])

    def _later(self, call):
        self._sim.queue.after(self._chance.uniform(5, 200), call)

    def _overlap(self, **unusual):
        chance, names = self._chance, list(self._sim.world.machines)
        if len(self._sim.live_runs) < 3:
            nodes = chance.sample(names, chance.randint(1, len(names))) if names and chance.random() < 0.3 else names
            window = {"start_within": chance.randint(10, 200)} if chance.random() < 0.1 else {}
            options = self._options | window | unusual
            self._sim.start(nodes=sorted(nodes), mig_config=self._layout, lag=self._lag(), **options)

    def _unusual_run(self):
        if self._sim.live_runs:
            self._chance.choice(self._sim.live_runs).kill()
        self._overlap(**self._chance.choice(UNUSUAL_OPTIONS))

    def _kill(self):
        if self._sim.live_runs and self._kills < MOST_ATTEMPTS - 1:  # or the node would count as failed
            self._kills += 1
            self._chance.choice(self._sim.live_runs).kill()

    def _stop_playbook(self):
        if self._sim.live_runs:
            self._chance.choice(self._sim.live_runs).stop()

    def _outage(self):
        chance, runs = self._chance, self._sim.live_runs
        seconds, is_late = chance.choice([5, 45, 100, 200]), chance.random() < 0.5
        if runs and chance.random() < 0.5:
            run = chance.choice(runs)
            run.at_request("patch node", lambda: run.cut_off(seconds, is_late))
        else:
            for run in chance.sample(runs, chance.randint(min(1, len(runs)), len(runs))):
                run.cut_off(seconds, is_late)
        if chance.random() < 0.5:
            self._overlap()

    def _change_driver(self):
        self._person.declare_driver(self._chance.choice([OLD, NEW, NEWER]), edit=self._chance.randint(0, 1))

    def _bad_driver(self):
        chance, kernel = self._chance, self._chance.choice([None, None, *KERNELS])
        if BAD not in self._sim.world.faults:
            spoil(self._sim.world, BAD, chance.choice(list(Fault)), lambda machine: kernel in (None, machine.kernel))
        self._person.declare_driver(BAD, edit=chance.randint(0, 1))

    def _change_layout(self):
        self._layout = self._chance.choice([WHOLE, SEVENTHS, HALVES])
        self._overlap()

    def _bad_layout(self):
        spoil(self._sim.world, BAD_LAYOUT)
        self._layout = BAD_LAYOUT
        self._overlap()

    def _pause_node(self):
        machine = self._machine()
        self._person.pause(machine)
        self._later(lambda: self._person.resume(machine))

    def _pause_cluster(self):
        self._person.pause_cluster()
        self._later(self._person.resume_cluster)

    def _hold(self):
        self._person.hold(self._machine(), self._chance.choice(["a fan is loud", "a cable is loose"]))

    def _maintain(self):
        self._sim.start(Drain, nodes=[self._machine().name], lag=self._lag(), **self._options)

    def _return(self):
        """Ask for a node back. If it is held, the person may have rebooted it a moment ago."""
        machine = self._machine()
        if machine.record and not machine.record.in_progress and self._chance.random() < 0.5:
            machine.operands.reboot()
        self._sim.start(Return, nodes=[machine.name], lag=self._lag(), **self._options)

    def _cordon(self):
        self._person.cordon(self._chance.choice(self._sim.machines))

    def _uncordon(self):
        self._person.uncordon(self._machine())

    def _protect(self):
        self._person.protect(self._chance.choice(self._sim.machines))

    def _kured(self):
        self._sim.kured.reboot(self._machine())

    def _uncordoner(self):
        self._undo.append(Uncordoner(self._machine(), within=(0.1, self._chance.choice([1, 10]))).stop)

    def _autoscaler(self):
        if len(self._sim.machines) > 2:
            self._undo.append(Autoscaler(self._sim.world).stop)

    def _lose_node(self):
        """Have the cloud take a node, whatever its annotations. It may register again under its name."""
        machine, world = self._machine(), self._sim.world
        if len(world.machines) > 1:
            world.remove_node(machine.name, "its cloud")
            if self._chance.random() < 0.3 and not world.fault_of(world.driver.version, machine):
                world.add_node(machine.name, product=machine.product, kernel=machine.kernel)

    def _stale_toolkit(self):
        if (machine := self._chance.choice(self._sim.machines)).works and not machine.record:
            machine.operands.break_toolkit()

    def _stuck_pod(self):
        if (machine := self._machine()).works:
            machine.operands.sticking.add(self._chance.choice([PLUGIN, VALIDATOR]))

    def _guarded_job(self):
        if (machine := self._chance.choice(self._sim.machines)).is_open:
            self._undo.append(Job(machine, is_guarded=True).end)
