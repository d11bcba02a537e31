"""What finds the concepts and the result: the paper's Semi-Infomap, the recipe plus, or a clusterer of your own."""

import inspect
from copy import copy
from dataclasses import replace
from pkgutil import resolve_name
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax
from torch import Tensor

from mgce.cluster.choose_k import UNGUIDED_K
from mgce.cluster.communities import by_size
from mgce.cluster.graph import similarity
from mgce.cluster.naming import VOTE_TEMPERATURE, support
from mgce.cluster.neighbours import Neighbours, nearest, nearest_among, unit
from mgce.config import PLUS_STEPS, Config, is_record
from mgce.experts import (
    Clustering,
    Neighbourhoods,
    algorithm_1,
    expert_ks,
    find_concepts,
    neighbourhoods,
    neighbours_to_search,
)
from mgce.inference import Partition, find_categories
from mgce.seams.files import accepted, load_code

PLUS = "mgce.plus.clusterer:Plus"  # by name, as anyone else's clusterer is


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


class FitPredict(Clusterer):
    """Answers them with any class or object that has fit_predict(X, y)."""

    def k(self, z: Tensor) -> tuple[int, list[list[float]]]:
        """Here k only counts the neighbours that vote on confidence and on new images, so it is not searched for."""
        return UNGUIDED_K if self.config.k == "auto" else self.config.k, []

    def concepts(self, z: Tensor, v: Tensor, k: int) -> Clustering:
        config = self.config
        vectors = [unit(x.cpu().numpy()) for x in (v if config.graph_on == "projection" else [z])]
        found = [self._fit_predict(x) for x in vectors]
        ks = expert_ks(k, config.expert_scales)
        concepts = [by_size(found[expert % len(found)], config.min_concept_size) for expert in range(len(ks))]
        table = nearest(vectors[0], ks[0], config.device, config.search)
        return Clustering(np.stack(concepts), Neighbourhoods(vectors[0], table), found[0])

    def categories(self, clustering: Clustering) -> Partition:
        modules = clustering.modules
        if self.config.n_categories is not None:  # nothing is dropped, so each outlier starts as a cluster
            modules = np.where(modules < 0, len(modules) + np.arange(len(modules)), modules)
        joint = replace(self.config, inference="joint")
        return find_categories(clustering._replace(modules=by_size(modules)), self.y, joint)

    def _fit_predict(self, x: np.ndarray) -> np.ndarray:
        estimator, count = _estimator(self.config), self.config.n_categories
        extras = accepted(estimator.fit_predict, n_clusters=count)
        labels = np.asarray(estimator.fit_predict(x.copy(), self.y.copy(), **extras))
        if labels.shape != self.y.shape or labels.dtype.kind not in "iu" or labels.min() < -1:
            raise ValueError(
                f"clusterer: fit_predict must return {len(x):,} integers from 0, with -1 for an outlier, "
                f"not {labels.dtype} of shape {labels.shape}"
            )
        return by_size(labels.astype(np.int64))


def make_clusterer(frozen: Tensor, y: np.ndarray, config: Config) -> Clusterer:
    return clusterer_class(config)(frozen.half(), y, config)  # float16 is what a checkpoint keeps of them


def clusterer_class(config: Config) -> type[Clusterer]:
    """It also refuses a clusterer that cannot work, so call it before the long work."""
    if config.clusterer is None:
        return resolve_name(PLUS) if any(getattr(config, name) for name in PLUS_STEPS) else Clusterer
    own = load_code(config.clusterer, "clusterer")
    if inspect.isclass(own) and issubclass(own, Clusterer):
        return own
    if not hasattr(own, "fit_predict"):
        raise ValueError(f"clusterer must have a method fit_predict(X, y), and {own!r} has none")
    _estimator(config)
    return FitPredict


def placer_class(config: Config) -> type[Placer]:
    """A stored run never runs your code, so one of your clusterer's places new images by the paper's vote."""
    return Placer if is_record(config.clusterer) else clusterer_class(config).placer


def _estimator(config: Config) -> Any:
    """With K as n_clusters, if it takes that. While K is unknown, its own default stands."""
    own, count = load_code(config.clusterer, "clusterer"), config.n_categories
    if not inspect.isclass(own):
        if count is not None and getattr(own, "n_clusters", count) != count:
            own = copy(own)
            own.n_clusters = count
        return own
    offers = accepted(own, n_clusters=count, random_state=config.seed)
    if count is None and "n_clusters" in offers:
        if inspect.signature(own).parameters["n_clusters"].default is inspect.Parameter.empty:
            raise ValueError(f"clusterer {own.__name__} needs n_clusters: give K, or give that argument a default")
        del offers["n_clusters"]
    return own(**offers)
