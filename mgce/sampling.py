"""Which images, and which of their views, go into a batch."""

import math
from collections.abc import Iterable, Iterator
from typing import Protocol

import numpy as np
from numpy.random import Generator

from mgce.backbone.vit import Tokens

Request = tuple[np.ndarray, np.ndarray]  # images [B] and their views [B]
IMAGES_PER_CONCEPT = 16  # N_I; the default batch of 128 then has the paper's 8 concepts


class Views(Protocol):
    """Where training gets the frozen trunk's tokens. A run reads a cache on disk, and a list in memory will do."""

    n_views: int  # of each image. View 0 is the centre crop

    def __len__(self) -> int: ...  # N

    def stream(self, requests: Iterable[Request]) -> Iterator[Tokens]: ...


def two_views(images: np.ndarray, n_views: int, rng: Generator) -> Request:
    """[B] -> 2B rows, where rows i and i + B are two views of one image: different ones, if it has two."""
    first = rng.integers(n_views, size=len(images))
    second = (first + rng.integers(1, max(n_views, 2), size=len(images))) % n_views
    return np.tile(images, 2), np.concatenate([first, second])


def instance_batches(
    y: np.ndarray, size: int, n_views: int, rng: Generator, partners: np.ndarray | None = None
) -> Iterator[Request]:
    """Drawn with replacement, and weighted so that half of a batch is labelled.

    partners [N] give the second views. In the paper, each image is its own.
    """
    labelled = y >= 0
    weights = 1 / np.where(labelled, labelled.sum(), (~labelled).sum())
    while True:
        images, views = two_views(rng.choice(len(y), size, p=weights / weights.sum()), n_views, rng)
        if partners is not None:
            images[size:] = partners[images[size:]]
        yield images, views


def random_concept_batches(concepts: np.ndarray, size: int, n_views: int, rng: Generator) -> Iterator[Request]:
    """Random images among those that no expert calls an outlier. concepts [E, N]"""
    pool = np.flatnonzero((concepts >= 0).all(0))
    if not len(pool):  # the losses pass over an expert's outliers, so any image will do
        pool = np.arange(concepts.shape[1])
    while True:
        images, views = two_views(rng.choice(pool, size, replace=len(pool) < size), n_views, rng)
        yield (images, views) if n_views > 1 else (images[:size], views[:size])  # the same view twice adds nothing


def balanced_concept_batches(concepts: np.ndarray, size: int, n_views: int, rng: Generator) -> Iterator[Request]:
    """The paper's: N_I images from each of N_C concepts of the first expert, one view each. concepts [E, N]"""
    n_concepts = max(concepts[0].max() + 1, 1)
    n_chosen = math.ceil(size / IMAGES_PER_CONCEPT)
    while True:
        images = []
        for concept in rng.choice(n_concepts, n_chosen, replace=n_concepts < n_chosen):
            pool = np.flatnonzero(concepts[0] == min(concept, concepts[0].max()))
            images.append(rng.choice(pool, IMAGES_PER_CONCEPT, replace=len(pool) < IMAGES_PER_CONCEPT))
        yield np.concatenate(images)[:size], rng.integers(n_views, size=size)
