"""What the default recipe promises: a classifier that does not collapse, honest outliers, and honest counts."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from mgce import MGCE, Config, SemiInfomap, losses
from mgce.backbone.weights import load_vit
from mgce.experts import prototypes
from mgce.network import Network
from mgce.sampling import instance_batches
from mgce.train import schedule


def outputs_used(config):
    """The classifier alone, on two views of 100 classes in ten families. Half of the classes are known."""
    rng, truth = np.random.default_rng(0), np.repeat(np.arange(100), 30)
    y = np.where((truth < 50) & (np.arange(3000) % 2 == 0), truth, -1)
    x = 3 * rng.normal(size=(10, 96))[truth % 10] + rng.normal(size=(100, 96))[truth] + rng.normal(size=(3000, 96))
    z = F.normalize(torch.tensor(x + 0.3 * rng.normal(size=(2, 3000, 96))).float(), dim=-1)
    weights = torch.tensor(0.04 * rng.normal(size=(100, 96)), dtype=torch.float32, requires_grad=True)
    sgd, batches = torch.optim.SGD([weights], momentum=0.9), instance_batches(y, 128, 2, rng)
    for epoch in range(config.epochs):
        sgd.param_groups[0]["lr"], _, tau_t = schedule(epoch, config)
        for _ in range(3000 // 128):
            images, views = next(batches)
            cosines = z[views, images] @ F.normalize(weights).T
            supervised = losses.supervised_classification(cosines, torch.tensor(y[images]), config.tau_s)
            distilled = losses.self_distillation(cosines, config.tau_s, tau_t, config.epsilon)
            sgd.zero_grad()
            losses.classification_loss(supervised, distilled, config.lam).backward()
            sgd.step()
    return len((z[0] @ F.normalize(weights).T).argmax(1).unique())


def test_a_short_run_with_k_given_uses_most_of_its_outputs():
    squeezed = Config(epochs=12, lr=0.1, teacher_epochs=2, lr_warmup=3)
    assert outputs_used(squeezed) < 92 <= outputs_used(Config(epochs=12, lr=0.1))


@pytest.mark.parametrize("recipe", ["mgce", "authors"])
def test_the_authors_average_raw_projections_and_we_unit_ones(tiny, recipe):
    network = Network(load_vit(tiny["backbone"], 32), 2, Config(**tiny, recipe=recipe))
    z = torch.randn(6, 128, generator=torch.Generator().manual_seed(0)) * torch.arange(1, 7)[:, None]
    first, second = (weight[0] for weight in network.expert_heads.weights)
    raw = F.gelu(z @ first) @ second
    expected = F.normalize((raw if recipe == "authors" else F.normalize(raw)).mean(0), dim=0)
    mu, _ = prototypes(network.project(z).detach(), torch.zeros(3, 6, dtype=torch.long))
    torch.testing.assert_close(mu[0, 0], expected)


@pytest.mark.parametrize("seed", range(12))
def test_a_vector_without_an_edge_is_an_outlier(seed):
    rng = np.random.default_rng(seed)
    groups = np.repeat(rng.normal(size=(10, 128)), 20, axis=0) + 0.2 * rng.normal(size=(200, 128))
    labels = SemiInfomap(20, random_state=seed).fit_predict(np.vstack([groups, rng.normal(size=(100, 128))]))
    assert (labels[:200] >= 0).all()
    assert (labels[200:] == -1).all()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("recipe", ["mgce", "paper", "plus"])
@pytest.mark.parametrize("given", [None, 8, 11])
def test_the_count_is_the_tables_and_never_above_k(recipe, given):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        truth = np.repeat(np.arange(16), [2, 2, 3, 2, 3, 2, 20, 15, 12, 10, 9, 8, 8, 7, 6, 6])
        x = rng.normal(size=(16, 12))[truth] + 0.45 * rng.normal(size=(len(truth), 12))
        labels = [str(c) if c < 7 and i % 2 == 0 else None for i, c in enumerate(truth)]
        model = MGCE(recipe=recipe, n_categories=given, k=6, device="cpu", verbose=False).fit_vectors(x, labels)
        in_table = len(set(model.assignments_.category) - {""})
        assert model.metrics_["n_categories"] == in_table <= (given or in_table)
