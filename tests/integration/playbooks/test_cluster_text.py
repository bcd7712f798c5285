"""Text that comes from the cluster is only ever shown: it runs no template, script or terminal code."""

import json

import pytest

from tests.integration.scenes import RECORD, outdated_nodes

TEXT = "{{ 1234 * 2 }} {% if %} <script>x</script> \x1b[2J\x9b31mRED\u202e\r\nPLAY RECAP forged"


@pytest.mark.slow
def test_a_pause_a_hold_and_a_cause_stay_inert_in_warnings_errors_diffs_and_progress(cluster, playbooks, tmp_path):
    outdated_nodes(cluster, 3)
    cluster.api.patch("nodes", "gpu-1", {"metadata": {"annotations": {"gpuops.fleet/paused": TEXT}}})
    common = {"format": 1, "goal": TEXT, "run": "", "since": "2020-01-01T00:00:00Z", "was_cordoned": False}
    records = {
        "gpu-2": {
            **common,
            "phase": "held",
            "work": "drain",
            "applied": False,
            "cause": "",
            "holds": [TEXT + "\ud800"],
        },
        "gpu-3": {**common, "phase": "failed", "work": "mig", "applied": True, "cause": TEXT},
    }
    for name, content in records.items():  # with no cordon, so that putting it back gives a diff and a progress line
        cluster.api.patch("nodes", name, {"metadata": {"annotations": {RECORD: json.dumps(content)}}})
    page = tmp_path / "report.html"
    fleet = {"gpu_fleet_allow_driver_restart": True, "gpu_fleet_report_html": str(page)}
    diagnosis = playbooks.run("gpuops.fleet.diagnose", fleet, "-v").output
    converge = playbooks.converge({**fleet, "gpu_fleet_nodes": ["gpu-1", "gpu-2"]}, "--diff").output
    one = {"gpu_fleet_nodes": ["gpu-1"], "gpu_fleet_max_unavailable": 3}
    drain = playbooks.run("gpuops.fleet.drain", one, fails=True).output

    assert "gpu-2: cordoned again: it is held: {{ 1234 * 2 }}" in converge
    for output in (diagnosis, converge, drain):
        assert "PLAY RECAP forged" in output
        assert [line for line in output.split("\n") if not line.isprintable() or line.startswith("PLAY RECAP f")] == []
        assert "2468 {" not in output
    assert "<script>x" not in page.read_text()
    assert "{{ 1234 * 2 }}" in page.read_text()
