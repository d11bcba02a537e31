"""What a report says of a run, with no ground truth: its categories, doubtful labels, and how far to trust it."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import pairwise_distances_argmin_min

from mgce.cluster.kmeans import means
from mgce.cluster.neighbours import normalise
from mgce.metrics import matched
from mgce.runs.assignments import spread
from mgce.runs.folder import Run

DOUBTFUL_BELOW = 0.6  # a confidence
WRONG_BY = 0.2  # how much nearer, as a cosine, another category must be for a label to look wrong
HIDDEN_SHARE = 1 / 3


class Category:
    """`members` are its rows of the assignments, the nearest to its centre first."""

    def __init__(self, number: int, name: str, is_new: bool, members: pd.DataFrame) -> None:
        self.number, self.name, self.is_new = number, name, is_new
        labelled = members.index[members.status == "labelled"]
        guessed = members.confidence.drop(labelled)
        self.n_labelled = len(labelled)
        self.confidence = guessed.mean()
        self.doubtful = list(guessed[guessed < DOUBTFUL_BELOW].sort_values(kind="stable").index)
        last = list(labelled[2:])  # so that a sheet shows mostly guesses
        self.typical = list(members.index.drop(self.doubtful + last)) + last
        self.rows = self.typical + self.doubtful
        self.nearest: Category | None = None  # of the known classes, for a new category
        self.cosine = 0.0  # between their centres


Groupings = list[list[tuple[Category, list[np.ndarray]]]]


def vectors_of(run: Run) -> np.ndarray:
    """[N, D] the unit vectors that the run made its categories from, and 0 for an unreadable image."""
    return spread(run.tensors["vectors"].float().numpy(), run.readable, 0)


def numbers_of(run: Run) -> np.ndarray:
    """[N] each image's category, as a place in the known and then the new names, and -1 for none."""
    return spread(run.tensors["categories"].numpy(), run.readable, -1)


def categories(run: Run) -> list[Category]:
    """The new ones first, from the largest, and then the known ones by name."""
    x, numbers = vectors_of(run), numbers_of(run)
    names = run.names["known"] + run.names["new"]
    n_known = len(run.names["known"])
    centres = normalise(means(x, numbers, len(names)))
    found = []
    for number, members in run.assignments[numbers >= 0].groupby(numbers[numbers >= 0]):
        order = np.argsort(-x[members.index] @ centres[number], kind="stable")
        found.append(Category(number, names[number], number >= n_known, members.iloc[order]))

    known = [category for category in found if not category.is_new]
    new = [category for category in found if category.is_new]
    known_centres = centres[[category.number for category in known]]
    for category in new if known else ():
        cosines = known_centres @ centres[category.number]
        category.nearest = known[cosines.argmax()]
        category.cosine = float(cosines.max())
    return sorted(new, key=lambda category: -len(category.rows)) + sorted(known, key=lambda category: category.name)


def suspect_labels(run: Run) -> pd.DataFrame:
    """Labelled images that are clearly nearer to another category than to the rest of their own; the worst first.

    By the frozen features, since training pulls an image towards its label, right or wrong.
    """
    numbers = numbers_of(run)
    names = np.array(run.names["known"] + run.names["new"], object)
    rows = np.flatnonzero((run.assignments.status == "labelled") & (numbers >= 0))
    if not len(rows) or len(names) < 2:
        return pd.DataFrame(columns=["looks_like", "margin"])
    x = normalise(np.nan_to_num(run.trace["features"][0].astype(np.float32)))
    sizes = np.bincount(numbers[numbers >= 0], minlength=len(names))
    sums = means(x, numbers, len(names)) * sizes[:, None]
    x, own = x[rows], numbers[rows]
    to_classmates = (x * normalise(sums[own] - x)).sum(1)
    nearest, distance = pairwise_distances_argmin_min(x, normalise(sums), metric="cosine")
    to_nearest = 1 - distance
    table = pd.DataFrame({"looks_like": names[nearest], "margin": to_nearest - to_classmates}, rows)
    return table[(nearest != own) & (table.margin > WRONG_BY)].sort_values("margin", ascending=False)


def groupings(run: Run, found: list[Category]) -> Groupings:
    """The coarse expert's groups, each as its categories, each with the rows of its fine concepts."""
    ks, concepts = run.metrics["expert_k"], run.trace["concepts"][-1]
    coarse, fine = concepts[np.argmax(ks)], concepts[np.argmin(ks)]
    groups = defaultdict(list)
    for category in found:
        rows = np.array(category.rows)
        sizes = pd.Series(fine[rows]).value_counts()
        parts = [rows[fine[rows] == concept] for concept, size in sizes.items() if concept >= 0 and size >= 3]
        home = pd.Series(coarse[rows]).mode().iloc[-1]
        groups[home if home >= 0 else category.name].append((category, parts or [rows]))  # outliers share no group
    return sorted(groups.values(), key=len, reverse=True)


def classes_to_hide(labels: list[str | None], seed: int) -> list[str]:
    """A class with one label would come back whatever happened, so it stays."""
    counts = Counter(label for label in labels if label)
    eligible = sorted(name for name, count in counts.items() if count > 1)
    if len(eligible) < 4:
        raise ValueError(f"--trust needs 4 known classes with two labels or more each, and there are {len(eligible)}")
    count = max(round(HIDDEN_SHARE * len(eligible)), 2)
    chosen = np.random.default_rng(seed).choice(len(eligible), count, replace=False)
    return [eligible[i] for i in sorted(chosen)]


def rediscovery(rerun: pd.DataFrame, labels: list[str | None], hidden: list[str]) -> dict[str, Any]:
    """An image whose label was hidden is right if it is in the *new* category that its class is matched to."""
    table = rerun.assign(label=labels)
    table = table[table.label.isin(hidden) & (table.status != "unreadable")].assign(right=False)
    new = table.status == "new"
    table.loc[new, "right"] = matched(table.label[new], pd.factorize(table.category[new])[0])
    classes = [
        {"name": name, "images": len(rows), "right": int(rows.right.sum()), "mostly": rows.category.mode().iloc[0]}
        for name, rows in table.groupby("label")
    ]
    return {
        "accuracy": float(table.right.mean()),
        "n_hidden": len(classes),
        "n_rediscovered": sum(2 * c["right"] > c["images"] for c in classes),
        "classes": classes,
    }


def verdict(trust: dict[str, Any]) -> str:
    return (
        f"With the labels of {trust['n_hidden']} known classes hidden, {trust['n_rediscovered']} of them came back "
        f"as a new category of their own, with {trust['accuracy']:.0%} of the hidden labels' images in the right place."
    )
