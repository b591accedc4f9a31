from helpers.made import Maker, native


def test_an_inlined_function_says_so_and_shows_its_lines(show):
    parse = native("parse", file="/src/work.cc", line=7, inlined=True)
    made = Maker().add(["main", native("run"), parse], 10)
    viewer = show(made.tables(sources={"/src/work.cc": {7: "x *= 31;"}}))
    viewer.page.click("#details .entry >> text=parse")
    assert viewer.texts("#details p.muted")[0].endswith("libwork.so · inlined")
    assert "x *= 31;" in viewer.text("#details .source")
