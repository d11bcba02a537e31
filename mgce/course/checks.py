"""The checks of the exercises: for each function our answer, small cases that name a mistake, and random inputs."""

from collections.abc import Callable
from functools import wraps
from math import e, log
from typing import Any

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from numpy.random import Generator
from scipy.special import softmax
from torch import Tensor

from mgce import losses
from mgce.cluster.graph import EdgeRule, adjacency
from mgce.cluster.merge import merge_smallest
from mgce.cluster.neighbours import nearest
from mgce.course.judge import Case, Mistake, judge
from mgce.experts import update_memory
from mgce.metrics import clustering_accuracy

TAU = 0.5  # so a cosine of 1 weighs e² in a softmax, and a cosine of 0 weighs 1
PICKED = log(e**2 + 2) - 2  # the loss when the right candidate has a cosine of 1, and two wrong ones have 0
# Sizes of clusters. No two parts of a row have the same sum, so there is never a tie for the smallest cluster.
UNTIED = [(1, 2, 4), (2, 3, 4), (1, 2, 4, 8), (3, 5, 6, 7), (6, 9, 11, 12, 13)]


def check_accuracy(accuracy: Callable) -> None:
    def case(truth: list[int], clusters: list[int], *mistakes: Mistake) -> Case:
        return (np.array(truth), np.array(clusters), np.array(truth) == 0), *mistakes

    def draw(rng: Generator, n: int) -> tuple | None:
        truth, clusters = (rng.choice(rng.choice(n + 2, rng.integers(2, 9)), n * n + 1) for _ in range(2))
        is_old = np.isin(truth, rng.choice(truth, rng.integers(1, 4)))
        most_old, most_new = (clustering_accuracy(truth, clusters, kind) for kind in (is_old, ~is_old))
        is_tied = most_old.old != most_new.new  # any best pairing is right, so then there are several answers
        return None if is_tied or is_old.all() else (truth, clusters, is_old)

    unmatched = [0, 0, 0], "A cluster's number means nothing: find the pairing with the *most* hits."
    backwards = [0, 0, 0], "You applied the pairing backwards. It must lead from a cluster to its class."
    once = [1 / 3] * 3, "You counted each pair once: table[a, b] += 1 does not add up repeats, and np.add.at does."
    purity = [1, 1, 1], "Two clusters took the same class. That is purity: here the pairing is one to one."
    mean = [3 / 4, 1 / 2, 1], "All counts images, and is not the mean of Old and New."
    twice = [np.nan, 1, 1], "One cluster served two classes. Match once, and then count the old and the new hits."
    greedy = [3 / 7, 3 / 5, 0], "You took the largest count first, but the best pairing can do without it."
    small = [
        case([0, 0, 1, 1], [1, 1, 0, 0], unmatched, ([100] * 3, "Give shares from 0 to 1, and not per cent.")),
        case([0, 1, 2], [1, 2, 0], backwards),
        case([0, 0, 0, 0, 1, 1], [0, 0, 1, 1, 2, 2], purity, mean),
        case([0, 0, 0, 1, 1], [0, 0, 0, 0, 0], twice),
        case([0, 0, 0, 1, 1, 1], [0, 1, 1, 0, 0, 1], once),
        case([0, 0, 0, 0, 0, 1, 1], [0, 0, 0, 1, 1, 0, 0], greedy),
    ]
    judge(accuracy, clustering_accuracy, small, draw)
    print("Right.")


