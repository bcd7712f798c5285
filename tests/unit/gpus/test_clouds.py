"""Recognising GPU nodes by their instance type, and GPU node groups in an eksctl config."""

import pytest

from plugins.module_utils._common.errors import InputError
from plugins.module_utils._gpu.clouds import is_gpu_instance
from plugins.module_utils._gpu.placement.eksctl import gpu_group_taints

WITH_GPUS = "p4d.24xlarge p6-b200.48xlarge g4dn.xlarge g5g.metal gr6.4xlarge a3-highgpu-8g g2-standard-4 L4-1-24G"
WITH_GPUS += " Standard_NC24ads_A100_v4 Standard_ND96isr_H100_v5 Standard_NV36ads_A10_v5"
WITH_GPUS += " Standard_ND128isr_GB300_v6 Standard_ND128isr_NDR_GB200_v6 Standard_ND96amsr_A100_v4 Standard_ND40rs_v2"
WITH_GPUS += " Standard_NV6s_v2 Standard_NV12s_v3 Standard_NV6_Promo Standard_NCC40ads_H100_v5"
WITH_GPUS += " BM.GPU.H100.8 VM.GPU.A10.1 BM.GPU4.8 VM.GPU3.1 BM.GPU.A100-v2.8 BM.GPU.L40S.4 BM.GPU.GB200.4"
WITH_GPUS += " gpu-h100x1-80gb gpu-h200x8-1128gb gpu-l40sx1-48gb gpu-4000adax1-20gb"
WITHOUT = "m5.large g4ad.xlarge inf2.xlarge a1.large g1-small n2-standard-4"
WITHOUT += " Standard_ND96isr_MI300X_v5 Standard_NV8as_v4 GP1-S"
WITHOUT += " Standard_NV4ads_V710_v5 Standard_NG8ads_V620_v1 BM.GPU.MI300X.8 BM.GPU.MI355X.8 VM.Standard.A1.Flex"
WITHOUT += " gpu-mi300x1-192gb gpu-mi325x8-2048gb g-2vcpu-8gb"


def test_only_instance_types_with_an_nvidia_gpu_are_recognised():
    assert [name for name in f"{WITH_GPUS} {WITHOUT}".split() if is_gpu_instance(name)] == WITH_GPUS.split()


def test_eksctl_groups_of_both_kinds_with_both_taint_forms():
    config = {
        "kind": "ClusterConfig",
        "managedNodeGroups": [
            {
                "name": "a",
                "instanceTypes": ["g5.xlarge"],
                "taints": [{"key": "a", "value": True, "effect": "NoSchedule"}],
            },
            {"name": "cpu", "instanceSelector": {"gpus": 0}, "taints": [{"key": "cpu", "effect": "NoSchedule"}]},
        ],
        "nodeGroups": [
            {"name": "b", "instanceSelector": {"gpus": 1}, "taints": {"b": "x:NoExecute", "c": "NoSchedule"}}
        ],
    }
    assert [str(taint) for group in gpu_group_taints(config).values() for taint in group] == [
        "a=true:NoSchedule",
        "b=x:NoExecute",
        "c:NoSchedule",
    ]


def test_eksctl_mistakes_name_the_group():
    with pytest.raises(InputError, match=r"nodeGroups\[0\] \(a\): .*'x' is not an effect"):
        gpu_group_taints(
            {"kind": "ClusterConfig", "nodeGroups": [{"name": "a", "instanceType": "p3.2xlarge", "taints": {"k": "x"}}]}
        )
    with pytest.raises(InputError, match="not an eksctl ClusterConfig"):
        gpu_group_taints({"kind": "Cluster"})
