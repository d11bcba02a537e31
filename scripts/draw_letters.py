"""Draw the demo: each character of classes.csv in each typeface of typefaces.csv, in a random style and colours.

sudo apt-get install $(tail -n +2 mgce/data/letters/typefaces.csv | cut -d, -f2)
python scripts/draw_letters.py /usr/share/fonts
"""

import random
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw, ImageFont

LETTERS = Path(__file__).parents[1] / "mgce/data/letters"
SIDE = 64  # pixels
MARGIN = 1.5  # the picture's side, over the character's longer side


def draw(character: str, font: ImageFont.FreeTypeFont) -> np.ndarray:
    """[SIDE, SIDE] uint8: how much ink covers each pixel, with the character in the middle."""
    left, top, right, bottom = font.getbbox(character)
    side = int(MARGIN * max(right - left, bottom - top))
    mask = Image.new("L", (side, side))
    ImageDraw.Draw(mask).text(((side - left - right) / 2, (side - top - bottom) / 2), character, 255, font)
    return np.asarray(mask.resize((SIDE, SIDE), Image.Resampling.LANCZOS))


def main(fonts: Path) -> None:
    characters = pd.read_csv(LETTERS / "classes.csv").character
    rng, rows = random.Random(0), []
    for typeface in pd.read_csv(LETTERS / "typefaces.csv").itertuples():
        files = sorted(fonts.rglob(typeface.files), key=lambda file: file.name)
        if not files:
            sys.exit(f"{fonts} holds no {typeface.files}: install {typeface.package}")
        styles = [ImageFont.truetype(file, SIDE) for file in files]
        for number, character in enumerate(characters):
            font = rng.choice(styles)
            picture = {"mask": draw(character, font), "ink_hue": rng.randrange(360), "paper_hue": rng.randrange(360)}
            rows.append(picture | {"truth": number, "typeface": typeface.typeface})
    rng.shuffle(rows)
    np.savez_compressed(LETTERS / "images.npz", **{name: np.array([row[name] for row in rows]) for name in rows[0]})


if __name__ == "__main__":
    main(Path(sys.argv[1]))
