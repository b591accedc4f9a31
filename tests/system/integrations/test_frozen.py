"""A program that PyInstaller has frozen with its default flags."""

import profcore

APP = """
import sys, profcore

def spin():
    for _ in range(3_000_000):
        pass

with profcore.profile() as session:
    spin()
if session.profile:
    session.profile.save("block.html")
    print(session.profile.report())
"""


def test_it_records_reads_and_saves(run, tmp_path):
    (run.cwd / "app.py").write_text(APP)
    run.python("-m", "PyInstaller", "app.py", PYINSTALLER_CONFIG_DIR=tmp_path / "cache")
    app, bundled = run.cwd / "dist/app/app", (run.cwd / "build/app/PYZ-00.toc").read_text()
    assert "'profcore.api'" in bundled
    assert not [name for name in ("IPython", "distributed", "_pytest") if f"'{name}'" in bundled]
    assert run.command(app).stdout == ""

    for gate in ("1", "all"):
        report = run.command(app, PROFCORE=gate, PROFCORE_OUTPUT="run.profcore").stdout
        assert "spin" in report and (run.cwd / "block.html").stat().st_size > 10_000
        whole = profcore.load(run.cwd / "run.profcore")
        assert "spin" in whole and len(whole.windows) == 1 + (gate == "all")
        assert "Profile.save" not in whole
        assert not any(run.tmp.iterdir())
