"""A benchmark: images whose true classes are all known to us, and of which training is told a few."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from mgce.data.images import ImageLike


@dataclass(frozen=True, repr=False)
class Dataset:
    name: str
    images: list[ImageLike]  # [N]
    paths: list[str]  # [N] what assignments.csv calls each image
    classes: list[str]  # the name of each class number
    truth: np.ndarray  # [N] class numbers, for scoring only
    labelled: np.ndarray  # [N] bool
    test: "Dataset | None" = None  # held-out images of the same classes, which training never sees
    preset: str | None = None  # of Config: a published benchmark's name, and None for a folder
    root: Path | None = None  # the folder that `paths` start from
    attributes: pd.DataFrame | None = None  # a row per image: what else is known of it, such as its typeface
    split_options: dict[str, Any] = field(default_factory=dict)  # those that load_dataset was given

    @property
    def y(self) -> np.ndarray:
        """[N] class numbers, -1 where unlabelled."""
        return np.where(self.labelled, self.truth, -1)

    @property
    def labels(self) -> list[str | None]:
        """[N] class names, None where unlabelled."""
        return [self.classes[c] if c >= 0 else None for c in self.y]

    @property
    def true_names(self) -> list[str]:
        """[N] for scoring only."""
        return [self.classes[c] for c in self.truth]

    @property
    def is_old(self) -> np.ndarray:
        """[N] whether the image's class is a known one."""
        return np.isin(self.truth, self.truth[self.labelled])

    @property
    def n_classes(self) -> int:
        return len(np.unique(self.truth))

    def subset(self, rows: Iterable[int]) -> Self:
        kept = list(rows)
        images, paths = [self.images[i] for i in kept], [self.paths[i] for i in kept]
        truth, labelled = self.truth[kept], self.labelled[kept]
        attributes = None if self.attributes is None else self.attributes.iloc[kept].reset_index(drop=True)
        return replace(self, images=images, paths=paths, truth=truth, labelled=labelled, attributes=attributes)

    def shuffled(self) -> Self:
        """The same split in a random order. Most sets are listed class by class, so a row gives its class away."""
        rows = np.random.default_rng(0).permutation(len(self))
        return replace(self.subset(rows), split_options=self.split_options | {"shuffled": True})

    def hold_out(self, held: np.ndarray) -> Self:
        """Move the images where `held` [N] is true to `.test`."""
        return replace(self.subset(np.flatnonzero(~held)), test=self.subset(np.flatnonzero(held)))

    def cut(self, per_class: int | None = None, class_share: float | None = None) -> Self:
        """The first `class_share` of the known classes and of the new ones, and the first `per_class` of each."""
        if per_class is not None and per_class < 10:
            raise ValueError(f"per_class must be 10 or more, for a category to be found, not {per_class}")
        if class_share is not None and not 0 < class_share <= 1:
            raise ValueError(f"class_share must be above 0 and at most 1, not {class_share}")
        kinds = (np.unique(self.truth[rows]) for rows in (self.is_old, ~self.is_old))
        classes = [c for kind in kinds for c in kind[: math.ceil(len(kind) * (class_share or 1))]]
        test = self.test and self.test.subset(self.test.first_of_each(classes, per_class))
        return replace(self.subset(self.first_of_each(classes, per_class)), test=test or None)

    def first_of_each(self, classes: Iterable[int], count: int | None) -> np.ndarray:
        """The rows of the first `count` images of each of these classes."""
        return np.sort(np.concatenate([np.flatnonzero(self.truth == c)[:count] for c in classes]))

    def __len__(self) -> int:
        return len(self.truth)

    def __repr__(self) -> str:
        return (
            f"{self.name}: {self.labelled.sum():,} labelled and {(~self.labelled).sum():,} unlabelled images; "
            f"{len(np.unique(self.truth[self.labelled]))} of {self.n_classes} classes are known"
            + (f"; {len(self.test):,} more images are held out" if self.test else "")
        )


def split(
    truth: np.ndarray, known: Iterable[int], share: float = 0.5, seed: int = 0, one_of_each: bool = False
) -> np.ndarray:
    """The field's protocol: [N] bool, true for a fixed random `share` of the known classes' images.

    With `one_of_each`, no known class goes without a label, which would make it a new one. Either way, the images
    are taken in one order, so a larger share only adds to a smaller one's.
    """
    order = np.random.RandomState(seed).permutation(np.flatnonzero(np.isin(truth, list(known))))
    labelled = np.zeros(len(truth), bool)
    labelled[order[: int(len(order) * share)]] = True
    if one_of_each:
        _, first_of_class = np.unique(truth[order], return_index=True)
        labelled[order[first_of_class]] = True
    return labelled
