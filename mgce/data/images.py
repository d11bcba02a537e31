"""From a file, a PIL image or an array to the pixels that a person sees, and to the views that the backbone sees."""

import hashlib
import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image
from tifffile import TiffFile

from mgce.data._deep import is_tiff
from mgce.data._pixels import as_shown, open_file, read_file

ImageLike = str | os.PathLike | Image.Image | np.ndarray
UNREADABLE = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, Image.DecompressionBombError)  # in decoding
SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif", ".jp2"}
SUFFIXES |= {".heic", ".heif", ".ppm", ".pgm"}
MAX_PIXELS = 250_000_000
_LIMITS: list[int | None] = []  # what each thread that is reading found. The last to finish restores the user's
_LIMITS_LOCK = threading.Lock()
CROP_SHARE = 224 / 256  # of the short side


@contextmanager
def _our_limit() -> Iterator[None]:
    """Pillow would refuse a phone's 200 megapixels. Its limit holds for the process, so it rises only while we read."""
    with _LIMITS_LOCK:
        _LIMITS.append(Image.MAX_IMAGE_PIXELS)
        Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
    try:
        yield
    finally:
        with _LIMITS_LOCK:
            Image.MAX_IMAGE_PIXELS = _LIMITS.pop()


def is_image_file(path: Path) -> bool:
    """By its name. Hidden files, such as the `._photo.jpg` that macOS leaves, are none."""
    return path.suffix.lower() in SUFFIXES and not path.name.startswith(".")


@_our_limit()
def too_large(file: str) -> bool:
    """By its header alone. A file that cannot be read is dealt with later."""
    try:
        if is_tiff(Path(file)):
            with TiffFile(file) as tiff:
                return tiff.pages.first.imagewidth * tiff.pages.first.imagelength > MAX_PIXELS
        with warnings.catch_warnings(action="ignore"), open_file(Path(file)) as image:
            return image.width * image.height > MAX_PIXELS
    except Exception as error:
        return isinstance(error, Image.DecompressionBombError)


def digest(image: ImageLike) -> bytes:
    """16 bytes that name an image by its content, wherever it lies. A bank keeps its tokens under them."""
    if isinstance(image, str | os.PathLike):
        with Path(image).open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()[:16]
    pixels = read_image(image)
    return hashlib.sha256(repr(pixels.size).encode() + pixels.tobytes()).digest()[:16]


@_our_limit()
def read_image(image: ImageLike, at_least: int | None = None) -> Image.Image:
    """The image as a person sees it: upright, 8-bit sRGB, on white where it is transparent. Or one of UNREADABLE.

    With `at_least`, a large JPEG is decoded at a fraction of its size, with no side below that many pixels.
    """
    try:
        if isinstance(image, str | os.PathLike):
            return read_file(Path(image), at_least)
        return as_shown(Image.fromarray(image) if isinstance(image, np.ndarray) else image)
    except UNREADABLE:
        raise
    except Exception as error:  # a damaged file can fail a decoder in any way, and must not end a run
        raise ValueError(f"cannot decode {image}: {error!r}") from error


def crop(image: Image.Image, key: bytes, view: int, size: int, whole: bool = False, mirror: bool = True) -> np.ndarray:
    """One view, [size, size, 3] uint8: the short side to 256/224 of `size`, then a square crop.

    View 0 is the centre. The others are random, seeded by the image's `key` and not by the run, so that
    all runs share one bank. `mirror` flips the odd views. With `whole`, view 0 is the whole frame squeezed
    into the square, and the others are 224/256 of it in each direction.
    """
    frame = np.array(image.size)
    sides = frame * (CROP_SHARE if view else 1) if whole else np.full(2, CROP_SHARE * frame.min())
    place = np.random.default_rng([view, *key]).random(2) if view else np.array([0.5, 0.5])
    left, top = place * (frame - sides)
    box = (left, top, left + sides[0], top + sides[1])
    pixels = np.asarray(image.resize((size, size), Image.Resampling.BICUBIC, box=box))
    return pixels[:, ::-1] if mirror and view % 2 else pixels


def read_views(
    image: ImageLike, key: bytes, views: list[int], size: int, whole: bool = False, mirror: bool = True
) -> list[np.ndarray]:
    """Several views of one image, which is decoded once."""
    pixels = read_image(image, at_least=2 * size)
    return [crop(pixels, key, view, size, whole, mirror) for view in views]
