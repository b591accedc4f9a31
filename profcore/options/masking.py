"""Takes the secrets out of a command line. It runs as interpreters start, so it imports nothing."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

MASK = "***"

_INSIDE_A_NAME = ("password", "passwd", "passphrase", "secret", "credential", "authorization")
_ENDING_A_PART = ("token", "key", "keys", "pwd", "cookie", "signature")
_WHOLE_PARTS = {"pass", "pw", "auth", "creds", "bearer", "jwt", "otp", "pin", "salt", "sig"}
_QUOTES = ("'", '"')
_SHORTEST_TOKEN = 16
"""A URL's user of this length and without a password is taken for an access token."""


def _says_secret(name: str) -> bool:
    """By the parts of `--api-key` or `apiKey`, so that `--tokenizer` and `--max-tokens` stay."""
    if any(word in name.lower() for word in _INSIDE_A_NAME):
        return True
    spaced = "".join(
        (f" {char}" if char.isupper() and before.islower() else char) if char.isalpha() else " "
        for before, char in zip(f" {name}", name, strict=False)
    )
    parts = spaced.lower().split()
    return any(part in _WHOLE_PARTS or part.endswith(_ENDING_A_PART) for part in parts)


def _takes_a_secret(flag: str, value: str) -> bool:
    is_flag = flag.startswith("-") and all(char.isalnum() or char in "-_." for char in flag)
    return is_flag and not value.startswith("--") and _says_secret(flag)


def _mask_login(address: str, *, has_scheme: bool) -> str:
    """People leave `@` and `/` in a password unescaped, so the last `@` ends it."""
    login, at, rest = address.rpartition("@")
    user, colon, password = login.partition(":")
    if not at or "/" in user or ("/" in password and password.partition("/")[0].isdecimal()):
        return address
    if colon:
        return f"{user}:{MASK}@{rest}"
    return f"{MASK}@{rest}" if has_scheme and len(user) >= _SHORTEST_TOKEN else address


def _mask_urls(word: str) -> str:
    first, *addresses = word.split("://")
    if not addresses:
        return _mask_login(first, has_scheme=False)
    return "://".join([first, *(_mask_login(address, has_scheme=True) for address in addresses)])


def _secret_after(text: str, sign: int) -> tuple[int, int] | None:
    """Where the value lies, if the `=` or `:` at `sign` assigns one to a secret's name."""
    before, after = text[max(sign - 200, 0) : sign], text[sign + 1 : sign + 2]
    head = before.rstrip(" ").rstrip("'\"]")
    length = next((n for n, c in enumerate(head[::-1]) if not (c.isalnum() or c in "-_.")), None)
    name = head if length is None else head[len(head) - length :]
    is_header = after in (" ", *_QUOTES) or head != before or name[:1].isupper()
    if after in ("", ":", "=") or (text[sign] == ":" and not is_header) or not _says_secret(name):
        return None
    start = len(text) - len(text[sign + 1 :].lstrip(" "))
    prefix = text[start : start + 1] in ("b", "f", "r")
    if (quote := text[start + prefix : start + prefix + 1]) in _QUOTES:
        start += prefix + 1
        ends = quote
    elif name == before:
        ends = ""  # The word is one assignment, whatever its value holds.
    else:
        ends = "\n'\"" if text[sign] == ":" else " \n" + "&" * ("?" in before)
    return start, next((n for n in range(start, len(text)) if text[n] in ends), len(text))


def _mask_assignments(text: str) -> str:
    pieces: list[str] = []
    done = 0
    for sign, char in enumerate(text):
        if sign >= done and char in "=:" and (value := _secret_after(text, sign)):
            pieces += text[done : value[0]], MASK
            done = value[1]
    return "".join(pieces) + text[done:]


def masked_text(text: str) -> str:
    """For one word, which may be a shell's command or a program's text."""
    words = _mask_assignments(text).split(" ")
    pairs = zip(["", *words], words, strict=False)
    return " ".join(MASK if _takes_a_secret(*pair) else _mask_urls(pair[1]) for pair in pairs)


def masked_words(words: list[str]) -> "Iterator[str]":
    pairs = zip(["", *words], words, strict=False)
    return (MASK if _takes_a_secret(*pair) else masked_text(pair[1]) for pair in pairs)
