"""The options `driver`, `sharing` and `labels`: their input, and what is built from them."""

import random
import re

import pytest
import yaml

from plugins.module_utils._common.errors import InputError
from plugins.module_utils._common.stored import UnreadableFormat
from plugins.module_utils._config.pool_options import PoolDriver
from plugins.module_utils._config.targets import Targets
from plugins.module_utils._gpu.drivers.objects import Declaration, declaration_of
from plugins.module_utils._gpu.fleet import Fleet
from plugins.module_utils._gpu.operator import Operator
from plugins.module_utils._gpu.placement.labelling import plan_labels
from plugins.module_utils._gpu.sharing.configs import NO_LABEL, find_entry, new_entry
from plugins.module_utils._gpu.sharing.settings import NOT_SHARED, Sharing, sharing_in_force
from plugins.module_utils._gpu.values.additions.sharing import sharing_values
from plugins.module_utils._kube.helm.tree import merge
from plugins.module_utils._kube.objects import parse_document
from plugins.module_utils._operations.pool_drivers.findings import no_default_object, unmet_requirements
from plugins.module_utils._operations.pool_drivers.request import DriverRequest
from plugins.module_utils._operations.pool_drivers.specs import ObjectWrite, name_for, spec_for
from plugins.module_utils._operations.sharing.checks import check_sharing
from tests.unit.builders import NOW, gpu_node, node

GPU, PRODUCT, CONFIG = "nvidia.com/gpu", "nvidia.com/gpu.product", "nvidia.com/device-plugin.config"
BY_FOUR = Sharing("time_slicing", 4)
TOLERATED = {"key": GPU, "operator": "Exists"}


def with_pool(**options):
    return Targets.parse({"pools": [{"name": "a", "selector": "pool=a", **options}]})


def default_driver(**spec):
    return parse_document({"metadata": {"name": "default"}, "spec": {"default": True, "version": "570.195.03", **spec}})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"driver": "580.126.20"}, 'such as {version: "580.126.20"}'),
        ({"driver": {"version": 580.10}}, "put it in quotes"),
        ({"driver": {"version": "latest"}}, "not a version"),
        ({"driver": {"version": "580", "usePrecompield": True}}, "usePrecompiled"),
        ({"driver": {"version": "580", "usePrecompiled": "yes"}}, "true or false"),
        ({"driver": {"version": "580", "nodeSelector": {"a": "b"}}}, "the pool's selector chooses"),
        ({"driver": {"version": "580", "upgradePolicy": {}}}, "this collection rolls"),
        ({"driver": {"version": "580", "env": [{"name": "A", "value": 1}]}}, "env: item 1: value: must be text"),
        ({"driver": {"version": "580", "env": ["A=b"]}}, "must be a mapping with name, value"),
        ({"driver": {"version": "580", "tolerations": ["a=b:NoSchedule"]}}, "must be a mapping with key"),
        ({"driver": {"version": "580", "resources": {"limit": {}}}}, "limits"),
        ({"driver": {"version": "580", "resources": {"limits": {"memory": "8 gigs"}}}}, "such as 4Gi"),
        ({"driver": {"version": "580", "kernelModuleType": "opne"}}, "one of auto, open"),
        ({"driver": {"version": "580", "imagePullSecrets": "mine"}}, "must be a list"),
        ({"driver": {"version": "580", "startupProbe": {"failureThreshold": "many"}}}, "a whole number"),
        ({"sharing": {"time_slicing": 1}}, "sharing: none"),
        ({"sharing": {"timeSlicing": 4}}, "time_slicing"),
        ({"sharing": {"time_slicing": 2, "mps": 2}}, "must be"),
        ({"sharing": {"mps": 49}}, "48 replicas at most"),
        ({"sharing": {"mps": 2}, "selector": "nvidia.com/gpu.replicas=1"}, "the option sharing changes"),
        ({"labels": ["a=b"]}, "must be a mapping"),
        ({"labels": {"a": 1.10}}, "in quotes"),
        ({"labels": {"a": "b c"}}, "b c"),
        ({"labels": {CONFIG: "x"}}, "declare sharing"),
        ({"labels": {"nvidia.com/gpu.deploy.driver": "false"}}, "NVIDIA's components"),
        ({"labels": {"pool": "b"}}, "the option labels changes"),
    ],
)
def test_a_mistake_is_named_with_its_fix(options, message):
    with pytest.raises(InputError, match=re.escape(message)):
        with_pool(**options)


