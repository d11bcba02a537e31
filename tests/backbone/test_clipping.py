"""The default that keeps the published learning rate from wrecking another backbone."""

from copy import deepcopy

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
from machine.emulator import emulated_card
from timm.models.vision_transformer import VisionTransformer

from mgce import MGCE, Config
from mgce.backbone.vit import Tokens, Trunk
from mgce.config import as_settings, resolve, revise
from mgce.network import Network
from mgce.runs.key import identity, key_of
from mgce.runs.migrate import migrated
from mgce.step import Step

OTHER = "vit_small_patch16_224.dino"


def shrunk_vit(scale):
    """The same function at any scale: all that writes to the residual stream is scaled, and LayerNorm undoes it."""
    torch.manual_seed(0)
    vit = VisionTransformer(32, 8, embed_dim=64, depth=2, num_heads=1, num_classes=0)
    for name, parameter in vit.named_parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
        if any(part in name for part in ("embed", "cls_token", "attn.proj", "fc2")):
            parameter.data *= scale
    return vit


def one_step(vit, **settings):
    """The step, and how far it moved the unit features."""
    torch.manual_seed(0)
    config = Config(backbone=OTHER, hidden_dim=32, crl=False, weight_decay=0, device="cpu", **settings)
    store, cls = Trunk(vit)(torch.randint(256, (12, 32, 32, 3), dtype=torch.uint8))
    tokens, step = Tokens(store, torch.arange(12), cls), Step(Network(vit, 3, config), config)
    before = F.normalize(step.network.last(tokens))
    step.begin_epoch(torch.zeros(1, 2, 64), torch.ones(1, 2, dtype=torch.bool), config.lr, 0, 1)
    step(tokens, torch.arange(12) % 3, torch.empty(1, 0, dtype=torch.long))
    return step, (F.normalize(step.network.last(tokens)) - before).norm(dim=1).mean().item()


def test_a_step_hardly_moves_the_features_however_small_the_weights():
    assert one_step(shrunk_vit(0.01), precision="float32", max_gradient=0)[1] > 0.5
    usual, *shrunk = (one_step(shrunk_vit(scale), precision="float32")[1] for scale in (1, 0.1, 0.01))
    assert 0 < usual < 0.05
    assert shrunk == pytest.approx([usual] * 2, rel=0.2)


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("float16", 0.02)])
def test_each_units_gradient_is_cut_to_a_twentieth_of_its_weights(precision, tolerance):
    vit = shrunk_vit(1)
    clipped, whole = one_step(vit, precision=precision)[0], one_step(vit, precision="float32", max_gradient=0)[0]
    expected, factors = deepcopy(whole.momentum), []  # after one step from rest, SGD's momentum is the gradient
    for name, weight in vit.blocks[-1].named_parameters("last.block"):
        for row, gradient in zip(*torch.atleast_2d(weight.data, expected[name]), strict=True):
            factors.append(min(1, 0.05 * row.norm() / gradient.norm()))
            gradient *= factors[-1]
    assert min(factors) < 0.5 < max(factors) == 1
    for name, gradient in expected.items():
        assert (clipped.momentum[name] - gradient).norm() <= tolerance * gradient.norm()


def test_an_adapter_is_left_alone():
    model = timm.create_model("test_resnet", num_classes=0)
    steps = [one_step(model, precision="float32", **change)[0] for change in ({}, {"max_gradient": 0})]
    torch.testing.assert_close(steps[0].state(), steps[1].state(), atol=0, rtol=0)


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_a_card_replays_clipped_steps(tiny, photos, precision):
    settings = tiny | {"max_gradient": 0.05, "epochs": 3}
    with emulated_card() as card:
        replayed = MGCE(**settings | {"device": "cuda", "precision": precision}).fit(*photos[:2])
        assert card.replays > 0
    np.testing.assert_allclose(replayed.history_.loss, MGCE(**settings).fit(*photos[:2]).history_.loss, rtol=5e-3)


@pytest.mark.parametrize(
    ("settings", "is_same"),
    [
        ({}, True),
        ({"backbone": "dinov2-base"}, True),
        ({"backbone": "dino-b16"}, True),
        ({"backbone": "timm/vit_base_patch16_224.dino"}, True),
        ({"backbone": OTHER, "epochs": 0}, True),
        ({"backbone": OTHER, "max_gradient": 0}, True),
        ({"backbone": OTHER}, False),
        ({"backbone": __file__}, False),
    ],
)
def test_a_run_from_before_the_setting_passes_only_for_one_that_is_not_clipped(settings, is_same):
    now = identity(resolve(settings | {"device": "cpu"}), {})
    stored = {name: value for name, value in now.items() if name != "max_gradient"}
    assert (key_of(migrated(stored)) == key_of(now)) == is_same


def test_another_backbone_brings_its_default_to_a_config():
    assert revise(as_settings(Config()), {"backbone": OTHER})["max_gradient"] == 0.05
    assert revise(as_settings(Config(backbone=OTHER)), {"backbone": "dino-b16"})["max_gradient"] == 0
    assert revise(as_settings(Config(max_gradient=0.2)), {"backbone": OTHER})["max_gradient"] == 0.2


def test_several_blocks_of_a_named_backbone_are_clipped_too():
    assert [Config(blocks=n).max_gradient for n in (1, 2, 3)] == [0, 0.05, 0.05]
    assert Config(blocks=2, max_gradient=0).max_gradient == 0
    assert revise(as_settings(Config()), {"blocks": 2})["max_gradient"] == 0.05
    assert revise(as_settings(Config(blocks=2)), {"blocks": 1})["max_gradient"] == 0
