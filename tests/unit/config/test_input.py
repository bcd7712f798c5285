"""Selectors, durations, pools and variables: what is accepted, and what a mistake is told."""

import re

import pytest

from plugins.module_utils._common.documents import load_mapping
from plugins.module_utils._common.errors import InputError
from plugins.module_utils._common.sizes import require_bounded
from plugins.module_utils._common.times import format_duration, parse_clock_time, parse_duration, parse_timestamp
from plugins.module_utils._config.steps import Step, next_step
from plugins.module_utils._config.targets import Targets
from plugins.module_utils._config.text_input import parse_values
from plugins.module_utils._config.variables import refuse_unknown
from plugins.module_utils._gpu.placement.eksctl import gpu_group_taints
from plugins.module_utils._kube.quantities import parse_quantity
from plugins.module_utils._kube.selectors import may_run_on, parse_selector
from plugins.modules.gpu_fleet_plan import ARGUMENT_SPEC
from tests.unit.builders import node

LABELS = {"pool": "gpu", "count": "8", "spot": "true", "blank": ""}


def refused(message):
    return pytest.raises(InputError, match=re.escape(message))


@pytest.mark.parametrize(
    ("selector", "matches"),
    [
        ("pool=gpu", True),
        ("pool == gpu, spot", True),
        ("pool!=gpu", False),
        ("absent!=x", True),
        ("pool in (cpu, gpu),count>4", True),
        ("pool notin (gpu)", False),
        ("count<8", False),
        ("!spot", False),
        ("blank=", True),
        ({"spot": True, "count": 8}, True),
        ({"pool": ["cpu", "gpu"]}, True),
        ({"matchLabels": {"pool": "gpu"}, "matchExpressions": [{"key": "spot", "operator": "DoesNotExist"}]}, False),
    ],
)
def test_selectors(selector, matches):
    assert parse_selector(selector).matches(LABELS) is matches


@pytest.mark.parametrize(
    "selector",
    [
        "",
        " ",
        {},
        {"matchLabels": {}},
        "a=b,",
        "a in ()",
        "a in (b",
        "a=b=c",
        "a: b",
        "a>b",
        {"a": None},
        {"a": 1.10},
        ["a"],
    ],
)
def test_bad_selectors(selector):
    with pytest.raises(InputError):
        parse_selector(selector)


def test_a_daemonset_runs_where_any_one_affinity_term_holds():
    def spec(*pools):
        terms = [{"matchExpressions": [{"key": "pool", "operator": "In", "values": [pool]}]} for pool in pools]
        return {
            "affinity": {
                "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
            }
        }

    assert may_run_on(spec("cpu", "gpu"), node(labels=LABELS))
    assert not may_run_on(spec("cpu"), node(labels=LABELS))


def test_durations_and_quantities():
    assert [parse_duration(text) for text in (90, "90", "1.5m", "1h 30m", "2d")] == [90, 90, 90, 5400, 172800]
    assert [format_duration(seconds) for seconds in (0, 61, 3600)] == ["0s", "1m1s", "1h"]
    assert [parse_quantity(text) for text in ("2k", "500m", "2Gi", "1e3", 3)] == [2000, 0.5, 2**31, 1000, 3]
    for bad in ("-1", "soon", "5 minutes", "", True):
        with refused("is not a duration"):
            parse_duration(bad)


def test_a_clock_time_is_the_nearest_one():
    assert parse_clock_time("06:00", parse_timestamp("2027-01-01T22:00:00Z")) == parse_timestamp("2027-01-02T06:00:00Z")
    assert parse_clock_time("06:00", parse_timestamp("2027-01-02T06:05:00Z")) == parse_timestamp("2027-01-02T06:00:00Z")
    for bad in (1320, "25:00", "2027-01-01T06:00:00"):  # YAML reads an unquoted 22:00 as 1320
        with refused("is not a clock time"):
            parse_clock_time(bad, 0)


def pool(name="p", **options):
    return {"name": name, "selector": "pool=gpu", **options}


@pytest.mark.parametrize(
    ("pools", "message"),
    [
        ([pool(drain={"bussy": "evict"})], "pools[0] (p): there is no option drain.bussy. Did you mean drain.busy"),
        ([pool(drain={"busy": "kill"})], "pools[0] (p): drain.busy: 'kill' is not one of skip, wait, reserve, evict"),
        ([pool(drain="evict")], "drain: must be a mapping"),
        ([pool(drain=False)], "drain: must be a mapping"),
        ([pool(), pool("q", max_parallel=0)], "pools[1] (q): max_parallel: 0 is not a whole number of 1 or more"),
        ([pool(max_unavailable="150%")], "max_unavailable"),
        ([pool(node_timeout=0)], "there is no unlimited wait"),
        ([pool(taints=["a=b:NoShedule"])], "pools[0] (p): taints: 'a=b:NoShedule': 'NoShedule' is not an effect"),
        ([pool(nodes=["a"])], "give nodes or selector, not both"),
        ([{"name": "p", "selector": None}], "needs a name, and a selector"),
        ([pool(), pool()], "two pools are named 'p'"),
        (["p"], "pools[0]: must be a mapping"),
    ],
)
def test_bad_pools(pools, message):
    with refused(message):
        Targets.parse({"pools": pools})


