"""One GPU node: its Node object, its pods, and what is really loaded on it."""

from dataclasses import replace

from plugins.module_utils._gpu import labels
from plugins.module_utils._rollout.stored.marks import patched
from plugins.module_utils._rollout.stored.record import readable_record
from tests.simulation import objects
from tests.simulation.events import Signal
from tests.simulation.gpus import Gpus
from tests.simulation.objects import DRIVER, GFD, OPERANDS, PLUGIN, RESOURCES, WHOLE
from tests.simulation.operands import Operands

HEARTBEAT_EVERY = 10


class Machine:
    """It begins as a working node. Without `has_plugin` its GPUs reach pods in another way, such as DRA."""

    def __init__(self, world, name, product=objects.H100, kernel="6.8.0", layout=WHOLE, has_plugin=True, rack=None):
        self.rack = rack
        self.world, self.name, self.product, self.kernel, self.has_plugin = world, name, product, kernel, has_plugin
        self.changed = Signal(world.queue)
        self.node = replace(objects.node(name, kernel, layout, has_plugin), uid=world.next_id())
        self.pods = {}  # the operands' pods, by kind
        self.jobs = []
        self.driver, self.layout = world.driver.version, layout  # what the GPUs have, whatever the labels say
        self.registered_at, self.down_since = world.queue.time, None
        self.operands, self.gpus = Operands(self), Gpus(self)

    @property
    def exists(self):
        return self.world.machines.get(self.name) is self

    @property
    def record(self):
        return readable_record(self.node)

    @property
    def phase(self):
        return self.record.phase if self.record else None

    @property
    def all_pods(self):
        return (*self.pods.values(), *(job.pod for job in self.jobs), *(pod for pod, _ in self.gpus.launched.values()))

    @property
    def works(self):
        """Return whether a GPU job could run here, on the layout that the node's label selects."""
        is_up = self.down_since is None and all(self.is_ready(kind) for kind in OPERANDS)
        is_selected = self.layout == self.node.labels[labels.MIG_CONFIG]
        return is_up and is_selected and not self.gpus.cured_by and self.node.allocatable == RESOURCES[self.layout]

    @property
    def is_open(self):
        """Return whether the scheduler would put a GPU pod here."""
        is_tainted = any(taint["effect"] != "PreferNoSchedule" for taint in self.node.taints)
        return self.node.ready and bool(self.node.allocatable) and not (self.node.cordoned or is_tainted)

    @property
    def has_current_driver_pod(self):
        pod, revision = self.pods.get(DRIVER), self.world.driver.revision(self.kernel)
        return pod is not None and pod.labels["controller-revision-hash"] == revision

    @property
    def heartbeat(self):
        """Return a value that changes whenever the kubelet renews its lease."""
        return (self.world.queue.time if self.down_since is None else self.down_since) // HEARTBEAT_EVERY

    def is_ready(self, kind):
        return kind in self.pods and self.pods[kind].ready

    def patch(self, patch, by):
        self.write(patched(self.node, patch), by)

    def label(self, changes, by):
        self.patch({"metadata": {"labels": changes}}, by)

    def annotate(self, changes, by):
        self.patch({"metadata": {"annotations": changes}}, by)

    def set_cordon(self, is_cordoned, by):
        self.patch({"spec": {"unschedulable": is_cordoned}}, by)

    def write(self, node, by):
        """Store a new Node. As with the API server, a write that changes nothing makes no new version."""
        if node != self.node and self.exists:
            before, self.node = self.node, replace(node, version=self.world.next_id())
            self.world.node_written(self, before, by)
            self.changed.announce()
            self.operands.follow_labels()

    def put_pods(self, pods):
        """Store operand pods by kind. None removes one."""
        for kind, pod in pods.items():
            if pod is None:
                del self.pods[kind]
            else:
                self.pods[kind] = replace(pod, version=self.world.next_id())
        self.pods_changed()

    def pods_changed(self):
        if self.exists:
            self.world.pods_written(self)
            self.changed.announce()

    def new_pod(self, template, name):
        uid, now = self.world.next_id(), self.world.queue.now()
        return replace(template, name=f"{name}-{uid}", uid=uid, version=uid, node=self.name, created=now, started=now)

    def reported(self):
        """Return the Node with what the device plugin and GPU feature discovery would report now."""
        discovered = objects.discovered_labels(self.product, self.driver)
        discovered |= {"nvidia.com/gpu.clique": self.rack} if self.rack else {}
        kept = {key: value for key, value in self.node.labels.items() if key not in discovered}
        offers = RESOURCES[self.layout] if self.is_ready(PLUGIN) else {}
        return replace(
            self.node,
            labels=kept | discovered if self.is_ready(GFD) else kept,
            allocatable={name: count - self.gpus.is_withdrawn for name, count in offers.items()},
            conditions=self.gpus.conditions,
            boot_id=self.gpus.boot_id,
            capacity=offers or self.node.capacity,
        )
