"""The views of an image that the backbone sees."""

import numpy as np
from PIL import Image

from mgce.data.images import ImageLike, read_image

CROP_SHARE = 224 / 256  # of the short side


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
