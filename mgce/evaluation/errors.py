"""Error analysis, the numbers: a finished run beside the true classes of its unlabelled images."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score

from mgce.data.images import ImageLike
from mgce.evaluation.inputs import find_truth
from mgce.metrics import fraction, matched
from mgce.runs.caption import describe_setting
from mgce.runs.folder import Run

Truth: TypeAlias = str | os.PathLike | pd.DataFrame | Iterable[Any] | None
OUTCOMES = ["right", "merged", "split", "stray", "outlier"]
TAKEN_FOR = ["own class", "other known class", "new category", "no category"]


@dataclass(frozen=True, repr=False)
class Evaluation:
    """`scores` is evaluation.json, and `evaluation["nmi"]` looks into it. docs/extending.md describes the tables."""

    scores: dict[str, Any]
    images: pd.DataFrame  # a row per scored image
    per_class: pd.DataFrame  # the hardest class first
    merged: pd.DataFrame
    split: pd.DataFrame
    old_and_new: pd.DataFrame
    held_out: pd.DataFrame | None  # as `images`, for the test images
    pictures: dict[str, ImageLike]  # by path, the images that are at hand
    setting: str

    def __getitem__(self, name: str) -> Any:
        return self.scores[name]

    def __repr__(self) -> str:
        s = self.scores

        def line(*names: str, prefix: str = "") -> str:
            values = (s[prefix + name.lower()] for name in names)
            return ", ".join(
                f"{name} {'-' if x is None else f'{x:.3f}'}" for name, x in zip(names, values, strict=True)
            )

        lines = [
            f"{s['n_images']:,} unlabelled images of {s['n_classes']:,} classes",
            line("All", "Old", "New", "NMI", "ARI"),
            *([f"Held-out images: {line('All', 'Old', 'New', prefix='test_')}"] if "test_all" in s else []),
            "Images by outcome: " + ", ".join(f"{count:,} {name}" for name, count in s["outcomes"].items()),
            f"Classes merged: {s['n_merged']:,}; split: {s['n_split']:,}",
            f"Old images taken for new: {s['old_as_new']:,}; new images taken for old: {s['new_as_old']:,}",
            "Hardest: " + ", ".join(f"{row.label} {row.accuracy:.2f}" for row in self.per_class[:3].itertuples()),
        ]
        return "\n".join(lines)


def evaluate_run(
    run: Run, truth: Truth = None, *, images: Sequence[ImageLike] = (), data: str | os.PathLike | None = None
) -> Evaluation:
    """`truth` is a table of path and label, or a class per image. Left out, it is the run's own.

    `images` are the run's, if they are in memory. `data` is their folder, or the one that holds the benchmark.
    """
    training, held_out, pictures = find_truth(run, truth, images, data)
    known, names = run.names["known"], run.names["known"] + run.names["new"]
    table = outcomes(training, known, names)
    if table.empty:
        raise ValueError("the truth names no image that the run left unlabelled, so there is nothing to score")
    per_class, (merged, split) = _per_class(table), _merged_and_split(table)
    clusters = table.category.map({name: i for i, name in enumerate(names)})
    clusters = np.where(clusters.isna(), -1 - np.arange(len(table)), clusters)  # an outlier is a cluster of its own
    if held_out is not None:  # numbered as for metrics.json, so that a tie in the matching falls the same way
        held_out = outcomes(held_out, known, [name for name in held_out.category.unique() if name])
    scores = {
        **_accuracy(table),
        "nmi": float(normalized_mutual_info_score(table.label, clusters)),
        "ari": float(adjusted_rand_score(table.label, clusters)),
        **({} if held_out is None else _accuracy(held_out, "test_")),
        "n_images": len(table),
        "n_classes": len(per_class),
        "n_categories": run.metrics["n_categories"],
        "n_merged": merged.label.nunique(),
        "n_split": split.label.nunique(),
        "old_as_new": int((table.old & (table.status == "new")).sum()),
        "new_as_old": int((~table.old & (table.status == "known")).sum()),
        "outcomes": {name: int(per_class[name].sum()) for name in OUTCOMES},
        "per_class": dict(sorted(zip(per_class.label, per_class.accuracy, strict=True))),
    }
    name = run.manifest.get("benchmark") or run.manifest.get("preset") or Path(run.manifest.get("source") or "").name
    setting = " · ".join(filter(None, [name, describe_setting(run)]))
    return Evaluation(scores, table, per_class, merged, split, _old_and_new(table), held_out, pictures, setting)


def outcomes(assignments: pd.DataFrame, known: list[str], names: list[str]) -> pd.DataFrame:
    """The unlabelled rows that have a true `label`, with `old` and `outcome`. `names` numbers the categories.

    An image is right if the Hungarian matching pairs its category with its class, as in the All accuracy.
    """
    scored = assignments.status.isin(["known", "new", "outlier"]) & assignments.label.notna()
    table = assignments[scored].reset_index(drop=True)
    clusters = table.category.map({name: i for i, name in enumerate(names)}).fillna(-1).to_numpy(int)
    right = matched(table.label.to_numpy(str), clusters) if len(table) else np.zeros(0, bool)
    pairs = table[["category", "label"]].merge(_pairs(table), how="left")
    kinds = [right, clusters < 0, pairs.shared.eq(True) & pairs.large.eq(True), pairs.majority.eq(True)]
    outcome = np.select(kinds, ["right", "outlier", "merged", "split"], "stray")
    return table.assign(old=table.label.isin(known), outcome=outcome)


def _pairs(table: pd.DataFrame) -> pd.DataFrame:
    """A row per category and class that meet. A class is at home where a third of it lies, or it is the majority."""
    pairs = table[table.status != "outlier"].groupby(["category", "label"]).size().reset_index(name="images")
    class_size = pairs.label.map(table.label.value_counts()).astype(int)
    large = 3 * pairs.images >= class_size
    majority = 2 * pairs.images > pairs.groupby("category").images.transform("sum")
    home = large | majority
    shared = home & (home.groupby(pairs.category).transform("sum") > 1)
    return pairs.assign(share_of_class=pairs.images / class_size, large=large, majority=majority, shared=shared)


def _merged_and_split(table: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The classes that share a category, and the categories that share a class. The costliest come first."""
    pairs = _pairs(table).merge(table[["category", "label", "old", "outcome"]].drop_duplicates())

    def ranked(rows: pd.DataFrame, by: str, other: str) -> pd.DataFrame:
        rows = rows.assign(lost=(rows.images * (rows.outcome != "right")).groupby(rows[by]).transform("sum"))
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
