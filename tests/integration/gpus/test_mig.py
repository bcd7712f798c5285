"""MIG layouts: what goes wrong with NVIDIA's manager in the field, and how each case ends."""

import json

import pytest
import yaml

from tests.integration import proxies
from tests.integration.runners import all_codes, codes, finding, reason, statuses
from tests.integration.scenes import (
    NEW_DRIVER,
    ROLL,
    age_plugin,
    bare_pod,
    dying_after,
    expire_leases,
    leftovers,
    on,
    record,
    uids,
    working_nodes,
)
from tests.sandbox.cluster import NAMESPACE, OLD_DRIVER, VALUES
from tests.sandbox.hardware import Fault
from tests.sandbox.outages import OutageWatch
from tests.sandbox.sandbox import CHART
from tests.sandbox.waiting import wait_until

MIG = "mig_config_apply"
MIXED = {"mig": {"strategy": "mixed"}}
CONFIG, STATE, PLUGIN = "nvidia.com/mig.config", "nvidia.com/mig.config.state", "nvidia.com/gpu.deploy.device-plugin"
WHOLE, SEVENTHS, HALVES = {"nvidia.com/gpu": 2}, {"nvidia.com/gpu": 14}, {"nvidia.com/mig-3g.40gb": 4}
EXEC = {"method": "exec"}


def label(cluster, labels):
    cluster.api.patch("nodes", "gpu-1", {"metadata": {"labels": labels}})


def deploy_labels(cluster):
    return {key: value for key, value in cluster.labels("gpu-1").items() if ".deploy." in key}


def layout(cluster):
    return [gpu.instances for gpu in cluster.world.machines["gpu-1"].gpus]


def published(cluster):
    text = cluster.api.get("configmaps", "gpuops-fleet-mig-config", NAMESPACE)["data"]["config.yaml"]
    return {name: entries[0].get("mig-devices") for name, entries in yaml.safe_load(text)["mig-configs"].items()}


def assert_in_service(cluster, resources):
    assert (cluster.resources("gpu-1"), cluster.cordoned(), leftovers(cluster)) == (resources, set(), [])
    assert "paused" not in str(deploy_labels(cluster))


def talos_node(cluster, **values):
    cluster.add_node("gpu-1", "B200", pool="inference", os=("talos", "v1.11.3"), host_driver=OLD_DRIVER)
    cluster.set_faults("gpu-1", Fault.MIG_MANAGER_HANGS)
    cluster.install_operator({"driver": {"enabled": False}, **MIXED, **values})


