"""What only shows through Ansible itself: the action plugin, variables, the action group and the roles."""

import os
import signal

import pytest

from tests.integration.scenes import (
    NEW_DRIVER,
    ROLL,
    await_phase,
    drivers,
    events,
    expire_leases,
    leftovers,
    outdated_nodes,
    working_nodes,
)
from tests.sandbox.cluster import OLD_DRIVER
from tests.sandbox.control_plane import free_ports
from tests.sandbox.hardware import Fault
from tests.sandbox.waiting import wait_until

TAINT = "nvidia.com/gpu=true:NoSchedule"
NO_DEFAULT = {"KUBECONFIG": "/nonexistent"}
TOOLKIT = {"toolkit": {"env": [{"name": "A", "value": "b"}]}}


@pytest.mark.slow
def test_a_vaulted_kubeconfig_serves_the_modules_and_helm(cluster, playbooks):
    working_nodes(cluster, 1)
    password = playbooks.write("password", "correct horse")
    vaulted = playbooks.write("vaulted", cluster.sandbox.kubeconfig.read_text())
    cluster.sandbox.run("ansible-vault", "encrypt", "--vault-password-file", password, vaulted, check=True)
    fleet = {"gpu_fleet_kubeconfig": "vaulted", "gpu_fleet_operator_values": TOOLKIT}
    playbooks.converge(fleet, "--vault-password-file", password, env=NO_DEFAULT)
    assert cluster.release_values()["toolkit"] == TOOLKIT["toolkit"]


@pytest.mark.slow
def test_an_awx_credential_alone_serves_the_modules_and_helm(cluster, playbooks):
    working_nodes(cluster, 1)
    plane = cluster.sandbox.control_plane
    credential = {
        "K8S_AUTH_HOST": plane.url,
        "K8S_AUTH_API_KEY": plane.tokens["ansible"],
        "K8S_AUTH_VERIFY_SSL": "False",
    }
    playbooks.converge({"gpu_fleet_operator_values": TOOLKIT}, env=NO_DEFAULT | credential)
    assert cluster.release_values()["toolkit"] == TOOLKIT["toolkit"]


@pytest.mark.slow
def test_an_inventory_hosts_own_kubeconfig_beats_the_environment(cluster, playbooks):
    working_nodes(cluster, 1)
    elsewhere = {"K8S_AUTH_HOST": f"https://127.0.0.1:{free_ports(1)[0]}", "K8S_AUTH_API_KEY": "of-another-cluster"}
    hosts = {"all": {"hosts": {"paris": {"gpu_fleet_kubeconfig": str(cluster.sandbox.kubeconfig)}}}}
    inventory = playbooks.write("clusters.yml", hosts)
    play = playbooks.converge({"gpu_fleet_operator_values": TOOLKIT}, "-i", inventory, env=NO_DEFAULT | elsewhere)
    assert "changed: [paris]" in play.output
    assert cluster.release_values()["toolkit"] == TOOLKIT["toolkit"]


def test_one_module_defaults_entry_serves_both_collections(cluster, playbooks):
    cluster.add_node("plain")
    tasks = [
        {"gpuops.fleet.gpu_node_taint": {"nodes": ["plain"], "taints": [TAINT]}},
        {"kubernetes.core.k8s_info": {"kind": "Node"}},
    ]
    defaults = {"group/gpuops.fleet.k8s": {"kubeconfig": str(cluster.sandbox.kubeconfig)}}
    playbooks.play(None, tasks=tasks, module_defaults=defaults, env=NO_DEFAULT)
    assert cluster.taints("plain") == [TAINT]


def test_a_null_selector_does_not_mean_everything(cluster, playbooks):
    cluster.add_node("gpu-1", labels={"nvidia.com/gpu.present": "true"})
    play = playbooks.converge({"gpu_fleet_selector": None, "gpu_fleet_taints": [TAINT]}, fails=True)
    assert "selector: is empty" in play.output
    assert cluster.taints("gpu-1") == []


@pytest.mark.slow
def test_variables_may_be_templates_survey_strings_or_omitted(cluster, playbooks):
    cluster.add_node("plain")
    fleet = {
        "value": "true",
        "gpu_fleet_selector": "{{ absent | default(omit) }}",
        "gpu_fleet_max_parallel": "2",
        "gpu_fleet_pools": [{"name": "p", "nodes": ["plain"], "taints": ["nvidia.com/gpu={{ value }}:NoSchedule"]}],
    }
    playbooks.converge(fleet)
    assert cluster.taints("plain") == [TAINT]


def test_a_connection_error_is_one_sentence_with_no_traceback(playbooks):
    host = f"https://127.0.0.1:{free_ports(1)[0]}"
    play = playbooks.converge({"gpu_fleet_host": host, "gpu_fleet_api_key": "t0ken"}, "-vvv", fails=True)
    assert f"The connection to {host} was refused" in play.output