def test_a_pool_overrides_the_task_key_by_key_and_overlapping_pools_add_up():
    pools = [
        pool("a", taints=["a:NoSchedule"], drain={"busy": "evict"}),
        pool("b", taints=["b:NoSchedule"], max_parallel="3"),
    ]
    targets = Targets.parse({"pools": pools, "taints": ["task:NoSchedule"], "drain": {"timeout": "5m"}})
    settings = targets.resolve({"in": node("in", LABELS), "out": node("out"), "cpu": node("cpu", offers={})})
    assert {name: [taint.key for taint in own.taints] for name, own in settings.items()} == {
        "in": ["a", "b"],
        "out": ["task"],
    }
    rollout = settings["in"].rollout
    assert (rollout.drain.busy, rollout.drain.timeout, rollout.max_parallel) == ("evict", 300, 3)


@pytest.mark.parametrize(
    ("first", "second", "what"),
    [
        ({"taints": ["a=1:NoSchedule"]}, {"taints": ["a=2:NoSchedule"]}, "the taint a:NoSchedule"),
        ({"mig_config": "x"}, {"mig_config": "y"}, "mig_config (x against y)"),
        ({"drain": {"busy": "skip"}}, {"drain": {"busy": "evict"}}, "drain.busy"),
    ],
)
def test_pools_that_disagree_on_a_node(first, second, what):
    with refused(f"node n is in both a and b, which disagree on {what}"):
        Targets.parse({"pools": [pool("a", **first), pool("b", **second)]}).resolve({"n": node("n", LABELS)})


def test_a_node_that_has_lost_its_gpu_labels_is_neither_pruned_nor_moved_between_pools():
    pools = [
        {
            "name": "l4",
            "selector": "nvidia.com/gpu.product=NVIDIA-L4",
            "taints": ["l4:NoSchedule"],
            "drain": {"busy": "skip"},
        },
        {"name": "rest", "selector": "nvidia.com/gpu.product!=NVIDIA-L4", "taints": ["rest:NoSchedule"]},
    ]
    targets = Targets.parse({"pools": pools, "prune": True, "taints": ["all:NoSchedule"], "drain": {"busy": "evict"}})
    settings = targets.resolve({"n": node()})["n"]
    assert (settings.taints, settings.prune, settings.rollout.drain.busy) == (None, False, "skip")
    assert "selection-undecided" in [finding.id for finding in targets.gaps({"n": node()})]
    assert targets.resolve({"n": node(labels={"nvidia.com/gpu.product": "NVIDIA-L4"})})["n"].prune


def test_a_pool_that_a_node_could_never_join_does_not_hold_back_its_taints():
    pools = [{"name": "a", "selector": "pool=a,nvidia.com/gpu.product=H100", "taints": []}]
    targets = Targets.parse({"pools": pools, "taints": ["all:NoSchedule"]})
    assert targets.resolve({"n": node(labels=LABELS)})["n"].taints[0].key == "all"


def test_unknown_variables_and_misspelt_prefixes_are_refused_and_other_names_are_not():
    refuse_unknown(["gpu_fleet_pools", "gpu_fleet_hosts", "my_gpu_fleet_pools", "gpu_pools", "groups"])
    refuse_unknown(["GPU_FLEET_OWNER", "GPU_FLEET_POOLS", "gpu_fleet_pools"])
    misspelt = ("gpu_fleet_pool", "gpu_flet_pools", "gpufleet_pools")
    for name in (*misspelt, "GPU_FLEET_POOLS", "Gpu_fleet_pools", "gpuFleetPools", "gpu-fleet-pools"):
        with refused(f"There is no variable {name}. Did you mean gpu_fleet_pools?"):
            refuse_unknown([name])


def test_values_files_as_editors_save_them():
    for content in (
        b"\xef\xbb\xbfa: 2026-01-02\r\n",
        "a: 2026-01-02".encode("utf-16"),
        b'{"a": "2026-01-02"}\n---\n# x\n',
    ):
        assert load_mapping(content) == {"a": "2026-01-02"}
    with refused("not valid YAML at line 2"):
        load_mapping("a: 1\n b: 2")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a: 1\nb: {{ .Values.b }}\n", "line 2. The line holds a Go or Jinja template"),
        ("a: 1\n{{- if .Values.b }}\nb: 1\n{{- end }}\n", "line 2. The line holds a Go or Jinja template"),
        ("```yaml\na: 1\n```\n", "line 1. The line is a Markdown code fence"),
        ("a: 1\n<<<<<<< HEAD\nb: 1\n=======\nb: 2\n>>>>>>> main\n", "line 2. The line is a marker of a merge"),
        ("a:\n\tb: 1\n", "line 2. The line is indented with a tab"),
        ("a: 1\nb:\xa01\nc: 2\n", "line 2. The line holds a no-break"),
        ("a:\n  b:\xa01\n  c: 2\n", "line 2. The line holds a no-break"),
        ("a:\n  b:\xa01\n", "line 2. The line holds a no-break"),
        ("driver:\n\xa0\xa0enabled: false\n", "line 2. The line holds a no-break"),
        ("password: !s3cret", "line 1 (unknown tag or alias; put a value"),
        ("password: *s3cret", "line 1 (unknown tag or alias; put a value"),
        ("password: !!binary s3cret==", "line 1 (unknown tag"),
        ("password: !!bool s3cret", "cannot be read as its type"),
        ("password: !!int s3cret", "cannot be read as its type"),
        ("password: s3cret: x", "line 1 (mapping values are not allowed"),
        ("password: s3cret\x00", "characters are not allowed"),
    ],
)
def test_broken_yaml_is_refused_with_its_cause_and_without_its_text(text, cause):
    with refused(cause) as refusal:
        load_mapping(text)
    assert "s3cret" not in str(refusal.value)


