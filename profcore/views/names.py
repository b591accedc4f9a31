"""Names and places that are short enough to read, and still tell all functions apart."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable

from profcore.model.values import OR, FrameKind
from profcore.views.functions import Function
from profcore.views.text import printable, short_path

_LONGEST_WITH_LISTS = 60
_TOKEN = re.compile(
    r"\boperator(?:\(\)|\[]|<=>|<<=?|>>=?|->\*?|[<>]=?| \w+)?|->|\(anonymous namespace\)::"
    r"|\[abi:\w+]| as | for |\w+|."
)
_CLOSERS = {"<": ">", "(": ")", "[": "]", "{": "}"}
_QUALIFIERS = re.compile(r"(?: (?:const|volatile|&&?))+(?=::| ?$)")
_TEMPLATE = re.compile(r"\w+<")
_ABI_TAG = re.compile(r"\.cpython-\w+-[\w-]+(?=\.so)")


def _items(tokens: list[str]) -> list[str | list[str]]:
    """The tokens outside of all brackets, and a list for each outermost pair."""
    items: list[str | list[str]] = []
    group: list[str] = []
    open_: list[str] = []
    for token in tokens:
        # In parentheses, < and > may be comparisons.
        if token in _CLOSERS and not (token == "<" and ")" in open_):
            if not open_:
                items.append(group := [])
            open_.append(_CLOSERS[token])
        (group if open_ else items).append(token)
        if open_ and token == open_[-1]:
            open_.pop()
    return items


def _rust_type(tokens: list[str]) -> str:
    """Of `<Type>`, `<Type as Trait>` or `<impl Trait for Type>`. A type that has no name, such as
    a slice, gives way to its trait."""
    items = _items(tokens[1:-1])
    words = "".join("".join(i) if isinstance(i, str) or i[0] == "{" else "\0" for i in items)
    trait, is_impl, kind = words.removeprefix("impl ").partition(" for ")
    kind, _, trait = (kind, "", trait) if is_impl else words.partition(" as ")
    kind = re.sub(r"^(&|\*const |\*|mut |dyn )+", "", kind)
    return (kind if kind[:1].isidentifier() else trait or "_").replace("::\0", "").replace("\0", "")


def without_lists(name: str, *, keep_arguments: bool = False) -> str:
    """A C++ or Rust name without its return type and its lists of templates and arguments."""
    if OR in name:
        each = [
            without_lists(one, keep_arguments=keep_arguments) if _has_lists(one) else one
            for one in name.split(OR)
        ]
        return OR.join(dict.fromkeys(each)) + " (folded)" * (len(set(each)) == 1)
    parts: list[str] = []
    for item in _items(_TOKEN.findall(_QUALIFIERS.sub("", name))):
        if isinstance(item, str):
            if not item.startswith(("(", "[")):
                parts.append(item)
        elif item[:2] == ["<", "impl"] and " for " not in item and parts[-2:] == [":", ":"]:
            del parts[-2:]  # The module of a type's own methods says enough.
        elif item[0] == "<" and (not parts or item[1:2] == ["impl"]):
            parts.append(_rust_type(item))
        elif item[0] == "<" and parts[-2:] == [":", ":"]:
            del parts[-2:]
        elif item[0] == "{":
            parts.append("{" + without_lists("".join(item[1:-1])) + "}")
        elif item[0] == "(" and keep_arguments:
            parts.append("".join(item))
    while parts[-1:] == [" "]:
        parts.pop()
    start = max((i + 1 for i, part in enumerate(parts) if part == " "), default=0)
    return "".join(parts[start:]) or name


def _is_mangled(function: Function) -> bool:
    is_native = function.kind is FrameKind.NATIVE and function.named and function.path is not None
    return is_native and _has_lists(function.name)


def _has_lists(name: str) -> bool:
    """gcc's DWARF gives a local function no scope and no arguments, as in `sort<int>`."""
    return "::" in name or "(" in name or (name.endswith(">") and bool(_TEMPLATE.match(name)))


def short_names(functions: Iterable[Function]) -> dict[Function, str]:
    """Where two of one library would be alike, they keep their lists, or else get numbers."""
    names = {function: function.name for function in functions}
    alike: dict[tuple[str, str | None], list[Function]] = defaultdict(list)
    for function in names:
        short = without_lists(function.name) if _is_mangled(function) else function.name
        alike[short, function.place].append(function)
    ways: tuple[Callable[[str], str], ...] = (lambda n: without_lists(n, keep_arguments=True), str)
    for (short, _), group in alike.items():
        different = list(dict.fromkeys(function.name for function in group))
        texts = [short]
        if len(different) > 1:
            tried = ([way(name) for name in different] for way in ways)
            texts = next(
                (
                    t
                    for t in tried
                    if len(set(t)) == len(t) and max(map(len, t)) <= _LONGEST_WITH_LISTS
                ),
                [f"{short} #{number}" for number in range(1, len(different) + 1)],
            )
        text_of = dict(zip(different, texts, strict=True))
        names.update((function, text_of[function.name]) for function in group)
    return names


def short_paths(paths: Iterable[str]) -> dict[str, str]:
    """As `short_path`, with more folders where two would be alike. Libraries lose their ABI tag."""
    alike: dict[str, list[str]] = defaultdict(list)
    for path in set(paths):
        is_library = ".so" in (name := path.rpartition("/")[2]) and not name.endswith(".py")
        alike[_ABI_TAG.sub(".*", name) if is_library else short_path(path)].append(path)
    result: dict[str, str] = {}
    for short, group in alike.items():
        texts, count = [short] * len(group), short.count("/")
        while len(set(texts)) < len(group):
            count += 1
            texts = ["/".join(path.split("/")[-count:]) for path in group]
        result.update(zip(group, map(printable, texts), strict=True))
    return result
