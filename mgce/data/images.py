"""From a file, a PIL image or an array to the crops that the backbone sees."""

import hashlib
import os
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from pillow_heif import register_heif_opener

ImageLike = str | os.PathLike | Image.Image | np.ndarray
UNREADABLE = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, Image.DecompressionBombError)  # in decoding
CROP_SHARE = 224 / 256  # of the short side
SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif", ".jp2"}
SUFFIXES |= {".heic", ".heif", ".ppm", ".pgm"}
MAX_PIXELS = 250_000_000

register_heif_opener()
if Image.MAX_IMAGE_PIXELS:  # Pillow's own limit would refuse a phone's 200 megapixels
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


def is_image_file(path: Path) -> bool:
    """By its name. Hidden files, such as the `._photo.jpg` that macOS leaves, are none."""
    return path.suffix.lower() in SUFFIXES and not path.name.startswith(".")


def too_large(file: str) -> bool:
    """By its header alone. A file that cannot be read is dealt with later."""
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(file) as image:
            return image.width * image.height > MAX_PIXELS
    except UNREADABLE as error:
        return isinstance(error, Image.DecompressionBombError)


def digest(image: ImageLike) -> bytes:
    """16 bytes that name an image by its content, wherever it lies."""
    if isinstance(image, str | os.PathLike):
        with Path(image).open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()[:16]
    pixels = read_image(image)
    return hashlib.sha256(repr(pixels.size).encode() + pixels.tobytes()).digest()[:16]


def read_image(image: ImageLike, at_least: int | None = None) -> Image.Image:
    """The image as a person sees it: upright, 8-bit RGB, on white where it is transparent.

    With `at_least`, a large JPEG is decoded at a fraction of its size, with no side below that many pixels.
    """
    if isinstance(image, str | os.PathLike):
        with Image.open(image) as file:
            if at_least:
                file.draft(None, (at_least, at_least))
            return read_image(file)
    image = ImageOps.exif_transpose(Image.fromarray(image) if isinstance(image, np.ndarray) else image)
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow's own conversion would clip to white
        image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def crop(image: Image.Image, key: bytes, view: int, size: int) -> np.ndarray:
    """One view, [size, size, 3] uint8: the short side to 256/224 of `size`, then a square crop.

    View 0 is the centre. The others are random, seeded by the image's `key` and not by the run, so that
    all runs share one bank. Odd views are mirrored.
    """
    side = CROP_SHARE * min(image.size)
    place = np.random.default_rng([view, *key]).random(2) if view else np.array([0.5, 0.5])
    left, top = place * (np.array(image.size) - side)
    box = (left, top, left + side, top + side)
    pixels = np.asarray(image.resize((size, size), Image.Resampling.BICUBIC, box=box))
    return pixels[:, ::-1] if view % 2 else pixels


def read_views(image: ImageLike, key: bytes, views: list[int], size: int) -> list[np.ndarray]:
    """Several views of one image, which is decoded once."""
    pixels = read_image(image, at_least=2 * size)
    return [crop(pixels, key, view, size) for view in views]
