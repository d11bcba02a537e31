"""From a backbone's name, or a weights file, to a pretrained timm model."""

import hashlib
import re
from pathlib import Path
from typing import Any

import timm
import torch
from huggingface_hub import hf_hub_download
from timm.models.vision_transformer import VisionTransformer, checkpoint_filter_fn
from torch import Tensor, nn

from mgce.backbone.vit import is_plain_vit

HUB_FILES = {"dinov2-small": "facebook/dinov2-small", "dinov2-base": "facebook/dinov2-base"}
TIMM_NAMES = {"dino-b16": "vit_base_patch16_224.dino"}
TRANSFORMERS_TO_TIMM = {
    r"^embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"^embeddings\.position_embeddings": "pos_embed",
    r"^embeddings\.": "",
    r"^encoder\.layer": "blocks",
    r"attention\.output\.dense": "attn.proj",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
    r"^layernorm": "norm",
}


def load_vit(backbone: str, image_size: int) -> VisionTransformer:
    """Any model that `Config.backbone` can name, without its classifier."""
    if backbone in HUB_FILES:
        try:
            file = hf_hub_download(HUB_FILES[backbone], "model.safetensors")
        except Exception as error:  # the hub's client has no common base for its errors
            raise _no_download(HUB_FILES[backbone], "FILE") from error
        return from_weights(Path(file), image_size)
    if (path := Path(backbone)).is_file():
        return from_weights(path, image_size)
    name, _, file = backbone.partition("=")
    if file and not Path(file).is_file():
        raise FileNotFoundError(f"backbone {name!r}: there is no weights file {file}")
    return _from_timm(TIMM_NAMES.get(name, name), image_size, Path(file) if file else None)


def is_local(backbone: str) -> bool:
    """Whether its weights come from a file, which no other machine could find by name."""
    return Path(backbone).is_file() or "=" in backbone


def rebuild(backbone: str, weights: dict[str, Tensor], image_size: int) -> VisionTransformer:
    """A local backbone, from the copy of its weights that a run holds."""
    name, _, file = backbone.partition("=")
    name = TIMM_NAMES.get(name, name)
    if not file or not _is_timm_name(name):
        return from_weights(weights, image_size)
    model = _create(name, image_size, pretrained=False)
    model.load_state_dict(weights)
    return _measured(model, name, image_size)


def weights_fingerprint(model: VisionTransformer) -> str:
    """For a plain ViT it leaves out the position embedding, whose resampling may round otherwise elsewhere."""
    return fingerprint(model.blocks if is_plain_vit(model) else model)


def fingerprint(module: nn.Module) -> str:
    """A hash of a module's weights."""
    sha = hashlib.sha256()
    for tensor in module.state_dict().values():
        sha.update(tensor.cpu().contiguous().numpy().data)
    return sha.hexdigest()[:16]


def _from_timm(name: str, image_size: int, file: Path | None) -> VisionTransformer:
    if not _is_timm_name(name):
        raise ValueError(
            f"backbone {name!r} is not one of {', '.join([*HUB_FILES, *TIMM_NAMES])}, a timm model or an existing file"
        )
    if patch := re.search(r"patch(\d+)", name):  # from the name, so that a refusal comes before any download
        _check_size(image_size, int(patch[1]))
    described = timm.get_pretrained_cfg(name)
    if not file and not (described and described.has_weights):
        raise ValueError(f"timm has no pretrained weights for {name!r}: give a file of your own, as {name}=FILE")
    try:
        model = _from_file(name, image_size, file) if file else _create(name, image_size, pretrained=True)
    except AssertionError as error:
        raise ValueError(f"timm cannot build {name!r} for image_size={image_size}: {error}") from error
    except Exception as error:  # readers and the hub's client have no common base for their errors
        if file:
            raise ValueError(
                f"{file} does not hold the weights of {name} ({_missing_keys(error) or str(error)[:100]})"
            ) from error
        raise _no_download(described.hf_hub_id or name, f"{name}=FILE") from error
    return _measured(model, name, image_size)


def _from_file(name: str, image_size: int, file: Path) -> VisionTransformer:
    """When timm drops a classifier, it forgives missing keys too. Told that there is none, it loads strictly."""
    source = {"file": str(file), "custom_load": file.suffix == ".npz"}
    try:
        return _create(name, image_size, pretrained=True, pretrained_cfg_overlay=source | {"classifier": None})
    except RuntimeError as error:
        if _missing_keys(error):
            raise
    return _create(name, image_size, pretrained=True, pretrained_cfg_overlay=source)  # spare keys do no harm


