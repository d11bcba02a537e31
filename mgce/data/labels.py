"""A label table, matched to the images of a folder or to the rows of an array."""

import posixpath
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from mgce.data.folder import UNLABELLED
from mgce.data.sheets import Row, read_rows


def labels_of_images(table: Path, folder: Path, paths: list[str]) -> list[str | None]:
    """A label per path. An image that the table leaves out, or leaves blank, has none."""
    exact, index = {path: i for i, path in enumerate(paths)}, _index(paths)
    names = {f"/{_plain(place.name)}/" for place in (folder.resolve(), folder.absolute())}
    labelled: dict[int, Row] = {}
    for row in read_rows(table, ("path", "label")):
        if not (row.path or row.label):
            continue
        typed = "/" + _plain(row.path)
        # Relative to the folder; or else a longer path, from any machine, that leads through a folder of its name.
        tails = [typed[1:], *(typed[i + len(n) :] for n in names for i in range(len(typed)) if typed.startswith(n, i))]
        found = [exact[row.path]] if row.path in exact else next((index[tail] for tail in tails if tail in index), [])
        if len(found) != 1:
            problem = f"could be {paths[found[0]]} or {paths[found[1]]}" if found else f"is no image in {folder}"
            raise ValueError(f"{table}, row {row.number}: {row.path!r} {problem}")
        if _label(row) and (first := labelled.setdefault(found[0], row)).label != row.label:
            raise ValueError(
                f"{table}, row {row.number}: {row.path} is labelled {row.label!r}, "
                f"and {first.label!r} in row {first.number}"
            )
    return [labelled[i].label if i in labelled else None for i in range(len(paths))]


def labels_of_vectors(table: Path, n_vectors: int) -> tuple[list[str], list[str | None]]:
    """What to call each vector, and its label. The table has a row per vector, and may have a path column."""
    rows = read_rows(table, ("label",))
    filled = [row for row in rows if row.path or row.label]
    # Where nothing names the vectors, a blank row is an unlabelled one, and only the count can tell.
    if len(filled) == n_vectors or any(row.path for row in rows):
        rows = filled
    elif not any(row.label for row in rows[n_vectors:]):
        rows = rows[:n_vectors]
    if len(rows) != n_vectors:
        raise ValueError(
            f"{table} has {len(rows):,} rows for {n_vectors:,} vectors: it needs one for each, in order, with the "
            "label left blank where there is none. A path column keeps a spreadsheet from dropping such rows"
        )
    return [row.path or str(i) for i, row in enumerate(rows)], [_label(row) for row in rows]


def warn_of_twins(labels: Iterable[str | None]) -> None:
    """Labels are kept as typed, so two spellings of one name are two classes."""
    spellings: dict[str, str] = {}
    for label in sorted({label for label in labels if label}):
        if (twin := spellings.setdefault(" ".join(_plain(label).split()), label)) != label:
            warnings.warn(
                f"{twin!r} and {label!r} are taken as two classes: spell them alike to join them", stacklevel=2
            )


def _label(row: Row) -> str | None:
    return None if row.label.casefold() in {"", "-1", *UNLABELLED} else row.label


def _plain(path: str) -> str:
    """Without what differs between systems: the slashes, the case, and how accents are stored."""
    return posixpath.normpath(unicodedata.normalize("NFC", path).casefold().replace("\\", "/"))


def _index(paths: list[str]) -> dict[str, list[int]]:
    """The images that a name may mean. A whole path beats a file's name alone, which beats one with no suffix."""
    index: dict[str, list[int]] = {}
    whole = list(map(_plain, paths))
    bare = list(map(posixpath.basename, whole))
    for names in (*([posixpath.splitext(name)[0] for name in kind] for kind in (bare, whole)), bare, whole):
        meanings = defaultdict(list)
        for i, name in enumerate(names):
            meanings[name].append(i)
        index |= meanings
    return index
