"""MIG: the table of GPU models, definitions and their checks, publishing them, and the manager's log."""

import itertools
import json
import random
from collections import Counter
from dataclasses import replace

import pytest
import yaml

from plugins.module_utils._common.errors import InputError
from plugins.module_utils._common.times import format_timestamp
from plugins.module_utils._gpu.fleet import Fleet
from plugins.module_utils._gpu.mig.checks import config_warnings, problems
from plugins.module_utils._gpu.mig.config import parse_definitions, parse_file, render_file
from plugins.module_utils._gpu.mig.forms import read_definitions
from plugins.module_utils._gpu.mig.layout import expected_resources, gives_same_layout, has_selected_layout
from plugins.module_utils._gpu.mig.manager import ManagerLog
from plugins.module_utils._gpu.mig.models import MODELS, model_of, place
from plugins.module_utils._gpu.mig.publishing import Publication
from plugins.module_utils._gpu.mig.sources import definitions_for, file_in_pod, stock_definition
from plugins.module_utils._gpu.values.additions.mig import mig_values, published
from plugins.module_utils._kube.objects import parse_daemonset
from tests.unit.builders import H100, LONG_AGO, NOW, gpu_node

RTX_PRO = "NVIDIA-RTX-PRO-6000-Blackwell-Server-Edition"
SPLIT = [{"devices": [0], "mig-enabled": False}, {"devices": [1], "mig-enabled": True, "mig-devices": {"3g.40gb": 2}}]


def can_place(shapes):
    return place(shapes) is not None


def definition(given):
    return parse_definitions({"name": given})["name"]


# A product label, and the profile that takes the whole GPU. None is for a model that is not in the table.
PRODUCTS = [
    ("NVIDIA-A100-SXM4-40GB-MIG-1g.5gb-SHARED", "7g.40gb"),
    ("NVIDIA-A100-PCIE-40GB", "7g.40gb"),
    ("NVIDIA-A800-40GB-Active", "7g.40gb"),
    ("NVIDIA-A100-SXM4-80GB", "7g.80gb"),
    ("NVIDIA-A100-80GB-PCIe", "7g.80gb"),
    ("NVIDIA-A800-SXM4-80GB", "7g.80gb"),
    ("NVIDIA-A800-80GB-PCIe", "7g.80gb"),
    ("NVIDIA-PG506-232", "7g.96gb"),
    (H100, "7g.80gb"),
    ("NVIDIA-H100-PCIe", "7g.80gb"),
    ("NVIDIA-H100-NVL", "7g.94gb"),
    ("NVIDIA-H100-96GB", "7g.96gb"),
    ("NVIDIA-H800", "7g.80gb"),
    ("NVIDIA-H800-PCIe", "7g.80gb"),
    ("NVIDIA-H800-NVL", "7g.94gb"),
    ("NVIDIA-H20", "7g.96gb"),
    ("NVIDIA-H200", "7g.141gb"),
    ("NVIDIA-H200-NVL", "7g.141gb"),
    ("NVIDIA-GH200-480GB", "7g.96gb"),
    ("NVIDIA-GH200-144G-HBM3e", "7g.144gb"),
    ("NVIDIA-B200", "7g.180gb"),
    ("NVIDIA-GB200", "7g.186gb"),
    ("NVIDIA-B300-SXM6-AC", "7g.269gb"),
    ("NVIDIA-GB300", "7g.278gb"),
    ("NVIDIA-A30", "4g.24gb"),
    (RTX_PRO, "4g.96gb"),
    ("NVIDIA-RTX-PRO-6000-Blackwell-Workstation-Edition", "4g.96gb"),
    ("NVIDIA-RTX-A3000", None),
    ("NVIDIA-H20-3e", None),
]


@pytest.mark.parametrize(("product", "whole"), PRODUCTS)
def test_models_by_product_label(product, whole):
    model = model_of(product)
    assert (list(model.shapes)[-1] if model else None) == whole


def test_every_model_has_a_product_label():
    """This also fails for a model that an earlier, wider pattern hides."""
    tested = [model_of(product) for product, _ in PRODUCTS]
    assert [model.product for model in MODELS if model not in tested] == []


