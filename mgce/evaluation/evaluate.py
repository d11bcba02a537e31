"""`mgce evaluate`: the error analysis of a run or of a table of clusters, as a folder of tables and plots."""

import json
import warnings
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import pandas as pd

from mgce.data.tables import Table, write_table
from mgce.evaluation.errors import Evaluation, evaluate_run, evaluate_table
from mgce.evaluation.hierarchy_plots import plot_hierarchy, plot_tree
from mgce.evaluation.inputs import RunLike, open_run
from mgce.evaluation.plots import MISTAKES, plot_classes, plot_confusion, plot_mistakes, plot_old_and_new
from mgce.evaluation.truth import Truth
from mgce.runs.places import Place
from mgce.runs.rounds import history, number_of

SCORES = "evaluation.json"
TABLES = ("per_class", "merged", "split", "old_and_new", "images", "held_out")
PLOTS = ("per_class", "confusion", "old_and_new", "hierarchy", "tree", *(f"mistakes_{kind}" for kind in MISTAKES))


def evaluate(
    run: RunLike | Table,
    truth: Truth = None,
    out: Place | None = None,
    *,
    data: Place | None = None,
    hierarchy: Table | None = None,
) -> Evaluation:
    """What a run, or any program, got right and wrong.

    Args:
        run: a fitted model, a finished run's folder, or a table with the columns path and category.
        truth: a split file, a table with the columns path and label, a Dataset, or a class for each of a run's images.
            A benchmark's run has its own.
        out: a folder for evaluation.json, the tables and the plots. An earlier evaluation in it is replaced.
        data: the folder of the images if they have moved, or the one that holds the benchmark.
        hierarchy: a table with the column class, and one for each coarser level. Some benchmarks have their own.
    """
    if isinstance(run, pd.DataFrame) or (isinstance(run, Place) and Path(run).expanduser().is_file()):
        if hierarchy is not None:
            raise ValueError("a hierarchy is held against a run's experts, and a table of clusters has none")
        evaluation = evaluate_table(run, truth, data=data)
    else:
        finished, images = open_run(run)
        evaluation = evaluate_run(finished, truth, images=images, data=data, hierarchy=hierarchy)
        if finished.folder and len(history(finished.folder)) > 1:
            number = number_of(finished)
            evaluation = replace(evaluation, setting=f"{evaluation.setting} · round {number}")
            evaluation.scores["round"] = number
    if out is not None:
        folder = clear_folder(out, SCORES, [*TABLES, "hierarchy"], PLOTS, inputs=[run, truth, hierarchy])
        (folder / SCORES).write_text(json.dumps(evaluation.scores, indent=2) + "\n")
        write_tables(folder, evaluation, TABLES)
        if evaluation.has_hierarchy:
            write_tables(folder, evaluation, ["hierarchy"])
            plot_hierarchy(evaluation).save(folder / "hierarchy")
        _save_plots(folder, evaluation)
    return evaluation


def _save_plots(folder: Path, evaluation: Evaluation) -> None:
    """Those that have something to show."""
    plot_classes(evaluation).save(folder / "per_class")
    plot_confusion(evaluation).save(folder / "confusion")
    if evaluation.old_and_new is not None:
        plot_old_and_new(evaluation).save(folder / "old_and_new")
    if not evaluation.pictures:
        warnings.warn("the images are not at hand, so no mistake is shown: --data names their folder", stacklevel=1)
        return
    if len(evaluation.concepts) > 1:
        plot_tree(evaluation).save(folder / "tree")
    for kind, (query, _) in MISTAKES.items():
        if len(evaluation.images.query(query)):
            plot_mistakes(evaluation, kind).save(folder / f"mistakes_{kind}")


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


def write_tables(folder: Path, result: object, names: Iterable[str]) -> None:
    """Each of these attributes of `result`, unless it is None."""
    for name in names:
        if (table := getattr(result, name)) is not None:
            write_table(table.round(4), folder / f"{name}.csv")
