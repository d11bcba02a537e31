"""Where the known classes come out at one size, that size tells the number of categories, and helps to part them."""

import numpy as np
from scipy.sparse import csr_array

from mgce.cluster.kmeans import means
from mgce.cluster.neighbours import nearest_among, normalise
from mgce.plus.join import Pairs, join, one_class, renumber
from mgce.plus.space import LINKS, Space
from mgce.plus.weights import Signs

EVEN = 0.2  # the deviation of log sizes that speaks neither for one size nor against it
APART = 0.2  # a small category is left alone if the chance that it belongs to another is below this
TEMPERATURE = 0.04
ROUNDS, SINKHORN_STEPS = 8, 20  # of soft k-means, and in each round
CHOICES = 12  # the nearest centres that an image may go to
STRONGEST_PULL = 0.2  # of cosine, so that a category that lies well apart keeps its own size


def signs(space: Space, y: np.ndarray, joined: np.ndarray, balanced: np.ndarray) -> Signs:
    """What speaks for and against the balanced categories [V], beside the joined ones [V]."""
    sizes, n_known = np.bincount(joined[joined >= 0]), y.max() + 1
    known = np.log(sizes[:n_known] if n_known else sizes)
    deviation = np.abs(np.log(sizes) - np.median(known))
    assigned = balanced[balanced >= 0]
    evened = np.log(np.bincount(assigned))[assigned]  # for each image, the size of its category

    def modularity(categories: np.ndarray) -> float:
        """The share of the links that stay within a category, less the share that would by chance."""
        within = categories[space.unsmoothed_table.ids[:, : LINKS // 2]] == categories[:, None]
        return within.mean() - np.square(np.bincount(categories[categories >= 0]) / sizes.sum()).sum()

    return {
        "known classes": np.log(len(known)),
        "evidence that they have one size": (EVEN - np.median(deviation[: len(known)])) * np.sqrt(len(known)),
        "spread of all sizes": np.average(deviation, weights=sizes),
        "spread that one size leaves": np.abs(evened - np.median(evened)).mean(),
        "modularity that it loses": modularity(joined) - modularity(balanced),
    }


def balance(space: Space, y: np.ndarray, pieces: np.ndarray, joined: np.ndarray, count: int | None) -> np.ndarray:
    """The pieces [V] in categories of about one size: `count` of them, or of the known classes' size in joined [V].

    An outlier stays one, and a new category of under half that size stays as it is, if it lies well apart.
    """
    sizes, n_known = np.bincount(joined[joined >= 0]), y.max() + 1
    usual_size = sizes.sum() / count if count else np.median(sizes[:n_known])
    neighbours = Pairs(space, joined, n_known)
    is_likely = one_class(neighbours) > APART
    small = np.flatnonzero(sizes < usual_size / 2)
    apart = np.setdiff1d(small[small >= n_known], [neighbours.kept[is_likely], neighbours.gone[is_likely]])
    free = (joined >= 0) & ~np.isin(joined, apart)
    count = count - len(apart) if count else round(free.sum() / usual_size)

    def cheapness(pairs: Pairs) -> np.ndarray:
        """By Ward's rule. A pair that would be larger than usual costs that much more."""
        first, second = pairs.sizes[pairs.kept], pairs.sizes[pairs.gone]
        ward = (1 - pairs.cosine).clip(1e-6) * first * second / (first + second)
        return 1 / (ward * ((first + second) / usual_size).clip(1))

    categories = join(space, y, np.where(free, pieces, -1), cheapness, max(count, 1))
    if (y[free] < 0).any():
        categories[free] = soft_kmeans(space.vectors[free], y[free], categories[free])
    return renumber(np.where(free | (joined < 0), categories, categories.max() + 1 + joined), y)


def soft_kmeans(x: np.ndarray, y: np.ndarray, categories: np.ndarray) -> np.ndarray:
    """Each unlabelled image shares itself among its nearest centres, in a way that tends to fill them equally."""
    count = categories.max() + 1
    unlabelled = x[y < 0]
    n_labelled = np.bincount(y[y >= 0], minlength=count)
    labelled_sums = means(x, y, count) * n_labelled[:, None]
    room = (len(x) / count - n_labelled).clip(1)  # [count] how many unlabelled images each category should get
    centres = normalise(means(x, categories, count))

    for _ in range(ROUNDS):
        ids, cosine = nearest_among(unlabelled, centres, CHOICES)
        weights = np.exp((cosine - 1) / TEMPERATURE, dtype=float)
        row_starts = np.arange(0, ids.size + 1, ids.shape[1])
        kernel = csr_array((weights.ravel(), ids.ravel(), row_starts), (len(ids), count))
        pull = sinkhorn(kernel, room)
        shares = csr_array(kernel * pull / (kernel @ pull)[:, None], dtype=np.float32)  # each row sums to 1
        centres = normalise(labelled_sums + shares.T @ unlabelled)

    best = (cosine + TEMPERATURE * np.log(pull)[ids]).argmax(1)
    moved = y.copy()
    moved[y < 0] = ids[np.arange(len(ids)), best]
    return renumber(moved, y)


def sinkhorn(kernel: csr_array, room: np.ndarray) -> np.ndarray:
    """A factor for each column of kernel [N, K], with which the columns sum to `room` [K] once each row sums to 1."""
    most = np.exp(STRONGEST_PULL / TEMPERATURE)
    pull = np.ones(len(room))
    for _ in range(SINKHORN_STEPS):
        row_sums = kernel @ pull
        column_sums = kernel.T @ (1 / row_sums)
        pull = (room / column_sums.clip(1e-30)).clip(1 / most, most)
    return pull
