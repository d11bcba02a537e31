"""The benchmarks: where each lies, and how it is split."""

import os
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from scipy.io.matlab import MatReadError

from mgce.data import readers
from mgce.data.dataset import Dataset, split
from mgce.data.downloads import Archive, fetch, known_classes
from mgce.data.embedded import EMBEDDED
from mgce.data.folder import list_images, subfolder_labels
from mgce.data.images import ImageLike
from mgce.data.own_split import HALF, check_split, drawn_classes, named_classes, resplit


@dataclass(frozen=True)
class Benchmark:
    folder: str
    contents: tuple[str, ...]  # glob patterns
    read: Callable[[Path], readers.Listing]
    known: str | int  # a split file, or this many classes from the first
    published: tuple[int, int]  # labelled and unlabelled images
    source: Archive | str  # what to download, or where people get it


def _inaturalist(folder: str, known: int, published: tuple[int, int]) -> Benchmark:
    source = "It is in iNaturalist 2017's train_val_images: see https://github.com/visipedia/inat_comp"
    return Benchmark(folder, ("*/*.jpg",), readers.read_folders, known, published, source)


BIRD_FILES = ("images.txt", "image_class_labels.txt", "train_test_split.txt", "classes.txt")
BENCHMARKS = {
    "cub": Benchmark(
        "CUB_200_2011", (*BIRD_FILES, "images/"), readers.read_birds, "cub_osr_splits.pkl", (1498, 4496),
        Archive(
            "https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz?download=1",
            "md5:97eceeb196236b17998738112f37df78",
        ),
    ),
    "cars": Benchmark(
        "stanford_cars", ("devkit/cars_train_annos.mat", "devkit/cars_meta.mat", "cars_train/"), readers.read_cars,
        "scars_osr_splits.pkl", (2000, 6144),
        "Stanford's own download is gone; people get cars_train and the devkit from copies on Kaggle",
    ),
    "aircraft": Benchmark(
        "fgvc-aircraft-2013b", ("data/images_variant_trainval.txt", "data/images/"), readers.read_aircraft,
        "aircraft_osr_splits.pkl", (1666, 5001), "Get it from https://www.robots.ox.ac.uk/~vgg/data/fgvc-aircraft/",
    ),
    "nabirds": Benchmark(
        "nabirds", BIRD_FILES, readers.read_birds, 278, (5627, 18302),
        "Ask for it at https://dl.allaboutbirds.org/nabirds",
    ),
    "herbarium19": Benchmark(
        "small-train", ("*/*.jpg",), readers.read_folders, "herbarium_19_class_splits.pkl", (8869, 25356),
        "It is the small training set of https://www.kaggle.com/c/herbarium-2019-fgvc6",
    ),
    "fungi": _inaturalist("Fungi", 61, (1786, 5820)),
    "animalia": _inaturalist("Animalia", 39, (1492, 5098)),
    "mollusca": _inaturalist("Mollusca", 47, (2417, 6960)),
    "actinopterygii": _inaturalist("Actinopterygii", 27, (576, 2043)),
    "reptilia": _inaturalist("Reptilia", 145, (9143, 31738)),
    "cifar100": Benchmark(
        "cifar-100-python", ("train", "test", "meta"), readers.read_cifar100, 80, (20000, 30000),
        Archive("https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz", "md5:eb9058c3a382ffc7106e4002c42a8d85"),
    ),
    "imagenet100": Benchmark(
        "train", ("n[0-9]*/*.JPEG",), readers.read_imagenet100, 50, (31860, 95255),
        "It is cut from ILSVRC 2012's training set: ask for that at https://image-net.org",
    ),
}  # fmt: skip
DATASETS = (*EMBEDDED, *BENCHMARKS)


def load_dataset(
    name: str | os.PathLike,
    data: str | os.PathLike | None = None,
    *,
    download: bool = True,
    known: Iterable[Any] | None = None,
    known_share: float | None = None,
    label_share: float | None = None,
    test_share: float | None = None,
    split_seed: int | None = None,
) -> Dataset:
    """A benchmark: a published one by its name, or any folder that has a subfolder per class.

    Args:
        name: one of DATASETS, or a folder.
        data: the folder that holds a published benchmark's files.
        known: the names of the known classes. By default they are the published ones, or half of a folder's.
        known_share: in place of `known`, draw this share of the classes.
        label_share: the share of the known classes' images that is labelled. By default it is half.
        test_share: the share of every class that is held out, as `.test`. By default none is.
        split_seed: seeds all three draws. The default, 0, gives the published split.
    """
    test_share, seed = test_share or 0, split_seed or 0
    check_split(known, known_share, label_share, test_share, seed)
    check_name(name)
    images = _load_published(str(name), data, download) if name in DATASETS else _load_folder(Path(name))
    if known is not None:
        classes = named_classes(images, known)
    elif known_share or not images.preset:
        classes = drawn_classes(images, known_share or HALF, seed)
    elif label_share or test_share or seed:
        classes = np.unique(images.truth[images.labelled]).tolist()
    else:
        return images
    return resplit(images, classes, label_share or HALF, test_share, seed)


