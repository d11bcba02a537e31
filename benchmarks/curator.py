"""A simulated curator, who knows the truth, reviews a run: by the queue of questions, and category by category.

python benchmarks/curator.py --data DIR --out DIR [--sets grocery] [--round-every 50]

DIR/vectors/NAME.npz has a collection's frozen features `X`, its labels `y` (-1 for none) and its `truth`. The recipe
plus sorts them without training. An action is one click or key.
"""

import argparse
import shutil
import tempfile
from collections.abc import Iterator
from itertools import groupby, product
from pathlib import Path

import numpy as np
import pandas as pd

from mgce import MGCE, Review, update
from mgce.metrics import matched
from mgce.viz.style import FAINT, GREY, INK, NEW, Plot, canvas, caption, legend_below, styled

TYPED = 6  # to reach a category that is not on offer: a key, three letters, an arrow and Enter
MOST_LEFT_OUT = 4  # a question that needs more clicks is skipped
GOAL = 0.95
SETS = {
    "plankton": "Plankton",
    "grocery": "Groceries",
    "ucmerced": "Aerial scenes",
    "birds": "Birds",
    "signs": "Traffic signs",
    "glyphs": "Hieroglyphs",
}


class Curator:
    """Never says anything false of an image that is on show. Each way of working yields the cost of each step."""

    def __init__(self, review: Review, truth: pd.Series) -> None:
        self.review, self.truth = review, truth[review.table.path].to_numpy()
        self.free = (review.table.status != "labelled").to_numpy()

    def accuracy(self) -> float:
        category = self.review.table.category
        return matched(self.truth[self.free], pd.factorize(category.where(category != ""))[0][self.free]).mean()

    def home_of(self, kind: str, without: np.ndarray) -> str | None:
        """The category that stands for a class: the known one of its name, or the largest in which it has the say."""
        table = self.review.table.assign(truth=self.truth)
        if (table.category == kind).any():
            return kind
        table = table.drop(index=without).query("status == 'new'")
        leaders = table.value_counts(["category", "truth"]).reset_index().drop_duplicates("category")
        return next(iter(leaders.category[leaders.truth == kind]), None)

    def by_questions(self) -> Iterator[int]:
        skipped: set[str] = set()
        yield 1  # the tab
        while left := [q for q in self.review.questions(len(skipped) + 1) if q.key not in skipped]:
            question = left[0]
            kind = pd.Series(self.truth[question.rows]).mode()[0]
            if len(strays := question.rows[self.truth[question.rows] != kind]) > MOST_LEFT_OUT:
                skipped.add(question.key)
                yield 1
                continue
            home = self.home_of(kind, question.rows)
            if home is None and question.kind in ("merge", "known"):
                strays = strays[:0]  # "a category of its own" says nothing of single images
            self.review.answer(question, home, strays)
            yield len(strays) + (1 if home in (None, question.category, *question.choices) else TYPED)

    def in_order(self) -> Iterator[int]:
        for name in self.review.categories.index:
            if not len(rows := np.flatnonzero(self.review.table.category == name)):
                continue
            yield 1  # the next category
            rows, near = self.review.likeness.typical(rows), self.review.likeness.nearest_categories(rows, 9)
            main, *others = pd.Series(self.truth[rows]).value_counts().index
            own = name if name in self.truth else main
            for kind in (kind for kind in (main, *others) if kind != own):
                clicks = sum(min(len(list(run)), 2) for picked, run in groupby(self.truth[rows] == kind) if picked)
                picked, rows = rows[self.truth[rows] == kind], rows[self.truth[rows] != kind]
                home = self.home_of(kind, np.r_[picked, rows])
                self.review.move(picked, home) if home else self.review.split(name, picked)
                yield clicks + (1 if home is None or home in near[:5] else 2 if home in near else TYPED)
            if own != name and (home := self.home_of(own, rows)) not in (None, name):
                self.review.merge(name, home)
                yield 2 if home in near else TYPED


def simulate(run: Path, truth: pd.Series, way: str, most: int, round_every: int) -> Iterator[tuple[int, float]]:
    """Actions so far, and accuracy. The run itself is left as it is."""
    with tempfile.TemporaryDirectory() as scratch:
        curator, actions, rounds = Curator(Review.open(shutil.copytree(run, f"{scratch}/0")), truth), 0, 0
        yield 0, curator.accuracy()
        for cost in getattr(curator, way)():
            yield (actions := actions + cost), curator.accuracy()
            if actions >= most:
                return
            if round_every and actions >= (rounds + 1) * round_every:
                update(curator.review.folder, out := f"{scratch}/{(rounds := rounds + 1)}", verbose=False)
                curator.review = Review.open(out)
                yield (actions := actions + 1), curator.accuracy()


@styled
def plot(curves: pd.DataFrame) -> Plot:
    figure, axes = canvas(5.6, -(-curves.set.nunique() // 3), 3, squeeze=False, sharex=True, sharey=True)
    for ax, (name, own) in zip(axes.flat, curves.groupby("set", sort=False), strict=False):
        for colour, (way, curve) in zip((NEW, INK), own.groupby("way", sort=False), strict=True):
            ax.step(curve.actions, 100 * curve.accuracy, where="post", color=colour, label=way.replace("_", " "))
        ax.axhline(100 * GOAL, color=FAINT, zorder=0)
        ax.axhline(100 * own.accuracy.iloc[0], color=GREY, linestyle="--", linewidth=1, label="no review")
        ax.set(title=name, xlabel="actions", ylabel="accuracy (%)")
        ax.label_outer()
    legend_below(axes.flat[max(curves.set.nunique() - 2, 0)])
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True, help="for the runs, and for curator.png")
    parser.add_argument("--sets", nargs="+", default=list(SETS))
    parser.add_argument("--most", type=int, default=400, help="actions")
    parser.add_argument("--round-every", type=int, default=0, help="actions between two rounds; 0 starts none")
    args = parser.parse_args()

    rows = []
    for name, way in product(args.sets, ("by_questions", "in_order")):
        data, run = np.load(args.data / "vectors" / f"{name}.npz"), args.out / name / "vectors"
        model = MGCE(recipe="plus", verbose=False, report=False).fit_vectors(data["X"], data["y"], out=run)
        truth = pd.Series(data["truth"].astype(str), model.assignments_.path)
        title = f"{SETS.get(name, name)}, {truth.nunique()} classes"
        rows += [(title, way, *point) for point in simulate(run, truth, way, args.most, args.round_every)]
    curves = pd.DataFrame(rows, columns=["set", "way", "actions", "accuracy"])
    by = {f"at {n}": curves[curves.actions <= n].groupby(["set", "way"]).accuracy.last() for n in (0, 100, 400)}
    by[f"actions to {GOAL}"] = curves[curves.accuracy >= GOAL].groupby(["set", "way"]).actions.first()
    print(pd.DataFrame(by).round(3).to_string())
    rounds = f"a round every {args.round_every} actions" if args.round_every else "no further round"
    setting = f"plus on frozen DINOv2-S features · 0 epochs · seed 0 · {model.config.device} · {rounds}"
    caption(plot(curves), f"a simulated curator · {setting}").save(args.out / "curator")


if __name__ == "__main__":
    main()
