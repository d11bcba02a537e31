"""From studies, data sets and seeds to the distinct runs that they need. Nothing here trains."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from mgce.backbone.vit import Trunk
from mgce.backbone.weights import load_vit
from mgce.bank.fill import bank_bytes
from mgce.cluster.estimator import check_count
from mgce.config import AUTHORS_K, PRESETS, Config, Settings, resolve
from mgce.data.benchmarks import check_name, load_dataset
from mgce.data.dataset import Dataset
from mgce.data.split_options import SPLIT_OPTIONS
from mgce.machine.devices import CLUSTER, card_defaults
from mgce.machine.progress import size_text
from mgce.runs.folder import dataset_folder, is_finished, weights_fingerprints
from mgce.runs.key import CODE, MACHINE, Fingerprints, run_key, run_settings
from mgce.studies.batch import Task
from mgce.studies.catalogue import LAPTOP, QUICK_PAPER, Variant
from mgce.studies.ledger import Entry, Ledger
from mgce.studies.outside import Features, score_predictions
from mgce.studies.own import find_studies
from mgce.studies.readouts import CLUSTERERS, Readout, readout_of
from mgce.studies.work import Job, SplitDataset, train_and_score

MOST_SEEDS = 100
_OF_A_VARIANT = ("known_k", "readout", "features", "paths", "predictions", "shuffled", "on", "laptop_only")
BATCH_SETS = {"seed": "--seeds", "preset": "--datasets"} | dict.fromkeys(["n_categories", *_OF_A_VARIANT], "each study")
_NOT_SETTINGS = (*_OF_A_VARIANT, *SPLIT_OPTIONS)


class Backbone(NamedTuple):
    fingerprints: Fingerprints
    shape: tuple[int, int]  # of a view's tokens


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
        self._backbones: dict[tuple[str, int], Backbone] = {}  # by name and image size

        variants = [(name, *item) for name, study in self.studies.items() for item in study.variants.items()]
        variants = [(name, title, one) for name, title, one in variants if laptop or not one.get("laptop_only")]
        for source in datasets:  # a wrong name or setting shows before any data set is read, let alone downloaded
            check_name(source)
            self.config(str(source), {}, seed=0, n_classes=1)
            for study, title, variant in variants:
                with _blaming(study, title):
                    self.config(str(source), variant, seed=0, n_classes=1)
        for source in datasets:
            images = self._images(source, {})
            name = images.data.name
            if name == "laptop":
                raise ValueError("the results of --laptop go to figures/laptop, so no data set can be called that")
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
        if readout.known_k and variant.get("n_categories") not in (None, images.data.n_classes):
            raise ValueError(f"known_k gives K = {images.data.n_classes}, and n_categories another: give one of them")
        if "predictions" in variant:
            for seed, scores in enumerate(score_predictions(variant["predictions"], images.data)):
                self.cells.append(Cell(study, title, seed, images, readout, None, scores=scores))
            return
        features = self._features(dataset, variant, images.data) if "features" in variant else None
        default = self._is_default(dataset, variant, images)
        for seed in range(MOST_SEEDS):
            config = self.config(dataset, variant, seed, images.data.n_classes, len(images.data))
            check_count(config.n_categories, images.data.y)
            weights = {} if features else self._backbone(config).fingerprints
            fingerprints = (features or images).fingerprints | weights
            case = self.studies[study].plot == "case" and config.epochs > 0
            wanted = Job(images, config, features, fingerprints, f"{study}: {title}", {readout}, case)
            if seed >= self.seeds and not self.entry(wanted):
                break
            # Variants with one run key share a job, which collects what each of them wants of it.
            job = self.jobs.setdefault((dataset, run_key(config, fingerprints)), wanted)
            job.readouts.add(readout)
            job.case |= case
            self.cells.append(Cell(study, title, seed, images, readout, job, default))

    def _is_default(self, dataset: str, variant: Variant, images: SplitDataset) -> bool:
        """Whether the variant changes nothing of the batch's method or split. It may give K."""
        usual, readout = self.datasets[dataset], readout_of(variant)
        if readout.name != "infomap" or "features" in variant:
            return False
        sizes = usual.data.n_classes, len(usual.data)
        own, plain = (self.config(dataset, one, 0, *sizes) for one in (variant, {"known_k": readout.known_k}))
        same_images = images is usual or images.fingerprints == usual.fingerprints
        return same_images and own.backbone == plain.backbone and run_key(own, {}) == run_key(plain, {})

    def _images(self, source: str | Path, variant: Variant) -> SplitDataset:
        """The data set under this variant's split. Each is loaded once."""
        split = {name: value for name, value in (self.settings | variant).items() if name in SPLIT_OPTIONS}
        shuffled = bool(variant.get("shuffled"))
        if (key := repr([source, split, shuffled])) not in self._loaded:
            self._loaded[key] = SplitDataset(source, {"data": self.data, **split, **self.cut}, shuffled, self.download)
        return self._loaded[key]

    def _features(self, dataset: str, variant: Variant, data: Dataset) -> Features:
        """Their rows may also be of images that this split or its cut leaves out."""
        kept: dict[str, Any] = {name: data.split_options.get(name) for name in ("split", "official_test")}
        whole = load_dataset(self.datasets[dataset].source, self.data, **kept)
        return Features.of(variant["features"], variant.get("paths"), data, whole)

    def _backbone(self, config: Config) -> Backbone:
        if (which := (config.backbone, config.image_size)) not in self._backbones:
            vit = load_vit(*which)
            self._backbones[which] = Backbone(weights_fingerprints(config, vit), Trunk(vit).shape)
        return self._backbones[which]

    def config(self, dataset: str, variant: Variant, seed: int, n_classes: int, n_images: int | None = None) -> Config:
        """The variant's settings beat the batch's, which beat those of --quick-paper or --laptop."""
        variant = _for_dataset(dataset, variant)
        _refuse_idle_keys(variant)
        if dataset in self.datasets:
            preset = self.datasets[dataset].data.preset
        else:  # not read yet
            preset = dataset if dataset in PRESETS else None
        base = self.budget | {"k": AUTHORS_K.get(str(preset), "auto")} if self.budget else {}
        if owned := variant.keys() & {"seed", "preset"}:
            raise ValueError(f"{min(owned)} cannot be given here: {BATCH_SETS[min(owned)]} sets it")
        given = base | self.settings | variant | {"preset": preset, "seed": seed}
        request = {name: value for name, value in given.items() if name not in _NOT_SETTINGS}
        if any(not isinstance(request.get(name), str | None) for name in CODE):
            raise ValueError("a run has a process of its own, so name its loss or clusterer as FILE.py:NAME")
        readout = readout_of(variant)
        if readout.known_k and readout.name not in CLUSTERERS:
            request["n_categories"] = n_classes
        if "features" in variant:
            request |= {"epochs": 0, "graph_on": "backbone"}
        if self.remote:  # only to plan with: `settings_of` passes the device on as it was given
            request["device"] = "cpu"
        config = resolve(request, n_images, card=card_defaults(CLUSTER, n_images) if self.remote_gpu else None)
        if "predictions" not in variant:
            readout.check(config)
        return config

    def entry(self, job: Job) -> Entry | None:
        """The job's line in the ledger, if that has all that is wanted of it."""
        entry = self.ledgers[job.images.data.name].find(job.config, job.fingerprints)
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
        return dataset_folder(self.out, job.config, job.images.data, job.fingerprints)

    def settings_of(self, job: Job) -> Settings:
        """Every setting is spelt out, so that another machine's defaults change nothing."""
        machine = {"report": False} | {name: value for name, value in self.settings.items() if name in MACHINE}
        return run_settings(job.config) | {name: getattr(job.config, name) for name in CODE} | machine

    def task(self, job: Job) -> Task:
        data, folder = job.images.data, self.folder(job)
        unread = replace(job.images, source=data.preset or str(data.root))  # so that no image is sent to its process
        ledger = self.ledgers[data.name].file
        work = partial(train_and_score, replace(job, images=unread), self.settings_of(job), folder, ledger)
        return Task(f"{data.name}-{folder.name}", work, self.bank_bytes(job))

    def bank_bytes(self, job: Job) -> int:
        return 0 if job.features else bank_bytes(len(job.images.data), self._backbone(job.config).shape, job.config)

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
        if largest := max(map(self.bank_bytes, self.left()), default=0):
            needed += f" and banks of up to {size_text(largest)}"
        return "\n".join([*lines, f"{needed}; {len(self.left())} are left, with {epochs:,} epochs to train"])


def _for_dataset(dataset: str, variant: Variant) -> Variant:
    """With the settings that it has for this data set alone."""
    return variant | variant.get("on", {}).get(dataset, {})


def _refuse_idle_keys(variant: Variant) -> None:
    """A row must not be named after a setting that never acted on it."""
    if "predictions" in variant and (idle := variant.keys() - {"predictions", "known_k", "on", *SPLIT_OPTIONS}):
        raise ValueError(f"predictions are scored as they stand, so {min(idle)} would do nothing")
    of_training = ("backbone", "blocks", "epochs", "extra_loss", "shuffled")
    if "features" in variant and (idle := {name for name in of_training if variant.get(name)}):
        raise ValueError(f"nothing trains on a file of features, so {min(idle)} would do nothing")


@contextmanager
def _blaming(study: str, title: str) -> Iterator[None]:
    """Say which variant a complaint is about."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"study {study}, variant {title!r}: {error}") from None