def _load_folder(folder: Path) -> Dataset:
    """With no image labelled yet."""
    root = Path(os.path.abspath(folder.expanduser()))  # noqa: PTH100  (a link keeps its own name)
    found = list_images(root)
    labels = {path: label for path, label in zip(found, subfolder_labels(found), strict=True) if label is not None}
    classes, truth = np.unique(list(labels.values()), return_inverse=True)
    if len(classes) < 2:
        raise ValueError(
            f"a benchmark needs a subfolder for each of two classes or more, and {root} has {len(classes)}: "
            "`mgce discover` sorts images whose classes nobody knows"
        )
    if loose := [path for path in found if path not in labels]:
        warnings.warn(
            f"{len(loose):,} images are in no class's folder and are left out, first {loose[0]}", stacklevel=3
        )
    images: list[ImageLike] = [root / path for path in labels]
    return Dataset(root.name, images, list(labels), classes.tolist(), truth, np.zeros(len(truth), bool), root=root)


def _load_published(name: str, data: str | os.PathLike | None, download: bool) -> Dataset:
    """Its training images, with the published split."""
    if name in EMBEDDED:
        return EMBEDDED[name]()
    if not data:
        raise ValueError(f"{name} needs --data: the folder that holds {BENCHMARKS[name].folder}/")
    benchmark, data = BENCHMARKS[name], Path(data).expanduser()
    root = _find_root(benchmark, data) or _get(benchmark, data, download)
    try:
        paths, truth, classes, images = benchmark.read(root)
    except (KeyError, ValueError, IndexError, OSError, RuntimeError, MatReadError) as error:
        raise ValueError(f"the metadata in {root} is damaged or not {name}'s ({error!s:.200})") from error
    known = benchmark.known
    labelled = split(truth, range(known) if isinstance(known, int) else known_classes(known, [data, root.parent]))
    if (counts := (int(labelled.sum()), int((~labelled).sum()))) != benchmark.published:
        warnings.warn(
            "{} has {:,} labelled and {:,} unlabelled images here; the published split has {:,} and {:,}".format(
                name, *counts, *benchmark.published
            ),
            stacklevel=3,
        )
    images = images or [root / path for path in paths]
    return Dataset(name, images, paths, classes, truth, labelled, preset=name, root=root.absolute())


def check_name(name: str | os.PathLike) -> None:
    if name not in DATASETS and not (name and Path(name).expanduser().is_dir()):
        raise ValueError(f"there is no data set {str(name)!r}: choose from {', '.join(DATASETS)}, or name a folder")


def _find_root(benchmark: Benchmark, data: Path) -> Path | None:
    """The data set's folder: where it belongs, a little deeper, or `data` itself."""
    usual = data / benchmark.folder
    patterns = (f"{benchmark.folder}/*", f"*/{benchmark.folder}", f"*/train_val_images/{benchmark.folder}")
    deeper = (root for pattern in patterns for root in sorted(data.glob(pattern)))
    # Any folder of folders would pass for a set that has no metadata, so there the name must be right too.
    itself = [data] if data.name == benchmark.folder or "*" not in benchmark.contents[0] else []
    roots = chain([usual], deeper, itself)
    return next((root for root in roots if all(any(root.glob(entry)) for entry in benchmark.contents)), None)


def _get(benchmark: Benchmark, data: Path, download: bool) -> Path:
    """Download a data set that is absent, or say what was expected and where to get it."""
    usual, source = data / benchmark.folder, benchmark.source
    expected = f"expected {usual}/ with {', '.join(benchmark.contents)}."
    if isinstance(source, str):
        raise FileNotFoundError(f"{expected} {source}.")
    if usual.exists() or not download:
        how = "Move that folder away" if usual.exists() else "Run without --dry-run"
        raise FileNotFoundError(f"{expected} {how} to have it downloaded from {source.url}")
    try:
        fetch(source, usual)
    except (OSError, ValueError) as error:
        cause = "its checksum is wrong" if isinstance(error, ValueError) else type(error).__name__
        raise OSError(f"{expected} Downloading it failed ({cause}): unpack {source.url} there") from error
    return usual
