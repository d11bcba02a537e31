"""Fit the tables of mgce/plus/weights.py, on collections that are drawn from pools of vectors.

python benchmarks/fit_plus.py POOL.npz... --out left-out.json

It prints the tables that all pools give. The file gets the tables without each family of pools, for yardstick.py.
The three models are fitted in turn. A collection's examples for a later one come from the earlier ones as they are
without its family.
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import torch
from pools import Drawn, collections, family, is_right
from sklearn.linear_model import LogisticRegression

from mgce import Config
from mgce.cluster.kmeans import means
from mgce.cluster.neighbours import normalise
from mgce.experts import semi_infomap_each
from mgce.plus import balance, confidence, join, weights
from mgce.plus.clusterer import PIECE_K, Plus
from mgce.plus.space import make_space

CONFIG = Config(recipe="plus", epochs=0, device="cpu", workers=1)
LEAST_COSINE = 0.2  # down to which the pieces join while examples are gathered, which is well past the right point

Tables = dict[str, dict[str, float]]


class Case:
    """A collection, as far as the recipe gets without any fitted number."""

    def __init__(self, drawn: Drawn) -> None:
        self.drawn, self.family = drawn, family(drawn.pool)
        self.plus = plus = Plus(torch.from_numpy(drawn.x), drawn.y, CONFIG)
        self.y = plus.labels
        self.space = make_space(plus.frozen_vectors, self.y, PIECE_K, CONFIG)
        (modules,) = semi_infomap_each([self.space], [PIECE_K], self.y, CONFIG)
        self.pieces = plus.pieces(self.space, modules)

    def is_right(self, found: np.ndarray) -> np.ndarray:
        return is_right(self.drawn, found[self.plus.duplicates.group_of])


def join_examples(case: Case) -> pd.DataFrame:
    """The pairs that come up while pieces join by their cosine alone.

    The target is the cosine of the two pieces' counts by class. A pair weighs as much as the images that it would move.
    """
    classes = pd.get_dummies(case.drawn.truth[case.plus.duplicates.first]).to_numpy(np.float32)
    rounds = []

    def by_cosine(pairs: join.Pairs) -> np.ndarray:
        mix = normalise(means(classes, pairs.categories, len(pairs.sizes)))
        target = (mix[pairs.kept] * mix[pairs.gone]).sum(1).clip(0, 1)
        moved = np.minimum(pairs.sizes[pairs.kept], pairs.sizes[pairs.gone])
        rounds.append(pd.DataFrame(join.signs(pairs) | {"target": target, "weight": moved}))
        return pairs.cosine + join.LEAST_CHANCE - LEAST_COSINE

    join.join(case.space, case.y, case.pieces, by_cosine)
    examples = pd.concat(rounds)
    return examples.assign(weight=examples.weight / examples.weight.sum())


def one_size_examples(case: Case) -> pd.DataFrame:
    """One row: whether one size was better. It weighs as much as the difference."""
    joined = case.plus.joined(case.space, case.pieces)
    balanced = balance.balance(case.space, case.y, case.pieces, joined, None)
    gain = case.is_right(balanced).mean() - case.is_right(joined).mean()
    signs = balance.signs(case.space, case.y, joined, balanced)
    return pd.DataFrame([signs | {"target": gain > 0, "weight": abs(gain)}])


def confidence_examples(case: Case) -> pd.DataFrame:
    """The unlabelled images that get a category. Each collection weighs the same."""
    plus, z = case.plus, case.plus.frozen
    clustering = plus.concepts(z, z[None], PIECE_K)
    categories = plus.categories(clustering).categories
    with mock.patch.object(confidence, "chance", wraps=weights.chance) as chance:
        plus.describe(clustering, categories)
    _, signs = chance.call_args.args
    unlabelled = case.drawn.y < 0
    examples = pd.DataFrame(signs).iloc[plus.duplicates.group_of[unlabelled]]
    examples = examples.assign(target=is_right(case.drawn, categories), weight=1 / unlabelled.sum())
    return examples[categories[unlabelled] >= 0]


EXAMPLES: dict[str, Callable[[Case], pd.DataFrame]] = {
    "JOIN": join_examples,
    "ONE_SIZE": one_size_examples,
    "CONFIDENCE": confidence_examples,
}


def fit(examples: pd.DataFrame) -> dict[str, float]:
    """A logistic regression. A target between 0 and 1 counts as that much of a yes, and the rest of a no."""
    signs = examples.drop(columns=["target", "weight", "family"])
    x, target = signs.to_numpy(float), examples.target.to_numpy(float)
    weight = examples.weight.to_numpy() / examples.weight.sum()
    answers, shares = np.repeat([1, 0], len(x)), np.r_[weight * target, weight * (1 - target)]
    model = LogisticRegression(C=1e5, solver="newton-cholesky").fit(np.r_[x, x], answers, shares)
    return dict(zip(["bias", *signs], np.r_[model.intercept_, model.coef_[0]].round(2).tolist(), strict=True))


def use(tables: Tables) -> None:
    """Put these tables in place of the source's, for this process."""
    for name, table in tables.items():
        getattr(weights, name).clear()
        getattr(weights, name).update(table)


def fit_table(name: str, cases: list[Case], left_out: dict[str, Tables]) -> dict[str, float]:
    """The table from all cases. Those without each family are added to `left_out`."""
    parts = []
    for case in cases:
        use(left_out[case.family])
        parts.append(EXAMPLES[name](case).assign(family=case.family))
    examples = pd.concat(parts)
    for without, tables in left_out.items():
        tables[name] = fit(examples[examples.family != without])
    return fit(examples)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pools", type=Path, nargs="+", help="of two families or more")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(100, 108), help="other than the yardstick's")
    args = parser.parse_args()
    cases = [Case(drawn) for drawn in collections(args.pools, args.seeds)]
    left_out: dict[str, Tables] = {case.family: {} for case in cases}
    for name in EXAMPLES:
        used = cases[::3] if name == "CONFIDENCE" else cases  # there, each gives hundreds of examples and is slow
        print(name, "=", json.dumps(fit_table(name, used, left_out), indent=4), flush=True)
    args.out.write_text(json.dumps(left_out, indent=1))


if __name__ == "__main__":
    main()
