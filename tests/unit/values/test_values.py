"""Merging and comparing Helm values, and the values that the collection adds."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from plugins.module_utils._common.errors import InputError
from plugins.module_utils._gpu.fleet import Fleet
from plugins.module_utils._gpu.values.additions.mig import mig_values
from plugins.module_utils._gpu.values.additions.tolerations import toleration_values
from plugins.module_utils._gpu.values.chart.versions import NEWEST
from plugins.module_utils._gpu.values.checks.keys import key_findings
from plugins.module_utils._gpu.values.checks.types import require_shapes
from plugins.module_utils._gpu.values.impact.effects import impact_of
from plugins.module_utils._gpu.values.review import raised_earlier
from plugins.module_utils._kube.helm.tree import changed_paths, differences, merge
from plugins.module_utils._kube.taints import parse_taints

KEYS = st.sampled_from("abc")
VALUES = st.dictionaries(KEYS, st.recursive(st.none() | st.integers(0, 2), lambda inner: st.dictionaries(KEYS, inner)))


def test_mappings_merge_and_everything_else_replaces():
    first, second = {"a": {"keep": 1, "list": [1], "null": 1}}, {"a": {"list": [2], "null": None}}
    assert merge(first, second, {"a": {}}) == {"a": {"keep": 1, "list": [2], "null": None}}
    assert first == {"a": {"keep": 1, "list": [1], "null": 1}}


@given(VALUES, VALUES)
def test_a_second_merge_changes_nothing_and_the_difference_reproduces_the_first(base, overrides):
    merged = merge(base, overrides)
    assert changed_paths(merged, merge(merged, overrides)) == []
    assert merge(base, differences(base, merged)[1]) == merged


def test_the_installed_charts_own_keys_are_known():
    newer = {"driver": {"ofANewerChart": 1}}
    assert (len(list(key_findings(newer, {}, NEWEST))), list(key_findings(newer, newer, NEWEST))) == (1, [])


@pytest.mark.parametrize(
    ("change", "reaches_driver"),
    [
        ({"driver": {"startupProbe": {"failureThreshold": 300}}}, True),
        ({"daemonsets": {"tolerations": [{"operator": "Exists"}]}}, True),
        ({"driver": {"upgradePolicy": {"autoUpgrade": False}}}, False),
        ({"mig": {"strategy": "mixed"}}, False),
        ({"clusterPolicy": {"deployCR": False}}, True),
        ({"driver": {"env": [], "nodeSelector": {"a": "b"}}}, False),
    ],
)
def test_what_reaches_the_driver(change, reaches_driver):
    assert bool(impact_of({}, change, False, Fleet({}, 0)).driver_causes) is reaches_driver


@pytest.mark.parametrize(
    "values", [{"daemonsets": {"tolerations": ["x"]}}, {"migManager": {"config": "x"}}, {"driver": []}]
)
def test_values_of_the_wrong_shape_are_refused_by_path(values):
    with pytest.raises(InputError, match=f"values: {next(iter(values))}"):
        require_shapes(values)


def test_a_new_chart_reaches_the_driver():
    assert impact_of({}, {}, True, Fleet({}, 0)).driver_causes


def test_tolerations_are_added_only_where_they_lack_and_keep_the_default():
    assert toleration_values({}, parse_taints(["nvidia.com/gpu=present:NoSchedule"])) == {}
    added = toleration_values(
        {"nfd": {"enabled": False}, "daemonsets": {"tolerations": []}}, parse_taints(["a:NoSchedule"])
    )
    assert list(added) == ["daemonsets"]
    assert [toleration["key"] for toleration in added["daemonsets"]["tolerations"]] == ["nvidia.com/gpu", "a"]


def test_a_limit_that_was_raised_earlier_stays_unless_it_is_overridden():
    def probe(threshold):
        return {"driver": {"startupProbe": {"failureThreshold": threshold}}}

    assert raised_earlier(probe(300), probe(120), {}) == probe(300)
    assert raised_earlier(probe(300), probe(120), probe(120)) == raised_earlier(probe(100), probe(120), {}) == {}


def test_someone_elses_mig_config_map_is_not_taken_over():
    with pytest.raises(InputError, match="the ConfigMap theirs"):
        mig_values({}, {"migManager": {"config": {"name": "theirs"}}}, {}, [], Fleet({}, 0), tidy=False)
