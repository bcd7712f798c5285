"""On the controller a module runs from the installed collection. Anywhere else, Ansible packs it."""

import json
import re
import shlex

import pytest

TAINT = "nvidia.com/gpu=true:NoSchedule"
TASK = {"gpuops.fleet.gpu_node_taint": {"nodes": ["plain"], "taints": [TAINT]}}
AWKWARD = '""" \'\'\' \\" \\\\ \\N{x} \\u12 \n é 🙂 <<INCLUDE_ANSIBLE_MODULE_JSON_ARGS>> \\'
# Ansible's local connection under another name, so the action takes this machine for a jump host.
ELSEWHERE = """
from ansible.plugins.connection import local

DOCUMENTATION = local.DOCUMENTATION.replace("name: local", "name: elsewhere")


class Connection(local.Connection):
    transport = "elsewhere"
"""


@pytest.fixture
def other_python(sandbox, playbooks):
    script = playbooks.write("python", f'#!/bin/sh\nexec {shlex.join(sandbox.command("python"))} "$@"\n')
    script.chmod(0o755)
    return {"ansible_python_interpreter": str(script)}


def module_files(play):
    return re.findall(r"Using module file .*/(\w+)\.py", play.output)


def test_both_ways_give_the_same_results(cluster, playbooks, other_python):
    cluster.add_node("plain")
    tasks = [
        TASK,
        {"gpuops.fleet.gpu_node_taint": {"selector": "no=node", "taints": [TAINT]}},
        {"gpuops.fleet.gpu_node_taint": {"nodes": ["plain"], "taints": [TAINT], "watch": AWKWARD}},
        {"gpuops.fleet.gpu_node_taint": {"nodes": ["plain"], "misspelt": True}},
    ]
    both = [{**task, "vars": own, "ignore_errors": True} for own in ({}, other_python) for task in tasks]
    saved = [{**task, "register": f"result{number}"} for number, task in enumerate(both)]
    content = "{{ [" + ", ".join(task["register"] for task in saved) + "] | to_json }}"
    path = playbooks.folder / "results.json"
    write = {"ansible.builtin.copy": {"content": content, "dest": str(path)}, "check_mode": False}
    play = playbooks.play(None, "--check", "--diff", "-vvv", tasks=[*saved, write])
    assert module_files(play)[:8] == ["_installed"] * 4 + ["gpu_node_taint"] * 4
    results = json.loads(path.read_text())
    assert results[:4] == results[4:]
    tainting, warned, awkward, misspelt = results[:4]
    assert (tainting["changed"], bool(tainting["diff"]), cluster.taints("plain")) == (True, True, [])
    assert "It matches no node" in str(warned["warnings"])
    assert awkward["msg"].startswith("watch: ")
    assert "(gpuops.fleet.gpu_node_taint)" in misspelt["msg"]


def test_ansible_packs_a_module_that_does_not_run_as_the_controller_does(cluster, playbooks, other_python):
    cluster.add_node("plain")
    local = {"ansible_connection": "local"}
    own = {**local, "ansible_python_interpreter": "{{ ansible_playbook_python }}"}
    inventory = playbooks.write("hosts.yml", {"all": {"hosts": {"own": own, "other": local | other_python}}})
    sudo = playbooks.write("sudo", '#!/bin/sh\nwhile [ "$1" != /bin/sh ]; do shift; done\nexec "$@"\n')
    sudo.chmod(0o755)
    become = {"become": True, "vars": {"ansible_become_exe": str(sudo)}}
    ways = [{"delegate_to": "own"}, {"delegate_to": "other"}, become, {"async": 300, "poll": 1}]
    fleet = {"ansible_async_dir": str(playbooks.folder / "jobs")}
    play = playbooks.play(fleet, "-i", inventory, "-vvv", tasks=[TASK | way for way in ways])
    assert module_files(play)[:4] == ["_installed", *["gpu_node_taint"] * 3]
    assert cluster.taints("plain") == [TAINT]


