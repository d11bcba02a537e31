"""Error analysis, the inputs: the true classes of a run's images, and the images themselves."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from mgce.data.benchmarks import BENCHMARKS, load_dataset
from mgce.data.collection import as_name, one_each
from mgce.data.dataset import Dataset
from mgce.data.images import ImageLike
from mgce.data.labels import labels_of_images, warn_of_twins
from mgce.metrics import clustering_accuracy
from mgce.runs.assignments import write_table
from mgce.runs.folder import Run


def find_truth(
    run: Run, truth: Any, images: Sequence[ImageLike], data: str | os.PathLike | None
) -> tuple[pd.DataFrame, pd.DataFrame | None, dict[str, ImageLike]]:
    """The run's assignments with a column `label`; the same of its held-out images; by path, the images at hand."""
    if data is not None and not Path(data).expanduser().is_dir():
        raise NotADirectoryError(f"there is no folder at {data}")
    paths, held_out = list(run.assignments.path), run.held_out
    tested = [] if held_out is None else list(held_out.path)
    benchmark = _benchmark(run, data)
    folder = Path(data or run.manifest.get("source") or ".").expanduser()

    labels: Sequence[str | None]
    if truth is None:
        labels = run.truth or _of_benchmark(run, benchmark) or _of_subfolders(run)
    elif isinstance(truth, str | os.PathLike | pd.DataFrame):
        both = _read_table(truth, paths + tested, run.manifest.get("source") or data)
        labels = both[: len(paths)]
        if held_out is not None:
            given = zip(both[len(paths) :], held_out.label, strict=True)
            held_out = held_out.assign(label=[new or stored for new, stored in given])
    else:
        labels = list(map(as_name, one_each("truth", truth, len(paths))))
    training = run.assignments.assign(label=labels)
    if truth is not None:
        _warn_of_gaps(training, run.names["known"])

    pictures: dict[str, ImageLike] = {}
    if run.manifest["input"] == "images":
        at_hand = dict(zip(benchmark.paths, benchmark.images, strict=True)) if benchmark else {}
        at_hand |= dict(zip(paths, images, strict=False))
        found = ((path, at_hand.get(path, folder / path)) for path in paths + tested)
        pictures = {path: x for path, x in found if not isinstance(x, str | os.PathLike) or Path(x).is_file()}
    return training, held_out, pictures


def _read_table(table: str | os.PathLike | pd.DataFrame, paths: list[str], source: Any) -> list[str | None]:
    if isinstance(table, pd.DataFrame):
        if not {"path", "label"} <= set(table):
            raise ValueError(f"the truth needs the columns path and label, and has {', '.join(map(str, table))}")
        with TemporaryDirectory() as scratch:  # so that its paths are matched as a file's are
            text = pd.DataFrame({"path": table.path.map(str), "label": [as_name(x) or "" for x in table.label]})
            write_table(text, file := Path(scratch, "truth"))
            return _read_table(file, paths, source)
    if not (file := Path(table).expanduser()).is_file():
        raise FileNotFoundError(f"there is no table of true classes at {file}")
    if source:
        return labels_of_images(file, Path(source), paths)
    # fit() keeps paths as they were given. A table may give them from the folder that they share.
    start = os.path.commonprefix([path.replace("\\", "/") for path in paths])  # noqa: RUF071
    shared = start.rpartition("/")[0]
    return labels_of_images(file, Path(shared), [path[len(shared) + 1 :] if shared else path for path in paths])


def _warn_of_gaps(table: pd.DataFrame, known: list[str]) -> None:
    named, labelled = table.label.notna(), table.status == "labelled"
    if not (named & ~labelled).any():  # there is nothing to score, which is an error
        return
    if len(unnamed := table.path[~named & ~labelled & (table.status != "unreadable")]):
        warnings.warn(
            f"{len(unnamed):,} unlabelled images have no true class and are not scored, first {unnamed.iloc[0]}",
            stacklevel=1,
        )
    warn_of_twins([*known, *table.label[named]])
    if len(other := table[named & labelled & (table.label != table.category)]):
        first = other.iloc[0]
        warnings.warn(
            f"{len(other):,} labelled images have another class in the truth, first {first.path} ({first.label!r}, "
            f"not {first.category!r}): a class counts as old only under the name that the run was given",
            stacklevel=1,
        )
    elif known and not table.label.isin(known).any():
        warnings.warn(f"the truth has none of the run's known classes, such as {known[0]!r}: all are new", stacklevel=1)


def _benchmark(run: Run, data: str | os.PathLike | None) -> Dataset | None:
    """The benchmark that the run was made on, if it is at hand."""
    name = run.manifest.get("preset")
    if name == "demo":
        return load_dataset(name)
    if name in BENCHMARKS and data and not (Path(data).expanduser() / run.assignments.path[0]).is_file():
        return load_dataset(name, data, download=False)
    return None


def _of_benchmark(run: Run, benchmark: Dataset | None) -> list[str] | None:
    """For a run that was stored without its true classes."""
    if benchmark is None:
        return None
    labels = run.assignments.path.map(
        {p: benchmark.classes[c] for p, c in zip(benchmark.paths, benchmark.truth, strict=True)}
    )
    return list(labels) if _gives_the_runs_score(run, labels) else None


def _of_subfolders(run: Run) -> list[str]:
    """Most benchmarks keep an image in a folder of its class's name."""
    labels = run.assignments.path.map(lambda path: Path(path).parent.name)
    if _gives_the_runs_score(run, labels):
        return list(labels)
    name = run.manifest.get("preset")
    other = f", or --data, the folder that holds {BENCHMARKS[name].folder}/" if name in BENCHMARKS else ""
    raise ValueError(
        f"this run does not hold its images' true classes: give --truth, a table with the columns path and label{other}"
    )


def _gives_the_runs_score(run: Run, labels: pd.Series) -> bool:
    table = run.assignments
    labelled, hidden = table.status == "labelled", table.status.isin(["known", "new", "outlier"])
    if "all" not in run.metrics or labels.isna().any() or (labels != table.category)[labelled].any():
        return False
    clusters = table.category.map({name: i for i, name in enumerate(run.names["known"] + run.names["new"])}).fillna(-1)
    found = clustering_accuracy(labels[hidden].to_numpy(str), clusters[hidden].to_numpy(int)).all
    return labels.nunique() == run.metrics["n_classes"] and abs(found - run.metrics["all"]) < 1e-9
