"""An analysis on disk. It opens a run with its images and hierarchy, and writes a folder of tables and plots."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import pandas as pd

from mgce.data.benchmarks import BENCHMARKS, load_dataset
from mgce.data.dataset import Dataset
from mgce.data.hierarchy import hierarchy_of, read_hierarchy
from mgce.data.images import ImageLike
from mgce.data.readers import EMBEDDED
from mgce.data.tables import Table, write_table
from mgce.machine.progress import say
from mgce.runs.folder import Run
from mgce.runs.places import Photographs, Place, shown
from mgce.runs.rounds import history, number_of
from mgce.viz.style import Plot

if TYPE_CHECKING:
    from mgce.model import MGCE

RunLike: TypeAlias = "MGCE | Place"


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
    preset = run.manifest.get("preset")
    table = hierarchy_of(preset, classes) if hierarchy is None else read_hierarchy(hierarchy, classes)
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


def benchmark_of(run: Run, data: Place | None) -> Dataset | None:
    """The benchmark that the run was made on, if it is at hand."""
    name = run.manifest.get("preset")
    if name in EMBEDDED:
        return load_dataset(name)
    if name in BENCHMARKS and data and not (Path(data).expanduser() / run.assignments.path[0]).is_file():
        return load_dataset(name, data, download=False)
    return None


def clear_folder(
    out: Place, marker: str, tables: Iterable[str], plots: Iterable[str], inputs: Iterable[object]
) -> Path:
    """Remove these tables and plots, if the file `marker` shows that they are ours and none is among the `inputs`."""
    folder = Path(out).expanduser()
    if folder.is_file():
        raise FileExistsError(f"{folder} is a file: --out must be a folder")
    names = [f"{name}.csv" for name in tables] + [f"{name}.{suffix}" for name in plots for suffix in ("png", "pdf")]
    taken = [folder / name for name in names if (folder / name).exists()]
    given = [Path(file).expanduser() for file in inputs if isinstance(file, Place)]
    for file in taken:
        if not (folder / marker).exists() or any(map(file.samefile, given)):
            raise FileExistsError(f"{file} would be overwritten: choose another --out")
    for file in taken:
        file.unlink()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def write_all(folder: Path, tables: Mapping[str, pd.DataFrame | None], plots: Mapping[str, Plot | None]) -> None:
    for name, table in tables.items():
        if table is not None:
            write_table(table.round(4), folder / f"{name}.csv")
    for name, plot in plots.items():
        if plot is not None:
            plot.save(folder / name)
