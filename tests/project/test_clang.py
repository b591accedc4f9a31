"""An interpreter that clang has built, as uv's and all tail-calling ones are, builds with clang."""

import re

from helpers.compiling import rebuild
from helpers.machine import require
from helpers.paths import NATIVE
from helpers.samples import codes, names, samples_in


def test_the_extension_has_no_warning_and_reads_memory_in_its_handler(run, tmp_path):
    path = rebuild(tmp_path, CC=require("clang-19"), PROFCORE_WERROR="1")
    # During a throw, only a system call can tell that the outer generator's frame is there.
    setup = """
        def inner():
            try:
                yield
            except KeyError:
                yield burn_a(0.1)
        def outer():
            yield from inner()
        """
    body = "next(generator := outer()); generator.throw(KeyError())"
    profile = run.record(body, setup=setup, PYTHONPATH=path).profile
    assert all("outer" in names(sample) for sample in samples_in(profile, "burn_a"))
    assert "python-frames-unreadable" not in codes(profile)


def test_the_last_of_six_arguments_of_a_system_call_is_a_long():
    """It goes on the stack, where clang sets only the lower half for an int."""
    sources = "".join(path.read_text() for path in NATIVE.rglob("*.[ch]"))
    lasts = re.findall(r"\bsyscall\((?:(?:[^,;()]|\(\))+,){6}\s*([^,;)]+)\)", sources)
    assert lasts and [last for last in lasts if not re.fullmatch(r"\d+U?L", last)] == []
