"""From studies, data sets and seeds to the distinct runs that they need. Nothing here trains."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from mgce.cluster.estimator import check_count
from mgce.config import AUTHORS_K, PRESETS, Config, resolve
from mgce.data.benchmarks import check_name, load_dataset
from mgce.data.dataset import Dataset
from mgce.data.split_options import SPLIT_OPTIONS
from mgce.machine.devices import GPU_DEFAULTS
from mgce.runs.folder import dataset_folder, is_finished
from mgce.runs.inputs import Inputs
from mgce.runs.key import CODE, MACHINE, run_key, run_settings
from mgce.studies.catalogue import LAPTOP, QUICK_PAPER, Variant
from mgce.studies.ledger import Entry, Ledger
from mgce.studies.outside import features_fingerprint, score_predictions
from mgce.studies.own import find_studies
from mgce.studies.readouts import CLUSTERERS, Readout, readout_of

MOST_SEEDS = 100
_OF_A_VARIANT = ("known_k", "readout", "features", "predictions", "on", "laptop_only")
BATCH_SETS = {"seed": "--seeds", "preset": "--datasets"} | dict.fromkeys(["n_categories", *_OF_A_VARIANT], "each study")
_NOT_SETTINGS = (*_OF_A_VARIANT, *SPLIT_OPTIONS)


@dataclass
class SplitDataset:
    """A data set under one split."""

    data: Dataset
    source: str | Path  # its name or folder, as the user gave it
    split: dict[str, Any]  # load_dataset's options

    @cached_property
    def fingerprint(self) -> str:
        if missing := [image for image in self.data.images if isinstance(image, Path) and not image.is_file()]:
            raise FileNotFoundError(f"{len(missing):,} images of {self.data.name} are missing, first {missing[0]}")
        return Inputs.of_dataset(self.data).fingerprint


@dataclass(eq=False)
class Job:
    """One run, and what is wanted of it."""

    images: SplitDataset
    config: Config
    features: str | None  # a file of vectors that stands in for the images
    fingerprint: str  # of the images or vectors, with their labels
    title: str = ""  # of the first variant that asked for it
    readouts: set[Readout] = field(default_factory=set)
    case: bool = False  # whether the case study follows it

    @cached_property
    def key(self) -> str:
        return run_key(self.config, self.fingerprint)


class Cell(NamedTuple):
    """A row of a study's table. It comes from a job, or it is the `scores` of another program's predictions."""

    study: str
    variant: str
    seed: int
    images: SplitDataset
    readout: Readout
    job: Job | None
    default: bool = False  # whether this variant is the method as it stands
    scores: dict[str, Any] | None = None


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
        quick_paper: bool = False,
        laptop: bool = False,
        per_class: int | None = None,
        class_share: float | None = None,
        download: bool = True,
        remote: bool = False,
        remote_gpu: bool = False,
        **settings: Any,
    ) -> None:
        if not 1 <= seeds <= MOST_SEEDS:
            raise ValueError(f"seeds is how many seeds to run, from 1 to {MOST_SEEDS}, not {seeds}")
        for name, setter in BATCH_SETS.items():
            if name in settings:
                raise ValueError(f"{name} cannot be given here: {setter} sets it")
        if quick_paper and laptop:
            raise ValueError("--quick-paper and --laptop are two settings, and no table mixes them: give one")
        self.studies = find_studies(studies)
        self.data = Path(data).expanduser().absolute() if data else None
        self.out = Path(out).expanduser().absolute()
        self.figures = self.out / "figures" / ("laptop" if laptop else "")
        self.seeds, self.settings, self.laptop = seeds, settings, laptop
        self.budget = LAPTOP if laptop else QUICK_PAPER if quick_paper else {}
        self.cut: dict[str, Any] = {"per_class": per_class, "class_share": class_share}
        self.download = download
        self.remote = remote or remote_gpu
        self.remote_gpu = remote_gpu

        self.datasets: dict[str, SplitDataset] = {}  # under the batch's own split
        self.ledgers: dict[str, Ledger] = {}
        self.cells: list[Cell] = []
        self.jobs: dict[tuple[str, str], Job] = {}  # by data set and run key
        self._loaded: dict[str, SplitDataset] = {}

        variants = [(name, *item) for name, study in self.studies.items() for item in study.variants.items()]
        variants = [(*names, variant) for *names, variant in variants if laptop or not variant.get("laptop_only")]
        for source in datasets:  # a wrong name or setting shows before any data set is read, let alone downloaded
            check_name(source)
            self.config(str(source), {}, seed=0, n_classes=1)
            for study, title, variant in variants:
                with _blaming(study, title):
                    self.config(str(source), variant, seed=0, n_classes=1)
        for source in datasets:
            images = self._images(source, {})
            name = images.data.name
            if self.datasets.setdefault(name, images).data.root != images.data.root:
                raise ValueError(f"two data sets are called {name!r}: rename one folder, or link to it")
            self.ledgers[name] = Ledger(self.figures / name / "runs.jsonl")
        for name in self.datasets:
            for study, title, variant in variants:
                with _blaming(study, title):
                    self._add(name, study, title, _for_dataset(name, variant))

    def _add(self, dataset: str, study: str, title: str, variant: Variant) -> None:
        """A cell for each seed that was asked for, and for each further one that the ledger has."""
        images = self._images(self.datasets[dataset].source, variant)
        readout = readout_of(variant)
        if "predictions" in variant:
            for seed, scores in enumerate(score_predictions(variant["predictions"], images.data)):
                self.cells.append(Cell(study, title, seed, images, readout, None, scores=scores))
            return
        features = variant.get("features")
        fingerprint = features_fingerprint(features, images.data) if features else images.fingerprint
        default = self._is_default(dataset, variant, fingerprint)
        for seed in range(MOST_SEEDS):
            config = self.config(dataset, variant, seed, images.data.n_classes, len(images.data))
            check_count(config.n_categories, images.data.y)
            case = self.studies[study].plot == "case" and config.epochs > 0
            wanted = Job(images, config, features, fingerprint, f"{study}: {title}", {readout}, case)
            if seed >= self.seeds and not self.entry(wanted):
                break
            # Variants with one run key share a job, which collects what each of them wants of it.
            job = self.jobs.setdefault((dataset, wanted.key), wanted)
            job.readouts.add(readout)
            job.case |= case
            self.cells.append(Cell(study, title, seed, images, readout, job, default))

    def _is_default(self, dataset: str, variant: Variant, fingerprint: str) -> bool:
        """Whether the variant changes nothing of the batch's method or split. It may give K."""
        images, readout = self.datasets[dataset], readout_of(variant)
        n_classes, n_images = images.data.n_classes, len(images.data)
        own = self.config(dataset, variant, 0, n_classes, n_images)
        plain = self.config(dataset, {"known_k": readout.known_k}, 0, n_classes, n_images)
        return readout.name == "infomap" and run_key(own, fingerprint) == run_key(plain, images.fingerprint)

    def _images(self, source: str | Path, variant: Variant) -> SplitDataset:
        """The data set under this variant's split. Each is loaded once."""
        split = {name: value for name, value in (self.settings | variant).items() if name in SPLIT_OPTIONS}
        if (key := repr([source, split])) not in self._loaded:
            data = load_dataset(source, self.data, download=self.download, **split).cut(**self.cut)
            self._loaded[key] = SplitDataset(data, source, split)
        return self._loaded[key]

    def config(self, dataset: str, variant: Variant, seed: int, n_classes: int, n_images: int | None = None) -> Config:
        """The variant's settings beat the batch's, which beat those of --quick-paper or --laptop."""
        variant = _for_dataset(dataset, variant)
        if dataset in self.datasets:
            preset = self.datasets[dataset].data.preset
        else:  # not read yet
            preset = dataset if dataset in PRESETS else None
        base = self.budget | {"k": AUTHORS_K.get(str(preset), "auto")} if self.budget else {}
        given = base | self.settings | variant | {"preset": preset, "seed": seed}
        request = {name: value for name, value in given.items() if name not in _NOT_SETTINGS}
        if any(not isinstance(request.get(name), str | None) for name in CODE):
            raise ValueError("a run has a process of its own, so name its loss or clusterer as FILE.py:NAME")
        readout = readout_of(variant)
        if readout.known_k and readout.name not in CLUSTERERS:
            request["n_categories"] = n_classes
        if "features" in variant:
            request |= {"epochs": 0, "graph_on": "backbone"}
        if self.remote:  # only to plan with: `arguments` passes the device on as it was given
            request["device"] = "cpu"
        return resolve(request, n_images, card=GPU_DEFAULTS if self.remote_gpu else None)

    def entry(self, job: Job, only: Readout | None = None) -> Entry | None:
        """The job's line in the ledger, if that has all that is wanted of it, or else the `only` score asked for."""
        entry = self.ledgers[job.images.data.name].find(job.key)
        if entry and only:
            return entry if str(only) in entry["scores"] else None
        if not entry or (job.case and "case" not in entry):
            return None
        return entry if all(str(readout) in entry["scores"] for readout in job.readouts) else None

    def left(self) -> list[Job]:
        return [job for job in self.jobs.values() if not self.entry(job)]

    def case_run(self, dataset: str) -> Job | None:
        """The first seed's run of the case study, if its folder is at hand."""
        for (name, _), job in self.jobs.items():
            if name == dataset and job.case and job.config.seed == 0 and is_finished(self.folder(job)):
                return job
        return None

    def studies_of(self, jobs: Iterable[Job]) -> set[str]:
        wanted = set(jobs)
        return {cell.study for cell in self.cells if cell.job in wanted}

    def folder(self, job: Job) -> Path:
        return dataset_folder(self.out, job.config, job.images.data, job.fingerprint)

    def arguments(self, job: Job) -> dict[str, Any]:
        """For `train_and_score`. Every setting is spelt out, so that another machine's defaults change nothing."""
        machine = {"report": False} | {name: value for name, value in self.settings.items() if name in MACHINE}
        code = {name: getattr(job.config, name) for name in CODE}
        data = job.images.data
        return {
            "dataset": {"name": data.preset or data.root, "data": self.data, **job.images.split},
            "cut": self.cut,
            "settings": run_settings(job.config) | code | machine,
            "features": job.features,
            "readouts": sorted(map(tuple, job.readouts)),
            "case": job.case,
            "folder": self.folder(job),
        }

    def describe(self) -> str:
        """A line per run, and then one on the work that is left."""
        lines, epochs = [], 0
        for job in self.jobs.values():
            entry = self.entry(job)
            name = entry["run"] if entry else self.folder(job).name
            state = "done" if entry else "score" if is_finished(self.folder(job)) else "train"
            epochs += job.config.epochs if state == "train" else 0
            lines.append(f"{state:5}  {job.images.data.name}/{name}  seed {job.config.seed}  {job.title}")
        needed = f"{len(self.cells)} results need {len(self.jobs)} runs"
        return "\n".join([*lines, f"{needed}; {len(self.left())} are left, with {epochs:,} epochs to train"])


def _for_dataset(dataset: str, variant: Variant) -> Variant:
    """With the settings that it has for this data set alone."""
    return variant | variant.get("on", {}).get(dataset, {})


@contextmanager
def _blaming(study: str, title: str) -> Iterator[None]:
    """Say which variant a complaint is about."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"study {study}, variant {title!r}: {error}") from None
