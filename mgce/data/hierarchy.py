"""A class hierarchy: a table with a row per class, in the column `class`, and then a column per coarser level."""

import os
from collections.abc import Sequence
from pathlib import Path
from unicodedata import normalize

import pandas as pd

from mgce.data.matching import warn_of_twins
from mgce.data.names import numbers_of, some
from mgce.data.tables import Table, name_of, read_table, refuse_rows

TWO_WORD_MAKES = ("AM General", "Aston Martin", "Land Rover")


def read_hierarchy(table: Table, classes: Sequence[str]) -> pd.DataFrame:
    """A row for each of `classes`, in their order. The table may list other classes too."""
    where = name_of(table)
    rows = read_table(table, ["class"], others=True)
    rows = rows.map(lambda name: normalize("NFC", name)).drop_duplicates()
    n_groups = rows.drop(columns="class").nunique()
    levels = list(n_groups[n_groups > 1].sort_values(ascending=False, kind="stable").index)  # the finest first
    if not levels:
        raise ValueError(f"{where} needs a column for each coarser level, such as family, with two groups or more")
    places = numbers_of(classes, list(rows["class"]))
    if lacking := [name for name, place in zip(classes, places, strict=True) if place < 0]:
        raise ValueError(f"{where} lacks {len(lacking):,} of the {len(classes):,} classes: {some(lacking)}")
    used = rows[rows["class"].isin(rows["class"].iloc[places])]
    refuse_rows(table, used["class"], used["class"].duplicated(), "is in another group in an earlier row")
    for level in levels:
        refuse_rows(table, used["class"], used[level] == "", f"has no {level}")
        warn_of_twins(used[level])
    hierarchy = rows[levels].iloc[places].reset_index(drop=True)
    hierarchy.insert(0, "class", list(classes))
    return hierarchy


def hierarchy_of(benchmark: str | None, classes: Sequence[str]) -> pd.DataFrame | None:
    """The hierarchy that comes with a benchmark, from the names of its classes alone. Most have none."""
    if benchmark == "demo":
        shapes = pd.read_csv(Path(__file__).parent / "letters/classes.csv", index_col="class")["shape"]
        levels = {"shape": list(shapes[list(classes)])} if set(classes) <= set(shapes.index) else None
    elif benchmark == "cub":  # 014.Indigo_Bunting is a Bunting
        levels = {"family": [name.split(".")[-1].split("_")[-1] for name in classes]}
    elif benchmark == "cars":
        levels = {"model": _models(classes), "make": [_make(name) for name in classes]}
    else:
        levels = None
    return None if levels is None else pd.DataFrame({"class": list(classes), **levels})


def _make(name: str) -> str:
    return next((make for make in TWO_WORD_MAKES if name.startswith(make)), name.split()[0])


def _models(classes: Sequence[str]) -> list[str]:
    """Cars are of one model if they share the make and the next word. It is called what all their names start with."""
    keys = [tuple(name.split()[: len(_make(name).split()) + 1]) for name in classes]
    words: dict[tuple[str, ...], list[list[str]]] = {}
    for key, name in zip(keys, classes, strict=True):
        words.setdefault(key, []).append(name.split())
    return [" ".join(os.path.commonprefix(words[key])) for key in keys]  # noqa: RUF071
