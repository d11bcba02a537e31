"""From the first expert's clusters to the result: categories, their number, and each image's confidence."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from mgce.beyond.polish import polish
from mgce.cluster.communities import by_size, infomap
from mgce.cluster.graph import knn_graph
from mgce.cluster.merge import merge_smallest
from mgce.cluster.naming import name_clusters
from mgce.cluster.neighbours import nearest
from mgce.config import Config
from mgce.experts import Clustering, edge_rule

VOTE_TEMPERATURE = 0.05


class Partition(NamedTuple):
    clusters: np.ndarray  # [N] as the paper's inference leaves them
    categories: np.ndarray  # [N] the clusters named. A labelled image keeps its class
    n_categories: int  # the estimate of K


def infer(clustering: Clustering, y: np.ndarray, config: Config) -> Partition:
    """K unknown: small clusters are outliers. K known: they merge until K are left."""
    x, table, modules = clustering.space.vectors, clustering.space.table, clustering.modules
    rows, labelled = np.arange(len(y)), y >= 0
    if config.inference == "unlabelled":
        rows, k = rows[~labelled], table.ids.shape[1] + 1
        # Labelled images take no part in this clustering. Each follows its nearest unlabelled one, to name it.
        follow = np.cumsum(~labelled) - 1
        follow[labelled] = _nearest_of(x[labelled], x[rows])
        table = nearest(x[rows], k, config.device, config.search)
        modules = infomap(knn_graph(table, k, y[rows], edge_rule(config)), config.seed)
    else:
        follow = rows

    def finish(modules: np.ndarray) -> np.ndarray:
        if config.n_categories is None:
            return by_size(modules, config.min_size)[follow]
        return merge_smallest(modules, config.n_categories, x[rows], table)[follow]

    clusters = to_name = finish(modules)
    if config.polish:
        categories = polish(clustering.space, y, by_size(modules, config.min_size)[follow], config.n_categories)
        return Partition(clusters, categories, int(categories.max()) + 1)
    if config.n_categories is not None:  # K counts categories, so clusters of one name join before any merges
        to_name = finish(name_clusters(modules[follow], y)[rows])
    categories = name_clusters(to_name, y)
    return Partition(clusters, np.where(labelled, y, categories), len(np.unique(categories[categories >= 0])))


def support(cosine: np.ndarray, theirs: np.ndarray, category: np.ndarray | int) -> np.ndarray:
    """Confidence: the share of the neighbours' vote, the nearest weighing most, that `category` gets.

    cosine and theirs, the neighbours' categories: [..., neighbours]; category [..., 1] -> [...]
    """
    if not cosine.shape[-1]:
        return np.zeros(cosine.shape[:-1])
    return (softmax(cosine / VOTE_TEMPERATURE, axis=-1) * ((theirs == category) & (theirs >= 0))).sum(-1)


def _nearest_of(queries: np.ndarray, x: np.ndarray) -> np.ndarray:
    return np.concatenate([(block @ x.T).argmax(1) for block in np.array_split(queries, len(queries) // 256 + 1)])
