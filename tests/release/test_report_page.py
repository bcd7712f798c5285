"""The HTML report, in headless Chromium. With REPORT_PICTURE set to a path, the README's picture is taken again."""

import json
import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from plugins.plugin_utils._report import page as report_page
from tests.integration.scenes import age_plugin
from tests.sandbox import scenario
from tests.sandbox.cluster import VALUES
from tests.sandbox.hardware import Fault
from tests.sandbox.waiting import wait_until

MARKUP = '</td><script>document.title="run"</script><img src=x onerror="document.title=`run`">'
FILES = {"gpu_fleet_report_html": "report.html", "gpu_fleet_report_json": "report.json"}


@pytest.fixture
def opened():
    """Opens a file. The page must ask for nothing else, and log no error."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "install Chromium"
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(
            viewport={"width": 1180, "height": 900}, offline=True
        )
        page.set_default_timeout(180_000)
        expect.set_options(timeout=180_000)
        trouble = []
        page.on("request", lambda request: request.is_navigation_request() or trouble.append(request.url))
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", trouble.append)
        yield lambda path: page.goto(path.as_uri()) and page
    assert trouble == []


def troubled_fleet(cluster, modules):
    scenario.add_nodes(cluster)
    cluster.use_mig_file(
        {"b200-mixed": [{"devices": "all", "mig-enabled": True, "mig-devices": {"1g.23gb": 3, "4g.90gb": 1}}]}
    )
    cluster.install_operator({**VALUES, "mig": {"strategy": "mixed"}, "migManager": {"config": {"name": "mine"}}})
    modules.succeed("mig_config_apply", nodes=["b200-1", "b200-2"], config="b200-mixed")
    cluster.set_faults("b200-2", Fault.MIG_MANAGER_HANGS)
    cluster.set_faults("l4-2", Fault.NO_KERNEL_HEADERS)
    for name in ("b200-2", "l4-2"):
        cluster.reboot(name)
    wait_until(lambda: "CrashLoopBackOff" in str(cluster.operand("l4-2", "nvidia-driver-daemonset")), "the crash")
    wait_until(lambda: cluster.runs_its_operands("b200-2"), "b200-2 to come back without its slices")
    age_plugin(cluster, "b200-2")
    modules.succeed("gpu_node_drain", nodes=["a100-1"], state="cordoned", reason="replace GPU 5")


def test_the_page(cluster, modules, playbooks, opened):
    troubled_fleet(cluster, modules)
    playbooks.run("gpuops.fleet.diagnose", FILES)
    page = opened(playbooks.folder / "report.html")
    if picture := os.environ.get("REPORT_PICTURE"):
        page.screenshot(path=picture, full_page=True)
    assert [title.split()[0] for title in page.locator("h3").all_inner_texts()] == ["Problems", "At", "MIG", "Nodes"]
    headers = page.locator(".problem", has_text="kernel-headers-missing").inner_text()
    assert all(text in headers for text in ("l4-2", "Evidence", "6.8.0-85-generic", "Remedy"))

    assert {"healthy", "unknown"} <= set(page.locator(".nodes summary").all_inner_texts())
    assert "no sign of a fault" in page.locator(".nodes").text_content()

    lost, in_place = page.locator(".layout").all()
    assert ("NOT IN PLACE" in lost.inner_text(), "b200-2" in lost.inner_text(), in_place.locator(".gpu").count()) == (
        True,
        True,
        2,
    )
    slices = {
        (round(box["x"]), round(box["width"]))
        for each in in_place.locator(".gpu").first.locator(".slice").all()
        for box in [each.bounding_box()]
    }
    (start, wide), *narrow = sorted(slices)
    assert [round(wide / width) for _, width in narrow] == [4, 4, 4]
    assert start + wide <= narrow[0][0]

    # Markup in the cluster's text, and then a thousand nodes like these.
    modules.succeed("gpu_node_drain", nodes=["h100-1"], state="cordoned", reason=MARKUP)
    playbooks.run("gpuops.fleet.diagnose", FILES)
    page = opened(playbooks.folder / "report.html")
    assert (MARKUP in page.locator("body").text_content(), page.title(), page.locator("img").count()) == (
        True,
        "GPU fleet report",
        0,
    )

    document = json.loads((playbooks.folder / "report.json").read_text())
    report, copies = document["clusters"]["localhost"], range(143)
    report["gpu_nodes"] = [{**node, "name": f"{node['name']}.{n}"} for n in copies for node in report["gpu_nodes"]]
    report["findings"] = [
        {
            **found,
            **{key: found[key].replace(found["subject"], f"{found['subject']}.{n}") for key in ("subject", "remedy")},
        }
        for n in copies
        for found in report["findings"]
    ]
    large = playbooks.write("large.html", report_page.render(document))
    page = opened(large)
    assert (
        page.locator(".nodes tbody tr").count(),
        page.locator(".problem").count(),
        page.locator(".layout").count(),
    ) == (1001, 3, 2)
    assert large.stat().st_size < 1_000_000
    assert page.evaluate("document.documentElement.scrollHeight") < 3 * 900
    page.get_by_role("searchbox").fill("L4-2.14 headers")
    expect(page.locator(".nodes tbody tr:visible td:first-child")).to_have_text(
        ["l4-2.14", "l4-2.140", "l4-2.141", "l4-2.142"]
    )
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 400
