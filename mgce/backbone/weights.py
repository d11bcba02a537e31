"""From a backbone's name, or a weights file, to a pretrained timm model."""

import hashlib
import re
from pathlib import Path
from typing import Any

import timm
import torch
from huggingface_hub import hf_hub_download
from timm.layers.activations import QuickGELU
from timm.models.vision_transformer import VisionTransformer, checkpoint_filter_fn
from torch import Tensor, nn

from mgce.backbone.vit import is_plain_vit

HUB_FILES = {"dinov2-small": "facebook/dinov2-small", "dinov2-base": "facebook/dinov2-base"}
TIMM_NAMES = {"dino-b16": "vit_base_patch16_224.dino"}
GELU = "+gelu"  # after the name of CLIP weights that were trained with QuickGELU: they run with GELU all the same
CLASSIFIER = r"(head|head_dist|fc|classifier|classif|last_linear)\."
TO_TIMM = {
    r"^embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"^embeddings\.position_embeddings": "pos_embed",
    r"^embeddings\.": "",
    r"^encoder\.layer": "blocks",
    r"attention\.output\.dense": "attn.proj",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
    r"^layernorm": "norm",
    r"^blocks\.\d+\.(\d+)\.": r"blocks.\1.",  # DINOv2 trains with its blocks in chunks
}


def load_vit(backbone: str, image_size: int) -> VisionTransformer:
    """Any model that `Config.backbone` can name, without its classifier."""
    if backbone in HUB_FILES:
        try:
            backbone = hf_hub_download(HUB_FILES[backbone], "model.safetensors")
        except Exception as error:  # the hub's client has no common base for its errors
            raise _no_download(HUB_FILES[backbone], "FILE") from error
    if Path(backbone).is_file():
        state = _read(Path(backbone), r"(embeddings\.)?cls_token")
        try:
            return _plain_vit(state, image_size)
        except (LookupError, RuntimeError) as error:
            cause = _misfit(error, _keys(error, "Unexpected"))
            raise ValueError(
                f"{backbone} does not hold the weights of a plain ViT or a DINOv2 ({cause}): "
                "for another model, put its timm name first, as in --backbone vit_base_patch16_clip_224.openai=FILE"
            ) from error
    name, file = _name_and_file(backbone)
    if file and not Path(file).is_file():
        raise FileNotFoundError(f"backbone {name!r}: there is no weights file {file}")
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
        model = _from_file(name, image_size, Path(file)) if file else _create(name, image_size, pretrained=True)
    except AssertionError as error:
        raise ValueError(f"timm cannot build {name!r} for image_size={image_size}: {error}") from error
    except Exception as error:  # the hub's client has no common base for its errors
        if file:
            raise
        raise _no_download(described.hf_hub_id or name, f"{name}=FILE") from error
    return _measured(model, name, image_size)


def is_local(backbone: str) -> bool:
    """Whether its weights come from a file, which no other machine could find by name."""
    return Path(backbone).is_file() or "=" in backbone


def rebuild(backbone: str, weights: dict[str, Tensor], image_size: int) -> VisionTransformer:
    """A local backbone, from the copy of its weights that a run holds."""
    name, file = _name_and_file(backbone)
    if not file or not _is_timm_name(name):
        return _plain_vit(weights, image_size)
    model = _create(name, image_size, pretrained=False)
    model.load_state_dict(weights)
    return _measured(model, name, image_size)


def weights_fingerprint(model: VisionTransformer) -> str:
    """For a plain ViT it leaves out the position embedding, whose resampling may round otherwise elsewhere."""
    return _hash(model.blocks if is_plain_vit(model) else model)


def fingerprint(module: nn.Module) -> str:
    """What a cache of the module's outputs is called. The same weights give other outputs under QuickGELU."""
    return _hash(module) + "q" * any(isinstance(layer, QuickGELU) for layer in module.modules())


def _hash(module: nn.Module) -> str:
    sha = hashlib.sha256()
    for tensor in module.state_dict().values():
        sha.update(tensor.cpu().contiguous().numpy().data)
    return sha.hexdigest()[:16]


def _name_and_file(backbone: str) -> tuple[str, str]:
    name, _, file = backbone.partition("=")
    return TIMM_NAMES.get(name, name).removesuffix(GELU), file