def test_a_version_outside_a_pool_is_refused():
    with pytest.raises(InputError, match="outside a pool"):
        Targets.parse({"driver": {"version": "580"}})


def test_overlapping_pools_may_both_want_the_default_driver_and_must_agree_on_a_label():
    def resolved(first, second):
        pools = [{"name": "a", "nodes": ["n"], **first}, {"name": "b", "nodes": ["n"], **second}]
        return Targets.parse({"pools": pools}).resolve({"n": node()})["n"]

    assert resolved({"driver": "default"}, {"driver": "default"}).driver == PoolDriver()
    assert resolved({"labels": {"a": "1"}}, {"labels": {"b": 2}}).labels == {"a": "1", "b": "2"}
    with pytest.raises(InputError, match="disagree on the label a"):
        resolved({"labels": {"a": "1"}}, {"labels": {"a": "2"}})


def test_a_node_without_its_gpu_labels_stays_in_the_pool_whose_driver_it_is_on():
    def driver_of(label):
        broken = node(labels={"nvidia.com/gpu.present": "true", "gpuops.fleet/driver": label}, offers={})
        return with_pool(selector=f"{PRODUCT}=L4", driver="default").resolve({"n": broken})["n"].driver

    assert [driver_of(label) for label in ("gpuops-a", "gpuops-a-precompiled", "gpuops-b")] == [
        PoolDriver(),
        PoolDriver(),
        None,
    ]


def test_any_two_pools_get_different_object_names_that_fit_in_a_label():
    chance, words = random.Random(1), ["a", "A", "-", "_", " ", "é", "precompiled", "x" * 30]
    pools = {"".join(chance.choices(words, k=chance.randint(1, 5))) for _ in range(500)}
    names = [
        name_for(Declaration(pool, {"version": "580", "usePrecompiled": is_precompiled}), default_driver())
        for pool in pools
        for is_precompiled in (False, True)
    ]
    assert len(set(names)) == len(names)
    assert [name for name in names if not re.fullmatch("[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", name)] == []


def test_a_pools_object_follows_the_default_but_never_its_nodes_or_its_upgrades():
    limits = {"limits": {"memory": "8Gi", "cpu": "4"}}
    fallback = default_driver(tolerations=[TOLERATED], upgradePolicy={"autoUpgrade": True}, resources=limits)
    fields = {"version": "580", "tolerations": [{"key": "own"}], "resources": {"limits": {"cpu": "8"}}}
    cures = {"resources": {"limits": {"memory": "4Gi"}}, "startupProbe": {"failureThreshold": 300}}
    assert spec_for("gpuops-a", Declaration("a", fields, cures=cures), fallback) == {
        "default": False,
        "version": "580",
        "nodeSelector": {"gpuops.fleet/driver": "gpuops-a"},
        "upgradePolicy": {"autoUpgrade": False},
        "tolerations": [TOLERATED, {"key": "own"}],
        "resources": {"limits": {"memory": "8Gi", "cpu": "8"}},
        "startupProbe": {"failureThreshold": 300},
    }


def test_the_servers_defaults_are_no_change_but_a_hand_edit_of_auto_upgrade_is():
    declaration = Declaration("a", {"version": "580"})
    spec = spec_for("gpuops-a", declaration, default_driver())
    body = ObjectWrite("gpuops-a", None, spec, declaration).as_body()

    def write(policy):
        return ObjectWrite(
            "gpuops-a", parse_document(merge(body, {"spec": {"upgradePolicy": policy}})), spec, declaration
        )

    assert not write({"maxParallelUpgrades": 1}).is_needed
    edited = write({"autoUpgrade": True})
    assert (edited.as_patch(edited.live)["spec"], edited.changes_pods) == (
        {"upgradePolicy": {"autoUpgrade": False}},
        False,
    )


def test_a_hand_edited_declaration_is_not_guessed_at():
    note = {"gpuops.fleet/driver": '{"format": 1, "pool": "a", "fields": {"version": 580}}'}
    with pytest.raises(UnreadableFormat, match="kubectl edit nvidiadriver gpuops-a"):
        declaration_of(parse_document({"metadata": {"name": "gpuops-a", "annotations": note}}))


