"""The checks of the exercises. Each tries a student's function on cases small enough to work on paper, and names the
mistake that would give the answer it got. A last, random case sets the function against the package's own.
"""

from collections.abc import Callable
from math import e, log
from typing import Any

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from scipy.special import softmax
from torch import Tensor

from mgce import losses
from mgce.cluster.graph import EdgeRule, knn_graph
from mgce.cluster.merge import merge_smallest
from mgce.cluster.neighbours import nearest
from mgce.experts import update_memory
from mgce.metrics import clustering_accuracy

RANDOM = "a random case, although the small ones were right"
TAU = 0.5  # so a cosine of 1 weighs e² in a softmax, and a cosine of 0 weighs 1
PICKED = log(e**2 + 2) - 2  # the loss when the right candidate has a cosine of 1, and two wrong ones have 0


def expect(case: str, got: Any, right: Any, *mistakes: tuple[Any, str]) -> None:
    """A mistake is the answer that it gives, and what to tell a student who made it."""
    if got is None:
        raise AssertionError("Your function returned nothing: end it with `return`.")
    got, right = _numbers(got), _numbers(right)
    if got.shape != right.shape:
        raise AssertionError(f"For {case}, the answer has the shape {right.shape}, and yours has {got.shape}.")
    if np.isnan(got).any():
        raise AssertionError(f"For {case}, your answer holds NaN. Look for -inf times 0, or a mean of nothing.")
    if not np.allclose(got, right, atol=1e-4):
        advice = next((text for answer, text in mistakes if np.allclose(got, _numbers(answer), atol=1e-4)), "")
        values = f"is {right.round(3).tolist()}, not {got.round(3).tolist()}" if right.size < 20 else "differs"
        raise AssertionError(f"{advice} For {case}, the answer {values}.".strip())


def _numbers(value: Any) -> np.ndarray:
    return np.asarray(value.detach() if isinstance(value, Tensor) else value, float)


def _vectors(names: str) -> Tensor:
    """A row per letter, where a, b and c are unit vectors at right angles."""
    return torch.eye(3)[["abc".index(name) for name in names]]


def _random(*counts: int) -> list[Tensor]:
    generator = torch.Generator().manual_seed(0)
    return [F.normalize(torch.randn(count, 5, generator=generator), dim=1) for count in counts]


def _slips(n_rows: int) -> list[tuple[float, str]]:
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


def check_accuracy(accuracy: Callable) -> None:
    def score(truth: list[int], clusters: list[int], right: list[float], *mistakes: tuple[Any, str]) -> None:
        got = accuracy(np.array(truth), np.array(clusters), np.array(truth) == 0)
        expect(f"truth {truth} and clusters {clusters}, where class 0 is old", got, right, *mistakes)

    unmatched = [0, 0, 0], "A cluster's number means nothing: find the pairing with the *most* hits."
    score([0, 0, 1, 1], [1, 1, 0, 0], [1, 1, 1], unmatched, ([100] * 3, "Give shares from 0 to 1, and not per cent."))
    purity = [1, 1, 1], "Two clusters took the same class. That is purity: here the pairing is one to one."
    mean = [3 / 4, 1 / 2, 1], "All counts images, and is not the mean of Old and New."
    score([0, 0, 0, 0, 1, 1], [0, 0, 1, 1, 2, 2], [4 / 6, 1 / 2, 1], purity, mean)
    twice = "One cluster served two classes. Match once, over all images, and then count the old and the new hits."
    score([0, 0, 0, 1, 1], [0, 0, 0, 0, 0], [3 / 5, 1, 0], ([3 / 5, 1, 1], twice), ([1, 1, 1], twice))
    greedy = [3 / 7, 3 / 5, 0], "You took the largest count first, but the best pairing can do without it."
    score([0, 0, 0, 0, 0, 1, 1], [0, 0, 0, 1, 1, 0, 0], [4 / 7, 2 / 5, 1], greedy)
    truth = 2 * np.random.default_rng(0).integers(4, size=200)
    clusters = np.random.default_rng(1).integers(4, size=200) // 3 + truth
    expect(RANDOM, accuracy(truth, clusters, truth < 4), clustering_accuracy(truth, clusters, truth < 4))
    print("Right.")


