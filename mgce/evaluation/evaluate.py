"""`mgce evaluate`: a run's error analysis, as a folder of tables and plots."""

import json
import os
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from mgce.evaluation.errors import Evaluation, Truth, evaluate_run
from mgce.evaluation.plots import MISTAKES, plot_classes, plot_confusion, plot_mistakes, plot_old_and_new
from mgce.runs.assignments import write_table
from mgce.runs.folder import Run

if TYPE_CHECKING:  # a run's folder is evaluated without loading timm
    from mgce.model import MGCE

SCORES = "evaluation.json"
TABLES = ("per_class", "merged", "split", "old_and_new", "images", "held_out")
PLOTS = {"per_class": plot_classes, "confusion": plot_confusion, "old_and_new": plot_old_and_new}
FILES = [
    *(f"{name}.csv" for name in TABLES),
    *(f"{name}.{suffix}" for name in PLOTS for suffix in ("png", "pdf")),
    *(f"mistakes_{kind}.png" for kind in MISTAKES),
]


def evaluate(
    run: "MGCE | str | os.PathLike",
    truth: Truth = None,
    out: str | os.PathLike | None = None,
    *,
    data: str | os.PathLike | None = None,
) -> Evaluation:
    """What a run got right and wrong.

    Args:
        run: a fitted model, or a finished run's folder.
        truth: a table with the columns path and label, or a class per image. A benchmark's run has its own.
        out: a folder for evaluation.json, the tables and the plots. An earlier evaluation in it is replaced.
        data: the folder of the images if they have moved, or the one that holds the benchmark.
    """
    if isinstance(run, str | os.PathLike):
        evaluation = evaluate_run(Run.read(Path(run).expanduser()), truth, data=data)
    else:
        evaluation = evaluate_run(run.run_, truth, images=() if data else run._images, data=data)
    if out is not None:
        _clear(folder := Path(out).expanduser(), truth)
        _write(evaluation, folder)
    return evaluation


def _clear(folder: Path, truth: Truth) -> None:
    """Remove what an earlier evaluation wrote, and nothing else."""
    if folder.is_file():
        raise FileExistsError(f"{folder} is a file: --out must be a folder")
    table = Path(truth).expanduser() if isinstance(truth, str | os.PathLike) else None
    taken = [folder / name for name in FILES if (folder / name).exists()]
    for file in taken:
        if not (folder / SCORES).exists() or (table and file.samefile(table)):
            raise FileExistsError(f"{file} would be overwritten: choose another --out")
    for file in taken:
        file.unlink()
    folder.mkdir(parents=True, exist_ok=True)


def _write(evaluation: Evaluation, folder: Path) -> None:
    (folder / SCORES).write_text(json.dumps(evaluation.scores, indent=2) + "\n")
    for name in TABLES:
        if (table := getattr(evaluation, name)) is not None:
            write_table(table.round(4), folder / f"{name}.csv")
    for name, plot in PLOTS.items():
        plot(evaluation).save(folder / name)
    if not evaluation.pictures:
        warnings.warn(
            "the run's images are not at hand, so no mistake is shown: --data names their folder", stacklevel=1
        )
        return
    for kind, (query, _) in MISTAKES.items():
        if len(evaluation.images.query(query)):
            (folder / f"mistakes_{kind}.png").write_bytes(plot_mistakes(evaluation, kind).png())
