from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from plugins.module_utils._common.errors import InputError
from plugins.module_utils._gpu.placement.tainting import plan_absent, plan_present
from plugins.module_utils._kube.taints import Taint, covering, is_tolerated, parse_taints
from tests.unit.builders import node

TAINT = st.builds(
    Taint, st.sampled_from("abc"), st.sampled_from(["NoSchedule", "NoExecute"]), st.sampled_from(["", "x", "y"])
)
TAINTS = st.lists(TAINT, unique_by=lambda taint: taint.identity)


def applied(before, plan):
    patch = plan.as_patch()
    if patch is None:
        return before
    annotations = {key: value for key, value in patch["metadata"]["annotations"].items() if value}
    return replace(before, taints=patch["spec"]["taints"], annotations=annotations)


@pytest.mark.parametrize(
    "written",
    [
        "a/b=true:NoSchedule",
        "a/b=true:NoSchedule, a/b=true:NoSchedule",
        {"key": "a/b", "value": True, "effect": "NO_SCHEDULE"},
        {"Key": "a/b", "Value": "true", "Effect": "NO_SCHEDULE"},
        {"key": "a/b", "value": "true", "effect": "NoSchedule", "timeAdded": None},
        {"a/b": "true:NoSchedule"},
    ],
)
def test_forms(written):
    assert parse_taints([written]) == parse_taints(written) == (Taint("a/b", "NoSchedule", "true"),)


@pytest.mark.parametrize(
    ("written", "message"),
    [
        (["a=b"], "the effect is missing"),
        (["a b:NoSchedule"], "not a valid key"),
        ([f"a={'v' * 64}:NoSchedule"], "not a valid value"),
        ([{"key": "a", "efect": "NoSchedule"}], "Did you mean effect"),
        ([{"key": "a", "value": "v", "value_from_label": "l", "effect": "NoSchedule"}], "not both"),
        (["a=1:NoSchedule", "a=2:NoSchedule"], "share a key and an effect"),
    ],
)
def test_mistakes(written, message):
    with pytest.raises(InputError, match=message):
        parse_taints(written)


@given(theirs=TAINTS, first=TAINTS, second=TAINTS)
def test_pruning_converges_and_spares_what_we_never_set(theirs, first, second):
    current = node(taints=[taint.to_api() for taint in theirs])
    for wanted in (first, second):
        current = applied(current, plan_present(current, wanted, prune=True))
        assert not plan_present(current, wanted, prune=True).has_changes
    overwritten = {taint.identity for taint in first if taint not in theirs} | {taint.identity for taint in second}
    expected = {*second, *(taint for taint in theirs if taint.identity not in overwritten)}
    assert sorted(map(str, map(Taint.from_api, current.taints))) == sorted(map(str, expected))


def test_without_its_suffixes_the_product_survives_a_mig_change():
    taints = parse_taints(
        [{"key": "a", "value_from_label": "p", "strip_suffixes": True, "effect": "NoSchedule"}, "n=1:NoSchedule"]
    )
    for product in ("H100", "H100-SHARED", "H100-MIG-1g.10gb-SHARED", "H100-MIG-INVALID"):
        assert [taint.value for taint in plan_present(node(labels={"p": product}), taints, False).added] == [
            "H100",
            "1",
        ]


def test_absent_respects_a_given_value():
    tainted = node(taints=[Taint("a", "NoSchedule", "x").to_api()])
    assert not plan_absent(tainted, [Taint("a", "", "y")]).has_changes
    assert plan_absent(tainted, [Taint("a", "")]).taints == []


@given(covered=st.lists(TAINT), taints=st.lists(TAINT))
def test_covering_keeps_what_exists_covers_all_and_is_stable(covered, taints):
    existing = covering([], covered)
    result = covering(existing, taints)
    assert result[: len(existing)] == existing
    assert all(is_tolerated(taint, result) for taint in taints)
    assert covering(result, taints) == result


def test_only_exists_covers_a_taint_that_follows_a_label_and_a_time_limit_covers_nothing():
    following = Taint("a", "NoExecute", value_from_label="product")
    assert not is_tolerated(following, [{"key": "a", "operator": "Equal", "value": ""}])
    assert not is_tolerated(following, [{"operator": "Exists", "tolerationSeconds": 300}])
    assert covering([], [following]) == [{"key": "a", "operator": "Exists", "effect": "NoExecute"}]
