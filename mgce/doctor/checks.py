"""What the machine is, and small runs on it, each beside an answer that is known otherwise."""

import os
import platform
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import loky
import numpy as np
import torch
from safetensors.torch import save_file
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from mgce.bank.store import store_sizes
from mgce.config import Config, Settings, resolve
from mgce.machine.devices import LIBRARIES, card_faults, library_versions
from mgce.machine.disk import cache_dir
from mgce.machine.progress import size_text
from mgce.model import MGCE

ALLOWED_ERRORS = {"features": 0.05, "training": 0.1, "clustering": 0}
VIT = {"img_size": 224, "patch_size": 14, "embed_dim": 384, "depth": 2, "num_heads": 6}
COLOURS = {"red": (220, 40, 40), "green": (40, 200, 60), "blue": (40, 60, 220), "yellow": (230, 220, 40)}
PER_COLOUR = 16


class Trials:
    """Each returns its error. The backbone has two blocks of random weights, which is enough to tell colours apart."""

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


def doctor(device: str = "auto", precision: str = "auto") -> bool:
    """Print the report, and return whether every check passed. It needs no network, and leaves no file."""
    faults = card_faults() if device == "auto" else {}
    idle_gpu = faults["cuda"] if faults and all(faults.values()) else ""
    config = resolve({"device": "cpu" if idle_gpu else device, "precision": precision})
    for name, fact in _facts(config).items():
        print(f"{name:11}{fact}", flush=True)
    if idle_gpu:
        print(f"{'GPU':11}FAILED {idle_gpu}")
    print("\nSmall runs on generated images, against answers from the CPU in float32:")

    # The trials get a cache of their own, inside the real one, so that its disk is tried and its banks are left alone.
    cache_dir().mkdir(parents=True, exist_ok=True)
    scratch = TemporaryDirectory(prefix=".doctor", dir=cache_dir(), ignore_cleanup_errors=True)
    with scratch, patch.dict(os.environ, MGCE_CACHE=scratch.name):
        trials = Trials(config, Path(scratch.name))
        passed = [_check(trials, name, allowed) for name, allowed in ALLOWED_ERRORS.items()]
    return all(passed) and not idle_gpu


def _check(trials: Trials, name: str, allowed: float) -> bool:
    try:
        error = getattr(trials, name)()
    except Exception as failure:  # whatever it is, it is the finding, and the other trials still tell something
        verdict, note = "FAILED", f"{type(failure).__name__}: {' '.join(str(failure).split())}"
    else:
        if error is None:
            verdict, note = "-", "this is what other devices are compared with"
        else:
            verdict, note = "ok" if error <= allowed else "FAILED", f"error {error:.1e} of {allowed:g} allowed"
    print(f"{name:11}{verdict:7}{note}", flush=True)
    return verdict != "FAILED"


def _facts(config: Config) -> dict[str, str]:
    names = (*LIBRARIES, "scikit-learn", "submitit")
    versions, cache = library_versions(names), cache_dir().absolute()
    free = shutil.disk_usage(next(folder for folder in (cache, *cache.parents) if folder.exists())).free
    if config.device == "cpu":
        device = "cpu, with the trunk on Apple's GPU" if config.mps else "cpu"
    else:
        card = torch.cuda.get_device_properties(config.device)
        device = f"{config.device}: {card.name}, {size_text(card.total_memory)}, CUDA {torch.version.cuda}"
    return {
        "system": f"{platform.platform()}, Python {platform.python_version()}, {loky.cpu_count()} cores",
        "versions": ", ".join(f"{name} {versions[name]}" if name in versions else f"no {name}" for name in names),
        "device": f"{device}, in {config.precision}",
        "defaults": f"{config.backbone}, {config.views} views, {config.epochs} epochs",
        "cache": f"{cache}: {size_text(sum(store_sizes().values()))} of banks, {size_text(free)} free",
    }
