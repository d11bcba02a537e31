"""The paper's losses, one pure function per equation.

Shapes: an instance batch has 2B rows, where rows i and i + B are two views of one image. A concept batch has
B rows. There are E experts, and each has C prototypes, of which those in `live` exist and the rest are
padding. -1 marks an unlabelled image or an outlier.

Masks take the place of indexing throughout, so no shape depends on the data and a GPU never waits for the host.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

NEVER = -1e4  # a logit whose probability is 0. Unlike -inf, it makes no NaN in a row that is all masked.


def mean_over(values: Tensor, mask: Tensor) -> Tensor:
    """The mean over the last axis where `mask` holds, and 0 where it holds nowhere."""
    return (values * mask).sum(-1) / mask.sum(-1).clamp(min=1)


def self_supervised_contrastive(h: Tensor, tau_u: float) -> Tensor:
    """Eq. 1, first term: each view must pick out the other view of its image. h [2B, P], unit length."""
    itself = torch.eye(len(h), dtype=torch.bool, device=h.device)
    logits = (h @ h.T / tau_u).masked_fill(itself, NEVER)
    return F.cross_entropy(logits, torch.arange(len(h), device=h.device).roll(len(h) // 2))


def supervised_contrastive(h: Tensor, y: Tensor, tau_l: float) -> Tensor:
    """Eq. 1, second term: among the labelled, each view must pick out its class. h [2B, P], y [2B]."""
    others = (y >= 0) & ~torch.eye(len(h), dtype=torch.bool, device=h.device)  # [2B, 2B]
    log_p = (h @ h.T / tau_l).masked_fill(~others, NEVER).log_softmax(-1)
    return mean_over(-mean_over(log_p, others & (y[:, None] == y)), y >= 0)


def contrastive_loss(h: Tensor, y: Tensor, lam: float, tau_u: float, tau_l: float) -> Tensor:
    """Eq. 1. h [2B, P], y [2B]."""
    return (1 - lam) * self_supervised_contrastive(h, tau_u) + lam * supervised_contrastive(h, y, tau_l)


def supervised_classification(cosines: Tensor, y: Tensor, tau_s: float) -> Tensor:
    """Eq. 2: cross-entropy on the labelled images. cosines [2B, classes], y [2B]."""
    return mean_over(F.cross_entropy(cosines / tau_s, y.clamp(min=0), reduction="none"), y >= 0)


def self_distillation(cosines: Tensor, tau_s: float, tau_t: float | Tensor, epsilon: float) -> Tensor:
    """Eq. 3: a view follows the other's sharpened prediction, and all K classes stay in use. cosines [2B, K]."""
    teacher = (cosines.detach() / tau_t).softmax(-1).roll(len(cosines) // 2, 0)
    mean_p = (cosines / tau_s).softmax(-1).mean(0)
    entropy = -(mean_p * mean_p.clamp(min=1e-30).log()).sum()
    return F.cross_entropy(cosines / tau_s, teacher) - epsilon * entropy


def classification_loss(supervised: Tensor, unsupervised: Tensor | None, lam: float) -> Tensor:
    """Eq. 4, the switch: the unsupervised term exists only when K is known."""
    return lam * supervised if unsupervised is None else (1 - lam) * unsupervised + lam * supervised


def instance_loss(contrastive: Tensor, classification: Tensor) -> Tensor:
    """Eq. 5."""
    return contrastive + classification


def concept_loss(v: Tensor, mu: Tensor, live: Tensor, concepts: Tensor, tau_c: float) -> Tensor:
    """Eq. 11, and Eq. 14 for all experts at once: each image must pick out its concept's prototype.

    v [E, B, D] and mu [E, C, D] of unit length, live [E, C], concepts [E, B] -> [E]
    """
    log_p = log_distribution(v @ mu.mT, live, tau_c)
    return mean_over(-log_p.gather(-1, concepts.clamp(min=0)[..., None])[..., 0], concepts >= 0)


def multi_expert_loss(each: Tensor) -> Tensor:
    """Eq. 15. [E] -> []"""
    return each.sum()


def alignment_matrix(mu_r: Tensor, mu_1: Tensor) -> Tensor:
    """Eq. 16: the cosine of each of expert r's prototypes with each of the reference's. -> [Cr, C1]"""
    return F.normalize(mu_r, dim=-1) @ F.normalize(mu_1, dim=-1).mT


def log_distribution(cosines: Tensor, live: Tensor, tau: float) -> Tensor:
    """Eq. 17, as a logarithm and with a temperature. cosines [E, B, C], live [E, C] -> [E, B, C]"""
    return (cosines / tau).masked_fill(~live[:, None], NEVER).log_softmax(-1)


def align(p: Tensor, mu_r: Tensor, mu_1: Tensor) -> Tensor:
    """Eq. 18: p @ alignment_matrix(mu_r, mu_1), in the order that never builds it. [E, B, C] -> [E, B, C]"""
    return p @ mu_r @ mu_1.mT


def symmetric_kl(log_p: Tensor, log_q: Tensor) -> Tensor:
    """Eq. 19 for one pair of distributions: half of KL(p‖q) + KL(q‖p). [..., C] -> [...]"""
    return ((log_p.exp() - log_q.exp()) * (log_p - log_q)).sum(-1) / 2


def collaborative_loss(v: Tensor, mu: Tensor, live: Tensor, concepts: Tensor, tau_c: float, alignment: str) -> Tensor:
    """Eq. 16-19: the other experts, seen in the first one's concepts, must agree with it. Shapes of Eq. 14.

    Eq. 18 gives mean cosines, which are no distribution. `alignment` says how they become one.
    """
    cosines, live_1 = v @ mu.mT, live[:1]
    if alignment == "softmax":
        log_p = log_distribution(cosines, live, tau_c)
        log_q = log_distribution(align(log_p[1:].exp(), mu[1:], mu[:1]), live_1, tau_c)
        divergence = symmetric_kl(log_p[:1], log_q)
    elif alignment == "literal":  # the least that makes the text computable: clip at 0, and scale to sum 1
        log_p = log_distribution(cosines, live, 1.0)
        q = align(log_p[1:].exp(), mu[1:], mu[:1]).clamp(min=1e-6)
        divergence = symmetric_kl(log_p[:1], log_distribution(q.log(), live_1, 1.0))
    else:  # the authors' code aligns raw cosines, and applies a second softmax inside the logarithm
        log_p = log_distribution(cosines[:1], live_1, 1.0)
        log_q = log_distribution(align(cosines[1:] * live[1:, None], mu[1:], mu[:1]), live_1, 1.0)
        p, q = log_p.exp(), log_q.exp()
        both = p * (log_p - log_distribution(q, live_1, 1.0)) + q * (log_q - log_distribution(p, live_1, 1.0))
        divergence = both.sum(-1) / 2
    return mean_over(divergence, (concepts[:1] >= 0) & (concepts[1:] >= 0)).sum()


def total_loss(instance: Tensor, concept: Tensor, collaborative: Tensor, alpha: float | Tensor) -> Tensor:
    """Eq. 20."""
    return instance + alpha * (concept + collaborative)
