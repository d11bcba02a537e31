"""Our own drawings of what the paper's Figs. 1-3 explain. Figs. 2 and 3 use the demo's images, and measure nothing."""

from functools import cache

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgb
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch, Polygon
from PIL import Image
from scipy.spatial import ConvexHull, KDTree
from scipy.special import softmax

from mgce.data.benchmarks import load_dataset
from mgce.data.dataset import Dataset
from mgce.data.images import read_image
from mgce.viz.sheets import framed, sheet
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
    WIDTH,
    Plot,
    canvas,
    short,
    styled,
)

Point = tuple[float, float]

# The cast: eight styles, two to a class and four to a family. A style's picture is one of its class's in the demo.
_CLASSES = ("capital C", "capital G", "small a", "small g")
_STYLE_OF = np.arange(32) // 4
_COLOURS = [CLUSTERS[c] for c in (0, 4, 2, 7)]  # of four concepts


@styled
def draw_problem(data: Dataset) -> Plot:
    """Fig. 1: what goes in, and what should come out."""
    old, new = (np.unique(data.truth[rows])[:2] for rows in (data.is_old, ~data.is_old))

    def four_of(classes: np.ndarray, rows: np.ndarray) -> list[int]:
        return [int(i) for c in classes for i in np.resize(np.flatnonzero(rows & (data.truth == c)), 4)]

    labelled, hidden = four_of(old, data.labelled), four_of(np.r_[old, new], ~data.labelled)
    shuffled = list(np.random.default_rng(0).permutation(hidden))
    figure, axes = canvas(3.1, 1, 5, width_ratios=[4, 0.8, 4, 0.8, 4])
    for ax, title, rows, colours in (
        (axes[0], "A few labelled images", labelled, [LABELLED] * len(labelled)),
        (axes[2], "Many without a label", shuffled, [FAINT] * len(hidden)),
        (axes[4], "Wanted: old and new categories", hidden, [OLD if data.is_old[i] else NEW for i in hidden]),
    ):
        sheet(ax, [data.images[i] for i in rows], colours, 4, rows=4)
        ax.set_title(title)
    names = [short(data.classes[c], 14) for c in old]
    axes[0].set_yticks(range(len(old)), names)
    axes[4].set_yticks(range(len(old) + len(new)), names + [f"new-{n + 1:03d}" for n in range(len(new))])
    axes[4].tick_params(labelleft=False, labelright=True)
    for ax, sign in ((axes[1], "+"), (axes[3], "→")):
        ax.text(0.5, 0.5, sign, fontsize=24, ha="center", va="center", color=GREY)
        ax.axis("off")
    return figure


