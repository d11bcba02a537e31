"""A split as a table, with a row per image, so that another program can train and be scored on the same one."""

import os
import re
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from mgce.data._header import letters
from mgce.data.dataset import Dataset
from mgce.data.matching import as_whole_number, read_image_table, warn_of_twins
from mgce.data.names import numbers_of, spelt_alike, warn_of_placeholders
from mgce.data.tables import Table, name_of, refuse_rows, write_table

FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False, "": False}
# What people call the images that are held out, those that train, and a column that names each image's part.
_HELD, _TRAINS, _PART = (
    re.compile(rf"(is|in|(used?)?(for|in)?)(?:{words})(set|data|split|images?|img|flag|mask|only|name)?")
    for words in (
        "h[eo]ld(out|back)?(test)?|test(ing)?|val(id(ation)?)?|eval(uation)?|dev",
        "train(ing)?(val)?",
        "(data|traintest|trainval(test)?)?split|(sub|data)?set|part(ition)?|fold|phase|stage|usage|mode",
    )
)
HELD_OUT_COLUMNS = re.compile("|".join(kind.pattern for kind in (_HELD, _TRAINS, _PART)))


def split_table(data: Dataset) -> pd.DataFrame:
    """The columns path, label ("" if unlabelled), truth, is_old and held_out."""
    known = data.truth[data.labelled]
    parts = [
        {
            "path": part.paths,
            "label": [label or "" for label in part.labels],
            "truth": part.true_names,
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
    flags = column.map(lambda cell: FLAGS.get(as_whole_number(cell.lower())))
    refuse_rows(table, column, flags.isna(), f"is neither true nor false, as {column.name} must be")
    return flags.astype(bool)


def read_held_out(table: Table, rows: pd.DataFrame) -> pd.Series:
    """Whether any of the HELD_OUT_COLUMNS keeps a row out of training: held_out, is_test, is_train, split and so on."""
    held = pd.Series(False, rows.index)
    for name, column in rows.items():
        if _HELD.fullmatch(header := letters(str(name))):
            held |= read_flags(table, column)
        elif _TRAINS.fullmatch(header):
            held |= ~read_flags(table, column)
        elif _PART.fullmatch(header):
            parts = column.map(letters).astype(str)
            is_held, trains = parts.str.fullmatch(_HELD), parts.str.fullmatch("train(ing|val)?|(train)?(un)?labell?ed")
            if "split" in header or is_held.any() or trains.any():  # else the stage may well be a larva's
                unclear = ~is_held & ~trains & (column != "")
                refuse_rows(table, column, unclear, f"is neither train nor test, as {name} must be")
            held |= is_held
    return held


def apply_split(data: Dataset, table: Table) -> Dataset:
    """The images of `data` that the table lists, labelled and held out as it says. Its `truth` wins over data's."""
    optional = ["truth", "is_old", "held_out"]
    rows = read_image_table(table, data.root, data.paths, ["label"], optional, others=HELD_OUT_COLUMNS)
    refuse_rows(table, rows.path, rows.image.duplicated(), "has a row already")
    rows = rows.sort_values("image")
    data = data.subset(rows.image)
    if "truth" in rows:
        refuse_rows(table, rows.path, rows.truth == "", "has no truth")
        if (numbers_of(rows.truth, data.classes) < 0).any():  # the table has classes of its own
            data = replace(data, classes=sorted(set(filter(None, spelt_alike(list(rows.truth))))))
            warn_of_placeholders(data.classes, "leave its rows out")
        data = replace(data, truth=numbers_of(rows.truth, data.classes))
    refuse_rows(table, rows.path, data.truth < 0, "is in no class's folder: give the table a column truth")
    warn_of_twins(data.classes)

    labelled = (rows.label != "").to_numpy()
    number = numbers_of(rows.label, data.classes)
    refuse_rows(table, rows.path, labelled & (number != data.truth), "has a label that is not its true class")
    data = replace(data, labelled=labelled)
    if "is_old" in rows:
        wrong = read_flags(table, rows.is_old) != data.is_old
        refuse_rows(table, rows.path, wrong, "has the wrong is_old: a class is old if one of its images has a label")
    held = read_held_out(table, rows).to_numpy()
    refuse_rows(table, rows.path, held & labelled, "is held out, so it can have no label")
    if (held | labelled).all():
        raise ValueError(f"{name_of(table)} leaves no image unlabelled, so there is nothing to discover")
    return data.hold_out(held) if held.any() else data
