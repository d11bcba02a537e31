"""From studies, data sets and seeds to the distinct runs that they need. Nothing here trains."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from mgce.cluster.estimator import check_count
from mgce.config import PRESETS, Config, resolve
from mgce.data.benchmarks import check_name, load_dataset
from mgce.data.dataset import Dataset
from mgce.machine.devices import GPU_DEFAULTS
from mgce.runs.folder import dataset_folder, is_finished
from mgce.runs.inputs import Inputs
from mgce.runs.key import CODE, MACHINE, run_key, run_settings
from mgce.studies.catalogue import Variant
from mgce.studies.ledger import Entry, Ledger, read_entry
from mgce.studies.own import find_studies
from mgce.studies.readouts import CLUSTERERS, READOUTS

Readout = tuple[str, bool]  # its name, and whether K is given
BATCH_SETS = {"seed": "--seeds", "n_categories": "each study", "preset": "--datasets"}
_SPLIT = ("known", "known_share", "label_share", "test_share", "split_seed")


@dataclass
class Job:
    """One run, and the scores that are wanted of it."""

    dataset: str
    config: Config
    folder: Path
    title: str  # of the first variant that asked for it
    readouts: set[Readout] = field(default_factory=set)
    case: bool = False  # whether the case study follows it
    recorded: Entry | None = None  # its line in the ledger, if that has all that is wanted

    @property
    def notebook(self) -> Path:
        return self.folder.parent / "notebooks" / f"{self.folder.name}.ipynb"

    @property
    def done(self) -> bool:
        scored = is_finished(self.folder) and all(score_file(self.folder, *r).exists() for r in self.readouts)
        return scored or self.recorded is not None

    def entry(self, data: Dataset) -> Entry:
        """What the tables need of a job that is done."""
        if self.recorded:
            return self.recorded
        scores = {score_name(*r): json.loads(score_file(self.folder, *r).read_bytes()) for r in sorted(self.readouts)}
        return read_entry(self.folder, scores, data if self.case else None)


class Cell(NamedTuple):
    """A row of a study's table."""

    study: str
    variant: str
    job: Job
    readout: Readout


def score_name(readout: str, known_k: bool) -> str:
    return f"{readout}-K-{'given' if known_k else 'unknown'}"


def score_file(run: Path, readout: str, known_k: bool) -> Path:
    return run.parent / "scores" / f"{run.name}-{score_name(readout, known_k)}.json"


