"""The rules for real libraries, against what binutils reads from the same files."""

import random
import re
from pathlib import Path

import pytest
from helpers.machine import ARCH, OTHER_ARCH, missing, tool
from helpers.unwinder import loaded_image, mapped_file
from numpy._core import _multiarray_umath

UNSTATED, UNDEFINED, SAME, AT_OFFSET, IS_OFFSET, IN_REGISTER, AT_EXPRESSION, IS_EXPRESSION = range(
    8
)
OFFSETS, GENERAL, ROOT, DAMAGED, NO_RULE, PROVEN, LIKELY = range(1, 8)
NUMBERED = [f"r{n}" for n in range(8, 16)]
REGISTERS = {
    "x86_64": ["rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp", *NUMBERED, "rip"],
    "aarch64": [*(f"x{n}" for n in range(31)), "sp"],
}
RETURN_COLUMN = {"x86_64": 16, "aarch64": 30}
FUNCTIONS_CHECKED = 3000


def library(name):
    if name == "other libc":
        path = Path(f"/usr/{OTHER_ARCH}-linux-gnu/lib/libc.so.6")
        return (path, OTHER_ARCH) if path.exists() else missing(f"{path} is not installed")
    if name == "numpy":
        return Path(_multiarray_umath.__file__), ARCH
    if name == "libc":
        return mapped_file(r"/libc\.so"), ARCH
    shared = "libpython" in Path("/proc/self/maps").read_text()
    return mapped_file("/libpython") if shared else Path("/proc/self/exe").resolve(), ARCH


def readelf_rows(path, arch):
    """Yields start, end, the CFA and each register's place, in readelf's notation."""
    text = tool("readelf", "-wN", "-wF", path)
    blocks = text.split("\n\n")
    returns = dict(re.findall(r"^(\w+) \w+ \w+ CIE .* ra=(\d+)", text, re.MULTILINE))
    functions = [block for block in blocks if " FDE " in block and "LOC" in block]
    for block in random.Random(0).sample(functions, min(FUNCTIONS_CHECKED, len(functions))):
        title, heading, *lines = re.sub(r" \(\w+\)", "", block).strip().splitlines()
        cie, last = re.search(r"cie=(\w+) pc=\w+\.\.(\w+)", title).groups()
        numbers = {name: n for n, name in enumerate(REGISTERS[arch])} | {"ra": int(returns[cie])}
        columns = [numbers.get(name) for name in heading.split()[2:]]
        rows = [line.split() for line in lines]
        ends = [int(row[0], 16) for row in rows[1:]] + [int(last, 16)]
        for (start, cfa, *places), end in zip(rows, ends, strict=True):
            places = {c: p for c, p in zip(columns, places, strict=True) if c is not None}
            if int(start, 16) < end:
                yield int(start, 16), end, cfa, {c: p for c, p in places.items() if p != "u"}


def notation(rule, arch, by_expression=False):
    forms = {SAME: "s", AT_OFFSET: "c{:+}", IS_OFFSET: "v{:+}", IN_REGISTER: "r{}"}
    forms |= {AT_EXPRESSION: "exp", IS_EXPRESSION: "vexp"}
    places = {
        column: forms[kind].format(rule.operands[column])
        for column, kind in enumerate(rule.kinds[: len(REGISTERS[arch])])
        if kind in forms
    }
    if by_expression:
        return "exp", places
    return f"{REGISTERS[arch][rule.cfa_register]}{rule.cfa_offset:+}", places


@pytest.mark.parametrize("name", ["libc", "python", "numpy", "other libc"])
def test_rules_agree_with_readelf(probe, name):
    path, arch = library(name)
    compact = 0
    with loaded_image(probe, path.read_bytes()) as image:
        for start, end, *expected in readelf_rows(path, arch):
            for address in (start, end - 1):
                row = probe.probe_row(image, address)
                assert row.kind, hex(address)
                assert [*notation(row, arch, row.kind == IS_EXPRESSION)] == expected, hex(address)
            rule = probe.probe_rule(image, start)
            assert rule.kind in (OFFSETS, GENERAL, ROOT)
            if rule.kind == OFFSETS:
                compact += 1
                assert [*notation(rule, arch)] == expected, hex(start)
    assert compact > 5000


@pytest.mark.parametrize("name", ["libc", "python", "other libc"])
def test_rules_read_off_instructions_agree_with_the_compilers_tables(probe, name):
    path, arch = library(name)
    data = path.read_bytes()
    checked, wrong = 0, []
    with loaded_image(probe, data) as image:
        probe.probe_forget_tables(image, data, len(data))
        for start, _, cfa, places in readelf_rows(path, arch):
            rule = probe.probe_rule(image, start)
            found, found_places = notation(rule, arch)
            # With a frame pointer, the CFA can be counted from either register.
            if rule.kind == PROVEN and re.match(r"\w+", found)[0] == re.match(r"\w+", cfa)[0]:
                checked += 1
                column = RETURN_COLUMN[arch]
                if found != cfa or found_places.get(column) not in (None, places.get(column)):
                    wrong.append((hex(start), found, cfa))
    assert checked > 2000
    # Hand-written assembly, such as that for switching stacks, has a few exceptions.
    assert len(wrong) < checked / 1000, wrong


def test_instruction_lengths_agree_with_objdump(probe):
    path, _ = library("libc" if ARCH == "x86_64" else "other libc")
    listing = tool("x86_64-linux-gnu-objdump", "-d", "--insn-width=15", path)
    instructions = dict(re.findall(r":\t([0-9a-f ]+)\t(.*)", listing))
    skipped = 0
    for digits, text in instructions.items():
        code = bytes.fromhex(digits)
        length = probe.probe_length(code + bytes(15), len(code) + 15)
        skipped += length == 0
        # objdump shows fwait and the instruction after it as one.
        assert length in (0, len(code)) or code[0] == 0x9B, text
    assert len(instructions) > 50_000
    assert skipped < len(instructions) / 500
