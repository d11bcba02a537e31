"""The true class of each image, put beside a run's categories or another program's clusters.

Either way the result is a table of the training images, with the columns path, category, status and label (the true
class), and a second one of the held-out images, if there are any.
"""

import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from mgce.data._header import letters
from mgce.data.benchmarks import BENCHMARKS
from mgce.data.collection import one_each
from mgce.data.dataset import Dataset
from mgce.data.matching import as_whole_number, labels_of_images, read_image_table, warn_of_twins
from mgce.data.names import NO_LABEL, as_names, spelt_alike, warn_of_placeholders
from mgce.data.split_file import HELD_OUT_COLUMNS, read_flags, read_held_out, split_table
from mgce.data.tables import Table, name_of, read_table, refuse_rows
from mgce.evaluation.inputs import benchmark_name, benchmark_of
from mgce.metrics import clustering_accuracy
from mgce.runs.folder import Run
from mgce.runs.places import Place

Truth: TypeAlias = Table | Dataset | Iterable[Any] | None
FLAGS = {"labelled": "(is)?labell?ed", "is_old": "isold", "held_out": "(is)?h[eo]ldout|istest"}  # and their headers
SPLIT_COLUMNS = re.compile("|".join([*FLAGS.values(), "label|split|subset"]))
_SAID = {"labelled": "labelled", "is_old": "of a known class", "held_out": "held out"}


def run_beside_truth(run: Run, truth: Truth, data: Place | None) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """A held-out image that `truth` does not name keeps the class that the run stored."""
    paths = list(run.assignments.path)
    held_out = run.held_out
    known = run.names["known"]
    if truth is None:
        return run.assignments.assign(label=run.truth or _truth_of_first_release(run, data)), held_out
    if isinstance(truth, Table | Dataset):
        table = split_table(truth) if isinstance(truth, Dataset) else truth
        held_out_paths = [] if held_out is None else list(held_out.path)
        folder = run.manifest.get("source") or data
        labels = labels_of_images(table, Path(folder).expanduser() if folder else None, paths + held_out_paths, "truth")
    else:
        labels = as_names(one_each("truth", truth, len(paths)))
    labels = spelt_alike(labels, known)
    if held_out is not None and isinstance(truth, Table | Dataset):
        given = zip(labels[len(paths) :], held_out.label, strict=True)
        held_out = held_out.assign(label=[new or stored for new, stored in given])
    training = run.assignments.assign(label=labels[: len(paths)])
    _warn_of_other_names(training, known)
    return training, held_out


def table_beside_truth(predictions: Table, truth: Truth) -> tuple[pd.DataFrame, pd.DataFrame | None, list[str]]:
    """The two tables, and the known classes."""
    images = _read_truth(truth)
    rows = read_image_table(predictions, None, list(images.path), ["category"], ["status"], others=SPLIT_COLUMNS)
    rows = rows.drop_duplicates(["image", "category"])
    refuse_rows(predictions, rows.path, rows.image.duplicated(), "is in another cluster already")
    images = under_one_split(images, predictions, rows)
    rows = rows.set_index("image").reindex(images.index)

    listed = rows.category.notna()
    if not listed[images.held_out].any():  # a program may leave out the held-out images, but only all of them
        images = images[~images.held_out].copy()
    if len(lacking := images.path[images.label.notna() & ~images.labelled & ~listed[images.index]]):
        raise ValueError(
            f"{name_of(predictions)} lacks {len(lacking):,} of the images to score, first {lacking.iloc[0]}: "
            "if it was made under this split, give each a row, with the category left blank if it is in none"
        )
    if listed[images.index[images.labelled]].nunique() > 1:
        warnings.warn(f"{name_of(predictions)} lists only some labelled images: is it of another split?", stacklevel=1)
    known = sorted(set(images.label[images.labelled | images.is_old].dropna()))
    if not images.labelled.any():
        also = "" if known else " and no class counts as old"
        warnings.warn(f"the truth marks no image as labelled, so every image is scored{also}", stacklevel=1)

    names = ["" if NO_LABEL.fullmatch(name) else name for name in rows.category.fillna("")[images.index]]
    if not any(names):
        raise ValueError(f"{name_of(predictions)} puts no image in a category: is its column category empty?")
    classes = set(images.label)
    names = [name if name in classes else as_whole_number(name) for name in names]
    warn_of_placeholders(set(names), "leave its cells blank")
    warn_of_twins([*names, *known])
    images["category"] = spelt_alike(names, known)
    # Clusters 0, 1, 2 beside classes 0, 1, 2 are mere numbers, and not the program's word on which class each is.
    bear_names = any(not name.isdigit() for name in set(images.category) & set(known))
    placed = np.where(images.category.isin(known), "known", "new") if bear_names else "clustered"
    images["status"] = np.select([images.labelled, images.category == ""], ["labelled", "outlier"], placed)
    table = images[["path", "category", "status", "label"]]
    return table[~images.held_out], table[images.held_out] if images.held_out.any() else None, known


