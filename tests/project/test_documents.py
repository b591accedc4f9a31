import os
import re

import pytest
from helpers.machine import require
from helpers.paths import ROOT
from helpers.running import PROFCORE

README, GUIDE = ROOT / "README.md", ROOT / "docs" / "guide.md"
PATH = f"{PROFCORE.parent}:{os.environ['PATH']}"
TESTED_ELSEWHERE = ("./dev ", "pip install ")
"""test_installing.py runs these, and CI runs `./dev test`."""

GUIDE_APP = """
from work import burn
data = None
def parse(data): burn(0.1)
download = lambda: None
if __name__ == "__main__": parse(data)
"""
README_APP = """
import profcore

def work():
    return sum(number * number for number in range(1_000_000))

def test_work():
    assert work()

if __name__ == "__main__":
    with profcore.profile():
        work()
"""


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("snippet", blocks(README, "python"))
def test_the_readmes_snippets_run(run, snippet):
    if snippet.startswith("%"):
        pytest.importorskip("IPython")
        cells = snippet.split("\n\n")
        shell = "from IPython import InteractiveShell; shell = InteractiveShell.instance()"
        snippet = f"{shell}\nfor cell in {cells}: shell.run_cell(cell).raise_error()"
    defined = "import builtins; builtins.work = lambda: burn_a(0.05)\n"
    run(defined + snippet, PROFCORE="1", IPYTHONDIR=run.tmp)
    assert list(run.cwd.glob("*.profcore"))


def test_the_readmes_commands_run(run):
    (run.cwd / "app.py").write_text(README_APP)
    (run.cwd / "test_app.py").write_text(README_APP)
    lines = [line for block in blocks(README, "sh") for line in block.splitlines()]
    commands = [line for line in lines if not line.startswith(TESTED_ELSEWHERE)]
    assert commands
    for command in commands:
        run.command("sh", "-c", command, PATH=PATH)


def test_the_guides_commands_and_snippets_run(run):
    (run.cwd / "app.py").write_text(GUIDE_APP)
    (run.cwd / "test_app.py").write_text("import app\ndef test_parse(): app.parse(None)\n")
    variables = {
        "PATH": PATH,
        "BROWSER": "true",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTEST_PLUGINS": "profcore.integrations.pytest.plugin",
    }
    shown = run.command("sh", "-ex", "-c", "".join(blocks(GUIDE, "sh")), **variables).stdout
    assert re.search(r"test_app.py::test_parse: [\d.]+ s of CPU", shown)
    assert len(list(run.cwd.glob("profiles/*.html"))) == 1

    snippets = "import pytest\nfrom app import *\n" + "".join(blocks(GUIDE, "python"))
    (run.cwd / "test_snippets.py").write_text(snippets)
    done = run.command("pytest", "-s", "test_snippets.py", PROFCORE="1", **variables)
    assert re.search(r"parse: [\d.]+ s of CPU", done.stdout) and "2 tests profiled" in done.stdout
    assert (run.cwd / "import.html").exists()


@pytest.mark.parametrize(
    ("example", "expected"),
    [
        ("leak.py", ["Still live, by your own line", "seen.append(request.encode())"]),
        ("process_pool.py", ["find_nonce", "By process"]),
        ("worker_library.py", ["count_primes", "is_prime", "was loaded by"]),
    ],
)
def test_examples_print_their_reports(run, example, expected):
    require("cc")
    report = run.python(ROOT / "examples" / example, PROFCORE="1").stdout
    assert [word for word in expected if word not in report] == []


def test_every_diagnostic_code_has_a_heading():
    sources = "".join(path.read_text() for path in (ROOT / "profcore").rglob("*.py"))
    made = re.findall(r'(?:Cause|Problem|Diagnostic|capture)\(\s*"([a-z]+(?:-[a-z]+)+)"', sources)
    headings = re.findall(r"^### (.*)", (ROOT / "docs" / "troubleshooting.md").read_text(), re.M)
    assert len(set(made)) >= 14
    assert set(made) - set(headings) == set()


def test_links_between_documents_lead_somewhere():
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    links = [(p, link) for p in pages for link in re.findall(r"\]\(([^):#]+)[)#]", p.read_text())]
    assert links
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []
