"""A round keeps the k and the categories of the one before it, unless there is a clear reason."""

import numpy as np
import pandas as pd

from mgce.cluster.communities import by_size
from mgce.config import Config
from mgce.inference import Partition, count_categories
from mgce.runs.folder import Run

GROWTH = 1.5  # of the number of images, from which k is chosen again
ADDED = 1 / 3  # the share of a category that added images must make up, to be a reason


class Previous:
    """What the round before says of today's readable images, joined by path. Without a `run` it says nothing."""

    def __init__(self, run: Run | None, paths: np.ndarray, y: np.ndarray, known: list[str], config: Config) -> None:
        self.y = y
        self.n_known = len(known)
        self.limit = config.n_categories or len(y)
        table = run.assignments if run else pd.DataFrame(columns=["path", "category", "status"])
        table = table.drop_duplicates("path").set_index("path").reindex(paths)
        names = pd.unique(pd.Series([*known, *table.category.dropna()], dtype=object))  # today's known classes first
        self.categories = pd.Index(names[names != ""]).get_indexer(table.category)  # -1 had none
        self.added = table.category.isna().to_numpy()
        self.newly_labelled = (y >= 0) & (table.status != "labelled").to_numpy()

        # Its k and the candidates' scores hold, if they were chosen with labels, and on about as many images.
        # Where pieces join, k is not chosen at all.
        self.k: tuple[int, list[list[float]]] | None = None
        self.n_images_for_k = len(y)
        if run and config.k == "auto" and not config.join and run.metrics["n_labelled"]:
            n_then = run.metrics.get("n_images_for_k", len(run.embeddings))
            if 1 / GROWTH < len(y) / n_then < GROWTH:
                self.k = run.metrics["k"], run.trace["k_scores"].tolist()
                self.n_images_for_k = n_then

    def keep(self, fresh: Partition) -> Partition:
        """An image keeps its old category, unless that or its fresh one has a reason to change.

        The reasons are a new label among its images, and many added images.
        """
        if self.added.all():  # no round came before
            return fresh
        old, found = self.categories, fresh.categories
        has_new_label = np.isin(old, old[self.newly_labelled]) | np.isin(found, found[self.newly_labelled])
        share_added = pd.Series(self.added).groupby(found).transform("mean").to_numpy()
        has_grown = (share_added >= ADDED) & (found >= 0)
        stays = (old >= 0) & (self.y < 0) & ~has_new_label & ~has_grown
        if not stays.any():
            return fresh

        kept = np.where(stays, old, self._in_old_numbers(found, stays))
        is_new = kept >= self.n_known
        kept[is_new] = self.n_known + by_size(kept[is_new])
        count = count_categories(kept)
        return Partition(fresh.clusters, kept, count) if count <= self.limit else fresh

    def _in_old_numbers(self, found: np.ndarray, stays: np.ndarray) -> np.ndarray:
        """A fresh new category gets the old number that most of its staying images have, or else an unused one."""
        old = self.categories
        numbers = np.where(found < self.n_known, found, max(old.max() + 1, self.n_known) + found)
        for category in np.unique(found[stays & (found >= self.n_known)]):
            rows = found == category
            numbers[rows] = np.bincount(old[rows & stays]).argmax()
        return numbers