def _missing_keys(error: Exception) -> str:
    """Those that torch's load_state_dict complains of, if any."""
    line = re.search(r"Missing key\(s\) in state_dict: (.*)", str(error))
    keys = re.findall(r'"([^"]+)"', line[1]) if line else []
    return f"it lacks {len(keys)} of the keys, first {', '.join(keys[:3])}" if keys else ""


def _is_timm_name(name: str) -> bool:
    try:
        timm.get_pretrained_cfg(name)
    except RuntimeError:  # a tag that this model does not have
        return False
    return timm.is_model(name)


def _create(name: str, image_size: int, **options: Any) -> VisionTransformer:
    try:
        return timm.create_model(name, num_classes=0, img_size=image_size, **options)
    except TypeError as error:  # a convolutional network takes any size, and no such argument
        if "img_size" not in str(error):
            raise
        return timm.create_model(name, num_classes=0, **options)


@torch.no_grad()
def _measured(model: VisionTransformer, name: str, image_size: int) -> VisionTransformer:
    """One blank image shows whether the model takes this size, and how wide its feature is."""
    if is_plain_vit(model):
        _check_size(image_size, model.patch_embed.patch_size[0])
        return model
    try:
        model.measured_width = model.eval()(torch.zeros(1, 3, image_size, image_size)).shape[-1]
    except (RuntimeError, AssertionError) as error:
        usual = model.pretrained_cfg["input_size"][-1]
        raise ValueError(f"backbone {name!r} does not take image_size={image_size}: try {usual}") from error
    return model


def from_weights(weights: Path | dict[str, Tensor], image_size: int) -> VisionTransformer:
    """A plain ViT or a DINOv2, in timm's, Meta's or transformers' names. Its shapes give the architecture."""
    where = weights if isinstance(weights, Path) else "the run"
    try:
        read = timm.models.load_state_dict(str(weights), weights_only=True) if isinstance(weights, Path) else weights
        state = _in_timm_names(read)
        width, _, patch, _ = state["patch_embed.proj.weight"].shape
        hidden = len(state["blocks.0.mlp.fc1.weight"])
    except Exception as error:  # a damaged file fails in as many ways as there are readers
        raise _no_vit(where, f"it lacks the key {error}" if isinstance(error, KeyError) else "") from error
    _check_size(image_size, patch)
    registers = state.get("reg_token", state.get("register_tokens"))
    vit = VisionTransformer(
        img_size=image_size,
        patch_size=patch,
        embed_dim=width,
        depth=sum(key.endswith("attn.qkv.weight") for key in state),
        num_heads=max(width // 64, 1),
        mlp_ratio=hidden / width,
        init_values=1.0 if "blocks.0.ls1.gamma" in state else None,
        reg_tokens=0 if registers is None else registers.shape[1],
        no_embed_class=registers is not None,
        num_classes=0,
        weight_init="skip",
    )
    state = {key: value for key, value in state.items() if not key.startswith("head.")}
    try:
        vit.load_state_dict(checkpoint_filter_fn(state, vit, antialias=False))  # as transformers resamples
    except RuntimeError as error:
        raise _no_vit(where, _missing_keys(error)) from error
    return vit


def _in_timm_names(state: dict[str, Tensor]) -> dict[str, Tensor]:
    renamed = {}
    for key, value in state.items():
        for pattern, replacement in TRANSFORMERS_TO_TIMM.items():
            key = re.sub(pattern, replacement, key)
        renamed[key] = value.float()
    for key in [key for key in renamed if "attention.attention.query" in key]:
        parts = [renamed.pop(key.replace("query", part)) for part in ("query", "key", "value")]
        renamed[key.replace("attention.attention.query", "attn.qkv")] = torch.cat(parts)
    return renamed


def _check_size(image_size: int, patch: int) -> None:
    if image_size % patch:
        nearest = max(round(image_size / patch), 1) * patch
        raise ValueError(f"image_size must be a multiple of the patch size, {patch}: try {nearest}")


def _no_vit(where: Path | str, cause: str) -> ValueError:
    return ValueError(
        f"{where} does not hold the weights of a plain ViT or a DINOv2 ({cause or '.safetensors or .pth'}): "
        "for another model, put its timm name first, as in --backbone vit_base_patch16_clip_224.openai=FILE"
    )


def _no_download(repository: str, argument: str) -> OSError:
    return OSError(
        f"cannot download {repository} from huggingface.co: "
        f"fetch its weights file another way and pass it as --backbone {argument}"
    )
