import hashlib
import io
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps
from torchvision import transforms

from mgce.data.collection import Collection
from mgce.data.images import UNREADABLE, crop, digest, read_image, read_views


@pytest.fixture
def picture():
    y, x = np.mgrid[:300, :450]
    return Image.fromarray(np.stack([x * 255 / 450, y * 255 / 300, 127 + 99 * np.sin(x / 20)], -1).astype(np.uint8))


def test_view_0_is_torchvisions_centre_crop(picture):
    theirs = transforms.CenterCrop(224)(transforms.Resize(256, transforms.InterpolationMode.BICUBIC)(picture))
    assert np.abs(crop(picture, b"k", 0, 224) - np.asarray(theirs, int)).max() <= 2


def test_other_views_depend_on_the_image_and_odd_ones_are_mirrored(picture):
    views = [crop(picture, b"k", view, 32) for view in range(5)]
    assert [view[0, 0, 0] > view[0, -1, 0] for view in views] == [False, True, False, True, False]
    assert len({view.tobytes() for view in views}) == 5
    assert np.array_equal(views[2], crop(picture, b"k", 2, 32))
    assert not np.array_equal(views[2], crop(picture, b"other", 2, 32))


@pytest.mark.parametrize("size", [(1, 1), (3, 5000), (5000, 3)])
def test_any_shape_gives_a_square(size):
    assert read_views(Image.new("L", size, 9), b"k", [0, 1], 32)[1].shape == (32, 32, 3)


@pytest.mark.parametrize(
    ("name", "image", "seen"),
    [
        ("grey.JPG", Image.new("L", (8, 8), 100), (100, 100, 100)),
        ("cmyk.jpg", Image.new("CMYK", (8, 8), (0, 255, 255, 0)), (255, 0, 0)),
        ("palette.png", Image.new("RGB", (8, 8), (0, 0, 255)).quantize(), (0, 0, 255)),
        ("clear.png", Image.new("RGBA", (8, 8), (0, 0, 0, 0)), (255, 255, 255)),
        ("deep.tif", Image.fromarray(np.full((8, 8), 32768, np.uint16)), (128, 128, 128)),
        ("deep.png", Image.fromarray(np.full((8, 8), 32768, np.uint16)), (128, 128, 128)),
        ("web.webp", Image.new("RGB", (8, 8), (0, 200, 0)), (0, 200, 0)),
    ],
)
def test_files_are_read_as_a_person_sees_them(tmp_path, name, image, seen):
    image.save(tmp_path / name)
    assert read_image(tmp_path / name).getpixel((4, 4)) == pytest.approx(seen, abs=3)


def test_exif_rotation_is_applied(tmp_path, picture):
    exif = Image.Exif()
    exif[0x0112] = 6
    picture.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.png", exif=exif)
    assert read_image(tmp_path / "turned.png").tobytes() == picture.tobytes()


def test_the_digest_follows_content_not_place(tmp_path, picture):
    for name in ("a.png", "b.png"):
        picture.save(tmp_path / name)
    assert digest(tmp_path / "a.png") == digest(str(tmp_path / "b.png"))
    assert digest(picture) == digest(np.asarray(picture)) != digest(np.asarray(picture)[::-1])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_an_image_past_pillows_limit_is_read_and_the_limit_stays(tmp_path, picture, monkeypatch, suffix):
    picture.save(file := tmp_path / f"large.{suffix}")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    with ThreadPoolExecutor(4) as pool:
        assert {image.size for image in pool.map(read_image, [file] * 16)} == {picture.size}
    assert Image.MAX_IMAGE_PIXELS == 1000


@pytest.mark.parametrize("kind", [list, np.array, lambda labels: np.array(labels, object)], ids=["list", "S", "O"])
def test_labels_as_h5py_gives_them_are_text(picture, kind):
    labels = kind([b"c0", b"", b" ", "häher".encode(), b"-1"])
    assert Collection.of([picture] * 5, labels).labels == ["c0", None, None, "häher", None]


