"""The experts: their granularities, their concepts and their memory (Algorithm 1; Eq. 10, 12, 13).

Shapes: E experts, N images, a batch of B, C prototypes each (padded), D channels. -1 marks an outlier.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mgce.cluster.choose_k import LARGEST_K, SCORES, choose_k, largest_k
from mgce.cluster.communities import by_size, infomap_each
from mgce.cluster.graph import EdgeRule, knn_graph
from mgce.cluster.merge import join_copies
from mgce.cluster.neighbours import Neighbours, nearest, unit
from mgce.config import Config


class Neighbourhoods(NamedTuple):
    vectors: np.ndarray  # [N, D] of unit length
    table: Neighbours  # the k nearest of each


class Clustering(NamedTuple):
    """What the experts make of the images. The last two fields are the first expert's, for inference."""

    concepts: np.ndarray  # [E, N]
    space: Any  # the Neighbourhoods that its graph was built on. Another clusterer may add fields of its own
    modules: np.ndarray  # [N] Infomap's answer, with nothing dropped


def edge_rule(config: Config) -> EdgeRule:
    return EdgeRule(config.threshold, config.similarity, config.edges)


def neighbourhoods(features: Tensor, k: int, config: Config, earlier: Neighbourhoods | None = None) -> Neighbourhoods:
    """Of features [N, D]. The search is quadratic, so an earlier one is taken if it holds the answer."""
    x = unit(features.cpu().numpy())
    if earlier and k <= earlier.table.ids.shape[1] + 1 and np.array_equal(x, earlier.vectors):
        return Neighbourhoods(x, earlier.table.first(k))
    return Neighbourhoods(x, nearest(x, k, config.device, config.search))


def neighbours_to_search(y: np.ndarray, config: Config) -> int:
    """Enough for each of Algorithm 1's candidates, and as a rule for the experts at the one that it chooses."""
    if config.k_search == "literal":
        return LARGEST_K
    limit = largest_k(len(y), max(len(np.unique(y[y >= 0])), 1))
    return min(max(limit, *expert_ks(limit, config.expert_scales)), LARGEST_K)


def algorithm_1(table: Neighbours, y: np.ndarray, config: Config) -> tuple[int, list[list[float]]]:
    """The chosen k, and the scores of its candidates."""
    k, scores = choose_k(
        table, y, edge_rule(config), guarded=config.k_search == "guarded", use_labels=config.labels_in_search,
        min_size=config.min_concept_size, seed=config.seed, workers=config.workers, verbose=config.verbose,
    )  # fmt: skip
    return k, scores[SCORES].to_numpy().tolist()


def expert_ks(k: int, scales: tuple[float, ...]) -> list[int]:
    """Eq. 13: k, kR and k/R, or any other multiples. Fewer neighbours give finer concepts."""
    return [max(round(k * scale), 2) for scale in scales]


def find_concepts(
    z: Tensor, v: Tensor, y: np.ndarray, k: int, config: Config, earlier: Neighbourhoods | None = None
) -> Clustering:
    """Each expert's concepts, from the features z [N, D] or from their projections v [E, N, D]."""
    ks = expert_ks(k, config.expert_scales)
    sources = v if config.graph_on == "projection" else [z]  # on z, one neighbour search serves all
    spaces = [neighbourhoods(x, max(*ks, config.min_size), config, earlier) for x in sources]
    modules = semi_infomap_each(spaces, ks, y, config)
    concepts = np.stack([by_size(own, config.min_concept_size) for own in modules])
    return Clustering(concepts, Neighbourhoods(spaces[0].vectors, spaces[0].table.first(ks[0])), modules[0])


def semi_infomap_each(spaces: list[Any], ks: list[int], y: np.ndarray, config: Config) -> list[np.ndarray]:
    """Semi-Infomap at every k, side by side -> modules [N] each. Neighbourhoods per k, or one for all."""
    jobs = [(expert % len(spaces), k) for expert, k in enumerate(ks)]
    distinct = sorted(set(jobs), key=lambda job: -job[1])  # the slowest first
    graphs = (knn_graph(spaces[i].table, k, y, edge_rule(config)) for i, k in distinct)
    modules = dict(zip(distinct, infomap_each(graphs, config.seed, config.workers), strict=True))
    return [join_copies(modules[i, k], spaces[i].vectors, spaces[i].table) for i, k in jobs]


def prototypes(v: Tensor, concepts: Tensor) -> tuple[Tensor, Tensor]:
    """Eq. 10: each concept's mean, at unit length. v [E, N, D], concepts [E, N] -> mu [E, C, D], live [E, C]

    C is a power of two, so that the step's shapes seldom change.
    """
    counts = concepts.amax(1) + 1
    capacity = 2 ** math.ceil(math.log2(max(int(counts.max()), 2)))
    sums = v.new_zeros(len(v), 1 + capacity, v.shape[-1])  # row 0 collects the outliers
    for total, v_r, concepts_r in zip(sums, v, concepts, strict=True):
        total.index_add_(0, concepts_r + 1, v_r)
    return F.normalize(sums[:, 1:], dim=-1), torch.arange(capacity, device=v.device) < counts[:, None]


def update_memory(mu: Tensor, v: Tensor, concepts: Tensor, eta: float) -> Tensor:
    """Eq. 12, image by image and renormalised. mu [E, C, D], v [E, B, D], concepts [E, B] -> [E, C, D]

    For each expert it is this loop, which would cost a GPU hundreds of launches:

        for v_i, c in zip(v, concepts):
            mu[c] = unit(η * mu[c] + (1 - η) * v_i)

    Concepts do not touch each other, so in each round every concept takes one of its images at once. An update
    shrinks what came before it at least by η / (1 - 2η), so only a concept's last few images (8 at η = 0.1)
    leave a trace in float32, and that many rounds are enough.
    """
    (n_experts, capacity, width), size = mu.shape, v.shape[1]
    shrink = max(eta, 1e-9) / (1 - 2 * eta) if eta < 0.33 else None
    rounds = min(math.ceil(math.log(1e-7, shrink)), size) if shrink else size

    # A table of which image each concept takes in each round, counted back from the last. -1 is none.
    later = (concepts[:, :, None] == concepts[:, None]).triu(1).sum(-1)  # [E, B] images of its concept after it
    slot = torch.where((concepts >= 0) & (later < rounds), later * capacity + concepts, rounds * capacity)
    image = concepts.new_full((n_experts, (rounds + 1) * capacity), -1)  # the extra round takes the unused
    image.scatter_(1, slot, torch.arange(n_experts * size, device=v.device).view(n_experts, size))
    for chosen in reversed(image.split(capacity, 1)[:rounds]):  # [E, C]
        v_i = v.reshape(-1, width).index_select(0, chosen.clamp(min=0).flatten()).view_as(mu)
        mu = torch.where(chosen[..., None] >= 0, F.normalize(v_i.lerp_(mu, eta), dim=-1), mu)
    return mu
