"""`mgce reproduce`: run what the studies lack, then write their tables and figures."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mgce.data.tables import write_table
from mgce.machine.progress import say
from mgce.runs.folder import write_whole
from mgce.studies import batch, execute
from mgce.studies.case import ROLES, case_classes
from mgce.studies.catalogue import Study
from mgce.studies.collect import collect
from mgce.studies.plan import Plan
from mgce.studies.plots import case_epochs, footer, plot_study
from mgce.studies.results import figures_folder, joined, load
from mgce.studies.tables import pages
from mgce.viz.sheets import plot_case_grid
from mgce.viz.style import Plot, caption

Names = str | Path | Sequence[str | Path]


def reproduce(
    studies: Names,
    datasets: Names,
    data: str | Path | None = None,
    *,
    out: str | Path,
    seeds: int = 1,
    dry_run: bool = False,
    note: str = "",
    bare: bool = False,
    notebooks: bool = False,
    executor: str = "local",
    jobs: int | None = None,
    slurm: dict[str, str] | None = None,
    **settings: Any,
) -> dict[str, pd.DataFrame]:
    """Run studies over data sets and seeds, and write their tables and figures into OUT/figures.

    It returns each study's table, with a row per data set, variant and seed. If runs fail, the others go on and are
    written, and then a ValueError lists the failures.

    Args:
        studies: names from the catalogue, `all`, or files that define STUDIES.
        datasets: benchmarks' names, or folders with a subfolder per class.
        data: the folder that holds the benchmarks.
        out: the folder for everything. The same call again resumes the batch.
        seeds: run seeds 0 to `seeds` - 1.
        dry_run: only print the runs, and the work that is left.
        note: a line for every caption, on what the package cannot know of your images.
        bare: leave out the figures' titles and captions, for a paper.
        notebooks: also run the course's notebooks 6 to 8 on these results, into OUT/DATASET/notebooks.
        executor: "local", or "slurm" for a job array with the sbatch options `slurm`.
        jobs: how many runs go at once.
        settings: `quick_paper` or `laptop`, `per_class`, `class_share`, the split's options, and any field of `Config`.
    """
    if executor not in ("local", "slurm"):
        raise ValueError(f"executor must be local or slurm, not {executor!r}")
    if slurm and executor != "slurm":
        raise ValueError("--slurm needs --executor slurm")
    if jobs is not None and jobs < 1:
        raise ValueError(f"--jobs must be 1 or more, not {jobs}")
    device = settings.get("device", "auto")
    remote = executor == "slurm"
    where = {"remote": remote, "remote_gpu": remote and batch.asks_for_gpu(device, slurm or {})}
    plan = Plan(_listed(studies), _listed(datasets), data, out, seeds, download=not dry_run, **where, **settings)
    print(plan.describe() if dry_run else plan.describe().splitlines()[-1], flush=True)
    if dry_run:
        return {}

    how: dict[str, Any] = {"logs": plan.out / "logs", "device": device, "jobs": jobs}
    run = partial(batch.run_on_slurm, **how, options=slurm or {}) if remote else partial(batch.run_locally, **how)
    failures: list[str] = []
    tables = {study: write_study(plan, study, note, bare) for study in run_studies(plan, run, failures)}
    if notebooks:
        _run_notebooks(plan)
    if failures:
        raise ValueError("\n  ".join([f"{len(failures)} failed, and the same command tries them again:", *failures]))
    return tables


def _listed(names: Names) -> Sequence[str | Path]:
    return [names] if isinstance(names, str | Path) else names


def run_studies(plan: Plan, run: Callable[[list[batch.Task]], batch.Outcomes], failures: list[str]) -> Iterator[str]:
    """Run the jobs that are left, and yield each study as soon as its runs have ended. `failures` grows."""
    waiting = {plan.task(job): job for job in plan.left()}
    busy = plan.studies_of(waiting.values())
    yield from (study for study in plan.studies if study not in busy)
    for task, problem in run(list(waiting)) if waiting else ():
        job = waiting.pop(task)
        plan.ledgers[job.images.data.name].read()
        if not (problem or plan.entry(job)):
            problem = "its images, its weights or its code changed while the batch ran"
        if problem:
            failures.append(f"{job.images.data.name}, seed {job.config.seed}, {job.title}: {problem}")
            say(f"FAILED {failures[-1]}", True)
        yield from sorted(plan.studies_of([job]) - plan.studies_of(waiting.values()))


def write_study(plan: Plan, name: str, note: str = "", bare: bool = False) -> pd.DataFrame:
    """Write a study's CSV files, and draw them. It returns the rows."""
    study, written = plan.studies[name], {}
    for dataset in plan.datasets:
        if not (tables := collect(plan, name, dataset, note)):
            continue
        folder = plan.figures / dataset
        folder.mkdir(parents=True, exist_ok=True)
        for file, table in tables.items():
            write_whole(folder / f"{file}.csv", partial(write_table, table))
        if study.plot == "case" and (figure := _case_with_images(plan, dataset)):
            caption(figure, footer(study, tables[name].query("seed == 0"))).save(folder / f"{name}-images", bare)
        written[dataset] = tables[name]
    if not written:
        return pd.DataFrame()
    draw_study(name, study, plan.out, plan.laptop, bare)
    say(f"wrote {plan.figures / name}.md and .tex, and each data set's files", True)
    return pd.concat(written.values(), ignore_index=True)


