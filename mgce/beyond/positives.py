"""A second view for free: an image's positive pair is another image of the same class or concept.

A second crop costs another pass of the trunk, and shows the same pose. Another image is in the bank already, and
shows another pose.
"""

import numpy as np
from numpy.random import Generator


def draw_positives(y: np.ndarray, concepts: np.ndarray, rng: Generator) -> np.ndarray:
    """A labelled image gets a labelled classmate, and any other an image of its concept. y, concepts [N] -> [N]"""
    return np.where(y >= 0, _next_in_ring(y, rng), _next_in_ring(concepts, rng))


def _next_in_ring(groups: np.ndarray, rng: Generator) -> np.ndarray:
    """Each group stands in a ring, in random order. An image that is alone, or in no group (-1), gets itself."""
    following = np.arange(len(groups))
    order = np.lexsort((rng.random(len(groups)), groups))
    order = order[groups[order] >= 0]
    for ring in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
        following[ring] = np.roll(ring, 1)
    return following
