"""What `discover` and `predict` are pointed at: a folder of images, or an .npy file of vectors."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from mgce.data.collection import read_vectors
from mgce.data.folder import folder_label, list_images, subfolder_labels
from mgce.data.matching import labels_of_images, labels_of_vectors, warn_of_twins
from mgce.data.names import counted, listed
from mgce.runs.folder import Run, is_finished
from mgce.runs.places import Photographs, Place
from mgce.runs.review_decisions import JOURNAL
from mgce.runs.rounds import ROUND, find_round, history


@dataclass(frozen=True)
class Source:
    place: Path
    paths: list[str]  # relative to the folder; for vectors, their names or row numbers
    labels: list[str | None]
    vectors: np.ndarray | None = None
    table: Path | None = None

    @classmethod
    def read(cls, place: Place, table: Place | None = None, *, labelled: bool = True) -> Self:
        """A table replaces the subfolders' names. Without `labelled`, neither is read."""
        place = Path(place).expanduser()
        table = None if table is None else Path(table).expanduser()
        if table and not table.is_file():
            raise FileNotFoundError(f"there is no label table at {table}")
        vectors, labels = None, None
        if place.is_file():
            if place.suffix.lower() != ".npy":
                raise ValueError(f"{place} is neither a folder of images nor an .npy file of vectors")
            vectors = read_vectors(place)
            paths = list(map(str, range(len(vectors))))
            if table:
                paths, labels = labels_of_vectors(table, len(vectors))
        else:
            paths = list_images(place)
            if labelled:
                labels = labels_of_images(table, place, paths) if table else subfolder_labels(paths)
            if table and labels:
                _warn_of_forgotten_folders(table, paths, labels)
        warn_of_twins(labels or [])
        return cls(place.absolute(), paths, labels or [None] * len(paths), vectors, table and table.absolute())

    @property
    def files(self) -> list[Path]:
        return [self.place / path for path in self.paths]

    def __repr__(self) -> str:
        names = [label for label in self.labels if label]
        kind = "images" if self.vectors is None else "vectors"
        return f"{len(self.paths):,} {kind}, of which {len(names):,} are labelled, in {len(set(names)):,} known classes"


def run_in_review(home: Path, folder: Path) -> Path | None:
    """The first round of the review that has begun under `home` on the photographs in `folder`, wherever they were."""
    signs = sorted([*home.glob(f"*/{JOURNAL}"), *home.glob(f"*/{ROUND}")], key=lambda file: -file.stat().st_mtime)
    firsts = [next(iter(history(file.parent.resolve()).values())) for file in signs if is_finished(file.parent)]
    fit = {}
    for first in dict.fromkeys(firsts):
        its = Photographs(Run.read(find_round(first, verbose=False)))
        is_its_place = its.folder.resolve() == folder.resolve()
        is_elsewhere = its.found and not is_its_place  # then a few photographs in common mean nothing
        fit[first] = its.mostly_in(folder) or (not is_elsewhere and its.partly_in(folder)), is_its_place
    return max((first for first in fit if any(fit[first])), key=lambda first: fit[first], default=None)


def folders_are_classes(paths: list[str], labels: Sequence[str | None]) -> bool:
    """Whether most of the labelled images that lie in subfolders have their subfolder's name."""
    pairs = zip(labels, map(folder_label, paths), strict=True)
    agree = [label == folder for label, folder in pairs if label and folder]
    return 2 * sum(agree) > len(agree)


def _warn_of_forgotten_folders(table: Path, paths: list[str], labels: list[str | None]) -> None:
    folders = [folder_label(path) or "" for path in paths]
    forgotten = set(folders) - {folder for folder, label in zip(folders, labels, strict=True) if label} - {""}
    if forgotten and folders_are_classes(paths, labels):
        warnings.warn(
            f"{table.name} replaces the subfolders' names, and has no label for the "
            f"{counted(sum(folder in forgotten for folder in folders))} under {listed(sorted(forgotten))}: "
            "add them to it, or use `mgce update`, which labels photographs that were added to a subfolder",
            stacklevel=3,
        )
