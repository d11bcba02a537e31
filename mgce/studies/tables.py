"""A study as a table for a paper: percent, the seeds' mean ± their standard deviation, and data sets as columns.

The input is tidy: a row per `dataset`, `variant` and seed, as in a study's CSV file.
"""

import pandas as pd

from mgce.runs.caption import describe_setting
from mgce.studies.catalogue import Study, shown
from mgce.studies.markup import Bold, Heading, as_latex, as_markdown, latex_text, markdown_text
from mgce.studies.results import PAPERS_SETTING, quoted_beside
from mgce.studies.verdicts import MATTERS, answers

_HEADS = {"all": "All", "old": "Old", "new": "New"}
_HEADS |= {f"test_{score}": f"Held-out {head}" for score, head in _HEADS.items()}
_COUNT_HEADS = {"n_categories": "Found", "count_error": "Error (%)"}
FLOOR, TUNED = "Before training", "Our recipe plus, which we developed on CUB, Cars and other sets"


def summary(table: pd.DataFrame, counts: bool = False) -> pd.DataFrame:
    """A row per variant and a column per data set and score, as text. `counts` reports the estimate of K instead."""
    heads = _COUNT_HEADS if counts else _HEADS
    floors = [floor(rows).assign(variant=FLOOR) for _, rows in table.groupby("dataset", sort=False)]
    table = pd.concat([*floors, table.assign(variant=table.variant.map(shown))])
    columns = {
        (dataset, head): rows.groupby("variant")[score].agg(_cell, 1 if score == "n_categories" else 100)
        for dataset, rows in table.groupby("dataset", sort=False)
        for score, head in heads.items()
        if score in rows and rows[score].notna().any()
    }
    if table.dataset.nunique() > 1:  # a variant that lacks a data set has no average
        for score in (name for name in heads if name in table and name != "n_categories"):
            means = table.astype({score: float}).groupby(["variant", "dataset"])[score].mean().unstack()
            columns["Average", heads[score]] = means.mean(axis=1, skipna=False).groupby("variant").agg(_cell, 100)
    return pd.DataFrame(columns).reindex(table.variant.unique()).fillna("–")


def beside(table: pd.DataFrame, paper: pd.DataFrame, counts: bool = False) -> pd.DataFrame:
    """A summary of our table, and then columns with the paper's numbers for the same rows."""
    several = table.dataset.nunique() > 1
    parts = []
    for whose, rows in (("Ours", table), ("Paper (quoted)", paper.filter(table.columns))):
        if len(rows):
            heading = (f"{whose}, " + rows.dataset) if several else f"{whose}:"
            cells = summary(rows.assign(dataset=heading), counts)
            parts.append(cells.rename(columns={"Average": f"{whose}, average"}))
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


def other_floors(table: pd.DataFrame) -> list[str]:
    """In words, the variants that start more than a point from the table's floor, as one with another k may."""
    lines = []
    for dataset, rows in table.groupby("dataset", sort=False):
        if len(before := floor(rows)):
            starts = 100 * rows.groupby("variant", sort=False).frozen_all.mean()
            apart = starts[(starts - 100 * before["all"].mean()).abs() > MATTERS]
            if said := "; ".join(f"{start:.1f} for {shown(str(name))}" for name, start in apart.items()):
                lines.append(f"On {dataset}, some rows have another All before training: {said}")
    return lines


def _cell(values: pd.Series, scale: int) -> str:
    values = scale * values.dropna()
    return "–" if values.empty else f"{values.mean():.1f}" + (f" ± {values.std():.1f}" if len(values) > 1 else "")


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
        return beside(table, quoted_beside(study, table)).rename_axis(study.axis)
    return summary(table, study.plot == "counts").rename_axis(study.axis)


def in_sections(cells: pd.DataFrame, study: Study, table: pd.DataFrame) -> pd.DataFrame:
    """Rows that may be compared stand under one heading. With several data sets, the best of them is bold."""
    headings = table.k_given.map({True: "K given", False: "K unknown"})
    if study.paper and "recipe" in table:
        headings = headings.mask(table.recipe == "plus", TUNED)
    of_row = headings.groupby(table.variant.map(shown)).first().reindex(cells.index, fill_value="")
    rows = []
    for heading in sorted(of_row.unique(), key=lambda name: (name == TUNED, name)):
        section = cells[of_row == heading].astype(object)
        if table.dataset.nunique() > 1 and len(section) > 1 and heading != TUNED:
            section = pd.DataFrame({name: _best_in_bold(column) for name, column in section.items()})
        if heading and headings.nunique() > 1:
            rows.append((Heading(heading), *[""] * cells.shape[1]))
        rows += section.itertuples()
    names = pd.Index([row[0] for row in rows], object, name=cells.index.name)
    return pd.DataFrame([row[1:] for row in rows], names, cells.columns, object)


def _best_in_bold(column: pd.Series) -> pd.Series:
    _, head = column.name  # type: ignore[misc]
    means = pd.to_numeric(column.map(lambda text: text.split()[0]), errors="coerce")
    best = means.min() if head == _COUNT_HEADS["count_error"] else means.max() if head in _HEADS.values() else None
    return pd.Series(
        [Bold(text) if mean == best else text for text, mean in zip(column, means, strict=True)], column.index, object
    )


def setting_lines(table: pd.DataFrame) -> list[str]:
    return describe_setting(table.assign(variant=table.variant.map(shown))).splitlines() + other_floors(table)


def pages(study: Study, table: pd.DataFrame) -> dict[str, str]:
    """By suffix, the files STUDY.md and STUDY.tex: the table, what it was measured on, and the study's answers."""
    cells, notes = cells_of(study, table), []
    if study.plot == "frameworks":
        notes = ["Quoted from arXiv 2509.26227, but for the last column"]
    if "variant" in table:
        cells, notes = in_sections(cells, study, table), setting_lines(table)
        if study.plot == "beside":
            notes = [f"Ours: {notes[0]}", *notes[1:], f"Paper: {PAPERS_SETTING}"]
        if table.duplicated(["dataset", "variant"]).any():
            notes.append("Scores are means over seeds, and ± is their standard deviation")
    notes = [f"{note.rstrip('.')}." for note in notes]
    found = "".join(
        f"- {markdown_text(f'{question} {answer}')}\n" for question, answer in answers(study, table).items()
    )
    said = "".join(f"{markdown_text(note)}  \n" for note in notes)  # two spaces end a line
    blocks = [f"### {markdown_text(study.heading)}\n", as_markdown(cells), said]
    caption = latex_text(" ".join([f"{study.heading}.", *notes]))
    return {
        ".md": "\n".join(filter(None, [*blocks, found])),
        ".tex": f"\\begin{{table}}\n\\centering\n\\caption{{{caption}}}\n{as_latex(cells)}\\end{{table}}\n",
    }
