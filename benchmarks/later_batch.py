"""A reviewed collection, then a batch with unseen classes: how many of their images are called known?

python benchmarks/later_batch.py --data DIR [--sets vectors/grocery cub] [any setting of `mgce discover`]

Half of the classes are seen. The collection has two thirds of their images, all labelled but for one. The batch has the
other third, and a third of the unseen classes' images. Sets are named as in collections_table.py.
"""

import argparse
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from collections_table import read

from mgce import MGCE
from mgce.cli import add_settings
from mgce.config import PRESETS


def split(truth: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows of the collection and of the batch, and which of the batch are of an unseen class."""
    rng = np.random.default_rng(seed)
    seen = rng.permutation(truth.max() + 1)[truth] % 2 == 0
    later = pd.Series(rng.random(len(truth))).groupby(truth).rank().to_numpy() % 3 == 0
    return np.flatnonzero(seen & ~later), np.flatnonzero(later), ~seen[later]


def shares(table: pd.DataFrame, unseen: np.ndarray) -> dict[str, float]:
    known = (table.status == "known").to_numpy()
    return {"unseen, called known": known[unseen].mean(), "seen, rejected": 1 - known[~unseen].mean()}


def measure(images: np.ndarray, truth: np.ndarray, **settings: Any) -> dict[str, dict[str, float]]:
    fit, predict = (MGCE.fit_vectors, MGCE.predict_vectors) if images.ndim == 2 else (MGCE.fit, MGCE.predict)
    first, later, unseen = split(truth, settings["seed"])
    labels = [None, *truth[first[1:]].tolist()]  # a run needs something to discover
    model = fit(MGCE(**settings), images[first], labels)
    rerun = fit(MGCE(**settings), images[np.r_[first, later]], labels + [None] * len(later))
    tables = {"predict": predict(model, images[later]), "rerun": rerun.assignments_[len(first) :]}
    return {how: shares(table, unseen) for how, table in tables.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", default=["vectors/grocery", "vectors/birds"])
    parser.add_argument("--seeds", type=int, default=1, help="each draws other classes")
    add_settings(parser)
    settings = {"recipe": "plus", "verbose": False} | vars(parser.parse_args())
    data, sets, seeds = (settings.pop(key) for key in ("data", "sets", "seeds"))
    rows = []
    for name, seed in product(sets, range(seeds)):
        images, truth, _ = read(name, data)
        measured = measure(np.array(images), truth, **settings | {"seed": seed, "preset": PRESETS.get(name) and name})
        rows += [{"set": name, "by": how} | row for how, row in measured.items()]
    print(pd.DataFrame(rows).groupby(["set", "by"], sort=False).mean().round(3).to_string())
