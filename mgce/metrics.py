"""Scoring a clustering against true classes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment


class Accuracy(NamedTuple):
    """Fractions of all images, of those from known classes and of the rest. NaN where there is no such image."""

    all: float
    old: float
    new: float


def clustering_accuracy(truth: ArrayLike, clusters: ArrayLike, is_old: ArrayLike | None = None) -> Accuracy:
    """All, Old and New accuracy under *one* matching of clusters to classes. Pass the unlabelled images only."""
    correct = matched(truth, clusters)
    old = np.zeros_like(correct) if is_old is None else np.asarray(is_old, bool)
    if old.shape != correct.shape:
        raise ValueError(f"is_old must have one value per image, {len(correct)}, not the shape {old.shape}")
    return Accuracy(fraction(correct), fraction(correct[old]), fraction(correct[~old]))


def matched(truth: ArrayLike, clusters: ArrayLike) -> np.ndarray:
    """[N] whether the best one-to-one (Hungarian) matching pairs an image's cluster with its class.

    An outlier, -1, is a cluster of its own.
    """
    truth, clusters = np.asarray(truth), np.asarray(clusters)
    if truth.ndim != 1 or truth.shape != clusters.shape:
        raise ValueError(f"truth and clusters must be lists of one length, not {truth.shape} and {clusters.shape}")
    class_ids, column = np.unique(truth, return_inverse=True)
    cluster_ids, row = np.unique(clusters, return_inverse=True)
    # A class is matched once, so one outlier of each class needs a row. The others share one that never counts.
    outliers = np.flatnonzero(clusters == -1)
    spare = len(cluster_ids) + len(class_ids)
    row[outliers] = spare
    first = outliers[np.unique(column[outliers], return_index=True)[1]]
    row[first] = len(cluster_ids) + column[first]

    counts = np.zeros((spare + 1, len(class_ids)), int)
    np.add.at(counts, (row, column), 1)
    rows, columns = linear_sum_assignment(counts[:spare], maximize=True)
    partner = np.full(spare + 1, -1)
    partner[rows] = columns
    return partner[row] == column


def count_error(n_found: int, n_classes: int) -> float:
    """The relative error of an estimate of K (Table 7)."""
    return abs(n_found - n_classes) / n_classes


def fraction(flags: np.ndarray) -> float:
    return float(flags.mean()) if len(flags) else float("nan")
