"""A simulated cluster with its people and tools, for one scene or one seed.

The simulation is for order and timing: what the API server, Helm or Ansible decides is tested in the sandbox.

    with Simulation(nodes=3) as sim:
        sim.person.declare_driver(NEW)
        run = sim.start(max_parallel=2)
        sim.until(lambda: sim[1].phase is Phase.APPLYING)
        run.kill()
        sim.converge()
        sim.require_converged()

The promises are checked at every change. Any failure inside the `with` gets the seed and the history as a note.
"""

from plugins.module_utils._rollout.stored.record import ANNOTATION
from tests.simulation.actors import Kured, Person
from tests.simulation.promises.check import BrokenPromise
from tests.simulation.promises.monitor import Monitor
from tests.simulation.runs import Converge, Drain, Reboot, Return
from tests.simulation.world import World

HOUR = 3600
LONGEST_RUN = 12 * HOUR  # more than all the deadlines of a scene together
HISTORY_SHOWN = 80


class Simulation:
    """`nodes` is a number of like nodes, or a list with the arguments of each node's Machine."""

    def __init__(self, nodes=3, seed=0, history_length=HISTORY_SHOWN):
        self.seed, self.world, self.runs = seed, World(seed, history_length), []
        self.queue, self.promises = self.world.queue, Monitor(self.world, self.runs)
        self.person, self.kured = Person(self.world, self.promises), Kured(self.world)
        for number, hardware in enumerate([{}] * nodes if isinstance(nodes, int) else nodes, 1):
            self.world.add_node(f"gpu-{number}", **hardware)

    def __enter__(self):
        return self

    def __exit__(self, kind, error, traceback):
        if error:
            error.add_note(self.report())
        self.queue.close()

    def __getitem__(self, number):
        return self.world.machines[f"gpu-{number}"]

    @property
    def machines(self):
        return list(self.world.machines.values())

    @property
    def live_runs(self):
        return [run for run in self.runs if not run.is_over]

    @property
    def phases(self):
        return [machine.phase for machine in self.machines]

    @property
    def drivers(self):
        """Return the version that each node has loaded, or None."""
        return [machine.driver for machine in self.machines]

    @property
    def cordons(self):
        return [machine.node.cordoned for machine in self.machines]

    def report(self):
        return "\n".join([f"Seed {self.seed}. The latest history, in seconds:", *self.world.history])

    def start(self, kind=Converge, **options):
        self.runs.append(kind(self.world, self.promises, f"run-{len(self.runs) + 1}", **options))
        return self.runs[-1]

    def finish(self, *runs):
        """Let the runs end, and return the first."""
        if not self.queue.run_until(lambda: all(run.is_over for run in runs), LONGEST_RUN):
            raise BrokenPromise("ends", f"{[run.id for run in self.live_runs]} did not end")
        return runs[0] if runs else None

    def converge(self, **options):
        return self.finish(self.start(**options))

    def drain(self, *nodes, **options):
        return self.finish(self.start(Drain, nodes=nodes, **options))

    def reboot(self, **options):
        return self.finish(self.start(Reboot, **options))

    def give_back(self, *nodes, **options):
        return self.finish(self.start(Return, nodes=nodes, **options))

    def observe(self, run, measure):
        """Let the run end, and return the values that `measure` had after each event, without repetitions."""
        values = {}
        self.until(lambda: values.update({measure(): None}) or run.is_over)
        return list(values)

    def until(self, condition):
        assert self.queue.run_until(condition, LONGEST_RUN), "what the scene waits for did not happen"

    def wait(self, seconds):
        self.queue.run_until(lambda: False, seconds)

    def deeds(self, run, name):
        return self.promises.results.deeds[run, name]

    def require_converged(self, layout=None):
        """Check promise 6: every node works as declared, and nothing of ours is left but a person's cordon."""
        for machine in self.machines:
            lacks = {
                "working GPUs": not machine.works,
                "the declared driver": not machine.has_current_driver_pod,
                "the declared layout": layout not in (None, machine.layout),
                "its release": ANNOTATION in machine.node.annotations,
                "its uncordon": machine.node.cordoned and machine not in self.promises.marks.ever_cordoned,
            }
            if any(lacks.values()):
                raise BrokenPromise("finished", f"{machine.name} lacks {[what for what in lacks if lacks[what]]}")
