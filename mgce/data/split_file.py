"""A split as a table, with a row per image, so that another program can train and be scored on the same one."""

import os
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from mgce.data.dataset import Dataset
from mgce.data.matching import read_image_table
from mgce.data.names import meant
from mgce.data.tables import Table, name_of, write_table

FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False, "": False}


def split_table(data: Dataset) -> pd.DataFrame:
    """The columns path, label ("" if unlabelled), truth, is_old and held_out."""
    known = data.truth[data.labelled]
    parts = [
        {
            "path": part.paths,
            "label": [label or "" for label in part.labels],
            "truth": [part.classes[c] for c in part.truth],
            "is_old": np.isin(part.truth, known),
            "held_out": part is data.test,
        }
        for part in filter(None, (data, data.test))
    ]
    return pd.concat(map(pd.DataFrame, parts), ignore_index=True)


def write_split(data: Dataset, file: str | os.PathLike) -> None:
    """A file that holds anything else is refused."""
    file = Path(file).expanduser()
    file.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".", dir=file.parent) as scratch:
        whole = Path(scratch, file.name)
        write_table(split_table(data), whole)
        if file.exists() and file.read_bytes() != whole.read_bytes():
            raise FileExistsError(f"{file} holds something else than this split: delete it, or choose another name")
        whole.replace(file)


def read_flags(table: Table, column: pd.Series) -> pd.Series:
    """A column of read_table(), as bool."""
    flags = column.str.lower().map(FLAGS)
    _refuse(table, column, flags.isna(), f"is neither true nor false, as {column.name} must be")
    return flags.astype(bool)


def apply_split(data: Dataset, table: Table) -> Dataset:
    """The images of `data` that the table lists, labelled and held out as it says. Its `truth` wins over data's."""
    rows = read_image_table(table, data.root, data.paths, ["label"], ["truth", "is_old", "held_out"])
    _refuse(table, rows.path, rows.image.duplicated(), "has a row already")
    rows = rows.sort_values("image")
    data = data.subset(rows.image)
    if "truth" in rows:
        _refuse(table, rows.path, rows.truth == "", "has no truth")
        data = _with_truth(data, rows.truth)
    _refuse(table, rows.path, data.truth < 0, "is in no class's folder: give the table a column truth")

    labelled = (rows.label != "").to_numpy()
    number = _numbers(rows.label, data.classes)
    _refuse(table, rows.path, labelled & (number != data.truth), "has a label that is not its true class")
    data = replace(data, labelled=labelled)
    if "is_old" in rows:
        wrong = read_flags(table, rows.is_old) != data.is_old
        _refuse(table, rows.path, wrong, "has the wrong is_old: a class is old if one of its images has a label")
    held = read_flags(table, rows.held_out).to_numpy() if "held_out" in rows else np.zeros(len(rows), bool)
    _refuse(table, rows.path, held & labelled, "is held out, so it can have no label")
    if (held | labelled).all():
        raise ValueError(f"{name_of(table)} leaves no image unlabelled, so there is nothing to discover")
    return data.hold_out(held) if held.any() else data


def _with_truth(data: Dataset, names: pd.Series) -> Dataset:
    if (_numbers(names, data.classes) < 0).any():
        data = replace(data, classes=sorted(set(names)))
    return replace(data, truth=_numbers(names, data.classes))


def _numbers(names: pd.Series, classes: list[str]) -> np.ndarray:
    """-1 where a name is no class."""
    number = {name: i for i, name in enumerate(classes)}
    for name in set(names) - number.keys():
        found = meant(name, classes)
        number[name] = number[found[0]] if len(found) == 1 else -1
    return np.array([number[name] for name in names], int)


def _refuse(table: Table, cells: pd.Series, faulty: pd.Series | np.ndarray, problem: str) -> None:
    if faulty.any():
        number = cells.index[faulty].min()
        raise ValueError(f"{name_of(table)}, row {number}: {cells[number]!r} {problem}")