def check_graph(eq_7: Callable, eq_9: Callable) -> None:
    def our_7(s: np.ndarray, y: np.ndarray, delta: float) -> np.ndarray:
        others = 1 - np.eye(len(s))
        return adjacency(s * others, y[:, None], y, EdgeRule(delta)) * others

    def draw_7(rng: Generator, n: int) -> tuple | None:
        upper = np.triu(rng.choice(np.arange(-400, 1000), (n, n), replace=False), 1) / 1000  # no two are equal
        s = upper + upper.T
        return (s + np.eye(n), _labels(rng, n), max(s[0, 1], 0.0)) if s.max(axis=1).all() else None

    def draw_9(rng: Generator, n: int) -> tuple | None:
        inputs = draw_7(rng, n + 1)
        return inputs and (our_7(*inputs), inputs[0], int(rng.integers(2, n + 1)))

    def edge(i: int, j: int, weight: float, advice: str) -> Mistake:
        answer = np.full(s.shape, np.nan)
        answer[i, j] = weight
        return answer, f"See entry [{i}, {j}]. {advice}"

    s = np.array([[10, 3, 8, 9, 5], [3, 10, 2, 7, 1], [8, 2, 10, 6, 4], [9, 7, 6, 10, 7.5], [5, 1, 4, 7.5, 10]]) / 10
    mistakes = [
        edge(0, 3, 0, "-1 is no class, so it cuts no edge."),
        edge(3, 4, 0.9, "Two unlabelled images are no classmates, although both have -1."),
        edge(0, 2, 0.8, "Two labelled images of different classes get no edge, however alike they are."),
        edge(0, 4, 0.5, "You kept an edge below δ."),
        edge(2, 3, 0.6, "An edge must exceed δ, and not just reach it."),
        edge(0, 1, 1, "You counted the image itself in Eq. 8's maximum, which is then always 1."),
        edge(0, 1, 0.7, "Edge (i, j) takes the maximum of row i, and you took that of j."),
        edge(0, 1, 0.3, "Labelled classmates get the row's largest similarity, and not their own."),
        edge(0, 1, 0, "δ does not apply to labelled classmates."),
        *(edge(i, i, weight, "An image has no edge to itself.") for i, weight in ((0, 0.9), (4, 1))),
    ]
    judge(eq_7, our_7, [((s, np.array([0, 0, 1, -1, -1]), 0.6), *mistakes)], draw_7)
    mistakes = [
        edge(0, 3, 0.9, "An edge that is kept keeps its weight from Eq. 7."),
        edge(0, 3, 0, "The nearest are those with the largest similarity s, whatever their weights are."),
        edge(0, 1, 0.7, "Edges have a direction: each row keeps its own nearest, and no others."),
        edge(0, 4, 0.5, "k counts the image itself, so k - 1 edges are left."),
        edge(1, 0, 0, "Edges have a direction: a row keeps its nearest, even if they do not keep it."),
    ]
    judge(eq_9, lambda weights, s, k: weights * (s >= np.sort(s)[:, [-k]]), [((1 - s, s, 3), *mistakes)], draw_9)
    print("Right.")


def check_contrastive(views_loss: Callable, labels_loss: Callable) -> None:
    def draw(rng: Generator, n: int) -> tuple:
        return *_batch(rng, n), _temperature(rng)

    judge(views_loss, losses.self_supervised_contrastive, [_views_case()], lambda rng, n: draw(rng, n)[::2])
    judge(labels_loss, losses.supervised_contrastive, _labels_cases(), draw)
    print("Right.")


def check_loss(eq_1: Callable) -> None:
    def case(h: Tensor, y: Tensor, lam: float, tau_u: float, tau_l: float, mistakes: list[Mistake]) -> Case:
        views, labels = (ours(h, y, end, tau_u, tau_l) for end in (0, 1))
        weights = lam * views + (1 - lam) * labels, "λ weighs the labels' term, and 1 - λ the views'."
        factor = views + lam * labels, "You left out the factor 1 - λ."
        temperatures = ours(h, y, lam, tau_l, tau_u), "You swapped the temperatures."
        return (h, y, lam, tau_u, tau_l), weights, factor, temperatures, *mistakes

    def draw(rng: Generator, n: int) -> tuple:
        return *_batch(rng, n), round(rng.uniform(0.05, 0.95), 2), _temperature(rng), _temperature(rng)

    def gradient(loss: Any, h: Tensor) -> Tensor:
        """Without its part along h, which a harmless second normalize would change."""
        whole = torch.autograd.grad(loss, h)[0] if getattr(loss, "requires_grad", False) else 0 * h
        return whole - (whole * h).sum(1, keepdim=True) * h

    ours = losses.contrastive_loss
    (h, _), *mistakes = _views_case()
    small = [case(h, torch.zeros(4).long(), 0.0, TAU, 0.25, mistakes)]  # λ = 0 and λ = 1 try one term each
    small += [case(h, y, 1.0, 0.25, TAU, mistakes) for (h, y, _), *mistakes in _labels_cases()]
    judge(eq_1, ours, small, draw)
    lost = "The number is right, but its gradient, below, is not. Keep it a tensor, with no item or detach."
    judge(_seen_as(gradient, eq_1), _seen_as(gradient, ours), [], draw, lost)
    print("Right.")