def test_a_no_break_space_inside_a_value_is_kept():
    text = "a: 8\xa0GB\nb: |\n  note:\xa0c\n# d:\xa0e\n"
    assert load_mapping(text) == {"a": "8\xa0GB", "b": "note:\xa0c\n"}


def eksctl_group(**fields):
    return {"kind": "ClusterConfig", "nodeGroups": [{"name": "g", "taints": {"team": "ml:NoSchedule"}, **fields}]}


def test_an_eksctl_group_with_a_slip_is_not_taken_for_one_without_gpus():
    assert list(gpu_group_taints(eksctl_group(instanceType="P5.48xlarge "))) == ["nodeGroups[0] (g)"]
    for field, wrong in (("instanceTypes", "p5.48xlarge"), ("instanceType", ["p5.48xlarge"]), ("labels", ["a=b"])):
        with refused(f"nodeGroups[0] (g): {field} must be"):
            gpu_group_taints(eksctl_group(**{field: wrong}))


@pytest.mark.parametrize("anchored", ["x" * 100_000, "[" + "x" * 100_000 + "]"], ids=["text", "list"])
def test_aliases_of_a_long_text_count_by_their_size(anchored):
    with refused("at line 42 it passes the limit of 4 MiB of text, counting aliases"):
        load_mapping(f"a: &a {anchored}\n" + "".join(f"k{number}: *a\n" for number in range(20_000)))


def test_data_that_ansible_has_read_has_the_limits_of_a_file():
    doubled, circular = ["x"], []
    for _ in range(40):
        doubled = [doubled, doubled]
    circular.append(circular)
    require_bounded({"a": ["x" * 1000] * 1000})
    for data, limit in ((doubled, "500,000 values"), (["x" * 100_000] * 50, "4 MiB"), (circular, "50 levels")):
        with refused(f"passes the limit of {limit}"):
            require_bounded({"a": data})


def test_each_step_runs_once_but_taints_may_follow_any_other():
    done = []
    while step := next_step(list(Step), done, revises_values=False):
        done.append(step.value)
    assert done == [
        "quarantine",
        "operator",
        "quarantine",
        "tolerations",
        "taints",
        "driver_recovery",
        "taints",
        "driver_rollout",
        "taints",
        "mig",
        "taints",
        "sharing",
        "taints",
    ]


@pytest.mark.parametrize(
    ("name", "answer", "meant"),
    [
        ("nodes", "a, b\r\nc", ["a", "b", "c"]),
        ("nodes", '["a", "b"]', ["a", "b"]),
        ("taints", "a=b:NoSchedule\nc:NoExecute\n", ["a=b:NoSchedule", "c:NoExecute"]),
        ("taints", "a:NoSchedule", "a:NoSchedule"),
        ("taints", "- a=b:NoSchedule", ["a=b:NoSchedule"]),
        ("selector", "pool in (a, b)", "pool in (a, b)"),
        ("selector", "example.com/pool: a", {"example.com/pool": "a"}),
        ("drain", "busy: evict\r\nforce: true", {"busy": "evict", "force": True}),
        ("overrides", "{driver: {version: '580.10'}}", {"driver": {"version": "580.10"}}),
        ("mig_configs", "a: {1g.10gb: 7}", "a: {1g.10gb: 7}"),
        ("max_parallel", " 2 ", "2"),
        ("start_before", "06:00", "06:00"),
    ],
)
def test_a_survey_answer(name, answer, meant):
    assert parse_values({name: answer}, ARGUMENT_SPEC) == {name: meant}


def test_a_blank_answer_is_left_out_unless_that_would_widen_the_run():
    assert parse_values({"max_parallel": "", "drain": " ", "prune": False}, ARGUMENT_SPEC) == {"prune": False}
    for name in ("nodes", "selector", "pools", "taints"):
        with refused(f"{name}: is empty"):
            parse_values({name: ""}, ARGUMENT_SPEC)
    with refused("pools: not valid YAML at line 2"):
        parse_values({"pools": "- name: a\n selector: b"}, ARGUMENT_SPEC)
