"""Accuracy with a bank of 2, 4 and 8 views, beside fresh crops, on the first classes of a data set.

python benchmarks/views.py --data DIR --out DIR [--dataset cars --classes 20 --seeds 3 --fresh-seeds 1]

Finished runs in --out are reused, and a killed one resumes.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from mgce import MGCE, load_dataset

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--dataset", default="cars")
    parser.add_argument("--backbone", default="dinov2-small")
    # k is fixed: on so few classes Algorithm 1's choice varies with the seed by more than the views could matter.
    for flag, default in {
        "classes": 20,
        "k": 15,
        "image-size": 112,
        "epochs": 12,
        "seeds": 3,
        "fresh-seeds": 1,
    }.items():
        parser.add_argument(f"--{flag}", type=int, default=default)
    args = parser.parse_args()

    data = load_dataset(args.dataset, args.data)
    print(data := data.subset(np.flatnonzero(data.truth < args.classes)))
    settings = {"preset": args.dataset, "backbone": args.backbone, "image_size": args.image_size, "epochs": args.epochs}
    rows = []
    for views in (2, 4, 8, 0):
        for seed in range(args.seeds if views else args.fresh_seeds):
            model = MGCE(**settings, k=args.k, views=views, seed=seed)
            model.fit_dataset(data, args.out / f"views-{views}-seed-{seed}")
            rows.append({"views": views or "fresh", **model.metrics_})
    table = pd.DataFrame(rows).groupby("views", sort=False)[["frozen_all", "all", "n_categories"]]
    print(table.agg(["mean", "std", "count"]).round(3).to_string())