def test_ansible_packs_a_module_for_a_connection_that_is_not_local(cluster, playbooks):
    cluster.add_node("plain")
    (playbooks.folder / "connection_plugins").mkdir()
    playbooks.write("connection_plugins/elsewhere.py", ELSEWHERE)
    python = {"ansible_python_interpreter": "{{ ansible_playbook_python }}"}  # so only the connection differs
    hosts = {"jump": {"ansible_connection": "elsewhere"}, "own": {"ansible_connection": "local"}}
    inventory = playbooks.write("hosts.yml", {"all": {"hosts": hosts, "vars": python}})
    in_turn = {"delegate_to": "{{ item }}", "loop": ["own", "jump", "own"], "check_mode": True}
    play = playbooks.play(None, "-i", inventory, "-vvv", hosts="jump", tasks=[TASK | in_turn, TASK])
    assert module_files(play) == ["_installed", "gpu_node_taint"] * 2
    assert cluster.taints("plain") == [TAINT]


@pytest.mark.slow
def test_ansible_packs_a_module_whose_files_are_to_be_kept(cluster, playbooks):
    cluster.add_node("plain")
    play = playbooks.play(None, "-vvv", tasks=[TASK], env={"ANSIBLE_KEEP_REMOTE_FILES": "true"})
    assert module_files(play) == ["gpu_node_taint"]


def test_the_tasks_environment_applies_and_the_playbooks_folder_is_not_imported(cluster, playbooks):
    cluster.add_node("plain")
    (playbooks.folder / "plays").mkdir()
    for name in ("json", "kubernetes", "urllib3"):
        playbooks.write(f"plays/{name}.py", "raise SystemExit('imported')")
    task = TASK | {"environment": {"KUBECONFIG": str(cluster.sandbox.kubeconfig)}}
    playbook = playbooks.write("plays/play.yml", [{"hosts": "localhost", "gather_facts": False, "tasks": [task]}])
    play = playbooks.run(playbook, {"unrelated": 1}, "-vvv", env={"KUBECONFIG": "/nonexistent"})
    assert (module_files(play), cluster.taints("plain")) == (["_installed"], [TAINT])


def test_a_plain_login_imports_neither_kubernetes_nor_requests_and_shows_no_secret(cluster, playbooks):
    cluster.add_node("plain")
    plane, home = cluster.sandbox.control_plane, playbooks.folder / "home"
    login = {"host": plane.url, "api_key": "{{ lookup('env', 'TOKEN') }}", "validate_certs": False}
    for name in ("kubernetes", "requests"):
        (playbooks.folder / "libraries" / name).mkdir(parents=True)
        playbooks.write(f"libraries/{name}/__init__.py", "raise SystemExit('imported')")
    task = TASK | {"environment": {"PYTHONPATH": str(playbooks.folder / "libraries")}}
    env = {"TOKEN": plane.tokens["ansible"], "ANSIBLE_HOME": str(home)}
    play = playbooks.play(None, "-vvv", tasks=[task], module_defaults={"group/gpuops.fleet.k8s": login}, env=env)
    assert cluster.taints("plain") == [TAINT]
    assert env["TOKEN"] not in play.output  # which shows each command line
    assert " PUT " not in play.output  # and each file that Ansible writes for the module
    kept = {path.name.partition(".")[0] for path in (home / "gpuops.fleet/bytecode").rglob("*.pyc")}
    assert {"node_taint", "_kubeconfigs"} <= kept  # one of the module's files, and one of the action's


@pytest.mark.slow
def test_odd_arguments_and_an_odd_locale_give_the_same_message_both_ways(cluster, playbooks, other_python):
    cluster.add_node("plain")
    arguments, strict = (
        TASK["gpuops.fleet.gpu_node_taint"],
        {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"},
    )
    odd = {
        "'syslog.LOG_USER' is not a duration": {"watch": "syslog.LOG_USER"},
        "module: installed.": {"installed": True},
        "can't encode": {"watch": "{{ lookup('env', 'ODD') }}"},
        "'soon' is not a duration": {"watch": "soon"},
    }
    tasks = [
        {"gpuops.fleet.gpu_node_taint": arguments | more, "vars": own, "environment": strict, "ignore_errors": True}
        for own in ({}, other_python)
        for more in odd.values()
    ]
    env = {"ODD": "\udcff", "ANSIBLE_HOME": str(playbooks.folder / "höme"), "PYTHONPYCACHEPREFIX": ""}
    play = playbooks.play({"ansible_syslog_facility": "LOG_LOCAL0"}, tasks=tasks, env=env)
    failures = [line for line in play.output.splitlines() if line.startswith("fatal:")]
    assert [said for said, line in zip([*odd, *odd], failures, strict=True) if said not in line] == []
