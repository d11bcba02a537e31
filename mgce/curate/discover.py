"""`mgce discover` and `mgce predict`: a folder in, a table and a report out."""

from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from mgce.config import Config
from mgce.curate.export import csv_target, write_csv
from mgce.curate.findings import classes_to_hide, rediscovery, verdict
from mgce.curate.report import write_report
from mgce.curate.source import Source
from mgce.curate.today import Today
from mgce.machine.progress import say
from mgce.model import MGCE
from mgce.runs.assignments import COLUMNS
from mgce.runs.folder import REPORT, TRUST, Run, write_json
from mgce.runs.places import Place, to_record

FROZEN = "frozen"  # in the run folder: the table and the report before training


def discover(source: Place, out: Place, labels: Place | None = None, *, trust: bool = False, **settings: Any) -> MGCE:
    """Sort a folder of images, or an .npy of vectors, and leave the run and its report in `out`.

    `labels` is a table that replaces the subfolders' names. `trust` also reruns with some known classes hidden.
    Every `Config` field is a keyword.
    """
    # Whatever is wrong with the settings or the folder shows before any long work.
    settings.setdefault("recipe", "plus")
    model, out = MGCE(**settings), Path(out).expanduser()
    config, found = model.config, Source.read(source, labels)
    if found.vectors is not None and int(settings.get("epochs", 0)):
        raise ValueError("vectors are clustered without training, so epochs must be 0")
    hidden = classes_to_hide(found.labels, config.seed) if trust else []
    say(str(found) + (". --trust adds a second training run." if trust else "."), config.verbose)

    fit_to(model, found, found.labels, out, on_frozen=partial(_write_frozen, found, config, out / FROZEN))

    # A review and `update` must find the images and the table again.
    manifest = model.run_.manifest
    places = {"labels": None} | to_record(out, source=found.place, labels=found.table)
    if any(manifest.get(name) != places[name] for name in ("source", "labels")):
        manifest |= places
        write_json(out / "config.json", manifest)

    if hidden:
        fewer = [None if label in hidden else label for label in found.labels]
        rerun = fit_to(MGCE(model.config_, report=False), found, fewer, out / "trust")
        result = rediscovery(rerun.assignments_, found.labels, hidden)
        write_json(out / TRUST, result)
        if config.report:
            model.write_report(out)
        say(verdict(result), config.verbose)
    return model


def predict(run: Place, source: Place, out: Place, **settings: Any) -> pd.DataFrame:
    """Place a folder's images, or an .npy's vectors, in the reviewed categories, and write the table to `out`."""
    out = csv_target(out, "table of predictions", ",".join(COLUMNS) + "(,novelty)?(,duplicate_group)?")
    model = MGCE.load(run, **settings)
    found = Source.read(source, labelled=False)
    out.parent.mkdir(parents=True, exist_ok=True)
    if found.vectors is None:
        table = model.predict(found.files, paths=found.paths)
    else:
        table = model.predict_vectors(found.vectors)
    write_csv(table, out)
    return table


def fit_to(model: MGCE, found: Source | Today, labels: list, out: Path, on_frozen: Any = None, **more: Any) -> MGCE:
    if found.vectors is None:
        return model.fit(found.files, labels, out=out, paths=found.paths, on_frozen=on_frozen, **more)
    return model.fit_vectors(found.vectors, labels, out=out, paths=found.paths, **more)


def _write_frozen(source: Source, config: Config, folder: Path, run: Run) -> None:
    """The result before training, for a person to look at meanwhile."""
    write_csv(run.assignments, folder / "assignments.csv")
    if config.report:
        write_report(run, source.files, folder)
    first = folder / (REPORT if config.report else "assignments.csv")
    say(f"Before training there are {run.metrics['n_categories']} categories. Look meanwhile: {first}", config.verbose)
