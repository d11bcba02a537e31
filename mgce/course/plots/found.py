"""What training does and what a run found, mostly shown by the images themselves."""

from collections.abc import Sequence
from pathlib import Path
from textwrap import fill

import numpy as np
import pandas as pd
from scipy.special import softmax

from mgce.data.dataset import Dataset
from mgce.runs.caption import describe_setting
from mgce.runs.folder import Run, write_whole
from mgce.viz.sheets import sheet, tag
from mgce.viz.style import CLUSTERS, FAINT, INK, NEW, OLD, Plot, canvas, caption, short, short_names, styled

WRONG = "#CC0011"
TILES = 20  # across a figure


@styled
def plot_groups(data: Dataset, panels: dict[str, np.ndarray], anchors: Sequence[int]) -> Plot:
    """A panel per clustering [N]. A row is an anchor image, and then a random sample of its cluster."""
    columns = TILES // len(panels)
    figure, axes = canvas(0.43 * len(anchors) + 1.1, 1, len(panels), squeeze=False)
    for ax, (title, clusters) in zip(axes[0], panels.items(), strict=True):
        images, colours, sizes = [], [], []
        for row, anchor in enumerate(anchors):
            members = np.flatnonzero((clusters == clusters[anchor]) & (clusters >= 0))
            sample = np.random.default_rng(0).permutation(members[members != anchor])[: columns - 1]
            wrong = data.truth[sample] != data.truth[anchor]
            blanks = columns - 1 - len(sample)
            images += [data.images[i] for i in (anchor, *sample[~wrong], *sample[wrong])]
            images += [np.full((1, 1, 3), 255, np.uint8)] * blanks
            colours += [INK, *np.where(np.sort(wrong), WRONG, "white"), *["white"] * blanks]
            sizes.append(str(len(members) or "–"))
            for column in (1 + np.flatnonzero(np.sort(wrong))).tolist():
                tag(ax, column, row, "✗", size=7)
        sheet(ax, images, colours, columns, side=64)
        ax.set_title(title, fontsize=10)
        ax.secondary_yaxis("right", frame_on=False).set_ticks(range(len(anchors)), sizes, fontsize=8)
        ax.child_axes[0].tick_params(length=0)
    names = short_names(data.classes, 16)
    axes[0, 0].set_yticks(range(len(anchors)), [names[data.classes[c]] for c in data.truth[anchors]])
    for anchor, name in zip(anchors, axes[0, 0].get_yticklabels(), strict=True):
        name.set_color(OLD if data.is_old[anchor] else NEW)
    figure.suptitle("A row: one image, a sample of its group (✗ is another class), and the group's size", size=10)
    return figure


def plot_found(data: Dataset, run: Run) -> Plot:
    """Before and after training, for the first unlabelled image of three known classes and of five new ones."""
    anchors = []
    for kind, count in ((data.is_old, 3), (~data.is_old, 5)):
        rows = np.flatnonzero(kind & ~data.labelled)
        firsts = rows[np.unique(data.truth[rows], return_index=True)[1]]
        anchors += [part[0] for part in np.array_split(firsts, count) if len(part)]
    concepts, metrics = run.trace["concepts"][:, 0], run.metrics
    panels = {
        f"Before training: {metrics['frozen_all']:.0%} sorted correctly": concepts[0],
        f"After: {metrics['all']:.0%}. Orange classes had no label": concepts[-1],
    }
    return caption(plot_groups(data, panels, anchors), describe_setting(run))


def mistakes(data: Dataset, assignments: pd.DataFrame) -> pd.Series:
    """[N] whether an unlabelled image lies in a category of another class: that of its name, or else its commonest."""
    placed = assignments.assign(truth=np.array(data.classes)[data.truth]).query("status in ['known', 'new']")
    commonest = placed.groupby("category").truth.transform(lambda truth: truth.mode().min())
    own = placed.category.where(placed.status == "known", commonest)
    return (placed.truth != own).reindex(assignments.index, fill_value=False)


