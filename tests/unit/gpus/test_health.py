"""The verdict on a node's hardware, from XIDs, node conditions, metrics and its number of GPUs."""

from dataclasses import replace

import pytest

from plugins.module_utils._common.times import format_timestamp
from plugins.module_utils._gpu.diagnosis.causes import GPU_FAULT
from plugins.module_utils._gpu.diagnosis.chain import diagnose
from plugins.module_utils._gpu.health import conditions, metrics, xids
from plugins.module_utils._gpu.health.like_nodes import LikeNodes
from plugins.module_utils._gpu.health.metrics import Sample
from plugins.module_utils._gpu.health.verdict import HardwareSource, Unreadable, finding_of, joined, judge
from plugins.module_utils._gpu.supply.declared import DeclaredGpus
from plugins.module_utils._kube.objects import Condition
from tests.unit.builders import NOW, gpu_node, operand
from tests.unit.gpus.broken_pods import Seen, crashing, unready

GPU, INSTANCE_TYPE = "nvidia.com/gpu", "node.kubernetes.io/instance-type"
UNREADABLE = Unreadable("no route")


class Known(HardwareSource):
    def __init__(self, log="", samples=UNREADABLE, deep=False, fleet=()):
        self._log, self._samples, self.reads_all_metrics = log, samples, deep
        self.like_nodes, self.requests = LikeNodes(each.node for each in fleet), 0

    def plugin_log(self, node):
        self.requests += 1
        return self._log

    def metrics(self, node):
        self.requests += 1
        return self._samples


def eight(offered=8, count=8, conditions=(), **more):
    node = gpu_node(count=count, offers={GPU: offered}, capacity={GPU: count}, **more)
    return replace(node, node=replace(node.node, conditions=tuple(Condition(*each) for each in conditions)))


def examined(node, source=None):
    """Return the state, the remedy and the finding's id, and then the finding."""
    software = diagnose(node)
    hardware = judge(node, software, source or Known())
    finding = finding_of(node, joined(node, software, hardware), hardware)
    return (hardware.state.value, hardware.remedy.value, finding and finding.id), finding


def logged(*codes):
    return "\n".join(f"XidCriticalError: Xid={code} on Device=GPU-3f1; marking device as unhealthy." for code in codes)


def test_a_node_without_a_sign_is_healthy_and_costs_no_request():
    source = Known()
    assert examined(eight(), source)[0] == ("healthy", "none", None)
    assert source.requests == 0


@pytest.mark.parametrize(
    ("node", "source"),
    [
        (eight(ready=False), Known()),
        (eight(offered=0, pods={"device-plugin": operand("device-plugin", ready=False)}), Known()),
        (eight(), Known(deep=True)),
    ],
)
def test_no_data_means_unknown(node, source):
    assert examined(node, source)[0] == ("unknown", "none", None)


@pytest.mark.parametrize(
    ("offered", "codes", "expected"),
    [
        (7, (), ("faulty", "reset", "gpu-unhealthy")),
        (7, (94,), ("suspect", "restart-plugin", "gpu-unhealthy")),
        (7, (63,), ("suspect", "restart-plugin", "gpu-unhealthy")),
        (7, (94, 95), ("faulty", "reset", "gpu-unhealthy")),
        (7, (45, 79), ("faulty", "reboot", "gpu-unhealthy")),
        (7, (54,), ("faulty", "person", "gpu-unhealthy")),
        (7, (74,), ("faulty", "reset", "gpu-unhealthy")),
        (7, (999,), ("faulty", "reset", "gpu-unhealthy")),
        (0, (79,), ("faulty", "reboot", "gpu-fault")),
    ],
)
def test_the_xids_in_the_plugins_log_decide_about_a_withdrawn_gpu(offered, codes, expected):
    found, finding = examined(eight(offered), Known(logged(*codes)))
    assert found == expected
    assert all(f"Xid {code}" in finding.message and f"{8 - offered} of 8" in finding.message for code in codes)


# The XIDs for which a device plugin has withdrawn a GPU, by what the GPU then needs.
XID_CASES = {
    "restart-plugin": (43, 63, 92, 13, 94, 45, 39, 41, 70, 77, 126, 135, 60, 82, 86, 89, 96, 105, 139),
    "reset": (109, 48, 64, 95, 119, 74),
    "reboot": (79, 151),
    "person": (54, 78, 142),
}


