"""No one k suits a class of 300 images and one of 6. So a small k cuts both into pieces, which join here.

A logistic model gives the chance that two categories are one class. Polishing then moves single images, and a
given K may split categories. They are numbered as in inference.py: known, then new, and -1 for an outlier.
"""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array
from sklearn.utils.extmath import randomized_svd

from mgce.cluster.communities import by_size
from mgce.cluster.kmeans import means
from mgce.cluster.neighbours import nearest_among, normalise
from mgce.plus.space import LINKS, Space
from mgce.plus.weights import JOIN, Signs, chance

CANDIDATES = 3  # the nearest others that a category may join
LEAST_CHANCE = 0.45  # at which a pair joins
NEARLY_BEST = 0.85  # of the best pair's score: such pairs join in the same round
ROUNDS = 3


class Pairs:
    """The categories [V] as they stand, and M pairs that might join: `gone` would go into `kept`.

    A known class is always the one that is kept, so two of them never join. Otherwise it is the larger.
    """

    def __init__(self, space: Space, categories: np.ndarray, n_known: int) -> None:
        self.space, self.categories, self.n_known = space, categories, n_known
        self.sizes = np.bincount(categories[categories >= 0])
        self.centres = normalise(means(space.vectors, categories, len(self.sizes)))
        near = nearest_among(self.centres, self.centres, CANDIDATES + 1).ids
        own = np.indices(near.shape)[0]
        first, second = np.minimum(own, near), np.maximum(own, near)  # the known come first, then the largest
        allowed = (first < second) & (second >= n_known)
        self.kept, self.gone = np.unique([first[allowed], second[allowed]], axis=1)
        self.cosine = (self.centres[self.kept] * self.centres[self.gone]).sum(1)


def signs(pairs: Pairs) -> Signs:
    """What speaks for and against each pair, [M] each. The known classes show what a class is like here."""
    space, sizes, kept, gone = pairs.space, pairs.sizes, pairs.kept, pairs.gone
    small, large = np.where(sizes[kept] < sizes[gone], [kept, gone], [gone, kept])
    known = np.arange(pairs.n_known if pairs.n_known > 1 else len(sizes))  # without two of them, all must stand in

    # Tightness is the mean cosine of two members. Among n unit vectors that is (n |mean|² - 1) / (n - 1).
    mean = means(space.unsmoothed, pairs.categories, len(sizes))
    tightness = (sizes * np.square(mean).sum(1) - 1) / (sizes - 1).clip(1)
    links = _links(pairs.categories, space.unsmoothed_table.ids[:, :LINKS])
    to_known = pairs.centres @ pairs.centres[known].T  # [K, known]
    to_known[known, known] = 0
    rivals = np.maximum(to_known[kept], to_known[gone]) * (known != kept[:, None]) * (known != gone[:, None])
    return {
        "cosine of the centres": pairs.cosine,
        "links into the smaller": np.sqrt(links[large, small] / sizes[small]),
        "links within the smaller": links.diagonal()[small] / sizes[small],
        "links within the larger": links.diagonal()[large] / sizes[large],
        "one is known": kept < pairs.n_known,
        "cosine to another known class": rivals.max(1),
        "size above the known classes'": (np.log(sizes[kept] + sizes[gone]) - np.log(sizes[known]).mean()).clip(0),
        "tightness of the known classes": tightness[known].mean(),
        "cosine among the known classes": np.quantile(to_known[known].max(1), 0.75, method="higher"),
    }


def one_class(pairs: Pairs) -> np.ndarray:
    """[M] the chance that the two categories of each pair are one class."""
    return chance(JOIN, signs(pairs))


def _links(categories: np.ndarray, ids: np.ndarray) -> csr_array:
    """[K, K] how many images of one category link to another. Each image [V] has one link, shared among ids [V, n]."""
    sources, targets = np.broadcast_arrays(categories[:, None], categories[ids])
    assigned = (sources >= 0) & (targets >= 0)
    shares, count = np.full(assigned.sum(), 1 / ids.shape[1]), categories.max() + 1
    return csr_array((shares, (sources[assigned], targets[assigned])), (count, count))


def join(
    space: Space, y: np.ndarray, categories: np.ndarray, score: Callable[[Pairs], np.ndarray], count: int | None = None
) -> np.ndarray:
    """Round by round the best pairs join, until `count` categories are left or, without it, none is likely enough."""
    n_known = y.max() + 1
    categories = renumber(categories, y)
    while (surplus := categories.max() + 1 - max(count or 1, n_known)) > 0:
        pairs = Pairs(space, categories, n_known)
        scores = score(pairs)
        least = max(NEARLY_BEST * scores.max(), 0 if count else LEAST_CHANCE)
        if scores.max() < least:
            break
        best_first = np.argsort(-scores, kind="stable")[: (scores >= least).sum()]
        into = _one_round(pairs.kept[best_first], pairs.gone[best_first], pairs.sizes, surplus)
        categories = renumber(np.where(categories >= 0, into[categories], -1), y)
    return categories


def _one_round(kept: np.ndarray, gone: np.ndarray, sizes: np.ndarray, most: int) -> np.ndarray:
    """[K] where each category goes. One that takes others stays, and takes no more once it has grown by a quarter."""
    into, taken = np.arange(len(sizes)), np.zeros(len(sizes))
    for stays, goes in zip(kept, gone, strict=True):
        are_free = into[stays] == stays and into[goes] == goes and not taken[goes]
        if most and are_free and taken[stays] < sizes[stays] / 4:
            into[goes] = stays
            taken[stays] += sizes[goes]
            most -= 1
    return into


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
