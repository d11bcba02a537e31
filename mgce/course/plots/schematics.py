"""Our own drawings of what the paper's Figs. 1-3 explain. They measure nothing.

Figs. 2 and 3 never change, so they are pictures, exported from the SVG files in figures/drawings.
"""

from pathlib import Path

import numpy as np
from PIL import Image

from mgce.data.dataset import Dataset
from mgce.viz.sheets import sheet
from mgce.viz.style import FAINT, GREY, LABELLED, NEW, OLD, WIDTH, Plot, canvas, short_names, styled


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
    names = list(short_names([data.classes[c] for c in old], 14).values())
    axes[0].set_yticks(range(len(old)), names)
    axes[4].set_yticks(range(len(old) + len(new)), names + [f"new-{n + 1:03d}" for n in range(len(new))])
    axes[4].tick_params(labelleft=False, labelright=True)
    for ax, sign in ((axes[1], "+"), (axes[3], "→")):
        ax.text(0.5, 0.5, sign, fontsize=24, ha="center", va="center", color=GREY)
        ax.axis("off")
    return figure


def draw_loop() -> Plot:
    """Fig. 2: concepts are found, and then learnt from, in turn."""
    return _picture("loop.png")


def draw_framework() -> Plot:
    """Fig. 3: the whole method."""
    return _picture("framework.png")


def _picture(name: str) -> Plot:
    with Image.open(Path(__file__).with_name(name)) as picture:
        figure, ax = canvas(WIDTH * picture.height / picture.width)
        ax.imshow(picture)
    ax.set(position=(0, 0, 1, 1), xticks=[], yticks=[], frame_on=False)
    return figure
