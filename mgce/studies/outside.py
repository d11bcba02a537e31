"""Rows of a study that come from another program: its table of clusters, or its features."""

from pathlib import Path
from typing import Any

import numpy as np

from mgce.cluster.neighbours import unit
from mgce.data.collection import Collection
from mgce.data.dataset import Dataset
from mgce.data.vectors import read_vectors
from mgce.evaluation.errors import evaluate_table
from mgce.metrics import count_error
from mgce.runs.inputs import Inputs


def score_predictions(files: str | list[str], data: Dataset) -> list[dict[str, Any]]:
    """A row of scores per table, which counts as a seed."""
    rows = []
    for file in files if isinstance(files, list | tuple) else [files]:
        scores = evaluate_table(file, data).scores
        row = {name: scores[name] for name in ("all", "old", "new", "n_categories")}
        row["count_error"] = count_error(row["n_categories"], data.n_classes)
        rows.append(row | {"source": f"another program's clusters, from {Path(file).name}"})
    return rows


def read_features(file: str, data: Dataset) -> np.ndarray:
    """[N, D] in the order of the data set's images."""
    if Path(file).suffix.lower() != ".npy":
        raise ValueError(f"features must be an .npy file, not {file}")
    features = read_vectors(Path(file))
    if data.test and len(features) == len(data) + len(data.test):  # `mgce split` lists the held-out images last
        return features[: len(data)]
    if len(features) != len(data):
        raise ValueError(
            f"{file} has {len(features):,} rows, and {data.name} has {len(data):,} training images: "
            "it needs a row for each, in the order of `mgce split`"
        )
    return features


def features_fingerprint(file: str, data: Dataset) -> str:
    """As `MGCE.fit_vectors` will find it, so that new features in the same file are a new run."""
    vectors = Collection.of_vectors(unit(read_features(file, data)), data.labels, data.paths)
    return Inputs.of(vectors, [data.classes[c] for c in data.truth]).fingerprint
