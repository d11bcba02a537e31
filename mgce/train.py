"""Algorithm 2: find concepts, learn from them, and again.

The only labels here are y [N]: a known class's number, or -1. Scoring is the caller's business.
"""

import math
import warnings
from collections.abc import Callable, Iterator
from itertools import tee
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mgce import sampling
from mgce.config import Config
from mgce.experts import Clustering, prototypes
from mgce.machine.memory import mixed_precision
from mgce.network import Network
from mgce.sampling import Views
from mgce.step import Step


class Epoch(NamedTuple):
    number: int  # of epochs trained; 0 is the frozen backbone
    features: Tensor  # [N, D]
    clustering: Clustering | None  # None between two re-clusterings
    losses: dict[str, float]  # means over the epoch's steps


class Draw(NamedTuple):
    """The images of one step."""

    images: np.ndarray  # [2B + B'] the instance batch, then the concept batch
    views: np.ndarray  # [2B + B'] which view of each
    y: np.ndarray  # [2B] the classes of the instance batch
    concepts: np.ndarray  # [E, B'] the concepts of the concept batch


def train(
    step: Step,
    views: Views,
    y: np.ndarray,
    find_concepts: Callable[[Tensor, Tensor], Clustering],
    find_partners: Callable[[np.ndarray, int], np.ndarray] | None = None,
    start: int = 0,
    on_step: Callable[[], object] = lambda: None,
) -> Iterator[Epoch]:
    """Yields the state before the first epoch, and after each. A resumed run has trained `start` epochs already.

    The paper's `find_concepts` is that of experts.py. It needs no `find_partners`: both views show the same image.
    """
    config = step.config
    losses: dict[str, float] = {}
    for epoch in range(start, config.epochs + 1):
        z, v = embed(step.network, views, config)
        clustering = None
        if epoch % config.recluster_every == 0 or epoch in (start, config.epochs):
            clustering = find_concepts(z, v)
            concepts = clustering.concepts
        yield Epoch(epoch, z, clustering, losses)
        if epoch < config.epochs:
            if step.extra:
                step.extra.begin_epoch(z, concepts, epoch, y)
            partners = find_partners(concepts, epoch) if find_partners else None
            losses = train_epoch(step, views, y, v, concepts, epoch, on_step, partners)


def train_epoch(
    step: Step,
    views: Views,
    y: np.ndarray,
    v: Tensor,
    concepts: np.ndarray,
    epoch: int,
    on_step: Callable[[], object],
    partners: np.ndarray | None = None,
) -> dict[str, float]:
    """Fills the memory from the projections v [E, N, D] and concepts [E, N], then takes an epoch's steps."""
    config = step.config
    concepts = np.where(concepts.max(1, keepdims=True) >= 1, concepts, -1)  # one concept has no contrast
    if config.crl and (concepts < 0).all(1).any():
        warnings.warn(
            "an expert found fewer than two concepts, so training goes on without its concept loss: "
            "lower threshold if most images are outliers, or k if they form one group",
            stacklevel=1,
        )
    mu, live = prototypes(v, torch.from_numpy(concepts).to(v.device))
    step.begin_epoch(mu, live, *schedule(epoch, config))

    # The batches are drawn as they are needed, so that a GPU works on one while the next is drawn.
    batches, batches_to_read = tee(plan_epoch(y, concepts, views.n_views, epoch, config, partners))
    stream = views.stream((batch.images, batch.views) for batch in batches_to_read)
    total = torch.zeros(len(step.loss_names), device=config.device)
    for tokens, batch in zip(stream, batches, strict=True):
        batch_y = torch.from_numpy(batch.y).to(config.device, non_blocking=True)
        batch_concepts = torch.from_numpy(batch.concepts).to(config.device, non_blocking=True)
        total += step(tokens, batch_y, batch_concepts, batch.images)
        on_step()
    if not total.isfinite().all():
        advice = "lower lr, or look for a NaN in extra_loss" if step.extra else "lower lr"
        raise ValueError(f"the loss is not finite in epoch {epoch + 1}: {advice}")
    return dict(zip(step.loss_names, (total / steps_per_epoch(len(y), config)).tolist(), strict=True))


def plan_epoch(
    y: np.ndarray, concepts: np.ndarray, n_views: int, epoch: int, config: Config, partners: np.ndarray | None = None
) -> Iterator[Draw]:
    """Draws the batch of each step."""
    rng = np.random.default_rng([config.seed, epoch])  # by epoch, so a resumed run draws the same
    size = min(config.batch_size, len(y))
    nothing = (np.empty(0, int), np.empty(0, int))
    draw = sampling.random_concept_batches if config.concept_batch == "random" else sampling.balanced_concept_batches
    instance_batches = sampling.instance_batches(y, size, n_views, rng, partners)
    concept_batches = draw(concepts, size, n_views, rng)
    for _ in range(steps_per_epoch(len(y), config)):
        instance_images, instance_views = next(instance_batches) if config.has_instance_batch else nothing
        concept_images, concept_views = next(concept_batches) if config.crl else nothing
        images = np.concatenate([instance_images, concept_images])
        views = np.concatenate([instance_views, concept_views])
        yield Draw(images, views, y[instance_images], concepts[:, concept_images])


def steps_per_epoch(n_images: int, config: Config) -> int:
    return max(n_images // config.batch_size, 1)


def schedule(epoch: int, config: Config) -> tuple[float, float, float]:
    """The learning rate, α (Eq. 20) and the teacher's temperature (Eq. 3) in an epoch, counted from 0."""
    lr = config.lr * (0.001 + 0.999 * (1 + math.cos(math.pi * epoch / config.epochs)) / 2)

    def done(span: float) -> float:  # from 0 to 1 over the first `span` epochs
        return min(epoch / span, 1) if span > 0 else 1

    lr *= 0.1 + 0.9 * done(min(config.lr_warmup, config.epochs // 2))
    alpha = config.alpha * (0.1 + 0.9 * done(config.alpha_warmup * config.epochs))
    return lr, alpha, 0.07 - 0.03 * done(config.teacher_epochs - 1)


@torch.no_grad()
def embed(network: Network, views: Views, config: Config) -> tuple[Tensor, Tensor]:
    """Every image's centre crop -> features z [N, D] and the experts' projections v [E, N, D]."""
    pieces = np.array_split(np.arange(len(views)), math.ceil(len(views) / 512))
    z, v = [], []
    for tokens in views.stream((images, np.zeros_like(images)) for images in pieces):
        with mixed_precision(config.device, config.precision):
            z.append(network.last(tokens))
            v.append(network.project(z[-1]))
    return torch.cat(z), torch.cat(v, 1)
