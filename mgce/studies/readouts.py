"""From a finished run to a score: the method's own answer, or a baseline's on the same features."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from sklearn.cluster import KMeans

from mgce.cluster.kmeans import search_count, semi_supervised_kmeans
from mgce.cluster.neighbours import unit
from mgce.data.dataset import Dataset
from mgce.inference import Partition
from mgce.metrics import count_error
from mgce.runs.scores import scorer
from mgce.studies.catalogue import Variant

if TYPE_CHECKING:  # a batch is planned without loading timm
    from mgce.model import MGCE

# The readouts that training does not depend on K for: with and without K, they share one run.
CLUSTERERS = ("kmeans", "semi-kmeans")
READOUTS = ("infomap", "classifier", *CLUSTERERS)
SCORES = ["all", "old", "new", "names", "cluster_all", "n_categories", "count_error"]


class Readout(NamedTuple):
    name: str
    known_k: bool

    def __str__(self) -> str:
        """What the ledger calls its scores."""
        return f"{self.name}-K-{'given' if self.known_k else 'unknown'}"


def readout_of(variant: Variant) -> Readout:
    name = variant.get("readout", "infomap")
    if name not in READOUTS:
        raise ValueError(f"readout must be one of {', '.join(READOUTS)}, not {name!r}")
    if name == "classifier" and "features" in variant:
        raise ValueError("nothing trains on a file of features, so it has no classifier: choose another readout")
    return Readout(name, bool(variant.get("known_k")))


def read_out(model: "MGCE", data: Dataset, readout: str, known_k: bool) -> dict[str, Any]:
    if readout == "infomap":
        held_out = [name for name in ("test_all", "test_old", "test_new") if name in model.metrics_]
        return {name: model.metrics_[name] for name in SCORES + held_out}
    readable = (model.assignments_.status != "unreadable").to_numpy()
    z, known, seed = model.embeddings_[readable], model.run_.names["known"], model.config.seed
    number: dict[str | None, int] = {name: i for i, name in enumerate(known)}
    y = np.array([number.get(label, -1) for label in data.labels])[readable]

    if readout == "classifier":  # SimGCD: the most likely of the K classes
        with torch.no_grad():
            clusters = model.network_.classify(torch.from_numpy(z).to(model.config.device)).argmax(1).cpu().numpy()
        count = len(np.unique(clusters))
    else:
        x = unit(z)
        count = data.n_classes if known_k else search_count(x, y, seed)
        if readout == "kmeans":
            clusters = KMeans(count, n_init=10, random_state=seed).fit_predict(x)
        else:
            clusters = semi_supervised_kmeans(x, y, count, seed)

    scores = scorer(np.array(data.classes)[data.truth[readable]], y, known)(Partition(clusters, clusters, count))
    scores |= {"n_categories": count, "count_error": count_error(count, data.n_classes)}
    if readout == "kmeans":  # its clusters have no names
        scores["names"] = float("nan")
    return {name: None if np.isnan(scores[name]) else scores[name] for name in SCORES}
