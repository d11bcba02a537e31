"""Small runs on the device, each beside an answer that is known otherwise. A trial returns its error.

The backbone has DINOv2-S's width, two blocks and random weights. That is enough to tell colours apart.
"""

from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from mgce.config import Config, Settings
from mgce.model import MGCE

VIT = {"img_size": 224, "patch_size": 14, "embed_dim": 384, "depth": 2, "num_heads": 6}
COLOURS = {"red": (220, 40, 40), "green": (40, 200, 60), "blue": (40, 60, 220), "yellow": (230, 220, 40)}
PER_COLOUR = 16


class Trials:
    def __init__(self, config: Config, scratch: Path) -> None:
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            self.vit = VisionTransformer(**VIT, num_classes=0).eval()
        save_file(self.vit.state_dict(), scratch / "vit.safetensors")
        self.machine: Settings = {"device": "mps" if config.mps else config.device, "precision": config.precision}
        self.settings: Settings = {
            "backbone": scratch / "vit.safetensors",
            "image_size": VIT["img_size"],
            "crop": "whole",
            "views": 2,
            "k": PER_COLOUR,  # with this k and ratio, every expert's concepts are the colours, however a device rounds
            "ratio": 1.0,
            "batch_size": 32,
            "lr": 0.002,
            "verbose": False,
        }

        names = np.repeat(list(COLOURS), PER_COLOUR)
        noise = np.random.default_rng(0).integers(-25, 25, (len(names), VIT["img_size"], VIT["img_size"], 3))
        self.images = (np.array([COLOURS[name] for name in names])[:, None, None] + noise).astype(np.uint8)
        self.labels = [name if name in ("red", "green") and i % 2 else None for i, name in enumerate(names)]

    def features(self) -> float:
        """The bank and the one-token last block, against timm's own forward pass."""
        found = torch.from_numpy(self._fit(self.machine, epochs=0).embeddings_)
        mean, std = torch.tensor(IMAGENET_DEFAULT_MEAN), torch.tensor(IMAGENET_DEFAULT_STD)
        pixels = (torch.from_numpy(self.images) / 255 - mean) / std
        with torch.no_grad():
            return _relative_error(found, self.vit(pixels.permute(0, 3, 1, 2)))

    def training(self) -> float | None:
        """What eight steps do to the weights, against the CPU in float32. A GPU replays five of them as a graph."""
        reference = {"device": "cpu", "precision": "float32"}
        if self.machine == reference:
            return None
        before = self._weights(reference, epochs=0)
        found, expected = (self._weights(machine, epochs=4) - before for machine in (self.machine, reference))
        return _relative_error(found, expected)

    def clustering(self) -> float:
        """The neighbour search and Infomap's processes, on 300 tight groups: the share that is put elsewhere."""
        rng = np.random.default_rng(0)
        groups = np.repeat(np.arange(300), 10)
        vectors = rng.normal(size=(300, 384))[groups] + rng.normal(0, 0.1, (len(groups), 384))
        model = MGCE(**self.machine, k=10, workers=2, verbose=False)
        return 1 - model.fit_vectors(vectors, truth=groups).metrics_["all"]

    def _fit(self, machine: Settings, epochs: int) -> MGCE:
        return MGCE(epochs=epochs, **self.settings | machine).fit(list(self.images), self.labels)

    def _weights(self, machine: Settings, epochs: int) -> Tensor:
        return parameters_to_vector(self._fit(machine, epochs).network_.parameters()).detach().cpu()


def _relative_error(found: Tensor, expected: Tensor) -> float:
    return float((found - expected).norm() / expected.norm())
