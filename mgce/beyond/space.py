"""Before the graph is built: let the labels shape the metric, average out noise, and notice real outliers."""

from typing import NamedTuple

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from mgce.cluster.kmeans import means
from mgce.cluster.neighbours import Neighbours, nearest
from mgce.config import Config

SHRINKAGE = 0.3  # of the mean variance, added in every direction, since a few labels cannot see them all
COMPANY = 0.5  # of the usual cosine: an image needs a few neighbours at least this near


class Metric(NamedTuple):
    centre: np.ndarray  # [D]
    axes: np.ndarray  # [R, D] orthonormal: the directions in which classmates differ
    damping: np.ndarray  # [R] from 0, which leaves a direction alone, to 1, which removes it

    def whiten(self, x: np.ndarray) -> np.ndarray:
        """(x - centre) (Σ + εI)^(-1/2), at unit length. [N, D] -> [N, D]"""
        x = x - self.centre
        return normalise(x - (x @ self.axes.T * self.damping) @ self.axes)


def within_class_metric(x: np.ndarray, y: np.ndarray) -> Metric:
    """Σ is the covariance of the labelled vectors about their own class's mean: pose, light, background."""
    residuals = x[y >= 0] - means(x, y, y.max() + 1)[y[y >= 0]]
    _, spread, axes = np.linalg.svd(residuals.astype(np.float32), full_matrices=False)
    variance = spread**2
    floor = SHRINKAGE * variance.sum() / x.shape[1] + 1e-10  # ε. With no two classmates, nothing is damped
    return Metric(x.mean(0), axes, 1 - np.sqrt(floor / (variance + floor)))


def anchor(z: Tensor, frozen: Tensor) -> Tensor:
    """Halfway back to the frozen feature, which still tells apart what no label or concept does. [N, D] each"""
    return F.normalize(z, dim=-1) + F.normalize(frozen.float(), dim=-1)


def smooth(x: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Halfway to the mean of its nearest neighbours. x [N, D], ids [N, n] -> [N, D]"""
    return normalise(x + sum(x[column] for column in ids.T) / max(ids.shape[1], 1))


def lacks_company(cosine: np.ndarray, labelled: np.ndarray, bar: float) -> np.ndarray:
    """A real outlier: too few images are like it to make a category, and none of those has a label.

    cosine and labelled, of the min_size - 1 nearest: [..., min_size - 1] -> [...]
    """
    near = cosine >= bar
    return ~near.all(-1) & ~(near & labelled).any(-1)


class Space(NamedTuple):
    """Where an expert's graph is built. In the paper's method the first two fields equal the next two."""

    vectors: np.ndarray  # [N, D] of unit length
    table: Neighbours
    unsmoothed: np.ndarray  # [N, D] what a new image is compared with
    unsmoothed_table: Neighbours
    metric: Metric | None
    bar: float  # of lacks_company
    strays: np.ndarray  # [N] bool: the unlabelled images that lack it


def make_space(x: np.ndarray, y: np.ndarray, k: int, config: Config) -> Space:
    """From unit vectors x [N, D], with tables of at least k neighbours."""
    metric = within_class_metric(x, y) if config.whiten else None
    own = vectors = metric.whiten(x) if metric else x
    first = table = nearest(own, max(k, config.smooth + 1, config.min_size), config.device, config.search)
    if config.smooth:
        vectors = smooth(own, first.ids[:, : config.smooth])
        table = nearest(vectors, k, config.device, config.search)
    ids, cosine = first.first(config.min_size)
    usual = float(np.median(cosine[:, -1])) if cosine.size else 0
    bar = COMPANY * usual if usual > 0 else -2  # among a handful of images, none stands out
    return Space(vectors, table, own, first, metric, bar, lacks_company(cosine, y[ids] >= 0, bar) & (y < 0))


def normalise(x: np.ndarray) -> np.ndarray:
    """Unit rows. A zero row, which centring can make, stays zero."""
    return (x / np.maximum(np.linalg.norm(x, axis=-1, keepdims=True), 1e-12)).astype(np.float32, copy=False)
