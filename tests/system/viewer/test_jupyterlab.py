"""The viewer below a cell of a real JupyterLab, where it is in a sandboxed frame."""

import json
import sys
from subprocess import DEVNULL
from urllib.parse import urlsplit

import pytest
from programs.processes import wait_until

CELL = """%%profcore
import time
def spin():
    end = time.thread_time() + 0.1
    while time.thread_time() < end: pass
def job():
    spin()
job()"""
KERNEL_IS_READY = """() => {
    const kernel = window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel;
    return kernel?.connectionStatus === "connected";
}"""


@pytest.fixture
def notebook_address(run):
    blank = {"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": None}
    notebook = {
        "cells": [blank | {"source": source} for source in ("%load_ext profcore", CELL)],
        "metadata": {"kernelspec": {"name": "python3", "display_name": "Python"}},
        "nbformat": 4,
        "nbformat_minor": 4,
    }
    (run.cwd / "job.ipynb").write_text(json.dumps(notebook))
    runtime = run.folder / "runtime"
    run.start(
        *(sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root"),
        *("--ip=127.0.0.1", "--port=0", "--expose-app-in-browser"),
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
        "--LanguageServerManager.autodetect=False",
        stdout=DEVNULL,
        stderr=DEVNULL,
        HOME=run.folder,
        JUPYTER_RUNTIME_DIR=runtime,
    )
    # It writes this page once the file that describes it is whole.
    wait_until(lambda: any(runtime.glob("jpserver-*.html")), "JupyterLab did not start")
    server = json.loads(next(runtime.glob("jpserver-*.json")).read_text())
    return f"{server['url']}lab/tree/job.ipynb?token={server['token']}"


def test_viewer_works_in_jupyterlab_and_leaves_its_history_alone(page, notebook_address):
    errors, hosts = [], set()
    page.on("pageerror", lambda error: "srcdoc" in error.stack and errors.append(error))
    page.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))
    page.set_viewport_size({"width": 1300, "height": 1100})
    page.set_default_timeout(120_000)
    page.goto(notebook_address)
    page.wait_for_function(KERNEL_IS_READY)
    page.evaluate("() => jupyterapp.commands.execute('notebook:run-all-cells')")
    frame = page.wait_for_selector(".jp-OutputArea iframe").content_frame()
    frame.wait_for_selector("body[data-ready]")
    history = page.evaluate("() => [location.href, history.length]")

    frame.fill("#search", "spin")
    for key in ("Enter", "Enter", "Escape", "c", "2"):
        page.keyboard.press(key)
    assert frame.inner_text("#details h2") == "spin"
    assert frame.inner_text("#tree [aria-selected=true] .label") == "spin"
    frame.click("#reset")
    assert frame.is_visible("#flame") and not frame.is_visible("#unzoom")
    assert page.evaluate("() => [location.href, history.length]") == history

    editor = page.locator(".jp-Cell .cm-content").first
    editor.click()
    page.keyboard.press("Control+a")
    page.keyboard.press("Control+v")
    editor.get_by_text("spin").wait_for()
    assert [line.split()[0] for line in editor.inner_text().splitlines()[-2:]] == ["job", "spin"]
    assert (errors, hosts - {None}) == ([], {"127.0.0.1"})
