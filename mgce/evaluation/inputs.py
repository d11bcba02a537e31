"""What an analysis starts from: a run, with its images and its hierarchy."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
import pandas as pd

from mgce.data.benchmarks import BENCHMARKS, load_dataset
from mgce.data.dataset import Dataset
from mgce.data.hierarchy import hierarchy_of, read_hierarchy
from mgce.data.images import ImageLike
from mgce.data.readers import EMBEDDED
from mgce.data.tables import Table
from mgce.machine.progress import say
from mgce.runs.folder import Run
from mgce.runs.places import Photographs, Place, shown
from mgce.runs.rounds import history, number_of


class Model(Protocol):
    """A fitted MGCE. `MGCE.evaluate` imports this folder, so this folder never imports MGCE."""

    _images: list[ImageLike]

    @property
    def run_(self) -> Run: ...

    def attention(self, images: Iterable[ImageLike], frozen: bool = False) -> np.ndarray: ...


RunLike = Model | Place


def open_run(run: RunLike) -> tuple[Run, Sequence[ImageLike]]:
    """The finished run, and its images if a model holds them. Of a collection, it is the very round that is given."""
    images: Sequence[ImageLike] = ()
    if not isinstance(run, Place):
        finished, images = run.run_, run._images
    elif (folder := Path(run).expanduser()).exists():
        finished = Run.read(folder)
    else:
        raise FileNotFoundError(f"there is nothing at {folder}")
    if finished.folder and len(rounds := history(finished.folder)) > 1:
        latest = max(rounds)
        this = f"{shown(finished.folder)} is scored: round {number_of(finished)}, as the model left it"
        say(f"{this}. The latest is round {latest}, in {shown(rounds[latest])}.", True)
    return finished, images


def find_levels(run: Run, labels: pd.Series, hierarchy: Table | None) -> pd.DataFrame:
    """A row per label: the class, and its group at each coarser level of `hierarchy` or of the benchmark's own."""
    classes = sorted(set(labels))
    table = hierarchy_of(benchmark_name(run), classes) if hierarchy is None else read_hierarchy(hierarchy, classes)
    levels = labels.to_frame("class")
    return levels if table is None else levels.merge(table, how="left", on="class")


def pictures_of_run(run: Run, images: Sequence[ImageLike], data: Place | None) -> dict[str, ImageLike]:
    """By path, the run's images that are at hand."""
    if run.manifest["input"] != "images":
        return {}
    if images and not data:
        return dict(zip(run.assignments.path, images, strict=True))
    if dataset := benchmark_of(run, data):
        return dict(zip(dataset.paths, dataset.images, strict=True))
    photographs = Photographs(run, data and _folder(data))
    if not photographs.found:
        return {}
    photographs.say_if_moved(verbose=not data)
    return {path: file for path, file in zip(run.assignments.path, photographs.files, strict=True) if file.is_file()}


def find_pictures(paths: Iterable[str], dataset: Dataset | None, data: Place | None) -> dict[str, ImageLike]:
    """By path, the images that `dataset` has, and those that lie in the folder `data`."""
    folder = _folder(data or ".")
    files: dict[str, ImageLike] = {path: folder / path for path in paths if (folder / path).is_file()}
    if dataset:
        files.update(zip(dataset.paths, dataset.images, strict=True))
    return files


def _folder(data: Place) -> Path:
    if not (folder := Path(data).expanduser()).is_dir():
        raise NotADirectoryError(f"there is no folder at {data}")
    return folder


def benchmark_name(run: Run) -> str | None:
    """`fit` records only a preset. `fit_dataset` records the name, which for a folder of classes is the folder's."""
    preset = run.manifest.get("preset")
    name = run.manifest.get("benchmark", preset)
    is_folder = name != preset and name == Path(run.manifest.get("source", "")).name
    return None if is_folder else name


def benchmark_of(run: Run, data: Place | None) -> Dataset | None:
    """The benchmark that the run was made on, if it is at hand."""
    name = benchmark_name(run)
    if name in EMBEDDED:
        return load_dataset(name)
    if name in BENCHMARKS and data and not (Path(data).expanduser() / run.assignments.path[0]).is_file():
        return load_dataset(name, data, download=False)
    return None