def test_each_missing_requirement_of_a_pools_driver_has_its_own_remedy():
    def operator(drivers):
        return Operator("gpu-operator", {"driver": {"useNvidiaDriverCRD": True}}, drivers=drivers)

    [unreadable] = unmet_requirements(DriverRequest(with_pool(driver={"version": "580"})), operator(None))
    assert "Grant list" in unreadable.remedy
    assert "v26.7" in no_default_object("a", operator([default_driver(default=False)])).remedy
    assert no_default_object("a", operator([])).fix_values["driver"]["nvidiaDriverCRD"] == {"deployDefaultCR": True}


def test_a_config_is_found_again_only_while_it_covers_the_resources_and_follows_the_default():
    key, text = new_entry(BY_FOUR, "flags: {a: 1}", [GPU])
    data = {key: text, "same": "flags: {a: 1}", "edited": "flags: {a: 2}"}
    assert find_entry(BY_FOUR, data, "same", [GPU]) == key
    assert find_entry(BY_FOUR, data, "edited", [GPU]) is None
    assert find_entry(BY_FOUR, data, "same", ["nvidia.com/mig-1g.10gb"]) is None
    assert find_entry(Sharing("time_slicing", 40), data, "same", [GPU]) is None
    assert find_entry(NOT_SHARED, data, "same", [GPU]) == NO_LABEL


def test_publishing_twice_adds_nothing_and_none_alone_needs_no_config_map():
    fleet, values = Fleet({}, NOW), {"mig": {"strategy": "mixed"}}
    assert sharing_values(values, values, [NOT_SHARED], fleet) == {}
    published = merge(values, sharing_values(values, values, [BY_FOUR, BY_FOUR], fleet))
    [text] = published["devicePlugin"]["config"]["data"].values()
    assert {"name": "nvidia.com/mig-1g.10gb.me", "replicas": 4} in yaml.safe_load(text)["sharing"]["timeSlicing"][
        "resources"
    ]
    assert sharing_values(published, published, [BY_FOUR], fleet) == {}


def test_a_config_that_shares_only_some_of_a_nodes_devices_is_not_the_declared_one():
    def in_force(offers):
        files, spec = {"c": {"k": new_entry(BY_FOUR, "", [GPU])[1]}}, {"devicePlugin": {"config": {"name": "c"}}}
        return sharing_in_force(gpu_node(labels={CONFIG: "k"}, files=files, spec=spec, offers=offers))

    assert in_force({GPU: 8}) == BY_FOUR
    assert in_force({GPU: 4, "nvidia.com/mig-1g.10gb": 7}) is None


def test_mps_has_fewer_replicas_on_older_models():
    def errors(minor):
        gpu = gpu_node(
            strategy="single", labels={"nvidia.com/gpu.compute.major": "7", "nvidia.com/gpu.compute.minor": minor}
        )
        settings = Targets.parse({"sharing": {"mps": 17}}).resolve({"n": gpu.node})
        return check_sharing(Fleet({"n": gpu.node}, NOW, operator=gpu.operator), settings, {}).errors

    assert ([found.message for found in errors("0")], errors("5")) == (["MPS allows 16 replicas on this model."], [])


@pytest.mark.parametrize(
    ("selector", "config", "matches"),
    [
        (f"{PRODUCT}=L4", "gpuops-time-slicing-4-0", True),
        (f"{PRODUCT}=L4-SHARED", "gpuops-time-slicing-4-0", True),
        (f"{PRODUCT}!=L4", "gpuops-time-slicing-4-0", False),
        (f"{PRODUCT}=L4", "theirs", False),
    ],
)
def test_only_our_own_sharing_is_hidden_from_selectors(selector, config, matches):
    shared = node(labels={PRODUCT: "L4-SHARED", CONFIG: config})
    assert Targets.parse({"selector": selector}).selection.covers(shared) == matches


def test_labels_converge_in_one_step_and_pruning_restores_the_others():
    for seed in range(200):
        chance = random.Random(seed)
        theirs = dict.fromkeys(chance.sample("abc", chance.randint(0, 3)), "theirs")
        current = node(labels=theirs)
        for wanted in [*({key: chance.choice("12") for key in chance.sample("xyz", 2)} for _ in range(3)), {}]:
            plan = plan_labels(current, wanted, prune=True)
            notes = plan.as_patch()["metadata"]["annotations"] if plan.changes else current.annotations
            current = node(labels=plan.applied_to(current.labels), annotations={k: v for k, v in notes.items() if v})
            assert (current.labels, plan_labels(current, wanted, prune=True).changes) == ({**theirs, **wanted}, {})
