"""A timm ViT, cut in two: a frozen trunk, and a last block that computes the CLS token alone.

Any other timm model is all trunk, and a small Adapter trains on its frozen feature.

Shapes: B images, T tokens, D channels, H heads of d channels.
"""

from collections.abc import Iterable
from copy import deepcopy
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.layers import Attention
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn

PIECE_BYTES = 3 * 2**20  # of tokens: about what two cores keep in cache between two products
HIDDEN = 512


class Tokens(NamedTuple):
    """The trunk's output for a batch. It points into `store`, which may be a whole bank, and copies nothing."""

    store: Tensor  # [any, T, D] x̂: tokens after LayerNorm, without its γ and β. Raw tokens, if several blocks train
    rows: Tensor  # [B] the batch's rows of the store
    cls: Tensor  # [B, D] the raw CLS token, for the residual


class Trunk(nn.Module):
    """All before a plain ViT's last `blocks`, or all of another model. It never trains, so its output is kept."""

    mean: Tensor
    std: Tensor

    def __init__(self, vit: VisionTransformer, blocks: int = 1) -> None:
        super().__init__()
        self.vit, self.blocks = vit.eval(), blocks
        if blocks > 1:
            if why := why_not_plain(vit) or (f"it has only {len(vit.blocks)}" if blocks > len(vit.blocks) else ""):
                raise ValueError(f"blocks={blocks}: this backbone cannot train so many, since {why}")
            self.register_buffer("cut", torch.tensor(blocks))  # a bank is named by a hash of the trunk's tensors
        statistics = getattr(vit, "pretrained_cfg", {})
        for name, default in (("mean", IMAGENET_DEFAULT_MEAN), ("std", IMAGENET_DEFAULT_STD)):
            self.register_buffer(name, 255 * torch.tensor(statistics.get(name, default)))
        self.is_cut = is_plain_vit(vit)
        n_tokens = vit.num_prefix_tokens + vit.patch_embed.num_patches if self.is_cut else 1
        self.shape = (n_tokens, feature_width(vit))  # T, D
        self.heads = vit.blocks[-1].attn.num_heads if self.is_cut else 0

    @torch.no_grad()
    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """[B, S, S, 3] uint8 -> x̂ [B, T, D] and the raw CLS token [B, D]."""
        x = ((pixels - self.mean) / self.std).permute(0, 3, 1, 2)
        if not self.is_cut:  # its pooled feature is its one token
            feature = self.vit(x).float()
            return feature[:, None], feature
        x = self.vit.norm_pre(self.vit._pos_embed(self.vit.patch_embed(x)))
        x = self.vit.blocks[: -self.blocks](x).float()
        if self.blocks > 1:  # every token has a residual to keep
            return x, x[:, 0]
        return F.layer_norm(x, x.shape[-1:], eps=self.vit.blocks[-1].norm1.eps), x[:, 0]


class LastBlock(nn.Module):
    """The ViT's last block and final norm, for the CLS token alone. Exact, at a fiftieth of the block's cost.

    One query needs no keys: q·(Wk xⱼ) = (Wkᵀ q)·xⱼ. And it needs no values: Σ aⱼ Wv xⱼ = Wv Σ aⱼ xⱼ.
    So no patch token is ever multiplied by a weight matrix. That cannot hold for any `earlier` blocks that train
    too, since the last reads all of their output: they run as timm has them.
    """

    def __init__(self, block: Block, norm: nn.Module, earlier: Iterable[nn.Module] = ()) -> None:
        super().__init__()
        self.block, self.norm = block, norm.requires_grad_(False)
        self.earlier: Any = nn.Sequential(*earlier)

    def forward(self, tokens: Tokens) -> Tensor:
        """-> z [B, D]"""
        tokens = self._after_earlier_blocks(tokens)
        block, attn, x = self.block, self.block.attn, tokens.cls
        gamma, beta = block.norm1.weight, block.norm1.bias
        probes, w_v, b_v = self._probes_and_values(x)
        if self.earlier:  # the tokens need a gradient too
            pooled = (probes @ tokens.store.mT).softmax(-1) @ tokens.store
        else:
            pooled = AttentionPool.apply(probes, tokens.store, tokens.rows)  # [B, H, D]
        values = torch.einsum("bhD,hdD->bhd", pooled, w_v * gamma) + ((w_v * beta).sum(-1) + b_v)

        x = x + block.ls1(attn.proj(values.flatten(1)))
        x = x + block.ls2(block.mlp(block.norm2(x)))
        return self.norm(x)

    def attention(self, tokens: Tokens) -> Tensor:
        """-> [B, H, T] the CLS token's weight on each token, which `forward` pools with. Each row sums to 1."""
        tokens = self._after_earlier_blocks(tokens)
        probes, _, _ = self._probes_and_values(tokens.cls)
        return (probes @ tokens.store[tokens.rows].to(probes.dtype).mT).softmax(-1)

    def _after_earlier_blocks(self, tokens: Tokens) -> Tokens:
        if not self.earlier:
            return tokens
        x = torch.cat([tokens.cls[:, None], tokens.store[tokens.rows, 1:].float()], 1)
        for block in self.earlier:  # a CPU is faster with plain attention, and with a few images at a time
            block.attn.fused_attn = not x.is_cpu
        x = torch.cat([self.earlier(piece) for piece in x.split(32 if x.is_cpu else len(x))])
        standardised = F.layer_norm(x, x.shape[-1:], eps=self.block.norm1.eps)
        return Tokens(standardised, torch.arange(len(x), device=x.device), x[:, 0])

    def _probes_and_values(self, cls: Tensor) -> tuple[Tensor, Tensor, Tensor | int]:
        """The probes [B, H, D], whose product with x̂ⱼ is token j's score; and Wv [H, d, D] with its bias [H, d]."""
        norm, attn = self.block.norm1, self.block.attn
        heads = (3, attn.num_heads, attn.head_dim)
        w_q, w_k, w_v = attn.qkv.weight.unflatten(0, heads)  # [H, d, D] each
        b_q, _, b_v = (0, 0, 0) if attn.qkv.bias is None else attn.qkv.bias.view(heads)  # [H, d] each
        q = torch.einsum("bD,hdD->bhd", norm(cls), w_q) + b_q
        # β and the key's bias add the same to every token's score, so the softmax cancels them.
        return torch.einsum("bhd,hdD->bhD", q * attn.scale, w_k * norm.weight), w_v, b_v


