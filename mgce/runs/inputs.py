"""What a run is made from, checked before any long work starts, and put in order."""

import hashlib
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from mgce.cluster.estimator import check_count
from mgce.config import Config
from mgce.data.collection import Collection, checked_truth
from mgce.data.dataset import Dataset
from mgce.runs.clusterers import clusterer_class
from mgce.runs.key import HELD_OUT_IMAGES, IMAGES, Fingerprints


@dataclass(frozen=True)
class Inputs:
    data: Collection
    truth: list[str] | None = None  # every image's true class, for scoring alone
    vectors: np.ndarray | None = None  # [N, D] of unit length, where the user has these and no images
    held_out: Collection | None = None  # a benchmark's test images, with their true classes as labels
    origin: dict[str, Any] = field(default_factory=dict)  # for config.json: a benchmark's name, folder and split
    given_rows: np.ndarray | None = None  # [N] where `in_order` has sorted the images: the row that each was given in
    started: float = field(default_factory=time.monotonic)

    @classmethod
    def of(cls, data: Collection, truth: Iterable[Any] | None = None, vectors: np.ndarray | None = None) -> Self:
        return cls(data, None if truth is None else checked_truth(truth, data.labels), vectors)

    @classmethod
    def of_dataset(cls, dataset: Dataset) -> Self:
        data = Collection.of(dataset.images, dataset.labels, dataset.paths)
        test = dataset.test
        held_out = Collection.of(test.images, test.true_names, test.paths) if test else None
        origin: dict[str, Any] = {"benchmark": dataset.name, "split": dataset.split_options}
        if dataset.root:
            origin["source"] = str(dataset.root)
        return cls(data, dataset.true_names, None, held_out, origin)

    def __len__(self) -> int:
        return len(self.data.paths)

    @property
    def fingerprints(self) -> Fingerprints:
        """Of the images and their labels, and so of the split. They are the data's part of the run's key."""
        held_out = {HELD_OUT_IMAGES: self.held_out.fingerprint(None)} if self.held_out else {}
        return {IMAGES: self.data.fingerprint(self.truth)} | held_out

    def check(self, config: Config) -> None:
        """Before any image is decoded, so as if all were readable."""
        self.numbered(np.ones(len(self), bool), config)

    def numbered(self, readable: np.ndarray, config: Config) -> tuple[np.ndarray, list[str]]:
        """y [N] of the readable images, and the known classes that it numbers. It refuses what cannot be run."""
        y, known = self.data.numbered(readable)
        if self.given_rows is not None:  # the classes, too, go by the sorted images and not by name
            numbers = pd.unique(y[y >= 0])
            y = pd.Index(numbers).get_indexer(y)
            known = [known[number] for number in numbers]
        if len(y) < 2:
            raise ValueError(f"it takes at least two readable images to find categories, not {len(y)}")
        if (y >= 0).all():
            raise ValueError("every image is labelled, so there is nothing to discover")
        check_count(config.n_categories, y)
        return y, known


def in_order(inputs: Inputs, config: Config) -> Inputs:
    """Sorted by digest, if the clusterer asks for that. A loss of your own knows images by row, so it keeps them."""
    if not clusterer_class(config).sorts_images or config.extra_loss is not None:
        return inputs
    data, vectors = inputs.data, inputs.vectors
    digests = data.keys if vectors is None else [hashlib.sha256(row.tobytes()).digest() for row in vectors]
    members = defaultdict(list)
    for digest, label in zip(digests, data.labels, strict=True):
        members[label].append(digest)
    class_digest = {label: hashlib.sha256(b"".join(sorted(own))).digest() for label, own in members.items()}
    rows = sorted(range(len(inputs)), key=lambda i: (digests[i], class_digest[data.labels[i]], data.paths[i]))

    def ordered(values: list) -> list:
        return [values[row] for row in rows]

    images, keys = (ordered(data.images), ordered(data.keys)) if data.images else ([], data.keys)
    return replace(
        inputs,
        data=Collection(images, keys, ordered(data.paths), ordered(data.labels)),
        truth=inputs.truth and ordered(inputs.truth),
        vectors=None if vectors is None else vectors[rows],
        given_rows=np.array(rows),
    )
