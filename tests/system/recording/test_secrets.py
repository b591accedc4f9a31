"""Command lines are stored without their secrets."""

import profcore


def test_no_process_leaves_a_secret_in_the_spool_or_the_file(run):
    script = run.write("""
        import glob, subprocess
        code = "import work; work.burn(0.02)"
        subprocess.run([sys.executable, "-c", code, "x" * 2900, "db://u:" + "FAKE" * 50 + "@h"])
        spools = glob.glob(os.environ["TMPDIR"] + "/*/*/*.spool")
        print(len(spools), any(b"FAKE" in open(path, "rb").read(4096) for path in spools))
        """)
    words = ["--token", "FAKE value", "--size", "100"]
    done = run.profcore("run", "-o", "out.profcore", script, *words)
    assert done.stdout == "2 False\n"
    first, child = profcore.load(run.cwd / "out.profcore").processes
    assert first.command.endswith(".py --token *** --size 100")
    assert "FAKE" not in child.command
