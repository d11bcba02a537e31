"""Reading a study in a notebook: its figure, the answers to its questions, and the paper's numbers beside ours."""

from pathlib import Path

import pandas as pd
from IPython.display import display

from mgce.course.lesson import note, plain
from mgce.runs.caption import describe_setting
from mgce.studies.case import ROLES, is_apart
from mgce.studies.catalogue import about
from mgce.studies.markup import as_markdown
from mgce.studies.plots import plot_quoted, plot_study
from mgce.studies.results import PAPERS_SETTING, load, load_study, quoted, quoted_for
from mgce.studies.tables import beside
from mgce.studies.verdicts import answers
from mgce.viz.style import Plot, canvas


class Evidence:
    """The studies of one data set: under a batch's --out, or those that come with mgce."""

    def __init__(self, dataset: str, results: str | Path | None = None) -> None:
        self.dataset, self.results = dataset, results

    def table(self, study: str) -> pd.DataFrame | None:
        return load(study, self.results).get(self.dataset)

    def figure(self, study: str) -> Plot:
        if tables := load_study(study, self.dataset, self.results):
            return plot_study(study, tables)
        return _blank(f"No results yet. Run: mgce reproduce {study} --datasets {self.dataset} --data DIR --out DIR")

    def show(self, study: str) -> None:
        """The study's figure, and the answers to its questions."""
        display({"image/png": self.figure(study).png(), "text/plain": study}, raw=True)
        if (table := self.table(study)) is not None and (found := answers(about(study), table)):
            note("\n".join(f"- {question} **{answer}**" for question, answer in found.items()))

    def compare(self, study: str) -> None:
        """Our scores beside the paper's, if it has some for this study and data set."""
        ours = self.table(study)
        if ours is not None and len(paper := quoted_for(ours, [study])):
            cells = beside(ours, paper, counts=about(study).plot == "counts")
            settings = f"Ours: {plain(describe_setting(ours).splitlines()[0])}<br>Paper: {PAPERS_SETTING}"
            note(f"{as_markdown(cells)}\n<small>{settings}</small>")

    def quoted(self) -> Plot:
        """The paper's own main table."""
        table = quoted("main")
        table = table[table.dataset == self.dataset]
        return plot_quoted(table) if len(table) else _blank(f"The paper has no results on {self.dataset}.")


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


def _blank(text: str) -> Plot:
    figure, ax = canvas(0.5)
    ax.text(0, 0.5, text, va="center")
    ax.set_axis_off()
    return figure
