"""notebooks/cms.py beside the method as it is written down, one vector at a time."""

import runpy
from math import exp, log
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.cluster import AgglomerativeClustering
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import normalize

from mgce import clustering_accuracy

FILE = Path(__file__).parents[1] / "notebooks/cms.py"


@pytest.fixture(scope="module")
def cms():
    return SimpleNamespace(**runpy.run_path(str(FILE)))


def shift(v, kept):
    neighbours = sorted(kept, key=lambda other: -float(v @ other))[1:9]
    moved = 0.5 * v + 0.5 * sum(neighbours) / len(neighbours)
    return moved / (moved @ moved) ** 0.5


def literal_loss(v, y, kept):
    n, z = len(v), [shift(one, kept) for one in v]
    unsupervised, supervised = [], []
    for i in range(n):
        twin = (i + n // 2) % n
        negatives = sum(exp(z[i] @ z[j] / 0.25) for j in range(n) if j not in (i, twin))
        unsupervised.append(-log(exp(z[i] @ z[twin] / 0.25) / negatives))
        if y[i] >= 0:
            others = {j: exp(v[i] @ v[j] / 0.07) for j in range(n) if j != i and y[j] >= 0}
            supervised.append(np.mean([-log(e / sum(others.values())) for j, e in others.items() if y[j] == y[i]]))
    return 0.35 * np.mean(supervised) + 0.65 * np.mean(unsupervised)


@pytest.mark.parametrize("n_kept", [5, 40])
def test_the_loss_and_its_gradient(cms, n_kept):
    generator = torch.Generator().manual_seed(n_kept)
    v, kept, direction = (
        F.normalize(torch.randn(n, 6, generator=generator).double(), dim=-1) for n in (12, n_kept, 12)
    )
    y = torch.tensor([0, 1, 0, -1, 2, -1] * 2)
    loss = cms.Loss()(SimpleNamespace(h=v.requires_grad_(), y=y, projections=kept))
    loss.backward()
    below, at, above = (literal_loss((v.detach() + e * direction).numpy(), y, kept.numpy()) for e in (-1e-6, 0, 1e-6))
    assert loss.item() == pytest.approx(at)
    assert (v.grad * direction).sum().item() == pytest.approx((above - below) / 2e-6, rel=1e-4)


def blobs(seed, spread):
    x, truth = make_blobs(120, 8, centers=6, cluster_std=spread, random_state=seed)
    return normalize(x), np.where((truth < 4) & (np.arange(120) % 2 == 0), truth, -1), truth


def test_the_clusterer_keeps_the_last_best_shift_and_stops_after_two_without_a_record(cms):
    shifts = []
    for seed in range(6):
        v, y, _ = blobs(seed, 5)
        found, answers, scores = cms.Ward(6).fit_predict(v, y), [], []
        while len(scores) < 3 or max(scores[-2:]) > max(scores[:-2]):
            answers.append(AgglomerativeClustering(6).fit_predict(v))
            scores.append(clustering_accuracy(y[y >= 0], answers[-1][y >= 0]).all)
            v = np.array([shift(one, v) for one in v])
        shifts.append(max(i for i, score in enumerate(scores) if score == max(scores)))
        assert adjusted_rand_score(found, answers[shifts[-1]]) == 1
    assert len(set(shifts)) > 1


@pytest.mark.parametrize("seed", range(5))
def test_labels_that_were_learnt_by_heart_neither_merge_nor_shatter_the_new_classes(cms, seed):
    """Each known class is one point, so every cut from 5 clusters to 30 scores 100%."""
    truth = np.arange(120) // 15
    y = np.where((truth < 4) & (np.arange(120) % 2 == 0), truth, -1)
    noise = np.random.default_rng(seed).normal(0, 0.05, (120, 8))
    v = normalize(np.eye(8)[truth] + noise * (truth >= 4)[:, None])
    assert adjusted_rand_score(cms.Ward().fit_predict(v, y), truth) == 1


def test_with_k_unknown_no_cut_scores_better(cms):
    v, y, truth = blobs(0, 1)
    found = cms.Ward().fit_predict(v, y)
    assert cms.score(found, y) == 1
    assert adjusted_rand_score(found, truth) == 1
    with pytest.raises(ValueError, match="needs labelled images"):
        cms.Ward().fit_predict(v, np.full(120, -1))
