"""Training: what a temperature does, and how well a run has done."""

import numpy as np
import pandas as pd
from scipy.special import softmax

from mgce.data.dataset import Dataset
from mgce.viz.style import CLUSTERS, FAINT, INK, NEW, OLD, Plot, canvas, styled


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
