"""The studies' figures, drawn from their tidy tables alone."""

import math
import textwrap
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from mgce.runs.caption import describe_setting
from mgce.studies.case import ROLES
from mgce.studies.catalogue import Study, about, shown
from mgce.studies.results import PAPERS_SETTING, quoted_beside
from mgce.studies.tables import floor
from mgce.studies.verdicts import default_seeds
from mgce.viz.style import (
    CLUSTERS,
    EXPERTS,
    FAINT,
    GREY,
    INK,
    MARKERS,
    NEW,
    OLD,
    Plot,
    canvas,
    caption,
    cluster_colours,
    legend_below,
    short_names,
    styled,
)

PARTS = {"all": INK, "old": OLD, "new": NEW}
ACCURACY = "accuracy (%)"
FOOTER_WIDTH = 168  # letters
FAR = 10  # points. A floor further below the scores is written and not drawn, or it would squeeze them together
BARS = "A bar is a class's unlabelled images. Within one panel, a colour and letter is one concept; grey is outliers."
Tables = dict[str, pd.DataFrame]


@styled
def plot_study(name: str, tables: Tables, study: Study | None = None) -> Plot:
    """`tables` are the study's own and then its epochs or concepts. Give `study` if it is one of your own.

    If the study's own table holds several data sets, each gets a panel.
    """
    study = study or about(name)
    table = tables[name]
    if study.plot == "beside":
        paper = quoted_beside(study, table)[["dataset", "variant", "all"]].rename(columns={"all": "paper"})
        table = table.merge(paper, how="left")
    if table.dataset.nunique() > 1:
        figure = plot_across(table, study.plot)
    else:
        figure = PLOTS[study.plot](*(tables | {name: table}).values())
    if study.plot == "sweep":
        for ax in figure.axes:
            ax.set_xlabel(textwrap.fill(study.axis or "value", 24))
    elif study.axis:
        figure.axes[0].set_ylabel(study.axis)
    figure.suptitle(study.heading)
    return caption(figure, footer(study, table))


def footer(study: Study, table: pd.DataFrame) -> str:
    """Two lines at most. The table's page has the rest."""
    usual, *further = describe_setting(table).splitlines()
    notes = [line for note in table.get("note", pd.Series()).dropna().unique() for line in note.splitlines()]
    parts = [usual, *notes]
    if study.plot == "beside":
        parts = [f"Ours: {usual}", *notes, f"Paper: {PAPERS_SETTING}"]
    elif table.duplicated(["dataset", "variant"]).any() and study.plot not in ("sweep", "case"):
        parts.append("Mean ± standard deviation; ticks are seeds")
    if set(further) - set(notes):
        parts.append("See the table")
    return "\n".join(textwrap.wrap(". ".join(parts), FOOTER_WIDTH, max_lines=2, placeholder=" … (see the table)"))


def dots(ax: Axes, table: pd.DataFrame, column: str, colour: str, digits: int = 3) -> None:
    """A row per variant: a tick per seed, a dot at their mean, and the figure in a column beside."""
    groups = table.groupby("variant", sort=False)[column]
    for row, (_, values) in enumerate(groups):
        ax.plot([values.min(), values.max()], [row, row], color=colour, linewidth=1, alpha=0.5)
        ax.plot(values, [row] * len(values), "|", color=colour, markersize=9)
        ax.plot(values.mean(), row, "o", color=colour, markersize=5)
        spread = f" ± {values.std():.{digits}f}" if values.count() > 1 else ""
        _write(ax, 0, row, f"{values.mean():.{digits}f}{spread}" if values.notna().any() else "", colour)
    ax.set_yticks(range(len(groups)), [shown(str(name)) for name, _ in groups])
    ax.set_ylim(len(groups) - 0.4, -0.6)
    ax.margins(x=0.12)
    ax.xaxis.set_major_locator(MaxNLocator(3, min_n_ticks=3))
    ax.grid(axis="y", color=FAINT, linewidth=0.5)
    given = table.groupby("variant", sort=False).k_given.first().to_numpy()
    for boundary in np.flatnonzero(given[1:] != given[:-1]):  # between the rows with K given and those without
        ax.axhline(boundary + 0.5, color=GREY, linewidth=0.8)


