"""The magic and the calls in a real kernel, which is reached through files, not the network."""

import html
import re
import sys
from types import SimpleNamespace

import pytest
from helpers.running import Runner
from helpers.tolerances import about
from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpec

import profcore

TIMEOUT = 150
SPIN = """import time
def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end: sum(range(2000))
"""


class Notebook:
    def __init__(self, manager, client, folder):
        self.manager, self.client, self.folder = manager, client, folder

    def __call__(self, cell, *, error=None, interrupt=False):
        """With `interrupt`, the cell is interrupted once it has printed."""
        out = SimpleNamespace(displays=[], value=None, stdout="", stderr="")

        def collect(message):
            kind, content = message["msg_type"], message["content"]
            if kind == "stream":
                vars(out)[content["name"]] += content["text"]
                if interrupt and content["text"].startswith("ready"):
                    self.manager.interrupt_kernel()
            elif kind == "display_data":
                out.displays.append(content["data"])
            elif kind == "execute_result":
                out.value = content["data"]["text/plain"]
                out.displays += [content["data"]] * ("text/html" in content["data"])

        reply = self.client.execute_interactive(
            cell, output_hook=collect, timeout=TIMEOUT, stop_on_error=False
        )
        assert reply["content"].get("ename") == error, reply["content"]
        return out

    def fetch(self, expression):
        self(f"({expression}).save('fetched.profcore')")
        return profcore.load(self.folder / "fetched.profcore")


@pytest.fixture(scope="module")
def notebook(tmp_path_factory):
    run = Runner(tmp_path_factory.mktemp("kernel"))
    manager = KernelManager(transport="ipc", ip=str(run.folder / "ipc"))
    argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    manager._kernel_spec = KernelSpec(argv=argv, language="python")
    manager.start_kernel(cwd=str(run.cwd), env=run.environment(IPYTHONDIR=run.folder / "ipython"))
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(timeout=TIMEOUT)
        notebook = Notebook(manager, client, run.cwd)
        notebook("%load_ext profcore\nimport os, profcore")
        notebook(SPIN)
        yield notebook
        notebook("profcore.shutdown()")
        assert not list(run.cwd.glob("profcore-*"))
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def lines_of(profile, name):
    frames = (frame for sample in profile.samples for frame in sample.stack)
    return {frame.line for frame in frames if frame.name == name}


def test_magic_runs_the_cell_and_shows_the_viewer_in_a_sandbox(notebook):
    out = notebook("%%profcore --to p\n\ndef slow():\n    spin(0.2)\nslow()\nx = 20\nx + 1")
    assert out.value == "21" and notebook("x").value == "20"
    (display,) = out.displays
    assert re.fullmatch(r'<iframe sandbox="allow-scripts" [^<>]*></iframe>', display["text/html"])
    assert "spin(0.2)" in html.unescape(display["text/html"])
    assert "slow" in display["text/plain"]
    profile = notebook.fetch("p")
    assert profile.total_seconds("slow") == about(0.2)
    assert lines_of(profile, "slow") == {4}
    assert notebook("p").displays[0]["text/html"].startswith("<iframe sandbox")


def test_magic_takes_options(notebook):
    flags = "--mode wall --scope thread --name 'a nap' -o {name}.txt --show text  # a comment"
    notebook("name = 'not this'")
    out = notebook(f"%%profcore {flags}\ntime.sleep(0.1)\n5;")
    assert out.value is None and list(out.displays[0]) == ["text/plain"]
    (saved,) = notebook.folder.glob("a_nap-*.txt")
    assert re.match(r"a nap: [\d.]+ s of wall time .* on 1 thread", saved.read_text())


def test_magic_records_memory(notebook):
    out = notebook("%%profcore --memory --show text\nheld = bytearray(30 << 20)")
    assert re.search(r"Still live.*\n +30.0 MiB .*held = bytearray", out.displays[0]["text/plain"])


def test_gate_is_open_only_inside_the_cell(notebook):
    assert notebook("%%profcore --show none\nos.environ['PROFCORE']").value == "'1'"
    assert notebook("'PROFCORE' in os.environ, profcore.is_profiling()").value == "(False, False)"


def test_failed_or_interrupted_cell_stops_and_still_shows_its_profile(notebook):
    failed = notebook("%%profcore\nspin(0.1)\n1 / 0", error="ZeroDivisionError")
    cell = "%%profcore\nspin(0.1)\nprint('ready', flush=True)\nspin(100)"
    interrupted = notebook(cell, error="KeyboardInterrupt", interrupt=True)
    assert all("spin" in out.displays[0]["text/plain"] for out in (failed, interrupted))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--rate 0", "from 1 to 10000"),
        ("-o out.svg", ".html"),
        ("--to 1x", "name of a variable"),
        ("--name 'open", "No closing quotation"),
        ("wall", "unrecognized arguments"),
    ],
)
def test_mistake_is_named_and_the_cell_does_not_run(notebook, flags, message):
    out = notebook(f"%%profcore {flags}\nprint('ran')", error="UsageError")
    assert message in out.stderr and not out.stdout


def test_closed_gate_overrides_the_magic_with_one_line(notebook):
    notebook("os.environ['PROFCORE'] = '0'")
    out = notebook("%%profcore --to p\n6 * 7")
    notebook("del os.environ['PROFCORE']; assert p is None")
    assert out.value == "42" and not out.displays
    assert out.stderr == "profcore: PROFCORE=0 overrides %%profcore: nothing is recorded\n"


def test_window_spans_cells_and_an_interrupt(notebook):
    notebook("profcore.start_profiling(enabled=True)")
    notebook("# a comment\ndef first():\n    spin(0.2)\nfirst()")
    cell = "def stuck():\n    spin(0.1); print('ready', flush=True); spin(100)\nstuck()"
    notebook(cell, error="KeyboardInterrupt", interrupt=True)
    notebook("one = profcore.stop_profiling()")
    notebook("with profcore.profile(enabled=True) as session:\n    spin(0.1)")
    one, two = notebook.fetch("one"), notebook.fetch("session.profile")
    assert (lines_of(one, "first"), lines_of(one, "stuck")) == ({3}, {2})
    assert one.total_seconds("first") == about(0.2)
    assert two.total_seconds("spin") == about(0.1)
    assert "first" not in two and "stuck" not in two