def _from_file(name: str, image_size: int, file: Path) -> VisionTransformer:
    """timm renames and resizes the weights. Told that there is no classifier, it forgives no key, and lists them."""
    blank = _create(name, image_size, pretrained=False)
    in_jax = file.suffix == ".npz"
    state = {} if in_jax else _read(file, re.escape(max(dict(blank.named_parameters()), key=len)))

    def load(strict: bool, **more: None) -> VisionTransformer:
        source = {"state_dict": dict(state), "file": str(file), "custom_load": in_jax, **more}
        return _create(name, image_size, pretrained=True, pretrained_strict=strict, pretrained_cfg_overlay=source)

    try:
        model = load(strict=True, classifier=None)
    except Exception as error:  # timm's filters have no common base for their errors
        spare = _keys(error, "Unexpected")
        of_body = [key for key in spare if hasattr(blank, key.partition(".")[0]) and not re.match(CLASSIFIER, key)]
        if of_body or not spare or re.search("Missing key|size mismatch", str(error)):
            raise ValueError(f"{file} does not hold the weights of {name} ({_misfit(error, of_body)})") from error
        model = load(strict=False)  # a spare head or decoder does no harm
    theirs, ours = (weights.get("patch_embed.proj.weight") for weights in (state, model.state_dict()))
    if theirs is not None and ours is not None and theirs.numel() != ours.numel():  # timm has resampled them
        raise ValueError(f"{file} does not hold the weights of {name} (its patches have {theirs.shape[-1]} pixels)")
    return model


def _read(file: Path, key: str) -> dict[str, Tensor]:
    """The backbone's tensors, under dotted names. Of DINO's two networks, it is the teacher's.

    A training checkpoint has the backbone under a prefix, such as "backbone.". One `key` of it shows which.
    """
    try:
        content: Any = timm.models.load_state_dict(str(file), weights_only=True)
    except Exception as error:  # a damaged file fails in as many ways as there are readers
        if blocked := re.search(r"GLOBAL (\S+)", str(error.__cause__ or error)):
            what = "a NumPy number" if blocked[1].endswith(".scalar") else "an object"
            raise ValueError(
                f"safe loading blocked {what} in {file} ({blocked[1]}), since only tensors and plain values can run no "
                "code: if you trust the file, open it with torch.load(weights_only=False), and save its weights alone"
            ) from error
        raise ValueError(f"{file} does not hold the weights of any model: it is damaged, or of another kind") from error
    state = _tensors(content.get("teacher", content.get("encoder", content)))
    prefixes = sorted(found[1] for name in state if (found := re.fullmatch(rf"(|.*?\.){key}", name))) or [""]
    if prefixes[0] and len(prefixes) > 1:
        raise ValueError(f"{file} holds several backbones, under {' and '.join(prefixes)}: save one of them alone")
    return {name.removeprefix(prefixes[0]): tensor for name, tensor in state.items() if name.startswith(prefixes[0])}


def _tensors(content: Any, name: str = "") -> dict[str, Tensor]:
    if not isinstance(content, dict):
        return {name[1:]: content} if isinstance(content, Tensor) else {}
    return {full: t for key, inner in content.items() for full, t in _tensors(inner, f"{name}.{key}").items()}


def _keys(error: Exception, kind: str) -> list[str]:
    """Those that torch's load_state_dict calls Missing, or Unexpected."""
    line = re.search(rf"{kind} key\(s\) in state_dict: (.*)", str(error))
    return re.findall(r'"([^"]+)"', line[1]) if line else []


def _misfit(error: Exception, spare: list[str]) -> str:
    if missing := _keys(error, "Missing"):
        return f"it lacks {len(missing)} of the keys, first {', '.join(missing[:3])}"
    if spare:
        return f"the model has no place for {len(spare)} of its keys, first {', '.join(spare[:3])}"
    return f"it lacks the key {error}" if isinstance(error, KeyError) else str(error).split("\n\t")[-1][:160]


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


def _plain_vit(state: dict[str, Tensor], image_size: int) -> VisionTransformer:
    """A plain ViT or a DINOv2, in timm's, Meta's or transformers' names. Its shapes give the architecture."""
    state = _in_timm_names(state)
    width, patch = state["patch_embed.proj.weight"].size(0), state["patch_embed.proj.weight"].size(3)
    hidden = len(state["blocks.0.mlp.fc1.weight"])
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
    state = {key: value for key, value in state.items() if not re.match(CLASSIFIER, key)}
    vit.load_state_dict(checkpoint_filter_fn(state, vit, antialias=False))  # as transformers resamples
    return vit


def _in_timm_names(state: dict[str, Tensor]) -> dict[str, Tensor]:
    renamed = {}
    for key, value in state.items():
        for pattern, replacement in TO_TIMM.items():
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


def _no_download(repository: str, argument: str) -> OSError:
    return OSError(
        f"cannot download {repository} from huggingface.co: "
        f"fetch its weights file another way and pass it as --backbone {argument}"
    )