def _write(ax: Axes, column: int, row: float, text: str, colour: str) -> None:
    """In a column to the right of the panel."""
    beside = (5 + 60 * column, 0)  # points
    style: dict[str, Any] = {"va": "center", "fontsize": 8.5, "color": colour, "annotation_clip": False}
    ax.annotate(text, (1, row), beside, xycoords=("axes fraction", "data"), textcoords="offset points", **style)


def _percent(table: pd.DataFrame) -> pd.DataFrame:
    shares = table.filter(regex="^(frozen_)?(all|old|new)$|^(count_error|accuracy|paper)$")
    return table.assign(**(100 * shares.astype(float)).to_dict("series"))


def _draw_floor(line: Callable[..., object], table: pd.DataFrame, part: str = "all") -> str:
    """The score before training, by `axvline` or `axhline` -> words for the axis"""
    if not len(scores := floor(table).get(part, [])):
        return ""
    before = np.mean(scores)
    if before < table[part].min() - FAR:
        return f"before training: {before:.1f}"
    line(before, color=GREY, linestyle="--", linewidth=1, zorder=0)
    return f"dashed: before training, {before:.1f}"


def _draw_noise(band: Callable[..., object], table: pd.DataFrame, part: str) -> str:
    """How far the seed alone moves the default method, by `axvspan` or `axhspan` -> words for the axis"""
    if len(default := default_seeds(table)) < 2:
        return ""
    band(default[part].min(), default[part].max(), color=GREY, alpha=0.2, linewidth=0, zorder=0)
    return f"band: the default's {len(default)} seeds"


def _one_per_line(*lines: str) -> str:
    return "\n".join(filter(None, lines))