def check_graph(eq_7: Callable, eq_9: Callable) -> None:
    s = np.array([[10, 3, 8, 9, 5], [3, 10, 2, 7, 1], [8, 2, 10, 6, 4], [9, 7, 6, 10, 7.5], [5, 1, 4, 7.5, 10]]) / 10
    a = eq_7(s.copy(), np.array([0, 0, 1, -1, -1]), 0.6)
    expect("five images", a, a if np.shape(a) == s.shape else s)  # the shape alone

    def edge(i: int, j: int, right: float, *mistakes: tuple[Any, str]) -> None:
        expect(f"the labels [0, 0, 1, -1, -1], δ = 0.6 and s[{i}, {j}] = {s[i, j]}", a[i, j], right, *mistakes)

    edge(0, 3, 0.9, (0, "-1 is no class, so it cuts no edge."))
    edge(3, 4, 0.75, (0.9, "Two unlabelled images are no classmates, although both have -1."))
    edge(0, 2, 0, (0.8, "Two labelled images of different classes get no edge, however alike they are."))
    edge(0, 4, 0, (0.5, "You kept an edge below δ."))
    edge(2, 3, 0, (0.6, "An edge must exceed δ, and not just reach it."))
    edge(
        0, 1, 0.9,
        (1, "You counted the image itself in Eq. 8's maximum, which is then always 1."),
        (0.7, "Edge (i, j) takes the maximum of row i, and you took that of j."),
        (0.3, "Labelled classmates get the row's largest similarity, and not their own."),
        (0, "δ does not apply to labelled classmates."),
    )  # fmt: skip
    edge(0, 0, 0, (0.9, "An image has no edge to itself."), (1, "An image has no edge to itself."))
    direction = "Edges have a direction: each row keeps its own nearest, and no others."
    expect(
        f"k = 3, the similarities {s[0].tolist()} and the weights 1 - s", eq_9(1 - s, s.copy(), 3)[0],
        [0, 0, 0.2, 0.1, 0],
        ([0, 0, 0.2, 0.1, 0.5], "k counts the image itself, so k - 1 edges are left."),
        ([0, 0.7, 0.2, 0, 0.5], "The nearest are those with the largest similarity s, whatever their weights are."),
        ([0, 0.7, 0.2, 0.1, 0.5], direction),
        ([0, 0, 0.8, 0.9, 0], "An edge that is kept keeps its weight from Eq. 7."),
    )  # fmt: skip
    x, y = _random(30)[0].numpy(), np.arange(30) % 4 - 1
    graph, dense = knn_graph(nearest(x, 8), 8, y, EdgeRule(0.4)), np.zeros((30, 30))
    dense[graph.source, graph.target] = graph.weight
    got = eq_9(eq_7(x @ x.T, y, 0.4), x @ x.T, 8)
    both_ways = np.maximum(dense, dense.T), np.minimum(dense, dense.T), (got + got.T) / 2
    expect(RANDOM, got, dense, *((both, direction) for both in both_ways))
    print("Right.")


def check_contrastive(views_loss: Callable, labels_loss: Callable) -> None:
    expect(
        "h = [a, b, a, b], at right angles, and τ = 0.5", views_loss(_vectors("abab"), TAU), PICKED, *_slips(4),
        (PICKED + 2, "The other view of row i is row i + B, and not the next row."),
        (log(e**2 + 1) - 2, "Both views of every other image are negatives, and you took one of each."),
    )  # fmt: skip

    def labelled(names: str, y: list[int], right: float, *mistakes: tuple[Any, str]) -> None:
        got = labels_loss(_vectors(names), torch.tensor(y), TAU)
        expect(f"h = [{', '.join(names)}], at right angles, y = {y} and τ = 0.5", got, right, *mistakes)

    labelled("abab", [0, 1, 0, 1], PICKED, *_slips(4))
    no_part = "Unlabelled images take no part in this term: they are no class, no negatives, and not in the mean."
    labelled("abcabc", [0, 1, -1, 0, 1, -1], PICKED, (log(e**2 + 4) - 2, no_part), (PICKED * 4 / 6, no_part))
    three, one = log(3 * e**2 + 2) - 2, log(e**2 + 4) - 2  # the loss of a row with that many positives
    labelled(
        "aabaab", [0, 0, 1, 0, 0, 1], (4 * three + 2 * one) / 6,
        ((12 * three + 2 * one) / 6, "You summed over a row's positives, where the equation takes their mean."),
        ((12 * three + 2 * one) / 14, "Take the mean over each row's positives first, and then over the rows."),
        ((4 * (three - log(3)) + 2 * one) / 6, "The mean over the positives stands outside the logarithm."),
    )  # fmt: skip
    (h,), y = _random(16), torch.arange(16) % 4 - 1
    expect(RANDOM, views_loss(h, 0.2), losses.self_supervised_contrastive(h, 0.2))
    expect(RANDOM, labels_loss(h, y, 0.2), losses.supervised_contrastive(h, y, 0.2))
    print("Right.")


