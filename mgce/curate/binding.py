"""How decisions bind a round: as labels before the fit, and as corrections after it. Any clusterer will do."""

import math
from collections import Counter
from dataclasses import replace
from itertools import islice

import numpy as np
import pandas as pd

from mgce.curate.likeness import Likeness
from mgce.curate.today import Today
from mgce.runs.folder import Run
from mgce.runs.review_decisions import Decisions


def choose_anchors(today: Today, likeness: Likeness) -> np.ndarray:
    """[N] the guesses that go into this one fit as labels: the most typical half of a category that must last.

    An unnamed category must last if a decision speaks of it, and a known class if it has no label left.
    """
    decisions, anchors = today.decisions, np.zeros(len(today.paths), bool)
    spoken_of = {name for name, rows in decisions.ruled_out.items() if rows}.union(*decisions.apart)
    for name, rows in decisions.groups.items():
        has_placed = decisions.placed[rows].any()
        is_spoken_of = has_placed or name in spoken_of
        must_last = is_spoken_of if name in decisions.unnamed else not has_placed
        if must_last:
            guessed = rows[~decisions.placed[rows]]
            old_rows = today.old_rows[guessed]
            core = likeness.typical(old_rows)[: math.ceil(len(guessed) / 2)]
            anchors[guessed[np.isin(old_rows, core)]] = True
    return anchors


def labels_to_fit(today: Today, anchors: np.ndarray) -> list[str | None]:
    decisions = today.decisions
    labelled = decisions.placed | anchors
    readable = today.from_old_rows(today.old.readable, False)
    if readable.any() and labelled[readable].all():  # a fit needs something to sort; bind() puts it back
        largest, _ = Counter(decisions.category[readable]).most_common(1)[0]
        one_image = np.flatnonzero(readable & (decisions.category == largest))[0]
        labelled[one_image] = False
    return [name if kept else None for name, kept in zip(decisions.category, labelled, strict=True)]


def bind(fitted: Run, today: Today, anchors: np.ndarray) -> tuple[Run, Decisions]:
    """The fit, in the review's names and true to its decisions; and the decisions that its own review begins with."""
    decisions, table = today.decisions, fitted.assignments
    reviewed = decisions.category
    fixed = decisions.placed | anchors

    # The fit has numbered its new categories from 1. Each gets its old name back or, for now, a mark that no name has.
    marked = {name: f"\0{name}" for name in fitted.names["new"]}
    category = _renamed(table.category.to_numpy(), marked | _inherited_names(table, reviewed, fixed))

    # Then the decisions overrule it. An image in a category that was ruled out goes back to where the review left it.
    category[fixed] = reviewed[fixed]
    category[decisions.junk | ~fitted.readable] = ""
    sent_back = np.zeros(len(category), bool)
    for name in decisions.ruled_out:
        wrong = decisions.is_ruled_out(name) & (category == name)
        existing = set(category) if wrong.any() else set()
        category[wrong] = [home if home in existing else "" for home in reviewed[wrong]]
        sent_back |= wrong
    _disband(category, [decisions.is_ruled_out(name) & ~decisions.placed for name in sorted(decisions.rejected)])

    # That may have emptied a marked category. Those that are left get the free numbers, the largest first.
    lasted = [name for name, _ in Counter(category).most_common() if name.startswith("\0")]
    numbers = list(islice(decisions.fresh_names(), len(lasted)))
    category = _renamed(category, dict(zip(lasted, numbers, strict=True)))
    after = Decisions(today.paths, category, decisions.to_carry() | {"unnamed": decisions.unnamed.union(numbers)})

    old_confidence = today.from_old_rows(today.old.run.assignments.confidence.to_numpy(), 0)
    confidence = np.where(anchors | sent_back, old_confidence, table.confidence)
    confidence[decisions.placed] = 1
    confidence[category == ""] = 0
    return _rewritten(fitted, after, confidence), after


def _renamed(category: np.ndarray, names: dict[str, str]) -> np.ndarray:
    return np.array([names.get(name, name) for name in category], object)


def _inherited_names(table: pd.DataFrame, reviewed: np.ndarray, fixed: np.ndarray) -> dict[str, str]:
    """A new category takes the name of the old one with which it shares the most images, if that is half of either."""
    found = table.category.to_numpy()
    is_new = (table.status == "new").to_numpy()
    new_sizes = Counter(found[reviewed != ""])
    old_sizes = Counter(reviewed)
    names, taken = {}, {"", *reviewed[fixed]}
    for (new, old), shared in Counter(zip(found[is_new], reviewed[is_new], strict=True)).most_common():
        if new not in names and old not in taken and 2 * shared >= min(new_sizes[new], old_sizes[old]):
            names[new] = old
            taken.add(old)
    return names


def _disband(category: np.ndarray, rejected: list[np.ndarray]) -> None:
    """No category may hold most of a rejected one, or consist mostly of it. rejected: [N] bool each."""
    changed = True
    while changed:  # a category that has lost some images may now consist mostly of another rejected one
        changed = False
        for group in rejected:
            for name, shared in Counter(category[group]).items():
                if name and 2 * shared > min(group.sum(), (category == name).sum()):
                    category[group & (category == name)] = ""
                    changed = True


def _rewritten(fitted: Run, decisions: Decisions, confidence: np.ndarray) -> Run:
    run = decisions.applied_to(fitted)
    sizes = Counter(run.assignments.status)
    counts = {
        "n_categories": len(decisions.groups),
        "n_labelled": sizes["labelled"],
        "n_unlabelled": sizes.total() - sizes["labelled"] - sizes["unreadable"],
        "n_outliers": sizes["outlier"],
    }
    return replace(run, assignments=run.assignments.assign(confidence=confidence), metrics=run.metrics | counts)