def _mean_line(ax: Axes, x: ArrayLike, values: pd.Series, colour: str, bars: bool = False, **line: Any) -> None:
    """Through the seeds' mean at each x, on a band or on bars from the lowest seed to the highest."""
    spread = values.groupby(np.asarray(x)).agg(["mean", "min", "max"]).dropna()
    draw_span = partial(ax.vlines, linewidth=1) if bars else partial(ax.fill_between, alpha=0.2, linewidth=0)
    draw_span(spread.index, spread["min"], spread["max"], color=colour)
    ax.plot(spread["mean"], color=colour, markersize=4, markevery=max(len(spread) // 10, 1), **line)


@styled
def plot_scores(table: pd.DataFrame) -> Plot:
    figure, axes = canvas(2 + 0.3 * table.variant.nunique(), 1, 3, sharey=True)
    table = _percent(table)
    for ax, (part, colour) in zip(axes, PARTS.items(), strict=True):
        legend = _draw_floor(ax.axvline, table, part), _draw_noise(ax.axvspan, table, part)
        dots(ax, table, part, colour, 1)
        ax.set(title=part.title(), xlabel=_one_per_line(ACCURACY, *legend))
    return figure


def _diamonds(ax: Axes, table: pd.DataFrame) -> None:
    """The paper's numbers, on the rows of `dots`."""
    for row, score in enumerate(table.groupby("variant", sort=False).paper.first()):
        if pd.notna(score):
            ax.plot(score, row, "D", color=INK, fillstyle="none", markersize=6)
            _write(ax, 1, row, f"{score:.1f}", INK)
    _write(ax, 0, -0.9, "● ours", OLD)
    _write(ax, 1, -0.9, "◇ paper (quoted)", INK)


def plot_across(table: pd.DataFrame, plot: str) -> Plot:
    """A panel per data set, with its All accuracy or its estimate of K, as in the paper's Figs. 4, 6 and 7."""
    variants, datasets = table.variant.unique(), table.dataset.unique()
    columns = min(len(datasets), 2 if plot == "beside" else 3)
    rows = math.ceil(len(datasets) / columns)
    height = 3.2 if plot == "sweep" else 1.3 + 0.3 * len(variants)
    figure, axes = canvas(0.8 + rows * height, rows, columns, sharey=plot != "sweep", squeeze=False)
    for ax in axes.flat[len(datasets) :]:
        ax.remove()
    every_row = table.drop_duplicates("variant")[["variant", "k_given"]]  # so that a row has one place in all panels
    for ax, dataset in zip(axes.flat, datasets, strict=False):
        own = _percent(table[table.dataset == dataset])
        aligned = every_row.merge(own.drop(columns="k_given"), how="left")
        if plot == "sweep":
            legend = _sweep_panel(ax, own, "all", INK)
            ax.set(title=_one_per_line(dataset, *legend), ylabel=f"All {ACCURACY}")
        elif plot == "counts":
            _count_panel(ax, aligned, dataset)
        else:
            legend = [_draw_floor(ax.axvline, own), _draw_noise(ax.axvspan, own, "all")]
            dots(ax, aligned, "all", OLD if plot == "beside" else INK, 1)
            ax.set(title=dataset, xlabel=_one_per_line(f"All {ACCURACY}", *legend))
        ax.tick_params(left=plot == "sweep" or ax in axes[:, 0])  # or the numbers to its left would seem to be its own
        if plot == "beside":
            _diamonds(ax, aligned)
        if columns == 1:  # there is room for more ticks
            ax.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    return figure


def _count_panel(ax: Axes, table: pd.DataFrame, title: str) -> None:
    true_k = int(table.n_classes.max())
    ax.axvline(true_k, color=GREY, linestyle=":")
    dots(ax, table, "n_categories", INK, 0)
    ax.set(title=title, xlabel=f"categories\ndotted: the true K, {true_k}")


def plot_gains(table: pd.DataFrame) -> Plot:
    figure, (before, after, count) = canvas(2 + 0.3 * table.variant.nunique(), 1, 3, sharey=True)
    table = _percent(table)
    after.sharex(before)
    dots(before, table, "frozen_all", GREY, 1)
    dots(after, table, "all", INK, 1)
    _count_panel(count, table, "Found")
    before.set(title="All, before training", xlabel=ACCURACY)
    after.set(title="All, trained", xlabel=ACCURACY)
    return figure


def plot_sweep(table: pd.DataFrame) -> Plot:
    """The variants' names are the values, which are spaced evenly. With K unknown, a panel shows its estimate."""
    panels = PARTS | ({} if table.k_given.all() else {"n_categories": INK})
    figure, axes = canvas(4, 1, len(panels))
    for ax, (column, colour) in zip(axes, panels.items(), strict=True):
        title = "Categories found" if column == "n_categories" else column.title()
        ax.set_title(_one_per_line(title, *_sweep_panel(ax, _percent(table), column, colour)), size=9)
    axes[0].set_ylabel(ACCURACY)
    return figure


def _sweep_panel(ax: Axes, table: pd.DataFrame, column: str, colour: str) -> list[str]:
    """-> words for what is drawn beside the scores"""
    values, places = np.unique(table.variant.astype(float), return_inverse=True)
    _mean_line(ax, places, table[column], colour, bars=True, marker="o")
    ax.set(xticks=range(len(values)), xticklabels=[f"{value:g}" for value in values])
    if column == "n_categories":
        _mean_line(ax, places, table.n_classes, GREY, bars=True, linestyle=":")
        return ["dotted: the true K"]
    if "split" not in table or table.split.nunique(dropna=False) == 1 or f"frozen_{column}" not in table:
        return [_draw_noise(ax.axhspan, table, column), _draw_floor(ax.axhline, table, column)]
    _mean_line(ax, places, table[f"frozen_{column}"], GREY, bars=True, linestyle="--")
    return ["dashed: before training"]  # each split has a floor of its own


def _by_epoch(ax: Axes, curves: dict[str, pd.DataFrame], column: str, title: str, unit: str) -> None:
    """A line for each expert or variant, on the band of its seeds."""
    for i, (name, rows) in enumerate(curves.items()):
        colour = EXPERTS.get(name, INK if name == "all three" else CLUSTERS[i % len(CLUSTERS)])
        _mean_line(ax, rows.epoch, rows[column], colour, marker=MARKERS.get(name, "."), label=name)
    ax.set(title=title, xlabel="epoch", ylabel=unit)
    ax.xaxis.set_major_locator(MaxNLocator(5, integer=True))


def plot_dynamics(table: pd.DataFrame, epochs: pd.DataFrame) -> Plot:
    figure, (left, middle, right) = canvas(4.1, 1, 3, width_ratios=[2, 3, 3])
    table, epochs = _percent(table), _percent(epochs)
    frozen = _draw_floor(left.axvline, table)
    _draw_floor(middle.axhline, table)
    dots(left, table, "all", INK, 1)
    left.set(title="All, last epoch", xlabel=_one_per_line(ACCURACY, frozen))
    right.axhline(table.n_classes.iloc[0], color=GREY, linestyle=":")
    curves = {str(name): rows for name, rows in epochs.groupby("variant", sort=False)}
    _by_epoch(middle, curves, "all", "All, by epoch", ACCURACY)
    _by_epoch(right, curves, "concepts", "Concepts; dotted: the true K", "concepts")
    right.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    legend_below(middle)
    return figure


def case_epochs(kept: ArrayLike) -> list[int]:
    """Of the epochs that a trace has, the few that Fig. 8 shows."""
    kept = np.unique(kept)
    return sorted({int(kept[kept >= share * kept[-1]][0]) for share in (0, 0.2, 1)})


@styled
def plot_case_trace(concepts: pd.DataFrame, true_k: int) -> Plot:
    """Fig. 8 without the images: curves over all seeds, and for the first seed a bar per class, cut by concept."""
    epochs = case_epochs(concepts.epoch)
    figure, unused = canvas(3.8 + 1.1 * len(epochs))
    unused.remove()
    top, bottom = figure.subfigures(2, 1, squeeze=False, height_ratios=[3.2, 0.6 + 1.1 * len(epochs)]).flat
    left, right = top.subplots(1, 2)
    states = _percent(concepts.drop_duplicates(["seed", "epoch", "expert"]))
    left.axhline(true_k, color=GREY, linestyle=":", label="true K")
    curves = {name: states[states.expert == expert] for name, expert in ROLES.items()}
    _by_epoch(left, curves, "n_concepts", "Concepts, all images", "concepts")
    _by_epoch(right, curves, "accuracy", "Accuracy on the three classes; epoch 0 is before training", ACCURACY)
    right.set_ylim(0, 103)
    left.yaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    legend_below(left)

    first = concepts[concepts.seed == concepts.seed.min()]
    for row, epoch in zip(bottom.subplots(len(epochs), 3, squeeze=False, sharey=True), epochs, strict=True):
        state = first[first.epoch == epoch]
        for ax, (name, expert) in zip(row, ROLES.items(), strict=True):
            _concept_bars(ax, state[state.expert == expert], list(state["class"].unique()))
            ax.set_title(f"{name} expert, epoch {epoch}", color=EXPERTS[name])
    bands = "Bands span the seeds. " if concepts.seed.nunique() > 1 else ""
    bottom.supxlabel(f"{BARS}\n{bands}The bars are of seed {concepts.seed.min()}.", size=9)
    return figure


def _concept_bars(ax: Axes, rows: pd.DataFrame, classes: list[str]) -> None:
    """A bar per class, cut by concept. The concept with the largest piece is A, and outliers (-1) have no letter."""
    rows = rows.sort_values("images", ascending=False, kind="stable")
    order = rows.concept[rows.concept >= 0].unique().tolist()
    for place, name in enumerate(classes):
        own = rows[rows["class"] == name]
        numbers = [order.index(c) if c >= 0 else -1 for c in own.concept]
        shares = own.images / own.images.sum()
        starts = shares.cumsum() - shares
        ax.barh(place, shares, left=starts, color=cluster_colours(numbers), edgecolor="white")
        for number, middle, share in zip(numbers, starts + shares / 2, shares, strict=True):
            if share > 0.06 and number >= 0:
                box = {"facecolor": "white", "edgecolor": "none", "pad": 0.8}
                ax.text(middle, place, chr(ord("A") + number % 26), ha="center", va="center", size=7, bbox=box)
    ax.set_yticks(range(len(classes)), list(short_names(classes).values()))
    ax.set(xticks=[], frame_on=False, xlim=(0, 1), ylim=(len(classes) - 0.5, -0.5))
    ax.tick_params(length=0)


PLOTS: dict[str, Callable[..., Plot]] = {
    "scores": plot_scores,
    "beside": partial(plot_across, plot="beside"),
    "gains": plot_gains,
    "sweep": plot_sweep,
    "counts": partial(plot_across, plot="counts"),
    "dynamics": plot_dynamics,
    "case": lambda table, concepts: plot_case_trace(concepts, table.n_classes.iloc[0]),
}
