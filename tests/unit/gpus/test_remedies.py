"""The commands in the remedies of diagnoses can be pasted."""

import json
import re
import shlex
from pathlib import Path

import pytest

from plugins.module_utils._gpu.diagnosis import causes
from plugins.module_utils._gpu.diagnosis.remedies import filled
from plugins.module_utils._gpu.diagnosis.signs import CRITICAL_QUOTA, SIGNS
from tests.unit.builders import gpu_node

ROOT = Path(__file__).parents[3]
ROWS = (*(each for each in vars(causes).values() if isinstance(each, causes.Cause)), *SIGNS)
REMEDIES = sorted({filled(row.remedy, gpu_node()) for row in ROWS})
NEEDS = {
    "cordon": {"gpu_fleet_nodes"},
    "uncordon": {"gpu_fleet_nodes"},
    "reboot": {"gpu_fleet_nodes", "gpu_fleet_reboot_method"},
    "access": {"gpu_fleet_access_tier"},
}


def test_no_remedy_has_a_placeholder_or_the_name_of_a_module():
    modules = "|".join(path.stem for path in (ROOT / "plugins/modules").glob("[a-z]*.py"))
    assert [each for each in REMEDIES if re.search(rf"\{{[\w-]+\}}|<\w+>|\b({modules})\b", each)] == []


@pytest.mark.parametrize("remedy", [each for each in REMEDIES if "gpuops.fleet." in each])
def test_a_playbook_ends_its_remedy_and_has_all_that_it_needs(remedy):
    playbook, options = re.search(r"ansible-playbook gpuops\.fleet\.(\w+)((?: -e \w+=\w+)*)$", remedy).groups()
    assert (ROOT / f"playbooks/{playbook}.yml").exists()
    assert NEEDS.get(playbook, set()) <= set(re.findall(r"(\w+)=", options))


def test_nvidia_smi_is_run_where_the_driver_is():
    in_pod, on_host = (causes.GPU_SUSPECT.on(gpu_node(pods=pods), "").finding for pods in ({}, {"driver": None}))
    assert "kubectl -n gpu-operator exec" in in_pod.remedy
    assert "spec.nodeName=n " in in_pod.remedy
    assert "on its host" in on_host.remedy


def test_the_quota_is_a_whole_object():
    assert json.loads(shlex.split(CRITICAL_QUOTA)[1])["kind"] == "ResourceQuota"
