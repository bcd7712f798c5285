"""Seeded fleets that are uniform and healthy, as earlier converges and people leave them."""

import random
from dataclasses import replace
from pathlib import Path

import yaml

from plugins.module_utils._common.stored import MANAGED
from plugins.module_utils._config.pool_options import PoolDriver
from plugins.module_utils._gpu import labels
from plugins.module_utils._gpu.clouds import INSTANCE_TYPE, POOL_LABELS
from plugins.module_utils._gpu.drivers import objects as driver_objects
from plugins.module_utils._gpu.fleet import Fleet
from plugins.module_utils._gpu.mig.config import parse_definitions
from plugins.module_utils._gpu.mig.layout import expected_resources
from plugins.module_utils._gpu.mig.sources import definitions_for
from plugins.module_utils._gpu.operator import ConfigFiles, Operator
from plugins.module_utils._gpu.sharing.settings import Sharing
from plugins.module_utils._gpu.values.additions.mig import mig_values
from plugins.module_utils._gpu.values.additions.sharing import sharing_values
from plugins.module_utils._gpu.values.additions.tolerations import toleration_values
from plugins.module_utils._gpu.values.chart.policy import as_spec, embedded_config_maps
from plugins.module_utils._kube.helm.releases import Release
from plugins.module_utils._kube.helm.tree import lookup, merge
from plugins.module_utils._kube.objects import parse_document
from plugins.module_utils._kube.taints import Taint
from plugins.module_utils._operations.export.fleet_export import installation_of
from tests.unit.builders import H100, NOW, gpu_node, node

DEFAULTS = yaml.safe_load((Path(__file__).parents[1] / "sandbox/chart/values.yaml").read_text())
SECRETS = ("hunter2-of-the-proxy", "nvapi-0123456789", "in-a-label-too")
TEXTS = (
    *(
        "570.10",
        "true",
        "on",
        "y",
        "~",
        "",
        "1e3",
        "0o7",
        "012",
        "1:30",
        "2027-01-01",
        "=",
        "<<",
        "a: b",
        "# no",
        " x ",
    ),
    *(
        "{{ $labels.gpu }}",
        "{% raw %}",
        "{# x #}",
        "#jinja2:x",
        "{{ a }}\n{{ b }}\n",
        "x\n\n",
        "\n",
        " a\nb",
        "é\u2028\x85",
    ),
)
OWN_SHARING = "version: v1\nsharing: {timeSlicing: {resources: [{name: nvidia.com/gpu, replicas: 3}]}}\n"
LAYOUTS = {
    "mine": {"1g.10gb": 3, "4g.40gb": 1},
    "kind": {"3g.40gb": 2},
    "570": [
        {"devices": [0], "mig-enabled": False},
        {"devices": [1], "mig-enabled": True, "mig-devices": {"7g.80gb": 1}},
    ],
}
OF_OTHERS = ("node.kubernetes.io/unschedulable", "karpenter.sh/disrupted", "gpuops.fleet/held", "kubernetes.io/arch")


def installed(operator, values):
    stored = parse_document({"metadata": {"name": "release"}})
    release = Release("gpu", "gpu", 1, "deployed", "gpu-operator", "v26.7.0", DEFAULTS, values, "", "secret", stored)
    return installation_of(operator, [release])


def operator_with(values, drivers=()):
    effective = merge(DEFAULTS, values)
    files = {name: ConfigFiles(data) for name, data in embedded_config_maps(effective).items()}
    return Operator("gpu-operator", as_spec(effective), config_maps=files, drivers=drivers)


def fleet_of(nodes, values, drivers=()):
    return Fleet({each.name: each for each in nodes}, NOW, operator=operator_with(values, drivers))


def driver_object(pool, fields):
    note = {driver_objects.ANNOTATION: driver_objects.Declaration(pool, fields).as_text()}
    name = PoolDriver(pool=pool).object_stem
    return parse_document({"metadata": {"name": name, "labels": {MANAGED: "true"}, "annotations": note}})


