"""Each way in which GPUs reach pods: which pods use them, what a node offers, and what is wrong with it."""

import json
from dataclasses import replace

import pytest

from plugins.module_utils._common.errors import InputError
from plugins.module_utils._common.times import format_timestamp
from plugins.module_utils._config.declared_gpus import declared_gpus
from plugins.module_utils._config.rollout_options import DrainOptions
from plugins.module_utils._gpu.diagnosis.chain import diagnose
from plugins.module_utils._gpu.drivers.versions import working_version
from plugins.module_utils._gpu.fleet import Fleet
from plugins.module_utils._gpu.mig.layout import has_selected_layout
from plugins.module_utils._gpu.occupants import Occupants, share_in_use
from plugins.module_utils._gpu.operands import is_essential
from plugins.module_utils._gpu.supply.counts import gpus_now
from plugins.module_utils._gpu.supply.kinds import kind_of
from plugins.module_utils._gpu.supply.resources import NAMES, known
from plugins.module_utils._gpu.supply.state import Supply, physical_gpus, supply_of
from plugins.module_utils._kube.objects import parse_document
from plugins.module_utils._operations.driver.auto_upgrade_plan import _why_not_emptied
from plugins.module_utils._rollout.planning.drain import plan_drain
from plugins.module_utils._rollout.stored.record import ANNOTATION, Phase, Record
from tests.unit.builders import APPS, LONG_AGO, NOW, daemonset, driver_pod, gpu_node, node, operand, pod

GPU, DEPLOY, PRODUCT = "nvidia.com/gpu", "nvidia.com/gpu.deploy.", "nvidia.com/gpu.product"
PRESENT = {"nvidia.com/gpu.present": "true"}
L4 = {"nvidia.com/mig.capable": "false", "nvidia.com/mig.config": None}
NO_PLUGIN = {"spec": {"devicePlugin": {"enabled": False}}, "pods": {"device-plugin": None}}
JUST_NOW = format_timestamp(NOW - 5)
HAMI = "hami.io/node-nvidia-register"


def asking(*resources, **fields):
    return pod(containers=[{"name": "main", "resources": {"limits": dict.fromkeys(resources, 1)}}], **fields)


def cause(gpu):
    found = diagnose(gpu)
    return found.cause.id if found else None


def without_operator(offers, daemonsets=(), options=None, labels=PRESENT, **fields):
    fleet = Fleet({}, NOW, daemonsets, declared=declared_gpus(options or {}))
    return fleet.node_from(fleet.completed(node(labels=labels, offers=offers, **fields)), (), None, NOW)


def declaring(gpu, **options):
    return replace(gpu, declared=declared_gpus(options))


# A resource's name, the kind of supply that offers it, and the state of a node that offers only that resource.
RESOURCES = [
    (GPU, "device-plugin", Supply.SERVING),
    (f"{GPU}.shared", "device-plugin", Supply.SERVING),
    ("nvidia.com/mig-1g.10gb", "device-plugin", Supply.SERVING),
    ("nvidia.com/gpumem", "hami", Supply.OUT),
    ("nvidia.com/gpucores", "hami", Supply.OUT),
    ("deviceclass.resource.kubernetes.io/gpu.nvidia.com", "dra", Supply.SERVING),
    ("volcano.sh/vgpu-number", "volcano", Supply.SERVING),
    ("volcano.sh/vgpu-memory", "volcano", Supply.OUT),
    ("volcano.sh/gpu-memory", "volcano", Supply.SERVING),
    ("nvidia.com/GA102GL_A10", "passthrough", Supply.SERVING),
    ("nvidia.com/pgpu", "passthrough", Supply.SERVING),
    ("nvidia.com/nvswitch", "passthrough", Supply.OUT),
    ("nvidia.com/NVIDIA_A10-12Q", "vgpu", Supply.SERVING),
]


