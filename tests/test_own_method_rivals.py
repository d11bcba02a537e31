"""notebooks/protogcd.py and selex.py beside their methods as they are written down, one vector at a time."""

import runpy
from math import exp, log
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from numpy.linalg import norm
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from mgce import MGCE, clustering_accuracy

FOLDER = Path(__file__).parents[1] / "notebooks"
Y = torch.tensor([0, 1, 0, -1, 2, -1] * 2)


@pytest.fixture(scope="module")
def protogcd():
    return SimpleNamespace(**runpy.run_path(str(FOLDER / "protogcd.py")))


@pytest.fixture(scope="module")
def selex():
    return SimpleNamespace(**runpy.run_path(str(FOLDER / "selex.py")))


def unit(x):
    return x / norm(x, axis=-1, keepdims=True)


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum()


def picks_out(score, rows, weight):
    """The mean over rows i of the cross-entropy of score(i, j), among the other rows j, with weight(i, j)."""
    losses = []
    for i in rows:
        others = [j for j in rows if j != i]
        total = sum(exp(score(i, j)) for j in others)
        losses.append(-sum(weight(i, j) * log(exp(score(i, j)) / total) for j in others))
    return np.mean(losses)


def same(labels):
    return lambda i, j: (labels[i] == labels[j]) / ((labels == labels[i]).sum() - 1)


def twins(i, j):
    return abs(i - j) == 6


def assert_same_value_and_slope(loss, inputs, literal):
    loss.backward()
    directions = [np.random.default_rng(0).normal(size=x.shape) for x in inputs]
    below, at, above = (
        literal(*(x.detach().numpy() + e * d for x, d in zip(inputs, directions, strict=True)))
        for e in (-1e-6, 0, 1e-6)
    )
    assert loss.item() == pytest.approx(at)
    slope = sum((x.grad.numpy() * d).sum() for x, d in zip(inputs, directions, strict=True))
    assert slope == pytest.approx((above - below) / 2e-6, rel=1e-4)


@pytest.mark.parametrize(("epoch", "n_hard"), [(0, 0), (50, 3), (98, 5), (99, 6), (199, 6)])
def test_protogcds_loss_and_its_gradient(protogcd, epoch, n_hard):
    torch.manual_seed(epoch)
    module, y = protogcd.Loss(n_features=40, n_clusters=5, n_epochs=200).double(), Y.numpy()
    z, h = torch.randn(12, 40).double().requires_grad_(), F.normalize(torch.randn(12, 6)).double().requires_grad_()

    cosines = unit(z.detach().numpy()) @ unit(module.prototypes.detach().numpy()).T
    teacher = [softmax(row / 0.05) for row in cosines]
    for view in (range(6), range(6, 12)):
        for i in sorted(view, key=lambda i: -max(teacher[i]) / (sorted(teacher[i])[-2] + 1e-6))[:n_hard]:
            teacher[i] = np.eye(5)[teacher[i].argmax()]

    def literal(z, h, prototypes):
        mu, labelled = unit(prototypes), np.flatnonzero(y >= 0)
        p = [softmax(mu @ unit(one) / 0.1) for one in z]
        distilled = np.mean([-teacher[(i + 6) % 12] @ np.log(p[i]) for i in range(12)])
        entropy = -sum(mean * log(mean) for mean in np.mean(p, 0))
        apart = np.mean([log(np.mean([exp(mu[a] @ mu[b] / 0.1) for b in range(5) if b != a])) for a in range(5)])
        unsupervised = picks_out(lambda i, j: h[i] @ h[j], range(12), twins)
        unsupervised += distilled + 2 * (log(5) - entropy) + 0.05 * apart
        supervised = picks_out(lambda i, j: h[i] @ h[j] / 0.07, labelled, same(y))
        supervised += np.mean([-log(p[i][y[i]]) for i in labelled])
        return 0.65 * unsupervised + 0.35 * supervised

    assert_same_value_and_slope(module(SimpleNamespace(z=z, h=h, y=Y, epoch=epoch)), [z, h, module.prototypes], literal)
    assert module.predict(z).tolist() == cosines.argmax(1).tolist()


def selex_batch(epoch):
    """Six of 64 images in 16 classes, of which 8 are known. The features are short, so that not all pairs are far."""
    torch.manual_seed(epoch)
    truth = torch.arange(64) % 16
    features = F.normalize(torch.randn(16, 5)[truth] + 0.1 * torch.randn(64, 5)).double()
    labels = torch.where((truth < 8) & (torch.arange(64) < 32), truth, -1)
    rows = torch.tensor([0, 1, 16, 9, 2, 32] * 2)
    z, h = features[rows] + 0.1 * torch.randn(12, 5), F.normalize(torch.randn(12, 256) + 2).double().requires_grad_()
    return SimpleNamespace(z=z, h=h, y=labels[rows], rows=rows, features=features, labels=labels, epoch=epoch)


