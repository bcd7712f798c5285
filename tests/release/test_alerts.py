"""Our metrics and the example alert rules, judged by the real promtool."""

import subprocess

import yaml
from prometheus_client.parser import text_string_to_metric_families

from plugins.plugin_utils._report import metrics, model
from tests.integration.scenes import ROLL, outdated_nodes
from tests.sandbox.hardware import Fault
from tests.sandbox.sandbox import ROOT

PROMTOOL, RULES = ROOT / ".venv/release/events/bin/promtool", ROOT / "examples/alerts.yml"
CLUSTER = 'arn:aws:eks/"paris"'
HOUR = 3600


def promtool(*arguments, **options):
    done = subprocess.run([PROMTOOL, *arguments], capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def assert_firing(folder, file, now, expected):
    """Scrape the file for nine days from `now`, which is promtool's time 0, and compare the alerts at each hour."""
    series = [
        {
            "series": sample.name + "{" + ",".join(f"{key}={value!r}" for key, value in sample.labels.items()) + "}",
            "values": f"{sample.value - now if 'timestamp' in sample.name else sample.value:.0f}+0x2600",
        }
        for family in text_string_to_metric_families(file.read_text() if file else "")
        for sample in family.samples
    ]
    checks = [
        {
            "expr": 'count by (alertname, node) (ALERTS{alertstate="firing"})',
            "eval_time": f"{hour}h",
            "exp_samples": [
                {"labels": f'{{alertname="GpuFleet{name}",node="{node}"}}'.replace(',node=""', ""), "value": 1}
                for name, node in alerts.items()
            ],
        }
        for hour, alerts in expected.items()
    ]
    test = {"interval": "5m", "input_series": series, "promql_expr_test": checks}
    (folder / "test.yml").write_text(
        yaml.safe_dump({"rule_files": [str(RULES)], "evaluation_interval": "5m", "tests": [test]})
    )
    promtool("test", "rules", folder / "test.yml")


def test_each_alert_fires_on_the_metrics_of_its_trouble_and_on_no_others(cluster, jobs, modules, tmp_path):
    promtool("check", "rules", RULES)
    assert_firing(tmp_path, None, 0, {0: {}, 2: {"MetricsAbsent": ""}})
    outdated_nodes(cluster, 3)
    file = tmp_path / "fleet.prom"

    def report():
        report = model.of_diagnosis(modules.succeed("gpu_fleet_info", detailed=True))
        now = modules.succeed("gpu_fleet_plan", check=True, steps=["taints"])["started_at"]
        metrics.add_to_file(file, report, CLUSTER, "converge", now)
        promtool("check", "metrics", input=file.read_text())
        return now

    assert_firing(tmp_path, file, report(), {25: {}, 27: {"NoRecentSuccess": ""}})

    jobs.run("train", "gpu-3")
    cluster.set_faults("gpu-1", Fault.SLOW_DRIVER_BUILD)
    modules.fail("gpu_driver_rollout", **ROLL, nodes=["gpu-1"], node_timeout="1s")
    modules.run("gpu_node_drain", nodes=["gpu-3"], drain={"busy": "reserve"}, max_unavailable=3)
    cluster.break_gpu("gpu-2", xid=79, condition="nvsentinel")
    trouble = {"RolloutStopped": "", "GpuFault": "gpu-2"}
    late = {**trouble, "NoRecentSuccess": ""}
    assert_firing(tmp_path, file, report(), {1: trouble, 191: late, 193: {**late, "LongReservation": "gpu-3"}})
