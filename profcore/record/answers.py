"""Turns the reader's answers into profiles and files. Import it under `own_imports`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from attrs import evolve

from profcore.errors import FormatError
from profcore.formats.profcore.file import from_bytes
from profcore.formats.save import save
from profcore.model.recount import recounted
from profcore.model.select import select_windows
from profcore.model.tables import Tables
from profcore.model.values import Diagnostic, Stage
from profcore.profiles import Profile
from profcore.reader import destination
from profcore.reader.orders import Order


def deferred_profile(ask: Callable[[], dict[str, Any]]) -> Profile:
    return Profile._deferred(lambda: tables_of(ask()))


def tables_of(answer: dict[str, Any]) -> Tables:
    """A `failure` beside the `data` is one of saving it."""
    tables, failure, code = Tables(), answer.get("failure"), "analysis-failed"
    try:
        if answer.get("data"):
            tables, code = from_bytes(answer["data"], "the profile"), "write-failed"
    except FormatError as error:
        failure = f"Samples could not be analysed: {error}."
    if select := answer.get("select"):  # The data is a whole stream's.
        ids, start_ns = select
        windows = (
            w for w in tables.windows if w.process.id in ids and start_ns in (None, w.start_ns)
        )
        tables = recounted(select_windows(tables, windows))
    return with_failure(tables, code, failure) if failure else tables


def with_failure(tables: Tables, code: str, message: str) -> Tables:
    failed = Diagnostic(code, Stage.CAPTURE, 1, message)
    return evolve(tables, diagnostics=(*tables.diagnostics, failed))


def write_handed_back(fields: dict[str, Any], data: bytes) -> str:
    """Returns the path that the file got."""
    tables = from_bytes(data)
    return destination.put(Order(**fields), lambda path: save(tables, path), lambda: None)
