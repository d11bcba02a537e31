"""The benchmarks, read from their official layouts and split as published."""

import hashlib
import os
import pickle
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pooch
from scipy.io import loadmat
from scipy.io.matlab import MatReadError

from mgce.cache import cache_dir
from mgce.data.dataset import Dataset, split

Listing = tuple[list[str], np.ndarray, list[str]]  # relative paths, class numbers, class names

SPLITS_URL = (
    "https://raw.githubusercontent.com/sgvaze/generalized-category-discovery/"
    "831a645c3d09a68ec4633a45741025765bacf7e0/data/ssb_splits/"
)
SPLITS_SHA256 = {
    "cub_osr_splits.pkl": "48bdcaa05603d932037738d3df776ab500945e9b7aeff85f4668305bf71bd1e7",
    "scars_osr_splits.pkl": "28d471f0fb9e2c773e1255b8b447e542974f6617952203056a0635c638513d39",
}
DEMO_CLASSES = "T-shirt,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot"
DEMO_KNOWN = (0, 1, 2, 5, 7)  # so that the tops and the shoes each hold known classes and new ones


def read_cub(root: Path) -> Listing:
    def column(name: str) -> pd.Series:
        lines = (root / name).read_text(encoding="utf-8-sig").splitlines()
        return pd.Series(dict(line.strip().split(maxsplit=1) for line in lines if line.strip()))

    files, names = column("images.txt"), column("classes.txt")
    train = files.index[column("train_test_split.txt")[files.index] == "1"]
    numbers = pd.Series(range(len(names)), names.index)
    truth = numbers[column("image_class_labels.txt")[train]].to_numpy()
    return [f"images/{file}" for file in files[train]], truth, list(names)


def read_cars(root: Path) -> Listing:
    rows = loadmat(root / "devkit/cars_train_annos.mat", squeeze_me=True)["annotations"]
    names = loadmat(root / "devkit/cars_meta.mat", squeeze_me=True)["class_names"]
    return [f"cars_train/{file}" for file in rows["fname"]], rows["class"].astype(int) - 1, list(names)


@dataclass(frozen=True)
class Benchmark:
    folder: str
    contents: tuple[str, ...]
    read: Callable[[Path], Listing]
    split_file: str
    published: tuple[int, int]  # labelled and unlabelled images (Table 2)
    source: str


BENCHMARKS = {
    "cub": Benchmark(
        "CUB_200_2011",
        ("images.txt", "image_class_labels.txt", "train_test_split.txt", "classes.txt", "images/"),
        read_cub,
        "cub_osr_splits.pkl",
        (1498, 4496),
        "Unpack https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz there",
    ),
    "cars": Benchmark(
        "stanford_cars",
        ("devkit/cars_train_annos.mat", "devkit/cars_meta.mat", "cars_train/"),
        read_cars,
        "scars_osr_splits.pkl",
        (2000, 6144),
        "Stanford's own download is gone; people get cars_train and the devkit from copies on Kaggle",
    ),
}
DATASETS = ("demo", *BENCHMARKS)


def load_dataset(name: str, data: str | os.PathLike | None = None) -> Dataset:
    """A benchmark's training images with the published split. `data` is the folder that holds its files."""
    if name == "demo":
        return _load_demo()
    if name not in BENCHMARKS:
        raise ValueError(f"there is no data set {name!r}: choose from {', '.join(DATASETS)}")
    if not data:
        raise ValueError(f"{name} needs --data: the folder that holds {BENCHMARKS[name].folder}/")
    benchmark, data = BENCHMARKS[name], Path(data).expanduser()
    root = _find_root(benchmark, data)
    try:
        paths, truth, classes = benchmark.read(root)
    except (KeyError, ValueError, IndexError, OSError, MatReadError) as error:
        raise ValueError(f"the metadata in {root} is damaged or not {name}'s ({error!s:.200})") from error
    labelled = split(truth, _known_classes(benchmark.split_file, [data, root.parent]))
    if (counts := (int(labelled.sum()), int((~labelled).sum()))) != benchmark.published:
        warnings.warn(
            "{} has {:,} labelled and {:,} unlabelled images here; the published split has {:,} and {:,}".format(
                name, *counts, *benchmark.published
            ),
            stacklevel=2,
        )
    return Dataset(name, [root / path for path in paths], paths, classes, truth, labelled)


def _load_demo() -> Dataset:
    with np.load(Path(__file__).parent / "fashion/images.npz") as file:
        images, truth = list(file["images"]), file["truth"].astype(int)
    paths = [f"demo/{i:04d}" for i in range(len(truth))]
    return Dataset("demo", images, paths, DEMO_CLASSES.split(","), truth, split(truth, DEMO_KNOWN))


def _find_root(benchmark: Benchmark, data: Path) -> Path:
    """The data set's folder: where it belongs, one folder deeper, or `data` itself."""
    usual = data / benchmark.folder
    for root in (usual, *sorted(usual.glob("*")), *sorted(data.glob(f"*/{benchmark.folder}")), data):
        if all((root / entry).exists() for entry in benchmark.contents):
            return root
    raise FileNotFoundError(f"expected {usual}/ with {', '.join(benchmark.contents)}. {benchmark.source}.")


def _known_classes(name: str, folders: list[Path]) -> list[int]:
    """From the Semantic Shift Benchmark's split file. A pickle can run code, so its hash is checked first."""
    file = next((f for folder in folders if (f := folder / "ssb_splits" / name).exists()), None)
    if file is None:
        try:
            file = Path(pooch.retrieve(SPLITS_URL + name, SPLITS_SHA256[name], name, cache_dir() / "splits"))
        except (OSError, ValueError) as error:
            raise OSError(f"cannot download {SPLITS_URL + name}: save it in {folders[0] / 'ssb_splits'}/") from error
    content = file.read_bytes()
    if hashlib.sha256(content).hexdigest() != SPLITS_SHA256[name]:
        raise ValueError(f"{file} is not the published split file: replace it with {SPLITS_URL + name}")
    return pickle.loads(content)["known_classes"]
