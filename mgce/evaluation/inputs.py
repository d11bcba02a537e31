"""What an analysis opens: a run, the hierarchy of its classes, and its images."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import pandas as pd

from mgce.data.benchmarks import BENCHMARKS, load_dataset
from mgce.data.dataset import Dataset
from mgce.data.embedded import EMBEDDED
from mgce.data.hierarchy import hierarchy_of, read_hierarchy
from mgce.data.images import ImageLike
from mgce.data.tables import Table
from mgce.runs.folder import Run

if TYPE_CHECKING:
    from mgce.model import MGCE

Folder: TypeAlias = str | os.PathLike
RunLike: TypeAlias = "MGCE | Folder"


def open_run(run: RunLike) -> tuple[Run, Sequence[ImageLike]]:
    """The finished run, and its images if a model holds them."""
    if not isinstance(run, str | os.PathLike):
        return run.run_, run._images
    if not (folder := Path(run).expanduser()).exists():
        raise FileNotFoundError(f"there is nothing at {folder}")
    return Run.read(folder), ()


def find_levels(run: Run, labels: pd.Series, hierarchy: Table | None) -> pd.DataFrame:
    """A row per label: the class, and its group at each coarser level of `hierarchy` or of the benchmark's own."""
    classes = sorted(set(labels))
    if hierarchy is not None:
        table: pd.DataFrame | None = read_hierarchy(hierarchy, classes)
    else:
        table = hierarchy_of(run.manifest.get("preset"), classes)
    levels = labels.to_frame("class")
    return levels if table is None else levels.merge(table, how="left", on="class")


def pictures_of_run(run: Run, images: Sequence[ImageLike], data: Folder | None) -> dict[str, ImageLike]:
    """By path, the run's images that are at hand."""
    if run.manifest["input"] != "images":
        return {}
    if images and not data:
        return dict(zip(run.assignments.path, images, strict=True))
    return find_pictures(run.assignments.path, benchmark_of(run, data), data, run.manifest.get("source"))


def find_pictures(
    paths: Iterable[str], dataset: Dataset | None, data: Folder | None, source: str | None = None
) -> dict[str, ImageLike]:
    """By path, the images that `dataset` has, and those that lie in the folder `data`, or else in `source`."""
    folder = Path(data or source or ".").expanduser()
    if data and not folder.is_dir():
        raise NotADirectoryError(f"there is no folder at {data}")
    files: dict[str, ImageLike] = {path: folder / path for path in paths if (folder / path).is_file()}
    if dataset:
        files.update(zip(dataset.paths, dataset.images, strict=True))
    return files


def benchmark_of(run: Run, data: Folder | None) -> Dataset | None:
    """The benchmark that the run was made on, if it is at hand."""
    name = run.manifest.get("preset")
    if name in EMBEDDED:
        return load_dataset(name)
    if name in BENCHMARKS and data and not (Path(data).expanduser() / run.assignments.path[0]).is_file():
        return load_dataset(name, data, download=False)
    return None
