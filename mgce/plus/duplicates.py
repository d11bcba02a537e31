"""Near-identical images, such as the frames of a burst, form a duplicate group, and count as one.

Left apart, they fill each other's lists of neighbours, and every burst becomes a category.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from mgce.cluster.communities import by_size
from mgce.cluster.kmeans import means
from mgce.cluster.neighbours import nearest, normalise
from mgce.config import Config
from mgce.plus.space import components

# A distance is 1 - cosine.
_SAME = 1e-5  # copies, but for rounding
_FARTHEST = 0.05
_SHARE = 0.1  # of the usual distance between images that merely look alike
_GAP = 1.5  # times the radius
_LONGEST_BURST = 40
_FEWEST_GROUPS = 20


class Duplicates(NamedTuple):
    """The V groups of N images. An image without a duplicate is a group of its own."""

    group_of: np.ndarray  # [N] each image's group, numbered in the order of their first images
    y: np.ndarray  # [V] a group has the label of any of its images
    shown: np.ndarray  # [N] as the table shows them: by falling size, whatever the labels, and -1 for a lone image
    radius: float

    @property
    def first(self) -> np.ndarray:
        """[V] the row of each group's first image."""
        return np.unique(self.group_of, return_index=True)[1]

    def pool(self, x: np.ndarray) -> np.ndarray:
        return pool(x, self.group_of)


def pool(x: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Unit vectors of the images [N, D] -> those of their groups [V, D]"""
    return normalise(means(x, groups, groups.max() + 1))


def find_duplicates(x: np.ndarray, y: np.ndarray, config: Config) -> Duplicates:
    """From the frozen unit vectors x [N, D]. Near-duplicates with different labels stay apart."""
    groups, radius = _groups(x, y, config) if config.duplicates else (np.arange(len(y)), -1.0)
    label_of_group = np.full(len(y), -1)
    np.maximum.at(label_of_group, groups, y)
    labels = np.where(y >= 0, y, label_of_group[groups])  # of several labels in a group, the highest
    # Each distinct pair of a group and a label is a group.
    group_of, pairs = pd.MultiIndex.from_arrays([groups, labels]).factorize()
    if len(pairs) < 2:  # nothing but copies of one image
        return Duplicates(np.arange(len(y)), y, by_size(groups, 2), radius)
    return Duplicates(group_of, pairs.get_level_values(1).to_numpy(copy=True), by_size(groups, 2), radius)


def _groups(x: np.ndarray, y: np.ndarray, config: Config) -> tuple[np.ndarray, float]:
    """[N] chains of images within a radius of each other, and that radius."""
    ids, cosine = nearest(x, _LONGEST_BURST + 1, config.device, config.search)
    lookalike_distance = min(float(np.median(1 - cosine[:, -1])), _class_diameter(x, y))
    radius = float(np.clip(_SHARE * lookalike_distance, _SAME, _FARTHEST))
    copies = components(ids, 1 - cosine <= _SAME)
    groups = components(ids, 1 - cosine <= radius)
    wide = components(ids, 1 - cosine <= _GAP * radius)

    mostly_grouped = wide.max() < len(x) / 2
    if mostly_grouped and not _could_form_categories(pool(x, wide), config):
        return copies, _SAME  # these are tight classes, and no bursts
    # A long chain is a burst only if a gap surrounds it. Otherwise it is the core of a tight class.
    sizes = np.bincount(groups)[groups]
    has_gap = np.bincount(wide)[wide] == sizes  # a wider radius adds nothing to it
    is_core = ~has_gap & (sizes >= config.min_size)
    groups = np.where(is_core, len(x) + copies, groups)  # a core falls into its exact copies, numbered apart
    return np.unique(groups, return_inverse=True)[1], radius


def _class_diameter(x: np.ndarray, y: np.ndarray) -> float:
    """The distance to their class's first label within which nine labels in ten lie. Infinite without classmates."""
    classes = np.flatnonzero(np.bincount(y[y >= 0]) > 1)
    labelled = np.flatnonzero(np.isin(y, classes))
    if not len(labelled):
        return np.inf
    rows = labelled[np.argsort(y[labelled], kind="stable")]
    first = rows[np.searchsorted(y[rows], y[rows])]  # of each one's class
    return float(np.quantile(1 - (x[rows] * x[first]).sum(1), 0.9))


def _could_form_categories(x: np.ndarray, config: Config) -> bool:
    """Whether, among these groups [V, D], the nearest other is nearer than among random directions."""
    if len(x) < _FEWEST_GROUPS:
        return False
    centred = normalise(x - x.mean(0))
    by_chance = np.sqrt(2 * np.log(len(x)) / x.shape[1])  # the largest of V cosines between random directions
    return bool(np.median(nearest(centred, 2, config.device, config.search).cosine) > min(1.2 * by_chance, 0.7))
