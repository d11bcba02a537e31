"""Error analysis, the plots. Each takes an Evaluation, and shows at most as many classes as can be read."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from mgce.evaluation.errors import OUTCOMES, TAKEN_FOR, Evaluation
from mgce.viz.sheets import sheet
from mgce.viz.style import FAINT, INK, LABELLED, NEW, OLD, SHADES, Plot, canvas, caption, short_names, styled

MISTAKES = {  # which images, and a title
    "merged": ("outcome == 'merged'", "Merged: the class shares a category with another"),
    "split": ("outcome == 'split'", "Split: the class has a further category to itself"),
    "stray": ("outcome == 'stray'", "Strays: under a third of a class, among others"),
    "outlier": ("outcome == 'outlier'", "Outliers: images in no category"),
    "old_as_new": ("old and status == 'new'", "Old taken for new"),
    "new_as_old": ("not old and status == 'known'", "New taken for old"),
}
OUTCOME_COLOURS = dict(zip(OUTCOMES, ["#DDDDDD", "#882255", "#44BB99", "#DDCC77", "#555555"], strict=True))
TAKEN_FOR_COLOURS = dict(zip(TAKEN_FOR, [LABELLED, OLD, NEW, FAINT], strict=True))
MOST_CLASSES, MOST_CATEGORIES = 20, 30


@styled
def plot_classes(evaluation: Evaluation) -> Plot:
    """Every class's accuracy, and what became of the hardest classes' images."""
    table = evaluation.per_class
    worst, short = table[:MOST_CLASSES], names_of(evaluation)
    figure, (left, right) = canvas(max(1.6 + 0.22 * len(worst), 3), 1, 2, width_ratios=[2, 3])
    for old, name, colour, marker in [(True, "old", OLD, "o"), (False, "new", NEW, "^")]:
        rows = table[table.old == old]
        left.scatter(rows.index + 1, rows.accuracy, 14 if len(table) > 50 else 30, colour, marker=marker, label=name)
    left.set(title="Accuracy per class", xlabel="classes, from the hardest", ylim=(-0.03, 1.03))
    left.yaxis.set_major_formatter(PercentFormatter(1))
    left.locator_params(axis="x", integer=True)
    left.legend(loc="lower right")

    _stack(right, worst, OUTCOME_COLOURS)
    _name_classes(right, [f"{short[row.label]} ({row.images})" for row in worst.itertuples()], worst.old)
    right.set_title("What became of their images" if len(worst) == len(table) else f"The {len(worst)} hardest classes")
    return captioned(figure, evaluation)


@styled
def plot_confusion(evaluation: Evaluation) -> Plot:
    """Where the images of the most confused classes went. A split runs along a row, and a merge down a column."""
    images, classes = evaluation.images, evaluation.per_class.set_index("label")
    labels, short = _most_confused(evaluation), names_of(evaluation)
    shown = images[images.label.isin(labels)]
    counts = pd.crosstab(shown.label, shown.category).loc[labels]
    main_category, _ = pd.factorize(counts.idxmax(axis=1))
    counts = counts.iloc[main_category.argsort(kind="stable")]  # so merged classes stand side by side
    labels = list(counts.index)

    # The largest categories, each under its main class so that a diagonal forms, and the outliers last.
    largest = counts.max().nlargest(MOST_CATEGORIES).index
    kept = counts[sorted(largest, key=lambda category: (category == "", counts[category].argmax()))]
    cells = kept.to_numpy()
    names = [short[category] or "(outliers)" for category in kept]
    if kept.shape != counts.shape:
        cells = np.column_stack([cells, counts.sum(axis=1) - kept.sum(axis=1)])
        names.append("(others)")

    figure, ax = canvas(1.6 + 0.045 * max(map(len, names)) + 0.27 * len(labels))
    shares = cells / cells.sum(1, keepdims=True)
    ax.imshow(shares, cmap=SHADES, vmin=0, vmax=1, aspect="auto")
    for row, column in np.argwhere(cells):
        colour = "white" if shares[row, column] > 0.55 else INK
        ax.text(column, row, cells[row, column], ha="center", va="center", fontsize=7.5, color=colour)
    ax.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor", fontsize=8)
    known = set(images.category[images.status == "known"])
    named = evaluation.old_and_new is not None
    for tick, category in zip(ax.get_xticklabels(), kept, strict=False):
        if named and category:
            tick.set_color(OLD if category in known else NEW)
    _name_classes(ax, [short[label] for label in labels], classes.old[labels])
    which = "" if len(labels) == len(classes) else f", for the {len(labels)} most confused"
    ax.set(title=f"Images by class and category{which}: a split runs along a row, a merge down a column")
    ax.set(xlabel="category found (blue is known, orange is new)" if named else "cluster", ylabel="true class")
    return captioned(figure, evaluation)


def _most_confused(evaluation: Evaluation) -> list[str]:
    """The classes that lose the most images to one category, each after the class which that category mostly holds."""
    images = evaluation.images
    losses = images[images.outcome != "right"].value_counts(["label", "category"], sort=False).nlargest(200)
    placed = images[images.status != "outlier"]
    main_class = placed.groupby("category").label.agg(lambda labels: labels.mode().min())
    ranked = []
    for label, category in losses.index:
        ranked += [main_class.get(category, label), label]
    return list(dict.fromkeys([*ranked, *evaluation.per_class.label]))[:MOST_CLASSES]


@styled
def plot_old_and_new(evaluation: Evaluation) -> Plot:
    """Old taken for new, and new for old."""
    if (table := evaluation.old_and_new) is None:
        raise ValueError("these clusters do not bear the known classes' names, so none is taken for old or for new")
    figure, ax = canvas(2.2)
    _stack(ax, table, TAKEN_FOR_COLOURS)
    _name_classes(ax, [f"{'old' if row.old else 'new'} ({row.images:,})" for row in table.itertuples()], table.old)
    ax.set_title("What the images of old classes, and of new ones, were taken for")
    return captioned(figure, evaluation)


@styled
def plot_mistakes(evaluation: Evaluation, kind: str | None = None, label: str | None = None, rows: int = 6) -> Plot:
    """The images behind the commonest mistakes, of one `kind` or one class if given, beside the company they keep."""
    if kind not in (None, *MISTAKES):
        raise ValueError(f"kind must be one of {', '.join(MISTAKES)}, not {kind!r}")
    images = evaluation.images
    if "confidence" in images:
        images = images.sort_values("confidence", ascending=False, kind="stable")
    if label is not None and label not in set(images.label):
        raise ValueError(f"no scored image is of the class {label!r}")
    if not evaluation.pictures:
        raise ValueError("the images are not at hand: give evaluate() their folder as data")
    query, title = MISTAKES[kind] if kind else ("outcome != 'right'", "Mistakes")
    wrong = (images if label is None else images[images.label == label]).query(query)
    groups = sorted(wrong.groupby(["label", "category"]), key=lambda group: -len(group[1]))[:rows]

    n_rows, short = max(len(groups), 1), names_of(evaluation, 30)
    figure, axes = canvas(0.6 + 1.12 * n_rows, n_rows, 2, width_ratios=[7, 4], squeeze=False)
    for ax in axes.flat:
        ax.set_axis_off()
    for (left, right), ((name, category), group) in zip(axes, groups, strict=False):
        own_class, in_category = images.label == name, images.category == category
        went_to = short[category] or "outlier"
        _strip(left, evaluation, group, 7, f"{len(group)} of {own_class.sum()} {short[name]} → {went_to}")
        # To compare with: the main other class of this category or, for a split, the rest of the class.
        strangers = images[in_category & ~own_class & (images.status != "outlier")]
        rest = images[own_class & ~in_category & (images.outcome == "right")]
        if len(strangers) and group.outcome.iloc[0] != "split":
            other = strangers.label.mode().min()
            _strip(right, evaluation, strangers[strangers.label == other], 4, f"there with {short[other]}")
        elif len(rest):
            elsewhere = short[rest.category.iloc[0]] or "no category"
            _strip(right, evaluation, rest, 4, f"apart from those in {elsewhere}")
    of_class = "" if label is None else f", of {short[label]}"
    figure.suptitle(f"{title}{of_class} ({len(wrong):,} images; a border is blue for old, orange for new)")
    return captioned(figure, evaluation)


def _strip(ax: Axes, evaluation: Evaluation, images: pd.DataFrame, columns: int, title: str) -> None:
    found = images[images.path.isin(evaluation.pictures.keys())][:columns]
    pictures = [evaluation.pictures[path] for path in found.path]
    sheet(ax, pictures, [OLD if old else NEW for old in found.old], columns, side=96)
    ax.set_title(title, fontsize=9, pad=3)


def _stack(ax: Axes, table: pd.DataFrame, colours: dict[str, str]) -> None:
    """A bar per row, cut into the shares of its `images` that these columns count."""
    start = np.zeros(len(table))
    for name, colour in colours.items():
        share = (table[name] / table.images).to_numpy()
        bars = ax.barh(range(len(table)), share, left=start, color=colour, label=name, linewidth=0)
        counts = [f"{count:,}" if wide else "" for count, wide in zip(table[name], share > 0.04, strict=True)]
        ink = "white" if name in ("merged", "own class", "other known class") or colour == "#555555" else INK
        ax.bar_label(bars, counts, label_type="center", fontsize=7.5, color=ink)
        start += share
    ax.set(xlim=(0, 1), ylim=(len(table) - 0.5, -0.5))
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.legend(loc="upper left", bbox_to_anchor=(1.01, 1), handlelength=1.2)


def _name_classes(ax: Axes, names: list[str], old: pd.Series) -> None:
    ax.set_yticks(range(len(names)), names)
    for tick, is_old in zip(ax.get_yticklabels(), old, strict=True):
        tick.set_color(OLD if is_old else NEW)


def names_of(evaluation: Evaluation, length: int = 22) -> dict[str, str]:
    """What a plot calls each class and each category."""
    return short_names({*evaluation.images.label, *evaluation.images.category}, length)


def captioned(figure: Plot, evaluation: Evaluation) -> Plot:
    return caption(figure, f"{len(evaluation.images):,} unlabelled images · {evaluation.setting}")
