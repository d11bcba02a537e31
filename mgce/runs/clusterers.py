"""Which clusterer a run has: the paper's, that of the recipe plus, or your own, which may be any with fit_predict."""

import inspect
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from mgce.cluster.choose_k import UNGUIDED_K
from mgce.cluster.communities import by_size
from mgce.cluster.neighbours import nearest, unit
from mgce.config import PLUS_STEPS, Config, is_record
from mgce.experts import Clustering, Neighbourhoods, expert_ks
from mgce.inference import Partition, find_categories
from mgce.plus.clusterer import Plus
from mgce.seams.clusterer import Clusterer, Placer
from mgce.seams.files import accepted, load_code


class FitPredict(Clusterer):
    """Answers a run's questions with any class or object that has fit_predict(X, y)."""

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
        return Plus if any(getattr(config, name) for name in PLUS_STEPS) else Clusterer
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