def literal_selex(v, ends, batch, levels, tau):
    """v [12, P] are the head's outputs, of which level i reads the first ends[i]."""
    v, y, z, x, rows = unit(v), batch.y.numpy(), batch.z.numpy(), batch.features.numpy(), batch.rows.numpy()
    supervised = picks_out(lambda i, j: -norm(v[i] - v[j]) / 0.07, np.flatnonzero(y >= 0), same(y))
    far = np.zeros((12, 12))
    for level, clusters in enumerate(levels):
        front, pseudo = v[:, : ends[level]], clusters[rows]
        term = picks_out(lambda i, j, front=front: -norm(front[i] - front[j]) / 0.07, range(12), same(pseudo))
        supervised += term / 2 ** (level + 1)
        centres = {c: x[clusters == c].mean(0) for c in set(clusters)}
        for i, j in np.ndindex(12, 12):
            gap = min(norm(centres[pseudo[j]] - centre) for c, centre in centres.items() if c != pseudo[j])
            far[i, j] += (norm(z[i] - z[j]) > gap) / 2**level

    def target(i, j):
        return 0.25 * twins(i, j) + 0.75 * far[i, j] / far[i].sum()

    return 0.65 * picks_out(lambda i, j: -norm(v[i] - v[j]) / tau, range(12), target) + 0.35 * supervised / 2


@pytest.mark.parametrize(
    ("name", "tau", "epoch", "counts"),
    [("Loss", 0.25, 9, [16]), ("CarsLoss", 0.5, 10, [16, 8]), ("Loss", 0.25, 49, [16, 8, 4, 2])],
)
def test_selexs_loss_and_its_gradient(selex, name, tau, epoch, counts):
    module, batch = getattr(selex, name)(n_known=8, n_clusters=16).double(), selex_batch(epoch)
    loss = module(batch)
    levels = [clusters.numpy() for clusters, _ in module.levels]
    assert [len(set(clusters)) for clusters in levels] == counts
    assert all(len(set(clusters[levels[0] == c])) == 1 for clusters in levels for c in range(16))
    assert_same_value_and_slope(
        loss,
        [batch.h, module.wide],
        lambda h, wide: literal_selex(h @ wide.T, [1024, 768, 512, 256], batch, levels, tau),
    )


def test_selexs_narrow_layer_stands_in_for_65536_outputs(selex):
    module, batch = selex.Loss(n_known=8, n_clusters=16).double(), selex_batch(49)
    loss, wide = module(batch), F.normalize(torch.randn(65_536, 256)).numpy()
    v, levels = batch.h.detach().float().numpy() @ wide.T, [clusters.numpy() for clusters, _ in module.levels]
    assert loss.item() == pytest.approx(literal_selex(v, [32_768, 16_384, 8192, 4096], batch, levels, 0.25), rel=2e-3)


def test_selex_finds_new_pseudo_labels_in_each_epoch(selex):
    module, first, second = selex.Loss(n_known=8, n_clusters=16).double(), selex_batch(0), selex_batch(1)
    found = [(module(batch), module.levels)[1] for batch in (first, first, second)]
    assert found[0] is found[1] is not found[2]


@pytest.mark.parametrize("passes", [0, 1, 2, 9])
def test_a_full_cluster_sends_its_farthest_to_the_nearest_with_room(selex, passes):
    distances, room = np.random.default_rng(passes).random((40, 6)) * np.arange(1, 7), np.array([9, 0, 7, 8, 8, 9])
    clusters = distances.argmin(1)
    for _ in range(passes):
        members = [sorted(np.flatnonzero(clusters == c), key=lambda i: distances[i, c]) for c in range(6)]
        with_room = [c for c in range(6) if len(members[c]) < room[c]]
        for i in (i for c in range(6) for i in members[c][room[c] :]):
            clusters[i] = min(with_room, key=lambda c: distances[i, c])
    assert selex.fill_evenly(torch.tensor(distances), torch.tensor(room), passes).tolist() == clusters.tolist()


def test_selexs_clusters_follow_the_images_in_any_order(selex):
    """The authors' first code mixed up two orders of the images, which gave the classes away."""
    x, truth = make_blobs(160, 16, centers=8, random_state=0)  # in a random order
    y = np.where((truth < 4) & (np.arange(160) % 2 == 0), truth, -1)
    clusters = selex.BalancedKMeans(8).fit_predict(unit(x).astype(np.float32), y)
    assert adjusted_rand_score(truth, clusters) == 1
    assert (clusters == y)[y >= 0].all()


def test_both_train_through_the_seams_and_find_the_colours(tiny, photos):
    files, labels, truth = photos
    alone = tiny | {"irl": False, "crl": False, "n_categories": 5, "recluster_every": 1000, "epochs": 6}
    model = MGCE(**alone, extra_loss=f"{FOLDER}/selex.py:Loss", clusterer=f"{FOLDER}/selex.py:BalancedKMeans")
    assert model.fit(files, labels, truth=truth).metrics_["all"] == 1
    assert model.history_.loss.iloc[-1] < model.history_.loss.iloc[0]

    model = MGCE(**alone | {"lr": 0.05}, extra_loss=f"{FOLDER}/protogcd.py:Loss").fit(files, labels)
    assert clustering_accuracy(truth, model.fitted_.own_clusters(model.embeddings_)).all > 0.9


@pytest.mark.parametrize("file", ["protogcd.py", "selex.py"])
def test_both_say_that_they_need_k(tiny, photos, file):
    with pytest.raises(ValueError, match="needs K"):
        MGCE(**tiny, extra_loss=f"{FOLDER / file}:Loss").fit(*photos[:2])
