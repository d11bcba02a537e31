"""A class hierarchy: a table with a row per class, in the column `class`, and then a column per coarser level."""

import os
from collections.abc import Sequence
from pathlib import Path
from unicodedata import normalize

import pandas as pd

from mgce.data.labels import warn_of_twins
from mgce.data.names import meant, some
from mgce.data.tables import Table, name_of, read_table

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
    number = dict(zip(rows["class"], rows.index, strict=True))
    listed = {name: [name] if name in number else meant(name, number) for name in classes}
    if lacking := [name for name, found in listed.items() if len(found) != 1]:
        raise ValueError(f"{where} lacks {len(lacking):,} of the {len(listed):,} classes: {some(lacking)}")
    used = rows[rows["class"].isin([found[0] for found in listed.values()])]
    if len(again := used["class"][used["class"].duplicated()]):
        raise ValueError(f"{where}, row {again.index[0]}: an earlier row puts {again.iloc[0]!r} in another group")
    for level in levels:
        if len(blank := used["class"][used[level] == ""]):
            raise ValueError(f"{where}, row {blank.index[0]}: {blank.iloc[0]!r} has no {level}")
        warn_of_twins(used[level])
    hierarchy = rows.loc[[number[listed[name][0]] for name in classes], levels].reset_index(drop=True)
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
