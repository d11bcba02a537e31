"""How far to trust a run that has no ground truth: hide some known classes, and see how they come back."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from mgce.metrics import matched

HIDDEN_SHARE = 1 / 3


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
