"""How long a run will take, from a few seconds' trial on this machine."""

import time
from collections.abc import Callable

import numpy as np
import torch
from timm.models.vision_transformer import VisionTransformer

from mgce.backbone.vit import Trunk
from mgce.bank.encode import encode, n_threads
from mgce.bank.fill import missing_views, try_views
from mgce.config import Config
from mgce.data.collection import Collection
from mgce.network import Network
from mgce.step import Step
from mgce.train import steps_per_epoch

CLUSTERINGS_TO_CHOOSE_K = 12  # about what the search for k costs, in clusterings of one epoch
SECONDS_PER_IMAGE, SECONDS_PER_PAIR = 2e-4, 5e-9  # of one clustering on two cores: Infomap, and the search


def expected_seconds(data: Collection, vit: VisionTransformer, config: Config) -> float:
    n, trunk = len(data.images), Trunk(vit)
    sample = np.linspace(0, n - 1, min(n, 8), dtype=int)
    per_image = _timed(lambda: [try_views(data.images[i], data.keys[i], [0], config) for i in sample]) / len(sample)
    blank = [np.zeros((config.image_size, config.image_size, 3), np.uint8)] * (8 if config.device == "cpu" else 256)
    per_crop = _timed(lambda: encode(trunk, blank, config)[1].cpu()) / len(blank)
    n_steps = config.epochs * steps_per_epoch(n, config)
    batch = 2 * min(config.batch_size, n)
    per_step = _step_seconds(vit, batch, config) if n_steps else 0

    if config.views:
        missing = missing_views(data.keys, trunk, config)
        n_decoded = len(missing)
        n_crops = sum(map(len, missing.values()))
    else:  # two batches in each step, and all images for each epoch's features
        n_decoded = n_crops = 2 * batch * n_steps + (config.epochs + 2) * n
    decoding = n_decoded * per_image / n_threads(config)
    return decoding + n_crops * per_crop + n_steps * per_step + clustering_seconds(n, config)


def clustering_seconds(n: int, config: Config) -> float:
    clusterings = config.epochs // config.recluster_every + 1 + CLUSTERINGS_TO_CHOOSE_K * (config.k == "auto")
    return clusterings * (n * SECONDS_PER_IMAGE + n * n * SECONDS_PER_PAIR * (config.device == "cpu"))


def in_words(seconds: float) -> str:
    if seconds < 50:
        return "under a minute"
    return f"about {max(round(seconds / 60), 1)} min" if seconds < 5400 else f"about {seconds / 3600:.1f} hours"


def _step_seconds(vit: VisionTransformer, batch: int, config: Config) -> float:
    """One step of a network that is then thrown away, on blank tokens of one class and one concept."""
    device = config.device
    n_experts = len(config.expert_scales)
    n_tokens, width = Trunk(vit).shape
    step = Step(Network(vit, 1, config).to(device), config)
    mu = torch.ones(n_experts, 2, width, device=device) / width**0.5
    step.begin_epoch(mu, torch.ones(n_experts, 2, dtype=torch.bool, device=device), lr=0, alpha=0, tau_t=1)

    y = torch.zeros(batch if config.irl else 0, dtype=torch.long, device=device)
    concepts = torch.zeros(n_experts, batch if config.crl else 0, dtype=torch.long, device=device)
    store = torch.ones(8, n_tokens, width, dtype=torch.bfloat16, device=device)
    rows = torch.arange(len(y) + concepts.shape[1], device=device) % len(store)
    return _timed(lambda: step.compute(store, rows, store[rows, 0].float(), y, concepts).cpu())


def _timed(work: Callable[[], object]) -> float:
    """The second of two tries, since the first warms up."""
    work()
    began = time.perf_counter()
    work()
    return time.perf_counter() - began
