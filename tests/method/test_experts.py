import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from mgce import Config, SemiInfomap, experts, sampling
from mgce.experts import expert_ks, find_concepts, prototypes, update_memory
from mgce.network import Heads
from mgce.seams.clusterer import Clusterer


def test_eq_13():
    assert expert_ks(15, Config().expert_scales) == [15, 9, 25]
    assert expert_ks(15, Config(recipe="authors").expert_scales) == [15, 15, 15]
    assert expert_ks(4, Config(scales=[1, 0.1, 2.5, 4]).expert_scales) == [4, 2, 10, 16]
    assert expert_ks(15, Config(me=False).expert_scales) == [15]


def test_eq_10():
    v, concepts = torch.randn(2, 6, 4), torch.tensor([[0, 1, 2, 0, -1, 1], [0, 0, -1, -1, 0, 0]])
    mu, live = prototypes(v, concepts)
    assert live.tolist() == [[True, True, True, False], [True, False, False, False]]
    for r, c in live.nonzero():
        torch.testing.assert_close(mu[r, c], F.normalize(v[r, concepts[r] == c].mean(0), dim=0))


@given(st.integers(0, 10_000), st.sampled_from([0, 0.01, 0.1, 0.3, 0.45, 0.9, 1]), st.integers(1, 8))
def test_eq_12_equals_the_loop_over_images(seed, eta, n_concepts):
    torch.manual_seed(seed)
    mu, v = F.normalize(torch.randn(2, 8, 16), dim=-1), F.normalize(torch.randn(2, 60, 16), dim=-1)
    concepts, expected = torch.randint(-1, n_concepts, (2, 60)), mu.clone()
    for r, i in (concepts >= 0).nonzero():
        c = concepts[r, i]
        expected[r, c] = F.normalize(eta * expected[r, c] + (1 - eta) * v[r, i], dim=0)
    torch.testing.assert_close(update_memory(mu, v, concepts, eta), expected, atol=2e-6, rtol=0)


@pytest.mark.parametrize("widths", [[6], [6, 6], [6, 9, 6], [6, 9, 9, 6]])
def test_batched_heads_equal_separate_mlps(widths):
    heads, z = Heads(3, widths, torch.Generator().manual_seed(0)), torch.randn(5, 6)
    for bias in heads.biases:
        nn.init.normal_(bias)
    for r in range(3):
        x = z
        for layer in range(len(widths) - 1):
            x = F.linear(x, heads.weights[layer][r].T, heads.biases[layer][r])
            x = F.gelu(x) if layer < len(widths) - 2 else x
        torch.testing.assert_close(heads(z)[r], F.normalize(x))


@pytest.mark.parametrize("graph_on", ["backbone", "projection"])
def test_each_expert_is_semi_infomap_at_its_own_k(graph_on, monkeypatch):
    searches, nearest = [], experts.nearest
    monkeypatch.setattr(experts, "nearest", lambda *a: searches.append(a) or nearest(*a))
    torch.manual_seed(0)
    z, v, y = torch.randn(600, 3), torch.randn(3, 600, 3), np.full(600, -1)
    y[:60] = z[:60].argmax(1)
    concepts = find_concepts(z, v, y, 15, Config(graph_on=graph_on, device="cpu")).concepts
    assert len(searches) == (1 if graph_on == "backbone" else 3)
    for r, k in enumerate([15, 9, 25]):
        x = z if graph_on == "backbone" else v[r]
        assert np.array_equal(concepts[r], SemiInfomap(k).fit_predict(x.numpy(), y))
    base, fine, coarse = concepts.max(1)
    assert fine > base > coarse


@pytest.mark.parametrize("k_search", ["guarded", "literal"])
@pytest.mark.parametrize("moved", [False, True])
def test_algorithm_1s_search_serves_the_first_epoch_if_the_features_are_the_same(k_search, moved, monkeypatch):
    searches, nearest = [], experts.nearest
    monkeypatch.setattr(experts, "nearest", lambda *a: searches.append(a) or nearest(*a))
    torch.manual_seed(0)
    truth, config = np.arange(120) // 12, Config(device="cpu", k_search=k_search)
    z, y = torch.randn(10, 16)[truth] + 0.4 * torch.randn(120, 16), np.where(truth < 5, truth, -1)
    clusterer = Clusterer(z, y, config)
    k, _ = clusterer.k(z)
    assert k == SemiInfomap(k_search=k_search).fit(z.numpy(), y).k_

    z = z.flip(0) if moved else z
    concepts = clusterer.concepts(z, z[None], k).concepts
    assert len(searches) == 1 + moved
    assert np.array_equal(concepts, find_concepts(z, z[None], y, k, config).concepts)


def test_instance_batches_are_half_labelled_pairs_of_different_views():
    y = np.where(np.arange(1000) < 50, 0, -1)
    images, views = next(sampling.instance_batches(y, 4000, 3, np.random.default_rng(0)))
    assert (y[images] >= 0).mean() == pytest.approx(0.5, abs=0.03)
    assert np.array_equal(images[:4000], images[4000:])
    assert set(zip(views[:4000], views[4000:], strict=True)) == {(a, b) for a in range(3) for b in range(3) if a != b}


def test_a_single_view_is_both_of_a_pair():
    assert not sampling.two_views(np.arange(9), 1, np.random.default_rng(0))[1].any()


def test_random_concept_batches_avoid_every_experts_outliers():
    concepts = np.array([[0, -1, 1, 1], [0, 0, -1, 1]])
    images, _ = next(sampling.random_concept_batches(concepts, 50, 2, np.random.default_rng(0)))
    assert set(images) == {0, 3}


@pytest.mark.parametrize("n_concepts", [3, 20])
def test_balanced_batches_are_8_concepts_of_16_images(n_concepts):
    concepts = (np.arange(200) % (n_concepts + 1) - 1)[None]
    images, _ = next(sampling.balanced_concept_batches(concepts, 128, 2, np.random.default_rng(0)))
    groups = concepts[0, images].reshape(8, 16)
    assert (groups == groups[:, :1]).all()
    assert groups.min() >= 0
    assert n_concepts < 8 or len(set(groups[:, 0])) == 8
