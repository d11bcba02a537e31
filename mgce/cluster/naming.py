"""From clusters to categories: known ones by name, new ones by number. And how sure each image is of its own.

With L known classes, a category below L is that class, one from L up is new, and -1 is an outlier.
"""

import numpy as np
from scipy.special import softmax

# A cluster is a known class if that class's labelled images are this share of the cluster, or if the cluster
# holds this share of them. The second rule serves those who label 5 images of 500.
SHARE_OF_CLUSTER, SHARE_OF_CLASS = 0.15, 1 / 3
VOTE_TEMPERATURE = 0.05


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
