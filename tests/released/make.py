"""What the runs in stored/ were made from, by commit d39cc72. That script is in this file's history."""

from pathlib import Path

from PIL import Image

import mgce

HERE = Path(__file__).parent
SMALL = {
    "image_size": 28,
    "hidden_dim": 8,
    "batch_size": 16,
    "k": 6,
    "min_size": 3,
    "precision": "float32",
    "verbose": False,
    "report": False,
}
DEMO = mgce.load_dataset("fashion").cut(per_class=10, class_share=0.4)


def write_photos(folder):
    """BMP, whose bytes do not depend on a compressor's version."""
    for i, (image, label) in enumerate(zip(DEMO.images, DEMO.labels, strict=True)):
        (folder / (label or "unlabelled")).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / (label or "unlabelled") / f"{i}.bmp")
    return folder


def fit_with_k(out):
    """K is given, so the teacher's schedule acts as well as the rate's."""
    return mgce.MGCE(**SMALL, n_categories=4, epochs=4).fit(DEMO.images, DEMO.labels, out=out)
