"""The choice of k. The best k is about half of a class's images, so this file estimates that number.

It is read from ranks, not searched for among clusterings, so other labels of the same classes give nearly the same k.
"""

import numpy as np

from mgce.beyond.polish import polish
from mgce.beyond.space import Space, fit_metric
from mgce.cluster.choose_k import LARGEST_K, UNGUIDED_K, largest_k
from mgce.cluster.communities import by_size
from mgce.config import Config
from mgce.experts import semi_infomap_each

SIZE_OVER_K = 1.5  # a typical piece under this many k is a whole class, so k is too large
SMALLEST_K = 6
ALWAYS_ALLOWED = 24  # above this k, the limit of Algorithm 1's guard holds here too
FOLDS = 4
MOST_CLASSES, MOST_LABELS = 240, 8  # that the ranks are taken from, and of each class


def affordable_k(n_images: int) -> int:
    """Infomap's time follows the edges, so it gets about a million. Classes that need more are left to joining."""
    return int(np.clip(1_000_000 // n_images, 60, LARGEST_K))


def classmate_ranks(x: np.ndarray, y: np.ndarray, config: Config) -> np.ndarray:
    """For pairs of labelled classmates: the second one's place among all neighbours of the first. x [N, D]

    Whitening favours the classes that it was learnt from. So each class is measured with its labels hidden from
    it, as a new class's are.
    """
    ranks = []
    classes = np.flatnonzero(np.bincount(y[y >= 0]) > 1)[:MOST_CLASSES]
    for fold in range(min(FOLDS, len(classes))):
        hidden = classes[fold::FOLDS]
        whitened = fit_metric(x, np.where(np.isin(y, hidden), -1, y), config).whiten(x)
        for known in hidden:
            rows = np.flatnonzero(y == known)[:MOST_LABELS]
            for row, cosine in zip(rows, whitened[rows] @ whitened.T, strict=True):
                ranks += [np.sum(cosine >= cosine[classmate]) for classmate in rows if classmate != row]
    return np.array(ranks)


def k_from_labels(x: np.ndarray, y: np.ndarray, config: Config) -> int:
    """Half of a class. In a class of S images, the ranks lie evenly between 1 and S, so a third are below S / 3.

    The other two thirds are not used, since weak features put some classmates far away.
    """
    guard = max(largest_k(len(y), max(y.max() + 1, 1)), ALWAYS_ALLOWED)
    limit = min(guard, affordable_k(len(y)), max(len(y) // 3, 2))
    ranks = classmate_ranks(x, y, config)
    if not len(ranks):  # each class has one label, or there is none
        return limit if y.max() >= 0 else min(limit, UNGUIDED_K)
    class_size = 3 * np.quantile(ranks, 1 / 3)
    return min(max(round(class_size / 2), SMALLEST_K), limit)


def lower_k(space: Space, y: np.ndarray, k: int, config: Config) -> int:
    """Weak features make a class look larger than it is. So k falls until it fits the categories that it finds."""
    while k > SMALLEST_K:
        (modules,) = semi_infomap_each([space], [k], y, config)
        size = typical_size(polish(space, y, by_size(modules, config.min_size)))
        if size >= SIZE_OVER_K * k:
            break
        k = max(min(int(size / SIZE_OVER_K), int(0.9 * k)), SMALLEST_K)
    return k


def typical_size(categories: np.ndarray) -> float:
    """The median, over the images, of the size of their category."""
    assigned = categories[categories >= 0]
    return float(np.median(np.bincount(assigned)[assigned])) if len(assigned) else 0