class TestAManagerThatHangs:
    @pytest.mark.slow
    def test_a_b200_on_talos_from_end_to_end_and_again_after_a_reboot(self, cluster, playbooks):
        talos_node(cluster)
        job = cluster.run_workload("serving", on("gpu-1"))
        pool = {"name": "inference", "nodes": ["gpu-1"], "mig_config": "b200-mixed", "drain": {"busy": "evict"}}
        fleet = {"gpu_fleet_mig_configs": {"b200-mixed": {"1g.23gb": 3, "4g.90gb": 1}}, "gpu_fleet_pools": [pool]}
        output = playbooks.converge(fleet, "--check", fails=True).output
        assert "[mig-manager-hung] gpu-1" in output
        assert "mig_method" in output

        pool["mig_method"] = "exec"
        output = playbooks.converge(fleet, "--check", "--diff").output
        for shown in (
            "-  nvidia.com/gpu: 2",
            "+  nvidia.com/mig-1g.23gb: 6",
            f"+- default/{job[0]['metadata']['name']}",
        ):
            assert shown in output
        for reboots in (True, False):
            playbooks.converge(fleet)
            assert_in_service(cluster, {"nvidia.com/mig-1g.23gb": 6, "nvidia.com/mig-4g.90gb": 2})
            assert cluster.labels("gpu-1")[CONFIG] == "b200-mixed"
            audit = cluster.sandbox.audit()
            assert (playbooks.converge(fleet).changed, audit.writes()) == (0, [])
            if reboots:
                cluster.reboot("gpu-1")
                wait_until(lambda: cluster.runs_its_operands("gpu-1"), "the node to come back")
                assert layout(cluster) == [{}, {}]

    @pytest.mark.slow
    def test_on_any_other_system_its_log_stops_the_node_early_and_the_next_before_its_drain(self, cluster, modules):
        working_nodes(cluster, 1, "H100")
        cluster.set_faults("gpu-1", Fault.MIG_MANAGER_HANGS)
        assert "method: exec" in finding(modules.fail(MIG, config="all-1g.10gb"), "mig-manager-hung")["remedy"]
        assert cluster.cordoned() == {"gpu-1"}
        audit = cluster.sandbox.audit()
        assert statuses(modules.fail(MIG, config="all-2g.20gb")) == {"gpu-1": "failed"}
        assert audit.writes() == []
        modules.succeed(MIG, config="all-1g.10gb", **EXEC)
        assert_in_service(cluster, SEVENTHS)

    def test_returning_a_rebooted_node_restores_its_layout_under_its_hold(self, cluster, modules):
        talos_node(cluster)
        modules.succeed(MIG, config="all-3g.90gb", **EXEC)
        modules.succeed("gpu_node_drain", nodes=["gpu-1"])
        cluster.reboot("gpu-1")
        with OutageWatch(cluster.api) as outages:
            modules.succeed("gpu_node_drain", nodes=["gpu-1"], state="uncordoned", restore_mig=True, mig_method="exec")
        assert_in_service(cluster, {"nvidia.com/mig-3g.90gb": 4})
        assert all('"holds"' in seen["gpuops.fleet/rollout"] for seen in outages.annotations["gpu-1"][:-1])

    @pytest.mark.slow
    def test_a_driver_rollout_puts_back_the_layout_that_it_wipes(self, cluster, modules):
        working_nodes(cluster, 1, "H100", **MIXED)
        modules.succeed(MIG, config="all-3g.40gb")
        cluster.set_faults("gpu-1", Fault.MIG_MANAGER_HANGS)
        cluster.change_policy({"driver": {"version": NEW_DRIVER}})
        modules.succeed("gpu_driver_rollout", **ROLL, mig_method="exec")
        assert cluster.driver("gpu-1") == NEW_DRIVER
        assert_in_service(cluster, HALVES)

    def test_one_that_finds_no_systemd_at_all_is_not_waited_for(self, cluster, modules):
        working_nodes(cluster, 1, "H100")
        cluster.set_faults("gpu-1", Fault.NO_SYSTEMD)
        assert "initialize systemd" in finding(modules.fail(MIG, config="all-1g.10gb"), "mig-manager-hung")["message"]

    @pytest.mark.slow
    def test_a_layout_for_some_of_the_gpus_is_missed_after_a_reboot(self, cluster, modules):
        cluster.use_mig_file({"first": [{"devices": [0], "mig-enabled": True, "mig-devices": {"3g.90gb": 2}}]})
        talos_node(cluster, migManager={"config": {"name": "mine"}})
        modules.succeed(MIG, config="first", **EXEC)
        cluster.reboot("gpu-1")
        cluster.wait_until_working()
        modules.succeed(MIG, config="first", **EXEC)
        assert_in_service(cluster, {"nvidia.com/gpu": 1, "nvidia.com/mig-3g.90gb": 2})


