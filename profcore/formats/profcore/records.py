"""Tables of model objects as JSON: an object with a list of values for each field.

A field that a reader does not know is skipped, and one that a file lacks takes its default. So a
new field with a default needs no new format version, but a renamed one does.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from enum import StrEnum
from functools import cache
from types import NoneType, UnionType
from typing import Any, Generic, TypeVar, get_args, get_origin, get_type_hints

import attrs

from profcore.model.values import Process

_T = TypeVar("_T")


class Damaged(Exception):
    """The content breaks a rule of the format. The text completes "the file is damaged: "."""


def encode(kind: type[_T], records: Sequence[_T]) -> dict[str, list[Any]]:
    columns = {name: [getattr(record, name) for record in records] for name in _field_types(kind)}
    if "process" in columns:
        columns["process"] = [process and process.id for process in columns["process"]]
    return columns


def decode(kind: type[_T], table: object, processes: Mapping[int, Process]) -> tuple[_T, ...]:
    """Checks the type of every value, so that nothing that reads a profile has to."""
    if not isinstance(table, dict):
        raise Damaged(f"it has no table of {kind.__name__} records")
    if not any(table.values()):
        return ()
    columns = {}
    for name, field_type in _field_types(kind).items():
        if name in table:
            convert = checker(field_type, processes) if name == "process" else _checker(field_type)
            try:
                columns[name] = list(map(convert, as_list(table[name])))
            except (TypeError, ValueError, KeyError):
                raise Damaged(f"a {kind.__name__} has a bad {name}") from None
    try:
        rows = zip(*columns.values(), strict=True)
        return tuple(kind(**dict(zip(columns, row, strict=True))) for row in rows)
    except (TypeError, ValueError):
        raise Damaged(f"a {kind.__name__} lacks a field") from None


class Repeated(Generic[_T]):
    """Numbers records of plain values, and decodes each only once however many tables hold it."""

    def __init__(self, kind: type[_T], number: Callable[[_T], int]) -> None:
        self._kind, self._number = kind, number
        self._known: dict[tuple[str, ...], dict[tuple[Any, ...], int]] = {}

    def decode(self, table: Any) -> list[int]:
        try:
            names = tuple(name for name in _field_types(self._kind) if name in table)
            rows = list(zip(*(as_list(table[name]) for name in names), strict=True))
            known = self._known.setdefault(names, {})
            new = [row for row in rows if row not in known]
        except (TypeError, ValueError):
            raise Damaged(f"it has a bad table of {self._kind.__name__} records") from None
        columns = dict(zip(names, map(list, zip(*new, strict=True)), strict=False))
        known.update(zip(new, map(self._number, decode(self._kind, columns, {})), strict=True))
        return [known[row] for row in rows]


@cache
def _checker(expected: Any) -> Callable[[Any], Any]:
    return checker(expected, {})


def as_list(value: object) -> list[Any]:
    if not isinstance(value, list):
        raise TypeError
    return value


def checker(expected: Any, processes: Mapping[int, Process]) -> Callable[[Any], Any]:
    """Converts a JSON value to an `expected`, or raises TypeError, ValueError or KeyError."""
    if isinstance(expected, UnionType):
        (inner,) = (checker(t, processes) for t in get_args(expected) if t is not NoneType)
        return lambda value: None if value is None else inner(value)
    if get_origin(expected) is tuple:
        item = checker(get_args(expected)[0], processes)
        return lambda value: tuple(map(item, as_list(value)))
    if expected is Process:
        return lambda value: processes[_integer(value)]
    if issubclass(expected, StrEnum):
        return {member.value: member for member in expected}.__getitem__
    plain: dict[type, Callable[[Any], Any]] = {int: _integer, str: sys.intern, bool: _boolean}
    return plain[expected]


def _integer(value: object) -> int:
    if type(value) is not int or not -(2**63) <= value < 2**64:
        raise ValueError
    return value


def _boolean(value: object) -> bool:
    if not isinstance(value, bool):
        raise TypeError
    return value


def _read_field_types(kind: type) -> dict[str, Any]:
    hints = get_type_hints(kind)
    return {field.name: hints[field.name] for field in attrs.fields(kind)}


_field_types: Callable[[type], dict[str, Any]] = cache(_read_field_types)
