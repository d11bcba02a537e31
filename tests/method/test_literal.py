"""Inference and Algorithm 2, written as the paper writes them, against the fast forms.

Eq. 12 is held to its loop in test_experts.py, and Eq. 16-19 to their matrices in test_losses.py.
"""

import math
from collections import Counter

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from mgce import MGCE, Config, SemiInfomap, losses
from mgce.backbone.weights import load_vit
from mgce.cluster.neighbours import unit
from mgce.data.images import digest, read_views
from mgce.experts import find_concepts
from mgce.inference import find_categories
from mgce.network import Network
from mgce.seams.clusterer import Clusterer
from mgce.train import plan_epoch


def groups(clusters):
    return {frozenset(np.flatnonzero(clusters == c)) for c in set(clusters) - {-1}}


def merged_until(count, clusters, x, k):
    """The smallest cluster joins the one to which its kNN edges have the highest mean similarity."""
    clusters, cosine = clusters.copy(), x @ x.T
    nearest = np.argsort(-cosine, 1)[:, 1:k]
    while len(sizes := Counter(clusters)) > count:
        smallest = min(sizes, key=lambda c: (sizes[c], c))
        edges = [(clusters[j], cosine[i, j]) for i in np.flatnonzero(clusters == smallest) for j in nearest[i]]
        others = {c for c, _ in edges} - {smallest}
        clusters[clusters == smallest] = max(others, key=lambda o: np.mean([s for c, s in edges if c == o]))
    return clusters


@pytest.mark.parametrize("inference", ["unlabelled", "joint"])
@pytest.mark.parametrize("count", [None, 6])
def test_inference(inference, count):
    z = torch.randn(300, 5, generator=torch.Generator().manual_seed(0))
    x, y = unit(z.numpy()), np.where(np.arange(300) < 40, (z[:, 0] > 0).long(), -1)
    config = Config(inference=inference, n_categories=count, min_size=8, me=False, device="cpu")
    ours = find_categories(find_concepts(z, z[None], y, 5, config), y, config).clusters

    rows = y < 0 if inference == "unlabelled" else np.ones(300, bool)
    clusters = SemiInfomap(5, min_size=1).fit_predict(x[rows], y[rows])
    sizes = np.bincount(clusters)
    assert sizes.min() < 8 <= sizes.max()
    expected = merged_until(count, clusters, x[rows], 5) if count else np.where(sizes[clusters] >= 8, clusters, -1)
    assert groups(ours[rows]) == groups(expected)


def test_algorithm_2(tiny, photos):
    """The whole ViT on pixels, a list per expert, and no padding, mask or bank. Only the batches are shared."""
    (files, labels, _), clustered = photos, []

    class Watched(Clusterer):
        def concepts(self, z, v, k):
            clustered.append(z)
            return super().concepts(z, v, k)

    plain = {"k": 5, "min_concept_size": 1, "lr": 0.02, "lr_warmup": 0, "alpha_warmup": 0, "alpha": 1}
    model = MGCE(**tiny | plain, clusterer=Watched).fit(files, labels)
    c, y = model.config, np.array([{"blue": 0, "green": 1, "red": 2, None: -1}[label] for label in labels])
    crops = torch.from_numpy(np.array([read_views(file, digest(file), [0, 1], 32) for file in files])) / 255
    crops = ((crops - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])).movedim(-1, 2)
    vit = load_vit(c.backbone, 32).eval()
    heads = Network(vit, 3, c)
    heads.last = vit.blocks[-1]
    decayed = [p for name, p in heads.named_parameters() if p.ndim > 1 and "bias" not in name]
    others = [p for p in heads.parameters() if not any(p is d for d in decayed)]
    sgd = torch.optim.SGD([{"params": decayed, "weight_decay": 5e-5}, {"params": others}], momentum=0.9)

    for epoch in range(c.epochs):
        with torch.no_grad():
            v = heads.expert_heads(z := vit(crops[:, 0]))
        torch.testing.assert_close(z, clustered[epoch], atol=5e-3, rtol=0)
        z = clustered[epoch]  # Infomap would magnify the difference in rounding
        concepts = np.stack([SemiInfomap(k, min_size=1).fit_predict(z.numpy(), y) for k in (5, 3, 8)])  # Eq. 13
        assert list(map(groups, concepts)) == list(map(groups, model.trace_["concepts"][epoch]))
        memory = [
            F.normalize(torch.stack([v[r, own == concept].mean(0) for concept in range(own.max() + 1)]))  # Eq. 10
            for r, own in enumerate(concepts)
        ]
        for group in sgd.param_groups:
            group["lr"] = c.lr * (0.001 + 0.999 * (1 + math.cos(math.pi * epoch / c.epochs)) / 2)

        for images, views, _, _ in plan_epoch(y, concepts, 2, epoch, c):
            z_instance, z_concept = vit(crops[images, views]).chunk(2)
            y_batch, own = torch.tensor(y[images[:64]]), torch.tensor(concepts[:, images[64:]])
            loss = losses.contrastive_loss(heads.instance_head(z_instance)[0], y_batch, 0.35, 1.0, 0.07)
            loss += 0.35 * F.cross_entropy(heads.classify(z_instance) / 0.1, y_batch, ignore_index=-1)
            v = heads.expert_heads(z_concept)
            logits = [v_r @ mu.T / 0.05 for v_r, mu in zip(v, memory, strict=True)]
            loss += sum(map(F.cross_entropy, logits, own))  # Eq. 14, 15
            p = [torch.distributions.Categorical(logits=each) for each in logits]  # Eq. 17
            for r in (1, 2):
                m = memory[r] @ memory[0].T  # Eq. 16
                q = torch.distributions.Categorical(logits=p[r].probs @ m / 0.05)  # Eq. 18
                kl = torch.distributions.kl_divergence
                loss += (kl(p[0], q) + kl(q, p[0])).mean() / 2  # Eq. 19
            sgd.zero_grad()
            loss.backward()
            sgd.step()
            for r, mu in enumerate(memory):
                for v_i, concept in zip(v[r].detach(), own[r], strict=True):
                    mu[concept] = F.normalize(0.1 * mu[concept] + 0.9 * v_i, dim=0)  # Eq. 12

    trained = vit(crops[:, 0]).detach().numpy()
    moved = np.abs(trained - model.trace_["features"][0]).mean()
    assert np.abs(trained - model.embeddings_).mean() < 0.02 * moved  # the bank rounds tokens to bfloat16