@pytest.mark.parametrize(("code", "remedy"), [(code, remedy) for remedy, codes in XID_CASES.items() for code in codes])
def test_each_xid_has_its_remedy(code, remedy):
    state = "suspect" if remedy == "restart-plugin" else "faulty"
    assert (code in xids.XIDS, examined(eight(7), Known(logged(code)))[0][:2]) == (True, (state, remedy))


def test_every_row_of_xids_has_a_case_and_no_xid_has_two_rows():
    tested = {code for codes in XID_CASES.values() for code in codes}
    assert [row for row in xids.ROWS if tested.isdisjoint(row.codes)] == []
    assert [code for row in xids.ROWS for code in row.codes] == list(xids.XIDS)


def test_a_plugin_that_has_just_started_and_offers_nothing_shows_a_fault_only_with_an_xid():
    node = eight(0, pods={"device-plugin": operand("device-plugin", since=format_timestamp(NOW - 5))})
    assert examined(node)[0] == ("unknown", "none", None)
    assert examined(node, Known(logged(79)))[0] == ("faulty", "reboot", "gpu-fault")


def test_a_withdrawn_gpu_shows_with_no_operator_and_no_labels():
    node = eight(offered=2, count=3)
    node = replace(node, operator=None, pods=(), node=replace(node.node, labels={}))
    assert examined(node)[0] == ("faulty", "reset", "gpu-unhealthy")


SENTINEL = "ErrorCode:{} PCI:0000:3b:00 GPU_UUID:GPU-3f1 Recommended Action={};"


# A condition's type, status, reason and message, and then the verdict and the remedy.
CONDITION_CASES = [
    (
        ("SysLogsXIDError", "True", "SysLogsXIDErrorIsNotHealthy", SENTINEL.format(79, "RESTART_BM")),
        "faulty",
        "reboot",
    ),
    (("SysLogsXIDError", "True", "", SENTINEL.format(119, "COMPONENT_RESET")), "faulty", "reset"),
    (("SysLogsXIDError", "True", "", SENTINEL.format(13, "NONE")), "healthy", "none"),
    (("SysLogsXIDError", "True", "", "Xid 154, changed to 0x2 (Node Reboot Required)"), "faulty", "reboot"),
    (("SysLogsXIDError", "False", "", SENTINEL.format(79, "RESTART_BM")), "healthy", "none"),
    (("SysLogsSXIDError", "True", "", "SXid 13"), "faulty", "reboot"),
    (("GpuMemWatch", "True", "", SENTINEL.format("DCGM_FR_FAULTY_MEMORY", "CONTACT_SUPPORT")), "faulty", "person"),
    (("GpuThermalMarginWatch", "True", "", SENTINEL.format("HOT", "CONTACT_SUPPORT")), "faulty", "person"),
    (("GpuPowerBrakeWatch", "True", "", ""), "faulty", "person"),
    (("GpuUnheardOfWatch", "True", "", SENTINEL.format("NEW", "RESTART_BM")), "faulty", "reboot"),
    (("GpuUnheardOfWatch", "True", "", ""), "suspect", "none"),
    (("GpuPowerWatch", "True", "", SENTINEL.format("THROTTLED", "NONE")), "suspect", "none"),
    (("GpuMemWatch", "True", "", SENTINEL.format("A", "NONE") + SENTINEL.format("B", "NEW")), "faulty", "reset"),
    (("SysLogsXIDError", "True", "", SENTINEL.format("145.RLW_SRC_TRACK", "NONE")), "suspect", "none"),
    (("SysLogsXIDError", "True", "", SENTINEL.format(79, "NONE")), "faulty", "reboot"),
    (("XIDErrors", "True", "", "Xid errors: 13,79"), "faulty", "reboot"),
    (("GpuDriverWatch", "True", "", ""), "suspect", "none"),
    (("AcceleratedHardwareReady", "False", "NvidiaXID79Error", ""), "faulty", "reboot"),
    (("AcceleratedHardwareReady", "False", "NvidiaXID63Error", ""), "healthy", "none"),
    (("AcceleratedHardwareReady", "False", "NvidiaDoubleBitError", ""), "faulty", "reset"),
    (("AcceleratedHardwareReady", "False", "DCGMError", ""), "suspect", "none"),
    (("AcceleratedHardwareReady", "True", "NvidiaGPUIsReady", ""), "healthy", "none"),
    (("AcceleratedHardwareReady", "Unknown", "", ""), "healthy", "none"),
    (("XIDError", "True", "XIDErrorDetected", "NVRM: Xid (PCI:0001:00:00): 79, pid=1"), "faulty", "reboot"),
    (("XIDErrors", "True", "", "no number"), "faulty", "reset"),
    (("GPUMissing", "True", "", "Expected to see 8 GPUs but found 7"), "faulty", "reboot"),
    (("XidCriticalError", "True", '{"48":true}', ""), "faulty", "reboot"),
    (("XidCriticalError", "True", '{"31":true}', ""), "healthy", "none"),
    (("GpuRowRemap", "True", "", ""), "faulty", "reset"),
    (("nvidia.com/GPUReady", "False", "", ""), "suspect", "none"),
    (("AcceleratedHardwareReady", "False", "NvidiaDeviceCountMismatch", ""), "faulty", "reboot"),
    (("AcceleratedHardwareReady", "False", "FabricManagerNotRunning", ""), "suspect", "none"),
    (("NVLinkStatusInactive", "True", "", ""), "faulty", "reset"),
    (("IBLinkFlapping", "True", "", ""), "suspect", "none"),
    (("UnhealthyNvidiaDevicePlugin", "True", "", ""), "suspect", "none"),
    (("GpuCount", "True", "", ""), "faulty", "reboot"),
    (("GpuBus", "True", "", ""), "faulty", "reboot"),
    (("GpuXid", "True", "", "Xid 48"), "faulty", "reset"),
    (("NvlinkSpeed", "True", "", ""), "suspect", "none"),
    (("GpuImex", "True", "", ""), "suspect", "none"),
    (("KernelDeadlock", "True", "", ""), "healthy", "none"),
]


