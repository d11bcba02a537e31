"""The experts: their granularities, their concepts and their memory (Eq. 10, 12, 13).

Shapes: E experts, N images, a batch of B, C prototypes each (padded), D channels. -1 marks an outlier.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mgce.beyond.polish import polish
from mgce.beyond.space import Space, make_space
from mgce.cluster.communities import by_size, infomap_each
from mgce.cluster.graph import EdgeRule, knn_graph
from mgce.cluster.neighbours import unit
from mgce.config import Config


class Clustering(NamedTuple):
    """What the experts make of the images. The last two fields are the first expert's, for inference."""

    concepts: np.ndarray  # [E, N]
    space: Space  # the vectors that its graph was built on, and their k nearest
    modules: np.ndarray  # [N] Infomap's answer, with nothing dropped


def edge_rule(config: Config) -> EdgeRule:
    return EdgeRule(config.threshold, config.similarity, config.edges)


def expert_ks(k: int, scales: tuple[float, ...]) -> list[int]:
    """Eq. 13: k, kR and k/R, or any other multiples. Fewer neighbours give finer concepts."""
    return [max(round(k * scale), 2) for scale in scales]


def generate_concepts(z: Tensor, v: Tensor, y: np.ndarray, k: int, config: Config) -> Clustering:
    """Semi-Infomap for every expert, from features z [N, D] or their projections v [E, N, D]."""
    ks = expert_ks(k, config.expert_scales)
    sources = v if config.graph_on == "projection" else [z]  # on z, one neighbour search serves all
    spaces = [make_space(unit(x.cpu().numpy()), y, max(ks), config) for x in sources]
    jobs = [(expert % len(spaces), k_r) for expert, k_r in enumerate(ks)]
    distinct = sorted(set(jobs), key=lambda job: -job[1])  # the slowest first
    graphs = (knn_graph(spaces[space].table, k_r, y, edge_rule(config)) for space, k_r in distinct)
    modules = dict(zip(distinct, infomap_each(graphs, config.seed, config.workers), strict=True))
    concepts = [by_size(modules[job], config.min_concept_size) for job in jobs]
    if config.polish:
        concepts = [polish(spaces[space], y, own) for (space, _), own in zip(jobs, concepts, strict=True)]
    return Clustering(np.stack(concepts), spaces[0]._replace(table=spaces[0].table.first(ks[0])), modules[jobs[0]])


def prototypes(v: Tensor, concepts: Tensor) -> tuple[Tensor, Tensor]:
    """Eq. 10: each concept's mean, at unit length. v [E, N, D], concepts [E, N] -> mu [E, C, D], live [E, C]

    C is a power of two, so that the step's shapes seldom change.
    """
    counts = concepts.amax(1) + 1
    capacity = 1 << max(int(counts.max()) - 1, 1).bit_length()
    sums = v.new_zeros(len(v), 1 + capacity, v.shape[-1])  # row 0 collects the outliers
    for total, v_r, concepts_r in zip(sums, v, concepts, strict=True):
        total.index_add_(0, concepts_r + 1, v_r)
    return F.normalize(sums[:, 1:], dim=-1), torch.arange(capacity, device=v.device) < counts[:, None]


def update_memory(mu: Tensor, v: Tensor, concepts: Tensor, eta: float) -> Tensor:
    """Eq. 12, image by image and renormalised. mu [E, C, D], v [E, B, D], concepts [E, B] -> [E, C, D]

    Concepts do not touch each other, so in each round every concept takes one of its images. An update
    shrinks what came before it at least by η / (1 - 2η), so only a concept's last few images (8 at η = 0.1)
    leave a trace in float32.
    """
    (n_experts, capacity, width), size = mu.shape, v.shape[1]
    shrink = max(eta, 1e-9) / (1 - 2 * eta) if eta < 0.33 else None
    rounds = min(math.ceil(math.log(1e-7, shrink)), size) if shrink else size

    later = (concepts[:, :, None] == concepts[:, None]).triu(1).sum(-1)  # [E, B] images of its concept after it
    slot = torch.where((concepts >= 0) & (later < rounds), later * capacity + concepts, rounds * capacity)
    image = concepts.new_full((n_experts, (rounds + 1) * capacity), -1)  # the extra round takes the unused
    image.scatter_(1, slot, torch.arange(n_experts * size, device=v.device).view(n_experts, size))
    for chosen in reversed(image.split(capacity, 1)[:rounds]):  # [E, C]
        v_i = v.reshape(-1, width).index_select(0, chosen.clamp(min=0).flatten()).view_as(mu)
        mu = torch.where(chosen[..., None] >= 0, F.normalize(v_i.lerp_(mu, eta), dim=-1), mu)
    return mu