class TestResourceNames:
    @pytest.mark.parametrize(("resource", "kind", "supply"), RESOURCES)
    def test_each_name_has_its_kind_of_supply(self, resource, kind, supply):
        gpu = without_operator({resource: 2}, labels={})
        assert (gpu.has_gpu, kind_of(gpu).name, supply_of(gpu)) == (True, kind, supply)

    def test_every_row_has_a_name(self):
        """This also fails for a row that an earlier, wider row hides."""
        tested = {known(resource) for resource, _, _ in RESOURCES}
        assert [row.pattern for row in NAMES if row not in tested] == []


class TestUsers:
    @pytest.mark.parametrize(
        "resource",
        [
            *(resource for resource, _, _ in RESOURCES),
            *("aliyun.com/gpu-mem", "tencent.com/vcuda-core", "nvidia.com/a100"),  # unknown, so they may be
            *("example.net/gpu", "example.com/gpu-coprocessor", "example.com/diffuser-gpu"),  # no network card, no FUSE
            *("smarter-devices/nvidia0", "squat.ai/gpu", "huawei.com/vgpu-number"),
        ],
    )
    def test_a_pod_that_asks_for_a_gpu_makes_its_node_busy(self, resource):
        assert plan_drain(Occupants([asking(resource)], NOW), DrainOptions()).obstacle.code == "busy"

    @pytest.mark.parametrize(
        "resource",
        [
            *("nvidia.com/hostdev", "nvidia.com/mlnxnics", "nvidia.com/rdma_shared_a", "vpc.amazonaws.com/efa"),
            *("amd.com/gpu", "gpu.intel.com/i915", "networking.gke.io.networks/gpu-nic0", "devices.kubevirt.io/kvm"),
            *("deviceclass.resource.kubernetes.io/compute-domain-default-channel.nvidia.com", "example.com/licence"),
            *("nvidia.com/RDMA_A", "nvidia.com/roce_gdr", "nvidia.com/rocev2", "smarter-devices/fuse"),
        ],
    )
    def test_other_devices_do_not(self, resource):
        assert Occupants([asking(resource)], NOW).gpu_users() == []

    @pytest.mark.parametrize(
        "meta",
        [
            {"annotations": {"gpu-fraction": "0.5"}},
            {"annotations": {"gpu-memory": "2000"}},
            {"labels": {"runai-gpu-group/1a2b": "1a2b"}},
            {"annotations": {"hami.io/vgpu-devices-allocated": "GPU-1,NVIDIA,3000,0:;"}},
        ],
    )
    def test_a_scheduler_can_give_a_gpu_without_a_resource(self, meta):
        assert plan_drain(Occupants([asking(meta=meta)], NOW), DrainOptions()).obstacle.code == "busy"

    @pytest.mark.parametrize("scope", ["gpu", "all"])
    @pytest.mark.parametrize("namespace", ["kai-resource-reservation", "configured"])
    def test_kais_reservation_pod_is_awaited_but_is_never_evicted_and_blocks_nothing(self, scope, namespace):
        marks = {"labels": {"runai-gpu-group": "1"}, "annotations": {"karpenter.sh/do-not-disrupt": "true"}}
        reservation = pod("gpu-reservation-n-abcde", None, meta={"namespace": namespace, **marks})
        user = asking(meta={"annotations": {"gpu-fraction": "0.5"}})

        def plan(*pods, **options):
            return plan_drain(Occupants(pods, NOW), DrainOptions(scope=scope, **options))

        for overrides in ({}, {"force": True, "ignore_do_not_disrupt": True, "disable_eviction": True}):
            evicting = plan(reservation, user, busy="evict", **overrides)
            assert (evicting.to_evict, evicting.obstacle) == ([user], None)
        assert plan(reservation, user).jobs == [user]
        alone = plan(reservation)
        assert (alone.is_empty, alone.to_evict, alone.obstacle) == (False, [], None)

    def test_a_reservation_pod_that_is_stuck_is_no_users_pod_to_force_and_hinders_the_drain(self):
        meta = {"namespace": "kai-resource-reservation", "deletionTimestamp": LONG_AGO}
        occupants = Occupants([pod("gpu-reservation-n-abcde", None, meta=meta)], NOW)
        assert occupants.gpu_users() == []
        assert "stuck in Terminating" in plan_drain(occupants, DrainOptions()).hindrances[0]

    def test_a_fraction_is_a_job_though_its_name_is_like_a_reservation_pods(self):
        labels = {"app": "hotel-reservation", "runai-gpu-group": "1"}
        user = asking(owner=None, meta={"labels": labels, "annotations": {"gpu-fraction": "0.5"}})
        assert plan_drain(Occupants([user], NOW), DrainOptions()).jobs == [user]

    @pytest.mark.parametrize(
        ("label", "is_user"), [("client", False), ("driver", True), ("dra-driver", True), ("operands", True)]
    )
    def test_a_daemonset_is_stopped_for_us_only_by_a_label_that_the_managers_pause(self, label, is_user):
        own = pod(owner="DaemonSet", nodeSelector={DEPLOY + label: "true"})
        assert Occupants([own], NOW).gpu_users() == ([own] if is_user else [])

    @pytest.mark.parametrize(
        ("offers", "asked", "share"),
        [
            ({GPU: 20}, (GPU, "nvidia.com/gpumem"), 0.05),
            ({"volcano.sh/vgpu-number": 10, "volcano.sh/vgpu-memory": 999}, ("volcano.sh/vgpu-number",), 0.1),
            ({"nvidia.com/pgpu": 2, "nvidia.com/nvswitch": 4}, ("nvidia.com/pgpu", "nvidia.com/nvswitch"), 0.5),
            ({"example.com/gpu": 1}, ("example.com/gpu",), 0),
        ],
    )
    def test_only_devices_count_towards_the_share_in_use(self, offers, asked, share):
        assert share_in_use([asking(*asked)], node(offers=offers), {}) == share


