"""Rows of a study that come from another program: its table of clusters, or its features."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from mgce.cluster.neighbours import unit
from mgce.data.collection import Collection, read_vectors
from mgce.data.dataset import Dataset
from mgce.data.matching import read_image_table
from mgce.evaluation.errors import evaluate_table
from mgce.metrics import count_error
from mgce.runs.inputs import Inputs
from mgce.runs.key import Fingerprints
from mgce.studies.readouts import TEST_SCORES

GIVE_PATHS = 'give the variant "paths": a table whose column path names the image of each row, as a split file does'


def score_predictions(files: str | list[str], data: Dataset) -> list[dict[str, Any]]:
    """A row of scores per table, which counts as a seed."""
    rows = []
    for file in files if isinstance(files, list | tuple) else [files]:
        scores = evaluate_table(file, data).scores
        row = {name: scores[name] for name in ("all", "old", "new", "n_categories", *TEST_SCORES) if name in scores}
        row["count_error"] = count_error(row["n_categories"], data.n_classes)
        rows.append(row | {"source": f"another program's clusters, from {Path(file).name}"})
    return rows


class Features(NamedTuple):
    """An .npy file, and which of its rows are a data set's images."""

    file: str
    training: list[int]
    held_out: list[int]  # empty if the file has none
    fingerprints: Fingerprints  # as `MGCE.fit_vectors` will find them, so that new features in one file are a new run

    @classmethod
    def of(cls, file: str, table: str | None, data: Dataset, whole: Dataset) -> Self:
        """`table` has the path of each row. `whole` has every image that it may name."""
        if Path(file).suffix.lower() != ".npy":
            raise ValueError(f"features must be an .npy file, not {file}")
        vectors = read_vectors(Path(file))
        n_rows = len(vectors)
        paths = pd.Index(_listed_paths(table, data, whole) if table else _implied_paths(file, n_rows, data, whole))
        if len(paths) != n_rows:
            raise ValueError(f"{file} has {n_rows:,} rows, and {table} has {len(paths):,}")
        if paths.has_duplicates:
            raise ValueError(f"{table} names {paths[paths.duplicated()][0]} twice")
        held_out = data.test.paths if table and data.test and paths.isin(data.test.paths).any() else []
        if lacking := [path for path in (*data.paths, *held_out) if path not in paths]:
            raise ValueError(f"{table} lacks {len(lacking):,} images of {data.name}, first {lacking[0]}")
        rows, test_rows = paths.get_indexer(data.paths).tolist(), paths.get_indexer(held_out).tolist()
        training = Collection.of_vectors(unit(vectors[rows]), data.labels, data.paths)
        test = Collection.of_vectors(vectors[test_rows], data.test.true_names) if data.test and held_out else None
        return cls(file, rows, test_rows, replace(Inputs.of(training, data.true_names), held_out=test).fingerprints)

    def read(self) -> tuple[np.ndarray, np.ndarray | None]:
        """The vectors of the training images and of the held-out ones, in the data set's order."""
        vectors = read_vectors(Path(self.file))
        return vectors[self.training], vectors[self.held_out] if self.held_out else None


def _listed_paths(table: str, data: Dataset, whole: Dataset) -> list[str]:
    """If the table is the other program's split, that program must have had no label that the batch hides."""
    every_path = _paths_of(whole)
    rows = read_image_table(table, data.root, every_path, [], ["label"])
    paths = [every_path[image] for image in rows.image]
    hidden = set(_paths_of(data)) - set(np.array(data.paths)[data.labelled])
    if seen := [path for path, label in zip(paths, rows.get("label", ()), strict=False) if label and path in hidden]:
        raise ValueError(
            f"{table} is of another split: it labels {len(seen):,} images that this batch scores, first {seen[0]}. "
            "If the features were made without labels, leave out its column label"
        )
    return paths


def _implied_paths(file: str, n_rows: int, data: Dataset, whole: Dataset) -> list[str]:
    """Without a table, the rows are the training images, if every split file would list those in one order."""
    own_split = data.split_options.get("split")
    listed = _paths_of(whole)
    if own_split:
        listed = [listed[image] for image in read_image_table(own_split, data.root, listed, []).image]
    training = set(data.paths)
    if [path for path in listed if path in training] != data.paths:
        raise ValueError(f"the rows of {file} may be in the order of {own_split}, or of the data set: {GIVE_PATHS}")
    if n_rows != len(data):
        raise ValueError(f"{file} has {n_rows:,} rows, and {data.name} has {len(data):,} training images: {GIVE_PATHS}")
    return data.paths


def _paths_of(data: Dataset) -> list[str]:
    return data.paths + (data.test.paths if data.test else [])
