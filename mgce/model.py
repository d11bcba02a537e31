"""The MGCE estimator: fit, predict, save, load."""

import os
import time
from collections.abc import Iterable
from contextlib import nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.exceptions import NotFittedError
from timm.models.vision_transformer import VisionTransformer

from mgce.backbone import Tokens, Trunk
from mgce.bank import FreshCrops
from mgce.cluster.neighbours import unit
from mgce.config import Config, make_config
from mgce.data.collection import Collection, as_name, one_each
from mgce.data.dataset import Dataset
from mgce.data.images import ImageLike
from mgce.fitting import check_labels, fit_run
from mgce.inference import place
from mgce.network import Network
from mgce.progress import bar, say
from mgce.runs import MACHINE, Run, claim, is_finished, make_manifest, stored_settings
from mgce.summary import summarise
from mgce.tables import assignment_table
from mgce.weights import fingerprint, load_vit

Folder = str | os.PathLike


class MGCE:
    """Sorts unlabelled images into the known classes and into new ones. Every `Config` field is a keyword.

    After `fit`, the attributes that end in `_` hold what the run folder holds.
    """

    def __init__(self, config: Config | None = None, **settings: Any) -> None:
        if config is not None and not isinstance(config, Config):
            raise ValueError(f"settings are keywords, as in MGCE(epochs=20), not MGCE({config!r})")
        if config is not None and settings.keys() & {"recipe", "preset"}:
            raise ValueError("a Config has its recipe and preset filled in already: give them to Config")
        self.config = make_config(**(vars(config) if config else {}) | settings)
        self._run: Run | None = None

    def fit(
        self,
        images: Iterable[ImageLike],
        labels: Iterable[Any] | None = None,
        *,
        out: Folder | None = None,
        paths: Iterable[str] | None = None,
        truth: Iterable[Any] | None = None,
    ) -> Self:
        """Train, and cluster the images.

        Args:
            images: files, PIL images or uint8 arrays.
            labels: a name per image, None where it is unlabelled.
            out: the run folder. The same call again resumes the run or, if it has finished, loads it.
            paths: what the result calls each image. By default the file as given, or its position.
            truth: every image's true class. It is used for scoring alone.
        """
        started, config = time.monotonic(), self.config
        data = Collection.of(images, labels, paths)
        check_labels(data.numbered(np.ones(len(data.images), bool))[0], config)
        classes = None if truth is None else list(map(as_name, one_each("truth", truth, len(data.images))))
        if classes and None in classes:
            raise ValueError(f"truth must name the class of every image, and lacks image {classes.index(None)}")

        vit = load_vit(config.backbone, config.image_size)
        manifest = make_manifest(
            config, {"images or labels": data.fingerprint(classes), "weights": fingerprint(vit.blocks)}
        )
        folder = None if out is None else Path(out).expanduser()
        with claim(folder, manifest) if folder else nullcontext():
            if folder and is_finished(folder):
                say(f"{folder} holds this run, finished: loading it.", config.verbose)
                self._run = Run.read(folder)
            else:
                self._run = fit_run(data, classes, vit, config, manifest, folder, started)
                if folder:
                    self._run.write(folder)
        vars(self).pop("network_", None)
        self._vit = vit
        return self

    def fit_dataset(self, dataset: Dataset, out: Folder | None = None) -> Self:
        """fit() on a benchmark, scored against its true classes."""
        truth = [dataset.classes[c] for c in dataset.truth]
        return self.fit(dataset.images, dataset.labels, out=out, paths=dataset.paths, truth=truth)

    @torch.no_grad()
    def predict(self, images: Iterable[ImageLike], *, paths: Iterable[str] | None = None) -> pd.DataFrame:
        """Put new images in a known or a discovered category, or call them outliers. Columns as `assignments_`."""
        run, config, data = self.run_, self.config, Collection.of(images, paths=paths)
        vectors, categories = run.tensors["vectors"].float().numpy(), run.tensors["categories"].numpy()
        network, k = self.network_, run.metrics["expert_k"][0]
        crops = FreshCrops(data.images, data.keys, Trunk(self._vit).to(config.device), config)
        pieces = (np.arange(i, min(i + 64, len(crops))) for i in range(0, len(crops), 64))
        placed = []
        with bar("predicting", len(crops), config.verbose, unit="image", leave=False) as progress:
            for tokens in crops.stream((piece, np.zeros_like(piece)) for piece in pieces):
                for row, cls in zip(tokens.rows, tokens.cls, strict=True):  # one by one: no batch can sway an answer
                    z = network.last(Tokens(tokens.store, row[None], cls[None]))
                    x = network.expert_heads(z)[0] if config.graph_on == "projection" else z
                    placed.append(place(unit(x.cpu().numpy())[0], vectors, categories, k, config))
                    progress.update()
        found, confidence = np.reshape(placed, (-1, 2)).T
        known, labelled = run.names["known"], np.zeros(len(crops), bool)
        names = known + run.names["new"]
        return assignment_table(data.paths, crops.readable, found.astype(int), confidence, labelled, names, len(known))

    def save(self, folder: Folder) -> None:
        """Write the run folder. One that holds anything else is refused."""
        folder = Path(folder).expanduser()
        with claim(folder, self.run_.manifest):
            if not is_finished(folder):
                self.run_.write(folder)

    @classmethod
    def load(cls, folder: Folder, **settings: Any) -> Self:
        """Open a finished run, on any machine. `settings` may be the machine's, and `backbone` if its file moved."""
        if fixed := settings.keys() - MACHINE - {"backbone"}:
            raise ValueError(f"{', '.join(sorted(fixed))} cannot be set on a finished run")
        run = Run.read(Path(folder).expanduser())
        model = cls(**stored_settings(run.manifest) | settings)
        model._run = run
        return model

    def summary(self) -> str:
        """The run's setting and result, as the command line prints them."""
        return summarise(self.run_)

    @property
    def run_(self) -> Run:
        if self._run is None:
            raise NotFittedError("this MGCE has not been fitted: call fit() or MGCE.load() first")
        return self._run

    @property
    def assignments_(self) -> pd.DataFrame:
        return self.run_.assignments

    @property
    def metrics_(self) -> dict[str, Any]:
        return self.run_.metrics

    @property
    def history_(self) -> pd.DataFrame:
        return self.run_.history

    @property
    def trace_(self) -> dict[str, np.ndarray]:
        return self.run_.trace

    @property
    def embeddings_(self) -> np.ndarray:
        return self.run_.embeddings

    @cached_property
    def network_(self) -> Network:
        """The trained last block and heads."""
        run = self.run_
        network = Network(self._vit, len(run.names["known"]), self.config)
        network.load_state_dict({name: run.tensors[f"network.{name}"] for name in network.state_dict()})
        return network.to(self.config.device)

    @cached_property
    def _vit(self) -> VisionTransformer:
        vit = load_vit(self.config.backbone, self.config.image_size)
        if fingerprint(vit.blocks) != self.run_.manifest["fingerprints"]["weights"]:
            raise ValueError(f"backbone {self.config.backbone!r} does not hold the weights that this run started from")
        return vit

    def __repr__(self) -> str:
        defaults = vars(Config(recipe=self.config.recipe, preset=self.config.preset)) | {
            "recipe": "mgce",
            "preset": None,
        }
        return f"MGCE({', '.join(f'{k}={v!r}' for k, v in vars(self.config).items() if v != defaults[k])})"
