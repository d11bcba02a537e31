"""Error analysis, the numbers: a run's categories, or any program's clusters, beside the true classes."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_mutual_info_score, adjusted_rand_score, normalized_mutual_info_score

from mgce.data.dataset import Dataset
from mgce.data.images import ImageLike
from mgce.data.tables import Table
from mgce.evaluation.inputs import find_levels, find_pictures, pictures_of_run
from mgce.evaluation.truth import Truth, run_beside_truth, table_beside_truth
from mgce.machine.progress import bar
from mgce.metrics import fraction, matched
from mgce.runs.caption import describe_setting
from mgce.runs.folder import Run
from mgce.runs.places import Place

OUTCOMES = ["right", "merged", "split", "stray", "outlier"]
NOT_SCORED = ["labelled", "unreadable"]
TAKEN_FOR = ["own class", "other known class", "new category", "no category"]


@dataclass(frozen=True, repr=False)
class Evaluation:
    """`scores` is evaluation.json, and `evaluation["nmi"]` looks into it. docs/analysis.md describes the tables."""

    scores: dict[str, Any]
    images: pd.DataFrame  # a row per scored image
    per_class: pd.DataFrame  # the hardest class first
    merged: pd.DataFrame
    split: pd.DataFrame
    old_and_new: pd.DataFrame | None  # None for clusters that do not bear the known classes' names
    held_out: pd.DataFrame | None  # as `images`, for the test images
    pictures: dict[str, ImageLike] = field(default_factory=dict)  # by path, the images that are at hand
    setting: str = ""  # for captions
    # Only a run has these three:
    rows: Sequence[int] = ()  # the place of each of `images` in the run's assignments
    concepts: dict[str, np.ndarray] = field(default_factory=dict)  # each expert's [epochs + 1, scored images]
    levels: pd.DataFrame = field(default_factory=pd.DataFrame)  # each scored image's class, and its coarser groups

    @property
    def has_hierarchy(self) -> bool:
        return len(self.levels.columns) > 1

    @cached_property
    def hierarchy(self) -> pd.DataFrame:
        """A row per epoch, expert and level, with their adjusted mutual information: 0 is chance, 1 the same groups.

        It is computed when it is first asked for, since a long run's takes a minute.
        """
        if not self.concepts:
            raise ValueError("a table of clusters has no experts to hold against a hierarchy: that takes a run")
        groups = {level: pd.factorize(self.levels[level])[0] for level in self.levels}
        n, rows = len(next(iter(self.concepts.values()))), []
        for epoch in bar("comparing concepts with levels", n, True, iterable=range(n), delay=3, unit="epoch"):
            for (expert, own), (level, truth) in product(self.concepts.items(), groups.items()):
                rows.append((epoch, expert, level, adjusted_mutual_info_score(truth, outliers_apart(own[epoch]))))
        return pd.DataFrame(rows, columns=["epoch", "expert", "level", "ami"])

    def __getitem__(self, name: str) -> Any:
        return self.scores[name]

    def __repr__(self) -> str:
        s = self.scores
        lines = [
            f"{s['n_images']:,} unlabelled images of {s['n_classes']:,} classes; {s['n_categories']:,} categories",
            self._line("All", "Old", "New", "NMI", "ARI"),
        ]
        if "test_all" in s:
            lines.append(f"Held-out images: {self._line('All', 'Old', 'New', prefix='test_')}")
        lines.append("Images by outcome: " + ", ".join(f"{count:,} {name}" for name, count in s["outcomes"].items()))
        lines.append(f"Classes merged: {s['n_merged']:,}; split: {s['n_split']:,}")
        if "old_as_new" in s:
            lines.append(f"Old images taken for new: {s['old_as_new']:,}; new ones taken for old: {s['new_as_old']:,}")
        lines.append("Hardest: " + ", ".join(f"{c.label} {c.accuracy:.2f}" for c in self.per_class[:3].itertuples()))
        return "\n".join(lines)

    def _line(self, *names: str, prefix: str = "") -> str:
        values = {name: self.scores[prefix + name.lower()] for name in names}
        return ", ".join(f"{name} -" if x is None else f"{name} {x:.3f}" for name, x in values.items())


def evaluate_run(
    run: Run,
    truth: Truth = None,
    *,
    images: Sequence[ImageLike] = (),
    data: Place | None = None,
    hierarchy: Table | None = None,
) -> Evaluation:
    """`images` are the run's, if they are in memory. `evaluate` describes the other arguments."""
    training, held_out = run_beside_truth(run, truth, data)
    scored = np.flatnonzero(_is_scored(training))
    found = _evaluate(training, held_out, run.names["known"], run.metrics["n_categories"])
    return replace(
        found,
        pictures=pictures_of_run(run, images, data),
        rows=scored.tolist(),
        setting=describe_setting(run),
        concepts={expert: concepts[:, scored] for expert, concepts in concepts_by_expert(run).items()},
        levels=find_levels(run, found.images.label, hierarchy),
    )