class TestOtherPlugins:
    @pytest.mark.parametrize(
        ("image", "labels", "container", "is_plugin"),
        [
            ("projecthami/hami:v2.10.0", {}, "device-plugin", True),
            ("mirror.example/sharing:1", {"app.kubernetes.io/component": "hami-device-plugin"}, "main", True),
            ("projecthami/volcano-vgpu-device-plugin:v1.11", {}, "main", True),
            ("nvcr.io/nvidia/kubevirt-gpu-device-plugin:v1.4", {}, "main", True),
            ("nvcr.io/nvidia/k8s-dra-driver-gpu:v25.8", {}, "gpus", True),
            ("nvcr.io/nvidia/k8s-dra-driver-gpu:v25.8", {}, "compute-domains", False),
            ("nvcr.io/nvidia/mellanox/sriov-network-device-plugin:1", {}, "main", False),
            ("projecthami/hami-webui-be:v1", {}, "main", False),
        ],
    )
    def test_they_are_protected_from_taints_and_are_no_jobs(self, image, labels, container, is_plugin):
        assert is_essential(daemonset(image, labels, container)) is is_plugin
        containers = [{"name": container, "image": image}]
        own = pod(owner="DaemonSet", meta={"labels": labels}, containers=containers, runtimeClassName="nvidia")
        assert Occupants([own], NOW).gpu_users() == ([] if is_plugin else [own])

    def test_a_taint_that_keeps_one_off_is_named_beside_the_operator(self):
        hami = Fleet({}, NOW, [daemonset("projecthami/hami:v2")]).plugins
        shut_out = gpu_node(**NO_PLUGIN, offers={}, taints=[{"key": "team", "effect": "NoSchedule"}])
        found = diagnose(replace(shut_out, plugins=hami))
        assert (found.cause.id, list(found.finding.fix_values)) == ("taint-not-tolerated", ["tolerations"])
        assert supply_of(replace(shut_out, plugins=hami)) is Supply.OUT

    def test_one_that_the_node_does_not_depend_on_may_be_kept_off(self):
        spare = Fleet({}, NOW, [daemonset("nvcr.io/nvidia/k8s-device-plugin:v0.20.0")]).plugins
        restarted = {"device-plugin": operand("device-plugin", since=JUST_NOW)}
        starting = gpu_node(offers={}, pods=restarted, taints=[{"key": "team", "effect": "NoSchedule"}])
        assert cause(replace(starting, plugins=spare)) == "operand-starting"

    @pytest.mark.parametrize("offers", [{GPU: 20}, {"volcano.sh/vgpu-number": 20, "volcano.sh/vgpu-memory": 999}])
    def test_no_count_is_predicted_without_nvidias_plugin(self, offers):
        shared = gpu_node(**NO_PLUGIN, offers=offers)
        assert (cause(shared), has_selected_layout(shared), physical_gpus(shared)) == (None, None, 2)

    @pytest.mark.parametrize(
        ("register", "count", "expected"),
        [
            ("GPU-1,10,23034,100,NVIDIA-L4,0,true:GPU-2,10,23034,100,NVIDIA-L4,0,true:", 2, None),
            ("GPU-1,10,23034,100,NVIDIA-L4,0,false:", 1, "gpu-unhealthy"),
            (json.dumps([{"id": "GPU-1", "health": True}, {"id": "GPU-2"}]), 2, "gpu-unhealthy"),
            ("[not JSON", None, None),
        ],
    )
    def test_hami_lists_the_physical_gpus(self, register, count, expected):
        hami = without_operator({GPU: 20}, annotations={HAMI: register})
        assert (kind_of(hami).name, physical_gpus(hami), cause(hami)) == ("hami", count, expected)
        assert gpus_now(hami.node) == (count or 0)

    @pytest.mark.parametrize(
        ("offers", "expected"),
        [
            ({"volcano.sh/vgpu-memory": 999, "volcano.sh/vgpu-cores": 200}, ("no-gpus-advertised", Supply.OUT)),
            ({"nvidia.com/gpumem": 999}, ("no-gpus-advertised", Supply.OUT)),
            ({"volcano.sh/gpu-memory": 999}, (None, Supply.SERVING)),
        ],
    )
    def test_memory_and_cores_serve_no_pod_that_must_also_ask_for_a_device(self, offers, expected):
        gpu = gpu_node(**NO_PLUGIN, offers=offers)
        assert (cause(gpu), supply_of(gpu)) == expected

    def test_a_gpu_that_hami_is_told_to_leave_out_is_not_lost(self):
        register = {HAMI: "GPU-1,10,23034,100,NVIDIA-L4,0,true:"}
        before = gpu_node(**NO_PLUGIN, offers={GPU: 10}, annotations=register)
        record = Record(Phase.DRAINING, "", "", "run", LONG_AGO, False, gpus=gpus_now(before.node))
        marks = register | {ANNOTATION: record.as_text()}
        assert cause(gpu_node(**NO_PLUGIN, offers={GPU: 10}, annotations=marks)) is None
        assert cause(gpu_node(count=1, **NO_PLUGIN, offers={GPU: 10}, annotations=marks)) == "gpu-missing"

    def test_a_plugin_on_the_host_needs_no_pod_and_no_label(self):
        assert (cause(host := without_operator({GPU: 4}, labels={})), physical_gpus(host)) == (None, 4)
        assert cause(without_operator({GPU: 3}, capacity={GPU: 4})) == "gpu-unhealthy"
        down = without_operator({}, capacity={GPU: 4})
        assert (cause(down), supply_of(down)) == ("no-gpus-advertised", Supply.OUT)


