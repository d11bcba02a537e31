"""The benchmarks: where each lies, and how it is split."""

import os
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.io.matlab import MatReadError

from mgce.data import readers
from mgce.data.dataset import Dataset
from mgce.data.dataset import split as published_split
from mgce.data.downloads import Archive, fetch, known_classes
from mgce.data.folder import folder_label, list_images, subfolder_labels
from mgce.data.names import meant
from mgce.data.readers import EMBEDDED
from mgce.data.split_file import apply_split
from mgce.data.splits import check_split, resplit


@dataclass(frozen=True)
class Benchmark:
    folder: str
    contents: tuple[str, ...]  # glob patterns
    read: Callable[..., Dataset]
    known: str | int  # a split file, or this many classes from the first
    published: tuple[int, int]  # labelled and unlabelled images
    source: Archive | str  # what to download, or where people get it
    layout: str = ""  # `contents` for a message, where the patterns would puzzle a reader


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
        "stanford_cars", ("*devkit/", "cars_train/"), readers.read_cars,
        "scars_osr_splits.pkl", (2000, 6144),
        "Stanford's own download is gone; people get cars_train and the devkit from copies on Kaggle",
        layout="devkit/cars_train_annos.mat, devkit/cars_meta.mat, cars_train/",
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
WITH_TEST_CLASSES = ("cub", "cars", "aircraft", "nabirds", "cifar100")
CIFAR_IN_FOLDERS = replace(BENCHMARKS["cifar100"], folder="cifar100", contents=("train/aquarium_fish/",))


def load_dataset(
    name: str | os.PathLike,
    data: str | os.PathLike | None = None,
    *,
    download: bool = True,
    known: Iterable[Any] | None = None,
    known_share: float | None = None,
    label_share: float | None = None,
    test_share: float | None = None,
    official_test: bool | None = None,
    imbalance: float | None = None,
    split_seed: int | None = None,
    split: str | os.PathLike | None = None,
    per_class: int | None = None,
    class_share: float | None = None,
) -> Dataset:
    """A benchmark: a published one by its name, or any folder that has a subfolder per class.

    Args:
        name: one of DATASETS, or a folder.
        data: the folder that holds a published benchmark's files.
        known: the names of the known classes. By default they are the published ones, or half of a folder's.
        known_share: in place of `known`, draw this share of the classes.
        label_share: the share of the known classes' images that is labelled. By default it is half.
        test_share: the share of every class that is held out, as `.test`. By default none is.
        official_test: in place of `test_share`, hold out the benchmark's own test images.
        imbalance: thin the classes to a long tail, in which the largest is this many times the smallest.
        split_seed: seeds these draws. The default, 0, gives the published split.
        split: in place of all these, a table of the split, as `mgce split` writes it.
        per_class, class_share: make it smaller, as `Dataset.cut` does, but before `imbalance` thins it.
    """
    given = {
        "known": [str(one) for one in known] if isinstance(known, Iterable) and not isinstance(known, str) else known,
        "known_share": known_share,
        "label_share": label_share,
        "test_share": test_share,
        "official_test": official_test or None,
        "imbalance": imbalance,
        "split_seed": split_seed,
        "split": None if split is None else str(split),
    }
    options = {option: value for option, value in given.items() if value is not None}
    check_split(options)
    name, data = as_typed(name), as_typed(data) if data else None
    check_name(name)
    if official_test and name not in WITH_TEST_CLASSES:
        raise ValueError(f"only {', '.join(WITH_TEST_CLASSES)} have test images of their own: give test_share")
    images = _load_published(str(name), data, download) if name in DATASETS else _load_folder(Path(name))
    if split is not None:
        images = apply_split(images, str(split))
    if official_test:
        images = _with_test_images(images)
    cut: dict[str, Any] = {"per_class": per_class, "class_share": class_share}
    images = resplit(_sorted_images(images), options, **cut) if split is None else images.cut(**cut)
    return replace(images, split_options=images.split_options | options)


def _with_test_images(data: Dataset) -> Dataset:
    """Those of the classes that `data` has."""
    if data.test:
        raise ValueError("the split file and official_test both hold images out: give one of them")
    assert data.root is not None
    try:
        test = BENCHMARKS[data.name].read(data.root, test=True)
    except (KeyError, ValueError, OSError, MatReadError) as error:
        raise ValueError(f"official_test: {data.root} lacks the test images' classes ({error!s:.200})") from error
    truth = pd.Index(data.classes).get_indexer(test.true_names)
    test = replace(data, images=test.images, paths=test.paths, truth=truth, labelled=test.labelled)
    test = test.subset(np.flatnonzero(np.isin(truth, data.truth)))
    missing = [image for image in test.images if isinstance(image, Path) and not image.is_file()]
    if missing or not len(test):
        what = f"{len(missing):,} of its {len(test):,} test images, first {missing[0]}" if missing else "test images"
        raise FileNotFoundError(f"official_test: this copy of {data.name} lacks {what}")
    return replace(data, test=test)