def _read_truth(truth: Truth) -> pd.DataFrame:
    """A row per image: its path, its true class as `label`, and the flags labelled, is_old and held_out."""
    table = split_table(truth) if isinstance(truth, Dataset) else truth
    if not isinstance(table, Table):
        raise ValueError("a table of clusters is scored against --truth, such as the file that `mgce split` writes")
    rows = read_table(table, ["path"], ["truth", "label", "is_old"], others=HELD_OUT_COLUMNS).drop_duplicates()
    if "truth" not in rows and "label" not in rows:
        raise ValueError(f"{name_of(table)} needs a column truth, or label, with each image's true class")
    rows = rows if "truth" in rows else rows.rename(columns={"label": "truth"})
    refuse_rows(table, rows.path, rows.path.duplicated(), "has a row already")
    held_out = read_held_out(table, rows)
    rows = rows.reindex(columns=["path", "truth", "label", "is_old"], fill_value="")
    classes = spelt_alike([name or None for name in rows.truth])
    images = pd.DataFrame({"path": rows.path, "label": classes, "labelled": rows.label != ""})
    is_old = read_flags(table, rows.is_old) | images.label.isin(images.label[images.labelled].dropna())
    warn_of_twins(rows.truth)
    return images.assign(is_old=is_old, held_out=held_out).reset_index(drop=True)


def _warn_of_other_names(table: pd.DataFrame, known: list[str]) -> None:
    named = table[table.label.notna()]
    warn_of_twins([*known, *named.label])
    if len(other := named[(named.status == "labelled") & (named.label != named.category)]):
        first = other.iloc[0]
        warnings.warn(
            f"{len(other):,} labelled images have another class in the truth, first {first.path} ({first.label!r}, "
            f"not {first.category!r}): a class counts as old only under the name that the run was given",
            stacklevel=1,
        )
    elif known and not table.label.isin(known).any():
        warnings.warn(f"the truth has none of the run's known classes, such as {known[0]!r}: all are new", stacklevel=1)


def _truth_of_first_release(run: Run, data: Place | None) -> list[str]:
    """Its runs hold no true classes. The benchmark has them, or each image's folder, if they give the run's score."""
    table = run.assignments
    if benchmark := benchmark_of(run, data):
        labels = table.path.map(split_table(benchmark).set_index("path").truth)
    else:
        labels = table.path.map(lambda path: Path(path).parent.name)
    hidden = table.status.isin(["known", "new", "outlier"])
    fits = labels.notna().all() and (labels == table.category)[table.status == "labelled"].all()
    if fits and "all" in run.metrics and labels.nunique() == run.metrics["n_classes"]:
        score = clustering_accuracy(labels[hidden], table.category[hidden]).all
        if abs(score - run.metrics["all"]) < 1e-9:
            return list(labels)
    name = benchmark_name(run)
    other = f", or --data, the folder that holds {BENCHMARKS[name].folder}/" if name in BENCHMARKS else ""
    raise ValueError(
        f"this run does not hold its images' true classes: give --truth, a table with the columns path and label{other}"
    )


def under_one_split(images: pd.DataFrame, predictions: Table, rows: pd.DataFrame) -> pd.DataFrame:
    """The truth's `images`, or a refusal. A truth that is no split takes the flags that the predictions' rows show.

    Under another split than its own, a table would be scored on images that it learnt from.
    """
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
