"""What finds the concepts and the result, in the paper's way. The recipe plus inherits from it, and so may you."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax
from torch import Tensor

from mgce.cluster.graph import similarity
from mgce.cluster.neighbours import Neighbours, nearest_among
from mgce.config import Config
from mgce.experts import (
    Clustering,
    Neighbourhoods,
    algorithm_1,
    find_concepts,
    neighbourhoods,
    neighbours_to_search,
)
from mgce.inference import VOTE_TEMPERATURE, Partition, find_categories, support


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
    """What places new images in a finished run. Here it is the paper's way: a vote."""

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


class Clusterer:
    """The questions that a run asks, with the paper's answers. A subclass may answer them otherwise.

    A run makes one, from the frozen features [N, D] in float16 and y [N]. A resumed run makes it again.
    """

    placer = Placer  # what places new images, from the arrays that `describe` stores
    sorts_images = False  # whether the run puts images and classes in an order of their contents first
    _searched: Neighbourhoods | None = None  # Algorithm 1's search, which serves the first epoch too

    def __init__(self, frozen: Tensor, y: np.ndarray, config: Config) -> None:
        self.frozen, self.y, self.config = frozen, y, config

    def k(self, z: Tensor) -> tuple[int, list[list[float]]]:
        """Before training: k, and the scores of its candidates. A resumed run remembers them and does not ask."""
        if self.config.k != "auto":
            return self.config.k, []
        self._searched = neighbourhoods(z, neighbours_to_search(self.y, self.config), self.config)
        return algorithm_1(self._searched.table, self.y, self.config)

    def concepts(self, z: Tensor, v: Tensor, k: int) -> Clustering:
        """Before each epoch and after the last, from the features z [N, D] and the projections v [E, N, D]."""
        searched, self._searched = self._searched, None
        return find_concepts(z, v, self.y, k, self.config, searched)

    def partners(self, concepts: np.ndarray, epoch: int) -> np.ndarray:
        """Before each epoch, from the concepts [E, N]: the image that gives each image's second view, [N]."""
        return np.arange(len(self.y))

    def categories(self, clustering: Clustering) -> Partition:
        """The result, if training were to end here."""
        return find_categories(clustering, self.y, self.config)

    def describe(self, clustering: Clustering, categories: np.ndarray) -> Description:
        """At the end: how sure each image's category [N] is, and what to store in order to place new images."""
        vectors, table = clustering.space.vectors, clustering.space.table
        confidence = support(table.cosine, categories[table.ids], categories[:, None])
        return Description(Placement(categories, confidence), {"vectors": vectors.astype(np.float16)}, {}, {})
