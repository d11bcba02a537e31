"""Vectors from any model, in place of images."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mgce.data.collection import MAX_IMAGES

MAX_WIDTH = 16_384


def check_vectors(vectors: ArrayLike) -> np.ndarray:
    x = np.asarray([_untracked(row) for row in vectors] if isinstance(vectors, list) else _untracked(vectors))
    if x.ndim != 2 or x.dtype.kind not in "biuf" or x.shape[1] < 2:
        raise ValueError(f"vectors must be numbers, a row per image and 2 columns or more, not {x.dtype} {x.shape}")
    if not 0 < len(x) <= MAX_IMAGES or x.shape[1] > MAX_WIDTH:
        raise ValueError(f"the limit is 1 to {MAX_IMAGES:,} vectors of at most {MAX_WIDTH:,} numbers, not {x.shape}")
    return x if x.dtype in (np.float32, np.float64) else x.astype(np.float32)


def read_vectors(file: Path) -> np.ndarray:
    try:
        array = np.lib.format.open_memmap(file, "r")
    except (ValueError, EOFError) as error:
        raise ValueError(f"{file} does not hold an array of numbers, as numpy.save writes it: {error}") from error
    return check_vectors(array)


def _untracked(values: Any) -> Any:
    """NumPy takes no tensor that has a gradient, lies on a GPU or is bfloat16."""
    if not hasattr(values, "detach"):
        return values
    tensor = values.detach().cpu()
    return (tensor if tensor.element_size() == 8 else tensor.float()).numpy()