@pytest.mark.parametrize(("condition", "state", "remedy"), CONDITION_CASES)
def test_each_condition_has_its_verdict(condition, state, remedy):
    found, finding = examined(eight(conditions=[condition]))
    assert found == (state, remedy, {"faulty": "gpu-fault", "suspect": "gpu-suspect"}.get(state))
    assert state == "healthy" or condition[0] in finding.message


def test_every_row_of_conditions_has_a_case():
    """This also fails for a row that an earlier, wider row hides."""
    tested = {conditions.row_for(Condition(*condition)) for condition, _, _ in CONDITION_CASES}
    assert [row for row in conditions.ROWS if row not in tested] == []


def test_a_check_that_needs_the_driver_says_nothing_while_the_driver_is_down():
    node = eight(0, conditions=[("GPUMissing", "True", "", "")], pods={"driver": operand("driver", ready=False)})
    assert examined(node)[0] == ("unknown", "none", None)


def test_a_fault_is_reported_beside_a_cause_of_the_software_and_does_not_hide_it():
    labels = {"nvidia.com/gpu.deploy.operands": "false"}
    node = eight(conditions=[("SysLogsGPUFallenOff", "True", "", "")], labels=labels)
    software = diagnose(node)
    assert joined(node, software, judge(node, software, Known())).cause.id == "operands-disabled"
    assert examined(node)[0] == ("faulty", "reboot", "gpu-fault")


METRIC_CASES = [
    ("DCGM_FI_DEV_XID_ERRORS", 0, "healthy", "none"),
    ("DCGM_FI_DEV_XID_ERRORS", 31, "healthy", "none"),
    ("DCGM_FI_DEV_XID_ERRORS", 74, "suspect", "none"),
    ("DCGM_FI_DEV_XID_ERRORS", 109, "faulty", "reset"),
    ("DCGM_FI_DEV_XID_ERRORS", float("nan"), "healthy", "none"),
    ("DCGM_FI_DEV_ROW_REMAP_FAILURE", 1, "faulty", "person"),
    ("DCGM_FI_DEV_ROW_REMAP_PENDING", 1, "faulty", "reset"),
    ("DCGM_FI_DEV_ECC_DBE_VOL_TOTAL", 3, "suspect", "none"),
    ("DCGM_FI_DEV_GPU_RECOVERY_ACTION", 2, "faulty", "reboot"),
    ("DCGM_FI_DEV_GPU_RECOVERY_ACTION", 1, "faulty", "reset"),
    ("DCGM_FI_DEV_GPU_RECOVERY_ACTION", 3, "suspect", "none"),
    ("DCGM_FI_DEV_GET_GPU_RECOVERY_ACTION", 4, "faulty", "reset"),
    ("DCGM_FI_DEV_GPU_RECOVERY_ACTION", 5, "suspect", "none"),
    ("DCGM_EXP_GPU_HEALTH_STATUS", 0, "healthy", "none"),
    ("DCGM_EXP_GPU_HEALTH_STATUS", 10, "suspect", "none"),
    ("DCGM_EXP_GPU_HEALTH_STATUS", 20, "faulty", "person"),
]


