"""From pieces to categories. The sizes at which the known classes came out decide how.

If they have one size, all categories are pulled to it. If not, pieces join, and the more readily the more the
sizes differ.
"""

from typing import NamedTuple

import numpy as np
from scipy.stats import median_abs_deviation

from mgce.beyond.balance import balance
from mgce.beyond.hidden_k import affordable_k, typical_size
from mgce.beyond.join import join
from mgce.beyond.polish import to_count
from mgce.beyond.space import Space
from mgce.config import Config

# The spread is the deviation of the known classes' log sizes.
ONE_SIZE, LONG_TAIL = 0.3, 0.8  # spreads
LEAST_LINKS = 0.05  # at which two pieces join in a long tail
FEWEST_KNOWN = 5  # classes that can show a spread


class Rule(NamedTuple):
    """With no argument it is the cautious one: pieces join as in a long tail."""

    n_categories: int | None = None  # if they have one size
    spread: float = LONG_TAIL

    @property
    def least_links(self) -> float:
        return LEAST_LINKS * LONG_TAIL / float(np.clip(self.spread, ONE_SIZE, LONG_TAIL))

    @property
    def is_long_tail(self) -> bool:
        return self.spread > (ONE_SIZE + LONG_TAIL) / 2


def choose_rule(space: Space, y: np.ndarray, pieces: np.ndarray, k: int, config: Config) -> Rule:
    n_known = y.max() + 1
    if n_known < FEWEST_KNOWN:
        return Rule()
    sizes = np.bincount(pieces[pieces >= 0])
    known_size = np.median(sizes[:n_known])
    # The pieces of very large classes have one size too, which says nothing of the classes.
    if k >= affordable_k(len(y)):
        return Rule()
    joined = join(space, y, pieces, LEAST_LINKS)
    if _share_above(joined, 5 * known_size) > 1 / 3:
        return Rule()

    spread = median_abs_deviation(np.log(sizes[:n_known]), scale="normal")
    new_size = typical_size(np.where(pieces >= n_known, pieces, -1))
    if config.balance and spread < ONE_SIZE and known_size / 2 < new_size < known_size * 2:
        return Rule(max(round(sizes.sum() / known_size), n_known), spread)
    return Rule(None, spread)


def apply_rule(space: Space, y: np.ndarray, pieces: np.ndarray, rule: Rule, config: Config) -> np.ndarray:
    if rule.n_categories:
        return balance(space.vectors, y, pieces, rule.n_categories)
    return join(space, y, pieces, rule.least_links) if config.join else pieces


def join_or_split_to(space: Space, y: np.ndarray, categories: np.ndarray, rule: Rule, count: int) -> np.ndarray:
    """Join the closest categories, or split the loosest, until there are `count`."""
    categories = join(space, y, categories, rule.least_links, count)
    if (assigned := categories >= 0).any():
        categories[assigned] = to_count(space.vectors[assigned], y[assigned], categories[assigned], count)
    return categories


def _share_above(categories: np.ndarray, size: float) -> float:
    """The share of the images that lie in a category larger than `size`."""
    sizes = np.bincount(categories[categories >= 0])
    return sizes[sizes > size].sum() / len(categories)
