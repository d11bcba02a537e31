"""New images into the categories of a run of plus. What the run has stored decides which steps there are."""

import numpy as np

from mgce.cluster.neighbours import nearest_among, unit
from mgce.config import Config
from mgce.plus.confidence import Confidence
from mgce.plus.duplicates import pool
from mgce.plus.open_set import Familiarity, Novelty
from mgce.plus.space import LINKS, VOTERS, Metric, anchor, is_isolated
from mgce.seams.clusterer import Placement, Placer, Stored

FIRST_CONFIDENCE = {"bias": -3.8, "vote": 2.2, "agreement": 2.5, "margin": 4.7}  # which a run of 0.2.0 did not store


class PlusPlacer(Placer):
    """As in the run, each duplicate group has one vote. The arrays keep the names that they are stored under.

    voices: each image's duplicate group. groups: its number in the table. radius: of a duplicate group.
    bar: the threshold of isolation. familiar: the threshold of familiarity. confidence.SIGN: that sign's weight.
    """

    def __init__(self, stored: Stored, config: Config) -> None:
        arrays = stored.arrays
        self.config, self.k, self.arrays = config, stored.k, arrays
        self.group_of = arrays.get("voices", np.arange(len(stored.labelled)))
        _, first = np.unique(self.group_of, return_index=True)  # an image of each group
        self.vectors = arrays["vectors"][first].astype(np.float32)
        self.categories = arrays["categories"][first]
        self.labelled = np.bincount(self.group_of, stored.labelled) > 0
        self.metric = _metric("metric", arrays, self.vectors.shape[1])

        self.frozen = unit(stored.frozen.astype(np.float32))
        self.frozen_metric = _metric("frozen_metric", arrays, self.frozen.shape[1])
        whitened = self.frozen_metric.whiten(pool(self.frozen, self.group_of))
        if "agreement" in arrays:
            self.agreement = arrays["agreement"][first]
            names = [name for name in arrays if name.startswith("confidence.")]
            weights = {name.removeprefix("confidence."): arrays[name].item() for name in names} or FIRST_CONFIDENCE
            self.confidence = Confidence(whitened, self.categories, self.labelled, self.agreement, weights)
        if "familiar" in arrays:
            self.novelty = Novelty(whitened, self.labelled, self.categories >= 0)
            # The threshold was set on the run's own categories, so a review that merges some must not count here.
            self.familiarity = Familiarity(whitened, arrays.get("fitted_categories", arrays["categories"])[first])

    def __call__(self, x: np.ndarray, frozen: np.ndarray) -> Placement:
        config, arrays = self.config, self.arrays
        if not arrays.get("uses_training", True):
            x = frozen
        elif config.anchor and config.graph_on == "backbone":
            x = anchor(x, frozen)
        table = nearest_among(self.metric.whiten(x), self.vectors, max(self.k, config.min_size, VOTERS))
        whitened = self.frozen_metric.whiten(frozen)
        categories, confidence = self.vote(table.first(self.k))
        novelty = groups = None

        if config.polish:
            ids, cosine = table.first(config.min_size)
            categories[is_isolated(cosine, self.labelled[ids], arrays["bar"].item())] = -1
        if "familiar" in arrays:
            categories[self.familiarity(whitened) < arrays["familiar"]] = -1
            novelty = self.novelty(whitened)
        if "agreement" in arrays:
            agreement = self.agreement[table.ids[:, :LINKS]].mean(1)  # a new image takes its neighbours'
            confidence = self.confidence(whitened, categories, table, agreement)
        if "groups" in arrays:
            groups = np.array([self._group(one, near) for one, near in zip(frozen, table.ids[:, 0], strict=True)])
        return Placement(categories, np.where(categories < 0, 0, confidence), novelty, groups)

    def _group(self, frozen: np.ndarray, nearest: int) -> int:
        """The number of the nearest duplicate group, if this image [D] is a duplicate of one of its images, or -1."""
        rows = np.flatnonzero(self.group_of == nearest)
        is_duplicate = 1 - (self.frozen[rows] @ frozen).max() <= self.arrays["radius"].item()
        return self.arrays["groups"][rows[0]] if is_duplicate else -1


def stored_metric(name: str, metric: Metric) -> dict[str, np.ndarray]:
    return {f"{name}.{field}": array for field, array in metric._asdict().items()}


def _metric(name: str, arrays: dict[str, np.ndarray], width: int) -> Metric:
    if f"{name}.centre" not in arrays:
        return Metric.none(width)
    return Metric(*(arrays[f"{name}.{field}"] for field in Metric._fields))