class Plan:
    """Checks every name and setting, loads the data sets, and lists `cells` and their distinct `jobs`.

    `settings` are `Config` fields, and `load_dataset`'s options for the split. `remote` plans for another machine,
    which picks its own device, and `remote_gpu` for one with a GPU.
    """

    def __init__(
        self,
        studies: Sequence[str | Path],
        datasets: Sequence[str | Path],
        data: str | Path | None,
        out: str | Path,
        seeds: int = 1,
        *,
        per_class: int | None = None,
        class_share: float | None = None,
        download: bool = True,
        remote: bool = False,
        remote_gpu: bool = False,
        **settings: Any,
    ) -> None:
        self.about = find_studies(studies)
        if not 1 <= seeds <= 100:
            raise ValueError(f"seeds is how many seeds to run, from 1 to 100, not {seeds}")
        for name in settings.keys() & BATCH_SETS:
            raise ValueError(f"{name} cannot be given here: {BATCH_SETS[name]} sets it")
        self.studies = list(self.about)
        self.data, self.out = data and Path(data).expanduser().absolute(), Path(out).expanduser().absolute()
        self.cut: dict[str, Any] = {"per_class": per_class, "class_share": class_share}
        self.split = {name: settings.pop(name) for name in _SPLIT if name in settings}
        self.settings, self.remote, self.remote_gpu = settings, remote or remote_gpu, remote_gpu
        self.datasets: dict[str, Dataset] = {}
        variants = [(name, *item) for name, study in self.about.items() for item in study.variants.items()]
        for source in datasets:  # before any data set is read, let alone downloaded
            check_name(source)
            self._check(str(source), variants)
        for source in datasets:
            images = load_dataset(source, self.data, download=download, **self.split).cut(**self.cut)
            if self.datasets.setdefault(images.name, images).root != images.root:
                raise ValueError(f"two data sets are called {images.name!r}: rename one folder, or link to it")

        self.cells: list[Cell] = []
        self.jobs: dict[Path, Job] = {}
        for images in self.datasets.values() if variants else ():
            _check_files(images)
            fingerprint = Inputs.of_dataset(images).fingerprint
            for (study, title, variant), seed in product(variants, range(seeds)):
                self._add(images, fingerprint, study, title, variant, seed)
            self._recall(images, fingerprint)

    def _check(self, dataset: str, variants: list[tuple[str, str, Variant]]) -> None:
        self.config(dataset, {}, 0, 1)
        for study, title, variant in variants:
            try:
                config = self.config(dataset, variant, 0, 1)
                if any(not isinstance(code, str | None) for code in (config.extra_loss, config.clusterer)):
                    raise ValueError("a run has a process of its own, so name its loss or clusterer as FILE.py:NAME")
            except ValueError as error:
                raise ValueError(f"study {study}, variant {title!r}: {error}") from None

    def _add(self, images: Dataset, fingerprint: str, study: str, title: str, variant: Variant, seed: int) -> None:
        config = self.config(images.name, variant, seed, images.n_classes)
        check_count(config.n_categories, images.y)
        folder = dataset_folder(self.out, config, images, fingerprint)
        job = self.jobs.setdefault(folder, Job(images.name, config, folder, f"{study}: {title}"))
        job.readouts.add(readout := (variant.get("readout", "infomap"), variant.get("known_k", False)))
        job.case |= self.about[study].plot == "case" and config.epochs > 0
        self.cells.append(Cell(study, title, job, readout))

    def _recall(self, images: Dataset, fingerprint: str) -> None:
        """Find the jobs that the ledger has."""
        ledger, jobs = self.ledger(images.name), [job for job in self.jobs.values() if job.dataset == images.name]
        for job in jobs:
            entry = ledger.find(run_key(job.config, fingerprint))
            wanted = {score_name(*readout) for readout in job.readouts}
            if entry and wanted <= entry["scores"].keys() and ("case" in entry or not job.case):
                job.recorded = entry

    def ledger(self, dataset: str) -> Ledger:
        return Ledger(self.out / "figures" / dataset / "runs.jsonl")

    def config(self, dataset: str, variant: Variant, seed: int, n_classes: int) -> Config:
        """The variant's settings beat the batch's."""
        preset = self.datasets[dataset].preset if dataset in self.datasets else dataset if dataset in PRESETS else None
        settings: dict[str, Any] = self.settings | variant | {"preset": preset, "seed": seed}
        settings |= settings.pop("on", {}).get(dataset, {})
        readout, known_k = settings.pop("readout", "infomap"), settings.pop("known_k", False)
        if readout not in READOUTS:
            raise ValueError(f"readout must be one of {', '.join(READOUTS)}, not {readout!r}")
        if known_k and readout not in CLUSTERERS:
            settings["n_categories"] = n_classes
        if self.remote_gpu:
            settings = {k: v for k, v in GPU_DEFAULTS.items() if k not in PRESETS.get(str(preset), {})} | settings
        if self.remote:  # only to plan with: `parameters` passes the device on as it was given
            settings["device"] = "cpu"
        return resolve(settings, len(self.datasets[dataset]) if dataset in self.datasets else None)

    def parameters(self, dataset: str, config: Config) -> dict[str, Any]:
        """For a notebook. Every setting is spelt out, so that another machine's defaults cannot change the run."""
        machine = {name: value for name, value in self.settings.items() if name in MACHINE}
        settings = run_settings(config) | {name: getattr(config, name) for name in CODE} | machine
        named = {name: settings.pop(name) for name in ("backbone", "epochs", "seed")}
        images = self.datasets[dataset]
        where = {"dataset": images.preset or str(images.root), "data": self.data and str(self.data)}
        return where | {"out": str(self.out)} | named | self.cut | {"settings": settings | self.split}

    def describe(self) -> str:
        """A line per run, and the work that is left."""
        lines, epochs = [], 0
        for job in self.jobs.values():
            state = "done" if job.done else "score" if is_finished(job.folder) else "train"
            epochs += job.config.epochs * (state == "train")
            lines.append(f"{state:5}  {job.dataset}/{job.folder.name}  seed {job.config.seed}  {job.title}")
        left = sum(not job.done for job in self.jobs.values())
        total = (
            f"{len(self.cells)} results need {len(self.jobs)} runs; {left} are left, with {epochs:,} epochs to train"
        )
        return "\n".join([*lines, total])


def _check_files(data: Dataset) -> None:
    if missing := [image for image in data.images if isinstance(image, Path) and not image.is_file()]:
        raise FileNotFoundError(f"{len(missing):,} of {data.name}'s image files are missing, first {missing[0]}")
