"""Confidence: the chance that an image's category is right, by a logistic model of three signs."""

import numpy as np
from scipy.special import expit

from mgce.beyond.space import VOTERS
from mgce.cluster.confidence import support
from mgce.cluster.kmeans import means
from mgce.cluster.neighbours import Neighbours, nearest_among, normalise

BIAS, VOTE, AGREEMENT, MARGIN = -3.8, 2.2, 2.5, 4.7  # docs/plus.md says what they were fitted on
FEW_IMAGES = 12  # a collection of this size has about two thirds of the confidence of a large one


class Confidence:
    """From a run's whitened frozen vectors [V, D], their categories [V], and which of them are labelled [V]."""

    def __init__(self, frozen: np.ndarray, categories: np.ndarray, labelled: np.ndarray) -> None:
        self.categories = categories
        assigned = categories >= 0
        sizes = np.bincount(categories[assigned], minlength=2)
        self.sums = (means(frozen, categories, len(sizes)) * sizes[:, None]).astype(np.float32)

        # Each label halves the doubt that a known class's name fits.
        n_labels = np.bincount(categories[assigned & labelled], minlength=len(sizes))
        self.ceiling = np.where(n_labels > 0, 1 - 0.5**n_labels, 1)
        self.discount = 1 - np.exp(-len(categories) / FEW_IMAGES)

    def __call__(
        self,
        frozen: np.ndarray,
        category: np.ndarray,
        table: Neighbours,
        agreement: np.ndarray,
        are_members: bool = False,
    ) -> np.ndarray:
        """[B], for images with these neighbours in the run. `are_members` if they are the run's own images."""
        vote = self._vote(table, category)
        margin = self._margin(frozen, category, are_members)
        chance = expit(BIAS + VOTE * vote + AGREEMENT * agreement + MARGIN * margin)
        return np.where(category < 0, 0, np.minimum(chance, self.ceiling[category]) * self.discount)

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
