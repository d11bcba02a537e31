"""The two data sets that come with the package: the demo's letters, and a sample of Fashion-MNIST."""

from colorsys import hls_to_rgb
from pathlib import Path

import numpy as np
import pandas as pd

from mgce.data.dataset import Dataset, split

HERE = Path(__file__).parent
COLOURS = np.array(["red", "yellow", "green", "cyan", "blue", "magenta"])  # of the hues 0, 60, ..., 300 degrees
FASHION_CLASSES = "T-shirt,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot"
FASHION_KNOWN = (0, 1, 2, 5, 7)  # so that the tops and the shoes each hold known classes and new ones


def load_letters() -> Dataset:
    """50 characters in 40 typefaces, in dark ink on light paper. Each group of look-alikes has known and new ones."""
    classes = pd.read_csv(HERE / "letters/classes.csv")
    with np.load(HERE / "letters/images.npz") as file:
        drawn = dict(file)
    pictures = zip(drawn["mask"], drawn["ink_hue"], drawn["paper_hue"], strict=True)
    truth = drawn["truth"]
    attributes = {
        "character": classes.character.to_numpy()[truth],
        "typeface": drawn["typeface"],
        "colour": _colour_names(drawn["paper_hue"]),
        "ink": _colour_names(drawn["ink_hue"]),
    }
    return Dataset(
        "demo",
        images=[_paint(*picture) for picture in pictures],
        paths=[f"letters/{i:04d}" for i in range(len(truth))],
        classes=list(classes["class"]),
        truth=truth,
        labelled=split(truth, np.flatnonzero(classes.known)),
        preset="demo",
        attributes=pd.DataFrame(attributes),
    )


def load_fashion() -> Dataset:
    with np.load(HERE / "fashion/images.npz") as file:
        images = list(file["images"])
        truth = file["truth"].astype(int)
    paths = [f"demo/{i:04d}" for i in range(len(truth))]  # what stored runs call these images
    labelled = split(truth, FASHION_KNOWN)
    return Dataset("fashion", images, paths, FASHION_CLASSES.split(","), truth, labelled, preset="fashion")


EMBEDDED = {"demo": load_letters, "fashion": load_fashion}


def _paint(mask: np.ndarray, ink_hue: int, paper_hue: int) -> np.ndarray:
    """[H, W, 3] uint8, from how much ink covers each pixel."""
    ink, paper = hls_to_rgb(ink_hue / 360, 0.25, 0.6), hls_to_rgb(paper_hue / 360, 0.85, 0.6)
    shades = (255 * np.linspace(paper, ink, 256)).round().astype(np.uint8)
    return shades[mask]


def _colour_names(hues: np.ndarray) -> np.ndarray:
    return COLOURS[(hues + 30) % 360 // 60]
