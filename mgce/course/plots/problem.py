"""The task: how clusters are scored, and where the features lie."""

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from matplotlib.ticker import PercentFormatter
from PIL import Image

from mgce.data.dataset import Dataset
from mgce.metrics import clustering_accuracy, matched
from mgce.viz.sheets import thumbnail
from mgce.viz.style import GREY, INK, NEW, OLD, SHADES, Plot, canvas, cluster_colours, legend_below, short_names, styled


@styled
def plot_matching(data: Dataset, clusters: np.ndarray) -> Plot:
    """The unlabelled images by class and cluster. A frame marks each pair of the Hungarian matching."""
    hidden = ~data.labelled
    truth, clusters, is_old = data.truth[hidden], clusters[hidden], data.is_old[hidden]
    correct = matched(truth, clusters, is_old)
    correct &= clusters >= 0  # the outliers share a column, which is no cluster
    partner = dict(zip(truth[correct], clusters[correct], strict=True))
    classes = sorted(np.unique(truth), key=lambda c: c not in truth[is_old])
    order = list(dict.fromkeys([*(partner[c] for c in classes if c in partner), *np.unique(clusters)[::-1]]))
    counts = pd.crosstab(truth, clusters).loc[classes, order].to_numpy()

    figure, ax = canvas(4.2)
    ax.imshow(counts, cmap=SHADES, aspect="auto", vmin=0, vmax=1.15 * counts.max())
    for row, column in zip(*counts.nonzero(), strict=True):
        ink = "white" if counts[row, column] > 0.6 * counts.max() else INK
        ax.text(column, row, counts[row, column], ha="center", va="center", fontsize=8, color=ink, in_layout=False)
    ax.set_yticks(range(len(classes)), list(short_names(data.classes[c] for c in classes).values()))
    for row, (c, tick) in enumerate(zip(classes, ax.get_yticklabels(), strict=True)):
        colour = OLD if c in truth[is_old] else NEW
        tick.set_color(colour)
        if c in partner:
            ax.add_patch(Rectangle((order.index(partner[c]) - 0.47, row - 0.45), 0.94, 0.9, fc="none", ec=colour, lw=3))
    scores = "All {:.0%}, Old {:.0%}, New {:.0%}".format(*clustering_accuracy(truth, clusters, is_old))
    ax.set_xticks(range(len(order)), ["outliers" if cluster < 0 else "" for cluster in order])
    ax.set(xlabel="clusters", title=f"{len(set(order) - {-1})} clusters. The framed images are the hits: {scores}")
    return figure


@styled
def plot_k_sweep(sweep: pd.DataFrame, true_k: int) -> Plot:
    """Columns: K, all, old, new, inertia, silhouette."""
    figure, axes = canvas(3.6, 1, 3)
    accuracy_lines(axes[0], sweep, "K")
    axes[0].set_title("Needs the hidden classes")
    for ax, name, hint in ((axes[1], "inertia", "look for an elbow"), (axes[2], "silhouette", "look for a peak")):
        sns.lineplot(sweep, x="K", y=name, color=INK, marker="o", ax=ax).set_title(f"Needs no label: {hint}")
    for ax in axes:
        ax.axvline(true_k, color=GREY, linestyle=":")
        ax.set_xlabel(f"K (dotted: the true {true_k})")
    return figure


def accuracy_lines(ax: Axes, table: pd.DataFrame, x: str) -> None:
    for name, colour, line in (("all", INK, "o-"), ("old", OLD, ".--"), ("new", NEW, ".:")):
        ax.plot(*table[[x, name]].dropna().to_numpy(float).T, line, color=colour, label=name.title(), markersize=5)
    ax.set(xlabel=x, ylabel="accuracy", ylim=(0, None))
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    legend_below(ax)


@styled
def plot_map(data: Dataset, xy: np.ndarray, clusters: np.ndarray, title: str) -> Plot:
    """One map xy [N, 2], from 0 to 1, twice: with the images, and with a colour per cluster.

    A cluster has the colour of the class that it is matched with, so that a group keeps its colour from map to map.
    """
    figure, (left, right) = canvas(4.6, 1, 2)
    side, page = 32, Image.new("RGB", (720, 640), "white")
    corners = xy * np.subtract(page.size, side)
    for image, (x, y) in zip(data.images, corners.astype(int).tolist(), strict=True):
        page.paste(thumbnail(image, side, pad="white") or "white", (x, y, x + side, y + side))
    left.imshow(page)

    classes = np.unique(data.truth, return_inverse=True)[1]
    correct = matched(classes, clusters) & (clusters >= 0)
    colour = dict(zip(clusters[correct], classes[correct], strict=True))
    unmatched = sorted(set(clusters) - set(colour) - {-1})
    colour |= {cluster: data.n_classes + i for i, cluster in enumerate(unmatched)} | {-1: -1}
    right.scatter(*(corners + side / 2).T, s=22, color=cluster_colours([colour[c] for c in clusters]), linewidths=0)
    right.set(xlim=left.get_xlim(), ylim=left.get_ylim(), aspect="equal")
    for ax, text in ((left, "The images"), (right, title)):
        ax.set(title=text, xticks=[], yticks=[], frame_on=False)
    return figure
