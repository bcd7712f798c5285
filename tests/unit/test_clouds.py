import pytest

from plugins.module_utils._common.errors import InputError
from plugins.module_utils._gpu.clouds import is_gpu_instance
from plugins.module_utils._gpu.eksctl import gpu_group_taints

WITH_GPUS = "p4d.24xlarge p6-b200.48xlarge g4dn.xlarge g5g.metal gr6.4xlarge a3-highgpu-8g g2-standard-4 L4-1-24G"
WITH_GPUS += " Standard_NC24ads_A100_v4 Standard_ND96isr_H100_v5 Standard_NV36ads_A10_v5"
WITHOUT = "m5.large g4ad.xlarge inf2.xlarge a1.large g1-small n2-standard-4"
WITHOUT += " Standard_ND96isr_MI300X_v5 Standard_NV8as_v4 GP1-S"


def test_instance_types():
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
