"""The MGCE estimator: fit, predict, save, load."""

import json
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from sklearn.exceptions import NotFittedError
from timm.models.vision_transformer import VisionTransformer

from mgce.backbone.adapter import trainable_end
from mgce.backbone.vit import Tokens, Trunk, is_plain_vit
from mgce.backbone.weights import load_vit, rebuild, weights_fingerprint
from mgce.bank.views import Bank, FreshCrops, Views
from mgce.beyond.space import anchor
from mgce.cluster.neighbours import unit
from mgce.config import Config, make_config
from mgce.data.collection import Collection, as_name, one_each
from mgce.data.dataset import Dataset
from mgce.data.images import ImageLike
from mgce.data.vectors import check_vectors
from mgce.evaluation.errors import Evaluation, Truth, evaluate_run
from mgce.machine.memory import tidy_memory
from mgce.machine.progress import say
from mgce.network import Network
from mgce.runs.assignments import spread
from mgce.runs.folder import (
    CHECKPOINT,
    REPORT,
    TRUST,
    Run,
    claim,
    is_finished,
    make_manifest,
    read_manifest,
    write_whole,
)
from mgce.runs.forecast import clustering_seconds, expected_seconds, in_words
from mgce.runs.identity import MACHINE, as_stored, stored_settings
from mgce.runs.new_images import place_all
from mgce.runs.scores import held_out_scores
from mgce.runs.summary import summarise
from mgce.runs.whole_run import check_labels, cluster_run, fit_run
from mgce.seams.clusterer import clusterer_class
from mgce.seams.files import resolve

Folder = str | os.PathLike


