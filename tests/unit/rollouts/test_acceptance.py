"""The pods that test or reboot a node: what they ask for, and how their ends are judged."""

import json
import subprocess
from dataclasses import replace
from types import SimpleNamespace

import pytest

from plugins.module_utils._common.errors import InputError
from plugins.module_utils._common.times import format_timestamp
from plugins.module_utils._config.acceptance_tests import CUDA, DCGM, ON_EACH_GPU, parse_acceptance_test
from plugins.module_utils._rollout.model import Wait
from plugins.module_utils._rollout.visiting.acceptance import launch_for, why_failed
from plugins.module_utils._rollout.visiting.advance_test import follow_test
from plugins.module_utils._rollout.visiting.launched import why_not_started
from plugins.module_utils._rollout.visiting.reboot import why_no_reboot
from tests.unit.builders import NOW, gpu_node, pod

GPU = "nvidia.com/gpu"


def ended(code, **status):
    container = {"name": "main", "state": {"terminated": {"exitCode": code}}}
    return pod(status={"phase": "Failed" if code else "Succeeded", "containerStatuses": [container], **status})


def report(*statuses, summary=None, top="DCGM Diagnostic"):
    results = [{"entity_id": gpu, "status": status} for gpu, status in enumerate(statuses)]
    test = {"name": "memory", "results": results, **({"test_summary": {"status": summary}} if summary else {})}
    return "Started host engine\n" + json.dumps({top: {"test_categories": [{"tests": [test]}]}}, indent=1) + "\nbye"


@pytest.mark.parametrize(
    ("log", "code", "said"),
    [
        (report("Pass", "Skip", summary="Pass"), 0, None),
        (report("Warn"), 0, None),
        (report("PASS", top="DCGM GPU Diagnostic"), 0, None),
        (report("Pass", "Fail"), 226, "memory on GPU 1"),
        (report("Pass", summary="Fail"), 0, "failed memory"),
        (report("Skip", "Not Run", summary="Skip"), 0, "skipped every test"),
        (report(), 0, "skipped every test"),
        (report("Unheard of"), 0, "failed memory"),
        (report("Pass"), 205, "exited with 205"),
        ('{"DCGM Diagnostic": {"runtime_error": "no host engine"}}', 1, "no host engine"),
        (report("Pass")[:60], 0, "no report"),
        ('{"DCGM Diagnostic": {"test_categories": [7]}}', 0, "no report"),
        ("sh: nv-hostengine: not found", 127, "nv-hostengine: not found"),
    ],
)
def test_the_report_of_dcgm_decides(log, code, said):
    failure = why_failed(DCGM, ended(code), log)
    assert failure is None if said is None else said in failure


@pytest.mark.parametrize("software", ["software", "Denylist"])
@pytest.mark.parametrize(
    ("hardware", "passes"), [(("Skip", "Skip"), False), (("Not Run",), False), (("Skip", "Pass"), True), ((), True)]
)
def test_checks_of_the_software_pass_alone_only_if_no_more_was_asked_for(software, hardware, passes):
    def test(name, status):
        return {"name": name, "results": [{"entity_id": 0, "status": status}]}

    categories = [{"category": "Deployment", "tests": [test(software, "Pass")]}]
    categories += [{"category": "Hardware", "tests": [test("memory", status)]} for status in hardware]
    failure = why_failed(DCGM, ended(0), json.dumps({"DCGM Diagnostic": {"test_categories": categories}}))
    assert failure is None if passes else "skipped every test of the hardware" in failure


def test_a_failure_quotes_the_end_of_a_long_log():
    assert why_failed(CUDA, ended(1), "noise " * 900 + "\nthe cause\n").endswith('| the cause"')


@pytest.mark.parametrize(("gpus", "bad", "code"), [(2, "", 0), (2, "GPU-" + "1" * 36, 1), (0, "", 1)])
def test_the_script_of_the_preset_cuda_fails_if_any_gpu_does_or_there_is_none(gpus, bad, code):
    listing = "".join(f"echo 'GPU {n}: L4 (UUID: GPU-{str(n) * 36})'; " for n in range(gpus))
    script = ON_EACH_GPU.replace("nvidia-smi -L", f"{{ {listing}true; }}")
    script = script.replace("/cuda-samples/vectorAdd", f"sh -c 'test $CUDA_VISIBLE_DEVICES != \"{bad}\"'")
    assert subprocess.run(["sh", "-c", script], check=False, capture_output=True).returncode == code


