"""What stands in for CUB where there is no data and no network: its sizes, with generated content."""

import io
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors.torch import save_file
from timm.models.vision_transformer import VisionTransformer

from mgce.data.dataset import Dataset, split

N_IMAGES, N_CLASSES = 5994, 200
SHAPES = {  # of each backbone
    "dinov2-small": {"patch_size": 14, "embed_dim": 384, "num_heads": 6, "init_values": 1.0},
    "dinov2-base": {"patch_size": 14, "embed_dim": 768, "num_heads": 12, "init_values": 1.0},
    "dino-b16": {"patch_size": 16, "embed_dim": 768, "num_heads": 12},
}


def true_classes(n_images: int) -> np.ndarray:
    """Classes of CUB's size."""
    return np.arange(n_images) * N_CLASSES // N_IMAGES


def generated_cub(folder: Path, n_files: int) -> Dataset:
    """JPEGs of 500 x 375 pixels and about 100 kB, as CUB's are. With fewer files than images, they repeat."""
    rng, pictures = np.random.default_rng(0), []
    for _ in range(64):
        colours = Image.fromarray(rng.integers(256, size=(6, 8, 3), dtype=np.uint8)).resize((500, 375))
        grainy = np.asarray(colours) + rng.normal(0, 14, (375, 500, 1))
        Image.fromarray(grainy.clip(0, 255).astype(np.uint8)).save(picture := io.BytesIO(), "JPEG", quality=90)
        pictures.append(picture.getvalue())
    for i in range(n_files):  # a number after its end makes a file another image, with crops and tokens of its own
        (folder / f"{i}.jpg").write_bytes(pictures[i % len(pictures)] + str(i).encode())

    truth = true_classes(N_IMAGES)
    images = [folder / f"{i % n_files}.jpg" for i in range(N_IMAGES)]
    paths, classes = [str(i) for i in range(N_IMAGES)], [str(c) for c in range(N_CLASSES)]
    return Dataset("cub", images, paths, classes, truth, split(truth, range(0, N_CLASSES, 2)), preset="cub")


def random_weights(folder: Path, backbone: str) -> Path:
    torch.manual_seed(0)
    save_file(VisionTransformer(**SHAPES[backbone], num_classes=0).state_dict(), folder / "random.safetensors")
    return folder / "random.safetensors"


def birdlike_vectors(n_images: int, width: int) -> np.ndarray:
    """[N, width]: about four species to a family. A family's species overlap, in eight directions of its own.

    The spreads are set so that the graphs at k = 8, 14 and 23 have the edges, within 5%, of those on frozen DINOv2-S
    features of CUB. Infomap then finds about as many clusters, in about the same time.
    """
    rng, truth = np.random.default_rng(0), true_classes(n_images)
    n_classes = truth.max() + 1
    n_families, n_directions = max(n_classes // 4, 1), 8
    family = rng.integers(n_families, size=n_classes)[truth]
    centres = rng.normal(size=(n_families, width))
    directions = rng.normal(size=(n_families, n_directions, width)) / n_directions**0.5

    def scatter(size: int) -> np.ndarray:  # some photographs are far less typical than others
        return rng.normal(size=(n_images, size)) * rng.lognormal(0, 0.3, (n_images, 1))

    within_family = rng.normal(size=(n_classes, n_directions))[truth] + 0.9 * scatter(n_directions)
    vectors = centres[family] + np.einsum("nr,nrd->nd", within_family, directions[family]) + 0.7 * scatter(width)
    return vectors.astype(np.float32)
