"""assignments.csv: building it, and reading it back after a spreadsheet has had it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import count, islice
from pathlib import Path

import numpy as np
import pandas as pd

from mgce.data.tables import read_table

COLUMNS = ["path", "category", "status", "confidence"]  # the recipe plus adds novelty and duplicate_group
_ADVICE = "Put the original back, and edit a copy of it"


def category_names(known: list[str], n_total: int) -> list[str]:
    """The known classes, then new-001, new-002, ..., skipping any that the user's labels have taken."""
    taken = set(known)
    free = (name for number in count(1) if (name := f"new-{number:03d}") not in taken)
    return known + list(islice(free, max(n_total - len(known), 0)))


def assignment_table(
    paths: Sequence[str],
    readable: np.ndarray,
    categories: np.ndarray,
    confidence: np.ndarray,
    labelled: np.ndarray,
    names: list[str],
    n_known: int,
    novelty: np.ndarray | None = None,
    groups: np.ndarray | None = None,
) -> pd.DataFrame:
    """A row per path. The other arrays are of the readable images alone. In `groups`, -1 has no near-duplicate."""
    status = np.select([labelled, categories < 0, categories < n_known], ["labelled", "outlier", "known"], "new")
    table = pd.DataFrame(
        {
            "path": list(paths),
            "category": np.array([*names, ""], object)[spread(categories, readable, -1)].tolist(),
            "status": spread(status.astype(object), readable, "unreadable").tolist(),
            "confidence": spread(np.where(labelled, 1, confidence).astype(float).round(4), readable, 0),
        }
    )
    if novelty is not None:
        table["novelty"] = spread(novelty.astype(float).round(4), readable, 0)
    if groups is not None:
        table["duplicate_group"] = [f"group-{g + 1:03d}" if g >= 0 else "" for g in spread(groups, readable, -1)]
    return table


def spread(values: np.ndarray, readable: np.ndarray, fill: object, axis: int = 0) -> np.ndarray:
    """From one entry per readable image, along `axis`, to one per image."""
    shape = list(values.shape)
    shape[axis] = len(readable)
    full = np.full(shape, fill, values.dtype)
    full.swapaxes(0, axis)[readable] = values.swapaxes(0, axis)
    return full


def read_assignments(path: Path, n_rows: int | None = None) -> pd.DataFrame:
    """As we wrote it, or as a spreadsheet saved it again: with other separators, decimal commas or blank rows."""
    table = read_table(path, COLUMNS, others=True, exact=True)
    if n_rows is not None and len(table) != n_rows:
        raise ValueError(f"{path.name} has {len(table):,} rows, and the run wrote {n_rows:,}. {_ADVICE}")
    for name in table.columns.intersection(["confidence", "novelty"]):
        table[name] = pd.to_numeric(table[name].str.replace(",", "."), errors="coerce").astype(float)
        if table[name].isna().any():
            raise ValueError(f"{path.name}, row {table[name].isna().idxmax()}: {name} is no number. {_ADVICE}")
    return pd.DataFrame(table.to_dict("list"))  # numbered from 0, and with pandas' own type for text


def unique_keys(paths: Iterable[str]) -> list[str]:
    """What tells the rows apart: each path, and a NUL for every earlier row that has the same path."""
    keys, seen = [], Counter[str]()
    for path in paths:
        keys.append(path + "\0" * seen[path])
        seen[path] += 1
    return keys


def in_run_order(table: pd.DataFrame, paths: np.ndarray | None, categories: np.ndarray) -> pd.DataFrame:
    """The run's other files go by row number, and a person may have sorted this one. So it is joined by path.

    `paths` are the run's own, if it has stored them, and `categories` the names that it gave its readable images.
    """
    if (table.status != "unreadable").sum() != len(categories):
        raise ValueError(f"assignments.csv calls other images unreadable than the run did. {_ADVICE}")
    if paths is None:
        return _in_likeliest_order(table, categories)
    if table.path.tolist() == paths.tolist():
        return table
    row = {path: i for i, path in enumerate(table.path)}
    if lost := [path for path in paths.tolist() if path not in row]:
        raise ValueError(f"assignments.csv has lost the path {lost[0]!r}. {_ADVICE}")
    if len(row) < len(table):
        raise ValueError(f"assignments.csv was sorted, and some of its rows share a path. {_ADVICE}")
    return table.iloc[[row[path] for path in paths.tolist()]].reset_index(drop=True)


def _in_likeliest_order(table: pd.DataFrame, categories: np.ndarray) -> pd.DataFrame:
    """A run that stored no paths mostly had them sorted, as text or as numbers. Its categories tell."""

    def misfits(order: list[int]) -> int:
        rows = table.iloc[order]
        return int((rows.category[rows.status != "unreadable"].to_numpy() != categories).sum())

    paths, as_saved = table.path.tolist(), list(range(len(table)))
    as_text = sorted(as_saved, key=lambda row: paths[row])
    as_numbers = sorted(as_text, key=lambda row: len(paths[row]))  # so 2 comes before 10
    best = min(as_saved, as_text, as_numbers, key=misfits)
    # The counts show how many cells a person has edited at least. Two edits can cancel, so twice as many may misfit.
    edited = (Counter(categories) - Counter(table.category[table.status != "unreadable"])).total()
    if misfits(best) > 2 * edited:
        raise ValueError(f"the rows of assignments.csv are no longer in the order that the run wrote. {_ADVICE}")
    return table.iloc[best].reset_index(drop=True)