def encoded(image, kind="JPEG", **options):
    image.save(content := io.BytesIO(), kind, **options)
    return content.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(content, at_least=None):
        (tmp_path / "image").write_bytes(content)
        return np.asarray(read_image(tmp_path / "image", at_least), int)

    return read


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"kind": "PNG"}, {"kind": "BMP"}], ids=str)
def test_a_file_cut_short_is_read_unless_most_is_missing(read, picture, options):
    noisy = np.asarray(picture) * 0.8 + np.random.default_rng(0).integers(50, size=(300, 450, 3))
    whole = encoded(Image.fromarray(noisy.astype(np.uint8)), **options)
    for lost in (2, 400):
        assert np.median(np.abs(read(whole[:-lost]) - read(whole))) == 0
    assert read(whole[:-400], at_least=64).shape == read(whole, at_least=64).shape
    for kept in (0, 100, len(whole) // (20 if "progressive" in options else 3)):  # that one only grows sharper
        with pytest.raises(UNREADABLE):
            read(whole[:kept])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("tag", [0x010F, 0x011A, 0x0128, 0x0132, 0x0213, 0x8769, 0x8825])
def test_a_mistyped_exif_tag_leaves_the_image_upright(read, picture, tag):
    lying = picture.resize((24, 16)).transpose(Image.Transpose.ROTATE_90)
    upright = np.rot90(read(encoded(lying)), -1)
    for kind, count in [(kind, count) for kind in range(1, 13) for count in (1, 2)]:
        entries = {0x0112: (3, 1, 6), 0x011A: (3, 1, 72), 0x0128: (3, 1, 2), tag: (kind, count, 8)}
        fields = b"".join(struct.pack("<HHII", number, *entries[number]) for number in sorted(entries))
        exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(entries)) + fields + bytes(4)
        assert np.array_equal(read(encoded(lying, exif=exif)), upright), (kind, count)


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_applied_once(read, picture, kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    content = encoded(picture.resize((6, 4)), kind, exif=exif)
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
    assert np.array_equal(read(content), expected)
    assert np.array_equal(read_image(read_image(Image.open(io.BytesIO(content)))), expected)


RAMP = np.tile(np.arange(256), (4, 1))


@pytest.mark.parametrize(
    "stored",
    [
        *((RAMP << bits - 8).astype(np.uint16) for bits in (8, 10, 12, 14, 16)),
        *((RAMP * scale).astype(np.float32) for scale in (1 / 255, 1, 1e-5, 0.02)),
        (RAMP / 128 - 1).astype(np.float32),
        np.where(RAMP, RAMP / 255, np.nan).astype(np.float32),
        *((RAMP * scale + offset).astype(np.int32) for scale, offset in ((1, 0), (1000, 0), (2**23, 0), (8, -1024))),
    ],
    ids=lambda stored: f"{stored.dtype} to {np.nanmax(stored):.2g}",
)
def test_deep_grey_is_scaled(read, stored):
    assert np.abs(read(encoded(Image.fromarray(stored), "TIFF"))[..., 0] - RAMP).max() <= 1


def test_12_bits_in_16_bit_colour(read):
    pixels = np.stack([RAMP, 255 - RAMP, RAMP // 2], -1)
    rows = b"".join(b"\0" + (row << 4).astype(">u2").tobytes() for row in pixels)
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", 256, 4, 16, 2, 0, 0, 0), b"IDAT" + zlib.compress(rows), b"IEND"]
    png = b"".join(struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    assert np.array_equal(read(b"\x89PNG\r\n\x1a\n" + png), pixels)

    for compression, data in ((1, raw := (pixels << 4).astype("<u2").tobytes()), (8, zlib.compress(raw))):
        tags = {256: 256, 257: 4, 258: 16, 259: compression, 262: 2, 273: 110, 277: 3, 279: len(data)}
        fields = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
        assert np.array_equal(read(b"II*\0" + struct.pack("<IH", 8, 8) + fields + bytes(4) + data), pixels)


def display_p3():
    """sRGB's profile, with P3's primaries in XYZ under D50."""
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    primaries = {b"r": (0.5151, 0.2412, -0.0011), b"g": (0.2920, 0.6922, 0.0419), b"b": (0.1571, 0.0666, 0.7841)}
    for name, xyz in primaries.items():
        (at,) = struct.unpack_from(">I", profile, profile.index(name + b"XYZ") + 4)
        struct.pack_into(">3i", profile, at + 8, *(round(value * 65536) for value in xyz))
    return bytes(profile).replace("sRGB".encode("utf-16-be"), "P3  ".encode("utf-16-be"))


@pytest.mark.parametrize(("kind", "mode"), [("JPEG", "RGB"), ("PNG", "RGBA"), ("PNG", "P"), ("TIFF", "RGB")])
def test_a_colour_profile_is_converted_to_srgb(read, kind, mode):
    image = Image.new("RGB", (8, 8), (234, 51, 35))  # sRGB's pure red, in Display P3
    image = image.quantize() if mode == "P" else image.convert(mode)
    assert read(encoded(image, kind, icc_profile=display_p3()))[4, 4] == pytest.approx((255, 0, 0), abs=8)
    assert read(encoded(image, kind, icc_profile=b"damaged"))[4, 4] == pytest.approx((234, 51, 35), abs=2)


def test_a_stored_runs_fingerprint_is_of_the_files_bytes(tmp_path, picture):
    contents = [encoded(picture), encoded(picture, icc_profile=display_p3()), encoded(picture.convert("F"), "TIFF")]
    for i, content in enumerate(contents):
        (tmp_path / str(i)).write_bytes(content)
    data = Collection.of(sorted(tmp_path.iterdir()), ["x", None, None], ["a", "b", "c"])
    hashes = b"".join(hashlib.sha256(content).digest()[:16] for content in contents)
    names = b'[["a", "b", "c"], ["x", null, null], null]'
    assert data.fingerprint(None) == hashlib.sha256(hashes + names).hexdigest()[:16]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "GIF"])
def test_a_damaged_file_is_read_or_unreadable(read, picture, kind):
    whole, rng, outcomes = encoded(picture.resize((16, 16)), kind), np.random.default_rng(0), set()
    for _ in range(40):
        content = np.frombuffer(whole, np.uint8).copy()
        content[rng.integers(len(whole), size=3)] ^= 1
        try:
            outcomes.add(read(content.tobytes()).shape[2])
        except UNREADABLE:
            outcomes.add("unreadable")
    assert outcomes <= {3, "unreadable"}
