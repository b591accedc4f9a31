"""`profcore dump`: where every thread and task of a process and its descendants is now."""

from __future__ import annotations

from argparse import Namespace

from profcore.cli.terminal import wants_color
from profcore.cli.visit.targets import find
from profcore.cli.visit.visit import Visit


def dump(flags: Namespace) -> None:
    target = find(flags.pid)
    with Visit(target) as visit:
        asked_ns = visit.ask_for_dump()
        # The collectors do their work while these are imported.
        from profcore.analyze.dump import places
        from profcore.analyze.run import Run
        from profcore.analyze.stacks import Namer
        from profcore.cli.visit.dump_text import Dumped, as_json, as_lines
        from profcore.model.tables import TablesBuilder

        silent = visit.await_answers(lambda its_page: its_page.dumped_ns >= asked_ns)
        visit.check_answered(silent)
        run = Run(target.directory)
        run.discover()
        spools = run.subtree(target.name) if target.name in run.spools else []
        spools = [spool for spool in spools if target.directory.is_collecting(spool.name)]
        for spool in spools:
            spool.update()
        run.libraries.hold(spools)
        namer = Namer(TablesBuilder(), run.symbolizer)
        dumped = [
            Dumped(spool.page, spool.name not in silent, *places(spool, asked_ns, namer))
            for spool in spools
            if spool.name in silent or spool.page.dumped_ns >= asked_ns
        ]
    if not dumped:
        find(flags.pid)  # It has ended meanwhile, which this says.
    tables = namer.builder.tables()
    if flags.json:
        print(as_json(dumped, tables))
    else:
        print(*as_lines(dumped, tables, plumbing=flags.plumbing, color=wants_color()), sep="\n")
