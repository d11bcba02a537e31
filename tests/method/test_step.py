"""The training step: against a plain one, and under the conditions of a CUDA graph."""

import gc
import weakref
from copy import deepcopy

import pytest
import torch
import torch.nn.functional as F
from machine.emulator import emulated_card
from torch.fx.experimental.proxy_tensor import make_fx

from mgce import Config, losses, network
from mgce.backbone.vit import Tokens, Trunk
from mgce.backbone.weights import load_vit
from mgce.network import Network
from mgce.step import Step

VARIANTS = [{}, {"recipe": "paper"}, {"recipe": "authors"}, {"n_categories": 5}, {"precision": "bfloat16"}]


def make_step(settings):
    config = Config(**settings)
    return Step(Network(load_vit(config.backbone, 32), 3, config).to(config.device), config)


def begin(step, seed, capacity=8):
    torch.manual_seed(seed)
    mu = F.normalize(torch.randn(3, capacity, 128), dim=-1)
    live = torch.arange(capacity) < torch.tensor([[4], [5 + seed % 3], [4]])
    device = step.config.device
    step.begin_epoch(mu.to(device), live.to(device), 0.01 * (1 + seed), 0.1 * (1 + seed), 0.07 - seed / 100)


def batch(seed, device="cpu"):
    torch.manual_seed(seed)
    tokens = torch.randn(30, 17, 128).bfloat16(), torch.randint(30, (24,)), torch.randn(24, 128)
    y, concepts = torch.randint(-1, 3, (6,)).repeat(2), torch.randint(-1, 4, (3, 12))
    return [tensor.to(device) for tensor in (*tokens, y, concepts)]


def run(step, seed):
    *tokens, y, concepts = batch(seed, step.config.device)
    return step(Tokens(*tokens), y, concepts).cpu()


def test_steps_equal_the_whole_vit_under_plain_sgd(tiny):
    step, vit = make_step(tiny | {"weight_decay": 0.1}), load_vit(tiny["backbone"], 32)
    heads, trunk = deepcopy(step.network), Trunk(deepcopy(vit))
    heads.last.block = vit.blocks[-1]
    matrices = [vit.blocks[-1].get_submodule(name).weight for name in ("attn.qkv", "attn.proj", "mlp.fc1", "mlp.fc2")]
    matrices += [heads.classifier, *heads.instance_head.weights, *heads.expert_heads.weights]
    rest = [p for p in heads.parameters() if p.requires_grad and not any(p is m for m in matrices)]
    sgd = torch.optim.SGD([{"params": matrices, "weight_decay": 0.1}, {"params": rest}], lr=0.01, momentum=0.9)
    begin(step, 0)
    mu = step.mu.clone()
    for seed in range(3):
        *_, y, concepts = batch(seed)
        pixels = torch.randint(256, (24, 32, 32, 3), dtype=torch.uint8)
        z = vit(((pixels - trunk.mean) / trunk.std).permute(0, 3, 1, 2))
        v = heads.expert_heads(z[12:])
        loss = losses.contrastive_loss(heads.instance_head(z[:12])[0], y, 0.35, 1.0, 0.07)
        loss += 0.35 * F.cross_entropy(heads.classify(z[:12]) / 0.1, y, ignore_index=-1)
        loss += 0.1 * losses.concept_loss(v, mu, step.live, concepts, 0.05).sum()
        loss += 0.1 * losses.collaborative_loss(v, mu, step.live, concepts, 0.05, "softmax")
        sgd.zero_grad()
        loss.backward()
        sgd.step()
        for r, i in (concepts >= 0).nonzero():
            mu[r, concepts[r, i]] = F.normalize(0.1 * mu[r, concepts[r, i]] + 0.9 * v[r, i].detach(), dim=0)

        store, cls = trunk(pixels)
        torch.testing.assert_close(step(Tokens(store, torch.arange(24), cls), y, concepts)[0], loss, atol=1e-3, rtol=0)
    torch.testing.assert_close(step.network.state_dict(), heads.state_dict(), atol=1e-4, rtol=0)
    torch.testing.assert_close(step.mu, mu, atol=1e-4, rtol=0)