def test_every_models_stock_layouts_fit_and_one_more_instance_does_not():
    for model in MODELS:
        assert can_place([model.shapes[name] for name, count in model.balanced.items() for _ in range(count)])
        for shape in model.shapes.values():
            assert can_place([shape] * len(shape.starts))
            assert not can_place([shape] * (len(shape.starts) + 1))


@pytest.mark.parametrize(
    ("given", "strategy", "problem"),
    [
        ({"1g.10gb": 3, "4g.40gb": 1}, "mixed", None),
        (SPLIT, "mixed", None),
        ({"3g.40gb": 2, "1g.10gb": 1}, "mixed", "does not fit"),  # seven slices, but nine memory slots
        ({"1g.5gb": 7}, "mixed", "has no profile 1g.5gb"),
        ({"1g.10gb": 1, "4g.40gb": 1}, "single", "set mig.strategy to mixed"),
        (SPLIT, "single", "set mig.strategy to mixed"),
        ({"1g.10gb": 1}, "none", "mig.strategy is none"),
        ([{"devices": [5], "mig-enabled": False}], "mixed", "names GPU 5"),
        (
            [{"devices": "all", "device-filter": "0x20B010DE", "mig-enabled": False}],
            "mixed",
            "no entry's device-filter",
        ),
    ],
)
def test_problems(given, strategy, problem):
    found = list(problems(gpu_node(strategy=strategy), definition(given)))
    assert [problem in text for text in found] == ([True] if problem else [])


@pytest.mark.parametrize(
    ("product", "given", "verdict"),
    [
        ("NVIDIA-X900", {"1g.99gb": 7}, "doubted"),
        ("NVIDIA-GB200", {"1g.24gb": 7}, "doubted"),
        ("NVIDIA-GB200", {"3g.95gb": 3}, "refused"),  # whatever it is called, only two fit
        ("NVIDIA-B300", {"1g.99gb": 1}, "doubted"),
        ("NVIDIA-B200", {"1g.10gb": 7}, "refused"),  # an older model's
        (H100, {"1g.11gb": 7}, "refused"),
        (H100, {"1g.10gb+me": 1, "1g.10gb": 6}, "fine"),
        (H100, {"1g.10gb+me": 2}, "refused"),
        (H100, {"1g.10gb+gfx": 1}, "refused"),
        (H100, {"1c.4g.40gb": 2, "2c.4g.40gb": 1, "3g.40gb": 1}, "fine"),
        (H100, {"4c.3g.40gb": 1}, "refused"),
        (H100, {"1g.10gb": 10**9}, "refused"),
        (H100, [{"devices": [0, 1, 2], "mig-enabled": False}], "doubted"),
        (H100, SPLIT[:1], "doubted"),
        ("NVIDIA-RTX-PRO-6000-Blackwell-Server-Edition", {"1g.24gb+gfx": 4}, "fine"),
    ],
)
def test_what_is_refused_and_what_only_doubted(product, given, verdict):
    node, parsed = gpu_node(product), definition(given)
    assert ("refused" if problems(node, parsed) else "doubted" if config_warnings(node, parsed) else "fine") == verdict


# The memory slots that each profile's instances may cover in NVIDIA's placement tables, by the number of profiles.
PLACES = {
    6: ["0 1 2 3 4 5 6", "01 23 45 67", "01 23 45", "0123 4567", "0123", "01234567"],
    3: ["0 1 2 3", "01 23", "0123"],
}


@pytest.mark.parametrize("product", [product for product, whole in PRODUCTS if whole])
def test_the_placement_check_agrees_with_brute_force(product):
    profiles = model_of(product).shapes
    places = dict(zip(profiles, PLACES[len(profiles)], strict=True))
    node, chance, verdicts = gpu_node(product), random.Random(5), set()
    for _ in range(150):
        counts = Counter(
            chance.choices(list(places), [3**-rank + 0.1 for rank in range(len(places))], k=chance.randint(1, 8))
        )
        choices = (itertools.combinations(places[name].split(), count) for name, count in counts.items())
        covers = ("".join(itertools.chain(*choice)) for choice in itertools.product(*choices))
        fits = any(len(set(slots)) == len(slots) for slots in covers)
        assert (problems(node, definition(dict(counts))) == []) == fits, counts
        verdicts.add(fits)
    assert verdicts == {True, False}


