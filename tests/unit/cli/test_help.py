"""`--help`, `--version`, and the reference, which must name all that is public."""

import re
import shlex

import pytest
from helpers.paths import ROOT

import profcore
from profcore.cli.parser import build, parse
from profcore.options import config

MAIN_PARSER, COMMANDS = build()


def test_version(cli):
    assert cli("--version").stdout == f"profcore {profcore.__version__}\n"


@pytest.mark.parametrize("words", [[], ["--help"], *([name, "--help"] for name in COMMANDS)])
def test_help_has_examples_that_parse(cli, words):
    examples = re.findall(r"^  profcore (.*)", cli(*words).stdout, re.MULTILINE)
    assert examples
    for example in examples:
        assert parse(shlex.split(example)).command.__name__ == example.split()[0]


def test_reference_names_all_that_is_public():
    public = {*profcore.__all__, *config._ARGUMENT_RULES, *COMMANDS}
    for name in profcore.__all__:
        value = getattr(profcore, name)
        if isinstance(value, type) and not issubclass(value, BaseException | str):
            public |= {member for member in vars(value) if not member.startswith("_")}
    for parser in COMMANDS.values():
        public |= set(re.findall(r"--[a-z][-a-z]+", parser.format_help().partition("examples:")[0]))
    for source in (ROOT / "profcore").rglob("*.py"):
        public |= set(re.findall(r'"(PROFCORE_[A-Z_]+|--profcore[-a-z]*)"', source.read_text()))
    public |= {f"PROFCORE_{option.upper()}" for option in config._VARIABLE_RULES}
    reference = set(re.findall(r"[-\w]+", (ROOT / "docs" / "reference.md").read_text()))
    assert public - reference <= {"PROFCORE_WERROR"}
