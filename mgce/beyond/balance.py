"""Where the known classes come out at one size, that size tells the number of categories, and helps to part them."""

import numpy as np
from scipy.sparse import csr_array

from mgce.beyond.polish import bisect, renumber
from mgce.cluster.kmeans import means
from mgce.cluster.neighbours import nearest_among, normalise

TOO_LARGE = 1.5  # times the usual size
LEAST_COSINE = 0.2  # between two centres that merge
TEMPERATURE = 0.04
ROUNDS, SINKHORN_STEPS = 8, 20  # of soft k-means, and in each round
CHOICES = 12  # the nearest centres that an image may go to
STRONGEST_PULL = 0.2  # of cosine, so that a category that lies well apart keeps its own size


def balance(x: np.ndarray, y: np.ndarray, categories: np.ndarray, count: int) -> np.ndarray:
    """About `count` categories of about one size. x [N, D], categories [N], where an outlier stays one -> [N]"""
    assigned = categories >= 0
    x, y = x[assigned], y[assigned]
    result = categories.copy()
    if (y < 0).any():
        pieces = split_largest(x, y, categories[assigned], count)
        result[assigned] = soft_kmeans(x, y, merge_cheapest(x, y, pieces, count))
    return result


def split_largest(x: np.ndarray, y: np.ndarray, categories: np.ndarray, count: int) -> np.ndarray:
    """Halve the largest category: once for each that is too large, or until there are `count`."""
    categories = categories.copy()
    sizes = np.bincount(categories)
    n_too_large = (sizes > TOO_LARGE * (len(x) / count)).sum()
    for _ in range(max(n_too_large, count - len(sizes))):
        rows = np.flatnonzero(categories == np.bincount(categories).argmax())
        _, leaving = bisect(x[rows], y[rows] >= 0)
        categories[rows[leaving]] = categories.max() + 1
    return categories


def merge_cheapest(x: np.ndarray, y: np.ndarray, categories: np.ndarray, count: int) -> np.ndarray:
    """Merge by Ward's rule until `count` are left. A pair that would be larger than usual costs that much more."""
    categories = categories.copy()
    usual_size = len(x) / count
    n_known = y.max() + 1
    sizes = np.bincount(categories).astype(np.float32)
    sums = means(x, categories, len(sizes)) * sizes[:, None]
    centres = normalise(sums)

    def costs_of(rows: slice) -> np.ndarray:
        cosine = centres[rows] @ centres.T
        together = sizes[rows, None] + sizes
        ward = (1 - cosine) * sizes[rows, None] * sizes / together.clip(1)
        return np.where(cosine > LEAST_COSINE, ward * (together / usual_size).clip(1), np.inf)

    costs = costs_of(slice(None))
    for _ in range(len(sizes) - count):
        costs[:n_known, :n_known] = np.inf  # two known classes never merge
        np.fill_diagonal(costs, np.inf)
        kept, gone = sorted(np.unravel_index(costs.argmin(), costs.shape))  # a known class has the lower number
        if costs[kept, gone] == np.inf:
            break
        categories[categories == gone] = kept
        sizes[kept] += sizes[gone]
        sums[kept] += sums[gone]
        centres[kept] = normalise(sums[kept])
        centres[gone] = 0
        costs[kept] = costs[:, kept] = costs_of(slice(kept, kept + 1))[0]
        costs[gone] = costs[:, gone] = np.inf
    return renumber(categories, y)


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
