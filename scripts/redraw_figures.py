"""Redraw every figure and table in figures/ from its CSV files, and write the gallery, figures/README.md.

It needs no image of a benchmark and trains nothing.
"""

from pathlib import Path
from typing import NamedTuple

import pandas as pd

from mgce import load_dataset
from mgce.course.plots.schematics import draw_problem
from mgce.studies.case import ROLES, is_apart
from mgce.studies.catalogue import STUDIES
from mgce.studies.markup import as_markdown
from mgce.studies.reproduce import draw_study
from mgce.studies.results import joined, load, quoted_for
from mgce.studies.tables import cells_of
from mgce.studies.verdicts import answers

ROOT = Path(__file__).absolute().parents[1]
FIGURES = ROOT / "figures"
SETTINGS = {"--quick-paper": False, "--laptop": True}  # whether each is `laptop`
INTRODUCTION = """# Gallery

Here are the eight figures and nine tables of [the paper](https://arxiv.org/abs/2509.26227), as far as we have
redrawn them. [Reproduction](../docs/reproduction.md) explains our two settings, `--quick-paper` and `--laptop`, and
how a verdict is reached. Our copies of CUB and Cars are cut to the objects' boxes, and the paper's are not.
`python scripts/redraw_figures.py` writes this page and its pictures from the committed results. In the commands, DIR
is the folder that holds the data sets.
"""


class Exhibit(NamedTuple):
    title: str
    notebook: str  # its number
    study: str = ""
    question: str = ""  # the one of the study's that is the paper's claim
    datasets: tuple[str, ...] = ()  # those of the paper's table, where several tables share a study
    drawing: str = ""  # in place of a study


BEATS = "With K given, does MGCE beat SimGCD?"
SMALL = ("cub", "cars", "animalia", "fungi", "mollusca", "actinopterygii")
EXHIBITS = [
    Exhibit("Fig. 1. The task", "01", drawing="problem.png"),
    Exhibit("Fig. 2. Finding concepts and learning from them, in turn", "03", drawing="loop.svg"),
    Exhibit("Fig. 3. The method", "04", drawing="framework.svg"),
    Exhibit("Fig. 4. One expert or three", "07", "granularity", "Do three experts beat the fine one alone?"),
    Exhibit(
        "Fig. 5. The same, epoch by epoch", "07", "granularity", "Do three experts beat the base one alone?", ("cub",)
    ),
    Exhibit("Fig. 6. The weight α", "07", "alpha", "Does α = 0.1 beat α = 1?"),
    Exhibit("Fig. 7. The ratio R", "07", "ratio", "Does R = 0.6 beat R = 1?"),
    Exhibit("Fig. 8. Three look-alike classes", "06", "case-study"),
    Exhibit("Table 1. Kinds of method", "08", "frameworks"),
    Exhibit("Table 2. The splits", "08", "splits"),
    Exhibit("Table 3. Small fine-grained sets", "08", "main", BEATS, SMALL),
    Exhibit("Table 4. Large fine-grained sets", "08", "main", BEATS, ("herbarium19", "nabirds", "reptilia")),
    Exhibit("Table 5. Generic sets", "08", "generic", BEATS, ("cifar100", "imagenet100")),
    Exhibit("Table 6. The components", "07", "components", "Does the whole method beat its instance level alone?"),
    Exhibit("Table 7. The estimate of K", "08", "class-count"),
    Exhibit("Table 8. The experts' heads", "07", "heads", "Does a head of two layers beat no head?"),
    Exhibit("Table 9. Sets of experts", "07", "experts", "Does a fine expert help the base one?"),
]


def draw_all() -> None:
    draw_problem(load_dataset("demo")).save(FIGURES / "drawings/problem.png")
    for laptop in SETTINGS.values():
        for name, study in STUDIES.items():
            if load(name, ROOT, laptop):
                draw_study(name, study, ROOT, laptop)