def check_concepts(eq_11: Callable, eq_12: Callable) -> None:
    def loss(names: str, concepts: list[int], right: float, *mistakes: tuple[Any, str]) -> None:
        got = eq_11(_vectors(names), _vectors("abc"), torch.tensor(concepts), TAU)
        expect(f"v = [{', '.join(names)}], mu = [a, b, c], concepts {concepts} and τ = 0.5", got, right, *mistakes)

    def memory(names: str, concepts: list[int], right: Tensor, *mistakes: tuple[Any, str]) -> None:
        mu = _vectors("a")
        got = eq_12(mu, _vectors(names), torch.tensor(concepts), 0.25)
        expect(f"mu = [a], v = [{', '.join(names)}], concepts {concepts} and η = 0.25", got, right, *mistakes)
        assert mu.equal(_vectors("a")), "You changed the caller's mu. Work on mu.clone()."

    loss("ab", [0, 1], PICKED, *_slips(2))
    loss("a", [1], PICKED + 2, (PICKED, "The right answer is the image's own concept, and not its nearest prototype."))
    outlier = "An outlier, -1, has no concept: leave it out. As an index, -1 is the last prototype."
    try:
        loss("ab", [0, -1], PICKED, (PICKED + 1, outlier), (PICKED / 2, "The mean is over the images with a concept."))
    except (IndexError, RuntimeError) as error:  # as cross_entropy and gather refuse -1
        raise AssertionError(outlier) from error

    a, b, c = _vectors("abc")[:, None]
    once = F.normalize(a + 3 * b)
    swapped = F.normalize(3 * a + b), "η is the share that the prototype keeps, and not the share of the image."
    memory("b", [0], once, swapped, ((a + 3 * b) / 4, "Scale the prototype back to unit length."))
    memory("b", [-1], a, (once, outlier))
    in_turn = "Images update the prototype one after the other, and it is scaled after each."
    at_once = a + 3 * c, 2 * a + 3 * (b + c), a + 3 * (b + c), a + 3 * b + 12 * c
    memory("bc", [0, 0], F.normalize(once + 3 * c), *((F.normalize(x), in_turn) for x in at_once))
    (v, mu), concepts, live = _random(16, 3), torch.arange(16) % 4 - 1, torch.ones(1, 3, dtype=torch.bool)
    expect(RANDOM, eq_11(v, mu, concepts, 0.2), losses.concept_loss(v[None], mu[None], live, concepts[None], 0.2)[0])
    expect(RANDOM, eq_12(mu, v, concepts, 0.5), update_memory(mu[None], v[None], concepts[None], 0.5)[0])
    print("Right.")


def check_collaboration(translate: Callable, eq_19: Callable) -> None:
    def soft(x: Tensor, tau: float = TAU) -> Tensor:
        return (x / tau).softmax(-1)

    def moved(p: Tensor) -> Tensor:  # the base expert has the same prototypes, in another order
        return p.roll(-1, -1)

    v = _vectors("aa")
    temperature = "Both softmaxes divide by the temperature."
    expect(
        "v = [a, a], mu_r = [a, b, c], mu_1 = [b, c, a] and τ = 0.5",
        translate(v, _vectors("abc"), _vectors("bca"), TAU), soft(moved(soft(v))),
        (moved(soft(v)), "You took one softmax. Eq. 17 has one before the translation, and Eq. 18 one after it."),
        (soft(moved(moved(soft(v)))), "Your M is transposed: a row is expert r's concept, and a column the base's."),
        (torch.full((2, 3), 1 / 2), "A softmax runs over the concepts, and yours ran over the images."),
        *((soft(moved(soft(v, first)), second), temperature) for first, second in ((1, 1), (1, TAU), (TAU, 1))),
    )  # fmt: skip
    forward, backward = 0.5 * log(0.5 / 0.9) + 0.5 * log(0.5 / 0.1), 0.9 * log(0.9 / 0.5) + 0.1 * log(0.1 / 0.5)
    right, one_way = (forward + backward) / 2, "That is one direction alone. Eq. 19 is the mean of both."
    expect(
        "three rows of p = [0.5, 0.5] and q = [0.9, 0.1]",
        eq_19(torch.tensor([[0.5, 0.5]] * 3), torch.tensor([[0.9, 0.1]] * 3)), right,
        (forward, one_way), (backward, one_way), (2 * right, "You left out the factor 1/2."),
        (3 * right, "You summed over the images, where the loss takes their mean."),
        (right / 2, "A divergence sums over the concepts. Only the images are averaged."),
        (-right, "A divergence is never negative: turn the fraction in the logarithm over."),
    )  # fmt: skip
    v, mu_r, mu_1 = _random(4, 6, 3)
    p, q = soft(v @ mu_1.T), soft(losses.align(soft(v @ mu_r.T), mu_r, mu_1))
    expect(RANDOM, translate(v, mu_r, mu_1, TAU), q)
    expect(RANDOM, eq_19(p, q), losses.symmetric_kl(p.log(), q.log()).mean())
    print("Right.")


