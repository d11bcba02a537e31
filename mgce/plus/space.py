"""Before the graph is built: let the labels shape the metric, average out noise, and notice real outliers."""

import math
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from mgce.cluster.kmeans import means
from mgce.cluster.neighbours import Neighbours, nearest, nearest_among, normalise
from mgce.config import Config

# Multiples of the mean variance, added in every direction: labels are few, and neighbours not always classmates.
SHRINKAGE, NEIGHBOURS_SHRINKAGE = 0.3, 2
ISOLATED = 0.4  # of the usual cosine: an image needs a few neighbours at least this near
NEAREST, LINKS, VOTERS, SEARCHED = 3, 10, 20, 32  # neighbours: taken for classmates; in joining; in confidence; in all
MISLABELLED = 0.3  # of cosine
WELL_LABELLED = 1 / 3  # share of the images with a label, from which the labels show all that a class looks like
MOST_QUERIES = 2000


class Metric(NamedTuple):
    centre: np.ndarray  # [D]
    axes: np.ndarray  # [R, D] orthonormal: the directions in which classmates differ
    damping: np.ndarray  # [R] from 0, which leaves a direction alone, to 1, which removes it

    @classmethod
    def none(cls, width: int) -> Self:
        """It leaves unit vectors as they are."""
        return cls(np.zeros(width, np.float32), np.zeros((0, width), np.float32), np.zeros(0, np.float32))

    def whiten(self, x: np.ndarray) -> np.ndarray:
        """(x - centre) (Σ + εI)^(-1/2), at unit length. [N, D] -> [N, D]"""
        x = x - self.centre
        return normalise(x - (x @ self.axes.T * self.damping) @ self.axes)


def damp(centre: np.ndarray, differences: np.ndarray, shrinkage: float) -> Metric:
    """Σ is the covariance of these differences [M, D] within classes: pose, light, background."""
    if len(differences) < len(centre):  # then this is the cheaper way
        _, singular_values, axes = np.linalg.svd(differences, full_matrices=False)
        variance = singular_values**2
    else:
        variance, columns = np.linalg.eigh(differences.T @ differences)
        variance, axes = variance.clip(0), columns.T
    floor = shrinkage * variance.sum() / len(centre) + 1e-10  # ε. With no difference, nothing is damped
    return Metric(centre, axes, 1 - np.sqrt(floor / (variance + floor)))


def fair_centre(x: np.ndarray) -> np.ndarray:
    """The mean of x [N, D]. If most images form one crowd, each is weighed against the crowd around it.

    The plain mean would lie inside that crowd, and leave nothing of it but noise.
    """
    sample = x[:: math.ceil(len(x) / 1024)]
    distance = 1 - sample @ sample.T
    to_fifth_nearest = np.quantile(distance, min(5 / len(sample), 0.2), axis=1)
    radius = 2 * np.median(to_fifth_nearest) + 1e-5
    crowd = (distance <= radius).sum(1).clip(1)  # the images around each
    if np.median(crowd) <= len(sample) / 3:
        return x.mean(0)
    return np.average(sample, 0, weights=1 / crowd).astype(np.float32)


def fit_metric(x: np.ndarray, y: np.ndarray, config: Config) -> Metric:
    """From how the labelled vectors differ from their own class's mean."""
    if not config.whiten:
        return Metric.none(x.shape[1])
    class_means = means(x, y, y.max() + 1).astype(np.float32)
    return damp(fair_centre(x), x[y >= 0] - class_means[y[y >= 0]], SHRINKAGE)


