"""The questions whose answers should put the most images right. Each asks where one group of images belongs.

A group is a whole unnamed category, a branch of a category's tree, or one of its least typical images. It is worth
its size times the chance that it is misplaced, so the queue covers much with few answers.
"""

import hashlib
import math
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import to_tree, ward
from scipy.spatial.distance import squareform
from scipy.special import expit

from mgce.cluster.neighbours import normalise
from mgce.curate.likeness import Likeness
from mgce.data.names import counted

CHOICES = 4  # categories offered
SAMPLE, FORKS, STRAYS = 96, 6, 3  # of a category: the images that make its tree, the forks and the strays asked about


@dataclass(frozen=True, eq=False)
class Question:
    kind: str  # merge, known, split or stray
    text: str
    category: str  # where the images are now
    rows: np.ndarray = field(repr=False)  # of `Review.table`, the most typical first
    choices: list[str]  # the likest other categories
    worth: float  # roughly, the images that the answer should put right
    key: str = field(repr=False)  # the same for the same images, in any round


class Group(NamedTuple):
    rows: np.ndarray
    home: str  # its category
    centre: np.ndarray  # [D]
    to_rest: float | None  # its cosine to the rest of its category, or None if it is all of it


def chance_misplaced(group: Group, to_other: float) -> float:
    """A logistic model, fitted as docs/review.md says. `to_other` is the cosine to the likest other category."""
    size = math.log(len(group.rows))
    if group.to_rest is None:
        return expit(-2 + 6 * to_other - 1.2 * size)
    return expit(3.8 - 11 * group.to_rest + 6.3 * to_other - 0.25 * size)


class Questions:
    def __init__(self, likeness: Likeness) -> None:
        self.likeness, self.round = likeness, likeness.round
        self.left_out = np.zeros(0, int)  # of the last answer, which kept the others where they are
        self._cache: dict[tuple[str, bytes, bytes], list[Group]] = {}

    def best(self, count: int) -> list[Question]:
        decisions, ranked = self.round.decisions, self._ranked()
        left_out = self.left_out[~decisions.placed[self.left_out] & ~decisions.junk[self.left_out]]
        if len(set(decisions.category[left_out])) == 1:  # a person has just shown that these are misplaced
            ranked = [(len(left_out), left_out), *(pair for pair in ranked if not np.array_equal(pair[1], left_out))]
        return list(islice(filter(None, (self._ask(rows, worth) for worth, rows in ranked)), count))

    def distinct_part(self, category: str) -> np.ndarray:
        """The side of the tree's first fork that has fewer decided images, or else fewer images."""
        decisions = self.round.decisions
        members = decisions.members(category)
        sides = self._branches(members)[:2] or [members]
        return min(sides, key=lambda side: (decisions.placed[side].sum(), len(side)))

    def _groups(self) -> list[Group]:
        """Of every category, and of the images in none. Only a category that has changed is cut again."""
        decisions = self.round.decisions
        unsorted = np.flatnonzero((decisions.category == "") & self.round.readable & ~decisions.junk)
        before, self._cache = self._cache, {}
        for name, members in ({"": unsorted} | decisions.groups).items():
            key = name, members.tobytes(), decisions.placed[members].tobytes()
            self._cache[key] = before[key] if key in before else self._cut(name, members)
        return [group for groups in self._cache.values() for group in groups]

    def _cut(self, name: str, members: np.ndarray) -> list[Group]:
        decisions, vectors = self.round.decisions, self.likeness.vectors
        guessed = members[~decisions.placed[members]]
        strays = [np.array([row]) for row in self.likeness.typical(guessed)[::-1][:STRAYS]]
        parts = {part.tobytes(): part for part in self._branches(members) + strays}  # a stray may be a branch too
        # At most half of an unnamed category is asked about, since the rest keeps its number. Of a named one, any part.
        largest_part = len(members) // 2 if name in decisions.unnamed else len(members) - 1

        groups, total = [], vectors[members].sum(0)
        for part in parts.values():
            if not decisions.placed[part].any() and (len(part) <= largest_part or not name):
                own = vectors[part].sum(0)
                to_rest = float(normalise(own) @ normalise(total - own)) if name else 0.0
                groups.append(Group(part, name, normalise(own), to_rest))
        if name in decisions.unnamed:
            groups.append(Group(members, name, normalise(total), None))
        return groups

    def _branches(self, members: np.ndarray) -> list[np.ndarray]:
        """The two sides of each of the first forks of Ward's tree. An image goes with its nearest in the sample."""
        if len(members) < 2:
            return []
        x = self.likeness.vectors[members]
        sample = np.arange(0, len(x), math.ceil(len(x) / SAMPLE))
        cosines = x @ x[sample].T
        nearest = cosines.argmax(1)
        nearest[sample] = np.arange(len(sample))

        distances = np.sqrt((2 - 2 * cosines[sample]).clip(0))
        _, nodes = to_tree(ward(squareform(distances, checks=False)), rd=True)  # the leaves, then the forks to the root
        sides = [side for fork in nodes[len(sample) :][::-1][:FORKS] for side in (fork.left, fork.right)]
        return [members[np.isin(nearest, side.pre_order(), kind="table")] for side in sides]

    def _ranked(self) -> list[tuple[float, np.ndarray]]:
        """Each group's worth and rows, the best first."""
        if not self.round.decisions.groups or not (groups := self._groups()):
            return []
        summaries, apart = self.likeness.summaries(), self.round.decisions.apart
        column = {name: i for i, name in enumerate(summaries)}
        centres = np.array([summary.centre for summary in summaries.values()])
        cosines = np.array([group.centre for group in groups]) @ centres.T
        ranked = []
        for group, to_each in zip(groups, cosines, strict=True):
            ignored = {group.home}
            if group.to_rest is None:  # what was ruled out is no reason to ask again
                ignored = ignored.union(*(pair for pair in apart if group.home in pair))
            to_each[[column[name] for name in ignored if name in column]] = 0
            ranked.append((len(group.rows) * float(chance_misplaced(group, to_each.max())), group.rows))
        return sorted(ranked, key=lambda pair: -pair[0])

    def _ask(self, rows: np.ndarray, worth: float) -> Question | None:
        """Nothing, if it has been answered before."""
        decisions = self.round.decisions
        paths = "\n".join(sorted(decisions.keys[row] for row in rows))
        key = hashlib.sha256(paths.encode(errors="surrogatepass")).hexdigest()[:12]
        if key in decisions.asked:
            return None
        home = decisions.category[rows[0]]
        whole = len(rows) == len(decisions.members(home))
        choices = self.likeness.nearest_categories(rows, CHOICES)
        choices = [name for name in choices if not decisions.is_ruled_out(name)[rows].all()]
        choices = [name for name in choices if not (whole and frozenset((home, name)) in decisions.apart)]

        if whole and not choices:
            return None
        if whole and choices[0] in decisions.unnamed:
            kind, text = "merge", f"{home} and {choices[0]} look alike. Are they the same?"
        elif whole:
            kind, text = "known", f"{home} resembles the known class {choices[0]}. Is it that?"
        elif home and len(rows) > 1:
            kind = "split"
            text = f"{home} looks mixed. Where do these {counted(len(rows))} belong?"
        else:
            these = f"do these {counted(len(rows))}" if len(rows) > 1 else "does this image"
            kind, text = "stray", f"Where {these} of {home or 'no category'} belong?"
        return Question(kind, text, home, self.likeness.typical(rows), choices, worth, key)
