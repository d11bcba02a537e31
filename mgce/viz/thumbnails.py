"""A small copy of an image."""

from PIL import Image

from mgce.data.images import UNREADABLE, ImageLike, read_image


def thumbnail(image: ImageLike, side: int, pad: str | None = None) -> Image.Image | None:
    """The whole image within `side` pixels, or None if it is unreadable. With a colour to `pad` with, a full square.

    It holds no metadata, so that saving it cannot give away where a photograph was taken.
    """
    try:
        picture = read_image(image, at_least=side)
    except UNREADABLE:
        return None
    scale = side / max(picture.size) if pad else min(side / max(picture.size), 1)
    width, height = (max(round(scale * length), 1) for length in picture.size)
    small = Image.new("RGB", (side, side) if pad else (width, height), pad)
    corner = (small.width - width) // 2, (small.height - height) // 2
    small.paste(picture.resize((width, height), reducing_gap=2), corner)
    return small
