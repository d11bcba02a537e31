"""Semi-Infomap as a scikit-learn clusterer."""

import warnings
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils.validation import column_or_1d, validate_data

from mgce.cluster.choose_k import LARGEST_K, choose_k
from mgce.cluster.communities import by_size, infomap
from mgce.cluster.graph import EdgeRule, knn_graph
from mgce.cluster.merge import join_copies, merge_smallest
from mgce.cluster.neighbours import nearest, unit
from mgce.config import checked


class SemiInfomap(ClusterMixin, BaseEstimator):
    """Infomap on a k-nearest-neighbour graph whose edges the labels strengthen or cut (Eq. 6-9).

    Args:
        k: neighbours of a vector, itself included. "auto" is Algorithm 1.
        threshold: δ, the similarity that an edge must exceed.
        n_categories: if given, the smallest clusters merge until this many are left, and none is dropped.
        min_size: otherwise, the members of a smaller cluster are outliers.
        similarity, edges, k_search, labels_in_search, device, search: as in `Config`.
        random_state: Infomap's seed.
        n_jobs: processes for Algorithm 1. None or -1 is one per core.

    Attributes:
        labels_: [N] clusters, numbered by falling size; -1 is an outlier.
        n_clusters_: how many there are.
        k_: the k that was used.
        k_scores_: Algorithm 1's candidates, their scores and whether the guard allowed them, or None if k was given.
        graph_: the edges that Infomap saw.
    """

    def __init__(
        self,
        k: int | str = "auto",
        threshold: float = 0.6,
        *,
        n_categories: int | None = None,
        min_size: int = 5,
        similarity: str = "cosine",
        edges: str = "paper",
        k_search: str = "guarded",
        labels_in_search: bool = False,
        device: str = "cpu",
        search: str = "auto",
        random_state: int = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.k, self.threshold, self.n_categories, self.min_size = k, threshold, n_categories, min_size
        self.similarity, self.edges = similarity, edges
        self.k_search, self.labels_in_search = k_search, labels_in_search
        self.device, self.search, self.random_state, self.n_jobs = device, search, random_state, n_jobs

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """X [N, D]; y [N] class numbers, -1 where unlabelled."""
        settings = self.get_params()
        settings["seed"], n_jobs = settings.pop("random_state"), settings.pop("n_jobs")
        config = checked(settings | {"workers": None if n_jobs == -1 else n_jobs})
        x = unit(validate_data(self, X, dtype=[np.float32, np.float64], ensure_all_finite=False))
        classes = _class_numbers(y, len(x))
        check_count(config.n_categories, classes)
        rule = EdgeRule(config.threshold, config.similarity, config.edges)

        table = nearest(x, LARGEST_K if config.k == "auto" else config.k, config.device, config.search)
        if config.k == "auto":
            self.k_, self.k_scores_ = choose_k(
                table, classes, rule, guarded=config.k_search == "guarded", use_labels=config.labels_in_search,
                min_size=config.min_size, seed=config.seed, workers=config.workers,
            )  # fmt: skip
        else:
            self.k_, self.k_scores_ = config.k, None
        self.graph_ = knn_graph(table, self.k_, classes, rule)
        modules = join_copies(infomap(self.graph_, config.seed), x, table)

        if config.n_categories is None:
            self.labels_ = by_size(modules, config.min_size)
        else:
            self.labels_ = merge_smallest(modules, config.n_categories, x, table.first(self.k_))
        self.n_clusters_ = int(self.labels_.max()) + 1
        if advice := shortfall(self.n_clusters_, config.n_categories):
            warnings.warn(advice, stacklevel=2)
        return self

    def fit_predict(self, X: ArrayLike, y: ArrayLike | None = None) -> np.ndarray:
        return self.fit(X, y).labels_  # ClusterMixin's would drop y


def check_count(count: int | None, y: np.ndarray) -> None:
    """Refuse a K that these images cannot have."""
    n_known = len(np.unique(y[y >= 0]))
    if count is not None and count < n_known:
        raise ValueError(
            f"n_categories is {count}, below the {n_known} known classes: it counts known and new together"
        )
    if count is not None and count > len(y):
        raise ValueError(f"n_categories is {count}, but there are only {len(y)} images")


def shortfall(n_found: int, n_wanted: int | None) -> str | None:
    """What to tell the user about a result with too few clusters."""
    if n_wanted is not None and n_found < n_wanted:
        return f"{n_wanted} categories were asked for, but Infomap found only {n_found}: a smaller k finds more"
    if n_found == 0:
        return "no category was found, only outliers: lower threshold or min_size"
    if n_found == 1 and n_wanted is None:
        return "only one category was found: lower k to split it, or lower threshold if most images are outliers"
    return None


def _class_numbers(y: ArrayLike | None, n: int) -> np.ndarray:
    if y is None:
        return np.full(n, -1)
    given = np.asarray(column_or_1d(y).tolist())
    if len(given) != n:
        raise ValueError(f"X has {n} rows, but y has {len(given)}")
    if given.dtype.kind not in "iuf" or not np.isfinite(given).all() or (given % 1).any() or (given < -1).any():
        raise ValueError("y must hold class numbers from 0, and -1 where a vector is unlabelled")
    return given.astype(np.int64)
