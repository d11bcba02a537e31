"""Notebook 9's plumbing: a folder to practise on, and a run folder for each set of images, labels and settings."""

from pathlib import Path
from typing import Any

import numpy as np
from pathvalidate import sanitize_filename

from mgce.config import resolve
from mgce.curate._decisions import ROUND
from mgce.curate._journal import JOURNAL
from mgce.curate.source import Source
from mgce.data.dataset import Dataset
from mgce.data.images import read_image
from mgce.runs.folder import read_manifest, run_name, write_whole

LABELS = 5  # of each known class


def practice_folder(data: Dataset, folder: Path) -> dict[str, str]:
    """Write `data` as a curator has it: a few images in each known class's subfolder, and the rest in unlabelled/.

    Returns each path's true class.
    """
    named = {row for c in np.unique(data.y[data.labelled]) for row in np.flatnonzero(data.y == c)[:LABELS]}
    truth = {}
    for row, number in enumerate(np.random.default_rng(0).permutation(len(data))):
        name = sanitize_filename(data.classes[data.truth[row]])
        truth[path := f"{name if row in named else 'unlabelled'}/{number:04d}.png"] = name
        if not (folder / path).exists():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            write_whole(folder / path, lambda file, row=row: read_image(data.images[row]).save(file, "PNG"))  # type: ignore[misc]
    return truth


def run_folder(out: Path, folder: str | Path, labels: str | Path | None, settings: dict[str, Any]) -> Path:
    """Under `out`. The same files, labels and settings find their finished run there again."""
    source = Source.read(folder, labels)
    config = resolve({"recipe": "plus"} | settings, len(source.paths))
    return out / run_name(config, repr([source.files, source.labels]))


def run_to_review(run: Path) -> Path:
    """`run`, unless a review of the same folder began on another run beside it, before images or settings changed."""
    journals = sorted(run.parent.glob(f"*/{JOURNAL}"), key=lambda file: file.stat().st_mtime, reverse=True)
    begun = [file.parent for file in journals if not (file.parent / ROUND).exists()]
    sources = {folder: (read_manifest(folder) or {}).get("source") for folder in (run, *begun)}
    return run if run in begun else next((folder for folder in begun if sources[folder] == sources[run]), run)
