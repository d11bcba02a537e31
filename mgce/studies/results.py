"""A study's tidy tables: collected from finished runs, and read back."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mgce.course.case import case_classes, separation
from mgce.data.benchmarks import BENCHMARKS
from mgce.data.dataset import Dataset
from mgce.studies.catalogue import STUDIES
from mgce.studies.plan import Cell, score_file

SETTING = ["recipe", "backbone", "image_size", "views", "epochs", "device", "precision"]
PACKAGE = Path(__file__).parents[1]


def collect(study: str, data: Dataset, cells: list[Cell]) -> dict[str, pd.DataFrame]:
    """By file name: a row per variant and seed, and what else the study's plot needs. `cells` are finished."""
    plot = STUDIES[study].plot
    if plot == "splits":
        return {study: splits(data)}
    tables = {study: pd.DataFrame([_row(cell, data) for cell in cells])}
    if plot == "dynamics":
        tables[f"{study}-epochs"] = pd.concat(map(_epochs, cells))
    if plot == "case":
        tables[f"{study}-concepts"] = pd.DataFrame(_case(cells[-1], data))
    return tables


def splits(data: Dataset) -> pd.DataFrame:
    published = BENCHMARKS[data.name].published if data.name in BENCHMARKS else (None, None)
    parts = {"labelled": data.labelled, "unlabelled": ~data.labelled}
    return pd.DataFrame(
        {"dataset": data.name, "part": part, "classes": len(np.unique(data.truth[rows])), "images": rows.sum()}
        | {"published_images": count}
        for (part, rows), count in zip(parts.items(), published, strict=True)
    )


def _row(cell: Cell, data: Dataset) -> dict[str, Any]:
    run = cell.job.folder
    manifest, metrics = (json.loads((run / name).read_bytes()) for name in ("config.json", "metrics.json"))
    return {
        "dataset": data.name,
        "variant": cell.variant,
        "seed": manifest["seed"],
        "k_given": cell.readout[1],
        **json.loads(score_file(run, *cell.readout).read_bytes()),
        **{name: metrics[name] for name in ("frozen_all", "frozen_n_categories") if cell.readout[0] == "infomap"},
        "n_classes": data.n_classes,
        "n_images": len(data),
        "k": metrics["k"],
        **{name: manifest[name] for name in SETTING},
        "backbone": Path(manifest["backbone"]).name,
        "seconds": metrics["seconds"],
        "run": run.name,
    }


def _epochs(cell: Cell) -> pd.DataFrame:
    """Accuracy and the first expert's concepts, from the frozen features on."""
    run = cell.job.folder
    frozen, history = json.loads((run / "metrics.json").read_bytes())["frozen_all"], pd.read_csv(run / "history.csv")
    with np.load(run / "trace.npz") as trace:
        concepts = trace["concepts"][:, 0].max(-1) + 1
    columns = {"epoch": range(len(concepts)), "all": [frozen, *history["all"]], "concepts": concepts}
    return pd.DataFrame({"dataset": cell.job.dataset, "variant": cell.variant, "seed": cell.job.config.seed, **columns})


def _case(cell: Cell, data: Dataset) -> Iterator[dict[str, Any]]:
    """How many unlabelled images of each of three classes lie in each concept, per epoch and expert."""
    with np.load(cell.job.folder / "trace.npz") as trace:
        concepts = trace["concepts"]
    trio = case_classes(data, concepts[0, 0])
    apart = separation(data, trio, concepts)
    for (epoch, expert), accuracy in np.ndenumerate(apart):
        own = concepts[epoch, expert]
        shared = {"dataset": data.name, "seed": cell.job.config.seed, "epoch": epoch, "expert": expert}
        shared |= {"n_concepts": own.max() + 1, "accuracy": accuracy}
        for c in trio:
            for concept, count in zip(
                *np.unique(own[(data.truth == c) & ~data.labelled], return_counts=True), strict=True
            ):
                yield shared | {"class": data.classes[c], "concept": concept, "images": count}


def figures_folder(results: str | Path | None = None) -> Path:
    """Under a batch's --out, or else the results that come with mgce: inside a wheel, and beside a checkout."""
    places = [PACKAGE, PACKAGE.parent] if results is None else [Path(results).expanduser()]
    for place in places:
        if (place / "figures").is_dir():
            return place / "figures"
    raise FileNotFoundError(f"{places[-1]} has no figures/ folder: give the --out of `mgce reproduce`")


def load(name: str, results: str | Path | None = None) -> dict[str, pd.DataFrame]:
    """A table, for each data set that has it."""
    files = sorted(figures_folder(results).glob(f"*/{name}.csv"))
    return {file.parent.name: pd.read_csv(file, converters={"variant": str, "class": str}) for file in files}


def load_study(study: str, dataset: str, results: str | Path | None = None) -> dict[str, pd.DataFrame]:
    """What `collect` gave, or nothing if the study was not run on this data set."""
    found = {name: load(name, results) for name in (study, f"{study}-epochs", f"{study}-concepts")}
    return {name: tables[dataset] for name, tables in found.items() if dataset in tables}


def quoted(study: str) -> pd.DataFrame:
    """The paper's own numbers: DINO ViT-B/16, 200 epochs, full frames. They are not comparable with ours."""
    table = pd.read_csv(Path(__file__).with_name("quoted.csv"), converters={"variant": str})
    return table[table.study == study].dropna(axis=1, how="all").drop(columns="study")