class TestExec:
    def test_exactly_what_was_paused_is_put_back_beside_a_manager_that_works(self, cluster, modules):
        working_nodes(cluster, 1, "H100")
        label(cluster, {"nvidia.com/gpu.deploy.dcgm-exporter": "false", "nvidia.com/gpu.deploy.client": "mine"})
        before, plugin = deploy_labels(cluster), cluster.operand("gpu-1", "nvidia-device-plugin-daemonset")
        with proxies.tunnel(cluster.sandbox.control_plane.port, []) as proxy:
            modules.succeed(MIG, config="all-1g.10gb", **EXEC, proxy=proxy)
        assert_in_service(cluster, SEVENTHS)
        assert (deploy_labels(cluster), cluster.labels("gpu-1")[CONFIG]) == (before, "all-1g.10gb")
        assert uids([plugin]) != uids([cluster.operand("gpu-1", "nvidia-device-plugin-daemonset")])

    @pytest.mark.slow
    def test_it_waits_for_a_client_in_another_namespace_but_not_for_a_pod_that_no_label_stops(self, cluster, modules):
        working_nodes(cluster, 1, "H100")
        client = {"nvidia.com/gpu.deploy.client": "true"}
        label(cluster, client)
        bare_pod(cluster, "web", "gpu-1", nodeSelector=client)
        template = {
            "metadata": {"labels": {"app": "agent"}},
            "spec": {"nodeSelector": client, "containers": [{"name": "main", "image": "agent:1"}]},
        }
        spec = {"selector": {"matchLabels": {"app": "agent"}}, "template": template}
        cluster.api.create("daemonsets", {"metadata": {"name": "agent"}, "spec": spec}, "default")
        agent = wait_until(lambda: cluster.workload_pods("agent"), "the agent")[0]["metadata"]["name"]
        cluster.api.patch("pods", agent, {"metadata": {"finalizers": ["sandbox.example/slow"]}}, "default")

        run = modules.start(MIG, config="all-1g.10gb", **EXEC)
        operands = ("nvidia-device-plugin-daemonset", "gpu-feature-discovery", "nvidia-dcgm-exporter")
        wait_until(lambda: run.done() or not any(cluster.operand("gpu-1", app) for app in operands), "the pause")
        audit = cluster.sandbox.audit()
        wait_until(lambda: run.done() or sum(r.uri.startswith("/api/v1/pods?") for r in audit.requests()) > 2, "looks")
        assert not run.done(), run.result()
        cluster.api.patch("pods", agent, {"metadata": {"finalizers": None}}, "default")
        assert statuses(run.result()) == {"gpu-1": "changed"}
        assert_in_service(cluster, SEVENTHS)
        assert wait_until(lambda: cluster.workload_pods("agent"), "the agent to return")

    def test_a_failure_carries_the_exit_code_and_the_output(self, cluster, modules):
        working_nodes(cluster, 1, "H100", **MIXED)
        cluster.set_faults("gpu-1", Fault.MIG_APPLY_FAILS, Fault.MIG_MANAGER_HANGS)
        message = modules.fail(MIG, config="all-3g.40gb", **EXEC)["msg"]
        assert 'nvidia-mig-parted exited with 1: "error setting MIGConfig: all orderings failed"' in message
        assert (cluster.cordoned(), cluster.labels("gpu-1")[PLUGIN]) == ({"gpu-1"}, "true")

    def test_it_runs_as_the_impersonated_user_who_may_lack_the_permission(self, cluster, modules):
        working_nodes(cluster, 1, "H100")
        resources = (
            "nodes pods pods/log namespaces configmaps events leases daemonsets controllerrevisions clusterpolicies"
        )
        role = {
            "metadata": {"name": "no-exec"},
            "rules": [{"apiGroups": ["*"], "resources": resources.split(), "verbs": ["*"]}],
        }
        cluster.api.create("clusterroles", role, ignore=[409])
        binding = {"roleRef": {"kind": "ClusterRole", "name": "no-exec"}, "subjects": [{"kind": "User", "name": "sre"}]}
        cluster.api.create("clusterrolebindings", {"metadata": role["metadata"], **binding}, ignore=[409])
        assert "pods/exec" in modules.fail(MIG, config="all-1g.10gb", **EXEC, impersonate_user="sre")["msg"]
        assert (layout(cluster), cluster.labels("gpu-1")[CONFIG], cluster.labels("gpu-1")[PLUGIN]) == (
            [{}, {}],
            "all-disabled",
            "true",
        )

    @pytest.mark.parametrize("last_write", ["paused-for-gpuops-fleet", "'success'"])
    @pytest.mark.slow
    def test_a_run_that_dies_with_the_operands_paused_is_finished(self, cluster, modules, last_write):
        talos_node(cluster)
        modules.fail(MIG, config="all-3g.90gb", **EXEC, wrap_client=dying_after(sending=last_write))
        assert cluster.labels("gpu-1")[PLUGIN] == "paused-for-gpuops-fleet"
        wait_until(lambda: "nvidia.com/gpu.product" not in cluster.labels("gpu-1"), "its GPU labels to go")
        expire_leases(cluster)
        assert "operands-resumed" in all_codes(modules.succeed(MIG, config="all-3g.90gb", **EXEC), "gpu-1")
        assert_in_service(cluster, {"nvidia.com/mig-3g.90gb": 4})


