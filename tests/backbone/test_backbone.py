from argparse import Namespace
from copy import deepcopy

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load_file, save_file
from timm.models.vision_transformer import VisionTransformer

from mgce import MGCE
from mgce.backbone import vit as backbone
from mgce.backbone import weights
from mgce.backbone.vit import Adapter, AttentionPool, LastBlock, Tokens, Trunk, is_plain_vit, trainable_end
from mgce.backbone.weights import fingerprint, load_vit, weights_fingerprint
from mgce.config import as_trained
from mgce.data.images import read_views
from mgce.runs.migrate import with_gelu


def both_ways(vit, size):
    """Outputs and last-block gradients by our path, held to timm's own forward pass."""
    trunk, last = Trunk(vit), LastBlock(deepcopy(vit.blocks[-1]), deepcopy(vit.norm))
    pixels = torch.randint(256, (3, size, size, 3), dtype=torch.uint8)
    store, cls = trunk(pixels)
    rows = torch.tensor([2, 0, 1, 2])
    ours = last(Tokens(store, rows, cls[rows]))
    theirs = vit(((pixels - trunk.mean) / trunk.std).permute(0, 3, 1, 2))[rows]
    direction = torch.randn_like(ours) / ours.shape[1] ** 0.5
    for output in (ours, theirs):
        (output * direction).sum().backward()
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)
    for mine, reference in zip(last.block.parameters(), vit.blocks[-1].parameters(), strict=True):
        assert reference.grad.abs().max() > 1e-4
        torch.testing.assert_close(mine.grad, reference.grad, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "name",
    [
        "vit_small_patch14_dinov2",
        "vit_base_patch16_224.dino",
        "vit_small_patch14_reg4_dinov2",
        "vit_base_patch16_clip_224",
        "deit3_small_patch16_224",
    ],
)
def test_last_block_equals_timm(name):
    torch.manual_seed(0)
    vit = timm.create_model(name, num_classes=0, img_size=112, depth=2)
    assert is_plain_vit(vit)
    with torch.no_grad():
        for parameter in vit.blocks[-1].parameters():  # away from 0 and 1, where a mistake could hide
            parameter += torch.randn_like(parameter) * (0.2 if parameter.ndim == 1 else 0.02)
    both_ways(vit, 112)


def test_last_block_equals_timm_on_pretrained_dinov2():
    torch.manual_seed(0)
    both_ways(load_vit("dinov2-small", 224), 224)


def test_last_block_without_qkv_bias():
    both_ways(VisionTransformer(32, 8, embed_dim=64, depth=2, num_heads=4, qkv_bias=False, num_classes=0), 32)


@pytest.mark.parametrize("piece_bytes", [1, 3000, 2**30])
def test_pooling_in_pieces_equals_autograd(piece_bytes, monkeypatch):
    monkeypatch.setattr(backbone, "PIECE_BYTES", piece_bytes)
    torch.manual_seed(0)
    store, rows = torch.randn(20, 17, 16).bfloat16(), torch.randint(20, (11,))
    probes, direction = torch.randn(11, 3, 16, requires_grad=True), torch.randn(11, 3, 16)
    x = store[rows].float()
    results = AttentionPool.apply(probes, store, rows), (probes @ x.mT).softmax(-1) @ x
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(result, probes, direction)[0] for result in results))


@pytest.fixture
def small_random_timm(monkeypatch):
    """No download: each architecture at random weights, and a ViT with two narrow blocks."""
    create = timm.create_model

    def small(name, pretrained=False, **options):
        sizes = {"depth": 2, "embed_dim": 96, "num_heads": 6} if name.startswith(("vit", "deit")) else {}
        torch.manual_seed(0)
        return create(name, pretrained=bool(options.get("pretrained_cfg_overlay")), **sizes | options)

    monkeypatch.setattr(timm, "create_model", small)
    return small


def timm_features(model, pixels):
    mean, std = (torch.tensor(model.pretrained_cfg[name]) for name in ("mean", "std"))
    return model.eval()(((pixels / 255 - mean) / std).permute(0, 3, 1, 2))


