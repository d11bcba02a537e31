"""Was a table of clusters made under the split that scores it? If not, it is scored on images that it learnt from."""

import re
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from mgce.data._header import letters
from mgce.data.names import NO_LABEL
from mgce.data.split_file import read_flags
from mgce.data.tables import Table, name_of

FLAGS = {"labelled": "(is)?labell?ed", "is_old": "isold", "held_out": "(is)?h[eo]ldout|istest"}  # and their headers
SPLIT_COLUMNS = re.compile("|".join([*FLAGS.values(), "label|split|subset"]))
_SAID = {"labelled": "labelled", "is_old": "of a known class", "held_out": "held out"}


def under_one_split(images: pd.DataFrame, predictions: Table, rows: pd.DataFrame) -> pd.DataFrame:
    """The truth's `images`, or a refusal. A truth that is no split takes the flags that the predictions' rows show."""
    stated = {flag for flag in FLAGS if images.labelled.any() or images[flag].any()}
    for flag, by_row in _flags_shown(predictions, rows, rows.image.map(images.label)):
        theirs = by_row.set_axis(rows.image[by_row.index])
        differing = theirs.index[theirs != images[flag][theirs.index]]
        if len(differing) and flag in stated:
            here, there = ("is", "is not") if theirs[differing[0]] else ("is not", "is")
            raise ValueError(
                f"{name_of(predictions)} was made under another split: {images.path[differing[0]]} {here} "
                f"{_SAID[flag]} there, and {there} in the truth ({len(differing):,} such images). "
                "Score it against the split that it was made under"
            )
        images.loc[theirs.index, flag] = theirs
    return images


def _flags_shown(predictions: Table, rows: pd.DataFrame, truth: pd.Series) -> Iterator[tuple[str, pd.Series]]:
    """Each flag's name, with its values for the rows that tell."""
    for name, column in rows.drop(columns=["path", "category", "image"]).items():
        header = letters(str(name))
        if flags := [flag for flag, headers in FLAGS.items() if re.fullmatch(headers, header)]:
            yield flags[0], read_flags(predictions, column)
        elif header == "label":  # if it is filled throughout, or errs, it is the truth or a prediction
            given = ~column.map(NO_LABEL.fullmatch).astype(bool)
            if given[truth.notna()].nunique() > 1 and (column == truth)[given].all():
                yield "labelled", given
        else:  # a word for each image, as in a run's own status
            words = column.map(letters).replace("labeled", "labelled")
            if is_ours := (words == "labelled").any():
                yield "labelled", (words == "labelled")[words != "unreadable"]
            all_trained = is_ours and Path(name_of(predictions)).name == "assignments.csv"
            yield "held_out", pd.Series(False, rows.index[(words == "train") | all_trained])
            known = [category for category in set(rows.category[words == "known"]) if not category.isdigit()]
            yield "is_old", pd.Series(True, rows.index[truth.isin(known)])
