import pytest

from plugins.module_utils._common.errors import InputError
from plugins.module_utils._gpu.mig.config import parse_definitions, parse_file, render_file
from plugins.module_utils._gpu.mig.layout import expected_resources, has_selected_layout, problems
from plugins.module_utils._gpu.mig.models import MODELS, can_place, model_of
from plugins.module_utils._gpu.mig.sources import stock_definition
from tests.unit.builders import H100, gpu_node

SPLIT = [{"devices": [0], "mig-enabled": False}, {"devices": [1], "mig-enabled": True, "mig-devices": {"3g.40gb": 2}}]


def definition(given):
    return parse_definitions({"name": given})["name"]


@pytest.mark.parametrize(
    ("product", "whole"),
    [
        ("NVIDIA-A100-SXM4-40GB-MIG-1g.5gb-SHARED", "7g.40gb"),
        ("NVIDIA-A100-80GB-PCIe", "7g.80gb"),
        ("NVIDIA-H100-NVL", "7g.94gb"),
        ("NVIDIA-H20", "7g.96gb"),
        ("NVIDIA-H200", "7g.141gb"),
        ("NVIDIA-GH200-480GB", "7g.96gb"),
        ("NVIDIA-GH200-144G-HBM3e", "7g.144gb"),
        ("NVIDIA-B200", "7g.180gb"),
        ("NVIDIA-GB200", "7g.186gb"),
        ("NVIDIA-A30", "4g.24gb"),
        ("NVIDIA-RTX-A3000", None),
        ("NVIDIA-H20-3e", None),
    ],
)
def test_models_by_product_label(product, whole):
    model = model_of(product)
    assert (list(model.shapes)[-1] if model else None) == whole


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


def test_an_unknown_model_is_not_refused():
    assert list(problems(gpu_node("NVIDIA-X900"), definition({"1g.99gb": 7}))) == []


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