class TestVirtualMachines:
    @staticmethod
    def passing_through(offers, manager="vfio-manager", unready=None):
        apps = {
            manager: {"name": "nvidia-vfio-manager"},
            "sandbox-device-plugin": {"app": "nvidia-sandbox-device-plugin-daemonset"},
            "sandbox-validator": {"app": "nvidia-sandbox-validator"},
        }
        labels = {DEPLOY + kind: None for kind in APPS} | {DEPLOY + kind: "true" for kind in apps}
        gpu = gpu_node(labels=labels, offers=offers, spec={"sandboxWorkloads": {"enabled": True}})
        pods = [replace(operand("driver", kind != unready), labels=own) for kind, own in apps.items()]
        daemonsets = [daemonset("image", own) for own in apps.values()]
        return replace(gpu, pods=pods, operator=replace(gpu.operator, daemonsets=daemonsets))

    @pytest.mark.parametrize(
        ("resource", "kind"),
        [("GA102GL_A10", "passthrough"), ("pgpu", "passthrough"), ("NVIDIA_A10-12Q", "vgpu")],
    )
    def test_a_working_node_is_healthy(self, resource, kind):
        gpu = self.passing_through({f"nvidia.com/{resource}": 2})
        assert (cause(gpu), kind_of(gpu).name, supply_of(gpu)) == (None, kind, Supply.SERVING)

    def test_its_own_operands_and_its_count_are_checked(self):
        stopped = self.passing_through({}, unready="vfio-manager")
        assert (cause(stopped), supply_of(stopped)) == ("operand-not-ready", Supply.OUT)
        assert cause(self.passing_through({})) == "no-gpus-advertised"
        assert cause(declaring(self.passing_through({"nvidia.com/pgpu": 1}), gpus=2)) == "gpu-missing"

    def test_a_node_that_offers_only_its_switches_is_out(self):
        gpu = self.passing_through({"nvidia.com/nvswitch": 4})
        assert (cause(gpu), supply_of(gpu)) == ("no-gpus-advertised", Supply.OUT)

    def test_the_vgpu_manager_of_an_nvidiadriver_is_an_operand(self):
        labels = {"app": "nvidia-vgpu-manager-rhel9-7d9", "app.kubernetes.io/component": "nvidia-vgpu-host-manager"}
        assert is_essential(daemonset("image", labels))