@pytest.mark.parametrize(
    "name", ["vit_small_patch16_dinov3", "vit_base_patch16_siglip_224", "mobilenetv3_small_050", "test_convnext"]
)
def test_any_other_model_gives_timms_own_features_and_trains_an_adapter(name, small_random_timm, tiny, photos):
    model, pixels = load_vit(name, 32), torch.randint(256, (3, 32, 32, 3), dtype=torch.uint8)
    trunk, end = Trunk(model), trainable_end(model)
    store, cls = trunk(pixels)
    assert (type(end), store.shape[1:]) == (Adapter, trunk.shape)
    torch.testing.assert_close(end(Tokens(store, torch.arange(3), cls)), timm_features(model, pixels))
    if name.startswith("vit"):
        fitted = MGCE(**tiny | {"backbone": name}).fit(*photos[:2], truth=photos[2])
        assert fitted.network_.last.up.any()
        assert fitted.metrics_["all"] > 0.9


def test_a_real_resnet_frozen_and_trained(tiny, photos, tmp_path):
    files, labels, truth = photos
    model = MGCE(**tiny | {"backbone": "timm/resnet18.a1_in1k", "lr": 0.05}).fit(
        files, labels, truth=truth, out=tmp_path
    )
    assert (model.config.backbone, model.run_.manifest["trains"]) == ("resnet18.a1_in1k", "adapter")
    assert "adapter" in model.summary()
    assert not np.allclose(model.embeddings_, model.trace_["features"][0], atol=0.01)
    loaded = MGCE.load(tmp_path, verbose=False, precision="float32")
    np.testing.assert_allclose(loaded.transform(files[::16]), model.embeddings_[::16], atol=1e-3)
    pixels = torch.from_numpy(np.stack([read_views(file, b"", [0], 32)[0] for file in files[::16]]))
    frozen = timm_features(timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0), pixels)
    np.testing.assert_allclose(model.trace_["features"][0][::16], frozen.detach(), atol=1e-3, rtol=2e-3)


@pytest.mark.parametrize(
    ("name", "size", "message"),
    [
        ("dinov2-smal", 224, "dinov2-small"),
        ("missing/file.pth", 224, "existing file"),
        ("resnet18.a0", 224, "a timm model"),
        ("resnet18=gone.pth", 224, "no weights file gone.pth"),
        ("vit_large_patch14_clip_224.openai", 100, "patch size, 14: try 98"),
        ("vit_tiny_patch16_384.augreg_in21k_ft_in1k", 8, "try 16"),
        ("resnet200", 224, "no pretrained weights"),
    ],
)
def test_a_wrong_name_or_size_is_refused_before_any_download(name, size, message, monkeypatch):
    monkeypatch.setattr(timm, "create_model", None)
    with pytest.raises((ValueError, OSError), match=message):
        load_vit(name, size)


def test_qk_norms_get_the_adapter():
    assert not is_plain_vit(VisionTransformer(32, 8, embed_dim=64, depth=1, num_heads=2, qk_norm=True))


def test_dino_b16_is_the_papers_architecture(monkeypatch):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained, **more: create(name, **more))
    vit = load_vit("dino-b16", 224)
    assert (Trunk(vit).shape, len(vit.blocks), vit.pretrained_cfg["tag"]) == ((197, 768), 12, "dino")