def draw_study(name: str, study: Study, out: Path, laptop: bool = False, bare: bool = False) -> None:
    """The figures and the page, from the CSV file of every data set under `out`, also one that another command ran."""
    folder, tables = figures_folder(out, laptop), load(name, out, laptop)
    table = joined(tables.values())
    if study.variants:  # else it only counts or quotes, which a table does best
        parts = {part: load(part, out, laptop) for part in (name, f"{name}-epochs", f"{name}-concepts")}
        for dataset in tables:
            own = {part: found[dataset] for part, found in parts.items() if dataset in found}
            plot_study(name, own, study).save(folder / dataset / name, bare)
        if len(tables) > 1 and study.plot != "case":
            plot_study(name, {name: table}, study).save(folder / name, bare)
    for suffix, text in pages(study, table).items():
        write_whole(folder / f"{name}{suffix}", partial(Path.write_text, data=text, encoding="utf-8"))


def _run_notebooks(plan: Plan) -> None:
    """Notebooks 7 and 8 with each data set's parameters in this batch, and 6 if it has the case study's run."""
    course = {path.name[:2]: path for path in execute.notebooks()}
    batch = {"data": plan.data, "results": plan.out, "seeds": plan.seeds, "settings": plan.settings | plan.cut}
    batch |= {"laptop": plan.laptop, "quick_paper": bool(plan.budget) and not plan.laptop}
    for dataset, images in plan.datasets.items():
        folder = plan.out / dataset / "notebooks"
        folder.mkdir(parents=True, exist_ok=True)
        source = {"dataset": images.data.preset or images.data.root}
        parameters = dict.fromkeys(("07", "08"), source | batch)
        if job := plan.case_run(dataset):
            settings = plan.settings_of(job)
            if plan.remote:  # the notebook runs here, where there may be no GPU
                settings.pop("device", None)
            parameters["06"] = source | job.images.options | {"out": plan.out, "settings": settings}
        for number, own in parameters.items():
            execute.execute(course[number], folder / course[number].name, own, verbose=True)


def _case_with_images(plan: Plan, dataset: str) -> Plot | None:
    """Fig. 8 as the paper draws it. It needs a run folder, for the ledger names no image."""
    if not (job := plan.case_run(dataset)):
        return None
    with np.load(plan.folder(job) / "trace.npz") as trace:
        concepts, data = trace["concepts"], job.images.data
    experts = {name: row for name, row in ROLES.items() if row < concepts.shape[1]}
    epochs = case_epochs(range(len(concepts)))
    return plot_case_grid(data, case_classes(data, concepts[0, 0]), concepts, experts, epochs)
