"""What only shows through Ansible itself: the action plugin, variables, the action group and the roles."""

import signal
import subprocess

from tests.integration.scenes import NEW_DRIVER, leftovers, outdated_nodes, record, working_nodes
from tests.sandbox.cluster import OLD_DRIVER
from tests.sandbox.control_plane import free_ports
from tests.sandbox.hardware import Fault
from tests.sandbox.waiting import wait_until

TAINT = "nvidia.com/gpu=true:NoSchedule"
NO_DEFAULT = {"KUBECONFIG": "/nonexistent"}
TOOLKIT = {"toolkit": {"env": [{"name": "A", "value": "b"}]}}


def test_a_vaulted_kubeconfig_serves_the_modules_and_helm(cluster, playbooks):
    working_nodes(cluster, 1)
    password = playbooks.write("password", "correct horse")
    vaulted = playbooks.write("vaulted", cluster.sandbox.kubeconfig.read_text())
    cluster.sandbox.run("ansible-vault", "encrypt", "--vault-password-file", password, vaulted, check=True)
    fleet = {"gpu_fleet_kubeconfig": "vaulted", "gpu_fleet_operator_values": TOOLKIT}
    playbooks.converge(fleet, "--vault-password-file", password, env=NO_DEFAULT)
    assert cluster.release_values()["toolkit"] == TOOLKIT["toolkit"]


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


def test_once_its_playbook_is_killed_a_run_finishes_its_node_and_takes_no_other(cluster, playbooks):
    outdated_nodes(cluster, 2)
    cluster.set_faults("gpu-1", Fault.SLOW_DRIVER_BUILD)
    sandbox = cluster.sandbox
    command = sandbox.command(*playbooks.arguments("gpuops.fleet.converge", {"gpu_fleet_allow_driver_restart": True}))
    silent = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    with subprocess.Popen(command, env=sandbox.environment, **silent) as playbook:
        try:
            wait_until(lambda: (record(cluster, "gpu-1") or {}).get("phase") == "verifying", "the first node")
        finally:
            playbook.send_signal(signal.SIGKILL)
    cluster.set_faults("gpu-1")
    wait_until(lambda: not leftovers(cluster), "the module to end")
    assert (cluster.driver("gpu-1"), cluster.driver("gpu-2"), cluster.cordoned()) == (NEW_DRIVER, OLD_DRIVER, set())
