"""The settings of a node that has lost the GPU labels on which pools select."""

from operator import attrgetter

import pytest

from plugins.module_utils._config.targets import Targets
from plugins.module_utils._kube.selectors import parse_selector
from tests.unit.builders import node

PRODUCT = "nvidia.com/gpu.product"


def settings(fleet, *pools, certain=None, labels=None):
    """Return a node's settings. `pools` select on its product, and `certain` is a pool that names the node."""
    by_product = [{"name": f"p{n}", "selector": {PRODUCT: f"GPU-{n}"}, **pool} for n, pool in enumerate(pools)]
    by_name = [{"name": "certain", "nodes": ["n"], **certain}] if certain else []
    return Targets.parse({**fleet, "pools": by_product + by_name}).resolve({"n": node(labels=labels)})["n"]


def test_a_member_whose_driver_broke_keeps_its_pools_safety_settings():
    pool = {"max_unavailable": 1, "start_before": "06:00", "drain": {"extra_selector": "uses=gpu"}}
    own = settings({"max_unavailable": "25%"}, pool)
    assert (own.rollout.max_unavailable.of(40), own.rollout.start_before, own.undecided) == (1, "06:00", ())
    assert own.rollout.drain.extra_selector == parse_selector("uses=gpu")


def test_the_fleets_stricter_values_stay():
    own = settings({"max_unavailable": 1, "start_within": "1h"}, {"max_unavailable": 5, "start_within": "8h"})
    assert (own.rollout.max_unavailable.of(40), own.rollout.start_within) == (1, 3600)


@pytest.mark.parametrize(("total", "room"), [(10, 1), (100, 3)])
def test_the_smaller_of_a_number_and_a_percentage_depends_on_the_fleet(total, room):
    own = settings({"max_unavailable": "50%"}, {"max_unavailable": 3}, {"max_unavailable": "10%"})
    assert own.rollout.max_unavailable.of(total) == room


def option(path, value):
    name = path.rpartition(".")[2]
    return {"drain": {name: value}} if ".drain." in path else {name: value}


@pytest.mark.parametrize(
    ("path", "values", "strictest"),
    [
        ("allow_driver_restart", (True, False), False),
        ("allow_driver_restart", (True, True), True),
        ("allow_driver_restart", (None, True), False),
        ("toleration_check", ("skip", "warn"), "warn"),
        ("rollout.max_parallel", (4, 2), 2),
        ("rollout.max_failures", (None, 3), 0),
        ("rollout.node_timeout", ("10m", "1h"), 3600),
        ("rollout.start_within", (None, 0), 0),
        ("rollout.start_before", ("06:00", "06:00"), "06:00"),
        ("rollout.drain.busy", ("evict", "wait"), "wait"),
        ("rollout.drain.busy", (None, "evict"), "skip"),
        ("rollout.drain.force", (True, False), False),
        ("rollout.drain.skip_wait_for_delete_timeout", (None, 60), None),
        ("rollout.drain.skip_wait_for_delete_timeout", (600, 60), 600),
        ("rollout.drain.runtime_classes", (["a"], ["b", "a"]), ("a", "b")),
    ],
)
def test_the_strictest_of_the_fleets_value_and_a_pools(path, values, strictest):
    own = settings(*(option(path, value) for value in values))
    assert (attrgetter(path)(own), own.undecided) == (strictest, ())


@pytest.mark.parametrize(
    ("path", "values"),
    [
        ("mig_method", (None, "exec")),
        ("rollout.start_before", ("06:00", "23:00")),
        ("rollout.drain.scope", ("all", "gpu")),
        ("rollout.drain.extra_selector", (None, "a=b", "c=d")),
    ],
)
def test_values_that_have_no_order_are_undecided_until_the_label_is_back(path, values):
    layers = [option(path, value) for value in values]
    assert settings(*layers).undecided == (path.removeprefix("rollout."),)
    assert settings(*layers, labels={PRODUCT: "GPU-0"}).undecided == ()


def test_a_pool_that_certainly_matches_replaces_the_fleet_and_is_compared_with_the_others():
    own = settings({"max_parallel": 1}, {"max_parallel": 3}, certain={"max_parallel": 5})
    assert own.rollout.max_parallel == 3


def test_taints_and_the_mig_config_are_left_as_they_are():
    fleet = {"mig_config": "all-disabled", "taints": ["a:NoSchedule"], "prune": True}
    pool = {"mig_config": "all-1g.10gb", "taints": ["b:NoSchedule"]}
    own = settings(fleet, pool)
    assert (own.mig_config, own.taints, own.prune, own.undecided) == (None, None, False, ())
    assert settings(fleet, pool, certain={"mig_config": "all-balanced"}).mig_config == "all-balanced"
