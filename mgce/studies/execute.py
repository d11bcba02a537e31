"""Finding the course's notebooks, and running a notebook through papermill."""

import json
from pathlib import Path
from typing import Any

import papermill

from mgce.studies.catalogue import SHIPPED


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


def _literal(path: Path) -> str:
    """papermill takes a path for a format string, and may take a relative one for an address."""
    return str(Path(path).absolute()).replace("{", "{{").replace("}", "}}")
