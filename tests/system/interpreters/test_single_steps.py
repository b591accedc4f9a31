import json
import platform
import sysconfig
from pathlib import Path

import pytest
from helpers.compiling import compile_library
from helpers.paths import NATIVE

HERE = Path(__file__).resolve().parent


@pytest.mark.core
@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs the trap flag")
def test_a_sample_at_any_instruction_is_true_or_known_to_be_torn(run, tmp_path):
    flags = ["-fvisibility=hidden", "-iquote", NATIVE, "-I", sysconfig.get_path("include"), "-ldl"]
    flags += ["-ffunction-sections", "-Wl,--gc-sections"]
    stepper = compile_library(tmp_path / "stepper.so", HERE / "stepper.c", flags=flags)
    output = run.python(HERE / "step.py", stepper).stdout
    for result in json.loads(output).values():
        assert result["impossible"] == []
        assert result["missed"] == []
        assert result["steps"] > 20_000
        assert result["torn"] < 0.03 * result["steps"]