FILE = {"version": "v1", "mig-configs": {"name": SPLIT}}
CONFIG_MAP = {"apiVersion": "v1", "kind": "ConfigMap", "data": {"config.yaml": yaml.safe_dump(FILE)}}


@pytest.mark.parametrize("as_given", [lambda form: form, yaml.safe_dump, json.dumps], ids=["mapping", "yaml", "json"])
@pytest.mark.parametrize(
    "form",
    [
        FILE["mig-configs"],
        FILE,
        {"mig-configs": FILE["mig-configs"]},
        CONFIG_MAP,
        {"driver": {}, "migManager": {"config": {"data": CONFIG_MAP["data"]}}},
        {"migManager": {"config": {"data": {"config.yaml": FILE}}}},
    ],
)
def test_every_form_gives_the_same_definitions(form, as_given):
    assert read_definitions(as_given(form)) == {"name": definition(SPLIT)}


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ({"kind": "MigConfig"}, "reads no MigConfig"),
        ({**FILE, "version": "v2"}, "version: v1"),
        ({**FILE, "stray": []}, "no key 'stray'"),
        ({**CONFIG_MAP, "data": {"config.yaml": "name: [{devices: 0}]"}}, "data.config.yaml: name: entry 1: devices"),
        ({"name": SPLIT[0]}, "put a dash"),
        ("a: {1g.5gb: 1}\n---\nb: {1g.5gb: 2}", "exactly one"),
    ],
)
def test_broken_forms(form, message):
    with pytest.raises(InputError, match=message):
        read_definitions(form)


@pytest.mark.parametrize(
    ("named", "env", "present", "source", "path"),
    [
        ("default-mig-parted-config", "CONFIG_FILE", [], "default-mig-parted-config", "/from/env"),  # to v25.10
        ("mine", "CONFIG_FILE", ["mine"], "mine", "/from/env"),
        ("", "DEFAULT_CONFIG_FILE", ["n-mig-config"], "n-mig-config", "/etc/nvidia-mig-manager/generated-config.yaml"),
        ("", "DEFAULT_CONFIG_FILE", ["other-mig-config"], "default-mig-parted-config", "/from/env"),
    ],
)
def test_definitions_are_read_where_the_nodes_manager_reads_them(named, env, present, source, path):
    files = {
        name: {"config.yaml": render_file({name: definition(SPLIT)})}
        for name in [*present, "default-mig-parted-config"]
    }
    template = {
        "metadata": {"labels": {"app": "nvidia-mig-manager"}},
        "spec": {"containers": [{"env": [{"name": env, "value": "/from/env"}]}]},
    }
    manager = parse_daemonset({"metadata": {"name": "m"}, "spec": {"template": template}})
    operator = replace(
        gpu_node(files=files, spec={"migManager": {"config": {"name": named}}}).operator, daemonsets=[manager]
    )
    assert (list(definitions_for(operator, "n")), file_in_pod(operator, "n")) == ([source], path)


def test_no_series_of_edits_changes_an_entry_that_a_node_selects_or_piles_entries_up():
    chance, name = random.Random(3), "n" * 63
    published, nodes = Publication(), {}
    for _ in range(300):
        wanted, selected = definition({"1g.10gb": chance.randint(1, 7)}), set(nodes.values())
        after = Publication.read(published.declaring({name: wanted}, selected).without_unused(selected).as_data())
        assert all(after.definitions[entry] == published.definitions[entry] for entry in selected)
        current = after.current.get(name, name)
        assert (after.definitions[current], len(current)) == (wanted, 63)
        assert after.definitions.keys() == {name, current, *selected}
        assert after.declaring({name: wanted}, {current}) == after
        published, nodes = after, nodes | dict.fromkeys(chance.sample("abc", chance.randint(0, 3)), current)


