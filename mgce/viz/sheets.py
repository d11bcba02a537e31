"""Images laid out: thumbnails, contact sheets with coloured borders, and their places on a t-SNE map."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from PIL import Image, ImageOps
from sklearn.manifold import TSNE
from sklearn.preprocessing import minmax_scale

from mgce.cluster.neighbours import normalise
from mgce.data.dataset import Dataset
from mgce.data.images import UNREADABLE, ImageLike, read_image
from mgce.viz.style import EXPERTS, FAINT, LABELLED, NEW, OLD, Plot, canvas, cluster_colours, short, short_names, styled

SIDE, BORDER, GAP = 128, 12, 6  # pixels. A tile of another side keeps these proportions


def framed(image: ImageLike, colour: str, side: int = SIDE) -> Image.Image:
    picture = thumbnail(image, side, pad="white") or Image.new("RGB", (side, side), FAINT)
    return ImageOps.expand(picture, BORDER * side // SIDE, colour)


def sheet(
    ax: Axes, images: Sequence[ImageLike], colours: Sequence[str], columns: int, rows: int = 0, side: int = SIDE
) -> None:
    """Tile i is centred on (i % columns, i // columns)."""
    gap = GAP * side // SIDE
    rows = max(rows, math.ceil(len(images) / columns), 1)
    tile = side + 2 * (BORDER * side // SIDE + gap)
    mosaic = Image.new("RGB", (columns * tile, rows * tile), "white")
    for i, (image, colour) in enumerate(zip(images, colours, strict=True)):
        mosaic.paste(framed(image, colour, side), (i % columns * tile + gap, i // columns * tile + gap))
    ax.imshow(mosaic, extent=(-0.5, columns - 0.5, rows - 0.5, -0.5))
    ax.set(xticks=[], yticks=[], frame_on=False)
    ax.tick_params(length=0)


def tag(ax: Axes, column: int, row: int, text: str, size: float) -> None:
    box = {"facecolor": "white", "edgecolor": "none", "pad": 0.8}
    ax.text(column - 0.36, row - 0.36, text, fontsize=size, va="top", bbox=box, in_layout=False)


@styled
def plot_page(rows: pd.DataFrame, source: Path, category: str, columns: int = 10) -> Plot:
    """Rows of assignments, numbered, for a review. It takes no ground truth."""
    figure, ax = canvas(0.45 + max(math.ceil(len(rows) / columns), 1) * 9.85 / columns)
    colours = {"labelled": LABELLED, "known": OLD, "new": NEW, "outlier": FAINT}
    sheet(ax, [source / path for path in rows.path], [colours[status] for status in rows.status], columns, side=96)
    for i, (status, confidence) in enumerate(zip(rows.status, rows.confidence, strict=True)):
        tag(ax, i % columns, i // columns, f"{i + 1} · {'label' if status == 'labelled' else f'{confidence:.2f}'}", 7)
    ax.set_title(f"{short(category, 60) or 'No category'}: each image's number, and its confidence")
    return figure


def concept_sheet(ax: Axes, data: Dataset, classes: Sequence[int], concepts: np.ndarray, columns: int) -> None:
    """A row of unlabelled images per class. Images with one border colour and letter share a concept."""
    pools = [np.flatnonzero((data.truth == c) & ~data.labelled) for c in classes]
    columns = min(columns, *map(len, pools))
    rows = np.concatenate([pool[:columns] for pool in pools])
    # Concepts are renumbered in every epoch. With each row's main one lettered first, a grouping keeps its look.
    mains = [c for pool in pools for c in pd.Series(concepts[pool[:columns]]).mode()[:1]]
    order = [c for c in dict.fromkeys([*mains, *concepts[rows]]) if c >= 0]
    shown = [order.index(c) if c >= 0 else -1 for c in concepts[rows]]
    sheet(ax, [data.images[i] for i in rows], cluster_colours(shown), max(columns, 1))
    for i, concept in enumerate(shown):
        tag(ax, i % columns, i // columns, chr(ord("A") + concept % 26) if concept >= 0 else "–", size=7)
    names = short_names(data.classes, 18)
    ax.set_yticks(range(len(classes)), [names[data.classes[c]] for c in classes])


@styled
def plot_case(data: Dataset, classes: Sequence[int], concepts: np.ndarray, title: str) -> Plot:
    """How one expert groups a few classes at one epoch. concepts [N]"""
    figure, ax = canvas(0.75 * len(classes) + 0.7)
    concept_sheet(ax, data, classes, concepts, 12)
    ax.set_title(title)
    return figure


@styled
def plot_case_grid(
    data: Dataset, classes: Sequence[int], concepts: np.ndarray, experts: dict[str, int], epochs: Sequence[int]
) -> Plot:
    """Fig. 8 (b-d): a row per epoch, a column per expert. concepts [epochs, E, N]"""
    height = len(epochs) * (0.48 * len(classes) + 0.4) + 0.3
    figure, axes = canvas(height, len(epochs), len(experts), squeeze=False)
    for row, epoch in zip(axes, epochs, strict=True):
        for ax, (name, expert) in zip(row, experts.items(), strict=True):
            concept_sheet(ax, data, classes, concepts[epoch, expert], 6)
            ax.set_title(f"{name} expert, epoch {epoch}", color=EXPERTS[name])
            ax.tick_params(labelleft=ax is row[0])
    return figure


def thumbnail(image: ImageLike, side: int, pad: str | None = None) -> Image.Image | None:
    """The whole image within `side` pixels, or None if it is unreadable. With a colour to `pad` with, a full square.

    It holds no metadata, so that saving it cannot give away where a photograph was taken.
    """
    try:
        picture = read_image(image, at_least=side)
    except UNREADABLE:
        return None
    scale = side / max(picture.size) if pad else min(side / max(picture.size), 1)
    width, height = (max(round(scale * length), 1) for length in picture.size)
    small = Image.new("RGB", (side, side) if pad else (width, height), pad)
    corner = (small.width - width) // 2, (small.height - height) // 2
    small.paste(picture.resize((width, height), reducing_gap=2), corner)
    return small


def tsne_map(x: np.ndarray, seed: int = 0, start: np.ndarray | None = None) -> np.ndarray:
    """Vectors [N, D] -> places [N, 2] from 0 to 1.

    `start` is an earlier map of the same images. The new map then stays like it, so that the eye can follow.
    """
    x = normalise(x.astype(np.float32))
    if len(np.unique(x, axis=0)) < 4:  # t-SNE has nothing to arrange
        return np.random.default_rng(seed).uniform(0.1, 0.9, (len(x), 2)).astype(np.float32)
    tsne = TSNE(perplexity=min(20, (len(x) - 1) / 3), max_iter=500, random_state=seed)
    if start is not None:
        tsne.set_params(init=2 * np.sqrt(len(x)) * start, early_exaggeration=1)  # about as wide as t-SNE's own maps
    return minmax_scale(tsne.fit_transform(x)).clip(0, 1)
