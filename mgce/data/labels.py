"""A label table, matched to the images of a folder or to the rows of an array."""

import re
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from unicodedata import normalize

from mgce.data.matching import plain, read_image_table
from mgce.data.names import warn_of_placeholders
from mgce.data.tables import Table, name_of, read_table


def labels_of_images(
    table: Table, folder: Path | None, paths: Sequence[str], column: str = "label"
) -> list[str | None]:
    """A label per path. An image that the table leaves out, or leaves blank, has none."""
    rows = read_image_table(table, folder, paths, [column])
    rows = rows[rows[column] != ""]
    labels: list[str | None] = [None] * len(paths)
    for number, image, label in zip(rows.index, rows.image, rows[column], strict=True):
        if labels[image] not in (None, label):
            raise ValueError(
                f"{name_of(table)}, row {number}: {rows.path[number]} is labelled {label!r}, "
                f"and {labels[image]!r} in row {rows.index[rows.image == image][0]}"
            )
        labels[image] = label
    _warn_of_odd_labels(set(rows[column]))
    return labels


def labels_of_vectors(table: Table, n_vectors: int) -> tuple[list[str], list[str | None]]:
    """What to call each vector, and its label. The table has a row per vector, and may have a path column."""
    rows = read_table(table, ["label"], ["path"], blank_rows=True).reindex(columns=["path", "label"], fill_value="")
    filled = rows[rows.path.astype(bool) | rows.label.astype(bool)]
    # Where nothing names the vectors, a blank row is an unlabelled one, and only the count can tell.
    if rows.path.any():
        rows = filled
    elif not rows.label.iloc[n_vectors:].any():
        rows = rows.iloc[:n_vectors]
    elif len(filled) == n_vectors:
        rows = filled
    if len(rows) != n_vectors:
        read_table(table, ["label"], is_path=lambda _: True)  # refuses an open quote, if that is where the rows went
        raise ValueError(
            f"{name_of(table)} has {len(rows):,} rows for {n_vectors:,} vectors: it needs one for each, in order, with "
            "the label left blank where there is none. A path column keeps a spreadsheet from dropping such rows"
        )
    _warn_of_odd_labels(set(rows.label))
    return [path or str(i) for i, path in enumerate(rows.path)], [label or None for label in rows.label]


def as_whole_number(name: str) -> str:
    """1.0 is 1, as pandas writes it in a column with gaps."""
    return re.sub(r"^(\d+)[.,]0+$", r"\1", name)


def warn_of_twins(labels: Iterable[str | None]) -> None:
    """Labels are kept as typed, so two spellings of one name are two classes."""
    spellings: dict[str, str] = {}
    for label in sorted({normalize("NFC", label) for label in set(labels) if label}):
        spelling = as_whole_number(" ".join(plain(label).split()))
        if (twin := spellings.setdefault(spelling, label)) != label:
            warnings.warn(
                f"{twin!r} and {label!r} are taken as two classes: spell them alike to join them", stacklevel=1
            )


def _warn_of_odd_labels(labels: set[str]) -> None:
    warn_of_placeholders(labels, "leave its cells blank")
    if garbled := sorted(label for label in labels if re.search("[\ufffd\udc80-\udcff]", label)):
        warnings.warn(f"the label {garbled[0]!r} holds bytes that are not UTF-8 text", stacklevel=3)