def check_concepts(eq_11: Callable, eq_12: Callable) -> None:
    def our_11(v: Tensor, mu: Tensor, concepts: Tensor, tau: float) -> Tensor:
        return losses.concept_loss(v[None], mu[None], torch.ones(1, len(mu)).bool(), concepts[None], tau)[0]

    def our_12(mu: Tensor, v: Tensor, concepts: Tensor, eta: float) -> Tensor:
        return update_memory(mu[None], v[None], concepts[None], eta)[0]

    def draw_11(rng: Generator, n: int) -> tuple:
        v, mu = _units(rng, n, rng.integers(2, n + 3))
        concepts = rng.permutation([rng.integers(len(mu)), *rng.integers(-1, len(mu), n - 1)])
        return v, mu, torch.tensor(concepts), _temperature(rng)

    def draw_12(rng: Generator, n: int) -> tuple:
        v, mu, concepts, _ = draw_11(rng, n)
        return mu, v, concepts, round(rng.uniform(0.02, 0.98), 2)

    def case(first: str, second: str, concepts: list[int], number: float, *mistakes: Mistake) -> Case:
        return (_vectors(first), _vectors(second), torch.tensor(concepts), number), *mistakes

    outlier = "An outlier, -1, has no concept: leave it out. As an index, -1 is the last prototype."
    kept = [(answer, outlier) for answer in (PICKED + 1, IndexError, RuntimeError)]
    small = [
        case("ab", "abc", [0, 1], TAU, *_slips(2)),
        case("a", "abc", [1], TAU, (PICKED, "The positive is the image's own concept, and not its nearest prototype.")),
        case("ab", "abc", [0, -1], TAU, *kept, (PICKED / 2, "The mean is over the images with a concept.")),
    ]
    judge(eq_11, our_11, small, draw_11)
    a, b, c = _vectors("abc")[:, None]
    swapped = F.normalize(3 * a + b), "η is the share that the prototype keeps, and not the share of the image."
    in_turn = "Images update the prototype one after the other, and it is scaled after each."
    at_once = a + 3 * c, 2 * a + 3 * (b + c), a + 3 * (b + c), a + 3 * b + 12 * c
    small = [
        case("a", "b", [0], 0.25, swapped, ((a + 3 * b) / 4, "Scale the prototype back to unit length.")),
        case("a", "b", [-1], 0.25, (F.normalize(a + 3 * b), outlier)),
        case("a", "bc", [0, 0], 0.25, *((F.normalize(x), in_turn) for x in at_once)),
    ]
    judge(eq_12, our_12, small, draw_12)
    print("Right.")


