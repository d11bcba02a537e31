"""Semi-Infomap and its experts: graphs, the random walk and its map equation, the search for k, and concepts."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import NullLocator
from scipy.special import entr
from torch import Tensor

from mgce import losses
from mgce.cluster.choose_k import COARSE, GUARD
from mgce.cluster.communities import Graph, by_size, infomap
from mgce.cluster.estimator import SemiInfomap
from mgce.cluster.graph import EdgeRule, knn_graph
from mgce.cluster.neighbours import nearest, unit
from mgce.course.plots.problem import accuracy_lines
from mgce.data.dataset import Dataset
from mgce.data.images import ImageLike
from mgce.metrics import clustering_accuracy
from mgce.studies.case import ROLES
from mgce.viz.sheets import framed
from mgce.viz.style import (
    CLUSTERS,
    EXPERTS,
    FAINT,
    GREY,
    INK,
    LABELLED,
    NEW,
    OLD,
    SHADES,
    Plot,
    canvas,
    cluster_colours,
    legend_below,
    short_names,
    styled,
)

TELEPORT = 0.15  # Infomap's default: the chance that the walker jumps anywhere, which is not coded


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


def edge_flow(graph: Graph) -> np.ndarray:
    """[edges] the share of a long random walk's steps that each edge takes."""
    n, source, target, weight = graph
    out = np.bincount(source, weight, n)
    visits = restart = out / out.sum()
    for _ in range(200):
        flow = visits[source] * weight / out[source]
        arriving = (1 - TELEPORT) * np.bincount(target, flow, n)
        visits = arriving + (1 - arriving.sum()) * restart
    return flow / flow.sum()


def code_length(graph: Graph, modules: np.ndarray) -> float:
    """Bits per step to describe the walk, with a codebook per module and one to name the module entered."""

    def bits(rates: np.ndarray) -> float:  # a codebook's entropy, times how often it is used
        return (entr(rates).sum() - entr(rates.sum())) / np.log(2)

    flow, n_modules = edge_flow(graph), modules.max() + 1
    visits = np.bincount(graph.target, flow, graph.n_nodes)
    crossing = flow * (modules[graph.source] != modules[graph.target])
    enter, leave = (np.bincount(modules[end], crossing, n_modules) for end in (graph.target, graph.source))
    return float(bits(enter) + sum(bits(np.append(visits[modules == m], leave[m])) for m in range(n_modules)))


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
