"""Where the known classes come out at one size, that size tells the number of categories, and helps to part them."""

import numpy as np
from scipy.sparse import csr_array

from mgce.beyond.polish import bisect, renumber
from mgce.beyond.space import normalise
from mgce.cluster.kmeans import means
from mgce.cluster.neighbours import nearest_among

TEMPERATURE = 0.04
_ROUNDS, _SCALINGS, _CHOICES = 8, 20, 12
_STRONGEST_PULL = 0.2  # of cosine, so that a category that lies well apart keeps its own size
_LEAST_COSINE = 0.2  # between two centres that merge


def balance(x: np.ndarray, y: np.ndarray, categories: np.ndarray, count: int) -> np.ndarray:
    """About `count` categories of about one size. x [N, D], categories [N], where an outlier stays one -> [N]"""
    kept, result = categories >= 0, categories.copy()
    if (y[kept] < 0).any():
        result[kept] = pull(x[kept], y[kept], recount(x[kept], y[kept], categories[kept], count))
    return result


def recount(x: np.ndarray, y: np.ndarray, categories: np.ndarray, count: int) -> np.ndarray:
    """Split what is too large, then merge by Ward's rule, at a surcharge for a pair that would be too large."""
    categories, size, n_known = categories.copy(), len(x) / count, y.max() + 1
    sizes = np.bincount(categories)
    for _ in range(max((sizes > 1.5 * size).sum(), count - len(sizes))):
        rows = np.flatnonzero(categories == np.bincount(categories).argmax())
        categories[rows[bisect(x[rows], y[rows] >= 0)[1]]] = categories.max() + 1

    sizes = np.bincount(categories).astype(np.float32)
    sums = means(x, categories, len(sizes)) * sizes[:, None]
    centres = normalise(sums)

    def cost(rows: slice) -> np.ndarray:
        cosine, total = centres[rows] @ centres.T, sizes[rows, None] + sizes
        ward = (1 - cosine) * sizes[rows, None] * sizes / total.clip(1)
        return np.where(cosine > _LEAST_COSINE, ward * (total / size).clip(1), np.inf)

    costs = cost(slice(None))
    costs[:n_known, :n_known] = np.inf
    np.fill_diagonal(costs, np.inf)
    for _ in range(len(sizes) - count):
        kept, gone = sorted(divmod(int(costs.argmin()), len(costs)))
        if costs[kept, gone] == np.inf:
            break
        categories[categories == gone] = kept
        sums[kept], sizes[kept] = sums[kept] + sums[gone], sizes[kept] + sizes[gone]
        centres[kept], centres[gone] = normalise(sums[kept]), 0
        (row,) = cost(slice(kept, kept + 1))
        row[kept] = row[: n_known if kept < n_known else 0] = np.inf
        costs[kept] = costs[:, kept] = row
        costs[gone] = costs[:, gone] = np.inf
    return renumber(categories, y)


def pull(x: np.ndarray, y: np.ndarray, categories: np.ndarray) -> np.ndarray:
    """Soft k-means, with Sinkhorn's scaling towards equal sizes. An image chooses among its few nearest centres."""
    count, free = categories.max() + 1, x[y < 0]
    n_labelled = np.bincount(y[y >= 0], minlength=count)
    fixed, wanted = means(x, y, count) * n_labelled[:, None], (len(x) / count - n_labelled).clip(1)
    centres, most = normalise(means(x, categories, count)), np.exp(_STRONGEST_PULL / TEMPERATURE)
    for _ in range(_ROUNDS):
        ids, cosine = nearest_among(free, centres, _CHOICES)
        rows = np.arange(0, ids.size + 1, ids.shape[1])
        kernel = csr_array(
            (np.exp((cosine - 1) / TEMPERATURE, dtype=float).ravel(), ids.ravel(), rows), (len(ids), count)
        )
        scale = np.ones(count)
        for _ in range(_SCALINGS):
            scale = (wanted / (kernel.T @ (1 / (kernel @ scale))).clip(1e-30)).clip(1 / most, most)
        shares = csr_array(kernel * scale / (kernel @ scale)[:, None], dtype=np.float32)  # [free, count]
        centres = normalise(fixed + shares.T @ free)
    moved = y.copy()
    moved[y < 0] = np.take_along_axis(ids, (cosine + TEMPERATURE * np.log(scale)[ids]).argmax(1)[:, None], 1)[:, 0]
    return renumber(moved, y)
