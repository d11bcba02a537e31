"""What a run remembers of its epochs, and the checkpoint that lets it go on after a kill."""

import math
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from mgce.cluster.choose_k import SCORES
from mgce.inference import Partition
from mgce.machine.progress import say
from mgce.runs.assignments import spread
from mgce.runs.folder import CHECKPOINT, read_tensors, write_history, write_json, write_tensors
from mgce.runs.inputs import Inputs
from mgce.runs.scores import Score
from mgce.step import Step
from mgce.train import Epoch

FEATURES_AT = (0, 0.1, 0.25, 0.5, 1)  # shares of training at which the trace keeps the features
CHECKPOINT_SHARE = 0.05  # of a run's time, at most


class Record:
    """`manifest` is the run's config.json, and `folder` where it goes, if anywhere."""

    def __init__(self, manifest: dict[str, Any], folder: Path | None, inputs: Inputs, n_images_for_k: int) -> None:
        self.manifest = manifest
        self.folder = folder
        self.is_sorted = inputs.given_rows is not None
        if folder:  # only now, with the bank built: a run that never began must not own the folder
            write_json(folder / "config.json", manifest)
        self.k = 0
        self.n_images_for_k = n_images_for_k  # that k was chosen on, perhaps in an earlier round
        self.k_scores: list[list[float]] = []
        self.rows: list[dict[str, Any]] = []  # one per epoch, from epoch 0
        self.concepts: list[np.ndarray] = []  # [E, N] per epoch
        self.features: list[np.ndarray] = []  # [N, D] per entry of feature_epochs
        self.feature_epochs = sorted({math.ceil(share * manifest["epochs"]) for share in FEATURES_AT})
        self.started = inputs.started
        self.last_epoch_ended = time.monotonic()
        self.next_checkpoint = 0.0

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    @property
    def epochs_done(self) -> int:
        return max(len(self.rows) - 1, 0)

    def has(self, epoch: Epoch) -> bool:
        """True of the epoch that a resumed run starts from."""
        return epoch.number < len(self.rows)

    def add(self, epoch: Epoch, partition: Partition | None, score: Score | None) -> dict[str, Any]:
        """Returns the epoch's row of the history."""
        self.epoch, self.partition = epoch, partition
        self.concepts.append(epoch.clustering.concepts.astype(np.int32) if epoch.clustering else self.concepts[-1])
        if epoch.number in self.feature_epochs:
            self.features.append(epoch.features.half().cpu().numpy())
        row: dict[str, Any] = {"epoch": epoch.number, **epoch.losses}
        row |= {f"concepts_{r}": int(c.max()) + 1 for r, c in enumerate(self.concepts[-1], 1)}
        if partition:
            row |= {"n_categories": partition.n_categories} | (score(partition) if score else {})
        now = time.monotonic()
        self.rows.append(row | {"seconds": round(now - self.last_epoch_ended, 3)})
        self.last_epoch_ended = now
        return dict(self.rows[-1])

    def headline(self) -> dict[str, Any]:
        """For the progress bar: the latest of each."""
        shown = {"epoch": "epoch", "loss": "loss", "all": "accuracy", "n_categories": "categories"}
        latest: dict[str, Any] = {}
        for row in self.rows:
            latest |= row
        return {title: latest[name] for name, title in shown.items() if name in latest}

    def history(self) -> pd.DataFrame:
        columns = [*self.rows[-1], *(name for name in self.rows[0] if name not in self.rows[-1])]
        return pd.DataFrame(self.rows[1:], columns=columns)

    def trace(self, readable: np.ndarray) -> dict[str, np.ndarray]:
        return {
            "concepts": spread(np.stack(self.concepts), readable, -1, axis=2),
            "features": spread(np.stack(self.features), readable, np.nan, axis=1),
            "feature_epochs": np.array(self.feature_epochs[: len(self.features)]),
            "k_scores": np.reshape(self.k_scores, (-1, len(SCORES))),
        }

    def save(self, step: Step) -> None:
        """The history after every epoch. A checkpoint after every clustering, unless that would slow the run."""
        epoch = self.epoch
        if not self.folder:
            return
        write_history(self.folder, self.history())
        began = time.monotonic()
        if epoch.clustering and epoch.number < step.config.epochs and began >= self.next_checkpoint:
            arrays = {name: torch.from_numpy(np.stack(getattr(self, name))) for name in ("concepts", "features")}
            header = {"k": self.k, "k_scores": self.k_scores, "rows": self.rows, "seconds": self.seconds}
            header["sorted"] = self.is_sorted
            write_tensors(self.folder / CHECKPOINT, step.state() | arrays, header)
            self.next_checkpoint = began + (time.monotonic() - began) / CHECKPOINT_SHARE

    def resume(self, step: Step) -> bool:
        """Take up the folder's checkpoint, and say whether there was one."""
        if not self.folder or not (self.folder / CHECKPOINT).exists():
            return False
        tensors, header = read_tensors(self.folder / CHECKPOINT)
        if header.get("sorted", False) != self.is_sorted:  # its rows are those of another order of the images
            return False
        for name, tensor in step.state().items():
            tensor.copy_(tensors[name])
        self.concepts, self.features = list(tensors["concepts"].numpy()), list(tensors["features"].numpy())
        self.k, self.k_scores, self.rows = header["k"], header["k_scores"], header["rows"]
        self.started -= header["seconds"]
        say(f"Resuming after epoch {self.epochs_done} of {step.config.epochs}.", step.config.verbose)
        return True
