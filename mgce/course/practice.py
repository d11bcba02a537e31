"""A folder for notebook 9 to practise on."""

from pathlib import Path

import numpy as np
from pathvalidate import sanitize_filename

from mgce.data.dataset import Dataset
from mgce.data.images import read_image
from mgce.runs.folder import write_whole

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
