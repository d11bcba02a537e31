"""The experts beside a hierarchy of classes: their agreement with each level, and their concepts as a tree."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from mgce.data.images import ImageLike
from mgce.evaluation.errors import Evaluation
from mgce.evaluation.plots import captioned, names_of
from mgce.viz.sheets import sheet
from mgce.viz.style import EXPERTS, FAINT, GREY, INK, MARKERS, Plot, canvas, cluster_colours, short_names, styled

SMALLEST_LEAF, LEAVES_PER_ROOT, COLUMNS = 3, 5, 8  # images in a leaf; leaves under a root; images drawn of a leaf
STEP = 4.2  # from one expert's nodes to the next one's, in images' widths
BLANK = np.full((1, 1), 255, np.uint8)


@styled
def plot_hierarchy(evaluation: Evaluation) -> Plot:
    """Each expert's agreement with each level, epoch by epoch."""
    table, short = evaluation.hierarchy, short_names(evaluation.levels)
    figure, axes = canvas(3.6, 1, table.level.nunique(), squeeze=False)
    for ax, (level, rows) in zip(axes[0], table.groupby("level", sort=False), strict=True):
        for expert, own in rows.groupby("expert", sort=False):
            style = {"color": EXPERTS.get(expert), "marker": MARKERS.get(expert, "o"), "markersize": 5}
            ax.plot(own.epoch, own.ami, label=expert, markevery=max(len(own) // 10, 1), **style)
        ax.set(title=f"{short[level]}: {evaluation.levels[level].nunique():,} groups", xlabel="epoch (0 is frozen)")
        ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    axes[0, 0].set_ylabel("adjusted mutual information")
    figure.legend(*ax.get_legend_handles_labels(), title="expert", loc="outside right center")
    figure.suptitle("How well each expert's concepts agree with each level")
    return captioned(figure, evaluation)


@styled
def plot_tree(evaluation: Evaluation, label: str | None = None, roots: int = 4) -> Plot:
    """The last epoch's concepts: the coarsest expert's that branch most, or that hold most of the class `label`.

    The experts' concepts need not nest, so a branch is the part of a concept that lies within its parent.
    """
    experts = list(evaluation.concepts)
    if not experts or not evaluation.pictures:
        raise ValueError("the tree needs a run and its images: if they have moved, give evaluate() their folder")
    images = evaluation.images.assign(**{expert: own[-1] for expert, own in evaluation.concepts.items()})
    images = images[(images[experts] >= 0).all(axis=1)]
    leaves, short = _leaves(images, experts, label, roots), names_of(evaluation)

    figure, ax = canvas(1.2 + 0.5 * max(len(leaves), 1))
    _draw_images(ax, evaluation, images, leaves)
    for depth, expert in enumerate(experts):
        x = STEP * (depth - len(experts)) - 0.5
        ax.text(x, -0.7, expert, color=EXPERTS.get(expert, INK), weight="bold")
        # A node is its concept for each expert down to its own, and stands in the row of its first leaf.
        for own, node in leaves[experts[: depth + 1]].drop_duplicates().iterrows():
            ax.text(x, own, _contents(_within(images, node).label.map(short)), fontsize=7.5, va="center")
            if depth:  # an elbow from the parent's row to this one's
                parent = _within(leaves, node.iloc[:-1]).index[0]
                ax.plot([x - 0.9, x - 0.5, x - 0.5, x - 0.1], [parent, parent, own, own], color=GREY, linewidth=0.8)
            else:
                ax.axhline(own - 0.5, color=FAINT, linewidth=0.8)
    ax.text(-0.5, -0.7, "a border's colour is the true class", color=GREY)
    ax.set_xlim(-STEP * len(experts) - 0.6, COLUMNS - 0.5)
    which = "that branch most" if label is None else f"that hold most of {names_of(evaluation, 40)[label]}"
    figure.suptitle(f"The concepts {which}, and their largest parts, with their numbers of images")
    return captioned(figure, evaluation)


def _leaves(images: pd.DataFrame, experts: list[str], label: str | None, roots: int) -> pd.DataFrame:
    """A row per leaf to draw, with its concept for each expert. Of a class, only the leaves that hold its images."""
    counted = images if label is None else images[images.label == label]
    if counted.empty and label is not None:
        raise ValueError(f"no concept holds a scored image of the class {label!r}")
    sizes = counted.value_counts(experts)
    leaves = sizes[sizes >= min(SMALLEST_LEAF, sizes.max())].index.to_frame(index=False)
    root = experts[0]
    chosen = (leaves if label is None else counted)[root].value_counts().index[:roots]
    return leaves[leaves[root].isin(chosen)].groupby(root).head(LEAVES_PER_ROOT).sort_values(experts, ignore_index=True)


def _within(rows: pd.DataFrame, node: pd.Series) -> pd.DataFrame:
    return rows[(rows[node.index] == node).all(axis=1)]


def _draw_images(ax: Axes, evaluation: Evaluation, images: pd.DataFrame, leaves: pd.DataFrame) -> None:
    """A row of images per leaf, in which its classes keep their shares."""
    images = images[images.path.isin(evaluation.pictures.keys())].sort_values("label", kind="stable")
    pictures: list[ImageLike] = []
    colours: list[str] = []
    class_numbers: dict[str, int] = {}  # in the order in which they are drawn
    for _, leaf in leaves.iterrows():
        members = _within(images, leaf)
        count = min(COLUMNS, len(members))
        shown = members.iloc[[int((i + 0.5) * len(members) / count) for i in range(count)]]  # evenly spaced
        pictures += [evaluation.pictures[path] for path in shown.path]
        colours += cluster_colours([class_numbers.setdefault(name, len(class_numbers)) for name in shown.label])
        pictures += [BLANK] * (COLUMNS - count)
        colours += ["white"] * (COLUMNS - count)
    sheet(ax, pictures, colours, COLUMNS, side=96)


def _contents(labels: pd.Series) -> str:
    """How many images each of the largest classes has, a line each."""
    counts = labels.value_counts()
    named = counts[:3] if len(counts) <= 3 else counts[:2]
    lines = [f"{count} {name}" for name, count in named.items()]
    rest = len(labels) - named.sum()
    return "\n".join([*lines, f"{rest} from {len(counts) - 2} other classes"] if rest else lines)