def test_the_managers_log_speaks_of_its_latest_run():
    def parse(*messages, now=NOW):
        return ManagerLog.parse("".join(f'{LONG_AGO[:-1]}.123456789Z level={m}"\n' for m in messages), now)

    start, idle = 'info msg="Updating to MIG config: a', 'info msg="Waiting for change to'
    failure = ['fatal msg="Assertion failure: no', 'fatal msg="All orderings failed', 'error msg="Error: exit status 1']
    ended, hung = parse(start, *failure, idle), parse(start, *failure, idle, start)
    assert (ended.config, ended.is_idle, ended.error) == ("a", True, "All orderings failed: Error: exit status 1")
    assert (hung.is_hung, hung.error) == (True, "")
    assert [log.is_at_work for log in (parse(start, now=NOW - 86400 + 2), parse(), ended, hung)] == [1, 0, 0, 0]


@pytest.mark.parametrize(
    "noise",
    [
        ['W1226 08:00:00.123456       1 reflector.go:492] watch ended with error: "http2: client connection lost"'],
        ['E1226 08:00:00.123456       1 reflector.go:205] "Failed to watch" err=<', "\tconnection refused", " >"],
        ['I1226 08:00:00.123456       1 trace.go:236] Trace[42]: "Reflector ListAndWatch"', "Trace[42]: [30s] END"],
    ],
)
@pytest.mark.parametrize("last", ["Waiting for change to", "Updating to MIG config: a", "Applying the MIG config"])
def test_what_client_go_logs_beside_the_manager_changes_nothing(last, noise):
    own = f'{LONG_AGO} level=info msg="{last}"\n'
    later = "".join(f"{format_timestamp(NOW)} {line}\n" for line in noise)
    assert ManagerLog.parse(own + later, NOW) == ManagerLog.parse(own, NOW)
    assert not ManagerLog.parse(later, NOW).is_at_work


def test_a_manager_that_waits_for_its_label_is_idle_whatever_else_is_logged():
    log = f'{LONG_AGO} level=info msg="Waiting for change to"\n{LONG_AGO} 2026/12/26 http2: server sent GOAWAY\n'
    assert ManagerLog.parse(log, NOW).is_idle


@pytest.mark.parametrize("product", ["NVIDIA-H20-3e", "NVIDIA-GB200"])
def test_a_generated_config_in_use_is_carried_over_as_its_node_has_it(product):
    own = {"all-balanced": definition({"1g.24gb": 2, "3g.95gb": 1})}
    node = gpu_node(
        product,
        labels={"nvidia.com/mig.config": "all-balanced"},
        files={"n-mig-config": {"config.yaml": render_file(own)}},
    )
    fleet = Fleet({"n": node.node}, NOW, operator=node.operator)
    carried = published(mig_values({}, {}, {"other": definition(SPLIT)}, [], fleet, tidy=False)).definitions
    assert gives_same_layout(node, carried["all-balanced"], own["all-balanced"])
    assert expected_resources(gpu_node(), carried["all-balanced"])["nvidia.com/mig-3g.40gb"] == 2


def test_generated_configs_that_differ_on_one_model_do_not_grow_with_the_fleet():
    def carried(size):
        layouts = {f"n{number}": definition({f"1g.{23 + number % 2}gb": 2}) for number in range(size)}
        files = {
            f"{name}-mig-config": {"config.yaml": render_file({"all-balanced": own})} for name, own in layouts.items()
        }
        gpu = gpu_node("NVIDIA-GB200", labels={"nvidia.com/mig.config": "all-balanced"}, files=files)
        fleet = Fleet({name: replace(gpu.node, name=name) for name in layouts}, NOW, operator=gpu.operator)
        return published(mig_values({}, {}, {"other": definition(SPLIT)}, [], fleet, tidy=False)).definitions

    assert carried(100) == carried(2)


@pytest.mark.parametrize(
    ("given", "strategy", "resources"),
    [
        ({"1g.10gb": 7}, "single", {"nvidia.com/gpu": 14}),
        ({"1g.10gb+me": 1, "2g.20gb": 0}, "mixed", {"nvidia.com/mig-1g.10gb.me": 2}),
        ({"1c.3g.40gb": 3, "4g.40gb": 1}, "mixed", {"nvidia.com/mig-4g.40gb": 2}),
        (SPLIT, "mixed", {"nvidia.com/gpu": 1, "nvidia.com/mig-3g.40gb": 2}),
        (SPLIT[:1], "mixed", None),
    ],
)
def test_expected_resources(given, strategy, resources):
    assert expected_resources(gpu_node(strategy=strategy), definition(given)) == resources


