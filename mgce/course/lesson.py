"""A notebook's parameters, turned into its data, its runs and its saved figures; for notebook 9, into a folder."""

import hashlib
import inspect
import json
import textwrap
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from IPython.display import Markdown, display
from pathvalidate import sanitize_filename
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer
from torch import Tensor

from mgce.cluster.neighbours import nearest, unit
from mgce.config import resolve
from mgce.curate.source import Source
from mgce.data.benchmarks import as_typed, load_dataset
from mgce.data.collection import Collection
from mgce.data.dataset import Dataset
from mgce.data.images import read_image
from mgce.data.split_options import SPLIT_OPTIONS
from mgce.experts import prototypes
from mgce.model import MGCE, OnEpoch
from mgce.runs.caption import describe_setting
from mgce.runs.folder import dataset_folder, is_finished, run_name, weights_fingerprints, write_whole
from mgce.runs.inputs import Inputs
from mgce.studies.catalogue import Variant
from mgce.studies.readouts import CLUSTERERS, read_out, readout_of
from mgce.viz.style import Plot, caption

CLASSES, IMAGES, LABELS = 5, 60, 10  # of a sample: known classes and as many new ones; images and labels of each
PARAMETERS = ("dataset", "data", "backbone", "image_size", "epochs", "seed", "out", "per_class", "class_share")


class Lesson:
    """`dataset` is a benchmark's name, or a folder with a subfolder per class. None is a setting's default.

    `per_class` and `class_share` cut the data set down. `load_dataset`'s options choose the split. Any other
    `Config` field applies to all of the lesson's runs.
    """

    def __init__(
        self,
        dataset: str = "demo",
        data: str | None = None,
        backbone: str | None = None,
        epochs: int | None = None,
        seed: int = 0,
        out: str = "runs/course",
        per_class: int | None = None,
        class_share: float | None = None,
        **settings: Any,
    ) -> None:
        split = {name: settings.pop(name, None) for name in SPLIT_OPTIONS}
        self.data = load_dataset(dataset, data, per_class=per_class, class_share=class_share, **split)
        given = {"preset": self.data.preset, "backbone": backbone, "epochs": epochs, "seed": seed, "report": False}
        self.settings: dict[str, Any] = {name: value for name, value in (given | settings).items() if value is not None}
        self.config = resolve(self.settings, len(self.data))
        self.out = Path(as_typed(out)).expanduser() / self.data.name

    @classmethod
    def from_parameters(cls, variables: dict[str, Any], **settings: Any) -> Self:
        """From a notebook's `globals()`, which hold its parameters."""
        return cls(**{name: variables[name] for name in (*PARAMETERS, *SPLIT_OPTIONS) if name in variables} | settings)

    @cached_property
    def frozen(self) -> MGCE:
        """No training: the backbone's features, Algorithm 1's k, and Semi-Infomap on them."""
        return self.run(epochs=0, k=self.config.k)

    def run(self, on_epoch: OnEpoch | None = None, data: Dataset | None = None, **settings: Any) -> MGCE:
        """Loaded if any notebook has finished these settings, else trained. k is the frozen run's.

        `data` are the lesson's images in another order.
        """
        model = MGCE(**self.settings | settings)
        if "k" not in settings and not is_finished(self.folder(model, data)):  # `mgce reproduce` leaves k on auto
            model = MGCE(**model.request | {"k": self.frozen.metrics_["k"]})
        folder = self.folder(model, data)
        if is_finished(folder):
            model.request["verbose"] = False
        return model.fit_dataset(data or self.data, folder, on_epoch=on_epoch)

    def run_variant(self, variant: Variant, seed: int) -> tuple[MGCE, dict[str, Any]]:
        """A method as a study names it -> its run, and its scores by its own readout."""
        settings = variant | variant.get("on", {}).get(self.data.name, {}) | {"seed": seed}
        readout, data = readout_of(settings), self.data.shuffled() if settings.get("shuffled") else self.data
        if readout.known_k and readout.name not in CLUSTERERS:
            settings["n_categories"] = data.n_classes
        settings = {name: x for name, x in settings.items() if name not in ("known_k", "readout", "shuffled", "on")}
        model = self.run(data=data, **settings)
        return model, read_out(model, data, *readout) | {"k_given": readout.known_k or "n_categories" in settings}

    def folder(self, model: MGCE, data: Dataset | None = None) -> Path:
        return dataset_folder(self.out.parent, resolve(model.request, len(self.data)), data or self.data)

    @cached_property
    def focus(self) -> np.ndarray:
        """Rows of at most ten classes: few enough to draw, and to cluster while a slider moves."""
        old, new = (np.unique(self.data.truth[rows])[:CLASSES] for rows in (self.data.is_old, ~self.data.is_old))
        return self.data.first_of_each([*old, *new], IMAGES)

    @cached_property
    def few(self) -> Dataset:
        """The images of `focus`."""
        return self.data.subset(self.focus)

    @property
    def few_k(self) -> int:
        """The frozen run's k, shrunk as the classes are in `few`."""
        share = len(self.few) / np.isin(self.data.truth, self.few.truth).sum()
        return max(round(self.frozen.metrics_["k"] * share), 4)

    def captioned(self, figure: Plot, model: MGCE, n_images: int | None = None) -> Plot:
        """With the setting of the run that it was measured on, and how many images it is about, if not all."""
        part = "" if n_images in (None, len(self.data)) else f"{n_images:,} of the images · "
        idle = () if model.config.epochs else ("recipe", "k", "k_given", "settings")  # it clusters in its own way
        return caption(figure, part + describe_setting(model.run_, without=idle))

    def show(
        self,
        figure: Plot,
        name: str,
        model: MGCE | None = None,
        table: pd.DataFrame | None = None,
        n_images: int | None = None,
    ) -> None:
        """Display a figure and save it, with `table` beside it. `model` and `n_images` are for its caption."""
        if model and not figure.get_supxlabel():
            self.captioned(figure, model, n_images)
        folder = self.out / "figures"
        folder.mkdir(parents=True, exist_ok=True)
        figure.save(folder / name)
        if table is not None:
            table.to_csv(folder / f"{name}.csv", index=table.index.name is not None, float_format="%.4g")
        size = {"image/png": {"width": round(100 * figure.get_figwidth())}}
        display({"image/png": (folder / f"{name}.png").read_bytes(), "text/plain": name}, metadata=size, raw=True)


