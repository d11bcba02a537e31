"""After Infomap: let the labels shape the result, and use K when it is given.

Categories are numbered as in cluster/naming.py: the L known classes, then the new ones; -1 is an outlier.
"""

from functools import cache

import numpy as np
from sklearn.metrics import pairwise_distances_argmin
from sklearn.utils.extmath import randomized_svd

from mgce.beyond.space import Space, normalise
from mgce.cluster.communities import by_size
from mgce.cluster.kmeans import means
from mgce.cluster.naming import name_clusters

ROUNDS = 10


def polish(space: Space, y: np.ndarray, clusters: np.ndarray, count: int | None = None) -> np.ndarray:
    """One centre per known class and per new cluster, then k-means. clusters [N] -> categories [N]"""
    kept, categories = ~space.outliers, np.full(len(y), -1)
    x, y, start = space.vectors[kept], y[kept], np.where(y >= 0, y, name_clusters(clusters, y))[kept]
    if count is None and start.max() < 0:
        return categories
    found = settle(x, y, start if start.max() >= 0 else start + 1)
    if count is not None:  # twice, since k-means can empty a category
        found = to_count(x, y, settle(x, y, to_count(x, y, found, count)), count)
    categories[kept] = found
    return categories


def settle(x: np.ndarray, y: np.ndarray, categories: np.ndarray) -> np.ndarray:
    """Semi-supervised k-means by cosine: an unlabelled image goes to the nearest centre, a labelled one stays."""
    free, categories = x[y < 0], renumber(categories, y)
    for _ in range(ROUNDS if len(free) else 0):
        moved = y.copy()
        moved[y < 0] = pairwise_distances_argmin(free, normalise(means(x, categories, categories.max() + 1)))
        if (moved == categories).all():
            break
        categories = renumber(moved, y)
    return categories


def to_count(x: np.ndarray, y: np.ndarray, categories: np.ndarray, count: int) -> np.ndarray:
    """Too many: the smallest new categories go to the others. Too few: the loosest category splits, again and again."""
    categories = renumber(categories, y)
    if (surplus := categories >= count).any():
        categories[surplus] = -1
        categories[surplus] = pairwise_distances_argmin(x[surplus], normalise(means(x, categories, count)))

    @cache
    def offer(category: int, _size: int) -> tuple[float, np.ndarray]:  # a category changes only by shrinking
        rows = np.flatnonzero(categories == category)
        gain, leaving = bisect(x[rows], y[rows] >= 0)
        return gain, rows[leaving]

    for number in range(categories.max() + 1, count):
        offers = (offer(*pair) for pair in enumerate(np.bincount(categories).tolist()))
        categories[max(offers, key=lambda gain_and_rows: gain_and_rows[0])[1]] = number
    return renumber(categories, y)


def bisect(x: np.ndarray, labelled: np.ndarray) -> tuple[float, np.ndarray]:
    """Cut across the widest direction -> the fall in squared error, and [n] who leaves. No labelled image does."""
    x = x - x.mean(0)
    side = x @ randomized_svd(x, 1, random_state=0)[2][0] > 0 if x.any() else labelled
    leaving = (~side if labelled[side].sum() > labelled[~side].sum() else side) & ~labelled
    if not leaving.any() and labelled.any():
        leaving = ~labelled
    if leaving.all() or not leaving.any():
        return -1, np.zeros_like(leaving)
    return float(leaving.sum() * (~leaving).mean() * np.square(x[leaving].mean(0) - x[~leaving].mean(0)).sum()), leaving


def renumber(categories: np.ndarray, y: np.ndarray) -> np.ndarray:
    """New categories by falling size, with no gap."""
    n_known = y.max() + 1
    is_new = categories >= n_known
    return np.where(is_new, n_known + by_size(np.where(is_new, categories, -1)), categories)
