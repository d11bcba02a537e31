"""The studies in a notebook: running what they lack, and showing their figures, tables and answers."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import ipywidgets
import pandas as pd
from IPython.display import display
from nbconvert.filters import markdown2html
from pydantic import TypeAdapter

from mgce.course.lesson import note, plain
from mgce.data.benchmarks import as_typed
from mgce.studies.case import ROLES, is_apart
from mgce.studies.catalogue import about
from mgce.studies.markup import as_markdown, markdown_text
from mgce.studies.plots import plot_study
from mgce.studies.reproduce import reproduce
from mgce.studies.results import PAPERS_SETTING, figures_folder, joined, load, quoted_beside
from mgce.studies.tables import beside, in_sections, pages, setting_lines, summary
from mgce.studies.verdicts import answers
from mgce.viz.style import Plot, canvas
from mgce.viz.widgets import Explorer, menu

BUDGET = ("backbone", "image_size", "views", "epochs", "per_class", "class_share", "known")


@dataclass(frozen=True)
class Evidence:
    """The studies of one setting, under a batch's --out or as they come with mgce. No `dataset` means all of them."""

    dataset: str | None = None
    results: str | Path | None = None
    laptop: bool = False

    @classmethod
    def from_parameters(cls, given: dict[str, Any]) -> Self:
        """From a notebook's `globals()`. With `train`, it first runs what the `studies` lack on the `dataset`."""
        is_on = TypeAdapter(bool).validate_python  # papermill passes "false" on as text
        results = None if given["results"] is None else Path(as_typed(given["results"]))
        setting: dict[str, Any] = {name: is_on(given[name]) for name in ("laptop", "quick_paper")}
        if is_on(given["train"]):
            if results is None:
                raise ValueError("train needs a folder for its runs: give one as results")
            budget = {name: given[name] for name in BUDGET if given[name] is not None} | given["settings"]
            dataset, data = (given[name] and os.fspath(as_typed(given[name])) for name in ("dataset", "data"))
            names = given["studies"]
            studies = [name.strip() for name in names.split(",")] if isinstance(names, str) else names
            reproduce(studies, [dataset], data, out=results, seeds=given["seeds"], **setting, **budget)
        return cls(None, results, setting["laptop"])

    def table(self, name: str) -> pd.DataFrame:
        """Empty if there are no results."""
        found = [rows for own, rows in load(name, self.results, self.laptop).items() if self.dataset in (None, own)]
        return joined(found) if found else pd.DataFrame()

    def figure(self, study: str) -> Plot:
        tables = {name: self.table(name) for name in (study, f"{study}-epochs", f"{study}-concepts")}
        if len(tables[study]):
            return plot_study(study, {name: table for name, table in tables.items() if len(table)})
        figure, ax = canvas(0.3)
        ax.set_axis_off()
        return figure

    def page(self, name: str, *variants: str) -> str:
        """In Markdown: the table, of these rows or of all, the paper's numbers for it, and the answers."""
        study, table = about(name), self.table(name)
        if table.empty:
            how = "`train = True`, a folder as `results`, and that name among the `studies`"
            return f"*{markdown_text(name)}* has no results here. To make them, run this notebook with {how}."
        if "variant" not in table:
            return pages(study, table)[".md"].partition("\n")[2]
        table = table[table.variant.isin(variants)] if variants else table
        paper, counts = quoted_beside(study, table), study.plot == "counts"
        is_wide = table.dataset.nunique() > 1  # then the paper's numbers get a table of their own
        cells = summary(table, counts) if is_wide or paper.empty else beside(table, paper, counts)
        blocks = [as_markdown(in_sections(cells, study, table).rename_axis(study.axis))]
        blocks += [f"- {markdown_text(ask)} **{answer}**" for ask, answer in answers(study, table).items()]
        if is_wide and len(paper):
            blocks += ["\nThe paper's own numbers, quoted:\n", as_markdown(summary(paper, counts))]
        usual, *further = map(plain, setting_lines(table))
        blocks.append(f"\n<small>Ours: {usual}{f'<br>Paper: {PAPERS_SETTING}' if len(paper) else ''}</small>\n")
        if further:
            blocks.append(f"<details><summary>More on the settings</summary>{'<br>'.join(further)}</details>")
        return "\n".join(blocks)

    def draw(self, study: str) -> None:
        if "variant" not in (table := self.table(study)):
            return
        display({"image/png": self.figure(study).png(), "text/plain": study}, raw=True)
        if about(study).plot == "dynamics" and table.dataset.nunique() > 1:  # their joint figure has no curves
            for name in table.dataset.unique():
                replace(self, dataset=name).draw(study)

    def show(self, study: str) -> None:
        """The figure and the page. Those of the laptop's setting follow, if it has run the study."""
        smaller = replace(self, laptop=True)
        follows = not self.laptop and len(smaller.table(study))
        if len(self.table(study)) or not follows:
            self.draw(study)
            note(self.page(study))
        if follows:
            note("**At the laptop's setting**, which has a smaller and newer backbone, DINOv2-S:")
            smaller.show(study)

    def explorer(self, study: str) -> Explorer:
        """A widget over every study, data set and setting that has results. It opens on `study`."""

        def draw(study: str, dataset: str, laptop: bool) -> Plot:
            chosen = replace(self, dataset=dataset or None, laptop=laptop)
            text.value = markdown2html(chosen.page(study))
            return chosen.figure(study)

        text = ipywidgets.HTML().add_class("jp-RenderedHTMLCommon")
        files = list(figures_folder(self.results).glob("**/*/*.csv"))
        files = [file for file in files if {"variant", "k_given"} <= set(pd.read_csv(file, nrows=0))]
        studies = sorted({study, *(file.stem for file in files)})
        datasets = [("all", ""), *((name, name) for name in sorted({file.parent.name for file in files}))]
        settings = [("quick-paper" if self.results is None else "not laptop", False), ("laptop", True)]
        controls = {"study": menu("study", studies, study), "dataset": menu("data set", datasets)}
        widget = Explorer(draw, **controls, laptop=menu("setting", settings, self.laptop))
        widget.children += (text,)
        return widget


def came_apart(trace: pd.DataFrame) -> str:
    """The case study's answer, from one run's `case_table`."""
    lines, at_last = [], []
    for name, expert in ROLES.items():
        rows = trace[trace.expert == expert]
        apart = [epoch for epoch, state in rows.groupby("epoch") if is_apart(state)]
        at_last.append(rows.epoch.max() in apart)
        when = f"first has them apart at epoch {apart[0]}" if apart else "never has them apart"
        first, last = rows.accuracy.iloc[[0, -1]]
        lines.append(f"- The {name} expert {when}. Its accuracy on them goes from {first:.0%} to {last:.0%}.")
    answer = "Yes, for every expert." if all(at_last) else "For some experts." if any(at_last) else "No."
    return "\n".join([f"Are the three apart at the last epoch? **{answer}**", "", *lines])
