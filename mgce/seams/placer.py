"""What a finished run keeps of its clusterer, and how that places new images. Here it is the paper's way: a vote."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from mgce.cluster.graph import similarity
from mgce.cluster.naming import VOTE_TEMPERATURE
from mgce.cluster.neighbours import Neighbours, nearest_among
from mgce.config import Config


class Placement(NamedTuple):
    """The columns of a table of assignments, [N] each."""

    categories: np.ndarray
    confidence: np.ndarray
    novelty: np.ndarray | None = None
    groups: np.ndarray | None = None  # of near-duplicates, and -1 for an image that has none


class Description(NamedTuple):
    """What a clusterer says of its result."""

    placement: Placement  # of the run's own images
    per_image: dict[str, np.ndarray]  # arrays to store, a row per image. `vectors` [N, D] must be among them
    arrays: dict[str, np.ndarray]  # any others
    metrics: dict[str, Any]


class Stored(NamedTuple):
    """A finished run, as its placer gets it."""

    arrays: dict[str, np.ndarray]  # those of the Description, and `categories` [N] as a review has left them
    k: int
    labelled: np.ndarray  # [N] bool
    frozen: np.ndarray  # [N, D] the features before training


class Placer:
    def __init__(self, stored: Stored, config: Config) -> None:
        self.config, self.k = config, stored.k
        self.vectors = stored.arrays["vectors"].astype(np.float32)
        self.categories = stored.arrays["categories"]

    def __call__(self, x: np.ndarray, frozen: np.ndarray) -> Placement:
        """From unit vectors [B, D]: the features that the run clustered, and those before training."""
        return Placement(*self.vote(nearest_among(x, self.vectors, self.k - 1)))

    def vote(self, table: Neighbours) -> tuple[np.ndarray, np.ndarray]:
        """Each image's category and its share of the vote, [B] each, from its neighbours in the run.

        It must have an edge of the graph into that category, so one that has no edge is an outlier.
        """
        theirs, images = self.categories[table.ids], np.indices(table.ids.shape)[0]
        votes = np.zeros((len(theirs), self.categories.max() + 2))  # the last column, which -1 looks up, is spare
        np.add.at(votes, (images, theirs), softmax(table.cosine / VOTE_TEMPERATURE, axis=1))
        edges = (similarity(table.cosine, self.config.similarity) > self.config.threshold) & (theirs >= 0)
        linked = np.zeros(votes.shape, bool)
        linked[images[edges], theirs[edges]] = True
        votes[~linked] = 0
        return np.where(linked.any(1), votes.argmax(1), -1), votes.max(1)