def whiten_by_neighbours(x: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """An image's nearest neighbours, ids [N, n], are mostly its classmates, and every class has those."""
    sample = slice(None, None, math.ceil(len(x) / 10_000))
    differences = x[sample, None] - x[ids[sample]]
    return damp(np.zeros_like(x[0]), differences.reshape(-1, x.shape[1]), NEIGHBOURS_SHRINKAGE).whiten(x)


def reranked(x: np.ndarray, ids: np.ndarray) -> Neighbours:
    """Each image's candidates, ids [N, n], by their cosine in x [N, D]. It saves a search, which is quadratic."""
    cosine = np.zeros(ids.shape, np.float32)
    for place, column in enumerate(ids.T):
        cosine[:, place] = np.einsum("nd,nd->n", x, x[column])
    order = np.argsort(-cosine, axis=1, kind="stable")
    return Neighbours(np.take_along_axis(ids, order, 1), np.take_along_axis(cosine, order, 1))


def anchor(x: np.ndarray, frozen: np.ndarray) -> np.ndarray:
    """Halfway back to the frozen feature, which still tells apart what no label or concept does. Unit [N, D] each"""
    return normalise(x + frozen)


def smooth(x: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Halfway to the mean of its nearest neighbours. x [N, D], ids [N, n] -> [N, D]"""
    return normalise(x + sum(x[column] for column in ids.T) / max(ids.shape[1], 1))


def is_isolated(cosine: np.ndarray, labelled: np.ndarray, threshold: float) -> np.ndarray:
    """A real outlier: too few images are like it to make a category, and none of those has a label.

    cosine and labelled, of the min_size - 1 nearest: [..., min_size - 1] -> [...]
    """
    near = cosine >= threshold
    return ~near.all(-1) & ~(near & labelled).any(-1)


class Space(NamedTuple):
    """Where an expert's graph is built. In the paper's method the first two fields equal the next two."""

    vectors: np.ndarray  # [N, D] of unit length
    table: Neighbours
    unsmoothed: np.ndarray  # [N, D] what a new image is compared with
    unsmoothed_table: Neighbours
    metric: Metric
    threshold: float  # of is_isolated
    outliers: np.ndarray  # [N] bool: the unlabelled images that are isolated


def make_space(x: np.ndarray, y: np.ndarray, k: int, config: Config) -> Space:
    """From unit vectors x [N, D], with a table of at least k neighbours."""
    metric = fit_metric(x, y, config)
    unsmoothed = vectors = metric.whiten(x)
    width = max(k, config.smooth + 1, config.min_size, SEARCHED)
    unsmoothed_table = table = nearest(unsmoothed, width, config.device, config.search)
    if config.whiten:
        vectors = whiten_by_neighbours(vectors, table.ids[:, :NEAREST])
        table = reranked(vectors, table.ids)
    if config.smooth:
        vectors = smooth(vectors, table.ids[:, : config.smooth])
        table = reranked(vectors, table.ids)

    ids, cosine = unsmoothed_table.first(config.min_size)
    usual = _usual_cosine(x, y, cosine, config)
    threshold = ISOLATED * usual if usual > 0 else -2  # among a handful of images, none stands out
    outliers = is_isolated(cosine, y[ids] >= 0, threshold) & (y < 0) & config.polish
    return Space(vectors, table, unsmoothed, unsmoothed_table, metric, threshold, outliers)


def _usual_cosine(x: np.ndarray, y: np.ndarray, cosine: np.ndarray, config: Config) -> float:
    """The median of the last column of `cosine` [N, n]: how near an image's nth neighbour usually is.

    Whitening draws the labelled images closer together than any other can be. Where they are many, they would set a
    standard that makes outliers of the rest. So a fifth of them lose their labels, and only unlabelled images count.
    """
    if not cosine.size:
        return 0
    labelled = y >= 0
    if not config.whiten or labelled.mean() < WELL_LABELLED:
        return float(np.median(cosine[:, -1]))
    shown = np.where(labelled.cumsum() % 5 == 0, -1, y)
    whitened = fit_metric(x, shown, config).whiten(x)
    queries = whitened[shown < 0][:MOST_QUERIES] if (shown < 0).any() else whitened
    return float(np.median(nearest_among(queries, whitened, cosine.shape[1] + 1).cosine[:, -1]))  # the first is itself


def plausible_labels(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """y [N] without the labels of images that look far more like another known class. A class keeps most of its own.

    A wrong label would hand the piece around it to the wrong class, and whitening would blur the two.
    """
    rows = np.flatnonzero(y >= 0)
    if not len(rows):
        return y
    labelled, classes, counts = normalise(x[rows] - x.mean(0)), y[rows], np.bincount(y[rows])
    sums = means(labelled, classes, len(counts)) * counts[:, None]
    to_own = (labelled * normalise(sums[classes] - labelled)).sum(1)
    to_others = np.where(classes[:, None] == np.arange(len(counts)), -1, labelled @ normalise(sums).T)
    is_odd = to_others.max(1) > to_own + MISLABELLED
    is_odd &= (np.bincount(classes, is_odd) < counts / 2)[classes]
    return np.where(np.isin(np.arange(len(y)), rows[is_odd]), -1, y)


def label_agreement(x: np.ndarray, y: np.ndarray) -> float:
    """The share of the labelled images' three nearest labelled images that are of their class."""
    x, y = x[y >= 0], y[y >= 0]
    if len(y) < 2:
        return 1
    ids = nearest_among(x[:MOST_QUERIES], x, 4).ids[:, 1:]  # the first is the image itself
    return float((y[ids] == y[:MOST_QUERIES, None]).mean())


def components(ids: np.ndarray, is_link: np.ndarray) -> np.ndarray:
    """[N] the connected components of the graph that links images to some of their neighbours: [N, n] each."""
    source, column = np.nonzero(is_link)
    links = csr_array((np.ones(len(source), bool), (source, ids[source, column])), (len(ids), len(ids)))
    return connected_components(links, directed=False)[1].astype(np.int64)
