"""Whether one variant beats another by more than the seeds' noise."""

import math
from typing import NamedTuple

import pandas as pd
from scipy.stats import t

from mgce.studies.catalogue import Study

MATTERS = 1  # point of accuracy


class Gap(NamedTuple):
    mean: float
    variance: float  # of that mean; NaN if the seeds cannot tell
    freedom: float  # its degrees of freedom
    borrowed: bool = False  # whether the variance is that of the default's seeds

    @property
    def margin(self) -> float:
        """Half of the 95% interval."""
        return t.ppf(0.975, self.freedom) * math.sqrt(self.variance)


def default_seeds(table: pd.DataFrame) -> pd.DataFrame:
    """The rows of the method as it stands, if one data set's table has exactly one such variant."""
    default = table[table.default.eq(True)] if "default" in table else table[:0]
    return default if default.variant.nunique() == 1 else table[:0]


def gap_within(table: pd.DataFrame, variant: str, other: str, column: str) -> Gap:
    """On one data set, seed by seed. With only one seed in common, both are taken to vary as the default does."""
    scores = table.pivot(index="seed", columns="variant", values=column)
    gaps, noise = (scores[variant] - scores[other]).dropna(), default_seeds(table)[column]
    if len(gaps) > 1 or len(noise) < 2:
        return Gap(gaps.mean(), gaps.var() / len(gaps), len(gaps) - 1)
    ours, theirs = scores[variant].dropna(), scores[other].dropna()
    return Gap(ours.mean() - theirs.mean(), noise.var() * (1 / len(ours) + 1 / len(theirs)), len(noise) - 1, True)


def mean_gap(table: pd.DataFrame, variant: str, other: str, column: str = "all") -> Gap:
    """Over the data sets that have both. The interval is about these sets: it counts only the seeds' noise in each."""
    gaps = [gap_within(rows, variant, other, column) for rows in _with_both(table, variant, other).values()]
    variance = sum(gap.variance for gap in gaps)
    freedom = min(gap.freedom for gap in gaps)
    if variance > 0:  # Welch and Satterthwaite's rule for a sum
        freedom = variance**2 / sum(gap.variance**2 / gap.freedom for gap in gaps)
    mean = sum(gap.mean for gap in gaps) / len(gaps)
    return Gap(mean, variance / len(gaps) ** 2, freedom, any(gap.borrowed for gap in gaps))


def verdict(table: pd.DataFrame, variant: str, other: str, column: str = "all") -> str:
    """The answer to "does `variant` score higher than `other`?", in points of accuracy."""
    found = mean_gap(table, variant, other, column)
    gap, margin = 100 * found.mean, 100 * found.margin
    if math.isnan(margin):
        return f"Not shown, since one seed gives no interval. The gap is {gap:+.1f} points."
    basis = "; one seed, judged against the spread of the default's seeds" if found.borrowed else ""
    interval = f"(95% interval {gap - margin:+.1f} to {gap + margin:+.1f}{basis})"
    if abs(gap) + margin <= MATTERS:
        return f"No difference that matters: the gap is {gap:+.1f} points {interval}."
    if abs(gap) <= margin:
        return f"Not shown: the gap is {gap:+.1f} points {interval}."
    answer, size = "Yes," if gap > 0 else "No, that is worse", abs(gap)
    return f"{answer} by {size:.1f} points (95% interval {size - margin:.1f} to {size + margin:.1f}{basis})."


def answers(study: Study, table: pd.DataFrame) -> dict[str, str]:
    """Each question that the table can answer. With several data sets, for each of them and for their mean."""
    found = {}
    for question, pair in study.questions.items():
        parts = _with_both(table, *pair)
        if len(parts) > 1:
            parts[f"the mean of {', '.join(parts)}"] = pd.concat(parts.values())
        for name, rows in parts.items():
            found[f"{question} On {name}:" if table.dataset.nunique() > 1 else question] = verdict(rows, *pair)
    return found


def _with_both(table: pd.DataFrame, variant: str, other: str) -> dict[str, pd.DataFrame]:
    """The rows of each data set in which the two have a seed in common."""
    groups = table.groupby("dataset", sort=False) if "dataset" in table else [("", table)]
    return {
        str(name): rows
        for name, rows in groups
        if set(rows.seed[rows.variant == variant]) & set(rows.seed[rows.variant == other])
    }
