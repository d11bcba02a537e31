"""From the first expert's clusters to categories: known ones by name, new ones by number.

With L known classes, a category below L is that class, one from L up is new, and -1 is an outlier.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from mgce.cluster.communities import by_size, infomap
from mgce.cluster.graph import knn_graph, similarity
from mgce.cluster.merge import merge_smallest
from mgce.cluster.neighbours import nearest
from mgce.config import Config
from mgce.experts import Clustering, edge_rule

# A cluster is a known class if that class's labelled images are this share of the cluster, or if the cluster
# holds this share of them. The second rule serves those who label 5 images of 500.
SHARE_OF_CLUSTER, SHARE_OF_CLASS = 0.15, 1 / 3
VOTE_TEMPERATURE = 0.05


class Partition(NamedTuple):
    clusters: np.ndarray  # [N] as the paper's inference leaves them
    categories: np.ndarray  # [N] the clusters named. A labelled image keeps its class
    n_categories: int  # the estimate of K


def infer(clustering: Clustering, y: np.ndarray, config: Config) -> Partition:
    """K unknown: small clusters are outliers. K known: they merge until K are left."""
    _, x, table, modules = clustering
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
    if config.n_categories is not None:  # K counts categories, so clusters of one name join before any merges
        to_name = finish(name_clusters(modules[follow], y)[rows])
    categories = name_clusters(to_name, y)
    return Partition(clusters, np.where(labelled, y, categories), len(np.unique(categories[categories >= 0])))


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


def place(x: np.ndarray, vectors: np.ndarray, categories: np.ndarray, k: int, config: Config) -> tuple[int, float]:
    """The category of a new unit vector x [D] by its neighbours' vote, and its confidence.

    An outlier, if it would have no edge in the graph to an image that has a category.
    """
    cosine = vectors @ x
    near = np.argsort(-cosine, kind="stable")[: k - 1]
    cosine, theirs = cosine[near], categories[near]
    linked = np.unique(theirs[(similarity(cosine, config.similarity) > config.threshold) & (theirs >= 0)])
    votes = {int(category): float(support(cosine, theirs, category)) for category in linked}
    return max(votes.items(), key=lambda vote: vote[1], default=(-1, 0.0))


def _nearest_of(queries: np.ndarray, x: np.ndarray) -> np.ndarray:
    return np.concatenate([(block @ x.T).argmax(1) for block in np.array_split(queries, len(queries) // 256 + 1)])