class MGCE:
    """Sorts unlabelled images into the known classes and into new ones. Every `Config` field is a keyword.

    After `fit`, the attributes that end in `_` hold what the run folder holds. `config` is what you asked for, and
    fitting never changes it; `config_` is what the run was made with.
    """

    config_: Config

    def __init__(self, config: Config | None = None, **settings: Any) -> None:
        if config is not None and not isinstance(config, Config):
            raise ValueError(f"settings are keywords, as in MGCE(epochs=20), not MGCE({config!r})")
        self.config = make_config(config, **settings)
        self._run: Run | None = None
        self._images: list[ImageLike] = []

    def fit(
        self,
        images: Iterable[ImageLike],
        labels: Iterable[Any] | None = None,
        *,
        out: Folder | None = None,
        paths: Iterable[str] | None = None,
        truth: Iterable[Any] | None = None,
        on_frozen: Callable[[Run], object] | None = None,
    ) -> Self:
        """Train, and cluster the images.

        Args:
            images: files, PIL images or uint8 arrays.
            labels: a name per image, None where it is unlabelled.
            out: the run folder. The same call again resumes the run or, if it has finished, loads it.
            paths: what the result calls each image. By default the file as given, or its position.
            truth: every image's true class. It is used for scoring alone.
            on_frozen: is called with the result of the frozen features, before training starts.
        """
        return self._fit_images(time.monotonic(), Collection.of(images, labels, paths), truth, out, None, on_frozen)

    def fit_dataset(self, dataset: Dataset, out: Folder | None = None) -> Self:
        """fit() on a benchmark, scored against its true classes, and on its held-out images if it has some."""
        started, data = time.monotonic(), Collection.of(dataset.images, dataset.labels, dataset.paths)
        return self._fit_images(started, data, [dataset.classes[c] for c in dataset.truth], out, dataset)

    def fit_vectors(
        self,
        vectors: ArrayLike,
        labels: Iterable[Any] | None = None,
        *,
        out: Folder | None = None,
        paths: Iterable[str] | None = None,
        truth: Iterable[Any] | None = None,
    ) -> Self:
        """fit() on vectors [N, D] from any model. Nothing trains, so this run has 0 epochs."""
        started, x = time.monotonic(), unit(check_vectors(vectors))
        if self.config.extra_loss is not None:
            raise ValueError("vectors are clustered without training, so extra_loss would never run")
        config = _settled(replace(self.config, epochs=0, graph_on="backbone"), out, len(x))
        data = Collection.of_vectors(x, labels, paths)
        classes = _checked_truth(data, truth, config)
        manifest = make_manifest(config, {"images or labels": data.fingerprint(classes)}, "vectors")

        def work(_: Path | None) -> Run:
            say(f"Expected time: {in_words(clustering_seconds(len(x), config))}.", config.verbose)
            return cluster_run(data, classes, x, config, manifest, started)

        return self._fit(work, config, manifest, out, [], None)

    def _fit_images(
        self,
        started: float,
        data: Collection,
        truth: Iterable[Any] | None,
        out: Folder | None,
        dataset: Dataset | None,
        on_frozen: Callable[[Run], object] | None = None,
    ) -> Self:
        config = _settled(self.config, out, len(data.paths))
        classes = _checked_truth(data, truth, config)
        test = _held_out(dataset)
        vit = load_vit(config.backbone, config.image_size)
        fingerprints = {"images or labels": data.fingerprint(classes), "weights": weights_fingerprint(vit)}
        manifest = make_manifest(config, fingerprints | ({"held-out images": test.fingerprint(None)} if test else {}))
        manifest["trains"] = "last block" if is_plain_vit(vit) else "adapter"
        if dataset:
            manifest |= {"benchmark": dataset.name} | ({"source": str(dataset.root)} if dataset.root else {})

        def work(folder: Path | None) -> Run:
            resolve(config.extra_loss, "extra_loss")  # a wrong name is refused before the bank is built
            clusterer_class(config)
            if config.verbose and not config.preset and config.extra_loss is None:
                resumed = " or less" if folder and (folder / CHECKPOINT).exists() else ""
                seconds = expected_seconds(data, vit, config)
                say(f"Expected time on {config.device}: {in_words(seconds)}{resumed}.", True)
            run = fit_run(data, classes, vit, config, manifest, folder, started, on_frozen)
            if test:  # from the bank, so that the runs of a study share the trunk's work
                model = MGCE(config)._holding(run, config, [], vit)
                views = Bank(test.images, test.keys, model._trunk(), replace(config, epochs=0))
                run.held_out = model._place(views, test.paths).assign(label=test.labels)
                run.metrics |= held_out_scores(run.held_out, run.names["known"])
            return run

        return self._fit(work, config, manifest, out, data.images, vit)

    def _fit(
        self,
        work: Callable[[Path | None], Run],
        config: Config,
        manifest: dict[str, Any],
        out: Folder | None,
        images: list[ImageLike],
        vit: VisionTransformer | None,
    ) -> Self:
        folder = None if out is None else Path(out).expanduser()
        with claim(folder, manifest) if folder else nullcontext():
            if folder and is_finished(folder):
                say(f"{folder} holds this run, finished: loading it.", config.verbose)
                run = Run.read(folder)
            else:
                with tidy_memory(config.device):
                    run = work(folder)
                if folder:
                    run.write(folder)
        self._holding(run, config, images, vit)
        if folder and config.report and not (folder / REPORT).exists():
            self.write_report(folder)
        return self

    def _holding(self, run: Run, config: Config, images: list[ImageLike], vit: VisionTransformer | None) -> Self:
        """Forgets all of an earlier fit."""
        self._run, self.config_, self._images = run, config, images
        for cached in ("network_", "_vit"):
            vars(self).pop(cached, None)
        if vit is not None:
            self._vit = vit
        return self

    def transform(self, images: Iterable[ImageLike]) -> np.ndarray:
        """The trained features [N, D] of any images, as `embeddings_` has the run's. An unreadable one's are NaN."""
        network, data = self.network_, Collection.of(images)
        with tidy_memory(self.config_.device), torch.no_grad():
            views = FreshCrops(data.images, data.keys, self._trunk(), self.config_)
            rows = [network.last(one)[0].cpu().numpy() for one in _one_by_one(views)]
        return spread(np.array(rows, np.float32).reshape(-1, network.width), views.readable, np.nan)

    def predict(self, images: Iterable[ImageLike], *, paths: Iterable[str] | None = None) -> pd.DataFrame:
        """Put new images in a known or a discovered category, or call them outliers. Columns as `assignments_`."""
        trunk, data = self._trunk(), Collection.of(images, paths=paths)
        with tidy_memory(self.config_.device):
            return self._place(FreshCrops(data.images, data.keys, trunk, self.config_), data.paths)

    @torch.no_grad()
    def _place(self, views: Views, paths: list[str]) -> pd.DataFrame:
        network, config = self.network_, self.config_
        untrained = trainable_end(self._vit).to(config.device)

        def features(one: Tokens) -> tuple[np.ndarray, np.ndarray]:
            """As the run's images were clustered, and frozen."""
            z, frozen = network.last(one), untrained(one)
            if config.graph_on == "projection":
                z = network.project(z)[0]
            elif config.anchor:
                z = anchor(z, frozen)
            return unit(z.cpu().numpy())[0], unit(frozen.cpu().numpy())[0]

        return place_all(self.run_, map(features, _one_by_one(views)), paths, views.readable, config)

    def _trunk(self) -> Trunk:
        return Trunk(self._vit).to(self.config_.device)

    def predict_vectors(self, vectors: ArrayLike, *, paths: Iterable[str] | None = None) -> pd.DataFrame:
        """predict(), after fit_vectors(), on vectors [N, D] from the same model."""
        x, width = unit(check_vectors(vectors)), self.embeddings_.shape[1]
        if self.run_.manifest["input"] != "vectors":
            raise ValueError("this run was made from images, so it places images and not vectors")
        if x.shape[1] != width:
            raise ValueError(f"the run's vectors have {width} numbers each, and these have {x.shape[1]}")
        called = Collection.of_vectors(x, paths=paths).paths
        return place_all(self.run_, x, called, np.ones(len(x), bool), self.config_)

    def evaluate(self, truth: Truth = None) -> Evaluation:
        """The run's errors. `truth` is a table of path and label, or a class per image; a scored run has its own."""
        return evaluate_run(self.run_, truth, images=self._images)

    def save(self, folder: Folder) -> None:
        """Write the run folder. One that holds anything else is refused."""
        folder = Path(folder).expanduser()
        with claim(folder, self.run_.manifest):
            if not is_finished(folder):
                self.run_.write(folder)
        if self.config.report and not (folder / REPORT).exists():
            self.write_report(folder)

    def write_report(self, folder: Folder) -> None:
        """Write report.html. After load(), its thumbnails come from where the images were."""
        from mgce.curate.report import render  # here, since training needs no plotting

        run, folder, images = self.run_, Path(folder).expanduser(), self._images
        if not images and run.manifest["input"] == "images":
            images = [Path(run.manifest.get("source", "."), path) for path in run.assignments.path]
        trust = json.loads((folder / TRUST).read_bytes()) if (folder / TRUST).exists() else None
        page = render(run, images, trust, folder=folder)
        write_whole(folder / REPORT, lambda path: path.write_text(page, encoding="utf-8", errors="replace"))

    @classmethod
    def load(cls, folder: Folder, **settings: Any) -> Self:
        """Open a finished run, on any machine. `settings` may be the machine's, and `backbone` if its file moved."""
        if fixed := settings.keys() - MACHINE - {"backbone"}:
            raise ValueError(f"{', '.join(sorted(fixed))} cannot be set on a finished run")
        run = Run.read(Path(folder).expanduser())
        model = cls(**stored_settings(run.manifest) | settings)
        model._run, model.config_ = run, model.config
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
        network = Network(self._vit, len(run.names["known"]), self.config_)
        network.load_state_dict({name: run.tensors[f"network.{name}"] for name in network.state_dict()})
        return network.to(self.config_.device)

    @cached_property
    def _vit(self) -> VisionTransformer:
        if self.run_.manifest["input"] == "vectors":
            raise ValueError("this run was made from vectors, so it places vectors (an .npy file) and not images")
        backbone, size = self.config_.backbone, self.config_.image_size
        inside = {name.removeprefix("vit."): t for name, t in self.run_.tensors.items() if name.startswith("vit.")}
        if inside and backbone == self.run_.manifest["backbone"]:
            return rebuild(backbone, inside, size)
        vit = load_vit(backbone, size)
        if weights_fingerprint(vit) != self.run_.manifest["fingerprints"]["weights"]:
            raise ValueError(f"backbone {backbone!r} does not hold the weights that this run started from")
        return vit

    def __repr__(self) -> str:
        return f"MGCE({', '.join(f'{name}={getattr(self.config, name)!r}' for name in self.config.given_names)})"