def as_typed(name: Any) -> str | os.PathLike:
    """papermill makes a number of a folder's name, such as 2024 or 007."""
    if isinstance(name, str | os.PathLike):
        return name
    found = meant(name, [entry.name for entry in Path().iterdir()])
    return found[0] if len(found) == 1 else str(name)


def _load_folder(folder: Path) -> Dataset:
    """With no image labelled yet. An image in no class's folder has the class -1."""
    root = Path(os.path.abspath(folder.expanduser()))  # noqa: PTH100  (a link keeps its own name)
    paths = list_images(root)
    labels = [folder_label(path) for path in paths]
    classes = sorted({label for label in labels if label})
    number: dict[str | None, int] = {name: i for i, name in enumerate(classes)}
    return readers.listing(root, paths, np.array([number.get(label, -1) for label in labels]), classes)


def _sorted_images(data: Dataset) -> Dataset:
    """Of a folder, the images whose subfolder gives their class."""
    if data.preset:
        return data
    subfolder_labels(data.paths)  # for its checks
    if len(data.classes) < 2:
        raise ValueError(
            f"a benchmark needs a subfolder for each of two classes or more, and {data.root} has {len(data.classes)}: "
            "`mgce discover` sorts images whose classes nobody knows"
        )
    if len(loose := np.flatnonzero(data.truth < 0)):
        first = data.paths[loose[0]]
        warnings.warn(f"{len(loose):,} images are in no class's folder and are left out, first {first}", stacklevel=3)
    return data.subset(np.flatnonzero(data.truth >= 0))


def _load_published(name: str, data: str | os.PathLike | None, download: bool) -> Dataset:
    """Its training images, with the published split."""
    if name in EMBEDDED:
        return EMBEDDED[name]()
    if not data:
        raise ValueError(f"{name} needs --data: the folder that holds {BENCHMARKS[name].folder}/")
    benchmark, data = BENCHMARKS[name], Path(data).expanduser()
    root = _find_root(benchmark, data) or (name == "cifar100" and _find_root(CIFAR_IN_FOLDERS, data))
    root = root or _get(benchmark, data, download)
    try:
        found = benchmark.read(root)
    except (KeyError, ValueError, IndexError, OSError, RuntimeError, MatReadError) as error:
        raise ValueError(f"the metadata in {root} is damaged or not {name}'s ({error!s:.200})") from error
    known = benchmark.known
    old = range(known) if isinstance(known, int) else known_classes(known, [data, root.parent])
    labelled = published_split(found.truth, old)
    if (counts := (int(labelled.sum()), int((~labelled).sum()))) != benchmark.published:
        message = "{} has {:,} labelled and {:,} unlabelled images here; the published split has {:,} and {:,}"
        warnings.warn(message.format(name, *counts, *benchmark.published), stacklevel=3)
    return replace(found, name=name, labelled=labelled, preset=name, root=root.absolute())


def check_name(name: str | os.PathLike) -> None:
    if name not in DATASETS and not (name and Path(name).expanduser().is_dir()):
        raise ValueError(f"there is no data set {str(name)!r}: choose from {', '.join(DATASETS)}, or name a folder")


def _find_root(benchmark: Benchmark, data: Path) -> Path | None:
    """The data set's folder: where it belongs, a little deeper, or `data` itself."""
    usual = data / benchmark.folder
    patterns = (f"{benchmark.folder}/*", f"*/{benchmark.folder}", f"*/train_val_images/{benchmark.folder}")
    deeper = (root for pattern in patterns for root in sorted(data.glob(pattern)))
    # Any folder of folders would pass for a set that has no metadata, so there the name must be right too.
    itself = [data] if data.name == benchmark.folder or len(benchmark.contents) > 1 else []
    roots = chain([usual], deeper, itself)
    return next((root for root in roots if all(any(root.glob(entry)) for entry in benchmark.contents)), None)


def _get(benchmark: Benchmark, data: Path, download: bool) -> Path:
    """Download a data set that is absent, or say what was expected and where to get it."""
    usual, source = data / benchmark.folder, benchmark.source
    expected = f"expected {usual}/ with {benchmark.layout or ', '.join(benchmark.contents)}."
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
