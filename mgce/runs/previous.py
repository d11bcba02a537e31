"""A round keeps the k and the categories of the one before it, unless there is a clear reason."""

import numpy as np
import pandas as pd

from mgce.cluster.communities import by_size
from mgce.config import Config
from mgce.inference import Partition, count_categories
from mgce.runs.folder import Run

GROWTH = 1.5  # of the number of images, from which k is chosen again
ADDED = 1 / 3  # the share of a category that added images must make up, to be a reason


def previous_k(previous: Run | None, n_images: int, config: Config) -> tuple[int, list[list[float]]] | None:
    """Its k and the candidates' scores, if it had labels to choose by, and about as many images."""
    if previous is None or config.k != "auto" or not previous.metrics["n_labelled"]:
        return None
    if not 1 / GROWTH < n_images / len(previous.embeddings) < GROWTH:
        return None
    return previous.metrics["k"], previous.trace["k_scores"].tolist()


class Previous:
    """The categories of today's readable images in the round before, joined by path."""

    def __init__(self, run: Run | None, paths: np.ndarray, y: np.ndarray, known: list[str], config: Config) -> None:
        self.y, self.n_known, self.limit = y, len(known), config.n_categories or len(y)
        table = run.assignments if run else pd.DataFrame(columns=["path", "category", "status"])
        table = table.drop_duplicates("path").set_index("path").reindex(paths)
        names = pd.unique(pd.Series([*known, *table.category.dropna()], dtype=object))
        self.categories = pd.Index(names[names != ""]).get_indexer(table.category)  # -1 had none
        self.added = table.category.isna().to_numpy()
        self.newly_labelled = (y >= 0) & (table.status != "labelled").to_numpy()

    def keep(self, fresh: Partition) -> Partition:
        """An image keeps its old category, unless that or its fresh one has a reason to change.

        The reasons are a new label among its images, and many added images.
        """
        if self.added.all():  # no round came before
            return fresh
        old, found = self.categories, fresh.categories
        has_new_label = np.isin(old, old[self.newly_labelled]) | np.isin(found, found[self.newly_labelled])
        has_grown = pd.Series(self.added).groupby(found).transform("mean").to_numpy() >= ADDED
        stays = (old >= 0) & (self.y < 0) & ~has_new_label & ~(has_grown & (found >= 0))
        if not stays.any():
            return fresh

        # The others take their fresh category. If that is a new one, it is where most of its staying images are.
        apart = max(old.max() + 1, self.n_known) + found  # numbers that no old category has
        homes = pd.Series(old[stays]).groupby(found[stays]).agg(lambda own: own.mode()[0])
        moved = np.where(found < self.n_known, found, homes.reindex(found).fillna(-1).to_numpy(int))
        moved = np.where((found >= self.n_known) & (moved < 0), apart, moved)
        kept = np.where(stays, old, moved)
        kept = np.where(kept < self.n_known, kept, self.n_known + by_size(np.where(kept < self.n_known, -1, kept)))
        count = count_categories(kept)
        return Partition(fresh.clusters, kept, count) if count <= self.limit else fresh
