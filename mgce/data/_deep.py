"""Images of more than 8 bits, or of more than three bands, as microscopes and satellites write them."""

from pathlib import Path

import numpy as np
from PIL import ExifTags, Image
from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage

WHITES = (1, 2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)  # the scales on which instruments write
GREY = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)


def is_tiff(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def read_deep_tiff(path: Path) -> Image.Image | None:
    """The first page, in 8 bits. None for an ordinary TIFF, which Pillow reads as it does any other image."""
    with TiffFile(path) as tiff:
        page = tiff.pages.first
        usual_bands = 2 if page.photometric in GREY else 4  # with transparency
        ordinary = page.dtype is None or (page.dtype.itemsize == 1 and page.samplesperpixel <= usual_bands)
        if ordinary or page.photometric not in (*GREY, PHOTOMETRIC.RGB):
            return None
        planes = page.asarray(squeeze=False)[:, 0]  # [planes, H, W, bands in each]
        bands = np.moveaxis(planes, 0, -1).reshape(page.imagelength, page.imagewidth, -1)
        shown = bands[..., :3] if bands.shape[-1] >= 3 else bands[..., 0]
        no_data = page.nodata if "GDAL_NODATA" in page.tags else None
        image = to_8_bits(shown, no_data, negative=page.photometric == PHOTOMETRIC.MINISWHITE)
        if alpha := _alpha(page, bands[..., -1]):
            image.putalpha(alpha)
        image.info["icc_profile"] = page.iccprofile
        image.getexif()[ExifTags.Base.Orientation] = page.tags.valueof("Orientation", 1)
    return image


def to_8_bits(values: np.ndarray, no_data: float | None = None, negative: bool = False) -> Image.Image:
    """White is the first of WHITES that holds the values. If they fill under a quarter of it, or none does, they
    are stretched from their least to their greatest. Pixels with no data are black, and hot pixels white."""
    whole_numbers = values.dtype.kind != "f"
    if values.dtype == np.uint16 and no_data is None:  # the usual kind: scale each possible value once
        shades = _scaled(np.arange(2**16, dtype=np.float32), *_range(values), whole_numbers, negative)
        return Image.fromarray(shades[values])
    values = _with_gaps(values, no_data)
    return Image.fromarray(_scaled(values, *_range(values), whole_numbers, negative))


def _scaled(values: np.ndarray, low: float, high: float, whole_numbers: bool, negative: bool) -> np.ndarray:
    if negative:
        top = next((white for white in WHITES if high <= white), high)
        values, low, high = top - values, top - high, top - low
    white = next((white for white in WHITES if low >= 0 and white // 4 < high <= white and high > 0.25), None)
    if white and white > 1 and whole_numbers:
        scaled = np.floor(values * (256 / (white + 1)))  # their first 8 bits
    elif white:
        scaled = np.round(values * (255 / white))
    else:
        scaled = np.round((values - low) * (255 / (high - low or 1)))
    return np.fmax(scaled, 0).clip(max=255).astype(np.uint8)  # fmax makes 0 of NaN


def _with_gaps(values: np.ndarray, no_data: float | None) -> np.ndarray:
    """As float32, with NaN where there is no data: the value that the file names, or one like -9999, far below all."""
    values = values.astype(np.float32)
    values[np.isinf(values) | (values == no_data)] = np.nan
    least = np.fmin.reduce(values, None)
    if least <= -999 and (rest := values[values > least]).size and rest.min() - least > np.ptp(rest) / 2:
        values[values == least] = np.nan
    return values


def _range(values: np.ndarray) -> tuple[float, float]:
    """The least and the greatest value, but for hot pixels: those over twice as bright as any block of 2 x 2."""
    low, high = float(np.fmin.reduce(values, None)), float(np.fmax.reduce(values, None))  # these pass over NaN
    if np.isnan(low):
        return 0, 0
    pairs = np.minimum(values[1:], values[:-1])
    blocks = np.minimum(pairs[:, 1:], pairs[:, :-1])
    if blocks.size and high > (limit := low + 2 * (float(np.fmax.reduce(blocks, None)) - low)):
        high = float(values[values <= limit].max())
    return low, high


def _alpha(page: TiffPage, last: np.ndarray) -> Image.Image | None:
    """The last band, if it is transparency. Programs also call infrared so, but that is nowhere fully opaque."""
    opaque = 1 if last.dtype.kind == "f" else np.iinfo(last.dtype).max
    if not page.extrasamples or page.extrasamples[-1] == EXTRASAMPLE.UNSPECIFIED or last.max() != opaque:
        return None
    return Image.fromarray((last / opaque * 255).round().astype(np.uint8))