def contrastive_by_loops(h, y, lam=0.35):
    """Eq. 1, one anchor at a time."""
    n, labelled = len(h), [i for i in range(len(h)) if y[i] >= 0]

    def surprise(i, positives, among, tau):
        return (
            torch.stack([h[i] @ h[j] / tau for j in among if j != i]).logsumexp(0) - h[i] @ h[positives].mean(0) / tau
        )

    own = [surprise(i, [(i + n // 2) % n], range(n), 1.0) for i in range(n)]
    classmates = [surprise(i, [j for j in labelled if j != i and y[j] == y[i]], labelled, 0.07) for i in labelled]
    return (1 - lam) * sum(own) / n + lam * sum(classmates) / len(labelled)


def assert_one_step_descends(loss, reference, step):
    """After one step from rest, SGD's momentum is the gradient."""
    *tokens, y, concepts = batch(0)
    torch.testing.assert_close(step(Tokens(tokens[0], tokens[1][:12], tokens[2][:12]), y, concepts[:, :0])[0], loss)
    loss.backward()
    gradients = {name: p.grad for name, p in reference.named_parameters() if p.grad is not None}
    torch.testing.assert_close(step.momentum, gradients, atol=1e-4, rtol=1e-3)
    return gradients


def test_with_k_given_a_step_descends_simgcds_loss(tiny):
    begin(step := make_step(tiny | {"n_categories": 5, "crl": False, "weight_decay": 0}), 1)
    net, (store, rows, cls, y, _) = deepcopy(step.network), batch(0)
    z = net.last(Tokens(store, rows[:12], cls[:12]))
    cosines = F.cosine_similarity(z[:, None], net.classifier[None], dim=-1)
    student, teacher = (cosines / 0.1).softmax(1), (cosines.detach() / 0.06).softmax(1)
    following = -sum(teacher[(i + 6) % 12] @ student[i].log() for i in range(12)) / 12
    unsupervised = following - 2 * torch.distributions.Categorical(student.mean(0)).entropy()
    supervised = -student[y >= 0, y[y >= 0]].log().mean()
    loss = contrastive_by_loops(net.instance_head(z)[0], y) + 0.65 * unsupervised + 0.35 * supervised
    assert assert_one_step_descends(loss, net, step)["classifier"].any(1).tolist() == [True] * 5


def test_the_wide_head_is_dinos_weight_normalised_layer(tiny, monkeypatch):
    assert network.WIDE_DIM == 65_536
    monkeypatch.setattr(network, "WIDE_DIM", 500)
    monkeypatch.setattr(network, "WIDE_PIECE", 128)
    begin(step := make_step(tiny | {"wide_head": True, "classifier": False, "crl": False, "weight_decay": 0}), 0)
    step.network.widen.directions.data *= torch.linspace(0.5, 2, 500)[:, None]  # as training leaves them
    net, (store, rows, cls, y, _) = deepcopy(step.network), batch(0)
    layer = torch.nn.utils.parametrizations.weight_norm(torch.nn.Linear(256, 500, bias=False))
    layer.parametrizations.weight.original0.data.fill_(1)
    layer.parametrizations.weight.original1 = net.widen.directions
    h = F.normalize(layer(net.instance_head(net.last(Tokens(store, rows[:12], cls[:12])))[0]))
    expected = assert_one_step_descends(contrastive_by_loops(h, y), net, step)["widen.directions"]
    assert (step.momentum["widen.directions"] - expected).norm() < 1e-3 * expected.norm()  # its entries are tiny


@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_a_recording_of_one_step_replays_later_steps(tiny, variant):
    """A CUDA graph keeps a step's operations, and no Python. So does make_fx, which refuses to read a value."""
    plain, recorded = make_step(tiny | variant), make_step(tiny | variant)
    for step in (plain, recorded):
        begin(step, 0)
    plain.compute(*batch(0))
    traced = make_fx(lambda *inputs: recorded.compute(*inputs))(*batch(0))
    operations = {str(node.target) for node in traced.graph.nodes}
    assert not [name for name in operations if any(op in name for op in ("nonzero", "masked_select", "unique"))]
    for seed in (1, 2, 3):
        for step in (plain, recorded):
            begin(step, seed)
        with torch.no_grad():
            torch.testing.assert_close(traced(*batch(seed)), plain.compute(*batch(seed)))
    torch.testing.assert_close(recorded.state() | {"mu": recorded.mu}, plain.state() | {"mu": plain.mu})


@pytest.mark.parametrize("short", ["bfloat16", "float16"])
def test_16_bit_gradients_point_as_float32_ones(tiny, short):
    gradients = []
    for precision in ("float32", short):
        begin(step := make_step(tiny | {"precision": precision}), 0)
        step.compute(*batch(0))
        gradients.append(torch.cat([m.flatten() for m in step.momentum.values()]))
    assert not torch.equal(*gradients)
    assert F.cosine_similarity(*gradients, dim=0) > 0.99
    assert 0.95 < gradients[1].norm() / gradients[0].norm() < 1.05  # float16's loss scale is taken off


def test_a_float16_step_that_overflows_is_skipped(tiny):
    begin(step := make_step(tiny | {"precision": "float16"}), 0)
    step.scaler.load_state_dict(step.scaler.state_dict() | {"scale": 2.0**40})
    before = deepcopy(step.state())
    step.compute(*batch(0))
    torch.testing.assert_close(step.state(), before, atol=0, rtol=0)
    assert step.scaler.get_scale() == 2.0**39


def test_a_dropped_step_is_freed_without_the_garbage_collector(tiny):
    """On a GPU it holds the CUDA graph, and that holds the bank."""
    begin(step := make_step(tiny), 0)
    run(step, 0)
    gc.disable()
    try:
        alive = weakref.ref(step)
        del step
        assert alive() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("variant", VARIANTS[:3], ids=str)
def test_a_graph_is_kept_when_there_are_fewer_prototypes(tiny, variant):
    with emulated_card() as card:
        steps = [make_step(tiny | variant | {"device": device}) for device in ("cpu", "cuda")]
        for seed, capacity in enumerate([16, 8, 16, 8, 8]):
            outputs = []
            for step in steps:
                begin(step, seed % 3, capacity)
                outputs.append(run(step, seed))
            torch.testing.assert_close(*outputs, atol=1e-4, rtol=1e-4)
        assert card.replays == 2


@pytest.mark.gpu
@pytest.mark.parametrize("variant", VARIANTS[:-1], ids=str)
def test_the_cuda_graph_equals_the_cpu(tiny, variant):
    steps = [make_step(tiny | variant | {"device": device}) for device in ("cpu", "cuda")]
    for seed in range(8):
        outputs = []
        for step in steps:
            begin(step, seed % 3)
            outputs.append(run(step, seed))
        torch.testing.assert_close(*outputs, atol=1e-2, rtol=1e-2)
    assert steps[1].replay.graph is not None
