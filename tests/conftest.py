import numpy as np
import pytest
import torch
from hypothesis import settings
from PIL import Image
from safetensors.torch import save_file
from timm.models.vision_transformer import VisionTransformer

from mgce import MGCE

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

COLOURS = {
    "red": (220, 40, 40),
    "green": (40, 200, 60),
    "blue": (40, 60, 220),
    "yellow": (230, 220, 40),
    "grey": (70, 70, 70),
}


def pytest_collection_modifyitems(items):
    for item in items:
        if "gpu" in item.keywords and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="no CUDA device"))


@pytest.fixture(scope="session", autouse=True)
def session_cache(tmp_path_factory):
    """No test reads or writes the user's own banks."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MGCE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MGCE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Settings for a two-block ViT at random weights, which tells colours apart."""
    torch.manual_seed(0)
    vit = VisionTransformer(img_size=32, patch_size=8, embed_dim=128, depth=2, num_heads=2, num_classes=0)
    path = tmp_path_factory.mktemp("weights") / "tiny.safetensors"
    save_file(vit.state_dict(), path)
    sizes = {"image_size": 32, "hidden_dim": 32, "batch_size": 32, "views": 2, "epochs": 2, "k": 10, "lr": 0.005}
    sizes["max_gradient"] = 0  # as on the named backbones
    return {"backbone": str(path), **sizes, "device": "cpu", "precision": "float32", "verbose": False, "report": False}


@pytest.fixture(scope="session")
def flags(tiny):
    """`tiny`, for the command line."""
    pairs = ((f"--{name.replace('_', '-')}", str(value)) for name, value in tiny.items() if value is not False)
    return [word for pair in pairs for word in pair] + ["--no-report"]


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """80 files in five colours, their labels (half of the first three colours) and their true classes."""
    folder, rng = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    files, labels, truth = [], [], []
    for c, (name, colour) in enumerate(COLOURS.items()):
        for i in range(16):
            pixels = colour + rng.normal(0, 6, 3) + rng.normal(0, 25, (40, 48, 3))
            files.append(folder / f"{name}{i}.png")
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(files[-1])
            labels.append(name if c < 3 and i % 2 else None)
            truth.append(name)
    return files, labels, truth


@pytest.fixture(scope="session")
def fitted(tiny, photos, tmp_path_factory):
    """A finished model and its run folder."""
    files, labels, truth = photos
    folder = tmp_path_factory.mktemp("fitted") / "run"
    return MGCE(**tiny).fit(files, labels, truth=truth, out=folder), folder
