"""Training several blocks: against timm's whole model, and through a whole run."""

import sys
from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from machine.emulator import emulated_card
from safetensors.torch import save_file
from timm.models.vision_transformer import VisionTransformer

from mgce import MGCE, Config
from mgce.backbone.vit import Tokens, Trunk, trainable_end
from mgce.backbone.weights import fingerprint
from mgce.bank.fill import store_of
from mgce.data.images import read_views
from mgce.runs import checkpoint


def small_vit(**options):
    torch.manual_seed(0)
    return VisionTransformer(32, 8, embed_dim=64, depth=3, num_heads=1, num_classes=0, **options)


def timms_own(vit, pixels):
    trunk = Trunk(vit)
    return vit(((pixels - trunk.mean) / trunk.std).permute(0, 3, 1, 2))


@pytest.fixture(scope="module")
def two(tiny, tmp_path_factory):
    file = tmp_path_factory.mktemp("weights") / "three-blocks.safetensors"
    save_file(small_vit().state_dict(), file)
    return tiny | {"backbone": str(file), "blocks": 2, "epochs": 3}


@pytest.fixture(scope="module")
def trained(two, photos, tmp_path_factory):
    out = tmp_path_factory.mktemp("blocks") / "run"
    return MGCE(**two).fit(*photos[:2], truth=photos[2], out=out), out


@pytest.mark.parametrize("blocks", [2, 3])
@pytest.mark.parametrize("options", [{}, {"reg_tokens": 4, "init_values": 0.5}, {"pre_norm": True}], ids=str)
def test_outputs_gradients_and_attention_are_timms(blocks, options):
    vit, seen = small_vit(**options), []
    for parameter in vit.parameters():  # so that γ, β and the biases all matter
        parameter.data += 0.1 * torch.randn_like(parameter)
    pixels, rows = torch.randint(256, (3, 32, 32, 3), dtype=torch.uint8), torch.randint(3, (40,))
    (store, cls), end = Trunk(vit, blocks)(pixels), trainable_end(vit, blocks)
    vit.blocks[-1].attn.fused_attn = False
    vit.blocks[-1].attn.attn_drop.register_forward_hook(lambda module, given, weights: seen.append(weights))

    ours, theirs = end(Tokens(store, rows, cls[rows])), timms_own(vit, pixels)[rows]
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)
    torch.testing.assert_close(end.attention(Tokens(store, rows, cls[rows])), seen[0][rows, :, 0])
    ((ours + theirs) * torch.randn_like(ours) / 25).sum().backward()
    mine = [*end.earlier.parameters(), *end.block.parameters()]
    for parameter, reference in zip(mine, vit.blocks[-blocks:].parameters(), strict=True):
        assert reference.grad.abs().max() > 1e-3
        torch.testing.assert_close(parameter.grad, reference.grad, atol=1e-4, rtol=0)


def test_each_cut_has_a_bank_of_its_own_and_one_block_keeps_its_name():
    vit = small_vit()
    assert len({store_of(Trunk(vit, blocks), Config()).folder for blocks in (1, 2, 3)}) == 3
    assert list(Trunk(vit).state_dict()) == ["mean", "std", *vit.state_dict(prefix="vit.")]
    assert fingerprint(Trunk(vit, 2)) == fingerprint(Trunk(deepcopy(vit), 2))


def test_too_many_blocks_are_refused_before_a_bank_is_built(two, photos, empty_cache):
    with pytest.raises(ValueError, match=r"blocks=4: .* it has only 3"):
        MGCE(**two | {"blocks": 4}).fit(*photos[:2])
    assert not list(empty_cache.rglob("tokens*"))
    with pytest.raises(ValueError, match=r"blocks=2: .* not a plain ViT"):
        Trunk(timm.create_model("test_resnet", num_classes=0), 2)


def test_a_saved_run_is_timms_model_with_two_trained_blocks(trained, photos):
    model, files = MGCE.load(trained[1], precision="float32"), photos[0][::20]
    vit, last = small_vit(), model.network_.last
    for index, block in [(1, last.earlier[0]), (2, last.block)]:
        assert (block.mlp.fc2.weight - vit.blocks[index].mlp.fc2.weight).abs().max() > 1e-4
        vit.blocks[index] = block
    pixels = torch.from_numpy(np.stack([read_views(file, b"", [0], 32)[0] for file in files]))
    for features in (model.transform(files), trained[0].embeddings_[::20]):
        np.testing.assert_allclose(features, timms_own(vit, pixels).detach(), atol=0.01)  # tokens are bfloat16
    pd.testing.assert_frame_equal(model.predict(files), trained[0].predict(files))
    assert model.predict(files).category[:3].tolist() == ["red", "green", "blue"]
    assert not np.allclose(model.attention(files), model.attention(files, frozen=True))


def test_an_interrupted_run_resumes_to_the_same_weights(two, trained, photos, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "CHECKPOINT_SHARE", 1e9)
    with pytest.raises(SystemExit):
        MGCE(**two).fit(*photos[:2], out=tmp_path, on_epoch=lambda row: sys.exit())
    epochs = []
    resumed = MGCE(**two).fit(*photos[:2], out=tmp_path, on_epoch=lambda row: epochs.append(row["epoch"]))
    assert epochs == [2, 3]
    torch.testing.assert_close(resumed.run_.tensors, trained[0].run_.tensors, atol=0, rtol=0)


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_a_card_replays_the_steps_of_the_cpu(two, trained, photos, precision):
    with emulated_card() as card:
        model = MGCE(**two | {"device": "cuda", "precision": precision}).fit(*photos[:2])
        assert card.replays > 0
        assert model.predict(photos[0][:1]).category[0] == "red"
    np.testing.assert_allclose(model.history_.loss, trained[0].history_.loss, rtol=5e-3)
