from copy import deepcopy

import numpy as np
import pytest
import torch
from timm.models.vision_transformer import VisionTransformer

from mgce import MGCE
from mgce.backbone.vit import Tokens, Trunk, trainable_end
from mgce.data.images import read_views
from mgce.evaluation.attention import plot_attention


@torch.no_grad()
def timms_own(vit, pixels):
    """[B, H, T] the CLS token's row of the last block's attention, in timm's own forward pass."""
    vit, seen = deepcopy(vit).eval(), []
    attn, trunk = vit.blocks[-1].attn, Trunk(vit)
    attn.fused_attn = False
    attn.attn_drop.register_forward_hook(lambda module, given, weights: seen.append(weights))
    vit(((pixels - trunk.mean) / trunk.std).permute(0, 3, 1, 2))
    return seen[0][:, :, 0]


@pytest.mark.parametrize("options", [{}, {"reg_tokens": 4, "init_values": 0.5}, {"qkv_bias": False}])
def test_the_weights_are_timms(options):
    torch.manual_seed(0)
    vit = VisionTransformer(32, 8, embed_dim=48, depth=2, num_heads=3, num_classes=0, **options)
    for parameter in vit.parameters():  # so that γ, β and the biases all matter
        parameter.data += 0.15 * torch.randn_like(parameter)
    pixels = torch.randint(256, (5, 32, 32, 3), dtype=torch.uint8)
    tokens, cls = Trunk(vit)(pixels)
    rows, expected = torch.tensor([3, 0, 4]), timms_own(vit, pixels)
    assert expected.max() > 3 * expected.mean()
    torch.testing.assert_close(trainable_end(vit).attention(Tokens(tokens, rows, cls[rows])), expected[rows])


def test_a_stored_run_gives_timms_weights_before_and_after_training(fitted, photos, tmp_path):
    model, files = MGCE.load(fitted[1], precision="float32"), photos[0][::20]
    for parameter in model.network_.last.block.attn.parameters():  # two epochs alone change too little to see
        parameter.data *= 3
    pixels = torch.from_numpy(np.stack([read_views(file, b"", [0], 32)[0] for file in files]))
    trained = deepcopy(model.fitted_.vit)
    trained.blocks[-1] = model.network_.last.block
    for frozen, vit in [(True, model.fitted_.vit), (False, trained)]:
        expected = timms_own(vit, pixels)[..., 1:].reshape(4, 2, 4, 4)
        np.testing.assert_allclose(model.attention(files, frozen=frozen), expected, rtol=0.02)  # tokens are bfloat16
    assert not np.allclose(model.attention(files), model.attention(files, frozen=True), rtol=0.1)

    drawn = plot_attention(model, files, head=1).axes[-1].images[-1].get_array()
    np.testing.assert_array_equal(drawn, model.attention(files)[-1, 1])
    (broken := tmp_path / "broken.png").touch()
    assert np.isnan(model.attention([broken, files[0]])).all(axis=(1, 2, 3)).tolist() == [True, False]
    assert model.attention([broken]).shape == (1, 2, 4, 4)
