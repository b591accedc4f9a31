"""The spool's layout in Python, which reads without the extension, against the one in C."""

import re
from struct import calcsize

import cffi
import pytest
from helpers.paths import NATIVE

from profcore.spool import layout, page

FORMATS = {"int64_t": "q", "uint64_t": "Q", "uint32_t": "I", "uint16_t": "H"}


@pytest.fixture(scope="module")
def header():
    ffi = cffi.FFI()
    ffi.cdef(re.sub(r"#(pragma|include).*", "", (NATIVE / "spool" / "layout.h").read_text()))
    return ffi


def test_each_struct_has_the_same_fields_in_the_same_places(header):
    assert set(header.list_types()[1]) - {"pc_channel"} == set(layout.C_FIELDS)
    for struct, formats in layout.C_FIELDS.items():
        offset, fields = 0, header.typeof(f"struct {struct}").fields
        assert [name for name, _ in fields] == list(formats)
        for name, field in fields:
            expected = FORMATS.get(field.type.cname, f"{header.sizeof(field.type)}s")
            is_skipped = formats[name] == f"{header.sizeof(field.type)}x"
            assert is_skipped or formats[name].startswith(expected), (struct, name)
            assert offset == field.offset, (struct, name)
            offset += calcsize(f"<{formats[name]}")
        assert offset == header.sizeof(f"struct {struct}"), struct


def test_each_constant_has_the_same_value(header):
    in_c = header.dlopen(None)
    names = [name for name in dir(in_c) if not name.startswith("PC_CHANNEL")]  # cffi gives those.
    assert len(names) > 50
    for name in names:
        group, short = name.removeprefix("PC_").split("_", 1)
        module = page if group in ("PAGE", "ENDING", "LOCK", "CONTINUOUS") else layout
        in_python = {"FRAME": f"{short}_FRAME", "SCOPE": "SCOPE_BITS", "ERRNO": "ERRNO_BITS"}
        assert getattr(module, in_python.get(group, short)) == getattr(in_c, name), name


def test_the_longest_identity_fits_into_its_field(header):
    identity = page.identity((-1,) * 7, "p" * 60, "h" * 64, "é" * 300, b"c" * 9000)
    fields = dict(header.typeof("struct pc_page").fields)
    assert len(identity) <= header.sizeof(fields["identity"].type)
    assert fields["request"].offset == page.HEAD_SIZE
