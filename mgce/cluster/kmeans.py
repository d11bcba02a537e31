"""k-means that keeps labelled vectors with their class, and GCD's search for K (Vaze et al., 2022)."""

from functools import cache

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.sparse import csr_array
from sklearn.cluster import KMeans
from sklearn.metrics import pairwise_distances_argmin_min

from mgce.metrics import clustering_accuracy

LARGEST_COUNT = 1000  # of the search


def means(x: np.ndarray, groups: np.ndarray, n_groups: int) -> np.ndarray:
    """x [N, D], groups [N] where -1 is in none -> [n_groups, D]. An empty group's mean is 0."""
    rows = np.flatnonzero(groups >= 0)
    members = csr_array((np.ones(len(rows), x.dtype), (groups[rows], rows)), (n_groups, len(x)))
    return members @ x / np.maximum(members.sum(1), 1)[:, None]


def lloyd(x: np.ndarray, y: np.ndarray, centres: np.ndarray, rounds: int) -> tuple[np.ndarray, float]:
    """Semi-supervised k-means from `centres` [K, D], whose first rows are y's classes -> clusters [N], inertia"""
    clusters, free = y, x[y < 0]
    for _ in range(rounds):
        nearest = y.copy()
        nearest[y < 0] = pairwise_distances_argmin_min(free, centres)[0]
        if (nearest == clusters).all():
            break
        clusters = nearest
        used = np.bincount(clusters, minlength=len(centres)) > 0
        centres = np.where(used[:, None], means(x, clusters, len(centres)), centres)
    return clusters, float(np.square(x - centres[clusters]).sum())


def semi_supervised_kmeans(x: np.ndarray, y: np.ndarray, n_clusters: int, seed: int, starts: int = 10) -> np.ndarray:
    """Known classes start at their labelled means, and new ones by k-means++ among the unlabelled -> [N]"""
    rng = np.random.default_rng(seed)
    known = means(x, y, y.max() + 1)
    free = x[y < 0]

    def start() -> np.ndarray:
        centres = list(known) or [free[rng.integers(len(free))]]
        distance = pairwise_distances_argmin_min(free, np.array(centres))[1] ** 2
        while len(centres) < n_clusters:
            weights = distance.astype(float) + 1e-12
            centres.append(free[rng.choice(len(free), p=weights / weights.sum())])
            distance = np.minimum(distance, np.square(free - centres[-1]).sum(1))
        return np.array(centres)

    return min((lloyd(x, y, start(), 100) for _ in range(starts)), key=lambda result: result[1])[0]


def search_count(x: np.ndarray, y: np.ndarray, seed: int) -> int:
    """The K at which plain k-means on all vectors best matches the labelled ones, by Brent's method."""
    labelled, smallest = y >= 0, max(int(y.max()) + 1, 1)

    @cache
    def error(count: int) -> float:
        clusters = KMeans(count, n_init=1, random_state=seed).fit_predict(x)
        return -clustering_accuracy(y[labelled], clusters[labelled]).all

    bounds = smallest, max(min(LARGEST_COUNT, len(x) // 2), smallest + 1)
    return round(minimize_scalar(lambda count: error(round(count)), bounds=bounds, options={"xatol": 1}).x)
