"""Confidence: the chance that an image's category is right, by a logistic model of a few signs."""

import numpy as np

from mgce.cluster.kmeans import means
from mgce.cluster.neighbours import Neighbours, nearest_among, normalise
from mgce.inference import support
from mgce.plus.space import VOTERS
from mgce.plus.weights import chance

FEW_IMAGES = 12  # a collection of this size has about two thirds of the confidence of a large one


class Confidence:
    """From a run's whitened frozen vectors [V, D], and their categories, which are labelled, and agreement [V]."""

    def __init__(
        self, frozen: np.ndarray, categories: np.ndarray, labelled: np.ndarray, agreement: np.ndarray, weights: dict
    ) -> None:
        self.categories, self.weights, self.mean_agreement = categories, weights, agreement.mean()
        assigned = categories >= 0
        sizes = np.bincount(categories[assigned], minlength=2)
        self.sums = (means(frozen, categories, len(sizes)) * sizes[:, None]).astype(np.float32)
        self.n_labels = np.bincount(categories[assigned & labelled], minlength=len(sizes))

    def __call__(
        self,
        frozen: np.ndarray,
        category: np.ndarray,
        table: Neighbours,
        agreement: np.ndarray,
        are_members: bool = False,
    ) -> np.ndarray:
        """[B], for images with these neighbours in the run. `are_members` if they are the run's own images."""
        n_labels = self.n_labels[category]
        signs = {
            "vote": self._vote(table, category),
            "agreement": agreement,
            "margin": self._margin(frozen, category, are_members),
            "agreement in the whole run": self.mean_agreement,
            "labels of its class": np.log1p(n_labels),
        }
        confidence = chance(self.weights, signs)
        if "labels of its class" not in self.weights:  # in a run of 0.2.0, each label halves the doubt
            confidence = np.minimum(confidence, np.where(n_labels > 0, 1 - 0.5**n_labels, 1))
        return np.where(category < 0, 0, confidence * (1 - np.exp(-len(self.categories) / FEW_IMAGES)))

    def _vote(self, table: Neighbours, category: np.ndarray) -> np.ndarray:
        """Between each image's category and its strongest rival. Neighbours that scatter over others are noise."""
        cosine = table.cosine[:, :VOTERS]
        theirs = self.categories[table.ids[:, :VOTERS]]
        votes = np.column_stack([support(cosine, theirs, candidate[:, None]) for candidate in theirs.T])
        is_own = theirs == category[:, None]
        own = votes.max(1, where=is_own, initial=0)
        rival = votes.max(1, where=~is_own, initial=0)
        return own / (own + rival).clip(1e-9)

    def _margin(self, frozen: np.ndarray, category: np.ndarray, are_members: bool) -> np.ndarray:
        """How much nearer each image is to its category's centre than to the next one, as a cosine.

        Training draws a category together whether it is right or not, so this is asked of the frozen features.
        """
        sums = self.sums[category] - frozen if are_members else self.sums[category]  # no image vouches for itself
        to_own = (frozen * normalise(sums)).sum(1)
        ids, cosine = nearest_among(frozen, normalise(self.sums), 2)
        to_rival = np.where(ids[:, 0] == category, cosine[:, 1], cosine[:, 0])
        return to_own - to_rival


def overlap(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """[V] the images that an image's two categories share, over the geometric mean of their sizes."""

    def sizes(*partitions: np.ndarray) -> np.ndarray:
        _, group, counts = np.unique(np.stack(partitions), axis=1, return_inverse=True, return_counts=True)
        return counts[group]

    return sizes(first, second) / np.sqrt(sizes(first) * sizes(second))