class Generated:
    """`wanted` holds what each GPU node was given, and so what its exported pool should declare."""

    def __init__(self, seed):
        self._random = random.Random(seed)
        self.values, self.wanted, self._drivers, nodes = self._own_values(), {}, [], [node("system", offers={})]
        for number in range(self._random.randint(0, 4)):
            nodes += self._pool(number)
        fleet = fleet_of(nodes, self.values, self._drivers)
        self.fleet = replace(fleet, nodes={name: self._offering(fleet.gpu_node(name)) for name in fleet.nodes})
        self.installed = installed(self.fleet.operator, self.values)

    def _own_values(self):
        pick = self._random
        parts = [
            {"driver": {"version": "570.10"}},
            {"driver": {"env": [{"name": "A", "value": "b"}, {"name": "NGC_API_KEY", "value": SECRETS[1]}]}},
            {"toolkit": {"env": [{"name": "HTTPS_PROXY", "value": f"http://me:{SECRETS[0]}@proxy"}]}},
            {"daemonsets": {"labels": {"token": SECRETS[2], "copy": SECRETS[2]}}},
            {"daemonsets": {"annotations": {text or "key": pick.choice(TEXTS) for text in pick.sample(TEXTS, 4)}}},
            {"daemonsets": {"tolerations": [{"key": "own", "operator": "Exists"}]}},
            {"gfd": {"env": [{"name": "NOTE", "value": pick.choice(TEXTS)}], "resources": None}},
            {"devicePlugin": {"config": {"create": True, "name": "own", "data": {"three": OWN_SHARING}}}},
        ]
        return merge({"mig": {"strategy": "mixed"}}, *(part for part in parts if pick.random() < 0.5))

    def _pool(self, number):
        pick = self._random
        key = pick.choice([*POOL_LABELS[:3], INSTANCE_TYPE, "example.com/rack"])
        name = pick.choice(["on", "1", "1.10", "gpu"]) + "0" * number
        product = f"{H100}-{number}" if key == "example.com/rack" else H100
        candidates = [Taint("team", "NoSchedule", pick.choice(["true", "7", ""])), Taint(f"k{number}", "NoExecute")]
        taints = [each for each in (*candidates, Taint("model", "NoSchedule", product)) if pick.random() < 0.5]
        self._apply(lambda now: toleration_values(now, taints))
        wanted = {"taints": taints, "mig_config": None, "sharing": None, "driver": None}
        own = {key: name, **self._layout(wanted), **self._sharing(wanted), **self._driver(wanted, number)}
        nodes = []
        for index in range(pick.randint(1, 3)):
            others = [Taint(each, "NoSchedule") for each in OF_OTHERS if pick.random() < 0.2]
            raw = [taint.to_api() for taint in (*others, *taints)]
            nodes.append(gpu_node(product, labels=own, name=f"n{number}-{index}", taints=raw).node)
            self.wanted[nodes[-1].name] = wanted
        return nodes + ([node(f"cpu-{number}", {key: name}, offers={})] if pick.random() < 0.4 else [])

    def _apply(self, addition):
        self.values = merge(self.values, addition(merge(DEFAULTS, self.values)))

    def _layout(self, wanted):
        name = wanted["mig_config"] = self._random.choice([None, None, "all-1g.10gb", *LAYOUTS])
        if name and (name in LAYOUTS or lookup(self.values, "migManager.config")):
            used = [name, *filter(None, (each["mig_config"] for each in self.wanted.values()))]
            declared = parse_definitions({each: LAYOUTS[each] for each in used if each in LAYOUTS})
            self._apply(lambda now: mig_values(now, now, declared, used, fleet_of([], self.values), False))
        return {labels.MIG_CONFIG: name} if name else {}

    def _sharing(self, wanted):
        if self._random.random() < 0.6:
            is_own = lookup(self.values, "devicePlugin.config.data.three") and not wanted["mig_config"]
            return {labels.PLUGIN_CONFIG: "three"} if is_own else {}
        sharing = wanted["sharing"] = Sharing("time_slicing", self._random.choice([2, 4]))
        self._apply(lambda now: sharing_values(now, now, [sharing], Fleet({}, NOW)))
        keys = lookup(self.values, "devicePlugin.config.data")
        return {labels.PLUGIN_CONFIG: next(key for key in keys if key.startswith(f"gpuops-{sharing}-"))}

    def _driver(self, wanted, number):
        if self._random.random() < 0.7:
            return {}
        wanted["driver"] = PoolDriver(
            {"version": "580.10"}, self._random.choice(["gpu", "My pool"]) + "0" * (3 - number)
        )
        self._drivers.append(driver_object(wanted["driver"].pool, wanted["driver"].fields))
        return dict.fromkeys((labels.DRIVER_OWNER, driver_objects.LABEL), self._drivers[-1].name)

    def _offering(self, gpu):
        if not gpu.has_gpu:
            return gpu.node
        offers = expected_resources(gpu, definitions_for(gpu.operator, gpu.name)[gpu.labels[labels.MIG_CONFIG]])
        return replace(gpu.node, allocatable=offers, capacity=offers)
