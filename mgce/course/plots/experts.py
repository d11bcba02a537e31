"""The experts: how their concepts nest, and how their prototypes line up."""

from itertools import pairwise

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from torch import Tensor

from mgce import losses
from mgce.data.dataset import Dataset
from mgce.studies.case import ROLES
from mgce.viz.style import EXPERTS, NEW, OLD, SHADES, Plot, canvas, legend_below, short_names, styled


def concept_names(data: Dataset, concepts: np.ndarray) -> dict[int, str]:
    """Each concept by its commonest true class. For reading a plot only."""
    ids, names = np.unique(concepts[concepts >= 0]), short_names(data.classes, 20)
    return {c: names[data.classes[np.bincount(data.truth[concepts == c]).argmax()]] for c in ids}


@styled
def plot_flow(data: Dataset, concepts: np.ndarray, ks: list[int]) -> Plot:
    """Images flow from the coarse expert's concepts to the base's, to the fine's. concepts [3, N]"""
    table = pd.DataFrame({name: concepts[r] for name, r in ROLES.items()}).assign(old=data.is_old)
    # Every column is ordered as its images lie in the one before, which keeps crossings few.
    place = table.coarse.where(table.coarse >= 0, len(table))
    figure, ax = canvas(5.4)
    tops = {}
    for x, (name, r) in enumerate(ROLES.items()):
        sizes = table[name].value_counts()[place.groupby(table[name]).mean().sort_values().index]
        gap = 0.25 * len(table) / max(len(sizes) - 1, 1)
        tops[name] = (sizes + gap).cumsum() - sizes - gap
        place = table[name].map(tops[name])
        purity = pd.crosstab(concepts[r], data.truth, normalize="index").max(axis=1)
        names = {c: f"{text} {purity[c]:.0%}" for c, text in concept_names(data, concepts[r]).items()}
        names[-1] = "outliers"
        ax.vlines([x] * len(sizes), tops[name], tops[name] + sizes, color=EXPERTS[name], linewidth=9, zorder=3)
        for c in sizes.index[sizes >= 0.015 * len(table)]:
            side = {"x": x + 0.03, "ha": "left"} if x else {"x": -0.03, "ha": "right"}
            ax.text(y=tops[name][c] + sizes[c] / 2, s=names[c], va="center", fontsize=8, in_layout=False, **side)
        title = f"{name}: k = {ks[r]}, {(sizes.index >= 0).sum()} concepts"
        ax.text(x, -0.03 * len(table), title, color=EXPERTS[name], ha="center", weight="bold")
    for x, (left, right) in enumerate(pairwise(ROLES)):
        _ribbons(ax, x, table.assign(a=table[left].map(tops[left]), b=table[right].map(tops[right])))
    for colour, name in ((OLD, "known classes"), (NEW, "new classes")):
        ax.fill_between([], [], color=colour, alpha=0.4, label=name)
    legend_below(ax)
    ax.set(xlim=(-0.5, 2.5), ylim=(1.26 * len(table), -0.07 * len(table)), xticks=[], yticks=[], frame_on=False)
    return figure


def _ribbons(ax: Axes, x: int, table: pd.DataFrame) -> None:
    """`a` and `b` are the tops of each image's concept on the left and on the right."""
    flows = table.groupby(["a", "b", "old"]).size().rename("n").reset_index()
    starts, ends = (flows[side] + flows.groupby(side).n.cumsum() - flows.n for side in "ab")
    t = np.linspace(0, 1, 24)
    for start, end, n, old in zip(starts, ends, flows.n, flows.old, strict=True):
        top = start + (end - start) * t**2 * (3 - 2 * t)
        outline = np.r_[x + t, x + t[::-1]], np.r_[top, top[::-1] + n]
        ax.fill(*outline, color=OLD if old else NEW, alpha=0.4, linewidth=0, in_layout=False)


@styled
def plot_alignment(panels: dict[str, tuple[np.ndarray, Tensor]]) -> Plot:
    """Eq. 16 from the fine to the base expert, for each run's concepts [3, N] and prototypes mu [3, C, D].

    The rows are ordered by the base concept that holds most of their images, so a true dictionary is a diagonal.
    """
    figure, axes = canvas(4, 1, len(panels), squeeze=False)
    for ax, (title, (concepts, mu)) in zip(axes[0], panels.items(), strict=True):
        fine, base = (concepts[ROLES[name]] for name in ("fine", "base"))
        shared = pd.crosstab(fine, base).drop(index=-1, columns=-1, errors="ignore")
        rows = shared.idxmax(axis=1).sort_values().index if shared.size else []
        matrix = losses.alignment_matrix(mu[ROLES["fine"], list(rows)], mu[ROLES["base"], list(shared.columns)])
        picture = ax.imshow(matrix.numpy() if shared.size else [[0]], cmap=SHADES, vmin=0, vmax=1, aspect="auto")
        ax.set(title=title, xlabel="base concepts", ylabel="fine concepts", xticks=[], yticks=[])
    figure.colorbar(picture, label="cosine (white: 0 or less)")
    return figure