class TestAnUnknownKind:
    @pytest.mark.parametrize("resource", ["example.com/gpu-slice", "example.com/accelerator"])
    def test_it_is_serving_and_unverified_until_the_remedy_is_applied(self, resource):
        offers = {resource: 8, "rdma/hca": 1}
        found = diagnose(unknown := without_operator(offers))
        assert (found.cause.id, supply_of(unknown)) == ("gpu-supply-unknown", Supply.UNKNOWN)
        patterns = json.loads(found.finding.remedy.partition("gpu_fleet_gpu_resources:")[2])
        taught = without_operator(offers, options={"gpu_resources": patterns})
        assert (cause(taught), supply_of(taught), taught.resources) == (None, Supply.SERVING, {resource: 8})

    def test_a_pattern_makes_a_gpu_node_of_one_without_labels(self):
        options = {"gpu_resources": ["example.com/acc*"]}
        assert not without_operator({"example.com/accelerator": 1}, labels={}).has_gpu
        down = without_operator({}, labels={}, capacity={"example.com/accelerator": 1}, options=options)
        assert (cause(down), supply_of(down)) == ("no-gpus-advertised", Supply.OUT)

    def test_another_device_does_not_hide_that_the_plugin_is_down(self):
        assert supply_of(gpu_node(offers={"example.com/licence": 1})) is Supply.OUT

    @pytest.mark.parametrize("card", ["nvidia.com/resibp24s0", "nvidia.com/rail0"])
    def test_nor_does_a_network_card_whose_name_could_be_a_gpus(self, card):
        stopped = gpu_node(offers={card: 8}, pods={"device-plugin": None})
        withdrawn = without_operator({card: 8}, capacity={card: 8, GPU: 8})
        assert [supply_of(stopped), supply_of(withdrawn)] == [Supply.OUT] * 2
        assert cause(withdrawn) == "no-gpus-advertised"

    def test_a_wildcard_takes_in_no_network_card_but_a_full_name_does(self):
        offers = {"nvidia.com/hostdev": 8}
        assert without_operator(offers, options={"gpu_resources": ["nvidia.com/*"]}).resources == {}
        assert without_operator(offers, options={"gpu_resources": list(offers)}).resources == offers

    @pytest.mark.parametrize("labels", [{}, L4])
    def test_a_declared_resource_beside_nvidias_is_no_fault_and_no_further_gpu(self, labels):
        gpu, name = gpu_node(labels=labels, offers={GPU: 2, "aliyun.com/gpu-mem": 45}), "aliyun.com/gpu-mem"
        both = replace(gpu, node=replace(gpu.node, declared_resources=frozenset({name})))
        assert (cause(both), physical_gpus(both)) == (None, 2)

    @pytest.mark.parametrize(
        ("pattern", "word"),
        [("*", "cpu"), ("mem*", "memory"), ("*/*", "every"), ("gpu", "domain"), ("a/.+", "wildcards"), ("", "name")],
    )
    def test_a_bad_pattern_is_refused(self, pattern, word):
        with pytest.raises(InputError, match=f"gpu_resources: .*{word}"):
            declared_gpus({"gpu_resources": [pattern]})