@pytest.mark.parametrize(
    ("product", "count", "in_place"),
    [
        (f"{H100}-MIG-1g.10gb", 14, True),
        (f"{H100}-MIG-1g.20gb", 14, False),
        (H100, 2, False),
        (f"{H100}-MIG-INVALID", 0, False),
    ],
)
def test_under_single_the_product_must_agree_with_the_resources(product, count, in_place):
    node = gpu_node(product, count, "single", {"nvidia.com/mig.config": "all-1g.10gb"}, offers={"nvidia.com/gpu": 14})
    assert has_selected_layout(node) is in_place


def test_a_leftover_zero_is_not_drift():
    assert has_selected_layout(gpu_node(offers={"nvidia.com/gpu": "2", "nvidia.com/mig-1g.10gb": "0"}))


def test_a_rendered_file_reads_back():
    definitions = {
        "split": definition(SPLIT),
        **{name: stock_definition(None, name) for name in ("all-enabled", "all-balanced")},
    }
    assert parse_file(render_file(definitions)) == definitions


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"1g10gb": 1}, "name: '1g10gb' is not a MIG profile"),
        ({"1g.10gb": -1}, "whole number"),
        ({"1g.10gb": 0}, "every count is zero"),
        ({}, "give counts by profile"),
        ([SPLIT[0], {"devices": 1, "mig-enabled": False}], "name: entry 2: devices must be"),
        ([{"devices": "all", "mig-enabled": True}], "mig-devices is needed"),
        ([{"devices": "all", "mig_enabled": True}], "Did you mean mig-enabled"),
        ([{"devices": "all", "mig-enabled": False, "device-filter": 0x233010DE}], "in quotes"),
    ],
)
def test_broken_definitions(given, message):
    with pytest.raises(InputError, match=message):
        definition(given)


@pytest.mark.parametrize(
    ("name", "product", "offered"),
    [
        ("all-1g.5gb.me", "NVIDIA-A100-SXM4-40GB", {"1g.5gb.me": 1}),
        ("all-1g.6gb.me", "NVIDIA-A30", {"1g.6gb.me": 1}),
        ("all-2g.12gb.me", "NVIDIA-A30", {"2g.12gb.me": 1}),
        ("all-1g.10gb.me", H100, {"1g.10gb.me": 1}),
        ("all-1g.12gb.me", "NVIDIA-H100-NVL", {"1g.12gb.me": 1}),
        ("all-1g.18gb.me", "NVIDIA-H200", {"1g.18gb.me": 1}),
        ("all-1g.23gb.me", "NVIDIA-B200", {"1g.23gb.me": 1}),
        ("all-1g.34gb.me", "NVIDIA-B300", {"1g.34gb.me": 1}),
        ("all-1g.35gb.me", "NVIDIA-GB300", {"1g.35gb.me": 1}),
        ("all-3g.95gb", "NVIDIA-GB200", {"3g.95gb": 2}),
        ("all-4g.95gb", "NVIDIA-GB200", {"4g.95gb": 1}),
        ("all-7g.189gb", "NVIDIA-GB200", {"7g.189gb": 1}),
        ("all-1g.24gb.me", RTX_PRO, {"1g.24gb.me": 1}),
        ("all-1g.24gb.me.all", RTX_PRO, {"1g.24gb.me.all": 1}),
        ("all-2g.48gb.me.all", RTX_PRO, {"2g.48gb.me.all": 1}),
        ("all-1g.24gb-me", RTX_PRO, {"1g.24gb-me": 4}),
        ("all-2g.48gb-me", RTX_PRO, {"2g.48gb-me": 2}),
        ("all-1g.24gb.gfx", RTX_PRO, {"1g.24gb.gfx": 4}),
        ("all-2g.48gb.gfx", RTX_PRO, {"2g.48gb.gfx": 2}),
        ("all-4g.96gb.gfx", RTX_PRO, {"4g.96gb.gfx": 1}),
    ],
)
def test_nvidias_rarer_stock_names_are_known_before_the_operator_is_installed(name, product, offered):
    node, stock = gpu_node(product, count=1), stock_definition(None, name)
    assert expected_resources(node, stock) == {f"nvidia.com/mig-{kind}": count for kind, count in offered.items()}
    assert problems(node, stock) == []
