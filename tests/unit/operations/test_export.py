"""The exported fleet file, read by Ansible's own loader and judged by the code that a converge decides with."""

from dataclasses import replace

import pytest
import yaml
from ansible.module_utils.common.arg_spec import ArgumentSpecValidator
from ansible.parsing.dataloader import DataLoader

from plugins.module_utils._common.secrets import find_secrets
from plugins.module_utils._common.splicing import is_same
from plugins.module_utils._config.specs import argument_spec
from plugins.module_utils._config.targets import Targets
from plugins.module_utils._config.variables import PREFIX
from plugins.module_utils._gpu import labels
from plugins.module_utils._gpu.fleet import Fleet
from plugins.module_utils._gpu.mig.request import request_for
from plugins.module_utils._gpu.placement.tainting import plan_present
from plugins.module_utils._kube.helm.tree import merge
from plugins.module_utils._kube.taints import Taint
from plugins.module_utils._operations.export.describe import describe
from plugins.module_utils._operations.export.render import render
from plugins.module_utils._operations.values.draft import Draft
from plugins.module_utils._operations.values.owner import Route
from plugins.module_utils._operations.values.request import Request
from tests.unit.builders import H100, NOW, gpu_node
from tests.unit.exported_fleets import DEFAULTS, SECRETS, Generated, driver_object, fleet_of, installed

POOL = "karpenter.sh/nodepool"
TOLERANT = {
    "daemonsets": {"tolerations": [{"operator": "Exists"}]},
    "node-feature-discovery": {"worker": {"tolerations": [{"operator": "Exists"}]}},
}
VALIDATOR = ArgumentSpecValidator(argument_spec("gpu_fleet_plan"))


class KnownDraft(Draft):
    def __init__(self, request, fleet, installation):
        self._known = installation
        super().__init__(None, request, fleet, will_apply=True)

    def _read_installation(self):
        return self._known


def loaded(text):
    return DataLoader().load(text)


def request_of(variables):
    result = VALIDATOR.validate({name.removeprefix(PREFIX): value for name, value in variables.items()})
    assert result.error_messages == []
    return Request.parse(result.validated_parameters, Targets.parse(result.validated_parameters))


def exported(nodes, values=TOLERANT, drivers=(), **changes):
    fleet = fleet_of(nodes, values, drivers)
    return render(describe(fleet, replace(installed(fleet.operator, values), **changes), "id"))


def member(name, *taints, product=H100, count=2, **own):
    raw, offers = [taint.to_api() for taint in taints], {labels.WHOLE_GPU: count}
    return gpu_node(product, count, labels={POOL: "a", **own}, name=name, taints=raw, offers=offers).node


def comments(text):
    return " ".join(line.strip()[2:] for line in text.split("\n") if line.strip().startswith("# "))


@pytest.mark.parametrize("seed", range(80))
def test_a_converge_on_the_export_of_a_uniform_fleet_writes_nothing_and_keeps_the_secrets(seed):
    made = Generated(seed)
    text = render(describe(made.fleet, made.installed, "id"))
    assert not any(secret in text for secret in SECRETS)
    assert "disagree" not in text
    assert "gpuops-" not in text
    variables = loaded(text)
    request = request_of(variables)
    assert is_same(KnownDraft(request, made.fleet, made.installed).values, made.values)
    assert request.overrides.get("daemonsets", {}).get("annotations") == made.values.get("daemonsets", {}).get(
        "annotations"
    )
    for token in yaml.parse(text):
        if isinstance(token, yaml.ScalarEvent) and any(mark in token.value for mark in ("{{", "{%", "{#")):
            assert token.tag == "!unsafe"

    settings = request.targets.resolve(made.fleet.nodes)
    assert settings.keys() == made.wanted.keys()
    for name, own in settings.items():
        node, wanted = made.fleet.gpu_node(name), made.wanted[name]
        assert {taint.identity for taint in own.taints or ()} == {taint.identity for taint in wanted["taints"]}
        assert not plan_present(node.node, own.taints or (), prune=True).has_changes
        assert (own.gpus, own.mig_config, own.sharing) == (2, wanted["mig_config"], wanted["sharing"])
        assert own.driver == wanted["driver"]
        assert not own.mig_config or request_for(node, own.mig_config).entry == node.labels[labels.MIG_CONFIG]

    edit = {"driver": {"kernelModuleType": "open"}, "toolkit": {"enabled": True}}
    edited = KnownDraft(replace(request, overrides=merge(request.overrides, edit)), made.fleet, made.installed)
    assert is_same(edited.values, merge(made.values, edit))
    assert set(find_secrets(edited.values)) == set(find_secrets(made.values))


def test_what_the_nodes_disagree_on_is_named_and_not_declared():
    odd = member("b", Taint("team", "NoSchedule", "y"), count=4, **{labels.MIG_CONFIG: "all-1g.10gb"})
    text = exported([member("a", Taint("team", "NoSchedule", "x"), Taint("only", "NoSchedule")), odd])
    assert loaded(text)["gpu_fleet_pools"] == [{"name": "a", "selector": f"{POOL}=a"}]
    for words in ("2 on a; 4 on b", "it is on a, but not on b", "value of the taint team", "all-1g.10gb on b"):
        assert words in comments(text)