class AttentionPool(torch.autograd.Function):
    """softmax(probes @ x.mT) @ x, for probes [B, H, D] and x = store[rows], [B, T, D].

    Autograd would copy x whole and keep it. On a CPU this reads it from the store in pieces that stay in
    the cache, once forwards and once backwards.
    """

    @staticmethod
    def forward(ctx: Any, probes: Tensor, store: Tensor, rows: Tensor) -> Tensor:
        size = max(round(PIECE_BYTES / (store[0].numel() * probes.itemsize)), 1) if store.is_cpu else len(rows)
        weights, pooled = [], []
        for probe, piece in zip(probes.contiguous().split(size), rows.split(size), strict=True):
            x = store.index_select(0, piece).to(probe.dtype)
            weights.append((probe @ x.mT).softmax(-1).to(x.dtype))  # [piece, H, T]
            pooled.append(weights[-1] @ x)
        ctx.size, ctx.store = size, store
        ctx.save_for_backward(rows, *weights)
        return torch.cat(pooled)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        rows, *weights = ctx.saved_tensors
        grads = []
        for g, piece, a in zip(grad.contiguous().split(ctx.size), rows.split(ctx.size), weights, strict=True):
            x = ctx.store.index_select(0, piece).to(a.dtype)
            weighted = (g @ x.mT).float() * a
            grads.append((weighted - a * weighted.sum(-1, keepdim=True)).to(x.dtype) @ x)  # through the softmax
        return torch.cat(grads), None, None


def is_plain_vit(model: Any) -> bool:
    return not why_not_plain(model)


def why_not_plain(model: Any) -> str:
    """Why LastBlock's algebra does not hold for a model, or nothing if it holds."""
    block: Any = model.blocks[-1] if type(model) is VisionTransformer else None
    if type(block) is not Block or type(block.attn) is not Attention:
        return "it is not a plain ViT (rotary embeddings and other kinds of block do not fit)"
    if model.cls_token is None or model.global_pool != "token":
        return "its feature is not the CLS token"
    if not isinstance(block.norm1, nn.LayerNorm) or block.norm1.bias is None:
        return "its blocks do not use LayerNorm"
    extras = [getattr(block.attn, part, None) for part in ("q_norm", "k_norm", "norm", "gate")]
    if any(extra is not None and type(extra) is not nn.Identity for extra in extras):
        return "its attention has norms or gates of its own"
    if getattr(model.patch_embed, "backbone", None) is not None:
        return "it has a convolutional stem"
    return ""


def feature_width(model: Any) -> int:
    """D. For some models timm's own attributes are wrong once the classifier is gone, so load_vit measures it."""
    return getattr(model, "measured_width", None) or model.head_hidden_size


class Adapter(nn.Module):
    """z = x + MLP(x). It starts as the identity, so an untrained run has the backbone's own features."""

    def __init__(self, width: int, generator: torch.Generator | None = None) -> None:
        super().__init__()
        self.down = nn.Parameter(torch.randn(HIDDEN, width, generator=generator or torch.Generator()) / width**0.5)
        self.up = nn.Parameter(torch.zeros(width, HIDDEN))

    def forward(self, tokens: Tokens) -> Tensor:
        """-> z [B, D]. The MLP works at unit scale, so that one learning rate suits every backbone."""
        x = tokens.cls
        scale = x.square().mean(-1, keepdim=True).sqrt()
        return x + scale * F.linear(F.gelu(F.linear(F.layer_norm(x, x.shape[-1:]), self.down)), self.up)


def trainable_end(model: nn.Module, blocks: int = 1, generator: torch.Generator | None = None) -> LastBlock | Adapter:
    """What follows the trunk, as a copy that may train."""
    if is_plain_vit(model):
        vit: Any = model
        return LastBlock(deepcopy(vit.blocks[-1]), deepcopy(vit.norm), deepcopy(vit.blocks[-blocks:-1]))
    return Adapter(feature_width(model), generator)
