"""A microscope's or a satellite's TIFF looks as it does in their viewers."""

import numpy as np
import pytest
import tifffile

from mgce.data.images import read_image

GREY = np.tile(np.arange(256), (8, 1))
RGB = np.stack([GREY, 255 - GREY, GREY // 2], -1)


@pytest.fixture
def read(tmp_path):
    def read(values, dtype=np.uint16, **options):
        tifffile.imwrite(tmp_path / "image.tif", values.astype(dtype), **options)
        return np.asarray(read_image(tmp_path / "image.tif"), int)

    return read


@pytest.mark.parametrize("bits", [12, 16])
@pytest.mark.parametrize("options", [{}, {"compression": "lzw"}, {"byteorder": ">", "bigtiff": True}], ids=str)
def test_planar_colour_and_infrared(read, bits, options):
    rgb = RGB << bits - 8
    assert (read(rgb.transpose(2, 0, 1), photometric="rgb", planarconfig="separate", **options) == RGB).all()
    four = np.dstack([rgb, GREY * 100])
    for kind in ({"extrasamples": ["unspecified"]}, {"extrasamples": ["unassalpha"]}, {"photometric": "minisblack"}):
        assert (read(four, **{"photometric": "rgb", "planarconfig": "contig"} | kind | options) == RGB).all()


def test_transparency_and_orientation(read):
    shown = read(np.dstack([RGB << 8, (GREY > 9) * 65535]), photometric="rgb", extrasamples=["unassalpha"])
    assert (shown[:, :10] == 255).all() and (shown[:, 10:] == RGB[:, 10:]).all()
    assert (read(np.rot90(RGB << 8), photometric="rgb", extratags=[(274, "H", 1, 6)]) == RGB).all()


@pytest.mark.parametrize("stored", [65535 - (GREY << 8), 4095 - (GREY << 4), 65535 - (GREY << 4)])
def test_white_is_zero(read, stored):
    assert (read(stored, photometric="miniswhite")[..., 0] == GREY).all()


def test_a_hot_pixel_darkens_nothing_and_a_small_bright_spot_is_no_hot_pixel(read):
    stored, expected = GREY << 2, GREY.copy()
    stored[3, 7], expected[3, 7] = 65535, 255
    assert (read(stored)[..., 0] == expected).all()
    stored[3:5, 7:9] = 40_000
    assert read(stored)[4, 8, 0] == 40_000 >> 8


@pytest.mark.parametrize(
    ("gap", "dtype", "named"),
    [(-9999, np.float32, False), (-9999, np.int16, False), (-3.4e38, np.float64, False), (65535, np.uint16, True)],
)
def test_pixels_with_no_data_are_black(read, gap, dtype, named):
    stored, expected = (GREY << 2).astype(float), GREY.copy()
    stored[:4, 100:], expected[:4, 100:] = gap, 0
    tags = [(42113, "s", 0, str(gap))] if named else []
    assert np.abs(read(stored, dtype, extratags=tags)[..., 0] - expected).max() <= 1