@pytest.mark.slow
def test_each_role_does_its_own_part_of_one_fleet_file(cluster, playbooks):
    working_nodes(cluster, 1, "H100")
    cluster.deadlock("gpu-1")
    fleet = {
        "gpu_fleet_operator_values": {"driver": {"version": NEW_DRIVER}, "mig": {"strategy": "mixed"}},
        "gpu_fleet_allow_driver_restart": True,
        "gpu_fleet_taints": [TAINT],
        "gpu_fleet_mig_configs": {"halves": {"3g.40gb": 2}},
        "gpu_fleet_mig_config": "halves",
    }

    def state_after(*roles):
        play = playbooks.play(fleet, roles=[f"gpuops.fleet.{role}" for role in roles])
        return play.output, (cluster.taints("gpu-1"), cluster.resources("gpu-1"), cluster.driver("gpu-1"))

    sliced = {"nvidia.com/mig-3g.40gb": 4}
    output, state = state_after("report", "driver_recovery")
    assert "error [operand-stuck-terminating] gpu-1" in output
    assert state == ([], {"nvidia.com/gpu": 2}, OLD_DRIVER)
    assert state_after("taints", "mig")[1] == ([TAINT], sliced, OLD_DRIVER)
    assert state_after("operator")[1] == ([TAINT], sliced, OLD_DRIVER)
    assert cluster.release_values()["driver"]["version"] == NEW_DRIVER
    assert state_after("driver_rollout")[1] == ([TAINT], sliced, NEW_DRIVER)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda stop: stop.name)
@pytest.mark.slow
def test_once_its_playbook_is_stopped_a_run_takes_no_other_node(cluster, playbooks, modules, stop):
    names = outdated_nodes(cluster, 2)
    cluster.set_faults("gpu-1", Fault.SLOW_DRIVER_BUILD)
    with playbooks.started({"gpu_fleet_allow_driver_restart": True}) as playbook:
        await_phase(cluster, "gpu-1", "verifying")
        (os.killpg if stop == signal.SIGINT else os.kill)(playbook.pid, stop)  # Ctrl-C reaches the whole group
        wait_until(lambda: playbook.poll() is not None, "the playbook to end")
        cluster.set_faults("gpu-1")
        wait_until(lambda: not playbooks.survivors(), "the module to end")
    assert cluster.driver("gpu-2") == OLD_DRIVER
    assert events(cluster, "gpu-2") == []
    expire_leases(cluster)
    modules.succeed("gpu_driver_rollout", **ROLL)
    assert (drivers(cluster, names), cluster.cordoned(), leftovers(cluster)) == ([NEW_DRIVER] * 2, set(), [])


@pytest.mark.slow
@pytest.mark.parametrize("then", ["all-3g.40gb", None], ids=["another config", "no config"])
def test_a_converge_that_is_killed_in_its_mig_step_is_finished_from_a_changed_file(cluster, playbooks, then):
    names = working_nodes(cluster, 2, "H100", mig={"strategy": "mixed"})
    cluster.cordon("gpu-2")
    cluster.world.delays.mig_apply = float("inf")
    fleet = {"gpu_fleet_max_unavailable": 2}
    with playbooks.started(fleet | {"gpu_fleet_mig_config": "all-1g.10gb"}):
        await_phase(cluster, "gpu-1", "verifying")
    cluster.world.delays.mig_apply = 0.3
    expire_leases(cluster)
    playbooks.converge(fleet | ({"gpu_fleet_mig_config": then} if then else {}))
    halves, sevenths, whole = {"nvidia.com/mig-3g.40gb": 4}, {"nvidia.com/mig-1g.10gb": 14}, {"nvidia.com/gpu": 2}
    assert [cluster.resources(name) for name in names] == ([halves] * 2 if then else [sevenths, whole])
    assert (cluster.cordoned(), leftovers(cluster)) == ({"gpu-2"}, [])


@pytest.mark.slow
def test_relative_paths_in_kubeconfig_start_at_the_working_directory_as_for_kubectl(cluster, playbooks):
    cluster.add_node("plain")
    playbooks.write("staging", cluster.sandbox.kubeconfig.read_text())
    elsewhere = {
        "current-context": "prod",
        "contexts": [{"name": "prod", "context": {"cluster": "prod"}}],
        "clusters": [{"name": "prod", "cluster": {"server": f"https://127.0.0.1:{free_ports(1)[0]}"}}],
    }
    playbooks.write("prod", elsewhere)
    playbooks.converge({"gpu_fleet_nodes": ["plain"], "gpu_fleet_taints": [TAINT]}, env={"KUBECONFIG": "staging:prod"})
    assert cluster.taints("plain") == [TAINT]
