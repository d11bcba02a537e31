"""A study's tidy tables, made from the ledger's lines."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mgce.data.benchmarks import BENCHMARKS
from mgce.data.dataset import Dataset
from mgce.runs.caption import describe_split, setting_columns
from mgce.runs.key import identity
from mgce.studies.case import case_table
from mgce.studies.ledger import Entry
from mgce.studies.plan import Cell, Plan
from mgce.studies.readouts import TEST_SCORES
from mgce.studies.work import Job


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
        elif cell.job and (entry := plan.entry(replace(cell.job, readouts={cell.readout}, case=False))):
            rows.append(_row(cell, _measured(cell, cell.job, entry), note))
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


def _measured(cell: Cell, job: Job, entry: Entry) -> dict[str, Any]:
    scores = entry["scores"][str(cell.readout)]
    scores = {name: x for name, x in scores.items() if job.images.data.test or name not in TEST_SCORES}
    run = {"k_given": cell.readout.known_k or job.config.n_categories is not None}
    run |= {"seconds": entry["seconds"], "run": entry["run"]}
    setting = setting_columns(identity(job.config, job.fingerprints) | entry["machine"], job.images.data.n_classes)
    if cell.readout.name == "infomap":  # before training, a run is scored by its own clustering alone
        scores |= {"n_outliers": entry.get("n_outliers")}
        scores |= {} if job.features else {f"frozen_{name}": x for name, x in entry["frozen"].items()}
    if job.features:
        how = f"{cell.readout.name} with K {'given' if run['k_given'] else 'unknown'}"
        if cell.readout.name == "infomap":
            how = ", ".join(filter(None, [how, f"{setting['recipe']} recipe", f"k={entry['k']}", setting["settings"]]))
        return scores | run | {"source": f"the features in {Path(job.features.file).name}, clustered by {how}"}
    readout = "clusterer" if job.config.clusterer and cell.readout.name == "infomap" else cell.readout.name
    return scores | {"k": entry["k"], "readout": readout} | setting | run


def _curve(cell: Cell, entry: Entry) -> pd.DataFrame:
    """Accuracy and the first expert's concepts, from the frozen features on."""
    return pd.DataFrame(_whose(cell) | {"epoch": range(len(entry["curve"]["all"]))} | entry["curve"])


def frameworks() -> pd.DataFrame:
    """The paper's Table 1, quoted, and the method of ours that stands for each kind in the study `main`."""
    rows = [
        ("Parametric", False, False, False, "SimGCD, ProtoGCD"),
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