def check_collaboration(translate: Callable, eq_19: Callable) -> None:
    def soft(x: Tensor, tau: float = TAU) -> Tensor:
        return (x / tau).softmax(-1)

    def our_translate(v_r: Tensor, mu_r: Tensor, mu_0: Tensor, tau: float) -> Tensor:
        return soft(losses.align(soft(v_r @ mu_r.T, tau), mu_r, mu_0), tau)

    def draw(rng: Generator, n: int) -> tuple:
        return *_units(rng, *rng.integers(2, n + 3, 3)), _temperature(rng)

    def draw_19(rng: Generator, n: int) -> tuple:
        return tuple(soft(torch.tensor(rng.random((2, n - 1, rng.integers(2, n + 3)))).float(), 0.3))

    v, mu_r, mu_0 = _vectors("aa"), _vectors("abc"), _vectors("bca")  # the same prototypes, in another order
    m, temperature = mu_r @ mu_0.T, "Both softmaxes divide by the temperature."
    mistakes = [
        (soft(v) @ m, "You took one softmax. Eq. 17 has one before the translation, and Eq. 18 one after it."),
        (soft(soft(v) @ m.T), "Your M is transposed: a row is expert r's concept, and a column the base's."),
        (torch.full((2, 3), 1 / 2), "A softmax runs over the concepts, and yours ran over the images."),
        *((soft(soft(v, first) @ m, second), temperature) for first, second in ((1, 1), (1, TAU), (TAU, 1))),
    ]
    judge(translate, our_translate, [((v, mu_r, mu_0, TAU), *mistakes)], draw)
    p, q = torch.tensor([[0.5, 0.5]] * 3), torch.tensor([[0.9, 0.1]] * 3)
    right = losses.symmetric_kl(p.log(), q.log())[0]
    mistakes = [
        *((a[0] @ (a / b)[0].log(), "That is one direction. Eq. 19 is the mean of both.") for a, b in ((p, q), (q, p))),
        (2 * right, "You left out the factor 1/2."),
        (3 * right, "You summed over the images, where the loss takes their mean."),
        (right / 2, "A divergence sums over the concepts. Only the images are averaged."),
        (-right, "A divergence is never negative: turn the fraction in the logarithm over."),
    ]
    judge(eq_19, lambda p, q: losses.symmetric_kl(p.log(), q.log()).mean(), [((p, q), *mistakes)], draw_19)
    print("Right.")


