"""The event filter, loaded by its path as ansible-rulebook loads it."""

import runpy
from pathlib import Path

import pytest

main = runpy.run_path(str(Path(__file__).parents[3] / "extensions/eda/plugins/event_filter/node_alerts.py"))["main"]
NOT_NAMES = [
    "{{ 1 + 1 }}",
    "a,b",
    "a b",
    "*",
    "~a",
    "!a",
    "a\n",
    "",
    " ",
    "-a",
    "é",
    "a" * 254,
    None,
    1,
    ["a"],
    {"a": 1},
]


def alert(status="firing", **labels):
    return {"status": status, "labels": {"alertname": "Fault", "cluster": "paris", "node": "gpu-1", **labels}}


def events(*alerts, names=("Fault", "Xid")):
    return main({"payload": {"alerts": list(alerts)}, "meta": {"hosts": "all"}}, names)


def test_each_firing_alert_of_a_listed_name_gives_two_names_and_nothing_else():
    cluster, node = "arn:aws:eks:eu-west-3:1:cluster/Prod_1", "ip-10-0-0-1.ec2.internal"
    assert events(
        alert(summary="{{ 1 + 1 }}") | {"meta": {"hosts": "all"}},
        alert("resolved", node="gpu-2"),
        alert(alertname="Other", node="gpu-3"),
        alert(alertname="Xid", cluster=cluster, node=node),
    ) == [{"cluster": "paris", "node": "gpu-1"}, {"cluster": cluster, "node": node}]


def test_one_name_given_as_text_matches_only_itself():
    assert [len(events(alert(alertname=name), names="Fault")) for name in ("Fault", "F", "")] == [1, 0, 0]


@pytest.mark.parametrize("label", ["cluster", "node"])
@pytest.mark.parametrize("value", NOT_NAMES, ids=lambda value: ascii(value)[:20])
def test_a_label_that_is_not_one_name_drops_only_its_alert(label, value, caplog):
    assert events(alert(**{label: value}), alert(node="gpu-2")) == [{"cluster": "paris", "node": "gpu-2"}]
    assert f"label {label}" in caplog.text


@pytest.mark.parametrize(
    "payload", [None, [], "text", {}, {"alerts": {}}, {"alerts": [None, 1, {"status": "firing", "labels": []}]}]
)
def test_any_other_body_gives_no_event(payload):
    assert main({"payload": payload}, ["Fault"]) == []
