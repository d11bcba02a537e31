"""The MGCE estimator: fit, predict, save, load."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.exceptions import NotFittedError

from mgce.cluster.neighbours import unit
from mgce.config import Config, Settings, as_settings, resolve, revise
from mgce.data.collection import Collection, check_vectors
from mgce.data.dataset import Dataset
from mgce.data.images import ImageLike
from mgce.data.tables import Table
from mgce.evaluation.errors import Evaluation, Truth, evaluate_run
from mgce.network import Network
from mgce.runs.caption import summarise
from mgce.runs.fit import fit
from mgce.runs.fitted import Fitted, place_all
from mgce.runs.folder import REPORT, Run, claim, is_finished
from mgce.runs.inputs import Inputs
from mgce.runs.key import MACHINE, run_settings
from mgce.runs.places import Photographs, Place
from mgce.runs.rounds import Round, find_round

OnEpoch = Callable[[dict[str, Any]], object]


class MGCE:
    """Sorts unlabelled images into the known classes and into new ones. Every `Config` field is a keyword.

    `request` holds the settings that you gave, and `config` what they come to on this machine. After `fit`, the
    attributes that end in `_` hold what the run folder holds, and `config_` is what the run was made with.
    """

    def __init__(self, config: Config | None = None, **settings: Any) -> None:
        if config is not None and not isinstance(config, Config):
            raise ValueError(f"settings are keywords, as in MGCE(epochs=20), not MGCE({config!r})")
        self.request = settings if config is None else revise(as_settings(config), settings)
        self.config = resolve(self.request)
        self._fitted: Fitted | None = None
        self._images: list[ImageLike] = []

    def fit(
        self,
        images: Iterable[ImageLike],
        labels: Iterable[Any] | None = None,
        *,
        out: Place | None = None,
        paths: Iterable[str] | None = None,
        truth: Iterable[Any] | None = None,
        on_epoch: OnEpoch | None = None,
        on_frozen: Callable[[Run], object] | None = None,
        previous: Run | None = None,
    ) -> Self:
        """Train, and cluster the images.

        Args:
            images: files, PIL images or uint8 arrays.
            labels: a name per image, None where it is unlabelled.
            out: the run folder. The same call again resumes the run or, if it has finished, loads it.
            paths: what the result calls each image. By default the file as given, or its position.
            truth: every image's true class. It is used for scoring alone.
            on_epoch: is called with each row of `history_`, as a dict, when it is made.
            on_frozen: is called with the result of the frozen features, before training starts.
            previous: an earlier run on this collection, whose categories stay unless there is a clear reason.
        """
        inputs = Inputs.of(Collection.of(images, labels, paths), truth)
        return self._fit(self.request, inputs, out, previous=previous, on_epoch=on_epoch, on_frozen=on_frozen)

    def fit_dataset(self, dataset: Dataset, out: Place | None = None, *, on_epoch: OnEpoch | None = None) -> Self:
        """fit() on a benchmark, scored against its true classes, and on its held-out images if it has some."""
        return self._fit(self.request, Inputs.of_dataset(dataset), out, on_epoch=on_epoch)

    def fit_vectors(
        self,
        vectors: ArrayLike,
        labels: Iterable[Any] | None = None,
        *,
        out: Place | None = None,
        paths: Iterable[str] | None = None,
        truth: Iterable[Any] | None = None,
        previous: Run | None = None,
    ) -> Self:
        """fit() on vectors [N, D] from any model. Nothing trains, so this run has 0 epochs."""
        if self.config.extra_loss is not None:
            raise ValueError("vectors are clustered without training, so extra_loss would never run")
        x = unit(check_vectors(vectors))
        inputs = Inputs.of(Collection.of_vectors(x, labels, paths), truth, x)
        return self._fit(self.request | {"epochs": 0, "graph_on": "backbone"}, inputs, out, previous=previous)

    def _fit(self, request: Settings, inputs: Inputs, out: Place | None, **options: Any) -> Self:
        folder = None if out is None else Path(out).expanduser()
        self._fitted, self._images = fit(request, inputs, folder, **options), inputs.data.images
        if out is not None:
            self.save(out)  # the run is there already, so this only adds the report
        return self

    def transform(self, images: Iterable[ImageLike]) -> np.ndarray:
        """The trained features [N, D] of any images, as `embeddings_` has the run's. An unreadable one's are NaN."""
        return self.fitted_.transform(Collection.of(images))

    def attention(self, images: Iterable[ImageLike], frozen: bool = False) -> np.ndarray:
        """Where the last block's CLS token looks: [N, heads, rows, columns]. `frozen` gives it before training.

        What a head's weights lack of 1 is on the CLS token itself and any registers. An unreadable image's are NaN.
        """
        return self.fitted_.attention(Collection.of(images), frozen)

    def predict(self, images: Iterable[ImageLike], *, paths: Iterable[str] | None = None) -> pd.DataFrame:
        """Put new images in the categories, as reviewed so far, or call them outliers. Columns as `assignments_`."""
        self._say_if_outdated()
        return self.fitted_.predict(Collection.of(images, paths=paths))

    def predict_vectors(self, vectors: ArrayLike, *, paths: Iterable[str] | None = None) -> pd.DataFrame:
        """predict(), after fit_vectors(), on vectors [N, D] from the same model."""
        x, width = unit(check_vectors(vectors)), self.embeddings_.shape[1]
        if self.run_.manifest["input"] != "vectors":
            raise ValueError("this run was made from images, so it places images and not vectors")
        if x.shape[1] != width:
            raise ValueError(f"the run's vectors have {width} numbers each, and these have {x.shape[1]}")
        self._say_if_outdated()
        called = Collection.of_vectors(x, paths=paths).paths
        return place_all(self.fitted_.reviewed(), x, x, called, np.ones(len(x), bool), self.config_)

    def evaluate(self, truth: Truth = None, *, hierarchy: Table | None = None) -> Evaluation:
        """The run's errors, as `mgce.evaluate` gives them. A scored run has its own truth."""
        self._say_if_outdated()
        return evaluate_run(self.run_, truth, images=self._images, hierarchy=hierarchy)

    def save(self, folder: Place) -> None:
        """Write the run folder, with its review. One that holds anything else is refused."""
        folder = Path(folder).expanduser()
        with claim(folder, self.run_.manifest):
            if not is_finished(folder):
                self.run_.write(folder)
        if self.fitted_.round:
            self.fitted_.round.copy_review(folder)
        else:
            self.run_.folder = folder.resolve()
            self.fitted_.round = Round(self.run_.folder, self.run_)
        self._say_if_outdated()
        if self.config.report and not (folder / REPORT).exists():
            self.write_report(folder)

    def _say_if_outdated(self) -> None:
        if self.fitted_.round:
            self.fitted_.round.say_if_outdated(self.config.verbose)

    def write_report(self, folder: Place) -> None:
        """Write report.html. After load(), the photographs are sought relative to the run, then where they were."""
        from mgce.curate.report import write_report  # here, since training needs no plotting

        images = self._images
        if not images and self.run_.manifest["input"] == "images":
            photographs = Photographs(self.run_)
            photographs.say_if_moved(self.config.verbose)
            images = list(photographs.files) if photographs.found else []
        write_report(self.run_, images, Path(folder).expanduser())

    @classmethod
    def load(cls, folder: Place, round: int | None = None, **settings: Any) -> Self:
        """Open a finished run, on any machine: its latest round, or the one of that number.

        `settings` may be the machine's, and `backbone` if its file has moved.
        """
        if fixed := settings.keys() - MACHINE - {"backbone"}:
            raise ValueError(f"{', '.join(sorted(fixed))} cannot be set on a finished run")
        found = Round(find_round(folder, round, settings.get("verbose", True)))
        model = cls(**run_settings(found.run.manifest) | settings)
        model._fitted = Fitted(found.run, model.config)
        model._fitted.round = found
        return model

    def summary(self) -> str:
        """The run's setting and result, as the command line prints them."""
        return summarise(self.run_)

    @property
    def fitted_(self) -> Fitted:
        if self._fitted is None:
            raise NotFittedError("this MGCE has not been fitted: call fit() or MGCE.load() first")
        return self._fitted

    @property
    def config_(self) -> Config:
        return self.fitted_.config

    @property
    def run_(self) -> Run:
        return self.fitted_.run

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

    @property
    def network_(self) -> Network:
        """The trained last block and heads."""
        return self.fitted_.network

    def __repr__(self) -> str:
        return f"MGCE({', '.join(f'{name}={value!r}' for name, value in self.request.items())})"
