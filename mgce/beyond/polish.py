"""After Infomap: let the labels shape the result, and use K when it is given.

Categories are numbered as in cluster/naming.py: the L known classes, then the new ones; -1 is an outlier.
"""

import numpy as np
from sklearn.metrics import pairwise_distances_argmin
from sklearn.utils.extmath import randomized_svd

from mgce.beyond.space import Space
from mgce.cluster.communities import by_size
from mgce.cluster.kmeans import means
from mgce.cluster.naming import name_clusters
from mgce.cluster.neighbours import normalise

ROUNDS = 10


def polish(space: Space, y: np.ndarray, clusters: np.ndarray, count: int | None = None) -> np.ndarray:
    """One centre per known class and per new cluster, then k-means. clusters [N] -> categories [N]"""
    categories = np.full(len(y), -1)
    kept = ~space.outliers
    start = np.where(y >= 0, y, name_clusters(clusters, y))[kept]
    if start.max() < 0:  # there is no label and no cluster
        if count is None:
            return categories
        start[:] = 0
    x, y = space.vectors[kept], y[kept]
    found = settle(x, y, start)
    if count is not None:  # twice, since k-means can empty a category
        found = settle(x, y, to_count(x, y, found, count))
        found = to_count(x, y, found, count)
    categories[kept] = found
    return categories


def settle(x: np.ndarray, y: np.ndarray, categories: np.ndarray) -> np.ndarray:
    """Semi-supervised k-means by cosine: an unlabelled image goes to the nearest centre, a labelled one stays."""
    categories = renumber(categories, y)
    unlabelled = x[y < 0]
    if not len(unlabelled):
        return categories
    for _ in range(ROUNDS):
        centres = normalise(means(x, categories, categories.max() + 1))
        moved = y.copy()
        moved[y < 0] = pairwise_distances_argmin(unlabelled, centres)
        if (moved == categories).all():
            break
        categories = renumber(moved, y)
    return categories


def to_count(x: np.ndarray, y: np.ndarray, categories: np.ndarray, count: int) -> np.ndarray:
    """Too many: the smallest new categories go to the others. Too few: the loosest category splits, again and again."""
    categories = renumber(categories, y)
    surplus = categories >= count
    if surplus.any():
        categories[surplus] = -1
        categories[surplus] = pairwise_distances_argmin(x[surplus], normalise(means(x, categories, count)))

    cuts: dict[int, tuple[float, np.ndarray]] = {}  # each category's best cut: its gain, and the rows that leave
    for number in range(categories.max() + 1, count):
        for category in set(range(categories.max() + 1)) - cuts.keys():
            rows = np.flatnonzero(categories == category)
            gain, leaving = bisect(x[rows], y[rows] >= 0)
            cuts[category] = gain, rows[leaving]
        loosest = max(sorted(cuts), key=lambda category: cuts[category][0])
        _, leaving = cuts.pop(loosest)
        categories[leaving] = number
    return renumber(categories, y)


def bisect(x: np.ndarray, labelled: np.ndarray) -> tuple[float, np.ndarray]:
    """Cut across the widest direction -> the fall in squared error, and [n] who leaves.

    No labelled image leaves. If no cut is possible, the fall is -1.
    """
    x = x - x.mean(0)
    leaving = np.zeros(len(x), bool)
    if x.any():
        _, _, (widest,) = randomized_svd(x, 1, random_state=0)
        side = x @ widest > 0
        has_more_labels = labelled[side].sum() > labelled[~side].sum()
        leaving = (~side if has_more_labels else side) & ~labelled
    if not leaving.any() and labelled.any():
        leaving = ~labelled
    if leaving.all() or not leaving.any():
        return -1, np.zeros_like(leaving)
    gap = x[leaving].mean(0) - x[~leaving].mean(0)
    weight = leaving.sum() * (~leaving).mean()  # n₁ n₂ / n, as in Ward's criterion
    return float(weight * np.square(gap).sum()), leaving


def renumber(categories: np.ndarray, y: np.ndarray) -> np.ndarray:
    """New categories by falling size, with no gap."""
    n_known = y.max() + 1
    is_new = categories >= n_known
    return np.where(is_new, n_known + by_size(np.where(is_new, categories, -1)), categories)