@pytest.mark.parametrize(
    "name", ["vit_base_patch16_clip_quickgelu_224.openai", "deit3_small_patch16_224", "deit_tiny_distilled_patch16_224"]
)
def test_the_advice_of_a_failed_download_works(name, small_random_timm, tiny, photos, tmp_path, monkeypatch):
    def offline(*_, **__):
        raise ConnectionError

    with monkeypatch.context() as patch:
        patch.setattr(timm, "create_model", offline)
        with pytest.raises(OSError, match="cannot download") as error:
            load_vit(name, 32)
    original, file = small_random_timm(name, img_size=32), tmp_path / "model.safetensors"
    with torch.no_grad():  # so that they are not the fixture's own random weights
        original.pos_embed.normal_()
    save_file(original.state_dict(), file)
    with pytest.raises(ValueError, match="put its timm name first"):
        load_vit(str(file), 32)

    advised = str(error.value).split()[-1].replace("FILE", str(file))
    MGCE(**tiny | {"backbone": advised, "epochs": 0}).fit(photos[0][:24], out=tmp_path / "run")
    file.unlink()  # the run holds the weights
    original.reset_classifier(0)
    pixels = torch.from_numpy(np.stack(read_views(photos[0][0], b"", [0], 32)))
    ours = MGCE.load(tmp_path / "run", precision="float32").transform(photos[0][:1])
    np.testing.assert_allclose(ours, timm_features(original, pixels).detach(), atol=0.02)


@pytest.mark.parametrize("suffix", [".safetensors", ".pth"])
def test_a_weights_file_gives_its_model(tmp_path, suffix):
    vit = timm.create_model("vit_small_patch14_reg4_dinov2", img_size=56, depth=2, init_values=0.5).eval()
    (save_file if suffix == ".safetensors" else torch.save)(vit.state_dict(), tmp_path / f"w{suffix}")
    x = torch.randn(1, 3, 56, 56)
    torch.testing.assert_close(load_vit(str(tmp_path / f"w{suffix}"), 56).eval()(x), vit(x))


def test_a_damaged_file_and_a_wrong_size_are_named(tmp_path, tiny):
    (tmp_path / "w.safetensors").write_text("<html>")
    with pytest.raises(ValueError, match="does not hold the weights"):
        load_vit(str(tmp_path / "w.safetensors"), 32)
    with pytest.raises(ValueError, match="multiple of the patch size, 8: try 32"):
        load_vit(tiny["backbone"], 30)


def test_a_file_that_lacks_weights_is_refused_with_their_names(tmp_path, tiny):
    state, file = timm.create_model("test_resnet").state_dict(), tmp_path / "weights.safetensors"
    save_file(state | {"spare": torch.ones(1)}, file)
    assert torch.equal(load_vit(f"test_resnet={file}", 32).conv1[0].weight, state["conv1.0.weight"])
    for wrong in ({"junk": torch.ones(1)}, {f"encoder_{key}": value for key, value in state.items()}):
        save_file(wrong, file)
        with pytest.raises(ValueError, match=r"lacks \d+ of the keys, first conv1.0.weight"):
            load_vit(f"test_resnet={file}", 32)
    save_file({key: value for key, value in load_file(tiny["backbone"]).items() if key != "norm.bias"}, file)
    with pytest.raises(ValueError, match=r"lacks 1 of the keys, first norm\.bias"):
        load_vit(str(file), 32)


def test_a_failed_download_says_how_to_pass_a_file(monkeypatch):
    def offline(*_):
        raise ConnectionError

    monkeypatch.setattr(weights, "hf_hub_download", offline)
    with pytest.raises(OSError, match=r"^cannot download .* --backbone FILE$"):
        load_vit("dinov2-small", 224)


def under(prefix, state):
    return {prefix + key: value for key, value in state.items()}


def checkpoints(state):
    """As the training scripts write them, each with a head or another network beside the backbone."""
    other, head = {key: value + 1 for key, value in state.items()}, {"mlp.0.weight": torch.ones(2, 2)}
    optimiser = {"state": {0: {"momentum_buffer": torch.ones(2)}}, "param_groups": [{"lr": 0.1}]}
    teacher = under("backbone.", state) | under("head.", head)
    yield {"student": under("module.backbone.", other), "teacher": teacher, "args": Namespace(arch="vit")}  # DINO
    yield {"model": under("0.", state) | under("1.", head), "optimizer": optimiser, "epoch": 3}  # SimGCD
    yield {"state_dict": under("model.net.", state) | under("model.", head), "hyper_parameters": {}}  # Lightning
    yield {"model_state_dict": under("_orig_mod.", state | under("head.", head)), "optimizer_state_dict": optimiser}