def _settled(config: Config, out: Folder | None, n_images: int) -> Config:
    """If `out` holds this same call's run from a time of other defaults, that run's settings."""
    stored = None if out is None else read_manifest(Path(out).expanduser())
    own = (stored and as_stored(config, stored, n_images)) or config
    if kept := [f"{name}={value!r}" for name, value in vars(own).items() if value != getattr(config, name)]:
        say(f"The run in {out} keeps the defaults that it began with: {', '.join(kept)}.", config.verbose)
    return own


def _held_out(dataset: Dataset | None) -> Collection | None:
    """A benchmark's test images, with their true classes as labels."""
    if dataset is None or not (test := dataset.test):
        return None
    return Collection.of(test.images, [test.classes[c] for c in test.truth], test.paths)


def _one_by_one(views: Views) -> Iterator[Tokens]:
    """Each image's centre crop alone, so that no batch can sway an answer."""
    pieces = (np.arange(i, min(i + 64, len(views))) for i in range(0, len(views), 64))
    for tokens in views.stream((piece, np.zeros_like(piece)) for piece in pieces) if len(views) else ():
        yield from (Tokens(tokens.store, *one) for one in zip(tokens.rows.split(1), tokens.cls.split(1), strict=True))


def _checked_truth(data: Collection, truth: Iterable[Any] | None, config: Config) -> list[str | None] | None:
    check_labels(data.numbered(np.ones(len(data.paths), bool))[0], config)
    classes = None if truth is None else list(map(as_name, one_each("truth", truth, len(data.paths))))
    if classes and None in classes:
        raise ValueError(f"truth must name the class of every image, and lacks image {classes.index(None)}")
    return classes
