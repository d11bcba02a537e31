"""Scoring a clustering against true classes."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment


class Accuracy(NamedTuple):
    """Fractions of all images, of those from known classes and of the rest. NaN where there is no such image."""

    all: float
    old: float
    new: float


def clustering_accuracy(truth: ArrayLike, clusters: ArrayLike, is_old: ArrayLike | None = None) -> Accuracy:
    """All, Old and New accuracy under *one* matching of clusters to classes. Pass the unlabelled images only."""
    correct = matched(truth, clusters, is_old)
    old = np.zeros_like(correct) if is_old is None else np.asarray(is_old, bool)
    return Accuracy(fraction(correct), fraction(correct[old]), fraction(correct[~old]))


def matched(truth: ArrayLike, clusters: ArrayLike, is_old: ArrayLike | None = None) -> np.ndarray:
    """[N] whether the best one-to-one (Hungarian) matching pairs an image's cluster with its class.

    An outlier, which is -1 or a blank, is a cluster of its own. Of equally good matchings, the one with the most old
    images counts. What the clusters and the classes are called never matters.
    """
    if np.ndim(truth) != 1 or np.shape(truth) != np.shape(clusters):
        raise ValueError(f"truth and clusters must be lists of one length, not {np.shape(truth)}, {np.shape(clusters)}")
    column, classes = pd.factorize(pd.Series(truth), use_na_sentinel=False)  # numbered as they first appear
    named = pd.Series(clusters, dtype=object)
    row, found = pd.factorize(named.mask(named.isin([-1, "-1", ""])))
    old = np.zeros(len(row), bool) if is_old is None else np.asarray(is_old, bool)
    if old.shape != row.shape:
        raise ValueError(f"is_old must have one value per image, {len(row)}, not the shape {old.shape}")

    # A class is matched once, so one outlier of each class needs a row. The others share one that never counts.
    outliers = np.flatnonzero(row == -1)
    spare = len(found) + len(classes)
    row[outliers] = spare
    first = outliers[np.unique(column[outliers], return_index=True)[1]]
    row[first] = len(found) + column[first]

    worth = np.zeros((spare + 1, len(classes)), np.int64)
    np.add.at(worth, (row, column), len(row) + 1 + old)  # all old images together add less than one image is worth
    rows, columns = linear_sum_assignment(worth[:spare], maximize=True)
    partner = np.full(spare + 1, -1)
    partner[rows] = columns
    return partner[row] == column


def count_error(n_found: int, n_classes: int) -> float:
    """The relative error of an estimate of K (Table 7)."""
    return abs(n_found - n_classes) / n_classes


def fraction(flags: np.ndarray) -> float:
    return float(flags.mean()) if len(flags) else float("nan")
