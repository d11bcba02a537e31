"""How long a run will take, from a few seconds' trial on this machine."""

import time
from collections.abc import Callable

import numpy as np
import torch
from timm.models.vision_transformer import VisionTransformer

from mgce.backbone.vit import Trunk
from mgce.bank.encode import encode, n_threads
from mgce.bank.views import missing_views, try_views
from mgce.config import Config
from mgce.data.collection import Collection
from mgce.experts import prototypes
from mgce.network import Network
from mgce.step import Step
from mgce.train import steps_per_epoch

CLUSTERINGS_TO_CHOOSE_K = 12  # about what the search for k costs, in clusterings of one epoch
SECONDS_PER_IMAGE, SECONDS_PER_PAIR = 2e-4, 5e-9  # of one clustering on two cores: Infomap, and the search


def expected_seconds(data: Collection, vit: VisionTransformer, config: Config) -> float:
    n, trunk, size = len(data.images), Trunk(vit), config.image_size
    sample = np.linspace(0, n - 1, min(n, 8), dtype=int)
    decode = _timed(lambda: [try_views(data.images[i], data.keys[i], [0], config) for i in sample]) / len(sample)
    crops = [np.zeros((size, size, 3), np.uint8)] * (8 if config.device == "cpu" else 256)
    crop = _timed(lambda: encode(trunk, crops, config)[1].sum().item()) / len(crops)

    steps, batch = config.epochs * steps_per_epoch(n, config), 2 * min(config.batch_size, n)
    if config.views:
        missing = missing_views(data.keys, trunk, config)
        n_decoded, n_crops = len(missing), sum(map(len, missing.values()))
    else:
        n_decoded = n_crops = 2 * batch * steps + (config.epochs + 2) * n
    step = _step_seconds(vit, encode(trunk, crops, config), batch, config) if steps else 0
    return n_decoded * decode / n_threads(config) + n_crops * crop + steps * step + clustering_seconds(n, config)


def clustering_seconds(n: int, config: Config) -> float:
    clusterings = config.epochs // config.recluster_every + 1 + CLUSTERINGS_TO_CHOOSE_K * (config.k == "auto")
    return clusterings * (n * SECONDS_PER_IMAGE + n * n * SECONDS_PER_PAIR * (config.device == "cpu"))


def in_words(seconds: float) -> str:
    if seconds < 50:
        return "under a minute"
    return f"about {max(round(seconds / 60), 1)} min" if seconds < 5400 else f"about {seconds / 3600:.1f} hours"


def _step_seconds(
    vit: VisionTransformer, encoded: tuple[torch.Tensor, torch.Tensor], batch: int, config: Config
) -> float:
    """One step of a network that is then thrown away, on blank images."""
    step, (tokens, cls) = Step(Network(vit, 1, config).to(config.device), config), encoded
    rows = torch.arange(batch * (config.irl + config.crl), device=config.device) % len(cls)
    concepts = rows[: batch * config.crl].expand(len(config.expert_scales), -1)
    step.begin_epoch(
        *prototypes(cls.expand(len(concepts), -1, -1), rows.new_zeros(len(concepts), len(cls)) + 7), 0, 0, 1
    )
    y = rows.new_zeros(batch * config.irl)
    return _timed(lambda: step.compute(tokens, rows, cls[rows], y, concepts % 8).sum().item())


def _timed(work: Callable[[], object]) -> float:
    """The second of two tries, since the first warms up."""
    work()
    began = time.perf_counter()
    work()
    return time.perf_counter() - began