class TestRepairs:
    @pytest.mark.parametrize(("config", "resources"), [("all-1g.10gb", SEVENTHS), ("all-disabled", WHOLE)])
    def test_pending_for_ever_with_the_operands_paused(self, cluster, modules, config, resources):
        working_nodes(cluster, 1, "H100")
        cluster.world.delays.operand_shutdown_timeout = 0
        label(cluster, {CONFIG: "all-1g.10gb"})
        wait_until(lambda: "nvidia.com/gpu.product" not in cluster.labels("gpu-1"), "the operands to stop")
        cluster.world.delays.operand_shutdown_timeout = 300
        assert (cluster.labels("gpu-1")[STATE], cluster.labels("gpu-1")[PLUGIN]) == ("pending", "paused-for-mig-change")
        assert "timed out" in finding(modules.succeed("gpu_fleet_info"), "mig-stuck")["message"]
        modules.succeed(MIG, config=config)
        assert_in_service(cluster, resources)

    def test_a_manager_that_is_at_work_and_a_restarting_plugin_are_left_alone(self, cluster, modules):
        working_nodes(cluster, 1, "H100")
        cluster.world.delays.mig_apply = cluster.world.delays.plugin_start = float("inf")
        label(cluster, {CONFIG: "all-1g.10gb"})
        wait_until(lambda: cluster.labels("gpu-1")[STATE] == "pending", "the manager")
        audit = cluster.sandbox.audit()
        assert statuses(modules.succeed(MIG, config="all-1g.10gb")) == {"gpu-1": "skipped"}
        cluster.world.delays.mig_apply = 0
        wait_until(
            lambda: "-MIG-1g.10gb" in cluster.labels("gpu-1").get("nvidia.com/gpu.product", ""), "the new labels"
        )
        for method in ("label", "exec"):
            assert "operand-starting" in reason(modules.succeed(MIG, config="all-1g.10gb", method=method), "gpu-1")
        assert audit.writes() == []

    def test_a_stale_state_and_an_edited_sharing_config_cost_no_drain(self, cluster, modules):
        def shared(replicas):
            return {"any": f"sharing: {{timeSlicing: {{resources: [{{name: nvidia.com/gpu, replicas: {replicas}}}]}}}}"}

        working_nodes(
            cluster,
            1,
            "H100",
            devicePlugin={"config": {"create": True, "name": "s", "default": "any", "data": shared(2)}},
        )
        age_plugin(cluster, "gpu-1")
        label(cluster, {STATE: "pending"})
        audit = cluster.sandbox.audit()
        assert statuses(modules.succeed(MIG, config="all-disabled")) == {}
        label(cluster, {STATE: "success"})
        for replicas in (4, "four"):
            cluster.api.patch("configmaps", "s", {"data": shared(replicas)}, NAMESPACE)
            assert "plugin-outdated" in reason(modules.succeed(MIG, config="all-disabled"), "gpu-1")
        assert audit.writes() == []

    @pytest.mark.slow
    def test_a_failing_manager_does_not_leave_the_operands_paused(self, cluster, modules):
        working_nodes(cluster, 1, "H100", **MIXED)
        modules.succeed(MIG, config="all-3g.40gb")
        cluster.set_faults("gpu-1", Fault.MIG_APPLY_FAILS)
        assert "all orderings failed" in modules.fail(MIG, config="all-7g.80gb")["msg"]
        assert cluster.labels("gpu-1")[PLUGIN] == "true"

    @pytest.mark.slow
    def test_under_single_an_edit_of_a_layout_that_we_never_applied_and_an_uneven_one(self, cluster, modules):
        def sliced(*counts):
            return {
                "mine": [
                    {"devices": [n], "mig-enabled": True, "mig-devices": {"1g.10gb": count}}
                    for n, count in enumerate(counts)
                ]
            }

        def all_in(count):
            return {"mine": [{**sliced(count)["mine"][0], "devices": "all"}]}

        cluster.world.delays.volume_refresh = 0
        cluster.use_mig_file(all_in(7))
        cluster.add_node("gpu-1", "H100", labels={CONFIG: "mine"})
        cluster.install_operator({**VALUES, "migManager": {"config": {"name": "mine"}}})
        wait_until(lambda: cluster.resources("gpu-1") == SEVENTHS and cluster.is_working("gpu-1"), "the layout")
        for definition, devices in ((all_in(2), 4), (sliced(7, 4), 11)):
            cluster.use_mig_file(definition)
            age_plugin(cluster, "gpu-1")
            modules.succeed(MIG, config="mine")
            assert_in_service(cluster, {"nvidia.com/gpu": devices})

    def test_publishing_does_not_set_a_manager_on_a_busy_node_with_a_layout_made_by_hand(self, cluster, modules):
        working_nodes(cluster, 1, "H100", **MIXED)
        for gpu in cluster.world.machines["gpu-1"].gpus:
            gpu.mig_enabled, gpu.instances = True, {"3g.40gb": 2}
        cluster.world.host("gpu-1").delete_pods("nvidia-device-plugin-daemonset")
        cluster.run_workload("job", {}, limits={"nvidia.com/mig-3g.40gb": 1})
        age_plugin(cluster, "gpu-1")
        plan = modules.fail("gpu_fleet_plan", mig_configs={"halves": {"3g.40gb": 2}})
        assert (finding(plan, "mig-restart-disturbs")["subject"], plan["next_step"]) == ("gpu-1", None)

    @pytest.mark.slow
    def test_success_with_no_devices(self, cluster, modules):
        sevenths = [{"devices": "all", "mig-enabled": True, "mig-devices": {f"1g.{size}gb": 7}} for size in (5, 10)]
        cluster.use_mig_file({"small": sevenths[:1], "right": sevenths[1:]})
        working_nodes(cluster, 1, "H100", migManager={"config": {"name": "mine"}})
        assert "1g.5gb" in finding(modules.fail(MIG, config="small"), "mig-layout-invalid")["message"]
        cluster.world.delays.crash_backoff = 3600  # each new start would make the plugin Ready for a moment
        label(cluster, {CONFIG: "small"})
        wait_until(lambda: "INVALID" in cluster.labels("gpu-1").get("nvidia.com/gpu.product", ""), "the empty GPUs")
        plugin = "nvidia-device-plugin-daemonset"
        wait_until(lambda: "CrashLoopBackOff" in str(cluster.operand("gpu-1", plugin)), "the plugin to crash")
        wait_until(lambda: "mig-drift" in str(modules.succeed("gpu_fleet_info")["findings"]), "the diagnosis")
        assert (cluster.labels("gpu-1")[STATE], cluster.resources("gpu-1")) == ("success", {})
        modules.succeed(MIG, config="right")
        assert_in_service(cluster, SEVENTHS)

    def test_a_plugin_that_missed_a_layout_made_by_hand(self, cluster, modules):
        working_nodes(cluster, 1, "H100", **MIXED)
        for gpu in cluster.world.machines["gpu-1"].gpus:
            gpu.mig_enabled, gpu.instances = True, {"3g.40gb": 2}
        label(cluster, {CONFIG: "all-3g.40gb"})
        age_plugin(cluster, "gpu-1")
        modules.succeed(MIG, config="all-3g.40gb")
        assert_in_service(cluster, HALVES)

    @pytest.mark.slow
    def test_an_edit_in_your_own_config_map_even_where_the_resources_stay_the_same(self, cluster, modules):
        def split(index):
            sliced = {"devices": [index], "mig-enabled": True, "mig-devices": {"3g.40gb": 2}}
            return {"split": [sliced, {"devices": [1 - index], "mig-enabled": False}]}

        cluster.world.delays.volume_refresh = 3600
        cluster.use_mig_file(split(0))
        working_nodes(cluster, 1, "H100", **MIXED, migManager={"config": {"name": "mine"}})
        modules.succeed(MIG, config="split")
        cluster.use_mig_file(split(1))
        assert codes(modules.succeed(MIG, config="split")) == {"gpu-1": "mig-applied"}
        assert layout(cluster) == [{}, {"3g.40gb": 2}]
        audit = cluster.sandbox.audit()
        assert (modules.succeed(MIG, config="split")["changed"], audit.writes()) == (False, [])


