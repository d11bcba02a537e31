"""Counts, lists and names, for people to read."""

import re
from collections.abc import Iterable
from unicodedata import normalize


def counted(n: int, one: str = "image", many: str = "") -> str:
    return f"{n:,} {one if n == 1 else many or one + 's'}"


def listed(names: Iterable[str], most: int = 3) -> str:
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def as_text(name: str) -> str:
    """A file's name may hold bytes that are not UTF-8, which Python keeps as surrogates. Read those as Latin-1."""
    return re.sub("[\udc80-\udcff]", lambda byte: chr(ord(byte[0]) - 0xDC00), name)


def spelt_as(name: str, names: Iterable[str]) -> str:
    """The one of `names` that differs from `name` only in how its accents are stored; or else `name` itself."""
    composed = normalize("NFC", as_text(name))
    alike = [other for other in names if normalize("NFC", as_text(other)) == composed]
    return alike[0] if alike and name not in alike else name