def evaluate_table(predictions: Table, truth: Truth, *, data: Place | None = None) -> Evaluation:
    """Any program's clusters, exactly as they stand: none is merged, dropped or named."""
    training, held_out, known = table_beside_truth(predictions, truth)
    found = _evaluate(training, held_out, known, len(set(training.category) - {""}))
    pictures = find_pictures(training.path, truth if isinstance(truth, Dataset) else None, data)
    setting = f"{_called(predictions, 'clusters')}, scored as it stands against {_called(truth, 'true classes')}"
    return replace(found, pictures=pictures, setting=setting)


def _called(table: Truth, content: str) -> str:
    """For a caption, which names no folder."""
    if isinstance(table, Dataset):
        return table.name
    return Path(table).name if isinstance(table, Place) else f"a table of {content}"


def _evaluate(training: pd.DataFrame, held_out: pd.DataFrame | None, known: list[str], n_categories: int) -> Evaluation:
    """Both tables have the columns path, category, status and label."""
    if not _is_scored(training).any():
        raise ValueError("the truth names no image that was left unlabelled, so there is nothing to score")
    table = outcomes(training, known)
    per_class, (merged, split) = _per_class(table), _merged_and_split(table)
    clusters = outliers_apart(_numbered(table.category))
    scores: dict[str, Any] = _accuracy(table)
    scores["nmi"] = float(normalized_mutual_info_score(table.label, clusters))
    scores["ari"] = float(adjusted_rand_score(table.label, clusters))
    if held_out is not None:
        held_out = outcomes(held_out, known)
        scores |= _accuracy(held_out, "test_")
    named = not (table.status == "clustered").any()
    if named:
        scores["old_as_new"] = int((table.old & (table.status == "new")).sum())
        scores["new_as_old"] = int((~table.old & (table.status == "known")).sum())
    scores |= {
        "n_images": len(table),
        "n_classes": len(per_class),
        "n_categories": n_categories,
        "n_merged": merged.label.nunique(),
        "n_split": split.label.nunique(),
        "outcomes": {name: int(per_class[name].sum()) for name in OUTCOMES},
        "per_class": dict(sorted(zip(per_class.label, per_class.accuracy, strict=True))),
    }
    old_and_new = _old_and_new(table) if named else None
    return Evaluation(scores, table, per_class, merged, split, old_and_new, held_out)


def _is_scored(assignments: pd.DataFrame) -> pd.Series:
    return ~assignments.status.isin(NOT_SCORED) & assignments.label.notna()


def _numbered(categories: pd.Series) -> np.ndarray:
    """[N] a number for each category, and -1 for an outlier."""
    return pd.factorize(categories.mask(categories == ""))[0]


def outcomes(assignments: pd.DataFrame, known: list[str]) -> pd.DataFrame:
    """The unlabelled rows that have a true `label`, with `old` and `outcome`.

    An image is right if the Hungarian matching pairs its category with its class, as in the All accuracy.
    """
    if len(lacking := assignments.path[~assignments.status.isin(NOT_SCORED) & assignments.label.isna()]):
        problem = f"{len(lacking):,} unlabelled images have no true class and are not scored, first {lacking.iloc[0]}"
        warnings.warn(problem, stacklevel=1)
    table = assignments[_is_scored(assignments)].reset_index(drop=True)
    clusters, old = _numbered(table.category), table.label.isin(known)
    pairs = table[["category", "label"]].merge(_pairs(table), how="left")
    conditions = {  # the first that holds decides. An outlier is in no pair, so its flags are missing
        "right": matched(table.label, clusters, old),
        "outlier": clusters < 0,
        "merged": pairs.shared.eq(True) & pairs.large.eq(True),
        "split": pairs.majority.eq(True),
    }
    outcome = np.select(list(conditions.values()), list(conditions), "stray")
    return table.assign(old=old, outcome=outcome)


