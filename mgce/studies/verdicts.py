"""Whether one variant beats another by more than the seeds' noise."""

import math

import pandas as pd
from scipy.stats import t

from mgce.studies.catalogue import Study


def difference(table: pd.DataFrame, variant: str, other: str, column: str = "all") -> tuple[float, float]:
    """`variant` less `other`, seed by seed: the mean gap, and half of its 95% interval (NaN with one seed)."""
    scores = table.pivot(index="seed", columns="variant", values=column)
    gaps = (scores[variant] - scores[other]).dropna()
    return gaps.mean(), t.ppf(0.975, len(gaps) - 1) * gaps.std() / math.sqrt(len(gaps))


def verdict(table: pd.DataFrame, variant: str, other: str, column: str = "all") -> str:
    """The answer to "does `variant` score higher than `other`?", in points of accuracy."""
    gap, margin = (100 * x for x in difference(table, variant, other, column))
    if math.isnan(margin):
        return f"Not shown: at the one seed that both have, the gap is {gap:+.1f} points."
    if gap > margin:
        return f"Yes, by {gap:.1f} points (95% interval {gap - margin:.1f} to {gap + margin:.1f})."
    if gap < -margin:
        return f"No, that is worse by {-gap:.1f} points (95% interval {-gap - margin:.1f} to {-gap + margin:.1f})."
    return f"Not shown: the gap is {gap:+.1f} points (95% interval {gap - margin:+.1f} to {gap + margin:+.1f})."


def answers(study: Study, table: pd.DataFrame) -> dict[str, str]:
    """Each of a study's questions with its answer, where the table has a seed of both variants."""
    seeds = table.groupby("variant").seed.agg(set) if study.questions else {}
    return {
        question: verdict(table, variant, other)
        for question, (variant, other) in study.questions.items()
        if seeds.get(variant, set()) & seeds.get(other, set())
    }
