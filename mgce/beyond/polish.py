"""Two ways to mend categories: move images between them, and split them.

Categories are numbered as in cluster/naming.py: the L known classes, then the new ones; -1 is an outlier.
"""

import numpy as np
from sklearn.utils.extmath import randomized_svd

from mgce.beyond.space import Space
from mgce.cluster.communities import by_size
from mgce.cluster.kmeans import means
from mgce.cluster.neighbours import nearest_among, normalise

ROUNDS = 3


def polish(space: Space, y: np.ndarray, categories: np.ndarray) -> np.ndarray:
    """Semi-supervised k-means by cosine: an unlabelled image goes to the nearest centre, and a labelled one stays.

    An image that had no category [N] gets one, unless it is isolated.
    """
    free = (y < 0) & ~space.outliers
    categories = renumber(np.where(space.outliers, -1, categories), y)
    if categories.max() < 0:
        return categories
    x = space.vectors[free]
    for _ in range(ROUNDS):
        centres = normalise(means(space.vectors, categories, categories.max() + 1))
        categories[free] = nearest_among(x, centres, 1).ids[:, 0]
        categories = renumber(categories, y)
    return categories


def split_to(space: Space, y: np.ndarray, categories: np.ndarray, count: int) -> np.ndarray:
    """Until there are `count`, the category with the most unlabelled images gives some of them up.

    The cut runs across its widest direction, and the side that has its labelled images stays.
    """
    categories = renumber(categories, y) if categories.max() >= 0 else np.zeros_like(y)
    for number in range(categories.max() + 1, count):
        can_leave = (y < 0) & (categories >= 0)
        spare = np.bincount(categories[can_leave], minlength=number) - (np.arange(number) > y.max())  # none may empty
        if spare.max() < 1:
            break
        rows = np.flatnonzero(categories == spare.argmax())
        x = space.vectors[rows] - space.vectors[rows].mean(0)
        _, _, (widest,) = randomized_svd(x, 1, random_state=0)
        position = x @ widest
        if position[y[rows] >= 0].sum() > 0:
            position = -position
        n_leaving = np.clip(can_leave[rows[position > 0]].sum(), 1, spare.max())
        farthest_first = rows[np.argsort(-position, kind="stable")]
        categories[farthest_first[can_leave[farthest_first]][:n_leaving]] = number
    return renumber(categories, y)


def renumber(categories: np.ndarray, y: np.ndarray) -> np.ndarray:
    """New categories by falling size, with no gap."""
    n_known = y.max() + 1
    is_new = categories >= n_known
    return np.where(is_new, n_known + by_size(np.where(is_new, categories, -1)), categories)
