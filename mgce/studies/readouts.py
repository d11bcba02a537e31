"""From a finished run to a score: the method's own answer, or a baseline's on the same features."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.cluster import KMeans
from sklearn.metrics import pairwise_distances_argmin

from mgce.cluster.kmeans import means, search_count, semi_supervised_kmeans
from mgce.cluster.neighbours import unit
from mgce.config import Config
from mgce.data.collection import Collection
from mgce.data.dataset import Dataset
from mgce.inference import Partition
from mgce.metrics import clustering_accuracy, count_error
from mgce.model import MGCE
from mgce.runs.scores import held_out_scores, scorer
from mgce.seams.loss import check_predicts
from mgce.studies.catalogue import Variant

# The readouts that training does not depend on K for: with and without K, they share one run.
CLUSTERERS = ("kmeans", "semi-kmeans")
READOUTS = ("infomap", "classifier", "own", *CLUSTERERS)
SCORES = ["all", "old", "new", "names", "cluster_all", "n_categories", "count_error"]
TEST_SCORES = ["test_all", "test_old", "test_new"]


class Readout(NamedTuple):
    name: str
    known_k: bool

    def __str__(self) -> str:
        """What the ledger calls its scores."""
        return f"{self.name}-K-{'given' if self.known_k else 'unknown'}"

    def check(self, config: Config) -> None:
        """Refuse to read out a head that this run would never train."""
        if self.name == "classifier" and not (config.epochs and config.irl and config.classifier):
            raise ValueError("the readout classifier needs one that trains: irl and classifier on, and epochs above 0")
        if self.name == "own":
            check_predicts(config)
            if not config.epochs:
                raise ValueError("the readout own needs a loss that trains: epochs must be above 0")


def readout_of(variant: Variant) -> Readout:
    name = variant.get("readout", "infomap")
    if name not in READOUTS:
        raise ValueError(f"readout must be one of {', '.join(READOUTS)}, not {name!r}")
    if name in ("classifier", "own") and "features" in variant:
        raise ValueError("nothing trains on a file of features, so it has no classifier: choose another readout")
    return Readout(name, bool(variant.get("known_k")))


def read_out(
    model: MGCE, data: Dataset, readout: str, known_k: bool, held_out: np.ndarray | None = None
) -> dict[str, Any]:
    """The scores, also of the held-out images. A run that was made from vectors needs those as `held_out`."""
    known, test = model.run_.names["known"], data.test
    if readout == "infomap":
        scores = dict(model.metrics_)
        if test and held_out is not None:
            scores |= held_out_scores(model.predict_vectors(held_out).assign(label=test.true_names), known)
        return {name: scores[name] for name in SCORES + TEST_SCORES if name in scores}

    readable = model.run_.readable
    z = model.embeddings_[readable]
    number: dict[str | None, int] = {name: i for i, name in enumerate(known)}
    y = np.array([number.get(label, -1) for label in data.labels])[readable]
    if readout in CLUSTERERS:
        count = data.n_classes if known_k else search_count(unit(z), y, model.config.seed)
        clusters, predict = _cluster(readout, unit(z), y, count, model.config.seed)
    else:
        predict = model.fitted_.own_clusters if readout == "own" else lambda z: _classify(model, z)
        clusters = predict(z)
        count = len(np.unique(clusters[clusters >= 0]))

    scores = scorer(np.array(data.true_names)[readable], y, known)(Partition(clusters, clusters, count))
    scores |= {"n_categories": count, "count_error": count_error(count, data.n_classes)}
    if readout in ("kmeans", "own"):  # nothing says that its numbers are those of the known classes
        scores["names"] = float("nan")
    if test and model.run_.manifest["input"] == "images":
        held_out = model.fitted_.transform(Collection.of(test.images), banked=True)
    if test and held_out is not None:
        decoded = ~np.isnan(held_out[:, 0])
        truth = np.array(test.true_names)[decoded]
        accuracy = clustering_accuracy(truth, predict(held_out[decoded]), np.isin(truth, known))
        scores |= dict(zip(TEST_SCORES, accuracy, strict=True))
    return {name: None if np.isnan(scores[name]) else scores[name] for name in SCORES + TEST_SCORES if name in scores}


@torch.no_grad()
def _classify(model: MGCE, z: np.ndarray) -> np.ndarray:
    """SimGCD: the most likely of the K classes."""
    return model.network_.classify(torch.from_numpy(z).to(model.config.device)).argmax(1).cpu().numpy()


def _cluster(
    readout: str, x: np.ndarray, y: np.ndarray, count: int, seed: int
) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
    """The clusters [N], and a function that puts other features in the cluster with the nearest mean."""
    if readout == "kmeans":
        clusters = KMeans(count, n_init=10, random_state=seed).fit_predict(x)
    else:
        clusters = semi_supervised_kmeans(x, y, count, seed)
    used = np.unique(clusters)
    centres = means(x, clusters, count)[used]
    return clusters, lambda z: used[pairwise_distances_argmin(unit(z), centres)]