def _pairs(table: pd.DataFrame) -> pd.DataFrame:
    """A row per category and class that have images in common, with three flags.

    large: these images are a third of the class, or more.
    majority: they are more than half of the category.
    shared: they are one or the other, and so are another class's images in this category.
    """
    pairs = table[table.status != "outlier"].groupby(["category", "label"]).size().reset_index(name="images")
    class_size = pairs.label.map(table.label.value_counts()).astype(int)
    category_size = pairs.groupby("category").images.transform("sum")
    large = 3 * pairs.images >= class_size
    majority = 2 * pairs.images > category_size
    either = large | majority
    shared = either & (either.groupby(pairs.category).transform("sum") > 1)
    return pairs.assign(share_of_class=pairs.images / class_size, large=large, majority=majority, shared=shared)


def _merged_and_split(table: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The classes that share a category, and the categories that share a class. The costliest come first."""
    pairs = _pairs(table).merge(table[["category", "label", "old", "outcome"]].drop_duplicates())

    def ranked(rows: pd.DataFrame, by: str, other: str) -> pd.DataFrame:
        wrong = rows.images.where(rows.outcome != "right", 0)
        rows = rows.assign(lost=wrong.groupby(rows[by]).transform("sum"))
        rows = rows.sort_values(["lost", by, "images"], ascending=[False, True, False])
        return rows[[by, other, "old", "images", "share_of_class"]].reset_index(drop=True)

    is_split = pairs.label.isin(pairs.label[pairs.outcome == "split"])
    parts = pairs[is_split & (pairs.majority | pairs.large | (pairs.outcome == "right"))]
    return ranked(pairs[pairs.shared], "category", "label"), ranked(parts, "label", "category")


def _per_class(table: pd.DataFrame) -> pd.DataFrame:
    counts = pd.get_dummies(table.outcome).reindex(columns=OUTCOMES, fill_value=False).groupby(table.label).sum()
    size = counts.sum(axis=1)
    first = pd.DataFrame({"old": table.groupby("label").old.first(), "images": size, "accuracy": counts.right / size})
    hardest = first.join(counts).sort_values(["accuracy", "images", "label"], ascending=[True, False, True])
    return hardest.reset_index()


def _old_and_new(table: pd.DataFrame) -> pd.DataFrame:
    """What the images of old classes, and of new ones, were called. No matching comes into it."""
    is_known = table.status == "known"
    kinds = [is_known & (table.category == table.label), is_known, table.status == "new", table.status == "outlier"]
    called = pd.Series(np.select(kinds, TAKEN_FOR, ""))
    counts = pd.get_dummies(called).reindex(columns=TAKEN_FOR, fill_value=False).groupby(table.old).sum()
    return counts.assign(images=counts.sum(axis=1))[["images", *TAKEN_FOR]][::-1].reset_index()


def _accuracy(table: pd.DataFrame, prefix: str = "") -> dict[str, float | None]:
    right = table.outcome == "right"
    parts = {"all": right, "old": right[table.old], "new": right[~table.old]}
    return {prefix + name: fraction(flags.to_numpy()) if len(flags) else None for name, flags in parts.items()}


def concepts_by_expert(run: Run) -> dict[str, np.ndarray]:
    """Each expert's concepts [epochs + 1, N], under its name. The coarsest expert comes first."""
    concepts, ks = run.trace["concepts"], run.metrics["expert_k"]
    count = concepts.shape[1]
    if count == 1 or (count == 3 and ks[1] <= ks[0] <= ks[2]):
        names = ["base", "fine", "coarse"]
    else:
        names = [f"expert {number}" for number in range(1, count + 1)]
    order = sorted(range(count), key=lambda expert: -ks[expert])
    return {names[expert]: concepts[:, expert] for expert in order}


def outliers_apart(clusters: np.ndarray) -> np.ndarray:
    """[N] with each outlier, -1, in a cluster of its own."""
    return np.where(clusters < 0, -1 - np.arange(len(clusters)), clusters)
