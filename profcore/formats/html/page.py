"""The viewer as one HTML file that makes no network request. Its sources are in `viewer/`."""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Iterator
from html import escape
from string import Template
from typing import Any

from profcore.errors import ProfcoreError
from profcore.formats import html
from profcore.formats.html.data import comparison_data, profile_data
from profcore.formats.html.packing import Data, Packed
from profcore.model.tables import Tables

MAX_CHARACTERS = 500_000_000
"""Chromium has no longer strings than 2 ** 29."""

_ESCAPES = {"css": "\\{:06x}", "js": "\\u{:04x}", "html": "&#{};"}
_STYLES = ("theme", "controls", "views", "panels", "narrow")
_SCRIPTS = (
    "format", "dom", "names", "data", "select", "calls", "tree", "hotspots", "search",
    "picker", "filters", "memory", "timeline", "flame", "table", "treetable", "functions",
    "source", "details", "status", "clipboard", "address", "controls", "app",
)  # fmt: skip
"""They are joined into one module, in this order."""


def render(tables: Tables) -> str:
    return "".join(render_in_pieces(tables))


def render_in_pieces(tables: Tables) -> Iterator[str]:
    return _page(profile_data(tables))


def render_diff(before: Tables, after: Tables) -> str:
    """A differential flame graph, of two profiles whose frames have been aligned."""
    return "".join(_page(comparison_data(before, after)))


def render_embedded(tables: Tables) -> str:
    """The viewer in a frame that can reach nothing of the page around it."""
    return (
        '<iframe sandbox="allow-scripts" title="profcore profile" '
        'style="box-sizing: border-box; width: 100%; height: 640px; resize: vertical; '
        'border: 1px solid #8884; border-radius: 6px" '
        f'srcdoc="{escape(render(tables))}"></iframe>'
    )


def _page(data: Data) -> Iterator[str]:
    style = "\n".join(_source(f"{name}.css") for name in _STYLES)
    script = "\n".join(_source(f"{name}.js") for name in _SCRIPTS)
    guard = _source("guard.js")
    policy = (
        f"default-src 'none'; script-src {_digest(guard)} {_digest(script)}; "
        f"style-src {_digest(style)}; img-src data:; base-uri 'none'; form-action 'none'"
    )
    head, _, tail = _source("page.html").partition("$profile")
    yield Template(head).substitute(policy=policy, guard=guard, style=style)
    # Without "<", no name can end the element or start a comment in it.
    size = 0
    for piece in _json(data):
        if (size := size + len(piece)) > MAX_CHARACTERS:
            raise ProfcoreError(
                "the profile has more samples than a browser can open: make a page of one window, "
                "process or thread with a filter, or use the report or the pprof format"
            )
        yield piece.replace("<", "\\u003c")
    yield Template(tail).substitute(script=script)


def _json(data: Data) -> Iterator[str]:
    """Only one column of samples is held as text at a time."""
    encoder = json.JSONEncoder(separators=(",", ":"), default=Packed.data)
    yield encoder.encode({key: value for key, value in data.items() if key != "series"})[:-1]
    yield ',"series":'
    yield from encoder.iterencode(data["series"])
    yield "}"


def _source(name: str) -> str:
    """In ASCII, so that its digest holds in whatever encoding the page is saved or served."""
    loader: Any = html.__spec__.loader  # Neither a mock nor a fake file system reaches it.
    text: str = loader.get_data(f"{html.__path__[0]}/viewer/{name}").decode()
    form = _ESCAPES[name.rpartition(".")[2]]
    return text.translate({ord(c): form.format(ord(c)) for c in set(text) if not c.isascii()})


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
