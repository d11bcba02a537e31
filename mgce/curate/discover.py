"""`mgce discover` and `mgce predict`: a folder in, a table and a report out."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from mgce.config import Config, Settings, as_settings, resolve
from mgce.curate.source import Source
from mgce.curate.trust import classes_to_hide, rediscovery, verdict
from mgce.machine.progress import say
from mgce.model import MGCE
from mgce.runs.assignments import COLUMNS, write_table
from mgce.runs.folder import REPORT, TRUST, Run, read_manifest, write_json, write_whole

FROZEN = "frozen"  # in the run folder: the table and the report before training


def discover(
    source: str | os.PathLike,
    out: str | os.PathLike,
    labels: str | os.PathLike | None = None,
    *,
    trust: bool = False,
    **settings: Any,
) -> MGCE:
    """Sort a folder of images, or an .npy of vectors, and leave the run and its report in `out`.

    `labels` is a table that replaces the subfolders' names. `trust` also reruns with some known classes hidden.
    Every `Config` field is a keyword.
    """
    settings = {"recipe": "plus"} | settings
    resolve(settings)  # a misspelt setting is refused before a large folder is read
    found, out = Source.read(Path(source), None if labels is None else Path(labels)), Path(out).expanduser()
    if found.vectors is not None and int(settings.get("epochs", 0)):
        raise ValueError("vectors are clustered without training, so epochs must be 0")
    config = resolve(settings, len(found.paths))
    hidden = classes_to_hide(found.labels, config.seed) if trust else []
    say(str(found) + (". --trust adds a second training run." if trust else "."), config.verbose)

    model = _fit(found, settings, out, partial(_write_frozen, found, config, out / FROZEN))
    places = {"source": str(found.place), "labels": labels and str(Path(labels).expanduser().absolute())}
    if any(model.run_.manifest.get(name) != place for name, place in places.items()):  # for a review, and `update`
        model.run_.manifest |= places
        write_json(out / "config.json", model.run_.manifest)
    if hidden:
        fewer = replace(found, labels=[None if label in hidden else label for label in found.labels])
        rerun = _fit(fewer, as_settings(model.config_) | {"report": False}, out / "trust")
        write_json(out / TRUST, result := rediscovery(rerun.assignments_, found.labels, hidden))
        if config.report:
            model.write_report(out)
        say(verdict(result), config.verbose)
    return model


def predict(run: str | os.PathLike, source: str | os.PathLike, out: str | os.PathLike, **settings: Any) -> pd.DataFrame:
    """Place a folder's images, or an .npy's vectors, and write the table to `out`."""
    out = Path(out).expanduser()
    _check_target(out)
    model, found = MGCE.load(Path(run), **settings), Source.read(Path(source), labelled=False)
    out.parent.mkdir(parents=True, exist_ok=True)
    if found.vectors is None:
        table = model.predict(found.files, paths=found.paths)
    else:
        table = model.predict_vectors(found.vectors)
    write_whole(out, lambda path: write_table(table, path))
    return table


def _fit(source: Source, settings: Settings, out: Path, on_frozen: Callable[[Run], None] | None = None) -> MGCE:
    if source.vectors is None:
        return MGCE(**settings).fit(source.files, source.labels, out=out, paths=source.paths, on_frozen=on_frozen)
    return MGCE(**settings).fit_vectors(source.vectors, source.labels, out=out, paths=source.paths)


def _write_frozen(source: Source, config: Config, folder: Path, run: Run) -> None:
    """The result before training, for a person to look at meanwhile."""
    from mgce.curate.report import render  # here, since a run without a report needs no plotting

    folder.mkdir(exist_ok=True)
    write_whole(first := folder / "assignments.csv", lambda path: write_table(run.assignments, path))
    if config.report:
        page = render(run, source.files, folder=folder)
        write_whole(first := folder / REPORT, lambda path: path.write_text(page, encoding="utf-8", errors="replace"))
    say(f"Before training there are {run.metrics['n_categories']} categories. Look meanwhile: {first}", config.verbose)


def _check_target(out: Path) -> None:
    """Only an earlier table of predictions is replaced."""
    if out.suffix.lower() != ".csv" or out.is_dir():
        raise ValueError(f"--out must name a .csv file, not {out}")
    if out.exists():
        with out.open("rb") as file:
            header = file.readline(100).decode("utf-8-sig", "replace").strip().split(",")
        ours = header == [""] or (header[:4] == COLUMNS and {*header[4:]} <= {"novelty", "duplicate_group"})
        if not ours or (out.name in ("assignments.csv", "history.csv") and read_manifest(out.parent)):
            raise FileExistsError(f"{out} exists, and is no earlier table of predictions: choose another --out")