@pytest.mark.parametrize(
    ("line", "status", "code"),
    [
        ("Unable to determine the device handle for gpu 0000:3B:00.0: Unknown Error", 255, 255),
        ("Unable to determine the device handle for GPU1: GPU is lost", 0, 1),
        ("WARNING: infoROM is corrupted", 14, 14),
        (f"  MIG 1g.10gb Device 0: (UUID: MIG-{'1' * 36})", 0, 0),
    ],
)
def test_the_script_of_the_preset_cuda_fails_if_a_gpu_cannot_be_listed(line, status, code):
    listing = f"echo 'GPU 0: H100 (UUID: GPU-{'0' * 36})'; echo '{line}'; exit {status}"
    script = ON_EACH_GPU.replace("nvidia-smi -L", listing).replace("/cuda-samples/vectorAdd", "true")
    done = subprocess.run(["sh", "-c", script], check=False, capture_output=True, text=True)
    assert (done.returncode, line in done.stdout) == (code, True)


def sharing(method, **settings):
    config = json.dumps({"sharing": {method: {"resources": [{"name": GPU, "replicas": 4}], **settings}}})
    spec = {"devicePlugin": {"config": {"name": "configs", "default": "shared"}}}
    return gpu_node(spec=spec, files={"configs": {"shared": config}}, offers={GPU: 8})


def under_hami():
    register = json.dumps([{"id": name, "health": True} for name in "ab"])
    labels = {"nvidia.com/gpu.deploy.device-plugin": "false"}
    return gpu_node(labels=labels, annotations={"hami.io/node-nvidia-register": register}, offers={GPU: 20})


@pytest.mark.parametrize(
    ("node", "count"),
    [
        (sharing("timeSlicing"), 8),
        (sharing("timeSlicing", failRequestsGreaterThanOne=True), 1),
        (sharing("mps"), 1),
        (under_hami(), 2),
    ],
)
def test_the_pod_asks_for_as_much_as_its_plugin_allows(node, count):
    assert launch_for(node, CUDA).container["resources"] == {"limits": {GPU: count}}


@pytest.mark.parametrize(("age", "is_stuck"), [(5, False), (600, True)])
def test_a_pod_that_cannot_start_gets_some_time(age, is_stuck):
    waiting = {"name": "main", "state": {"waiting": {"reason": "ErrImagePull", "message": "no such image"}}}
    meta = {"creationTimestamp": format_timestamp(NOW - age)}
    found = why_not_started(pod(meta=meta, status={"phase": "Pending", "containerStatuses": [waiting]}), NOW)
    assert ("no such image" in (found or "")) == is_stuck


@pytest.mark.parametrize(("code", "has_failed"), [(0, False), (143, False), (255, False), (1, True), (127, True)])
def test_a_reboot_pod_that_the_shutdown_kills_has_not_failed(code, has_failed):
    assert bool(why_no_reboot(ended(code), NOW, lambda pod: "")) == has_failed


def test_the_fields_of_a_preset_can_be_replaced():
    given = {"preset": "dcgm", "image": "mirror.example.com/dcgm:4", "timeout": "1h"}
    assert parse_acceptance_test(given) == replace(DCGM, image=given["image"], timeout=3600)
    assert not parse_acceptance_test("none").image


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ("DCGM", "Did you mean dcgm"),
        (True, "must be cuda"),
        ({"command": ["x"]}, "needs an image"),
        ({"image": "a b"}, "image: "),
        ({"image": "a", "comand": []}, "Did you mean command"),
        ({"image": "a", "command": "x && y"}, "without a shell"),
        ({"image": "a", "command": "x 'y"}, "give a list"),
        ({"image": "a", "timeout": 0}, "more than zero"),
    ],
)
def test_a_mistake_is_named(given, said):
    with pytest.raises(InputError, match=said):
        parse_acceptance_test(given)


@pytest.mark.parametrize(
    ("node", "age", "problem"), [("", 1, None), ("", 600, "was not scheduled"), ("gpu-1", 1, "someone deleted")]
)
def test_a_test_pod_that_is_not_on_its_node_counts_as_deleted_only_if_it_was_bound(node, age, problem):
    visit = SimpleNamespace(test_pod=replace(pod(), node=node, created=NOW - age))
    view = SimpleNamespace(occupants=SimpleNamespace(launched=[]), gpu=SimpleNamespace(now=NOW))
    command = follow_test(visit, view, 0)
    assert problem in command.problem if problem else isinstance(command, Wait)