class TestCounts:
    @staticmethod
    def sliced_in_time(offered, replicas=8, capacity=None, labels=None, **fields):
        sharing = {"timeSlicing": {"resources": [{"name": GPU, "replicas": replicas}]}}
        return gpu_node(
            labels=L4 | (labels or {}),
            spec={"devicePlugin": {"config": {"name": "plugin", "default": "any"}}},
            files={"plugin": {"any": json.dumps({"sharing": sharing})}},
            offers={GPU: offered},
            capacity={GPU: capacity or offered},
            **fields,
        )

    @pytest.mark.parametrize(
        ("offered", "capacity", "expected"),
        [(16, 16, None), (4, 4, "plugin-outdated"), (32, 32, "plugin-outdated"), (8, 16, "gpu-unhealthy")],
    )
    def test_a_node_must_offer_what_its_sharing_config_means(self, offered, capacity, expected):
        assert cause(self.sliced_in_time(offered, capacity=capacity)) == expected

    @pytest.mark.parametrize("replicas", [0, -1, False, "4", None])
    @pytest.mark.parametrize("labels", [{}, {"nvidia.com/mig.config": "all-disabled"}])
    def test_a_config_with_impossible_replicas_shares_nothing(self, replicas, labels):
        gpu = self.sliced_in_time(2, replicas, labels=labels)
        assert (cause(gpu), physical_gpus(gpu)) == (None, 2)

    def test_replicas_are_not_taken_for_gpus(self):
        assert cause(declaring(self.sliced_in_time(16), gpus=4)) == "gpu-missing"

    @pytest.mark.parametrize("labels", [{}, L4])
    def test_a_second_model_is_no_drift_and_counts(self, labels):
        mixed = declaring(gpu_node(labels=labels, offers={GPU: 3}), gpus=3)
        assert (cause(mixed), has_selected_layout(mixed)) == (None, None)

    def test_a_surplus_that_replicas_could_explain_needs_the_number_of_gpus(self):
        spec = {"devicePlugin": {"config": {"name": "plugin"}}}
        doubled = gpu_node(labels=L4, offers={GPU: 4}, spec=spec)
        assert (cause(doubled), cause(declaring(doubled, gpus=4))) == ("plugin-outdated", None)
        assert cause(gpu_node(labels=L4, offers={GPU: 4})) is None

    def test_slices_that_the_kubelet_still_reports_are_no_second_model(self):
        restarted = {"device-plugin": operand("device-plugin", since=JUST_NOW)}
        assert has_selected_layout(gpu_node(strategy="single", offers={GPU: 14}, pods=restarted)) is False

    def test_a_product_name_that_is_too_long_for_a_label_is_not_awaited(self):
        labels = {PRODUCT: None, "nvidia.com/mig.config": "all-1g.24gb", "nvidia.com/mig.strategy": "single"}
        entry = {"devices": "all", "mig-enabled": True, "mig-devices": {"1g.24gb": 4}}
        files = {"mine": {"config.yaml": json.dumps({"version": "v1", "mig-configs": {"all-1g.24gb": [entry]}})}}
        spec = {"migManager": {"config": {"name": "mine"}}}
        sliced = gpu_node(count=8, strategy="single", labels=labels, offers={GPU: 8}, files=files, spec=spec)
        assert (cause(sliced), has_selected_layout(sliced), physical_gpus(sliced)) == (None, True, 2)
        assert gpus_now(sliced.node) == 0

    def test_a_pools_number_replaces_the_fleets(self):
        pools = [{"name": "small", "nodes": ["n"], "gpus": 2}]
        assert cause(declaring(gpu_node(), gpus=8)) == "gpu-missing"
        assert cause(declaring(gpu_node(), gpus=8, pools=pools)) is None
        assert cause(declaring(gpu_node(), gpus=1)) is None

    def test_only_a_pools_number_holds_for_a_node_without_any_gpu(self):
        pools = [{"name": "gpu", "nodes": ["n"], "gpus": 2}]
        assert cause(without_operator({}, labels={}, options={"pools": pools})) == "gpu-missing"
        assert cause(without_operator({}, labels={}, options={"gpus": 2})) is None

    def test_a_number_that_nothing_shows_is_not_verified(self):
        assert cause(without_operator({"nvidia.com/NVIDIA_A10-12Q": 4}, options={"gpus": 2})) == "gpu-count-unknown"


