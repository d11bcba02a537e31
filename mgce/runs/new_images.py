"""New images into a finished run's categories."""

from typing import Any

import numpy as np
import pandas as pd

from mgce.config import Config
from mgce.machine.progress import bar
from mgce.runs.assignments import assignment_table
from mgce.runs.folder import Run
from mgce.seams.clusterer import Stored, placer_class

BLOCK = 512  # images that are placed at once


def place_all(
    run: Run, x: np.ndarray, frozen: np.ndarray, paths: list[str], readable: np.ndarray, config: Config
) -> pd.DataFrame:
    """From the readable images' unit vectors [N, D], as they are clustered and as they were before training.

    The columns are those of the run's assignments.
    """
    weights = ("network.", "vit.", "extra_loss.")
    arrays = {name: tensor.numpy() for name, tensor in run.tensors.items() if not name.startswith(weights)}
    labelled = (run.assignments.status == "labelled").to_numpy()[run.readable]
    stored = Stored(arrays, run.metrics["expert_k"][0], labelled, run.trace["features"][0][run.readable])
    place = placer_class(config)(stored, config)

    # A product of another shape rounds otherwise. So every block is filled up, and no batch can sway an answer.
    blocks = [slice(start, start + BLOCK) for start in range(0, max(len(x), 1), BLOCK)]
    progress = bar("predicting", len(blocks), config.verbose, iterable=blocks, unit="block", leave=False)
    placed = [place(_filled(x[rows]), _filled(frozen[rows]))._asdict() for rows in progress]

    columns: dict[str, Any] = {
        name: np.concatenate([block[name] for block in placed])[: len(x)]
        for name, column in placed[0].items()
        if column is not None
    }
    known, labelled = run.names["known"], np.zeros(len(x), bool)
    names = known + run.names["new"]
    return assignment_table(paths, readable, labelled=labelled, names=names, n_known=len(known), **columns)


def _filled(block: np.ndarray) -> np.ndarray:
    """With arbitrary unit vectors below, up to BLOCK rows."""
    return np.pad(block, [(0, BLOCK - len(block)), (0, 0)], constant_values=block.shape[1] ** -0.5)
