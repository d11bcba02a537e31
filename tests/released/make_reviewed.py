"""Made reviewed/. Run it with commit 8e55f31 first on the path, from an empty folder."""

import json
import shutil
from pathlib import Path

import numpy as np
from PIL import Image

import mgce
from mgce.backbone import weights

HERE = Path(__file__).parent
SMALL = {"image_size": 28, "hidden_dim": 8, "batch_size": 16, "k": 6, "min_size": 3, "epochs": 1, "lr": 0.001}
MACHINE = {"device": "cpu", "precision": "float32", "verbose": False, "report": False}
COLOURS = {
    "red": (220, 40, 40),
    "green": (40, 200, 60),
    "blue": (40, 60, 220),
    "yellow": (230, 220, 40),
    "violet": (200, 40, 220),
    "cyan": (40, 220, 220),
}


def picture(colour, number):
    noise = np.random.RandomState(number + 100 * list(COLOURS).index(colour))
    pixels = COLOURS[colour] + noise.normal(0, 8, 3) + noise.normal(0, 25, (28, 28, 3))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def write_photos(folder):
    """Eight BMPs of each colour. Three red and three green ones have a label."""
    for colour in COLOURS:
        for number in range(8):
            place = folder / (colour if colour in ("red", "green") and number < 3 else "unlabelled")
            place.mkdir(parents=True, exist_ok=True)
            picture(colour, number).save(place / f"{colour}{number}.bmp")
    return folder


def new_pictures():
    return [picture(colour, number) for colour in COLOURS for number in (20, 21)]


if __name__ == "__main__":
    shutil.rmtree(stored := HERE / "reviewed", ignore_errors=True)
    weights.hf_hub_download = lambda *_: HERE / "stored/weights.safetensors"
    photos = write_photos(Path("photos"))
    mgce.discover(photos, stored / "run", **SMALL, **MACHINE)

    review = mgce.Review.open(stored / "run")
    category = review.table.set_index("path").category
    blue, yellow, violet, cyan = (category[f"unlabelled/{colour}0.bmp"] for colour in list(COLOURS)[2:])
    review.exclude("unlabelled/blue7.bmp", blue)
    review.name(blue, "sky")
    review.junk(["unlabelled/red7.bmp", "unlabelled/green7.bmp"])
    review.merge(yellow, violet)
    review.undo()
    review.keep_apart(yellow, violet)
    review.move("unlabelled/yellow7.bmp", "red")
    review.table.to_csv(stored / "table-1.csv", index=False)

    (photos / "unlabelled/green7.bmp").unlink()
    model = mgce.update(stored / "run", stored / "run-round-2", **MACHINE)
    model.predict(new_pictures()).to_csv(stored / "predicted.csv", index=False)
    review = mgce.Review.open(stored / "run-round-2")
    review.name(cyan, "sea")
    review.confirm(violet)
    review.table.to_csv(stored / "table-2.csv", index=False)

    for folder in (stored / "run", stored / "run-round-2"):
        manifest = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(manifest | {"source": "/photos"}, indent=2) + "\n")
        (folder / ".review.lock").unlink(missing_ok=True)