def verdict(exhibit: Exhibit, table: pd.DataFrame, laptop: bool) -> str:
    """In a sentence, from the numbers."""
    if exhibit.study == "frameworks":
        return "This table is quoted, so there is nothing to test."
    if exhibit.study == "splits":
        equal = (table.images == table.published_images).all()
        return f"Our counts of images {'equal' if equal else 'differ from'} the published ones."
    parts = []
    if exhibit.study == "class-count":
        paper = quoted_for(table, ["class-count"]).query("variant == 'MGCE'").set_index("dataset").n_categories
        for name, rows in table.query("variant == 'MGCE'").groupby("dataset", sort=False):
            quote = f" (the paper: {paper[name]:.0f}, quoted)" if name in paper else ""
            parts.append(f"{rows.n_categories.mean():.0f} of the {rows.n_classes.iloc[0]} classes of {name}{quote}")
        return f"MGCE counts {' and '.join(parts)}." if parts else "This table lacks MGCE itself."
    if exhibit.study == "case-study":
        for name, trace in load("case-study-concepts", ROOT, laptop).items():
            last = trace[(trace.epoch == trace.epoch.max()) & (trace.expert == ROLES["base"])]
            apart = [is_apart(state) for _, state in last.groupby("seed")]
            parts.append(f"{sum(apart)} of {len(apart)} seeds on {name}")
        return f"The base expert ends with the three classes apart at {' and at '.join(parts)}."
    found = answers(STUDIES[exhibit.study], table)
    asked = [f"{question} {answer}" for question, answer in found.items() if question.startswith(exhibit.question)]
    return asked[-1] if asked else "This table lacks a row that the paper's claim is about."


def section(exhibit: Exhibit) -> list[str]:
    (notebook,) = ROOT.glob(f"notebooks/{exhibit.notebook}_*.ipynb")
    link = f"[Notebook {int(exhibit.notebook)}](../notebooks/{notebook.name})"
    if exhibit.drawing:
        picture = f"![Our drawing](drawings/{exhibit.drawing})"
        return [
            f"## {exhibit.title}",
            picture,
            f"This is our own drawing, and no result. {link} explains it.",
        ]

    blocks, measured = [], set()
    for flag, laptop in SETTINGS.items():
        every = load(exhibit.study, ROOT, laptop)
        tables = {name: table for name, table in every.items() if name in (exhibit.datasets or every)}
        if not tables:
            continue
        measured |= tables.keys()
        folder, table = "laptop/" if laptop else "", joined(tables.values())
        together = len(tables) > 1 and (FIGURES / f"{folder}{exhibit.study}.png").exists()
        pictures = [f"{folder}{exhibit.study}"] if together else [f"{folder}{name}/{exhibit.study}" for name in tables]
        setting = f" {flag} --seeds {seeds_of_every_row(table)}" if "seed" in table else ""
        if STUDIES[exhibit.study].variants:
            blocks.append(f"At `{flag}`, on {' and '.join(tables)}:")
            blocks += [f"![{exhibit.study}]({picture}.png)" for picture in pictures]
        else:
            blocks.append(as_markdown(cells_of(STUDIES[exhibit.study], table)).strip())
        page = "The runs' scores and settings" if exhibit.study == "case-study" else "The table, with its settings"
        blocks.append(f"**{verdict(exhibit, table, laptop)}** [{page}]({folder}{exhibit.study}.md).")
        blocks.append(command(exhibit.study, list(tables), setting))
    if missing := [name for name in exhibit.datasets or ["cub"] if name not in measured]:
        blocks.append(f"**We have not run this on {', '.join(missing)}.**")
    if not measured:
        blocks.append(command(exhibit.study, missing, " --quick-paper"))
    return [f"## {exhibit.title}", *blocks, f"{link} explains it."]


def seeds_of_every_row(table: pd.DataFrame) -> int:
    """A sweep's default has more seeds than its other rows, from the studies that share it."""
    return table.groupby(["dataset", "variant"]).seed.nunique().min()


def command(study: str, datasets: list[str], setting: str) -> str:
    return f"```sh\nmgce reproduce {study} --datasets {' '.join(datasets)} --data DIR --out results{setting}\n```"


def gallery() -> str:
    return "\n\n".join([INTRODUCTION.strip(), *(block for exhibit in EXHIBITS for block in section(exhibit))]) + "\n"


if __name__ == "__main__":
    draw_all()
    (FIGURES / "README.md").write_text(gallery(), "utf-8")
