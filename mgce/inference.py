"""Inference: from the first expert's clusters to the categories, and to their number."""

from typing import NamedTuple

import numpy as np
from sklearn.metrics import pairwise_distances_argmin

from mgce.cluster.communities import by_size
from mgce.cluster.merge import merge_smallest
from mgce.cluster.naming import name_clusters
from mgce.cluster.neighbours import nearest
from mgce.config import Config
from mgce.experts import Clustering, Neighbourhoods, semi_infomap_each


class Partition(NamedTuple):
    clusters: np.ndarray  # [N] as the paper's inference leaves them
    categories: np.ndarray  # [N] the clusters named. A labelled image keeps its class
    n_categories: int  # how many of them there are: the estimate of K


def count_categories(categories: np.ndarray) -> int:
    return len(np.unique(categories[categories >= 0]))


def find_categories(clustering: Clustering, y: np.ndarray, config: Config) -> Partition:
    """K unknown: small clusters are outliers. K known: they merge until K are left."""
    x, table, modules = clustering.space.vectors, clustering.space.table, clustering.modules
    rows = stand_in = np.arange(len(y))  # the images that are clustered, and for each image one among them
    if config.inference == "unlabelled":
        rows, stand_in = unlabelled_stand_ins(x, y)
        x, k = x[rows], table.ids.shape[1] + 1
        table = nearest(x, k, config.device, config.search)
        (modules,) = semi_infomap_each([Neighbourhoods(x, table)], [k], y[rows], config)

    def named(clusters: np.ndarray) -> np.ndarray:
        return np.where(y >= 0, y, name_clusters(clusters, y))

    if (limit := config.n_categories) is None:
        clusters = by_size(modules, config.min_size)[stand_in]
        categories = named(clusters)
        return Partition(clusters, categories, count_categories(categories))

    clusters = merge_smallest(modules, limit, x, table)[stand_in]
    # K counts categories, so for these the clusters of one name join before any merge.
    joined = name_clusters(modules[stand_in], y)[rows]
    # A known class that no cluster is named after is a category too, so fewer than K clusters may be left.
    for n_clusters in range(min(limit, count_categories(joined)), 0, -1):
        joined = merge_smallest(joined, n_clusters, x, table)
        categories = named(joined[stand_in])
        if count_categories(categories) <= limit:
            break
    return Partition(clusters, categories, count_categories(categories))


def unlabelled_stand_ins(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The paper clusters the unlabelled images alone. To name the clusters, a labelled image follows its nearest.

    x [N, D], y [N] -> the unlabelled rows [U], and each image's position among them [N]
    """
    rows, stand_in = np.flatnonzero(y < 0), np.cumsum(y < 0) - 1
    if len(rows) < len(y):
        stand_in[y >= 0] = pairwise_distances_argmin(x[y >= 0], x[rows])
    return rows, stand_in
