"""What is like what, as a review goes on: by the cosine, in the space where the run made its categories."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from sklearn.neighbors import KNeighborsRegressor

from mgce.cluster.neighbours import normalise
from mgce.curate.findings import vectors_of
from mgce.runs.rounds import Round
from mgce.viz.sheets import tsne_map

LANDMARKS = 1500  # the images that t-SNE places itself


class Summary(NamedTuple):
    rows: np.ndarray
    centre: np.ndarray  # [D]
    cover: int  # the row of the image that stands for it


class Likeness:
    def __init__(self, round: Round) -> None:
        self.round, self.vectors = round, vectors_of(round.run)  # [N, D]
        self._summaries: dict[str, Summary] = {}

    def summaries(self) -> dict[str, Summary]:
        """Of each category. Only those that have changed are worked out again."""
        before, self._summaries = self._summaries, {}
        for name, rows in self.round.decisions.groups.items():
            if name in before and np.array_equal(before[name].rows, rows):
                self._summaries[name] = before[name]
            else:
                self._summaries[name] = Summary(rows, self.centre(rows), int(self.surest(rows)[0]))
        return self._summaries

    def centre(self, rows: np.ndarray) -> np.ndarray:
        return normalise(self.vectors[rows].sum(0))

    def typical(self, rows: np.ndarray) -> np.ndarray:
        """The same rows, the nearest to their centre first."""
        return rows[np.argsort(-self.vectors[rows] @ self.centre(rows), kind="stable")]

    def surest(self, rows: np.ndarray) -> np.ndarray:
        """Likewise, but those with a label or a person's word come first: the guesses may be another class."""
        rows = self.typical(rows)
        return rows[np.argsort(~self.round.decisions.looked_at[rows], kind="stable")]

    def nearest_categories(self, rows: np.ndarray, count: int) -> list[str]:
        """Other than the one that these rows are in."""
        centre, home = self.centre(rows), self.round.decisions.category[rows[0]]
        cosines = {name: summary.centre @ centre for name, summary in self.summaries().items() if name != home}
        return sorted(cosines, key=lambda name: -cosines[name])[:count]

    def more_like(self, rows: np.ndarray, category: str, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Rows outside `category` that are still open to it, the likest first, with their cosines to the centre."""
        decisions = self.round.decisions
        is_open = self.round.readable & ~decisions.looked_at & ~decisions.junk & ~decisions.is_ruled_out(category)
        is_open[rows] = is_open[decisions.members(category)] = False
        others = np.flatnonzero(is_open)
        cosines = self.vectors @ self.centre(rows)
        found = others[np.argsort(-cosines[others], kind="stable")[:count]]
        return found, cosines[found]

    @cached_property
    def places(self) -> np.ndarray:
        """[N, 2] from 0 to 1: a t-SNE map of a sample, with every other image among its three nearest of those."""
        rng = np.random.default_rng(0)
        sample = rng.permutation(np.flatnonzero(self.round.readable))[:LANDMARKS]
        mapped = tsne_map(self.vectors[sample])
        among = KNeighborsRegressor(min(3, len(sample)), weights=lambda far: np.exp(-far / 0.03), metric="cosine")
        places = among.fit(self.vectors[sample], mapped).predict(self.vectors)
        places += rng.normal(0, 0.003, places.shape)  # or many would lie on one spot
        places[sample] = mapped
        return places.clip(0, 1)
