"""Each baseline's step against its own paper's loss, written out image by image."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.special import log_softmax, softmax

from mgce.backbone.vit import Tokens
from mgce.backbone.weights import load_vit
from mgce.cluster.kmeans import lloyd, means, search_count, semi_supervised_kmeans
from mgce.network import Network
from mgce.step import Step
from mgce.studies.catalogue import BASELINES
from mgce.studies.plan import Plan
from mgce.train import schedule

Y, CONCEPTS = np.array([0, 0, 1, -1, -1, 2] * 2), np.array([0, 0, 1, 1, 2, -1])


def unit(x):
    x = x.detach().double().numpy()
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def gcd_loss(h):
    """Vaze et al., 2022, Eq. 1-3, at the temperatures of their code."""
    n, unsupervised, supervised = len(h), [], []
    for i in range(n):
        others = [j for j in range(n) if j != i]
        unsupervised.append(-log_softmax(h[others] @ h[i])[others.index((i + n // 2) % n)])
        if Y[i] >= 0:
            labelled = [j for j in others if Y[j] >= 0]
            supervised.append(-log_softmax(h[labelled] @ h[i] / 0.07)[Y[labelled] == Y[i]].mean())
    return 0.65 * np.mean(unsupervised) + 0.35 * np.mean(supervised)


def one_step(tiny, tmp_path, variant):
    """The loss of a step in the last epoch, and the features, projections and classifier that it started from."""
    settings = {name: value for name, value in tiny.items() if name != "lr"} | {"teacher_epochs": 1}
    config = Plan(["splits"], ["demo"], None, tmp_path, **settings).config("demo", BASELINES[variant], 0, 5)
    torch.manual_seed(0)
    network, size = Network(load_vit(config.backbone, 32), 3, config), len(Y) + len(CONCEPTS) * config.crl
    tokens = Tokens(torch.randn(size, 17, 128).bfloat16(), torch.arange(size), torch.randn(size, 128))
    z, mu = network.last(tokens), F.normalize(torch.randn(1, 4, 128), dim=-1)
    h = network.instance_head(z[: len(Y)])[0]
    before = unit(z), unit(h @ network.widen.directions.T if config.wide_head else h), unit(network.classifier)
    step = Step(network, config)
    step.begin_epoch(mu, torch.ones(1, 4, dtype=torch.bool), *schedule(config.epochs - 1, config))
    concepts = torch.from_numpy(CONCEPTS)[None, : size - len(Y)]
    return step(tokens, torch.from_numpy(Y), concepts)[0].item(), *before, unit(mu[0])


def test_gcd_is_contrastive_alone_on_a_wide_head(tiny, tmp_path):
    loss, _, h, *_ = one_step(tiny, tmp_path, "GCD, K given")
    assert h.shape[1] == 65_536
    assert loss == pytest.approx(gcd_loss(h), rel=1e-4)


def test_simgcd_adds_a_self_distilled_classifier(tiny, tmp_path):
    loss, z, h, classes, _ = one_step(tiny, tmp_path, "SimGCD, K given")
    student, teacher = softmax(z @ classes.T / 0.1, 1), softmax(z @ classes.T / 0.04, 1)
    distilled = np.mean([-teacher[(i + 6) % 12] @ np.log(student[i]) for i in range(12)])
    entropy = -student.mean(0) @ np.log(student.mean(0))
    supervised = np.mean([-np.log(student[i, c]) for i, c in enumerate(Y) if c >= 0])
    assert len(classes) == 5
    assert loss == pytest.approx(gcd_loss(h) + 0.65 * (distilled - 2 * entropy) + 0.35 * supervised, rel=1e-4)


def test_dccl_adds_the_concept_loss_to_gcds(tiny, tmp_path):
    loss, z, h, _, mu = one_step(tiny, tmp_path, "DCCL, K given")
    concept = np.mean([-log_softmax(mu @ v / 0.05)[c] for v, c in zip(z[12:], CONCEPTS, strict=True) if c >= 0])
    assert loss == pytest.approx(gcd_loss(h) + 0.4 * concept, rel=1e-4)


def test_baselines_have_their_own_rate_and_no_warm_up(tmp_path):
    plan = Plan(["splits"], ["demo"], None, tmp_path)
    trained = [plan.config("cub", variant, 0, 200) for name, variant in BASELINES.items() if "Frozen" not in name]
    assert {(config.lr, config.lr_warmup) for config in trained} == {(0.1, 0)}
    assert [plan.config(name, BASELINES["SimGCD, K given"], 0, 200).epsilon for name in ("cub", "cars")] == [2, 1]


def test_k_means_keeps_labelled_vectors_with_their_class():
    x, y = np.array([[0.0], [1], [9], [10], [8]]), np.array([0, -1, -1, -1, 0])
    clusters, inertia = lloyd(x, y, np.array([[0.0], [10]]), 10)
    assert (clusters.tolist(), inertia) == ([0, 0, 1, 1, 0], pytest.approx(9 + 4 + 25 + 0.5))
    assert means(x, np.array([2, 2, -1, 0, 0]), 3).ravel().tolist() == [9, 0, 0.5]


def test_the_baselines_recover_blobs():
    truth = np.repeat(np.arange(8), 30)
    x = np.eye(8)[truth] + np.random.default_rng(0).normal(0, 0.03, (240, 8))
    y = np.where((truth < 6) & (np.arange(240) % 2 == 0), truth, -1)
    clusters = semi_supervised_kmeans(x, y, 8, 0)
    assert (clusters[:180] == truth[:180]).all()
    assert len(set(zip(clusters, truth, strict=True))) == len(set(clusters)) == 8
    assert search_count(x, np.where(np.arange(240) % 2, truth, -1), 0) == pytest.approx(8, abs=1)