@pytest.mark.parametrize(("name", "value", "state", "remedy"), METRIC_CASES)
def test_each_metric_has_its_verdict(name, value, state, remedy):
    assert examined(eight(), Known(samples=[Sample(name, "3", value)], deep=True))[0][:2] == (state, remedy)


def test_every_row_of_metrics_has_a_case():
    assert [row for row in metrics.ROWS if not any(row.matches(*case[:2]) for case in METRIC_CASES)] == []


def test_a_metric_can_show_the_fault_behind_an_applications_xid():
    source = Known(logged(94), [Sample("DCGM_FI_DEV_ROW_REMAP_FAILURE", "0", 1)])
    assert examined(eight(7), source)[0] == ("faulty", "person", "gpu-unhealthy")


@pytest.mark.parametrize(
    ("counts", "instance_type", "suspects"),
    [
        ((8, 8, 7), "p5.48xlarge", [7]),
        ((8, 7), None, [7]),
        ((2, 2, 1), "g5", [1]),
        ((8, 8, 4), None, []),
        ((8, 8, 4), "k3s", []),
        ((8, 6, 6, 6), None, []),
    ],
)
def test_a_node_with_fewer_gpus_than_like_nodes_is_suspect(counts, instance_type, suspects):
    fleet = [eight(count, count, labels={INSTANCE_TYPE: instance_type}) for count in counts]
    verdicts = [examined(node, Known(fleet=fleet))[0] for node in fleet]
    assert verdicts == [
        ("suspect", "none", "gpu-suspect") if n in suspects else ("healthy", "none", None) for n in counts
    ]


def test_nodes_of_another_instance_type_are_not_compared():
    fleet = [eight(labels={INSTANCE_TYPE: "large"}), eight(6, 6, labels={INSTANCE_TYPE: "medium"})]
    assert examined(fleet[1], Known(fleet=fleet))[0][0] == "healthy"


@pytest.mark.parametrize(
    ("text", "codes"),
    [
        ("Xid=79", {79}),
        ("XID errors: 48, 63", {48, 63}),
        ("Xid 13, 2027-01-01", {13}),
        ("SXid 12028", set()),
        ("Xid errors: 13,79", {13, 79}),
        ("XID errors: 31 79", {31, 79}),
        ("XIDs: [31 79]", {31, 79}),
        ("Xid 48 and 63", {48, 63}),
        ("Xid 13 62 times", {13}),
        ("XID errors: 31 12:48:00", {31}),
        ("NvidiaXID79Error", {79}),
        ("Xid 1234", set()),
    ],
)
def test_the_xids_in_a_text(text, codes):
    assert xids.mentioned_in(text) == codes


NO_MIG = {"nvidia.com/mig.config": None, "nvidia.com/mig.capable": "false"}
MARKED_ALL = "Error waiting for event: Unknown Error; Marking all devices as unhealthy"
on_any_model = pytest.mark.parametrize("labels", [{}, NO_MIG], ids=["all-disabled", "no MIG"])


@on_any_model
@pytest.mark.parametrize("count", [1, 8])
@pytest.mark.parametrize(
    ("log", "expected"),
    [
        ("inotify: kubelet.sock created, restarting.", ("unknown", "none", None)),
        ("Marking device GPU-1 as unhealthy: Not Supported", ("unknown", "none", None)),
        (MARKED_ALL, ("faulty", "reset", "gpu-fault")),
        (MARKED_ALL.replace("Unknown Error", "GPU is lost"), ("faulty", "reboot", "gpu-fault")),
    ],
)
def test_a_node_that_offers_nothing_is_faulty_only_if_its_plugin_says_why(labels, count, log, expected):
    assert examined(eight(0, count, labels=labels), Known(log))[0] == expected


@pytest.mark.parametrize(
    ("more", "state", "remedy"),
    [
        ("Marking device GPU-2 as unhealthy: GPU is lost", "faulty", "reboot"),
        ("", "faulty", "reset"),
        (logged(94).replace("GPU-3f1", "GPU-2"), "suspect", "restart-plugin"),
    ],
)
def test_an_applications_xid_explains_only_its_own_gpu(more, state, remedy):
    assert examined(eight(6), Known(f"{logged(94)}\n{more}"))[0][:2] == (state, remedy)


