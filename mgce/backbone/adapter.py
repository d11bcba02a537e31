"""What trains on a backbone whose last block LastBlock cannot stand in for: a small layer on its frozen feature."""

from copy import deepcopy
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mgce.backbone.vit import LastBlock, Tokens, feature_width, is_plain_vit

HIDDEN = 512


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