def accuracies(models: dict[str, MGCE]) -> pd.DataFrame:
    """A row per run."""
    table = pd.DataFrame([model.metrics_ for model in models.values()], pd.Index(list(models), name="method"))
    return table[["all", "old", "new"]].rename(columns=str.title)


def shared_with_neighbours(data: Dataset, z: np.ndarray) -> pd.Series:
    """The share of an image's ten nearest that have its class and, on the demo, its typeface and its colours."""
    traits = pd.DataFrame({"class": data.truth})
    if data.attributes is not None:
        traits[["typeface", "background", "ink"]] = data.attributes[["typeface", "colour", "ink"]].to_numpy()
    neighbours = nearest(unit(z), 11).ids
    return traits.apply(lambda trait: (trait.to_numpy()[neighbours] == trait.to_numpy()[:, None]).mean())


@torch.no_grad()
def expert_state(model: MGCE) -> tuple[Tensor, Tensor, Tensor]:
    """After the last epoch: the projections v [E, N, D], and the memory mu [E, C, D], live [E, C]."""
    z = torch.from_numpy(model.embeddings_).nan_to_num().to(model.config.device)
    v = torch.cat([model.network_.expert_heads(piece).cpu() for piece in z.split(4096)], 1)
    return v, *prototypes(v, torch.from_numpy(model.trace_["concepts"][-1]).long())


def source(*functions: Any) -> None:
    """Display the package's own code. In a narrow window it scrolls, where Markdown would break it in mid-word."""
    code = "\n\n".join(textwrap.dedent(inspect.getsource(function)) for function in functions)
    file = Path(inspect.getfile(inspect.unwrap(functions[0]))).name
    style = "white-space: pre; word-wrap: normal; overflow-x: auto; font-size: 12px; padding: 0.6em"
    page = highlight(f"# {file}\n{code}", PythonLexer(), HtmlFormatter(prestyles=style))
    names = [f"{function.__module__}:{function.__qualname__}" for function in functions]  # a test compares them
    display({"text/html": page, "text/plain": code}, metadata={"source_of": names}, raw=True)


def note(text: str) -> None:
    """Display prose that holds numbers from this run."""
    display(Markdown(text))


def plain(name: str) -> str:
    """A class's name, safe inside `note`."""
    return "".join(c if c.isalnum() or c == " " else f"&#{ord(c)};" for c in name)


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
