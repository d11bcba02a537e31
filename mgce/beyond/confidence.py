"""Confidence is the neighbours' vote for an image's category, times the reliability of that category."""

import numpy as np

from mgce.beyond.space import VOTERS
from mgce.cluster.confidence import support
from mgce.cluster.neighbours import Neighbours


def confidence(table: Neighbours, theirs: np.ndarray, category: np.ndarray, reliable: np.ndarray) -> np.ndarray:
    """For B images with these neighbours in the run, whose categories are `theirs` [V]. category, reliable [B]

    The vote is between the image's category and its strongest rival. Neighbours that scatter over many others are
    noise, and speak for none.
    """
    cosine, voters = table.cosine[:, :VOTERS], theirs[table.ids[:, :VOTERS]]
    votes = np.column_stack([support(cosine, voters, voters[:, [column]]) for column in range(voters.shape[1])])
    is_own = voters == category[:, None]
    own, rival = votes.max(1, where=is_own, initial=0), votes.max(1, where=~is_own, initial=0)
    return own / (own + rival).clip(1e-9) * reliable


def reliability(categories: np.ndarray, y: np.ndarray, other_runs: list[np.ndarray]) -> np.ndarray:
    """[V] It is low where runs at another k disagree, where one label is all the evidence, and among few images."""
    agreement = np.mean([overlap(categories, other) for other in other_runs or [categories]], 0)
    n_labels = np.bincount(y[y >= 0], minlength=categories.max() + 2)[categories]
    by_labels = np.where(n_labels > 0, 1 - 0.5**n_labels, 1)  # each label halves the doubt that the name fits
    by_images = 1 - np.exp(-len(y) / 12)
    return agreement * by_labels * by_images


def overlap(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """[V] the images that an image's two categories share, over the geometric mean of their sizes."""

    def sizes(*partitions: np.ndarray) -> np.ndarray:
        _, group, counts = np.unique(np.stack(partitions), axis=1, return_inverse=True, return_counts=True)
        return counts[group]

    return sizes(first, second) / np.sqrt(sizes(first) * sizes(second))