class TestAModeChangeThatNeedsAReboot:
    @pytest.mark.parametrize("method", ["label", "exec"])
    def test_is_reported_and_done_once_a_person_reboots(self, cluster, modules, method):
        working_nodes(cluster, 1, "A100")
        cluster.set_faults("gpu-1", Fault.NO_GPU_RESET)
        result = modules.fail(MIG, config="all-1g.5gb", method=method)
        assert "error resetting all GPUs" in finding(result, "mig-reboot-needed")["message"]
        assert (cluster.world.machines["gpu-1"].boots, record(cluster, "gpu-1")["phase"]) == (0, "failed")
        cluster.reboot("gpu-1")
        modules.succeed("gpu_node_drain", nodes=["gpu-1"], state="uncordoned")
        assert_in_service(cluster, SEVENTHS)

    @pytest.mark.slow
    def test_is_waited_for_where_the_manager_may_reboot(self, cluster, modules):
        working_nodes(cluster, 1, "A100", migManager={"env": [{"name": "WITH_REBOOT", "value": "true"}]})
        cluster.set_faults("gpu-1", Fault.NO_GPU_RESET)
        modules.succeed(MIG, config="all-1g.5gb")
        assert cluster.world.machines["gpu-1"].boots == 1
        assert_in_service(cluster, SEVENTHS)


