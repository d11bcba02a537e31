"""A study as a table for a paper: percent, the seeds' mean ± their standard deviation, and data sets as columns.

The input is tidy: a row per `dataset`, `variant` and seed, as in a study's CSV file.
"""

import re
from collections.abc import Iterable

import pandas as pd

from mgce.studies.catalogue import Study, shown
from mgce.studies.results import quoted_for

_HEADS = {"all": "All", "old": "Old", "new": "New"}
_COUNT_HEADS = {"n_categories": "Found", "count_error": "Error (%)"}
_LATEX = {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": r"\textless{}",
    ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "±": r"$\pm$", "α": r"$\alpha$",
    "η": r"$\eta$", "·": r"$\cdot$", "\n": " ", **{sign: f"\\{sign}" for sign in "&%$#_{}"},
}  # fmt: skip


def summary(table: pd.DataFrame, counts: bool = False) -> pd.DataFrame:
    """A row per variant and a column per data set and score, as text. `counts` reports the estimate of K instead."""
    heads = _COUNT_HEADS if counts else _HEADS
    floors = [floor(rows).assign(variant="Before training") for _, rows in table.groupby("dataset", sort=False)]
    table = pd.concat([*floors, table.assign(variant=table.variant.map(shown))])
    columns = {
        (dataset, head): rows.groupby("variant")[score].agg(_cell, 1 if score == "n_categories" else 100)
        for dataset, rows in table.groupby("dataset", sort=False)
        for score, head in heads.items()
        if score in rows
    }
    return pd.DataFrame(columns).reindex(table.variant.unique()).fillna("–")


def markdown(table: pd.DataFrame, counts: bool = False) -> str:
    return as_markdown(summary(table, counts))


def latex(table: pd.DataFrame, counts: bool = False) -> str:
    """A tabular environment. It needs the package booktabs."""
    return _as_latex(summary(table, counts))


def beside(table: pd.DataFrame, paper: pd.DataFrame, counts: bool = False) -> pd.DataFrame:
    """A summary of our table, and then columns with the paper's numbers for the same rows."""
    several = table.dataset.nunique() > 1
    parts = []
    for whose, rows in (("Ours", table), ("Paper (quoted)", paper.filter(table.columns))):
        if len(rows):
            heading = (f"{whose}, " + rows.dataset) if several else f"{whose}:"
            parts.append(summary(rows.assign(dataset=heading), counts))
    return pd.concat(parts, axis=1).fillna("–").rename_axis(None)


def floor(table: pd.DataFrame) -> pd.DataFrame:
    """The scores before training, a row per seed. A table that has frozen rows of its own gets none.

    They are those of the default method, so that all studies of a batch have one floor. A study without it takes
    the variant that starts best.
    """
    if "frozen_all" not in table or table.frozen_all.isna().all() or (table.epochs == 0).any():
        return table[:0]
    if "default" in table and table.default.any():
        table = table[table.default]
    best = table.groupby("variant").frozen_all.mean().idxmax()
    before = table[table.variant == best].filter(regex="^(dataset|variant|frozen_.*)$")
    return before.rename(columns=lambda name: name.removeprefix("frozen_"))


def _cell(values: pd.Series, scale: int) -> str:
    values = scale * values.dropna()
    return "–" if values.empty else f"{values.mean():.1f}" + (f" ± {values.std():.1f}" if len(values) > 1 else "")


def _as_text(text: object) -> str:
    return re.sub(r"([\\|<>*_`\[\]$&])", r"\\\1", " ".join(str(text).split()))


def as_markdown(cells: pd.DataFrame) -> str:
    def line(*texts: object) -> str:
        return "| " + " | ".join(map(_as_text, texts)) + " |"

    head = line(cells.index.name or "", *(" ".join(column) for column in cells.columns))
    return "\n".join([head, "|---|" + "--:|" * cells.shape[1], *(line(*row) for row in cells.itertuples())]) + "\n"


def _as_latex(cells: pd.DataFrame) -> str:
    groups = cells.columns.get_level_values(0).value_counts(sort=False)
    top = "".join(rf" & \multicolumn{{{width}}}{{c}}{{{_escape(name)}}}" for name, width in groups.items())
    rows = [(cells.index.name or "", *cells.columns.get_level_values(1)), *cells.itertuples()]
    head, *body = (" & ".join(map(_escape, row)) + r" \\" for row in rows)
    begin = rf"\begin{{tabular}}{{l{'r' * cells.shape[1]}}}"
    return "\n".join([begin, r"\toprule", top + r" \\", head, r"\midrule", *body, r"\bottomrule", "\\end{tabular}\n"])


def _escape(text: object) -> str:
    return str(text).translate(str.maketrans(_LATEX))


def pages(cells: pd.DataFrame, title: str, notes: list[str], answers: Iterable[str] = ()) -> dict[str, str]:
    """By suffix, the files STUDY.md and STUDY.tex: a summary under its title, and what it was measured on."""
    blocks = [f"### {_as_text(title)}\n", as_markdown(cells), *(f"{_as_text(note)}\n" for note in notes)]
    blocks.append("".join(f"- {_as_text(answer)}\n" for answer in answers))
    caption = _escape(" ".join([f"{title}.", *notes]))
    return {
        ".md": "\n".join(filter(None, blocks)),
        ".tex": f"\\begin{{table}}\n\\centering\n\\caption{{{caption}}}\n{_as_latex(cells)}\\end{{table}}\n",
    }


def cells_of(study: Study, table: pd.DataFrame) -> pd.DataFrame:
    """The summary that suits a study's kind of plot."""
    if study.plot == "frameworks":
        words = table.drop_duplicates().set_index("Framework").replace({True: "yes", False: "no"})
        return pd.concat({"": words}, axis=1)
    if study.plot == "splits":
        counts = table.rename(columns={"published_images": "published (quoted)"}).set_index(["dataset", "part"])
        columns = {name: counts.loc[name].map("{:,.0f}".format, "ignore") for name in table.dataset.unique()}
        return pd.concat(columns, axis=1).astype(object).fillna("–")
    if study.plot == "beside":
        return beside(table, quoted_for(table))
    return summary(table, study.plot == "counts").rename_axis(study.axis)
