"""Which image each row of a table names, however its path is written, and so which label each image has."""

import filecmp
import posixpath
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any
from unicodedata import normalize

import pandas as pd

from mgce.data.images import is_image_file
from mgce.data.names import warn_of_placeholders
from mgce.data.tables import Table, name_of, read_table


def read_image_table(
    table: Table,
    folder: Path | None,
    paths: Sequence[str],
    needs: Sequence[str],
    optional: Sequence[str] = (),
    **more: Any,
) -> pd.DataFrame:
    """read_table() of `path` and these columns, with a column `image`: the place in `paths` that the row names.

    `paths` start from `folder`, if there is one. A row that names no image, or could name two, is an error.
    """
    finder = _Finder(folder, paths)
    rows = read_table(table, ["path", *needs], [*optional, "relative_path"], is_path=finder.is_path, **more)
    typed = list(map(_joined, rows.pop("relative_path"), rows.path)) if "relative_path" in rows else list(rows.path)
    beside = Path() if isinstance(table, pd.DataFrame) else Path(table).expanduser().parent
    images = []
    for number, path in zip(rows.index, typed, strict=True):
        try:
            images.append(finder.image(path, beside))
        except LookupError as problem:
            raise ValueError(f"{name_of(table)}, row {number}: {path!r} {problem}") from None
    return rows.assign(image=pd.Series(images, rows.index, int))


class _Finder:
    """A path may be shorter than the image's, down to a bare name, or longer, as on another machine.

    What a longer path has before the image's own is its *start*: where the folder lay when the table was made.
    """

    def __init__(self, folder: Path | None, paths: Sequence[str]) -> None:
        self.folder, self.paths = folder, paths
        self.exact = {path: i for i, path in enumerate(paths)}
        self.names = {plain(place.name) for place in (folder.resolve(), folder.absolute())} if folder else set()
        self.starts: dict[str, str] = {}  # each start so far, and the first path that had it

    def image(self, path: str, beside: Path) -> int:
        """Or a LookupError that says why not. `beside` is the table's own folder."""
        found, start = self._find(path)
        if not found:
            raise LookupError(f"is no image in {self.folder or 'the set'}")
        if len(found) > 1:
            raise LookupError(f"could be {self.paths[found[0]]} or {self.paths[found[1]]}")
        if start and self.folder:
            named = beside / path.replace("\\", "/")
            ours = self.folder / self.paths[found[0]]
            if _differ(named, ours):
                raise LookupError(f"is another file than {ours}: leave out the rows of other folders")
        if start not in self.starts:
            if other := next((first for seen, first in self.starts.items() if not self._agree(start, seen)), None):
                raise LookupError(f"lies in another folder than {other!r}: leave out the rows of other folders")
            self.starts[start] = path
        return found[0]

    def is_path(self, text: str) -> bool:
        return bool(self._find(text)[0]) or is_image_file(Path(text))

    def _find(self, path: str) -> tuple[list[int], str]:
        """The images that it may mean, and its start."""
        if path in self.exact:
            return [self.exact[path]], ""
        path = plain(path)
        if found := self._whole.get(path) or self._tails.get(path):
            return found, ""
        for tail in _tails(path):
            start = path.removesuffix(tail).removesuffix("/")
            folders = start.split("/")
            in_a_subfolder = self.names.intersection(folders) and folders[-1] not in self.names
            if tail in self._whole and not in_a_subfolder:
                return self._whole[tail], start
        return [], ""

    def _agree(self, one: str, other: str) -> bool:
        """Whether two starts can be one place."""
        short, long = sorted((one, other), key=len)
        if short:
            return long.endswith("/" + short)
        is_absolute = bool(re.match(r"/|\w+:", long))
        return is_absolute or posixpath.basename(long) in self.names

    @cached_property
    def _whole(self) -> dict[str, list[int]]:
        return _index((plain(path), i) for i, path in enumerate(self.paths))

    @cached_property
    def _tails(self) -> dict[str, list[int]]:
        return _index((tail, i) for i, path in enumerate(self.paths) for tail in _tails(plain(path)))


def plain(path: str) -> str:
    """Without what differs between systems: the slashes, the case, and how accents are stored."""
    return posixpath.normpath(normalize("NFC", path).casefold().replace("\\", "/").strip())


def _differ(one: Path, other: Path) -> bool:
    """Whether both files are there, and neither is a copy of the other."""
    return one.is_file() and other.is_file() and not (one.samefile(other) or filecmp.cmp(one, other, shallow=False))


def _tails(path: str) -> list[str]:
    """Of a/b/c.jpg they are b/c.jpg and c.jpg."""
    parts = path.split("/")
    return ["/".join(parts[i:]) for i in range(1, len(parts))]


def _index(names: Iterable[tuple[str, int]]) -> dict[str, list[int]]:
    """The images of each name. A name may leave out the suffix."""
    full, without_suffix = defaultdict(list), defaultdict(list)
    for name, image in names:
        full[name].append(image)
        without_suffix[posixpath.splitext(name)[0]].append(image)
    return dict(without_suffix | full)


def _joined(folder: str, file: str) -> str:
    """A camera trap's table has a column for each."""
    if not folder or "/" in plain(file):
        return file
    return folder if posixpath.basename(plain(folder)) == plain(file) else f"{folder}/{file}"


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