@on_any_model
class TestAGpuThatThePluginLeavesOut:
    def node(self, labels, gpus=None, conditions=(), **more):
        node = eight(7, 7, conditions, labels=labels | {"nvidia.com/gpu.count": "8"}, **more)
        return replace(node, declared=DeclaredGpus(gpus=gpus))

    @pytest.mark.parametrize(
        ("gpus", "expected"),
        [
            (None, ("suspect", "none", "gpu-unhealthy")),
            (8, ("faulty", "reboot", "gpu-missing")),
            (7, ("healthy", "none", None)),
        ],
    )
    def test_the_declared_number_decides(self, labels, gpus, expected):
        assert examined(self.node(labels, gpus))[0] == expected

    def test_it_is_a_fault_if_the_node_had_it_before(self, labels):
        node = self.node(labels, annotations={"gpuops.fleet/rollout": '{"format": 1, "gpus": 8}'})
        assert examined(node)[0] == ("faulty", "reboot", "gpu-missing")

    def test_it_is_a_fault_if_another_sign_agrees(self, labels):
        sources = Known(logged(119)), Known(samples=[Sample("DCGM_FI_DEV_ECC_DBE_VOL_TOTAL", "7", 1)])
        assert [examined(self.node(labels), source)[0][0] for source in sources] == ["faulty", "faulty"]
        assert examined(self.node(labels, conditions=[("GpuPcie", "True", "", "")]))[0][0] == "faulty"


@pytest.mark.parametrize(("log", "state"), [("", "suspect"), (logged(95), "faulty"), (MARKED_ALL, "faulty")])
def test_a_mig_profile_of_which_nothing_is_offered_is_not_healthy(log, state):
    offers = {"nvidia.com/mig-1g.10gb": 2}
    capacity = offers | {"nvidia.com/mig-3g.40gb": 1}
    node = gpu_node(count=1, labels={"nvidia.com/mig.config": None}, offers=offers, capacity=capacity)
    found, finding = examined(node, Known(log))
    assert (found[0], "mig-3g.40gb" in finding.message) == (state, True)


def test_the_capacity_that_an_earlier_layout_has_left_is_no_sign():
    node = gpu_node(capacity={GPU: 2, "nvidia.com/mig-3g.40gb": 4})
    assert examined(node)[0] == ("healthy", "none", None)


@pytest.mark.parametrize(
    ("line", "remedy"),
    [("GPU requires reset", "reset"), ("uncorrectable ECC error encountered", "reset"), ("GPU is lost", "reboot")],
)
def test_a_fault_in_an_operands_log_gets_the_remedy_that_it_needs(line, remedy):
    node = eight(pods={"operator-validator": unready("operator-validator", init={"cuda-validation": crashing()})})
    software = diagnose(node, Seen({"cuda-validation": line}))
    hardware = judge(node, software, Known())
    assert (hardware.remedy.value, joined(node, software, hardware).cause) == (remedy, GPU_FAULT)


def test_an_xid_that_three_sources_report_is_explained_once():
    node = eight(7, conditions=[("SysLogsXIDError", "True", "", SENTINEL.format(79, "RESTART_BM"))])
    message = examined(node, Known(logged(79), [Sample("DCGM_FI_DEV_XID_ERRORS", "3", 79)]))[1].message
    assert message.count("79") == 1
    assert all(source in message for source in ("1 of 8", "SysLogsXIDError", "GPU 3"))


@pytest.mark.parametrize(
    ("code", "command"),
    [
        (79, "driver_recovery -e gpu_fleet_nodes=n -e gpu_fleet_on_gpu_fault=repair -e gpu_fleet_reboot_method=pod"),
        (95, "driver_recovery -e gpu_fleet_nodes=n -e gpu_fleet_on_gpu_fault=repair"),
        (94, "driver_recovery -e gpu_fleet_nodes=n -e gpu_fleet_on_gpu_fault=repair -e gpu_fleet_acceptance_test=dcgm"),
        (54, "cordon -e gpu_fleet_nodes=n"),
    ],
)
def test_the_advice_ends_with_a_command_for_the_node(code, command):
    assert examined(eight(7), Known(logged(code)))[1].remedy.endswith(f"run: ansible-playbook gpuops.fleet.{command}")
