"""mgce beside plus on a long-tailed cut of CUB: the classes, in a random order, keep from 30 images down to 5."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from mgce import MGCE, load_dataset


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="the folder that holds CUB")
    parser.add_argument("--out", type=Path, required=True, help="for the runs; the same command resumes")
    parser.add_argument("--seeds", type=int, default=1)
    args = parser.parse_args()

    cub = load_dataset("cub", args.data)
    classes = np.random.default_rng(0).permutation(cub.n_classes)
    sizes = np.geomspace(30, 5, len(classes)).round().astype(int)
    tail = cub.subset(np.sort(np.concatenate([cub.first_of_each([c], n) for c, n in zip(classes, sizes, strict=True)])))
    rows = {
        (recipe, seed): MGCE(preset="cub", recipe=recipe, seed=seed, verbose=False, report=False)
        .fit_dataset(tail, args.out / f"{recipe}-{seed}")
        .metrics_
        for recipe in ("mgce", "plus")
        for seed in range(args.seeds)
    }
    columns = ["k", "frozen_all", "frozen_n_categories", "all", "old", "new", "n_categories", "seconds"]
    print(tail, pd.DataFrame.from_dict(rows, orient="index")[columns].round(3).to_string(), sep="\n")


if __name__ == "__main__":
    main()