@pytest.mark.parametrize("name", ["", "vit_small_patch16_224.dino=", "test_resnet="])
def test_a_training_checkpoint_gives_its_backbone(name, small_random_timm, tiny, tmp_path):
    made = load_vit(name[:-1], 32).state_dict() if name else load_file(tiny["backbone"])
    state, file = {key: value + 1 for key, value in made.items()}, tmp_path / "last.ckpt"
    for checkpoint in checkpoints(state):
        torch.save(checkpoint, file)
        torch.testing.assert_close(dict(load_vit(f"{name}{file}", 32).state_dict()), state, atol=0, rtol=0)
    torch.save({"state_dict": under("query.", state) | under("key.", made)}, file)
    with pytest.raises(ValueError, match=r"several backbones, under key\. and query\."):
        load_vit(f"{name}{file}", 32)


def test_blocks_in_chunks_are_read_in_a_row(tiny, tmp_path):
    state = load_file(tiny["backbone"])
    torch.save({key.replace("blocks.", "blocks.0."): value for key, value in state.items()}, tmp_path / "w.pth")
    torch.testing.assert_close(dict(load_vit(str(tmp_path / "w.pth"), 32).state_dict()), state)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"init_values": 0.5}, "no place for 4 of its keys, first blocks.0.ls1.gamma"),
        ({"depth": 3}, "no place for 12 of its keys, first blocks.2"),
        ({"qk_norm": True}, "no place for 8 of its keys"),
        ({"patch_size": 8}, "its patches have 8 pixels"),
        ({"mlp_ratio": 2}, "size mismatch"),
    ],
)
def test_the_weights_of_another_body_are_refused(other, message, small_random_timm, tmp_path):
    save_file(small_random_timm("vit_small_patch16_224", img_size=32, **other).state_dict(), tmp_path / "w.safetensors")
    with pytest.raises(ValueError, match=message):
        load_vit(f"vit_small_patch16_224={tmp_path}/w.safetensors", 32)


@pytest.mark.parametrize("name", ["", "test_resnet="])
def test_what_safe_loading_blocks_is_named_and_never_run(name, tiny, tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    for extra, what in [(np.float64(0.61), "a NumPy number"), (Trap(), "an object")]:
        torch.save({"model": load_file(tiny["backbone"]), "best_acc": extra}, tmp_path / "w.pth")
        with pytest.raises(ValueError, match=f"^safe loading blocked {what}"):
            load_vit(f"{name}{tmp_path}/w.pth", 32)
    assert not (tmp_path / "ran").exists()


def test_all_weights_that_timm_has_a_quickgelu_model_for_get_it():
    quick = timm.list_pretrained("*_clip_quickgelu_*")
    assert "vit_base_patch32_clip_quickgelu_224.openai" in quick
    for name in quick:
        assert as_trained(name.replace("_quickgelu", "") + "=a_clip_b.pth") == f"{name}=a_clip_b.pth"
        assert as_trained(name) == name
        assert as_trained(with_gelu(name)) == with_gelu(with_gelu(name)) == with_gelu(name) != name
    for tag in ("laion2b", "openai_ft_in1k", "typo"):
        assert as_trained(name := f"vit_base_patch16_clip_224.{tag}") == name
    assert as_trained("/my_clip_runs/lr=0.1/w.pth") == "/my_clip_runs/lr=0.1/w.pth"


def test_gelu_and_quickgelu_share_their_weights_and_no_cache(small_random_timm):
    name = "vit_base_patch32_clip_224.openai"
    old, new = (load_vit(spelt(name), 32) for spelt in (with_gelu, as_trained))
    assert [type(vit.blocks[0].mlp.act).__name__ for vit in (old, new)] == ["GELU", "QuickGELU"]
    assert weights_fingerprint(old) == weights_fingerprint(new)
    assert fingerprint(Trunk(old)) != fingerprint(Trunk(new))