def check_inference(without_k: Callable, with_k: Callable) -> None:
    def merge(sizes: list[int], degrees: list[int], count: int, right: list[int], *mistakes: tuple[Any, str]) -> None:
        angles, clusters = np.radians(np.repeat(degrees, sizes)), np.repeat(range(len(sizes)), sizes)
        got = with_k(clusters.copy(), np.column_stack([np.cos(angles), np.sin(angles)]), count)
        case = f"clusters of {sizes} images at {degrees} degrees on a circle, and K = {count}"
        expect(case, _renumbered(got), np.repeat(right, sizes), *((np.repeat(x, sizes), why) for x, why in mistakes))

    got = without_k(np.array([0, 0, 0, 1, 1, 2]), 2)
    at_size = [0, 0, 0, -1, -1, -1], "A cluster of exactly min_size images stays."
    expect("the clusters [0, 0, 0, 1, 1, 2] and min_size 2", got, [0, 0, 0, 1, 1, -1], at_size)
    for count in (2, 3):
        merge([1, 2], [0, 90], count, [0, 1], ([0, 0], "With K clusters or fewer, nothing is merged."))
    smallest = [0, 1, 1], "The smallest cluster moves, and not the largest or the closest pair."
    merge([1, 2, 3], [0, 80, 90], 2, [0, 0, 1], smallest)
    merge([1, 2, 5], [0, 20, 60], 2, [0, 0, 1], ([0, 1, 0], "It joins by the mean cosine, and not by a sum or a size."))
    stale = [0, 0, 0, 1], "A merge makes a cluster larger, so count the sizes again before the next."
    merge([2, 3, 4, 6], [0, 10, 80, 120], 2, [0, 0, 1, 1], stale, ([0, 0, 1, 2], "Go on until K clusters are left."))
    z, clusters = _random(63)[0].numpy(), np.repeat(range(6), [1, 2, 4, 8, 16, 32])
    right = merge_smallest(clusters, 3, z, nearest(z, len(z)))
    expect(RANDOM, _renumbered(with_k(clusters, z, 3)), _renumbered(right))
    print("Right.")


def _renumbered(clusters: np.ndarray | None) -> np.ndarray | None:
    """In the order of their first images, since a cluster's number means nothing."""
    return None if clusters is None else pd.factorize(np.asarray(clusters))[0]


def check_loss(eq_1: Callable) -> None:
    h, y = _random(16)[0].requires_grad_(), torch.arange(16) % 4 - 1
    views, labels = losses.self_supervised_contrastive(h, 1), losses.supervised_contrastive(h, y, 0.1)
    expect(
        "a random batch, λ = 0.25, τu = 1 and τl = 0.1 (notebook 3 checks each term)",
        got := eq_1(h, y, 0.25, 1, 0.1), 0.75 * views + 0.25 * labels,
        (0.25 * views + 0.75 * labels, "λ weighs the labels' term, and 1 - λ the views'."),
        (views + 0.25 * labels, "You left out the factor 1 - λ."),
        (losses.contrastive_loss(h, y, 0.25, 0.1, 1), "You swapped the temperatures."),
    )  # fmt: skip
    assert getattr(got, "requires_grad", False), "The number is right, but has no gradient: keep it a tensor."
    (yours,), (right,) = (torch.autograd.grad(loss, h) for loss in (got, 0.75 * views + 0.25 * labels))
    assert yours.isfinite().all(), "The gradient is NaN: never multiply -inf by 0."
    gap = yours - right
    gap -= (gap * h).sum(1, keepdim=True) * h  # its part along h, which a harmless second normalize would change
    assert gap.abs().max() < 1e-4, "The number is right, but part of its gradient is lost: look for item or detach."
    print("Right.")
