"""Reading the studies' tables back: a batch's, those that come with mgce, and the paper's own."""

from collections.abc import Iterable, Sequence
from glob import escape
from pathlib import Path

import pandas as pd

from mgce.data.tables import unguard
from mgce.studies.catalogue import SHIPPED, STUDIES, Study

PAPERS_SETTING = "quoted from arXiv 2509.26227 · DINO ViT-B/16 · 200 epochs, fresh crops, uncut images"


def figures_folder(results: str | Path | None = None, laptop: bool = False) -> Path:
    """Under a batch's --out, or else the results that come with mgce. Those of --laptop have a folder of their own."""
    place = SHIPPED if results is None else Path(results).expanduser()
    if not (place / "figures").is_dir():
        raise FileNotFoundError(f"{place} has no figures/ folder: give the --out of `mgce reproduce`")
    return place / "figures" / ("laptop" if laptop else "")


def load(name: str, results: str | Path | None = None, laptop: bool = False) -> dict[str, pd.DataFrame]:
    """A table, for each data set that has it."""
    files = sorted(figures_folder(results, laptop).glob(f"*/{escape(name)}.csv"))
    return {file.parent.name: _read(file) for file in files}


def joined(tables: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """The data sets' tables as one. A variant that the first lacks keeps the place that it has in the fullest."""
    table = pd.concat(tables, ignore_index=True)
    if "variant" not in table or table.dataset.nunique() == 1:
        return table
    fullest = table[table.dataset == table.groupby("dataset", sort=False).variant.nunique().idxmax()]
    order = pd.Index(pd.concat([fullest, table]).variant.unique())
    return table.iloc[order.get_indexer(table.variant).argsort(kind="stable")].reset_index(drop=True)


def _read(file: Path) -> pd.DataFrame:
    """Names stay text, whatever they look like: NA, 007 or nothing."""
    text = ("dataset", "variant", "class", "backbone", "settings", "split", "source", "note")
    table = pd.read_csv(file, dtype=dict.fromkeys(text, str), keep_default_na=False, na_values="")
    return table.assign(**{name: table[name].fillna("").map(unguard) for name in text if name in table})


def quoted(study: str) -> pd.DataFrame:
    """The paper's own numbers for one of our studies."""
    table = _read(Path(__file__).with_name("quoted.csv"))
    rows = table[table.study == study].drop(columns="study")
    return rows.dropna(axis=1, how="all") if len(rows) else rows


def quoted_for(table: pd.DataFrame, studies: Sequence[str] = ("main", "components")) -> pd.DataFrame:
    """The paper's rows for those data sets and variants of a table that it has too."""
    paper = pd.concat(map(quoted, studies))
    return paper.merge(table[["dataset", "variant"]].drop_duplicates())


def quoted_beside(study: Study, table: pd.DataFrame) -> pd.DataFrame:
    """Those of the paper's table that the study redraws, or else of its Tables 3 to 6."""
    own = [name for name, ours in STUDIES.items() if ours is study and len(quoted(name))]
    return quoted_for(table, own) if own else quoted_for(table)
