"""A study's tidy tables, made from the ledger's lines."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mgce.data.benchmarks import BENCHMARKS
from mgce.data.dataset import Dataset
from mgce.runs.caption import describe_split
from mgce.studies.case import case_table
from mgce.studies.ledger import Entry
from mgce.studies.plan import Cell, Plan

SETTING = ["recipe", "backbone", "image_size", "crop", "views", "epochs", "lr_warmup", "device", "precision"]


def collect(plan: Plan, study: str, dataset: str, note: str = "") -> dict[str, pd.DataFrame]:
    """By file name: a row per variant and seed, and what else the study's plot needs. Failed runs are left out."""
    plot = plan.studies[study].plot
    if plot == "splits":
        return {study: splits(plan.datasets[dataset].data)}
    if plot == "frameworks":
        return {study: frameworks()}
    cells = [cell for cell in plan.cells if (cell.study, cell.images.data.name) == (study, dataset)]
    rows, curves, case = [], [], []
    for cell in cells:
        if cell.scores:
            rows.append(_row(cell, cell.scores, note))
        elif cell.job and (entry := plan.entry(cell.job, only=cell.readout)):
            rows.append(_row(cell, _measured(cell, entry, cell.job.features), note))
            curves.append(_curve(cell, entry))
            if plot == "case" and cell.job.case and "case" in entry:
                case.append(case_table(entry["case"], dataset=dataset, seed=cell.seed))
    if not rows or (plot == "case" and not case):
        return {}

    tables = {study: pd.DataFrame(rows)}
    if plot == "dynamics":
        tables[f"{study}-epochs"] = pd.concat(curves)
    if plot == "case":
        tables[f"{study}-concepts"] = pd.concat(case)
    return {name: table.round(4) for name, table in tables.items()}  # so a figure shows what the file holds


def _whose(cell: Cell) -> dict[str, Any]:
    return {"dataset": cell.images.data.name, "variant": cell.variant, "seed": cell.seed}


def _row(cell: Cell, result: dict[str, Any], note: str) -> dict[str, Any]:
    data = cell.images.data
    split = describe_split(cell.images.data.split_options)
    images = {"n_classes": data.n_classes, "n_images": len(data), "split": split}
    about = {"default": cell.default, "source": result.get("source", ""), "note": note}
    return _whose(cell) | {"k_given": cell.readout.known_k} | result | images | about


def _measured(cell: Cell, entry: Entry, features: str | None) -> dict[str, Any]:
    scores = entry["scores"][str(cell.readout)]
    run = {"seconds": entry["seconds"], "run": entry["run"]}
    if features:
        how = f"{cell.readout.name} with K {'given' if cell.readout.known_k else 'unknown'}"
        return scores | run | {"source": f"the features in {Path(features).name}, clustered by {how}"}
    # Before training, a run is scored by its own clustering alone.
    frozen = {f"frozen_{name}": x if cell.readout.name == "infomap" else None for name, x in entry["frozen"].items()}
    setting = {name: (entry["config"] | entry["machine"]).get(name) for name in SETTING}
    setting["backbone"] = Path(str(setting["backbone"])).name  # a weights file, without the user's folders
    return scores | frozen | {"k": entry["k"]} | setting | run


def _curve(cell: Cell, entry: Entry) -> pd.DataFrame:
    """Accuracy and the first expert's concepts, from the frozen features on."""
    return pd.DataFrame(_whose(cell) | {"epoch": range(len(entry["curve"]["all"]))} | entry["curve"])


def frameworks() -> pd.DataFrame:
    """The paper's Table 1, quoted, and the method of ours that stands for each kind in the study `main`."""
    rows = [
        ("Parametric", False, False, False, "SimGCD"),
        ("Static, non-parametric", True, False, False, "GCD"),
        ("Dynamic, non-parametric", True, True, False, "DCCL, CMS"),
        ("MGCE", True, True, True, "MGCE"),
    ]
    columns = ["Framework", "Trains without K", "Tests without K", "Several granularities", "In this package"]
    return pd.DataFrame(rows, columns=columns)


def splits(data: Dataset) -> pd.DataFrame:
    published = BENCHMARKS[data.preset].published if data.preset in BENCHMARKS else (None, None)
    parts = {"labelled": data.labelled, "unlabelled": ~data.labelled}
    return pd.DataFrame(
        {"dataset": data.name, "part": part, "classes": len(np.unique(data.truth[rows])), "images": rows.sum()}
        | {"published_images": count}
        for (part, rows), count in zip(parts.items(), published, strict=True)
    )