@styled
def plot_category(data: Dataset, assignments: pd.DataFrame, category: str, columns: int = 12) -> Plot:
    """A category's surest and most doubtful unlabelled images, and its mistakes. "" is the outliers."""
    table = assignments.assign(truth=data.truth, old=data.is_old, wrong=mistakes(data, assignments))
    members = table[(table.category == category) & (table.status != "labelled")]
    members = members.sort_values("confidence", ascending=False, kind="stable")
    strips = {"Surest": members, "Most doubtful": members[columns:][::-1], "Mistakes": members[members.wrong]}
    names = short_names(data.classes, 26)
    if not category:
        strips = {"In no category": members}
    figure, axes = canvas(0.65 + 1.35 * len(strips), len(strips), squeeze=False)
    for ax, (title, rows) in zip(axes[:, 0], strips.items(), strict=True):
        rows = rows[:columns]
        sheet(ax, [data.images[i] for i in rows.index], [OLD if old else NEW for old in rows.old], columns, side=64)
        for place in np.flatnonzero(rows.wrong).tolist():
            tag(ax, place, 0, "✗", size=12)
        ax.set_xticks(range(len(rows)), [fill(names[data.classes[c]], 14) for c in rows.truth], fontsize=7)
        ax.set_title(title if len(rows) else f"{title}: none")
    wrong = f", and {members.wrong.sum()} of them wrong" if category else ""
    figure.suptitle(f"{short(category, 30) or 'Outliers'}: {len(members)} unlabelled images{wrong}")
    return figure


def save_picture(data: Dataset, run: Run, out: str | None) -> Path:
    """Into the run folder or, if there is none, into the current one."""
    file = Path(out or ".").expanduser() / "mgce-demo.png"
    write_whole(file, lambda path: path.write_bytes(plot_found(data, run).png(150)))
    return file


@styled
def plot_temperature(data: Dataset, z: np.ndarray, image: int, tau: float) -> Plot:
    """Whom Eq. 1 pushes one image from: its softmax over a batch. z [N, D] of unit length"""
    others = np.random.default_rng(0).permutation(np.delete(np.arange(len(z)), image))
    classmates = others[data.truth[others] == data.truth[image]]
    others = pd.unique(np.r_[classmates[:3], others])[:127]  # a few for certain, however many classes there are
    others = others[np.argsort(-z[others] @ z[image])]
    share = softmax(z[others] @ z[image] / tau)
    same = data.truth[others] == data.truth[image]
    figure, ax = canvas(2.8)
    for rows, colour, name in ((same, INK, "its own class"), (~same, FAINT, "other classes")):
        label = f"{name}, {rows.sum()} images: {share[rows].sum():.0%} of the push"
        ax.stairs(share * rows, np.arange(len(share) + 1) + 0.5, fill=True, color=colour, label=label)
    ax.legend(loc="upper right")
    ax.set(title=f"τ = {tau:g}", xlabel="the other images of a batch, nearest first", ylabel="share of the softmax")
    ax.set_ylim(0, min(1.5 * share.max(), 1.02))
    return figure


@styled
def plot_confidence(confidence: pd.Series, right: np.ndarray | None = None) -> Plot:
    """How many images have each confidence and, if it is known which are `right`, how accurate they are."""
    figure, axes = canvas(3, 1, 1 if right is None else 2, squeeze=False)
    edges = np.linspace(0, 1, 6)
    counts = np.histogram(confidence, edges)[0]
    shown = [(counts, "unlabelled images", "{:,.0f}")]
    if right is not None:
        shown.append((np.histogram(confidence[right], edges)[0] / np.maximum(counts, 1), "accuracy", "{:.2f}"))
    for ax, (values, name, text) in zip(axes[0], shown, strict=True):
        bars = ax.bar(edges[:-1][counts > 0] + 0.1, values[counts > 0], 0.19, color=INK)
        ax.bar_label(bars, fmt=text, padding=2)
        ax.set(xlabel="confidence", ylabel=name, xticks=edges, xlim=(0, 1))
        ax.margins(y=0.12)
    return figure


@styled
def plot_bars(table: pd.DataFrame, what: str) -> Plot:
    """A group of bars per row of shares, and a colour per column."""
    figure, ax = canvas(3)
    table.astype(float).plot.bar(ax=ax, rot=0, width=0.8, color=[INK, OLD, NEW] if "Old" in table else CLUSTERS)
    for bars in ax.containers:
        ax.bar_label(bars, fmt="{:.0%}", fontsize=8)
    ax.set(xlabel="", ylabel=what, ylim=(0, 1.08))
    ax.yaxis.set_major_formatter("{x:.0%}")
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return figure