def test_a_taint_follows_a_label_only_where_that_is_plainly_the_pattern():
    def nodes(name, product, zone):
        taints = (
            Taint("model", "NoSchedule", product),
            Taint("zone", "NoSchedule", zone),
            Taint("p", "NoSchedule", "a"),
        )
        return member(name, *taints, product=f"{product}-SHARED", rack=zone)

    assert loaded(exported([nodes("a", "L4", "z1"), nodes("b", "T4", "z2")]))["gpu_fleet_pools"][0]["taints"] == [
        {"key": "model", "value_from_label": labels.PRODUCT, "strip_suffixes": True, "effect": "NoSchedule"},
        "p=a:NoSchedule",
        {"key": "zone", "value_from_label": "rack", "effect": "NoSchedule"},
    ]


def test_a_taint_that_would_need_a_toleration_is_only_named():
    text = exported([member("a", Taint("team", "NoSchedule"))], values={})
    assert "taints" not in loaded(text)["gpu_fleet_pools"][0]
    assert "does not tolerate" in comments(text)


@pytest.mark.parametrize(
    ("second", "selections"),
    [
        ({}, [f"{labels.PRESENT}=true"]),
        ({"product": "L4", "team": "x"}, ["team=x", f"{labels.PRODUCT}={H100}"]),
        ({"product": "L4-MIG-1g.5gb"}, [["b"], f"{labels.PRODUCT}={H100}"]),
    ],
)
def test_without_a_clouds_labels_a_lasting_label_is_preferred(second, selections):
    pools = loaded(exported([member("a", **{POOL: None}), member("b", **{POOL: None}, **second)]))["gpu_fleet_pools"]
    assert [pool.get("selector") or pool["nodes"] for pool in reversed(pools)] == selections


def test_a_driver_is_declared_for_several_groups_but_not_with_a_secret():
    own = driver_object("wide", {"version": "580.10"})
    secret = driver_object("c", {"version": "580.10", "env": [{"name": "TOKEN", "value": SECRETS[0]}]})
    owners = {"a": own, "b": own, "c": secret}
    nodes = [member(name, **{POOL: name, labels.DRIVER_OWNER: owner.name}) for name, owner in owners.items()]
    text = exported(nodes, drivers=[own, secret])
    with_driver = [pool for pool in loaded(text)["gpu_fleet_pools"] if "driver" in pool]
    assert with_driver == [{"name": "wide", "selector": f"{POOL} in (a, b)", "driver": {"version": "580.10"}}]
    assert SECRETS[0] not in text


def test_our_tolerations_and_a_copy_of_the_defaults_are_left_out():
    added = {"key": "team", "operator": "Exists", "effect": "NoSchedule"}
    worker = DEFAULTS["node-feature-discovery"]["worker"]["tolerations"]
    ours = {
        "daemonsets": {"tolerations": [{"key": "own", "operator": "Exists"}, added]},
        "node-feature-discovery": {"worker": {"tolerations": [*worker, added]}},
    }
    text = exported([member("a", Taint("team", "NoSchedule"))], merge(DEFAULTS, ours))
    assert loaded(text)["gpu_fleet_operator_values"] == {
        "daemonsets": {"tolerations": [{"key": "own", "operator": "Exists"}]},
        "driver": {"version": DEFAULTS["driver"]["version"]},
    }


def test_a_value_that_a_converge_would_refuse_is_left_out():
    text = exported([], {"driver": {"version": "570.10", "enabled": "false"}, "mig.strategy": "mixed"})
    assert loaded(text)["gpu_fleet_operator_values"] == {"driver": {"version": "570.10"}}
    assert "driver.enabled, mig.strategy" in comments(text)


@pytest.mark.parametrize("end", ["\n", "\r", "\x85", "\u2028", "\x1b", "\uffff"])
def test_text_from_the_cluster_stays_in_its_comment(end):
    text = exported([], {"daemonsets": {"annotations": {f"password{end}gpu_fleet_fix: true{end}": "secret-value"}}})
    assert loaded(text).keys() == {"gpu_fleet_cluster_id", "gpu_fleet_pools"}


@pytest.mark.parametrize(("route", "words"), [(Route.COMMIT, "Flux applies them"), (Route.POLICY, "as under OLM")])
def test_values_that_are_not_helms_are_not_exported(route, words):
    text = exported([member("a")], route=route, owner="Flux")
    assert "gpu_fleet_operator_values" not in loaded(text)
    assert words in comments(text)


def test_an_empty_cluster_gives_a_file_that_installs_nothing():
    request = request_of(loaded(render(describe(Fleet({}, NOW), None, "id"))))
    assert (request.declares_operator, request.targets.pools) == (False, [])
