"""A folder of tables and plots, which replaces an earlier one of its kind and never a file of the user's."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import pandas as pd

from mgce.data.tables import write_table
from mgce.runs.places import Place
from mgce.viz.style import Plot


def clear_folder(
    out: Place, marker: str, tables: Iterable[str], plots: Iterable[str], inputs: Iterable[object]
) -> Path:
    """Remove these tables and plots, if the file `marker` shows that they are ours and none is among the `inputs`."""
    folder = Path(out).expanduser()
    if folder.is_file():
        raise FileExistsError(f"{folder} is a file: --out must be a folder")
    names = [f"{name}.csv" for name in tables] + [f"{name}.{suffix}" for name in plots for suffix in ("png", "pdf")]
    taken = [folder / name for name in names if (folder / name).exists()]
    given = [Path(file).expanduser() for file in inputs if isinstance(file, Place)]
    for file in taken:
        if not (folder / marker).exists() or any(map(file.samefile, given)):
            raise FileExistsError(f"{file} would be overwritten: choose another --out")
    for file in taken:
        file.unlink()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def write_all(folder: Path, tables: Mapping[str, pd.DataFrame | None], plots: Mapping[str, Plot | None]) -> None:
    for name, table in tables.items():
        if table is not None:
            write_table(table.round(4), folder / f"{name}.csv")
    for name, plot in plots.items():
        if plot is not None:
            plot.save(folder / name)
