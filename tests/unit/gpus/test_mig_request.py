"""Whether a node can be asked for a MIG config."""

import json

import pytest

from plugins.module_utils._gpu.mig.request import request_for
from tests.unit.builders import gpu_node

LAYOUTS = {"halves": {"3g.40gb": 2}, "thirds": {"3g.40gb": 3}}


def node_with_layouts(manager=None, **fields):
    configs = {name: [{"devices": "all", "mig-enabled": True, "mig-devices": own}] for name, own in LAYOUTS.items()}
    file = json.dumps({"version": "v1", "mig-configs": configs})
    spec = {"migManager": {"config": {"name": "mine"}, **(manager or {})}}
    return gpu_node(spec=spec, files={"mine": {"config.yaml": file}}, **fields)


@pytest.mark.parametrize(
    ("state", "config", "expected"),
    [
        ({"manager": {"enabled": False}}, "halves", ("blocked", "mig-unavailable", ["mig-manager-missing"])),
        ({"labels": {"nvidia.com/mig.capable": "false"}}, "halves", ("ok", None, ["mig-not-applicable"])),
        ({}, "quarters", ("blocked", "mig-invalid", ["mig-layout-invalid"])),
        ({}, "thirds", ("blocked", "mig-invalid", ["mig-layout-invalid"])),
    ],
)
def test_only_a_mistake_in_the_request_blocks_a_node(state, config, expected):
    result = request_for(node_with_layouts(**state), config)
    assert (result.status, result.code, [found.id for found in result.findings]) == expected


def test_a_model_without_mig_and_without_a_product_label_is_named_by_its_node():
    unnamed = node_with_layouts(labels={"nvidia.com/mig.capable": "false", "nvidia.com/gpu.product": None})
    assert [found.subject for found in request_for(unnamed, "halves").findings] == [unnamed.name]


def test_a_model_that_we_do_not_know_goes_ahead_with_a_warning():
    known, unknown = (request_for(node_with_layouts(**state), "halves") for state in ({}, {"product": "NVIDIA-Z9"}))
    assert (known.entry, known.warnings) == ("halves", ())
    assert (unknown.entry, [found.id for found in unknown.warnings]) == ("halves", ["mig-unchecked"])
