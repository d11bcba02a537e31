"""One run of a batch: what it is, and what its process does with it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from mgce.config import Config, Settings
from mgce.data.benchmarks import load_dataset
from mgce.data.dataset import Dataset
from mgce.machine.disk import lock
from mgce.model import MGCE
from mgce.runs.inputs import Inputs
from mgce.runs.key import Fingerprints, run_settings
from mgce.studies.case import case_classes, case_counts
from mgce.studies.ledger import ELSEWHERE, Ledger
from mgce.studies.outside import Features
from mgce.studies.readouts import Readout, read_out


@dataclass
class SplitDataset:
    """A data set under one split. It is read on first use."""

    source: str | Path  # its name or folder
    options: dict[str, Any]  # load_dataset's
    shuffled: bool
    download: bool

    @cached_property
    def data(self) -> Dataset:
        data = load_dataset(self.source, download=self.download, **self.options)
        return data.shuffled() if self.shuffled else data

    @cached_property
    def fingerprints(self) -> Fingerprints:
        if missing := [image for image in self.data.images if isinstance(image, Path) and not image.is_file()]:
            raise FileNotFoundError(f"{len(missing):,} images of {self.data.name} are missing, first {missing[0]}")
        return Inputs.of_dataset(self.data).fingerprints


@dataclass(eq=False)
class Job:
    """One run, and what is wanted of it."""

    images: SplitDataset
    config: Config
    features: Features | None  # vectors that stand in for the images
    fingerprints: Fingerprints
    title: str  # of the first variant that asked for it
    readouts: set[Readout]
    case: bool  # whether the case study follows it


def train_and_score(job: Job, settings: Settings, folder: Path, ledger: Path) -> None:
    """Train the run or load it, score it, and enter it in the ledger."""
    data, model = job.images.data, MGCE(**settings)
    vectors, held_out = job.features.read() if job.features else (None, None)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with lock(folder.with_name(f".{folder.name}.lock"), ELSEWHERE):  # another batch may be at this run: wait for it
        if vectors is None:
            model.fit_dataset(data, folder)
        else:
            model.fit_vectors(vectors, data.labels, paths=data.paths, truth=data.true_names, out=folder)
    print(model.summary())

    manifest, metrics, concepts = model.run_.manifest, model.metrics_, model.trace_["concepts"]
    accuracy = [metrics["frozen_all"], *model.history_.get("all", [])]
    entry = {
        "run": folder.name,
        "method": manifest["method"],
        "fingerprints": job.fingerprints | manifest["fingerprints"],  # what the run found itself is what counts
        "config": run_settings(manifest),
        "machine": {name: manifest[name] for name in ("device", "precision", "versions")},
        "k": metrics["k"],
        "n_outliers": metrics["n_outliers"],
        "seconds": metrics["seconds"],
        "frozen": {name: metrics[f"frozen_{name}"] for name in ("all", "old", "new", "n_categories")},
        "scores": {str(readout): read_out(model, data, *readout, held_out) for readout in sorted(job.readouts)},
        "curve": {
            "all": [None if pd.isna(value) else round(value, 4) for value in accuracy],
            "concepts": (concepts[:, 0].max(-1) + 1).tolist(),
        },
    }
    if job.case:
        entry["case"] = case_counts(data, case_classes(data, concepts[0, 0]), concepts)
    Ledger(ledger).add(entry)
