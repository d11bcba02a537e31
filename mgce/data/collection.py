"""What a user hands to fit() or predict(), images or vectors, checked before any long work starts."""

import hashlib
import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from mgce.data.images import MAX_PIXELS, UNREADABLE, ImageLike, digest, too_large
from mgce.data.names import as_names, named_as_labels

MAX_IMAGES = 2_000_000
MAX_WIDTH = 16_384


@dataclass(frozen=True)
class Collection:
    images: list[ImageLike]
    keys: list[bytes]  # their digests
    paths: list[str]
    labels: list[str | None]

    @classmethod
    def of(
        cls,
        images: Iterable[ImageLike],
        labels: Iterable[Any] | None = None,
        paths: Iterable[str] | None = None,
    ) -> Self:
        one_array = isinstance(images, np.ndarray) and images.shape[2:] in ((3,), (4,))
        if one_array or isinstance(images, str | os.PathLike | Image.Image):
            raise ValueError("images must be a list of files, PIL images or arrays, not a single one or a folder")
        images = list(images)
        if not 0 < len(images) <= MAX_IMAGES:
            raise ValueError(f"there must be between 1 and {MAX_IMAGES:,} images, not {len(images):,}")
        names = _names(labels, len(images))
        for i, image in enumerate(images):
            _check_image(i, image)
        files = [os.fspath(image) if isinstance(image, str | os.PathLike) else None for image in images]
        if missing := [file for file in files if file is not None and not Path(file).is_file()]:
            raise FileNotFoundError(
                f"{len(missing):,} of the {len(images):,} image files are missing, first {missing[0]}"
            )
        if large := next((file for file in files if file is not None and too_large(file)), None):
            raise ValueError(
                f"{large} is past the limit of {MAX_PIXELS // 10**6} megapixels: shrink it or move it away"
            )
        if paths is None:
            paths = [file or str(i) for i, file in enumerate(files)]
        called = list(map(str, one_each("paths", paths, len(images))))
        return cls(images, [_digest(i, image) for i, image in enumerate(images)], called, names)

    @classmethod
    def of_vectors(cls, x: np.ndarray, labels: Iterable[Any] | None = None, paths: Iterable[str] | None = None) -> Self:
        """x [N, D] stands for images that we do not have."""
        names = _names(labels, len(x))
        called = list(map(str, one_each("paths", range(len(x)) if paths is None else paths, len(x))))
        return cls([], [hashlib.sha256(x.data).digest()], called, names)

    @property
    def contents(self) -> list[bytes] | None:
        """The images' digests. Vectors have none of their own."""
        return self.keys if self.images else None

    def numbered(self, readable: np.ndarray) -> tuple[np.ndarray, list[str]]:
        """y of the readable images, and the known classes that it numbers."""
        labels = [label for label, kept in zip(self.labels, readable, strict=True) if kept]
        known = sorted({label for label in labels if label is not None})
        number: dict[str | None, int] = {name: i for i, name in enumerate(known)}
        return np.array([number.get(label, -1) for label in labels], np.int64), known

    def fingerprint(self, truth: list[str] | None) -> str:
        text = json.dumps([self.paths, self.labels, truth])
        return hashlib.sha256(b"".join(self.keys) + text.encode()).hexdigest()[:16]


def one_each(name: str, values: Iterable[Any], n_images: int) -> list[Any]:
    values = [values] if isinstance(values, str) else list(values)
    if len(values) != n_images:
        raise ValueError(
            f"{name} must have one entry per image: there are {n_images:,} images and {len(values):,} {name}"
        )
    return values


def checked_truth(truth: Iterable[Any], labels: list[str | None]) -> list[str]:
    """Every image's true class, under the name that the labels give it."""
    names = _names(truth, len(labels), "truth")
    if None in names:
        raise ValueError(f"truth must name the class of every image, and lacks image {names.index(None)}")
    return named_as_labels([name for name in names if name], labels)


def _names(labels: Iterable[Any] | None, n_images: int, what: str = "labels") -> list[str | None]:
    if labels is None:
        return [None] * n_images
    return one_each(what, labels if isinstance(labels, str) else as_names(labels), n_images)


def _digest(i: int, image: ImageLike) -> bytes:
    try:
        return digest(image)
    except UNREADABLE as error:
        if isinstance(image, str | os.PathLike):
            return bytes(16)  # a file that may not be opened: it will be listed as unreadable
        name = f"image {i} {getattr(image, 'filename', '')}".strip()
        raise ValueError(f"{name} is closed or cut short: give its file, or load() it while that is open") from error


def _check_image(i: int, image: object) -> None:
    if isinstance(image, np.ndarray):
        if image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in ((), (3,), (4,)) or not image.size:
            raise ValueError(
                f"image {i} must be uint8 of shape [H, W], [H, W, 3] or [H, W, 4], not {image.dtype} {image.shape}"
            )
    elif not isinstance(image, str | os.PathLike | Image.Image):
        raise ValueError(f"image {i} must be a file, a PIL image or an array, not {type(image).__name__}")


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