@styled
def draw_loop() -> Plot:
    """Fig. 2 (c): concept generation and representation learning take turns."""
    figure, ax = _board(5.3)
    base = EXPERTS["base"]
    _inputs(ax, 3.85)
    _backbone(ax, (2.0, 3.85), 1.5)

    _box(ax, (6.42, 3.95), 7.05, 2.6, base, shade=0.03)
    ax.text(3.05, 5.0, "Once an epoch: generate concepts", weight="bold", color=base)
    _arrow(ax, (2.48, 3.85), (3.1, 3.85), "z", (-0.12, 0.14))
    graph, found = _points((4.2, 3.9), (1.9, 1.35)), _points((6.9, 3.9), (1.9, 1.35))
    _edges(ax, graph, 8)
    labelled = np.isin(np.arange(32), [0, 2, 5, 16, 19, 21])
    ax.scatter(graph[~labelled, 0], graph[~labelled, 1], s=20, color=GREY, zorder=3)
    ax.scatter(graph[labelled, 0], graph[labelled, 1], s=30, color=LABELLED, marker="s", zorder=3)
    _say(ax, (4.2, 2.9), "a graph of neighbours, which\nthe labels edit (Eq. 6-9)")
    _arrow(ax, (5.2, 3.85), (5.85, 3.85), "Infomap", (0, 0.15))
    _concepts(ax, found, _STYLE_OF // 2, _COLOURS)
    _say(ax, (6.9, 2.9), "a concept for each image")
    _arrow(ax, (7.95, 3.85), (8.5, 3.85), "mean", (0, 0.15))
    for concept, colour in enumerate(_COLOURS):
        _star(ax, (8.85, 4.62 - 0.43 * concept), colour)
        _image(ax, (9.3, 4.62 - 0.43 * concept), _picture(2 * concept), 0.38, colour)
    _say(ax, (9.05, 2.9), "a memory of\nprototypes (Eq. 10)")

    _box(ax, (6.42, 1.22), 7.05, 2.36, GREY, shade=0.03)
    ax.text(3.05, 2.15, "At every step: learn, at two levels", weight="bold")
    view = _picture(2, 2)
    _image(ax, (4.5, 1.55), view, 0.5)
    _image(ax, (3.45, 1.55), view.crop((2, 12, 52, 62)), 0.5)
    _arrow(ax, (4.22, 1.55), (3.73, 1.55), "pull", (0, 0.16), base, "<|-|>")
    for place, style in (((5.7, 1.7), 4), ((5.5, 0.95), 0), ((4.5, 0.68), 2)):
        _image(ax, place, _picture(style), 0.36)
        _push(ax, (4.5, 1.55), place, 0.32, 0.25)
    _say(ax, (5.12, 1.8), "push", GREY, size=8.5)
    _say(ax, (3.6, 1.12), "its other view", GREY, size=8.5)
    _say(ax, (4.65, 0.25), "instance level: views and labels (Eq. 1-5)")
    _image(ax, (8.0, 1.4), view, 0.5, _COLOURS[1])
    for concept, place in enumerate(((9.2, 1.85), (6.9, 1.4), (9.3, 1.05), (8.35, 0.62))):
        _star(ax, place, _COLOURS[concept])
        if concept != 1:
            _push(ax, (8.0, 1.4), place, 0.36, 0.17)
    _arrow(ax, (7.72, 1.4), (7.07, 1.4), "pull", (0, 0.16), base)
    _say(ax, (7.0, 1.1), "its prototype", GREY, size=8.5)
    _say(ax, (8.1, 0.25), "concept level: prototypes (Eq. 11)")

    _arrow(ax, (8.75, 2.65), (8.75, 2.2), "targets", (-0.33, 0.1))
    _arrow(ax, (9.0, 2.2), (9.0, 2.65), "Eq. 12", (0.32, 0.1))
    _arrow(
        ax, (2.9, 1.22), (2.0, 2.6), "gradients, and so\nbetter features\nin the next epoch", (-1.1, -0.25), bend=-0.4
    )
    return figure


@styled
def draw_framework() -> Plot:
    """Figs. 2 (d) and 3: three experts on one backbone, and where each loss acts."""
    figure, ax = _board(5.9)
    _inputs(ax, 3.25)
    _backbone(ax, (2.0, 3.25), 1.5)
    for x, title in (
        (4.2, "Concepts (Eq. 6-9, 13)"),
        (6.35, "Concept loss (Eq. 14)"),
        (8.6, "Collaboration (Eq. 16-19)"),
    ):
        _say(ax, (x, 5.68), title, size=10, weight="bold")
    # Each expert's belief about one image, from how far its concepts' places are from the image's.
    places = _points((0, 0), (2, 1))
    prototypes = {}
    for name, y, k, size, text in (
        ("fine", 4.75, 4, 1, "kR"),
        ("base", 3.25, 8, 2, "k"),
        ("coarse", 1.75, 18, 4, "k / R"),
    ):
        colour, concepts, xy = EXPERTS[name], _STYLE_OF // size, _points((4.2, y - 0.1), (1.85, 0.9))
        _box(ax, (5.75, y), 5.5, 1.36, colour, shade=0.03)
        ax.text(3.12, y + 0.47, f"{name} expert, with {text} neighbours", color=colour, weight="bold", size=9.5)
        _arrow(ax, (2.48, 3.25 + (y - 3.25) / 4), (3.0, y))
        _concepts(ax, xy, concepts, [colour] * 8, width=9)
        _edges(ax, xy, k)
        _arrow(ax, (5.25, y - 0.1), (5.55, y - 0.1))

        prototypes[name] = mu = places.reshape(8 // size, -1, 2).mean(1)
        for concept, place in enumerate(mu * (0.72, 1.1) + (6.35, y - 0.1)):
            _star(ax, place, colour if concept == 2 // size else FAINT, 130)
        _image(ax, (6.35, y - 0.1), _picture(2, 2), 0.3, colour)
        _arrow(ax, (7.1, y - 0.1), (7.35, y - 0.1))
        p = softmax(-4 * np.linalg.norm(mu - places[9], axis=1))
        ax.bar(7.42 + (np.arange(len(p)) + 0.5) * 0.95 / len(p), 0.8 * p, 0.8 / len(p), bottom=y - 0.5, color=colour)
        ax.plot([7.42, 8.37], [y - 0.5] * 2, color=GREY, linewidth=0.8)
        _say(ax, (7.9, y + 0.5), "distribution", GREY, size=8.5)
    for name, y, side in (("fine", 4.75, 1), ("coarse", 1.75, -1)):
        matrix = np.exp(-3 * np.linalg.norm(prototypes[name][:, None] - prototypes["base"], axis=-1))
        half = 0.055 * len(matrix)
        ax.imshow(matrix, SHADES, vmin=0, extent=(9.08, 9.52, y - half, y + half), interpolation="nearest")
        _say(ax, (9.3, y + side * (half + 0.2)), "alignment\nmatrix", GREY, size=8.5)
        _arrow(ax, (8.5, y), (9.03, y))
        _arrow(ax, (9.3, y - side * (half + 0.05)), (9.3, 3.25 + side * 0.3))
    _arrow(ax, (8.5, 3.25), (8.85, 3.25))
    _box(ax, (9.37, 3.25), 1.0, 0.56, INK)
    _say(ax, (9.37, 3.25), "agree:\nKL, Eq. 19")

    _box(ax, (4.9, 0.5), 3.8, 0.82, GREY, shade=0.03)
    _arrow(ax, (2.0, 2.05), (3.0, 0.5), bend=0.4)
    view = _picture(2, 2)
    _image(ax, (3.38, 0.5), view, 0.46)
    _image(ax, (4.3, 0.5), view.crop((2, 12, 52, 62)), 0.46)
    _arrow(ax, (3.63, 0.5), (4.05, 0.5), colour=EXPERTS["base"], style="<|-|>")
    _say(ax, (5.65, 0.5), "Instance loss (Eq. 1-5):\nviews and labels")
    _say(ax, (8.45, 0.5), "Eq. 20: instance\n+ α (concept + collaboration)", size=10, weight="bold")
    return figure


@cache
def _demo() -> Dataset:
    return load_dataset("demo")


def _picture(style: int, number: int = 0) -> Image.Image:
    demo = _demo()
    rows = np.flatnonzero(demo.truth == demo.classes.index(_CLASSES[style // 2]))
    return read_image(demo.images[rows[style + number]])


def _points(centre: Point, size: Point) -> np.ndarray:
    """[32, 2] the cast's features: a family on each side, a class in each corner, and four points to a style."""
    style, angle = _STYLE_OF, np.pi / 2 * np.arange(32) + np.random.default_rng(1).uniform(0, 1, 32) + _STYLE_OF
    x, y = 0.58 * (style // 4 - 0.5) + 0.24 * (style % 2 - 0.5), 0.56 * (0.5 - style // 2 % 2)
    return np.column_stack([x + 0.055 * np.cos(angle), y + 0.12 * np.sin(angle)]) * size + centre


def _board(height: float) -> tuple[Plot, Axes]:
    """Coordinates are inches."""
    figure, ax = canvas(height)
    figure.set_layout_engine("none")
    ax.set(position=(0, 0, 1, 1), xlim=(0, WIDTH), ylim=(0, height))
    ax.axis("off")
    return figure, ax


def _inputs(ax: Axes, y: float) -> None:
    for i, style in enumerate((0, 7, 2, 4, 1, 6, 5, 3)):
        place = (0.33 + 0.46 * (i % 2), y + 0.46 * (1.5 - i // 2))
        _image(ax, place, _picture(style), 0.43, LABELLED if style in (0, 4) else FAINT)
    _say(ax, (0.56, y - 1.15), "images, a few\nwith a label")
    _arrow(ax, (1.07, y), (1.5, y))


def _backbone(ax: Axes, centre: Point, height: float) -> None:
    for block in range(5):
        colour = INK if block == 4 else FAINT
        _box(ax, (centre[0] + 0.19 * (block - 2), centre[1]), 0.13, height * (1 - 0.08 * block), colour, shade=0.7)
    _say(ax, (centre[0], centre[1] - height / 2 - 0.25), "backbone: only the\nlast block trains")


def _edges(ax: Axes, xy: np.ndarray, k: int) -> None:
    neighbours = KDTree(xy).query(xy, k)[1]
    lines = [xy[[i, j]] for i, row in enumerate(neighbours) for j in row[1:]]
    ax.add_collection(LineCollection(lines, colors=GREY, linewidths=0.4, alpha=min(2.5 / k, 1), zorder=2.5))


def _concepts(ax: Axes, xy: np.ndarray, concepts: np.ndarray, colours: list[str], width: float = 15) -> None:
    for concept in np.unique(concepts):
        own, tint = xy[concepts == concept], _tint(colours[concept], 0.22)
        ax.add_patch(Polygon(own[ConvexHull(own).vertices], color=tint, linewidth=width, joinstyle="round", zorder=2))
        ax.scatter(own[:, 0], own[:, 1], s=14, color=colours[concept], zorder=3)


def _star(ax: Axes, place: Point, colour: str, size: float = 260) -> None:
    ax.scatter(*place, s=size, marker="*", color=colour, zorder=3)


def _image(ax: Axes, centre: Point, image: Image.Image, side: float, colour: str = "black") -> None:
    (x, y), half = centre, side / 2
    ax.imshow(framed(image, colour), extent=(x - half, x + half, y - half, y + half), zorder=4)


def _tint(colour: str, share: float) -> tuple[float, ...]:
    return tuple(1 - share * (1 - np.array(to_rgb(colour))))


def _box(ax: Axes, centre: Point, width: float, height: float, colour: str, shade: float = 0.08) -> None:
    corner = (centre[0] - width / 2, centre[1] - height / 2)
    shape = f"round,pad=0,rounding_size={min(0.1, width / 3)}"
    ax.add_patch(FancyBboxPatch(corner, width, height, shape, fc=_tint(colour, shade), ec=colour, lw=1.3, zorder=0))


def _say(ax: Axes, centre: Point, text: str, colour: str = INK, size: float = 9, weight: str = "normal") -> None:
    ax.text(*centre, text, ha="center", va="center", color=colour, size=size, weight=weight)


def _arrow(
    ax: Axes,
    start: Point,
    end: Point,
    text: str = "",
    offset: Point = (0, 0),
    colour: str = GREY,
    style: str = "-|>",
    bend: float = 0,
) -> None:
    arrow = FancyArrowPatch(start, end, arrowstyle=style, connectionstyle=f"arc3,rad={bend}", shrinkA=0, shrinkB=0)
    ax.add_patch(arrow).set(mutation_scale=12, color=colour)
    _say(ax, tuple(np.mean([start, end], axis=0) + offset), text, colour, size=8.5)


def _push(ax: Axes, start: Point, end: Point, after: float, before: float) -> None:
    """A dashed arrow that leaves room for what stands at each end."""
    step = np.subtract(end, start) / np.hypot(*np.subtract(end, start))
    ends = tuple(start + after * step), tuple(end - before * step)
    ax.add_patch(FancyArrowPatch(*ends, arrowstyle="->", mutation_scale=11, color=GREY, ls="--", shrinkA=0, shrinkB=0))
