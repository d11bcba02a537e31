"""Names and counts: what means no label, when two spellings are one name, and how a message lists them."""

import re
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any
from unicodedata import is_normalized, normalize

import numpy as np
import pandas as pd

# In a table or an array of text. pandas writes -1.0 beside gaps, and NumPy makes "nan" of one.
NO_LABEL = re.compile(r"|[-−]0*1([.,]0*)?([eE]\+?0+)?|nan|(?i:unlabell?ed)")
_NUMBER = re.compile(r"[0-9]+(\.[0-9]*)?")
_PLACEHOLDER = re.compile(  # for no value, as R, pandas, SQL, SAS, MATLAB, spreadsheets and people write it
    r"n/?a|n\.a\.|<na>|na[nt]|none|null|\(null\)|nil|\\n|<?undefined>?|<?missing>?|\(?(blank|empty)\)?|unknown|unsorted"
    r"|unidentified|no label|[-–—?.]+|-9+(\.0+)?|#[\w/]+[!?]|#n/[ad]|#nv",
    re.I,
)


def as_names(labels: Iterable[Any]) -> list[str | None]:
    """A name, or None, for each label. An array or a Series is read as a table's column is: "-1" is no label."""
    is_column = isinstance(labels, np.ndarray | pd.Series)
    names = [as_name(np.str_(label) if is_column and isinstance(label, str) else label) for label in labels]
    if odd := [name for name in set(names) if name and NO_LABEL.fullmatch(name)]:
        warnings.warn(f"the text {some(odd)} is taken as a class: if it means no label, give None", stacklevel=3)
    return spelt_alike(names)


def spelt_alike(names: Sequence[str | None], known: Sequence[str] = ()) -> list[str | None]:
    """macOS stores an accent apart from its letter. Names that differ only so are one, spelt as in `known`."""
    composed_last = sorted(filter(None, names), key=lambda name: is_normalized("NFC", name))
    spelling = {normalize("NFC", name): name for name in [*composed_last, *known]}
    return [name and spelling[normalize("NFC", name)] for name in names]


def as_name(label: Any) -> str | None:
    """None, NaN, blank text and the number -1 mean unlabelled, and so does the text that NumPy makes of them."""
    if np.ndim(label):
        raise ValueError(f"a label must be one name or number, not {label!r}")
    name = number_as_text(label)
    typed = type(label) is str
    return name if name.strip() and (typed or not NO_LABEL.fullmatch(name)) else None


def number_as_text(value: Any) -> str:
    """A gap is "". 3.0 is 3, as pandas makes it beside a gap. h5py gives text as bytes."""
    value = value.item() if hasattr(value, "item") else value
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if pd.isna(value) is True:
        return ""
    return str(value).removesuffix(".0") if isinstance(value, Real) else str(value)


def named_as_labels(truth: list[str], labels: list[str | None]) -> list[str]:
    """`truth` in the labels' own names. One may hold numbers and the other names, if labelled images pair them."""
    pairs = Counter((true, label) for true, label in zip(truth, labels, strict=True) if label is not None)
    if 2 * sum(count for (true, label), count in pairs.items() if true == label) >= pairs.total():
        return truth
    renamed = dict(pairs.keys())
    known = set(renamed.values())
    if not len(pairs) == len(renamed) == len(known):
        raise ValueError(
            f"the labels ({some(label for _, label in pairs)}) and the truth ({some(renamed)}) name the classes "
            "differently, and do not match one to one: give both the same names"
        )
    return [renamed.get(true, f"{true} (new)" if true in known else true) for true in truth]


def meant(typed: Any, names: Iterable[str]) -> list[str]:
    """The names that `typed` may mean. papermill and spreadsheets make the number 1 of "001"."""
    text = normalize("NFC", str(typed))
    same = [name for name in names if normalize("NFC", name) == text]
    if same or not _NUMBER.fullmatch(text):
        return same
    return [name for name in names if _NUMBER.fullmatch(name) and float(name) == float(text)]


def numbers_of(names: Sequence[str] | pd.Series, classes: list[str]) -> np.ndarray:
    """The place in `classes` of the one that each name means, or -1."""
    number = {name: i for i, name in enumerate(classes)}
    for name in set(names) - number.keys():
        found = meant(name, set(classes))
        number[name] = number[found[0]] if len(found) == 1 else -1
    return np.array([number[name] for name in names], int)


def warn_of_placeholders(labels: Iterable[str], remedy: str) -> None:
    """Labels are kept as typed, so another program's word for "no value" is a class."""
    if found := {label for label in labels if _PLACEHOLDER.fullmatch(label)}:
        warnings.warn(f"{some(found)} may mean no label, but is taken as a class: if so, {remedy}", stacklevel=3)


def some(names: Iterable[str], most: int = 5) -> str:
    """For a message: the first few in the alphabet, in quotes."""
    return listed(map(repr, sorted(set(names))), most)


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
