"""Open-set rejection: images that are unlike the known classes, or unlike every category.

All of it is judged on the frozen features. Training draws labelled classmates together, so after it they would set
a standard that no new image of their class could meet. Whitening favours them too, so the standard is set by images
that are held out from it, a fifth at a time.
"""

from collections.abc import Iterator

import numpy as np
from scipy.stats import false_discovery_control

from mgce.cluster.communities import by_size
from mgce.cluster.kmeans import means
from mgce.cluster.neighbours import nearest_among, normalise
from mgce.config import Config
from mgce.plus.join import polish
from mgce.plus.space import MOST_QUERIES, NEAREST, WELL_LABELLED, Space, components, fit_metric, reranked

REJECTED = 0.11  # share of the held-out images that fall below the threshold of familiarity
HIGHEST_P, FALSE_DISCOVERY_RATE = 0.15, 0.75  # of the images that are suspected of not belonging to a known class
OUTLIER_P = 0.055  # below which a suspect that finds no new category is an outlier
FOLDS = 5


class Novelty:
    """From 0, for a copy of labelled images, to 1, for an image that is unlike all of the run's vectors [V, D].

    It is the mean of two distances: to the nearest labelled images, and to the nearest that have a category. So an
    image of a new category lies between.
    """

    def __init__(self, vectors: np.ndarray, labelled: np.ndarray, assigned: np.ndarray) -> None:
        self.vectors, self.labelled, self.assigned = vectors, labelled, assigned

    def __call__(self, x: np.ndarray) -> np.ndarray:
        among = (self.vectors[self.labelled], self.vectors[self.assigned])
        return _mean_distance(*(nearest_among(x, others, NEAREST).cosine for others in among))

    def of_members(self, neighbours: np.ndarray) -> np.ndarray:
        """[V] of the run's own images, whose neighbours [V, n] are known. None counts as its own nearest."""
        to_labelled = nearest_among(self.vectors, self.vectors[self.labelled], NEAREST + 1).cosine
        if to_labelled.shape[1] > 1:
            to_labelled = np.where(self.labelled[:, None], to_labelled[:, 1:], to_labelled[:, :-1])
        ids, cosine = reranked(self.vectors, neighbours)
        return _mean_distance(to_labelled, -np.sort(-cosine * self.assigned[ids])[:, :NEAREST])


def _mean_distance(*cosines: np.ndarray) -> np.ndarray:
    """[N] from the cosines to two sets of images, [N, n] each. An empty set does not count."""
    similarities = [cosine.mean(1) for cosine in cosines if cosine.size]
    return np.clip(1 - np.mean(similarities, 0), 0, 1) if similarities else np.ones(len(cosines[0]))


class Familiarity:
    """How well an image fits the nearest of the categories [V] of some vectors [V, D]."""

    def __init__(self, x: np.ndarray, categories: np.ndarray) -> None:
        self.x, self.categories = x, categories
        sizes = np.bincount(categories[categories >= 0], minlength=2)
        mean = means(x, categories, len(sizes)).astype(np.float32)
        self.centres = normalise(mean)
        # The mean cosine of two members. Among n unit vectors that is (n |mean|² - 1) / (n - 1).
        self.tightness = (sizes * np.square(mean).sum(1) - 1).clip(0) / (sizes - 1).clip(1)

    def __call__(self, x: np.ndarray, without: np.ndarray | None = None) -> np.ndarray:
        """[N] the cosine to the two nearest members, plus the lead over the next category, less half the tightness.

        Each image may be tried `without` [N] one of the categories, which then counts as unrelated to it.
        """
        to_centres = x @ self.centres.T
        if without is not None:
            to_centres[np.arange(len(x)), without] = 0
        nearest = to_centres.argmax(1)
        to_next, to_nearest = np.sort(to_centres, 1)[:, -2:].T
        to_members = np.zeros(len(x))
        for category in np.unique(nearest):
            rows = nearest == category
            members = self.x[self.categories == category]
            if len(members):
                to_members[rows] = nearest_among(x[rows], members, 2).cosine.mean(1)
        return to_members + to_nearest - to_next - self.tightness[nearest] / 2


