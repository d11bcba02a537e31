"""`mgce discover` on a folder as a curator has it, beside what people do today with the same frozen features.

The folder holds 40 random classes of a benchmark, with 5 labels for each of 20 of them. It needs umap-learn.
"""

import argparse
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
from pathvalidate import sanitize_filename
from sklearn.cluster import HDBSCAN, KMeans
from umap import UMAP

from mgce import clustering_accuracy, discover, load_dataset
from mgce.cluster.neighbours import unit
from mgce.data.dataset import Dataset

CLASSES, KNOWN, LABELS = 40, 20, 5


def make_folder(data: Dataset, folder: Path, seed: int) -> dict[str, int]:
    """Returns each path's true class. The files are renamed, so that nothing but their pixels tells it."""
    rng, truth = np.random.default_rng(seed), {}
    names = rng.permutation(len(data))
    for place, c in enumerate(rng.permutation(data.n_classes)[:CLASSES]):
        for i, row in enumerate(rng.permutation(np.flatnonzero(data.truth == c))):
            subfolder = sanitize_filename(data.classes[c]) if place < KNOWN and i < LABELS else "unlabelled"
            (folder / subfolder).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(data.images[row], folder / (path := f"{subfolder}/{names[row]:05d}.jpg"))
            truth[path] = c
    return truth


def compare(data: Dataset, out: Path, seed: int) -> list[dict[str, object]]:
    classes = make_folder(data, out / "photos", seed)
    model = discover(out / "photos", out / "run", seed=seed, verbose=False)
    table, x = model.assignments_, unit(model.trace_["features"][0].astype(np.float32))
    truth, free = table.path.map(classes).to_numpy(), (table.status != "labelled").to_numpy()
    # As UMAP's own guide to clustering advises: a few dimensions, tightly packed.
    flat = UMAP(n_components=10, min_dist=0, metric="cosine", random_state=seed, n_jobs=1).fit_transform(x)
    found = {
        "mgce discover": np.where(table.status == "outlier", -1, pd.factorize(table.category)[0]),
        "k-means, given the true K": KMeans(CLASSES, n_init=10, random_state=seed).fit_predict(x),
        **{f"UMAP, HDBSCAN from {n} images": HDBSCAN(n, copy=True).fit_predict(flat) for n in (5, 10, 15)},
    }
    return [
        {"data": data.name, "method": method, "images": len(x), "categories": len(set(clusters) - {-1})}
        | {"all": clustering_accuracy(truth[free], clusters[free]).all}
        for method, clusters in found.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="the folder that holds the benchmarks")
    parser.add_argument("--out", type=Path, required=True, help="for the folders and runs; the same command resumes")
    parser.add_argument("--datasets", nargs="+", default=["cub", "cars"])
    parser.add_argument("--seeds", type=int, default=3, help="each draws other classes")
    args = parser.parse_args()

    rows = []
    for data in (load_dataset(name, args.data) for name in args.datasets):
        for seed in range(args.seeds):
            rows += compare(data, args.out / f"{data.name}-{seed}", seed)
    table = pd.DataFrame(rows).groupby(["data", "method"], sort=False)
    print(table.agg({"all": ["mean", "min", "max"], "categories": "mean", "images": "mean"}).round(3).to_string())


if __name__ == "__main__":
    main()
