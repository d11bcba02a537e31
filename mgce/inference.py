"""Inference: from the first expert's clusters to the categories, and to their number.

With L known classes, a category below L is that class, one from L up is new, and -1 is an outlier.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax
from sklearn.metrics import pairwise_distances_argmin

from mgce.cluster.communities import by_size
from mgce.cluster.merge import merge_smallest
from mgce.cluster.neighbours import nearest
from mgce.config import Config
from mgce.experts import Clustering, Neighbourhoods, semi_infomap_each

# A cluster is a known class if that class's labelled images are this share of the cluster, or if the cluster
# holds this share of them. The second rule serves those who label 5 images of 500.
SHARE_OF_CLUSTER, SHARE_OF_CLASS = 0.15, 1 / 3
VOTE_TEMPERATURE = 0.05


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


def name_clusters(clusters: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A cluster becomes the class whose labelled images it holds, or is new when it holds next to none."""
    class_sizes, sizes = np.bincount(y[y >= 0]), np.bincount(clusters[clusters >= 0])
    counted = (y >= 0) & (clusters >= 0)
    pairs, counts = np.unique(np.stack([clusters[counted], y[counted]]), axis=1, return_counts=True)
    category = np.full(len(sizes) + 1, -1)  # the last one, which -1 looks up, stays -1
    for (cluster, known), count in sorted(zip(pairs.T, counts, strict=True), key=lambda pair: pair[1]):
        if count >= min(SHARE_OF_CLUSTER * sizes[cluster], SHARE_OF_CLASS * class_sizes[known]):
            category[cluster] = known  # the class with the most images comes last, and stays
    new = np.flatnonzero(category[:-1] < 0)
    category[new] = len(class_sizes) + np.arange(len(new))
    return category[clusters]


def support(cosine: np.ndarray, theirs: np.ndarray, category: np.ndarray | int) -> np.ndarray:
    """Confidence: the share of the neighbours' vote, the nearest weighing most, that `category` gets.

    cosine and theirs, the neighbours' categories: [..., neighbours]; category [..., 1] -> [...]
    """
    if not cosine.shape[-1]:
        return np.zeros(cosine.shape[:-1])
    return (softmax(cosine / VOTE_TEMPERATURE, axis=-1) * ((theirs == category) & (theirs >= 0))).sum(-1)
