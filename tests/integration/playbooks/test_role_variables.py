"""A role's argument spec documents every variable, and leaves checking them to the task that uses them."""

import json

from plugins.module_utils._config.module_names import PLAN
from plugins.module_utils._config.specs import options_of

TAINT = "dedicated=ml:NoSchedule"
TAINTS_ROLE = "gpuops.fleet.taints"
FLEET = {"gpu_fleet_nodes": "plain", "gpu_fleet_taints": TAINT}


def test_ansible_doc_shows_every_variable(sandbox):
    shown = sandbox.run("ansible-doc", "--type", "role", "--json", TAINTS_ROLE, check=True)
    listed = json.loads(shown.stdout)[TAINTS_ROLE]["entry_points"]["variables"]["options"]
    assert {f"gpu_fleet_{name}" for option in options_of(PLAN) for name in option.variable_names} <= listed.keys()


def test_survey_text_blanks_omit_and_numbers_pass_and_no_secret_is_printed(cluster, playbooks):
    cluster.add_node("plain")
    plane = cluster.sandbox.control_plane
    fleet = FLEET | {
        "gpu_fleet_host": plane.url,
        "gpu_fleet_api_key": plane.tokens["ansible"],
        "gpu_fleet_ca_cert": str(plane.authority.certificate),
        "gpu_fleet_drain": "busy: wait\ntimeout: 2h",
        "gpu_fleet_max_parallel": " 2 ",
        "gpu_fleet_max_failures": "",
        "gpu_fleet_prune": "",
        "gpu_fleet_toleration_check": "",
        "gpu_fleet_selector": "{{ absent | default(omit) }}",
        "gpu_fleet_node_timeout": 90,
        "gpu_fleet_stuck_for": "5m",
        "gpu_fleet_max_unavailable": 2,
        "gpu_fleet_reason": "{{ undefined_and_not_read_by_this_role }}",
    }
    play = playbooks.play(fleet, "-vvv", roles=[TAINTS_ROLE])
    assert cluster.taints("plain") == [TAINT]
    assert plane.tokens["ansible"] not in play.output


def test_a_role_that_tags_skip_does_not_evaluate_its_variables(playbooks):
    fleet = {"gpu_fleet_kubeconfig": "{{ registered_by_a_skipped_task.path }}"}
    assert playbooks.play(fleet, "--tags", "other", roles=[TAINTS_ROLE]).changed == 0


def test_an_undefined_variable_is_a_failure_in_the_report(cluster, playbooks):
    cluster.add_node("plain")
    report = playbooks.folder / "report.json"
    fleet = FLEET | {"gpu_fleet_max_parallel": "{{ misspelt }}", "gpu_fleet_report_json": str(report)}
    playbooks.play(fleet, roles=[TAINTS_ROLE], fails=True)
    assert "misspelt" in report.read_text()
    assert cluster.taints("plain") == []


def test_nested_aliases_are_refused_before_ansible_expands_them(playbooks):
    levels = "".join(f"  a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 21))
    play = playbooks.play(f"gpu_fleet_drain:\n  a0: &a0 [x]\n{levels}", roles=[TAINTS_ROLE], fails=True)
    assert "gpu_fleet_drain: passes the limit of 500,000 values" in play.output
