"""From what a file stores to what a viewer shows: the turn, the colours, and a missing end."""

import io
from functools import lru_cache
from pathlib import Path

import numpy as np
from imagecodecs import png_decode
from PIL import ExifTags, Image, ImageCms, ImageFile, UnidentifiedImageError
from pillow_heif import HeifImageFile, is_supported

from mgce.data._deep import is_tiff, read_deep_tiff, to_8_bits

_T = Image.Transpose
TURNS = dict(enumerate([_T.FLIP_LEFT_RIGHT, _T.ROTATE_180, _T.FLIP_TOP_BOTTOM, _T.TRANSPOSE], 2))
TURNS |= {6: _T.ROTATE_270, 7: _T.TRANSVERSE, 8: _T.ROTATE_90}
START_OF_JPEG, END_OF_JPEG, START_OF_SCAN = b"\xff\xd8", b"\xff\xd9", b"\xff\xda"
JFIF = bytes.fromhex("ffe0 0010 4a46494600 0101 01 0048 0048 0000")  # a JPEG's segment that says 72 dpi


def as_shown(image: Image.Image) -> Image.Image:
    """A new image: upright, 8-bit sRGB, and on white where it is transparent."""
    image.load()
    turn, profile = _turn(image), image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):
        image = to_8_bits(np.asarray(image))
    alpha = None
    if image.has_transparency_data:
        image = image.convert("RGBA")
        alpha = image.getchannel("A")
    image = image if image.mode in ("L", "RGB", "CMYK") else image.convert("RGB")
    image = transform.apply(image) if (transform := _to_srgb(profile, image.mode)) else image.convert("RGB")
    if alpha:
        image.putalpha(alpha)
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    image.info = {}  # so that nothing is applied twice
    return image if turn is None else image.transpose(turn)


def read_file(path: Path, at_least: int | None) -> Image.Image:
    """as_shown(), of a file."""
    if is_tiff(path) and (deep := read_deep_tiff(path)):
        return as_shown(deep)
    with open_file(path) as file:
        return as_shown(_decode(file, path, at_least))


def open_file(path: Path) -> ImageFile.ImageFile:
    """Pillow gives up on a JPEG whose EXIF resolution has the wrong type, unless another segment states one."""
    try:
        return Image.open(path)
    except UnidentifiedImageError:
        if is_supported(path):  # registering HEIC with Pillow would change it for the user's own code too
            return HeifImageFile(path)
        with path.open("rb") as file:
            if file.read(2) != START_OF_JPEG:
                raise
            return Image.open(io.BytesIO(START_OF_JPEG + JFIF + file.read()))


def _decode(file: ImageFile.ImageFile, path: Path, at_least: int | None) -> Image.Image:
    """The pixels of the open `file`, which lies at `path`."""
    if at_least:
        file.draft(None, (at_least, at_least))
    deep_colour = file.format == "PNG" and any(tile.args == "RGB;16B" for tile in file.tile)
    try:
        file.load()
    except OSError as error:
        if "truncated" not in str(error).lower():
            raise
        return _what_is_left(file, path, at_least)
    if not deep_colour:
        return file
    image = to_8_bits(png_decode(path.read_bytes())[..., :3])  # Pillow keeps the high byte: black, in 12-bit data
    image.info = file.info
    return image


def _turn(image: Image.Image) -> Image.Transpose | None:
    """Not by ImageOps.exif_transpose, which writes all tags out again, and fails on any of the wrong type."""
    try:
        return TURNS.get(int(image.getexif().get(ExifTags.Base.Orientation, 1)))
    except Exception:  # damaged tags fail in many ways, and a viewer shows the image regardless
        return None


@lru_cache(32)
def _to_srgb(profile: bytes | None, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None if there is nothing to convert. Like a viewer, it ignores a profile that is damaged or does not fit."""
    if not isinstance(profile, bytes):
        return None
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if ImageCms.getProfileDescription(source).startswith("sRGB"):
            return None
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (ImageCms.PyCMSError, OSError):
        return None


def _what_is_left(file: ImageFile.ImageFile, path: Path, at_least: int | None) -> Image.Image:
    """Of a file that is cut short, if that is half of its rows or more.

    Pillow's own switch for this, LOAD_TRUNCATED_IMAGES, would hold for the whole process and accept anything.
    """
    blank, blurred = 0, False
    if file.format in ("JPEG", "MPO"):
        content = path.read_bytes()
        file, blank = Image.open(io.BytesIO(content + END_OF_JPEG)), 128
        if at_least:
            file.draft(None, (at_least, at_least))
        blurred = "progressive" in file.info and content.count(START_OF_SCAN) < 5  # of about ten, each finer
    else:
        file.tile = []  # what was decoded stays
    missing = np.abs(np.asarray(file, np.int32).reshape(file.height, -1) - blank).max(1) <= (blank > 0)
    if blurred or missing.mean() > 0.5:
        raise OSError("most of the image is missing")
    return file
