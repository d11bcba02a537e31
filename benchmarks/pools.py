"""Collections drawn by seed from pools of vectors, and their scores.

A pool is a file NAME.npz with vectors `X` [N, D] and their true classes `truth` [N]. Pools whose names agree up to an
underscore, such as birds and birds_200, are one family, and are left out of a fitting together.
"""

import zlib
from collections.abc import Iterable, Iterator
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

PROFILES = ("even", "natural", "tail", "giants")
MOST_IMAGES, SMALLEST_CLASS = 1200, 5


class Drawn(NamedTuple):
    pool: str
    profile: str
    seed: int
    x: np.ndarray  # [N, D]
    y: np.ndarray  # [N] the known classes from 0, and -1 for no label
    truth: np.ndarray  # [N]


def family(pool: str) -> str:
    return pool.partition("_")[0]


def class_sizes(available: np.ndarray, profile: str, rng: np.random.Generator) -> np.ndarray:
    """How many of each class's available images [K] the collection takes."""
    count, largest = len(available), available.max()
    rank = np.argsort(-available, kind="stable").argsort()
    dwarfs = max(largest / 8, 8) * rng.uniform(0.8, 1.4, count)
    wanted = {
        "even": np.full(count, max(np.median(available), 10) * rng.uniform(0.6, 1)),
        "natural": available,
        "tail": np.geomspace(largest, SMALLEST_CLASS, count)[rank],
        "giants": np.where(rank < rng.integers(1, 4), available, dwarfs),
    }
    sizes = np.minimum(available, wanted[profile])
    return (sizes * min(1, MOST_IMAGES / sizes.sum())).clip(SMALLEST_CLASS).astype(int)


def draw(pool: str, x: np.ndarray, truth: np.ndarray, profile: str, seed: int) -> Drawn:
    """8 to 50 classes. A quarter to three quarters are known, with 1 to 10 labels each, on half of a class at most."""
    rng = np.random.default_rng([zlib.crc32(pool.encode()), PROFILES.index(profile), seed])
    available = np.bincount(truth)
    candidates = np.flatnonzero(available >= SMALLEST_CLASS)
    classes = rng.permutation(candidates)[: rng.integers(min(8, len(candidates)), min(50, len(candidates)) + 1)]
    n_known = round(len(classes) * rng.uniform(0.25, 0.75))
    n_labels = rng.choice([1, 2, 3, 5, 7, 10])

    rows, y = [], []
    for number, size in enumerate(class_sizes(available[classes], profile, rng)):
        rows += rng.choice(np.flatnonzero(truth == classes[number]), size, replace=False).tolist()
        shown = min(n_labels, size // 2) if number < n_known else 0
        y += [number] * shown + [-1] * (size - shown)
    order = rng.permutation(len(rows))
    return Drawn(pool, profile, seed, x[rows][order].astype(np.float32), np.array(y)[order], truth[rows][order])


def collections(files: Iterable[Path], seeds: Iterable[int]) -> Iterator[Drawn]:
    """One for each pool, profile and seed."""
    for file in files:
        arrays = dict(np.load(file))
        for profile, seed in product(PROFILES, seeds):
            yield draw(file.stem, arrays["X"], arrays["truth"], profile, seed)


def is_right(drawn: Drawn, found: np.ndarray) -> np.ndarray:
    """For each unlabelled image, under the best matching. In found [N], -1 is an outlier, a cluster of its own."""
    alone = found.max() + 1 + np.arange(len(found))
    clusters = pd.factorize(np.where(found < 0, alone, found)[drawn.y < 0])[0]
    classes = pd.factorize(drawn.truth[drawn.y < 0])[0]
    table = np.zeros((clusters.max() + 1, classes.max() + 1))
    np.add.at(table, (clusters, classes), 1)
    matches = np.zeros(table.shape, bool)
    matches[linear_sum_assignment(table, maximize=True)] = True
    return matches[clusters, classes]


def scores(drawn: Drawn, found: np.ndarray) -> dict[str, float]:
    """All, the mean by class, and the error in K, in percent."""
    right, classes = is_right(drawn, found), pd.factorize(drawn.truth[drawn.y < 0])[0]
    n_found, n_classes = len(set(found) - {-1}), len(set(drawn.truth))
    return {
        "all": 100 * right.mean(),
        "by class": 100 * np.mean(np.bincount(classes, right) / np.bincount(classes)),
        "error in K": 100 * abs(n_found - n_classes) / n_classes,
    }
