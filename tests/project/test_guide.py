"""The commands and snippets of docs/guide.md run as they are written."""

import os
import re

from helpers.paths import ROOT
from helpers.running import PROFCORE

GUIDE = (ROOT / "docs" / "guide.md").read_text()
APP = """
from work import burn
data = None
def parse(data): burn(0.1)
download = lambda: None
if __name__ == "__main__": parse(data)
"""


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", GUIDE, re.DOTALL | re.MULTILINE)


def test_guide_works(run):
    (run.cwd / "app.py").write_text(APP)
    (run.cwd / "test_app.py").write_text("import app\ndef test_parse(): app.parse(None)\n")
    variables = {
        "PATH": f"{PROFCORE.parent}{os.pathsep}{os.environ['PATH']}",
        "BROWSER": "true",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTEST_PLUGINS": "profcore.integrations.pytest.plugin",
    }
    shown = run.command("sh", "-ex", "-c", "".join(blocks("sh")), **variables).stdout
    assert re.search(r"test_app.py::test_parse: [\d.]+ s of CPU", shown)
    assert len(list(run.cwd.glob("profiles/*.html"))) == 1

    snippets = "import pytest\nfrom app import *\n" + "".join(blocks("python"))
    (run.cwd / "test_snippets.py").write_text(snippets)
    done = run.command("pytest", "-s", "test_snippets.py", PROFCORE="1", **variables)
    assert re.search(r"parse: [\d.]+ s of CPU", done.stdout) and "2 tests profiled" in done.stdout
    assert (run.cwd / "import.html").exists()
