"""Everything that trains: the backbone's last blocks, and the heads on it."""

from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

from mgce.backbone.vit import feature_width, trainable_end
from mgce.config import Config

INSTANCE_DIM, WIDE_DIM = 256, 65_536
WIDE_PIECE = 1024  # directions that a CPU takes at once, so that they stay in its cache


def _random(*shape: int, generator: torch.Generator) -> nn.Parameter:
    return nn.Parameter(nn.init.trunc_normal_(torch.empty(shape), std=0.02, generator=generator))


class Heads(nn.Module):
    """n MLPs on one input, as one batched product per layer. With no layer, each is the identity."""

    def __init__(self, n: int, widths: list[int], generator: torch.Generator) -> None:
        super().__init__()
        self.n = n
        self.weights = nn.ParameterList(_random(n, i, o, generator=generator) for i, o in pairwise(widths))
        self.biases = nn.ParameterList(torch.zeros(n, o) for o in widths[1:])

    def forward(self, z: Tensor) -> Tensor:
        """[B, D] -> [n, B, widths[-1]], of unit length"""
        return F.normalize(self.raw(z), dim=-1)

    def raw(self, z: Tensor) -> Tensor:
        x = z.expand(self.n, *z.shape)
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            x = torch.baddbmm(bias[:, None], F.gelu(x) if layer else x, weight)
        return x.float()


class WideLayer(nn.Module):
    """The end of GCD's head, after DINO's: a unit vector's cosines with many learnt directions."""

    def __init__(self, generator: torch.Generator) -> None:
        super().__init__()
        directions = torch.randn(WIDE_DIM, INSTANCE_DIM, generator=generator)
        self.directions = nn.Parameter(F.normalize(directions, dim=-1))

    def forward(self, h: Tensor) -> Tensor:
        """[B, 256] -> unit vectors that have the inner products of Wh [B, 65536], which is all that Eq. 1 reads."""
        if h.is_cpu:  # with LLᵀ = WᵀW, Lᵀh has them too, in 256 numbers. That saves a CPU most of a step
            basis = torch.linalg.cholesky(Gram.apply(self.directions))
        else:
            basis = F.normalize(self.directions, dim=-1).T
        return F.normalize((h @ basis).float(), dim=-1)


class Gram(torch.autograd.Function):
    """WᵀW, where W has the rows d of `directions` at unit length. Autograd would keep several copies of all of W.

    With S the sum of the incoming gradient and its transpose, d's is the part of Sd / |d|² that is normal to d.
    """

    @staticmethod
    def forward(ctx: Any, directions: Tensor) -> Tensor:
        total = directions.new_zeros(INSTANCE_DIM, INSTANCE_DIM)
        for d in directions.split(WIDE_PIECE):
            w = d * d.norm(dim=-1, keepdim=True).reciprocal()
            product = w.T @ w
            total += product
        ctx.dtype = product.dtype  # that of mixed precision
        ctx.save_for_backward(directions)
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        (directions,) = ctx.saved_tensors
        s, grads = (grad + grad.T).to(ctx.dtype), torch.empty_like(directions)
        for d, own in zip(directions.split(WIDE_PIECE), grads.split(WIDE_PIECE), strict=True):
            scale = d.norm(dim=-1, keepdim=True) ** -2
            sd = (d.to(s.dtype) @ s).float()
            along = (sd * d).sum(-1, keepdim=True) * scale
            torch.mul(sd.addcmul_(d, -along), scale, out=own)
        return grads


class Network(nn.Module):
    def __init__(self, vit: VisionTransformer, n_known: int, config: Config) -> None:
        super().__init__()
        generator = torch.Generator().manual_seed(config.seed)
        width = feature_width(vit)
        hidden = config.hidden_dim
        depth = config.head_depth
        self.width, self.n_known = width, n_known
        self.last = trainable_end(vit, config.blocks, generator)
        self.instance_head = Heads(1, [width, hidden, hidden, INSTANCE_DIM], generator)  # φ
        # The switchable classifier: a row per known class or, when K is given, per category.
        self.classifier = _random(config.n_categories or max(n_known, 1), width, generator=generator)
        widths = [width, *[hidden] * (depth - 1), width] if depth and config.crl else [width]
        self.expert_heads = Heads(len(config.expert_scales), widths, generator)  # φ_C
        if config.heads_start_equal:
            for weight in self.expert_heads.weights:
                weight.data[1:] = weight.data[0]
        self.widen = WideLayer(generator) if config.wide_head and config.irl else nn.Identity()
        self.instance_head.requires_grad_(config.has_instance_batch)
        self.has_experts = config.crl or (config.extra_loss is None and config.clusterer is None)
        self.raw_prototypes = config.prototypes == "raw"
        self.classifier.requires_grad_(config.irl and config.classifier)
        self.eval()  # no dropout, should a timm model come with some

    def project(self, z: Tensor) -> Tensor:
        """[B, D] -> v [E, B, D]. A method of your own that has no experts gets the instance head's [1, B, 256]."""
        heads = self.expert_heads if self.has_experts else self.instance_head
        return heads.raw(z) if self.raw_prototypes else heads(z)

    def classify(self, z: Tensor) -> Tensor:
        """f_z: [B, D] -> cosines [B, classes]"""
        return F.normalize(z, dim=-1) @ F.normalize(self.classifier, dim=-1).T
