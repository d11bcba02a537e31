"""For notebook 9: a folder to practise on, and the run that belongs to a folder."""

import hashlib
import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pathvalidate import sanitize_filename

from mgce.config import resolve
from mgce.curate.source import Source
from mgce.data.collection import Collection
from mgce.data.dataset import Dataset
from mgce.data.images import read_image
from mgce.runs.folder import run_name, weights_fingerprints, write_whole
from mgce.runs.inputs import Inputs

CLASSES, IMAGES, LABELS = 5, 60, 10  # known classes and as many new ones; images of each; labels of a known one


def practice_folder(data: Dataset, home: Path) -> tuple[Path, dict[str, str]]:
    """Write some classes as a curator has them: a few images in each known one's subfolder, the rest in unlabelled/.

    Returns the folder, which is under `home`, and each path's true class.
    """
    known = np.unique(data.truth[data.is_old])
    new = np.unique(data.truth[~data.is_old])
    evenly_spaced = [c for kind in (known, new) for c in kind[:: len(kind) // CLASSES or 1][:CLASSES]]
    data = data.subset(data.first_of_each(evenly_spaced, IMAGES))
    digest = hashlib.sha256(json.dumps([str(data.root), data.paths, data.labels]).encode()).hexdigest()
    folder, truth = home / f"practice-{digest[:8]}", {}
    named = {row for c in np.unique(data.y[data.labelled]) for row in np.flatnonzero(data.y == c)[:LABELS]}
    for row, number in enumerate(np.random.default_rng(0).permutation(len(data))):
        name = sanitize_filename(data.classes[data.truth[row]])
        path = f"{name if row in named else 'unlabelled'}/{number:04d}.png"
        truth[path] = name
        if not (folder / path).exists():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            write_whole(folder / path, partial(read_image(data.images[row]).save, format="PNG"))
    return folder, truth


def run_folder(home: Path, folder: Path, labels: str | Path | None, settings: dict[str, Any]) -> Path:
    """Under `home`. The same images, labels and settings find their finished run there again."""
    source = Source.read(folder, labels)
    config = resolve({"recipe": "plus"} | settings, len(source.paths))
    images = Inputs.of(Collection.of(source.files, source.labels, source.paths))
    return home / run_name(config, images.fingerprints | weights_fingerprints(config))