class TestDrivers:
    @staticmethod
    def under_objects(*selectors, kind="ClusterPolicy"):
        def document(name, **body):
            return parse_document({"metadata": {"name": name}, **body})

        spec = {"driver": {"useNvidiaDriverCRD": True}}
        gpu = gpu_node(spec=spec, pods={"driver": None})
        drivers = [document("pool", spec={"nodeSelector": selector}) for selector in selectors]
        return replace(gpu, operator=replace(gpu.operator, policy=document("p", kind=kind, spec=spec), drivers=drivers))

    @pytest.mark.parametrize(
        ("selectors", "expected"),
        [([], "driver-unowned"), ([{"pool": "other"}], "driver-unowned"), ([{}], "operand-not-ready")],
    )
    def test_a_node_that_has_lost_its_driver_pod_is_not_healthy(self, selectors, expected):
        assert cause(self.under_objects(*selectors)) == expected

    @pytest.mark.parametrize(
        ("tag", "ready", "label", "expected"),
        [
            ("580-6.8.0-ubuntu24.04", True, "580.95.05", "580.95.05"),
            ("999.1-ubuntu24.04", False, "580.95.05", "580.95.05"),
            ("999.1-ubuntu24.04", False, None, None),
            ("580.95.05-ubuntu24.04", True, None, "580.95.05"),
        ],
    )
    def test_the_report_has_the_version_that_is_loaded(self, tag, ready, label, expected):
        own = driver_pod(ready, {})
        own = replace(own, containers=[own.containers[0]._replace(image=f"driver:{tag}")])
        gpu = gpu_node(labels={"nvidia.com/cuda.driver-version.full": label}, pods={"driver": own})
        assert working_version(gpu) == expected


def test_nvidias_upgrade_controller_evicts_only_the_pods_that_ask_by_its_names():
    def obstacle(resource):
        return _why_not_emptied(gpu_node(), Occupants([asking(resource)], NOW))

    assert obstacle(GPU) is None
    assert "it does not evict ns/p" in obstacle("volcano.sh/vgpu-number")
