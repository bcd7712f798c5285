"""The marks by which other tools keep us off a node."""

from dataclasses import replace

import pytest

from plugins.module_utils._gpu.occupants import Occupants
from plugins.module_utils._gpu.placement.tolerations import TEMPORARY_TAINTS
from plugins.module_utils._rollout.model import NodeView
from plugins.module_utils._rollout.scheduling import others
from plugins.module_utils._rollout.scheduling.others import has_foreign_cordon, other_tool
from plugins.module_utils._rollout.stored.state import SharedState
from tests.unit.builders import NOW, gpu_node, node, pod

UPGRADE, NVSENTINEL = "nvidia.com/gpu-driver-upgrade-state", "dgxc.nvidia.com/nvsentinel-state"


def view(pods=(), **fields):
    return NodeView(replace(gpu_node(), node=node(**fields)), None, SharedState(), Occupants(list(pods), NOW))


def tainted(key):
    return view(taints=[{"key": key, "effect": "NoSchedule"}])


def annotated(key, value="true"):
    return view(annotations={key: value})


# A case for each row of the tables in others.py: a marked node, and a word of the reason.
MARKS = [
    (tainted("ToBeDeletedByClusterAutoscaler"), "autoscaler"),
    (tainted("karpenter.sh/disrupted"), "autoscaler"),
    (tainted("cloud.google.com/impending-node-termination"), "cloud"),
    (tainted("aws-node-termination-handler/spot-itn"), "cloud"),
    (tainted("medik8s.io/drain"), "Node Maintenance Operator"),
    (tainted("medik8s.io/remediation"), "medik8s"),
    (tainted("medik8s.io/fence-agents-remediation"), "medik8s"),
    (tainted("remediation.medik8s.io/self-node-remediation"), "medik8s"),
    (tainted("node.kubernetes.io/out-of-service"), "out of service"),
    (tainted("kubevirt.io/drain"), "KubeVirt"),
    (annotated("weave.works/kured-reboot-in-progress", "2026"), "kured"),
    (annotated("machineconfiguration.openshift.io/state", "Working"), "OpenShift"),
    (annotated("flatcar-linux-update.v1.flatcar-linux.net/reboot-in-progress"), "Flatcar"),
    (annotated("quarantineHealthEvent", "{}"), "NVSentinel"),
    (annotated("skyhook.nvidia.com/cordon_tuning"), "Skyhook"),
    (view([pod(meta={"labels": {"upgrade.cattle.io/node": "n"}})]), "Rancher"),
]


@pytest.mark.parametrize(("marked", "word"), MARKS)
def test_a_tools_mark_stops_a_run_and_a_person(marked, word):
    assert word in other_tool(marked)
    assert other_tool(marked, for_a_person=True) == other_tool(marked)


def test_every_row_has_a_case():
    assert len(MARKS) == len(others.BY_TAINT) + len(others.BY_ANNOTATION) + len(others.BY_POD_LABEL)


@pytest.mark.parametrize(
    ("marked", "stops_a_run", "stops_a_person"),
    [
        (view(labels={UPGRADE: "upgrade-done"}), False, False),
        (view(labels={UPGRADE: "pod-restart-required"}), True, True),
        (view(labels={UPGRADE: "upgrade-failed"}), True, False),
        (view(labels={NVSENTINEL: "draining"}), True, True),
        (view(labels={NVSENTINEL: "remediation-failed"}, annotations={"quarantineHealthEvent": "{}"}), True, False),
        (annotated("machineconfiguration.openshift.io/state", "Done"), False, False),
    ],
)
def test_a_tool_that_has_finished_or_given_up_does_not_stop_a_person(marked, stops_a_run, stops_a_person):
    assert [bool(other_tool(marked, for_a_person)) for for_a_person in (False, True)] == [stops_a_run, stops_a_person]


def test_the_upgrade_controllers_cordon_is_not_kept_as_an_administrators():
    failed = node(labels={UPGRADE: "upgrade-failed"}, unschedulable=True)
    earlier = {"nvidia.com/gpu-driver-upgrade.node-initial-state.unschedulable": "true"}
    assert (has_foreign_cordon(failed), has_foreign_cordon(replace(failed, annotations=earlier))) == (False, True)


@pytest.mark.parametrize("key", others.BY_TAINT)
def test_the_gpu_stack_is_not_made_to_tolerate_another_tools_taint(key):
    assert key.startswith(TEMPORARY_TAINTS)
