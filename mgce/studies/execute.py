"""Finding the course's notebooks, and running a notebook through papermill."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import papermill

from mgce.studies.catalogue import SHIPPED

if TYPE_CHECKING:  # the notebooks are copied without loading torch
    from mgce.studies.plan import Plan


def notebooks() -> list[Path]:
    return sorted(SHIPPED.glob("notebooks/[0-9]*.ipynb"))


def parameter_names(notebook: Path) -> list[str]:
    return list(papermill.inspect_notebook(_literal(notebook)))


def execute(notebook: Path, target: Path, parameters: dict[str, Any], verbose: bool = False) -> None:
    """Through papermill, which would only warn of a misspelt parameter."""
    if unknown := parameters.keys() - parameter_names(notebook):
        raise ValueError(f"{notebook.name} has no parameter {', '.join(sorted(unknown))}")
    # papermill writes any type but JSON's into the notebook unescaped, a Path and a tuple among them.
    parameters = json.loads(json.dumps(parameters, default=str))
    progress = verbose and {"desc": notebook.stem}
    try:
        papermill.execute_notebook(_literal(notebook), _literal(target), parameters, progress_bar=progress)
    except papermill.PapermillExecutionError as error:
        raise ValueError(f"{notebook.name} failed with {error.ename}: {error.evalue} (see {target})") from error


def run_on_results(plan: "Plan") -> None:
    """Notebooks 7 and 8 with each data set's parameters in this batch, and 6 if it has the case study's run."""
    course = {path.name[:2]: path for path in notebooks()}
    batch = {"data": plan.data, "results": plan.out, "seeds": plan.seeds, "settings": plan.settings | plan.cut}
    batch |= {"laptop": plan.laptop, "quick_paper": bool(plan.budget) and not plan.laptop}
    for dataset, images in plan.datasets.items():
        folder = plan.out / dataset / "notebooks"
        folder.mkdir(parents=True, exist_ok=True)
        parameters = dict.fromkeys(("07", "08"), batch | {"dataset": images.data.preset or images.data.root})
        if job := plan.case_run(dataset):
            run = plan.arguments(job)
            if plan.remote:  # the notebook runs here, where there may be no GPU
                run["settings"].pop("device", None)
            run["dataset"]["dataset"] = run["dataset"].pop("name")  # as the notebook calls it
            parameters["06"] = run["dataset"] | {"out": plan.out, "settings": run["settings"]}
        for number, own in parameters.items():
            execute(course[number], folder / course[number].name, own, verbose=True)


def _literal(path: Path) -> str:
    """papermill takes a path for a format string, and may take a relative one for an address."""
    return str(Path(path).absolute()).replace("{", "{{").replace("}", "}}")
