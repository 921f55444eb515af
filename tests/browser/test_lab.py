"""A notebook in JupyterLab: run, saved and opened again."""

import json
import os
import secrets
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.xdist_group("browser")
NOTEBOOK = Path(__file__).parents[2] / "notebooks" / "01_first_ten_minutes.ipynb"
SLOW_SWEEP = """import time
slow = qg.sweep(lambda window: time.sleep(0.8) or (lambda seen: seen["returns"]), panel, [{"window": 2}] * 8)"""
OFFLINE = [
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
]


@pytest.fixture
def lab(tmp_path):
    """The address of the notebook, on a server of its own that shows all cells at once."""
    settings = tmp_path / "config" / "lab" / "user-settings" / "@jupyterlab" / "notebook-extension"
    settings.mkdir(parents=True)
    (settings / "tracker.jupyterlab-settings").write_text('{"windowingMode": "none"}')
    places = {f"JUPYTER_{name.upper()}_DIR": str(tmp_path / name) for name in ("config", "data", "runtime")}
    token = secrets.token_hex()
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", "--expose-app-in-browser", *OFFLINE]
    server = subprocess.Popen(
        [sys.executable, "-m", "jupyterlab", *options], cwd=tmp_path, env=os.environ | places | {"JUPYTER_TOKEN": token}
    )
    try:
        while not list((tmp_path / "runtime").glob("jpserver-*-open.html")):
            assert server.poll() is None
            time.sleep(0.2)
        url = json.loads(next((tmp_path / "runtime").glob("jpserver-*.json")).read_text())["url"]
        yield f"{url}lab/tree/first.ipynb?token={token}"
    finally:
        server.terminate()
        server.wait()


def test_a_notebook_keeps_its_charts_and_shows_no_error_after_a_reload(lab, opened, tmp_path):
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    notebook.cells.insert(-3, nbformat.v4.new_code_cell(SLOW_SWEEP))
    nbformat.write(notebook, tmp_path / "first.ipynb")
    with opened(lab, 1024) as page:
        page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status == 'idle'"
        )
        page.evaluate("() => { jupyterapp.commands.execute('notebook:run-all-cells') }")
        page.wait_for_selector(".jp-OutputArea >> text=/backtest/s|s/backtest/", state="attached")
        page.wait_for_selector(".jp-OutputArea >> text=/^(Keep|Drop) it/", state="attached", timeout=400_000)
        page.evaluate("async () => { await jupyterapp.commands.execute('docmanager:save') }")
        page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")

    with opened(lab, 1024) as page:
        # A saved chart shows as its picture until the pointer comes.
        charts = page.locator(".jp-RenderedPlotly")
        expect(charts).to_have_count(4, timeout=60_000)
        for chart in charts.all():
            chart.scroll_into_view_if_needed()
            expect(chart.locator("img, .cartesianlayer").first).to_be_visible()
        shown = "\n".join(page.locator(".jp-OutputArea").all_text_contents())
        assert "It returned" in shown
        for stray in ("Error", "Traceback", "Warning", "dtype", "PosixPath", "backtest/s", "s/backtest"):
            assert stray not in shown
        page.click(".jp-OutputArea a:text('report.html')")
        assert page.frame_locator(".jp-HTMLViewer iframe").get_by_text("Trust HTML").text_content()
