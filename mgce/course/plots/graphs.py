"""Semi-Infomap: graphs with their edges, the random walk, and the search for k."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import NullLocator

from mgce.cluster.choose_k import COARSE, GUARD
from mgce.cluster.codelength import code_length
from mgce.cluster.communities import Graph, by_size, infomap
from mgce.cluster.estimator import SemiInfomap
from mgce.cluster.graph import EdgeRule, knn_graph
from mgce.cluster.neighbours import nearest, unit
from mgce.course.plots.problem import accuracy_lines
from mgce.data.dataset import Dataset
from mgce.data.images import ImageLike
from mgce.metrics import clustering_accuracy
from mgce.viz.sheets import framed
from mgce.viz.style import CLUSTERS, FAINT, GREY, INK, LABELLED, Plot, canvas, cluster_colours, legend_below, styled


def toy_points(seed: int = 0) -> tuple[Dataset, np.ndarray, np.ndarray]:
    """Five classes in the plane, of which the two known ones touch.

    Returns them as a data set, their places [N, 2], and unit vectors whose cosines are exp(-distance² / 2).
    """
    truth = np.repeat(np.arange(5), 24)
    centres = np.array([[0, 0], [0.95, 0.1], [3.2, 0.9], [4.6, -0.3], [2.5, -0.9]])
    xy = centres[truth] + np.random.default_rng(seed).normal(0, 0.3, (len(truth), 2))
    values, vectors = np.linalg.eigh(np.exp(-np.square(xy[:, None] - xy).sum(-1) / 2))
    labelled = (truth < 2) & (np.arange(len(truth)) % 3 > 0)
    data = Dataset("toy", [], [], list("ABCDE"), truth, labelled)
    return data, xy, unit(vectors * np.sqrt(values.clip(0)))


@styled
def plot_semi_infomap(
    data: Dataset, xy: np.ndarray, x: np.ndarray, k: int, threshold: float, labels: bool, min_size: int = 5
) -> Plot:
    """Semi-Infomap on vectors x [N, D], drawn at xy [N, 2]. A data set with images shows some of them."""
    y, hidden = data.y if labels else np.full(len(data), -1), ~data.labelled
    graph = knn_graph(nearest(unit(x), k), k, y, EdgeRule(threshold))
    clusters = by_size(infomap(graph, 0), min_size)
    figure, ax = canvas(5.6 if data.images else 4.2)
    _draw_graph(ax, xy, graph, clusters, size=14 if data.images else 45)
    if data.images:
        _draw_images(ax, xy, data.images, clusters)
    else:
        ax.set_aspect("equal")
        for i in np.flatnonzero(y >= 0):
            ax.text(*xy[i] + 0.03, data.classes[y[i]], fontsize=7, color=LABELLED, weight="bold", in_layout=False)
    accuracy = clustering_accuracy(data.truth[hidden], clusters[hidden]).all
    ax.set_title(
        f"k = {k}, δ = {threshold:.2f}, labels {'on' if labels else 'off'}: {len(graph.weight):,} edges, "
        f"{clusters.max() + 1} clusters, {(clusters < 0).sum()} outliers (grey), All {accuracy:.0%}"
    )
    return figure


@styled
def plot_walk(xy: np.ndarray, graph: Graph, modules: np.ndarray, steps: int = 120, seed: int = 0) -> Plot:
    """A random walk that picks edges by weight, and the module that it is in at each step."""
    rng, path = np.random.default_rng(seed), [graph.source[-1]]
    while len(path) <= steps and len(leaving := np.flatnonzero(graph.source == path[-1])):
        weights = graph.weight[leaving].astype(float)
        path.append(graph.target[rng.choice(leaving, p=weights / weights.sum())])
    figure, (ax, strip) = canvas(4.6, 2, height_ratios=[9, 1])
    _draw_graph(ax, xy, graph, modules, size=45)
    ax.plot(*xy[path].T, color=INK, linewidth=0.9)
    changes = np.count_nonzero(np.diff(modules[path]))
    ax.set(aspect="equal", title=f"Steps: {len(path) - 1}. Changes of colour: {changes}")
    strip.bar(range(len(path)), 1, width=1, color=cluster_colours(modules[path]), linewidth=0)
    strip.set(yticks=[], xlabel="step", xlim=(-0.5, len(path) - 0.5), frame_on=False)
    return figure


@styled
def plot_code_lengths(xy: np.ndarray, graph: Graph, partitions: dict[str, np.ndarray]) -> Plot:
    figure, axes = canvas(4.6, 2, math.ceil(len(partitions) / 2))
    for ax, (name, modules) in zip(axes.flat, partitions.items(), strict=False):
        _draw_graph(ax, xy, graph, modules, size=22)
        ax.set(aspect="equal", title=f"{name}: {code_length(graph, modules):.2f} bits a step")
    return figure


@styled
def plot_choice_of_k(searches: dict[str, SemiInfomap], limit: int, hindsight: pd.DataFrame) -> Plot:
    """The literal and the guarded search, beside the accuracy (columns k, all, old, new) that neither may see."""
    figure, (left, middle, right) = canvas(3.9, 1, 3, sharex=True)
    literal, guarded = (searches[name].k_scores_ for name in ("literal", "guarded"))
    assert literal is not None and guarded is not None
    left.plot(literal.k, literal.accuracy, ".-", color=GREY, label="ACC")
    left.plot(literal.k, literal.adjusted, ".-", color=INK, label="adjusted")
    left.set(title="What Algorithm 1 sees", ylabel="score on the labelled images", ylim=(0, None))
    both = pd.concat([literal, guarded]).sort_values("k")
    middle.plot(both.k, both.pair_score, ".-", color=INK)
    least = middle.axhline(
        GUARD * guarded.pair_score.max(), color=GREY, linestyle=":", label=f"{GUARD:.0%} of the best"
    )
    too_large = middle.axvspan(limit, max(both.k.max(), limit), color=FAINT, alpha=0.4, linewidth=0, label="too large")
    middle.set(title="What the guard sees", ylabel="pair score", ylim=(0, None))
    accuracy_lines(right, hindsight, "k")
    right.set(title="What neither may see", ylabel="accuracy on the unlabelled images")
    ticks = [k for k in COARSE if k <= literal.k.max()]
    for ax in (left, middle, right):
        for (name, search), colour in zip(searches.items(), CLUSTERS[::4], strict=False):
            ax.axvline(search.k_, color=colour, linewidth=1.2, zorder=0, label=f"{name} choice: k = {search.k_}")
        ax.set(xscale="log", xlabel="k")
        ax.set_xticks(ticks, list(map(str, ticks)))
        ax.xaxis.set_minor_locator(NullLocator())
    figure.legend(handles=left.lines[2:], loc="outside upper center", ncols=2)
    legend_below(left, handles=left.lines[:2])
    legend_below(middle, handles=[least, too_large])
    return figure


def _draw_graph(ax: Axes, xy: np.ndarray, graph: Graph, clusters: np.ndarray, size: float) -> None:
    pairs = np.unique(np.sort(np.column_stack([graph.source, graph.target])), axis=0)  # a two-way edge once
    alpha = float(np.clip(12 / np.sqrt(len(pairs) + 1), 0.05, 0.5))  # many edges must not run together
    ax.add_collection(LineCollection(list(xy[pairs]), colors=GREY, alpha=alpha, linewidths=0.5, zorder=0))
    ax.scatter(xy[:, 0], xy[:, 1], s=size, color=cluster_colours(clusters), edgecolors="white", linewidths=0.4)
    ax.set(xticks=[], yticks=[], frame_on=False)


def _draw_images(ax: Axes, xy: np.ndarray, images: Sequence[ImageLike], clusters: np.ndarray, count: int = 36) -> None:
    """Thumbnails at points far from each other, so that the edges stay in sight."""
    low, span = xy.min(0), np.ptp(xy, axis=0)
    scaled = (xy - low) / span * [2, 1]
    distance = np.linalg.norm(scaled - scaled[0], axis=1)
    dx, dy = span * [0.018, 0.034]
    for _ in range(min(count, len(xy))):
        i = distance.argmax()
        x, y = xy[i]
        picture = framed(images[i], cluster_colours([clusters[i]])[0])
        ax.imshow(picture, extent=(x - dx, x + dx, y - dy, y + dy), aspect="auto", zorder=3)
        distance = np.minimum(distance, np.linalg.norm(scaled - scaled[i], axis=1))
    ax.set(xlim=low[0] + span[0] * np.array([-0.03, 1.03]), ylim=low[1] + span[1] * np.array([-0.05, 1.05]))