@pytest.mark.slow
def test_an_edited_definition_reaches_each_node_only_after_its_drain(cluster, playbooks, modules):
    working_nodes(cluster, 2, "H100", **MIXED)

    def converge(instances):
        playbooks.write("layouts.yaml", {"version": "v1", "mig-configs": {"slices": instances}})
        fleet = {"gpu_fleet_mig_configs": "layouts.yaml", "gpu_fleet_mig_config": "slices"}
        return playbooks.play(fleet, roles=["gpuops.fleet.mig"])

    converge({"3g.40gb": 2})
    job = cluster.run_workload("job", on("gpu-2"), limits={"nvidia.com/mig-3g.40gb": 1})
    converge({"7g.80gb": 1})
    derived = cluster.labels("gpu-1")[CONFIG]
    assert published(cluster) == {"all-disabled": None, "slices": {"3g.40gb": 2}, derived: {"7g.80gb": 1}}
    assert (cluster.resources("gpu-1"), cluster.resources("gpu-2")) == ({"nvidia.com/mig-7g.80gb": 2}, HALVES)
    assert uids(cluster.workload_pods("job")) == uids(job)

    modules.succeed(MIG, config="slices", drain={"busy": "evict"})
    assert cluster.labels("gpu-2")[CONFIG] == derived
    audit = cluster.sandbox.audit()
    assert (converge({"7g.80gb": 1}).changed, audit.writes()) == (0, [])

    edit = modules.succeed("gpu_operator_values", mig_configs={"slices": {"2g.20gb": 3}})["release_values"]
    assert derived in str(edit)  # still selected
    cluster.helm("upgrade", "gpu-operator", CHART, "--values", "-", input=json.dumps(edit), stdin=None)
    modules.succeed(MIG, config="slices")
    assert cluster.resources("gpu-1") == cluster.resources("gpu-2") == {"nvidia.com/mig-2g.20gb": 6}
    unrelated = {"mig_configs": {"slices": {"2g.20gb": 3}}, "overrides": {"gfd": {"env": []}}}
    assert derived not in str(modules.succeed("gpu_operator_values", **unrelated)["release_values"])
