"""The inventory plugin, and the example that rolls a kernel back with it."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from plugins.inventory.gpu_nodes import EXAMPLES
from tests.integration.scenes import leftovers, working_nodes
from tests.sandbox.hardware import Fault
from tests.sandbox.sandbox import ROOT
from tests.sandbox.waiting import wait_until

EXAMPLE = ROOT / "examples/kernel-rollback"
STRICT = {"ANSIBLE_INVENTORY_UNPARSED_FAILED": "true"}


def listing(sandbox, path, **env):
    return sandbox.run("ansible-inventory", "-i", path, "--list", env=STRICT | env)


def groups(done):
    assert done.returncode == 0, done.stderr
    return {name: sorted(group["hosts"]) for name, group in json.loads(done.stdout).items() if "hosts" in group}


def test_nodes_are_grouped_by_product_pool_mig_config_health_and_the_users_own_rules(cluster, modules, playbooks):
    cluster.add_node("cpu")
    cluster.add_node("l4", "L4", pool="gpu-serving", kernel="6.8.0-90")
    cluster.add_node("h100", "H100", pool="gpu-training", kernel="6.8.0-85")
    cluster.install_operator()
    modules.succeed("mig_config_apply", nodes=["h100"], config="all-1g.10gb")
    cluster.deadlock("l4")
    cluster.cordon("h100")
    shutil.copy(cluster.sandbox.kubeconfig, playbooks.folder / "beside")
    config = {**yaml.safe_load(EXAMPLES), "kubeconfig": "beside", "pools": [{"name": "mine", "nodes": ["h100"]}]}
    audit = cluster.sandbox.audit()
    done = listing(cluster.sandbox, playbooks.write("prod.gpu_nodes.yml", config), KUBECONFIG="/nonexistent")
    of_h100 = (
        "product_nvidia_h100_80gb_hbm3",
        "pool_mine",
        "mig_all_1g_10gb",
        "health_healthy",
        "held",
        "kernel_6_8_0_85",
    )
    of_l4 = ("pool_gpu_serving", "health_operand_stuck_terminating", "kernel_6_8_0_90")
    assert groups(done) == {"gpu_nodes": ["h100", "l4"], **{g: ["h100"] for g in of_h100}, **{g: ["l4"] for g in of_l4}}
    variables = str(json.loads(done.stdout)["_meta"]["hostvars"]["h100"])
    for expected in ("127.0.0.1", "ubuntu", str(playbooks.folder / "beside"), "nvidia.com/gpu.present"):
        assert expected in variables
    assert audit.writes() == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"selectr": "a=b"}, "Did you mean selector"),
        ({"selector": None}, "selector: is empty"),
        ({"cluster_id": "another"}, "not another"),
        ({"kubeconfig": "absent"}, "There is no kubeconfig"),
    ],
)
def test_a_mistake_is_named(sandbox, playbooks, options, message):
    done = listing(sandbox, playbooks.write("gpu_nodes.yml", {"plugin": "gpuops.fleet.gpu_nodes", **options}))
    assert done.returncode != 0
    assert message in " ".join(done.stderr.split())


def test_the_example_rolls_back_the_kernel_of_just_the_broken_node(cluster, playbooks):
    working_nodes(cluster, 2)
    cluster.set_faults("gpu-2", Fault.NO_KERNEL_HEADERS)
    cluster.reboot("gpu-2")
    wait_until(lambda: "CrashLoopBackOff" in str(cluster.operand("gpu-2", "nvidia-driver-daemonset")), "the crash")
    shutil.copytree(EXAMPLE, playbooks.folder, dirs_exist_ok=True)
    real_tasks = [{"ansible.builtin.import_tasks": "tasks/boot-kernel.yml"}]
    playbooks.play(None, "--syntax-check", tasks=real_tasks)
    # A simulated node has no GRUB, so the test does the reboot.
    stand_in = [
        {"ansible.builtin.file": {"path": "{{ playbook_dir }}/{{ inventory_hostname }}.down", "state": "touch"}},
        {"ansible.builtin.wait_for": {"path": "{{ playbook_dir }}/up"}},
    ]
    playbooks.write("tasks/boot-kernel.yml", stand_in)
    with ThreadPoolExecutor(1) as background:
        arguments = ("playbook.yml", {"good_kernel": "6.8.0-85"}, "-i", "cluster.gpu_nodes.yml", "--connection=local")
        play = background.submit(playbooks.run, *arguments)
        wait_until(lambda: (playbooks.folder / "gpu-2.down").exists() or (play.done() and play.result()), "the drain")
        assert cluster.cordoned() == {"gpu-2"}
        cluster.set_faults("gpu-2")
        cluster.reboot("gpu-2")
        playbooks.write("up", "")
        play.result()
    assert (cluster.is_working("gpu-2"), cluster.cordoned(), leftovers(cluster)) == (True, set(), [])
    assert not (playbooks.folder / "gpu-1.down").exists()
