import gzip
import json
import re

import pytest
from helpers.machine import tool
from helpers.made import Maker, native, python
from helpers.sink import otlp_profile, pyroscope_series

import profcore
from profcore.profiles import merge
from profcore.profiles.align import align
from profcore.reader.push import otlp, pyroscope
from profcore.reader.push.batches import Labeller, batches_of


def own(name, line, file="/src/work.cc", **fields):
    return native(name, "/src/libwork.so", file=file, line=line, **fields)


STACK = (
    python("main"),
    own("run", 3),
    own("parse", 7, inlined=True),
    own("std::min", 90, "/usr/include/c++/12/bits/stl_algobase.h", inlined=True),
    own("helper", 20),
    own("parse", 8, inlined=True),
)
LOCATIONS = [["parse", "helper"], ["std::min", "parse", "run"], ["main"]]


def made():
    return Maker().add(STACK, 10)


def test_they_survive_a_file_a_merge_and_a_diff(tmp_path):
    made().profile().save(tmp_path / "a.profcore")
    merged = merge([profcore.load(tmp_path / "a.profcore"), made().profile()])
    assert {sample.stack for sample in merged.samples} == {STACK}
    called = Maker().add([python("main"), own("parse", 7)]).tables()
    marks = [
        [f.inlined for f in t.frames if f.name == "parse"] for t in align([made().tables(), called])
    ]
    assert marks == [[True, True], [False]]


@pytest.mark.parametrize("way", ["file", "push"])
def test_pprof_has_them_as_lines_of_one_location(tmp_path, way):
    path = tmp_path / "a.pb.gz"
    if way == "file":
        made().profile().save(path)
    else:
        (batch,) = batches_of([made().tables()], Labeller())
        path.write_bytes(pyroscope_series(pyroscope.encode(batch, {"service.name": "a"})).pprof)
    text = tool("go", "tool", "pprof", "-raw", path).partition("Locations")[2].partition("Mapp")[0]
    locations = re.split(r"\n +\d+: ", text)[1:]
    assert [re.findall(r"(\S+) /\S+:\d", each) for each in locations] == LOCATIONS


def test_otlp_has_them_as_lines_of_one_location():
    (batch,) = batches_of([made().tables()], Labeller())
    profile = otlp_profile(otlp.encode(batch, {}))
    tables = profile.tables
    names = [tables.string_table[function.name_strindex] for function in tables.function_table]
    stack = tables.stack_table[profile.raw.samples[0].stack_index].location_indices
    lines = (tables.location_table[index].lines for index in stack)
    assert [[names[line.function_index] for line in each] for each in lines] == LOCATIONS


def test_firefox_has_their_depth(tmp_path):
    made().profile().save(tmp_path / "a.json.gz")
    (thread,) = json.loads(gzip.decompress((tmp_path / "a.json.gz").read_bytes()))["threads"]
    depths = thread["frameTable"]["inlineDepth"]
    assert [depths[frame] for frame in thread["stackTable"]["frame"]] == [0, 0, 1, 2, 0, 1]


def test_a_native_line_of_the_report_is_in_its_source_file(tmp_path, cli):
    Maker().add(STACK[:4], 10).profile().save(tmp_path / "a.profcore")
    (line,) = json.loads(cli("report", "--json", f"{tmp_path}/a.profcore").stdout)["own_lines"]
    assert (line["name"], line["file"], line["line"]) == ("parse", "/src/work.cc", 7)
    assert line["call"]["name"] == "std::min"


def test_generated_code_is_the_users_and_is_named_as_the_call():
    dispatcher = native("Dispatcher_call", "/env/site-packages/numba/_dispatcher.so")
    generated = [native(name, None) for name in ("area (wrapper)", "area", "inner", "NRT_decref")]
    report = Maker().add([python("main"), dispatcher, *generated], 10).profile().report()
    assert re.search(r"app\.py:2 +0\.010* area ", report)
    assert "inner" in report and "(wrapper)" not in report