def check_inference(without_k: Callable, with_k: Callable) -> None:
    def our_without(clusters: np.ndarray, min_size: int) -> np.ndarray:
        return np.where(np.bincount(clusters)[clusters] < min_size, -1, clusters)

    def our_with(clusters: np.ndarray, z: np.ndarray, n_categories: int) -> np.ndarray:
        return merge_smallest(clusters, n_categories, z, nearest(z, len(z)))

    def draw_without(rng: Generator, n: int) -> tuple:
        return rng.permutation(np.repeat(range(n), rng.integers(1, n + 2, n))), int(rng.integers(1, n + 3))

    def draw_with(rng: Generator, n: int) -> tuple:
        sizes = rng.permutation(UNTIED[min(n // 3, len(UNTIED) - 1)])
        clusters = rng.permutation(np.repeat(range(len(sizes)), sizes))
        return clusters, _units(rng, len(clusters))[0].numpy(), int(rng.integers(1, len(sizes) + 2))

    def case(sizes: list[int], degrees: list[int], *mistakes: Mistake) -> Case:
        """Clusters on a circle, to be merged into two. A mistake's answer has a number for each cluster."""
        angles, clusters = np.radians(np.repeat(degrees, sizes)), np.repeat(range(len(sizes)), sizes)
        z = np.column_stack([np.cos(angles), np.sin(angles)])
        return (clusters, z, 2), *((np.repeat(answer, sizes), advice) for answer, advice in mistakes)

    def renumbered(merged: Any, _: Any) -> Any:
        """In the order of their first images, since a cluster's number means nothing. -1 is still an outlier."""
        return None if merged is None else np.where(np.less(merged, 0), -1, pd.factorize(np.asarray(merged))[0])

    by_number = [0, 1, 1, -1, -1, -1], "It is a cluster's size that counts, and not its number."
    at_size = [-1, -1, -1, 2, 2, 2], "A cluster of exactly min_size images stays."
    judge(without_k, our_without, [((np.array([0, 1, 1, 2, 2, 2]), 2), by_number, at_size)], draw_without)
    stale = [0, 0, 0, 1], "A merge makes a cluster larger, so count the sizes again before the next."
    small = [
        case([1, 2], [0, 90], ([0, 0], "With K clusters or fewer, nothing is merged.")),
        case([1, 2, 3], [0, 80, 90], ([0, 1, 1], "The smallest cluster moves, not the largest or the closest pair.")),
        case([1, 2, 5], [0, 20, 60], ([0, 1, 0], "It joins by the mean cosine, and not by a sum or a size.")),
        case([2, 3, 4, 6], [0, 10, 80, 120], stale, ([0, 0, 1, 2], "Go on until K clusters are left.")),
    ]
    judge(_seen_as(renumbered, with_k), _seen_as(renumbered, our_with), small, draw_with)
    print("Right.")


def _slips(n_rows: int) -> list[Mistake]:
    """What goes wrong in any loss whose answer is PICKED."""
    return [
        (-PICKED, "The sign is wrong: a loss is minus the log of the right answer's probability."),
        (n_rows * PICKED, "You summed over the batch, where the equation takes the mean."),
        (log(e + 2) - 1, "You left out the temperature."),
        (log(e**TAU + 2) - TAU, "You multiplied by the temperature, where the equation divides."),
        (log(2) - 2, "You left the right answer out of the denominator, which runs over all candidates."),
        (log(2 * e**2 + 2) - 2, "You counted the image itself among its negatives."),
        (log(np.exp(softmax([2, 0, 0])).sum()) - e**-PICKED, "You took the softmax twice: cross_entropy takes logits."),
        (log(e**2 + 3) - 2, "A logit of 0 still weighs exp(0) = 1. To leave a candidate out, set it to -inf."),
    ]


def _views_case() -> Case:
    next_row = PICKED + 2, "The other view of row i is row i + B, and not the next row."
    one_view = log(e**2 + 1) - 2, "Both views of every other image are negatives, and you took one of each."
    return (_vectors("abab"), TAU), *_slips(4), next_row, one_view


def _labels_cases() -> list[Case]:
    def case(names: str, y: list[int], *mistakes: Mistake) -> Case:
        return (_vectors(2 * names), torch.tensor(2 * y), TAU), *mistakes

    no_part = "Unlabelled images take no part in the labels' term: they are no class, no negatives, and no players."
    three, one = log(3 * e**2 + 2) - 2, log(e**2 + 4) - 2  # the loss of a row with that many positives
    summed = (12 * three + 2 * one) / 6, "You summed over a row's positives, where the equation takes their mean."
    pooled = (12 * three + 2 * one) / 14, "Take the mean over each row's positives first, and then over the rows."
    inside = (4 * (three - log(3)) + 2 * one) / 6, "The mean over the positives stands outside the logarithm."
    return [
        case("ab", [0, 1], *_slips(4)),
        case("abc", [0, 1, -1], (one, no_part), (PICKED * 4 / 6, no_part)),
        case("aab", [0, 0, 1], summed, pooled, inside),
    ]


def _seen_as(view: Callable, function: Callable) -> Callable:
    """The function under its own name, with `view(answer, first input)` as its answer."""
    return wraps(function)(lambda *inputs: view(function(*inputs), inputs[0]))


def _vectors(names: str) -> Tensor:
    """A row per letter, where a, b and c are unit vectors at right angles."""
    return torch.eye(3)[["abc".index(name) for name in names]]


def _units(rng: Generator, *counts: Any) -> list[Tensor]:
    width = rng.integers(3, 6)
    return [F.normalize(torch.tensor(rng.normal(size=(count, width)))).float() for count in counts]


def _labels(rng: Generator, n: int) -> np.ndarray:
    return rng.choice(rng.choice([-1, -1, 0, 1, 2, 7, 130], 4), n)


def _batch(rng: Generator, n: int) -> tuple[Tensor, Tensor]:
    """Two views of n images, of which one at least is labelled."""
    y = rng.permutation([rng.integers(3), *_labels(rng, n - 1)])
    return _units(rng, 2 * n)[0].requires_grad_(), torch.tensor(y).repeat(2)


def _temperature(rng: Generator) -> float:
    return round(rng.uniform(0.25, 1.5), 2)
