"""The benchmarks' readers: of the official layouts, in each set's own order, and of the two sets in the package."""

import warnings
from collections.abc import Sequence
from colorsys import hls_to_rgb
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.io import loadmat

from mgce.data.dataset import Dataset, split
from mgce.data.images import is_image_file

HERE = Path(__file__).parent
COLOURS = np.array(["red", "yellow", "green", "cyan", "blue", "magenta"])  # of the hues 0, 60, ..., 300 degrees
FASHION_CLASSES = "T-shirt,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot"
FASHION_KNOWN = (0, 1, 2, 5, 7)  # so that the tops and the shoes each hold known classes and new ones


def listing(root: Path, paths: list[str], truth: np.ndarray, classes: list[str]) -> Dataset:
    """These files under `root`, with no image labelled yet."""
    return Dataset(root.name, [root / p for p in paths], paths, classes, truth, np.zeros(len(paths), bool), root=root)


def read_birds(root: Path, test: bool = False) -> Dataset:
    """CUB and NABirds. The classes are those that have images, by their ids: NABirds lists its taxonomy too."""
    files, labels = _column(root / "images.txt"), _column(root / "image_class_labels.txt")
    part = files.index[_column(root / "train_test_split.txt")[files.index] == ("0" if test else "1")]
    ids = np.unique(labels.astype(int))
    names = _column(root / "classes.txt")[ids.astype(str)]
    truth = ids.searchsorted(labels[part].astype(int))
    return listing(root, [f"images/{file}" for file in files[part]], truth, list(names))


def read_cars(root: Path, test: bool = False) -> Dataset:
    """Kaggle's copy unpacks as car_devkit/devkit/ and cars_train/cars_train/. The test images' classes come apart."""
    devkit = next((file.parent for file in sorted(root.glob("*devkit/**/cars_meta.mat"))), root / "devkit")
    part, table = ("cars_test", "cars_test_annos_withlabels.mat") if test else ("cars_train", "cars_train_annos.mat")
    images = f"{part}/{part}" if (root / part / part).is_dir() else part
    rows = loadmat(root / table if (root / table).exists() else devkit / table, squeeze_me=True)["annotations"]
    names = loadmat(devkit / "cars_meta.mat", squeeze_me=True)["class_names"]
    return listing(root, [f"{images}/{file}" for file in rows["fname"]], rows["class"].astype(int) - 1, list(names))


def read_aircraft(root: Path, test: bool = False) -> Dataset:
    variants = _column(root / f"data/images_variant_{'test' if test else 'trainval'}.txt")
    names, truth = np.unique(variants.to_numpy(str), return_inverse=True)
    return listing(root, [f"data/images/{image}.jpg" for image in variants.index], truth, names.tolist())


def read_folders(root: Path, classes: Sequence[str] | None = None) -> Dataset:
    """Herbarium19 and iNaturalist: a folder per class, sorted as text."""
    classes = classes or _folders(root)
    files = [sorted(file.name for file in (root / name).iterdir() if is_image_file(file)) for name in classes]
    paths = [f"{name}/{file}" for name, inside in zip(classes, files, strict=True) for file in inside]
    return listing(root, paths, np.repeat(np.arange(len(classes)), list(map(len, files))), list(classes))


def read_imagenet100(root: Path) -> Dataset:
    wnids = _folders(root)
    if len(wnids) == 100:
        warnings.warn(f"{root} has 100 classes, which are taken to be the published ones", stacklevel=1)
        return read_folders(root)
    if len(wnids) != 1000:
        raise ValueError(f"ImageNet-100 is drawn from 1,000 class folders, and there are {len(wnids):,}")
    return read_folders(root, [wnids[i] for i in sorted(np.random.RandomState(0).choice(1000, 100, replace=False))])


def read_cifar100(root: Path, test: bool = False) -> Dataset:
    """Through torchvision, which unpickles the files only if their checksums are right. Or a copy in class folders."""
    part = "test" if test else "train"
    if (root / "train").is_dir():
        found = read_folders(root / part)
        split = {"other_images_labelled": True}  # than in the published split, which follows the files' order
        return replace(found, paths=[f"{part}/{path}" for path in found.paths], split_options=split)
    from torchvision.datasets import CIFAR100

    at_root = type("CIFAR100", (CIFAR100,), {"base_folder": root.name})
    cifar = at_root(root.parent, train=not test)
    paths = [f"{part}/{i:05d}" for i in range(len(cifar))]
    return replace(listing(root, paths, np.array(cifar.targets), cifar.classes), images=list(cifar.data))


def _column(file: Path) -> pd.Series:
    """Lines of `ID VALUE`."""
    lines = file.read_text(encoding="utf-8-sig").splitlines()
    return pd.Series(dict(line.strip().split(maxsplit=1) for line in lines if line.strip()))


def _folders(root: Path) -> list[str]:
    return sorted(entry.name for entry in root.iterdir() if entry.is_dir() and not entry.name.startswith((".", "__")))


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
