"""A batch's record of finished runs: figures/DATASET/runs.jsonl, a line per run.

Every table and figure is drawn from these lines. A line holds the run's whole config, a hash of its images and labels,
and the method's version. So a batch can skip the run although its folder is gone, and a changed method cannot.
"""

import json
from pathlib import Path
from typing import Any

import pandas as pd

from mgce.data.dataset import Dataset
from mgce.runs.folder import Run, write_whole
from mgce.runs.key import IMAGES, run_key, run_settings
from mgce.runs.migrate import migrated
from mgce.studies.case import case_classes, case_counts

Entry = dict[str, Any]


class Ledger:
    def __init__(self, file: Path) -> None:
        self.file = file
        try:
            lines = file.read_text("utf-8").splitlines() if file.exists() else []
            self.entries = {_key(entry): entry for entry in map(json.loads, filter(str.strip, lines))}
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{file} is damaged ({error}): mend that line, or move the file away") from None

    def find(self, key: str) -> Entry | None:
        return self.entries.get(key)

    def add(self, entry: Entry) -> None:
        """What an earlier line knows of the same run is kept: another study may have asked for other scores."""
        self.entries = Ledger(self.file).entries  # another batch may share the folder
        old = self.entries.get(_key(entry), {})
        self.entries[_key(entry)] = old | entry | {"scores": old.get("scores", {}) | entry["scores"]}
        text = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in self.entries.values())
        self.file.parent.mkdir(parents=True, exist_ok=True)
        write_whole(self.file, lambda path: path.write_text(text, "utf-8"))


def _key(entry: Entry) -> str:
    return run_key(migrated(entry["config"]), entry["images"], entry["method"])


def entry_file(run: Path) -> Path:
    """Where a run's process leaves its line, beside the run folders."""
    return run.parent / "scores" / f"{run.name}.json"


def make_entry(run: Run, name: str, scores: dict[str, Any], case_of: Dataset | None = None) -> Entry:
    """The line of a finished run. With `case_of`, it also follows the case study's three classes."""
    manifest, metrics, concepts = run.manifest, run.metrics, run.trace["concepts"]
    accuracy = [metrics["frozen_all"], *run.history.get("all", [])]
    entry = {
        "run": name,
        "method": manifest["method"],
        "images": manifest["fingerprints"][IMAGES],
        "config": run_settings(manifest),
        "machine": {name: manifest[name] for name in ("device", "precision", "versions")},
        "k": metrics["k"],
        "seconds": metrics["seconds"],
        "frozen": {name: metrics[f"frozen_{name}"] for name in ("all", "old", "new", "n_categories")},
        "scores": scores,
        "curve": {
            "all": [None if pd.isna(value) else round(value, 4) for value in accuracy],
            "concepts": (concepts[:, 0].max(-1) + 1).tolist(),
        },
    }
    if case_of:
        entry["case"] = case_counts(case_of, case_classes(case_of, concepts[0, 0]), concepts)
    return entry