def familiarity_threshold(frozen: np.ndarray, y: np.ndarray, categories: np.ndarray, config: Config) -> float:
    """The familiarity that all but REJECTED of the run's own images [V, D] would reach, if they were new."""
    as_members, as_impostors = [], []  # an impostor is a held-out image that is tried without its own category
    for x, held in _held_out(frozen, y, categories >= 0, config):
        familiarity = Familiarity(x, np.where(held, -1, categories))
        rows = np.flatnonzero(held)[: MOST_QUERIES // FOLDS]
        rows = rows[categories[rows] < len(familiarity.centres)]  # the last ones may be wholly held out
        as_members += familiarity(x[rows]).tolist()
        as_impostors += familiarity(x[rows], without=categories[rows]).tolist()
    if not as_members:
        return -np.inf
    # If even the best impostors lie below that threshold, it moves a quarter of the way down to them.
    threshold = np.quantile(as_members, REJECTED)
    best_impostors = np.quantile(as_impostors, 0.95)
    return float(threshold - max(threshold - best_impostors, 0) / 4)


def p_values(frozen: np.ndarray, y: np.ndarray, config: Config) -> np.ndarray:
    """[V] conformal p-values: the share of the labelled images that, held out, score as low as this image does.

    The score is its familiarity. Images of an unseen class come in groups, so the score is lower if the image is near
    other unlabelled ones, and if their scores are low too.
    """
    if (y >= 0).mean() < WELL_LABELLED or (y < 0).sum() <= NEAREST:
        return np.ones(len(y))
    scores = np.zeros(len(y))  # an unlabelled image's mean over the folds
    above_midpoint = np.zeros(len(y))
    held_out_scores = []
    for x, held in _held_out(frozen, y, y >= 0, config):
        queries = held | (y < 0)
        familiarity_of = Familiarity(x, np.where(held, -1, y))
        familiarity = familiarity_of(x[queries])
        ids, cosine = nearest_among(x[queries], x[queries], NEAREST)  # the first of each is itself
        score = familiarity - cosine[:, 1:].mean(1)
        score += score[ids[:, 1:]].mean(1)
        scores[queries] += score / FOLDS
        held_out_scores += score[held[queries]].tolist()

        # An image that is nearer in familiarity to the median member than to the best impostors is never rejected.
        members = familiarity[held[queries]]
        impostors = familiarity_of(x[held], without=y[held].clip(max=len(familiarity_of.centres) - 1))
        midpoint = (np.median(members) + np.quantile(impostors, 0.95)) / 2
        above_midpoint[queries] += familiarity - midpoint
    n_lower = np.searchsorted(np.sort(held_out_scores), scores)
    return np.where(above_midpoint > 0, 1, (n_lower + 1) / (len(held_out_scores) + 1))


def reject_unfamiliar(space: Space, y: np.ndarray, categories: np.ndarray, p: np.ndarray, min_size: int) -> np.ndarray:
    """Unlikely members leave the known classes, as far as Benjamini and Hochberg's rule finds that there are any.

    Neighbours among them start a new category, and k-means returns those that belonged. The least likely of the
    images that are then still in a known class are outliers.
    """
    n_known = y.max() + 1
    guessed = (y < 0) & (categories >= 0) & (categories < n_known)
    suspect = np.zeros(len(y), bool)
    suspect[guessed] = (false_discovery_control(p[guessed]) < FALSE_DISCOVERY_RATE) & (p[guessed] < HIGHEST_P)
    if suspect.sum() < min_size:  # a few bad fits turn up by chance
        return categories

    ids = space.unsmoothed_table.ids[:, :NEAREST]
    chains = components(ids, suspect[:, None] & suspect[ids])
    groups = by_size(np.where(suspect, chains, -1), min_size=2)
    found = polish(space, y, np.where(groups >= 0, categories.max() + 1 + groups, categories))
    return np.where(suspect & (found < n_known) & (p < OUTLIER_P), -1, found)


def _held_out(x: np.ndarray, y: np.ndarray, among: np.ndarray, config: Config) -> Iterator[tuple[np.ndarray, ...]]:
    """For each fifth of the images `among` [V]: x, whitened without their labels, and their mask."""
    if among.sum() <= FOLDS:
        return
    fold = np.where(among, among.cumsum() % FOLDS, -1)
    for number in range(FOLDS):
        held = fold == number
        yield fit_metric(x, np.where(held, -1, y), config).whiten(x), held
