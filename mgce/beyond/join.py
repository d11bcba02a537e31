"""One k cannot suit a class of 300 images and one of 6. It cuts the large class into pieces, which join here.

Categories are numbered as in polish.py. Two known classes never join.
"""

import numpy as np

from mgce.beyond.polish import renumber
from mgce.beyond.space import LINKS, Space
from mgce.cluster.kmeans import means
from mgce.cluster.neighbours import normalise

SAME_CENTRE = 0.9  # a cosine
ABOVE_CHANCE = 2  # times the links that two unrelated pieces share, which are many if the features are noisy


class Affinity:
    """How strongly two categories belong together. At 1 or more they join, for either of two reasons.

    They touch: of the links from their images to the nearest neighbours, a share of `least_links` leads to the
    other one, both ways. Or their centres are nearly the same, as with a class in so many pieces that no two share
    many links.
    """

    def __init__(self, space: Space, categories: np.ndarray, n_known: int, least_links: float) -> None:
        self.n_known, self.least_links = n_known, least_links
        count = categories.max() + 1
        self.sizes = np.bincount(categories[categories >= 0]).astype(np.float32)
        self.sums = means(space.unsmoothed, categories, count) * self.sizes[:, None]
        self.centres = normalise(self.sums)
        targets = categories[space.unsmoothed_table.ids[:, :LINKS]]
        sources = np.broadcast_to(categories[:, None], targets.shape)
        assigned = (sources >= 0) & (targets >= 0)
        self.links = np.zeros((count, count), np.float32)
        np.add.at(self.links, (sources[assigned], targets[assigned]), 1 / LINKS)
        self.links_by_chance = (self.links.sum() - self.links.trace()) / self.sizes.sum() ** 2  # per pair of images

    def of(self, category: int) -> np.ndarray:
        """[count] its affinity to each category, and -inf where they may not join."""
        mutual = np.minimum(self.links[category], self.links[:, category])
        pairs = (self.sizes[category] * self.sizes).clip(1)
        needed = np.maximum(self.least_links * np.sqrt(pairs), ABOVE_CHANCE * self.links_by_chance * pairs)
        affinity = np.maximum(mutual / needed, self.centres @ self.centres[category] / SAME_CENTRE)
        affinity[self.sizes == 0] = affinity[category] = -np.inf
        if category < self.n_known:
            affinity[: self.n_known] = -np.inf
        return affinity

    def merge(self, kept: int, gone: int) -> None:
        self.sizes[kept] += self.sizes[gone]
        self.sizes[gone] = 0
        self.sums[kept] += self.sums[gone]
        self.centres[kept] = normalise(self.sums[kept])
        self.links[kept] += self.links[gone]
        self.links[:, kept] += self.links[:, gone]


def join(
    space: Space, y: np.ndarray, categories: np.ndarray, least_links: float, count: int | None = None
) -> np.ndarray:
    """Join the pair of the highest affinity, again and again, until none reaches 1, or until `count` are left."""
    categories, n_pieces = categories.copy(), categories.max() + 1
    if n_pieces < 2:
        return categories
    affinity = Affinity(space, categories, y.max() + 1, least_links)
    table = np.stack([affinity.of(piece) for piece in range(n_pieces)])
    partner = table.argmax(1)  # of each piece. It saves searching the whole table for each merge
    pieces = np.arange(n_pieces)
    for _ in range(n_pieces - (count or 1)):
        best = table[pieces, partner]
        if best.max() == -np.inf or (count is None and best.max() < 1):
            break
        piece = int(best.argmax())
        kept, gone = sorted((piece, int(partner[piece])))  # a known class has the lower number
        categories[categories == gone] = kept
        affinity.merge(kept, gone)
        table[kept] = table[:, kept] = affinity.of(kept)
        table[gone] = table[:, gone] = -np.inf
        # The table is symmetric, so an affinity that has risen is found from the row of `kept`.
        stale = (np.isin(partner, (kept, gone)) & (best > -np.inf)) | (pieces == kept)
        partner[stale] = table[stale].argmax(1)
    return renumber(categories, y)
