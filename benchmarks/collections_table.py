"""The recipe plus on whole collections, over draws of which images are labelled. On images it trains.

python benchmarks/collections_table.py --data DIR --out DIR [--sets plankton vectors/birds cub] [settings of a run]

A set is a benchmark's name; or NAME, for a curator's folder DIR/collections/NAME with NAME.truth.csv (`path`, `truth`)
beside it; or vectors/NAME, for DIR/vectors/NAME.npz (`X`, `y`, `truth`). Each draw prints a line of JSON, and the
same command resumes.
"""

import argparse
import json
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mgce import MGCE, load_dataset
from mgce.cli import add_settings
from mgce.cluster.kmeans import semi_supervised_kmeans
from mgce.cluster.neighbours import unit
from mgce.config import PRESETS
from mgce.metrics import matched

SETS = ["plankton", "grocery", "ucmerced", "cub", "cars"]


class Set(NamedTuple):
    images: Any  # files, or vectors [N, D]
    truth: np.ndarray  # [N] class numbers
    labelled: np.ndarray  # [N] bool


def read(name: str, data: Path) -> Set:
    if name in PRESETS:
        dataset = load_dataset(name, data)
        return Set(dataset.images, dataset.truth, dataset.labelled)
    if name.startswith("vectors/"):
        arrays = np.load(data / f"{name}.npz")
        return Set(arrays["X"], arrays["truth"], arrays["y"] >= 0)
    table = pd.read_csv(data / "collections" / f"{name}.truth.csv")
    files = [data / "collections" / name / path for path in table.path]
    return Set(files, pd.factorize(table.truth)[0], ~table.path.str.startswith("unlabelled/").to_numpy())


def redrawn(images: Set, draw: int) -> Set:
    """Each class keeps its number of labels, on other images."""
    rng, labelled = np.random.default_rng(draw), np.zeros_like(images.labelled)
    for known, count in zip(*np.unique(images.truth[images.labelled], return_counts=True), strict=True):
        labelled[rng.choice(np.flatnonzero(images.truth == known), count, replace=False)] = True
    return images._replace(labelled=labelled)


def labels_of(images: Set) -> np.ndarray:
    return pd.factorize(pd.Series(images.truth).where(images.labelled))[0]


def fit(images: Set, out: Path, settings: dict[str, Any]) -> MGCE:
    model = MGCE(**settings)
    method = model.fit_vectors if isinstance(images.images, np.ndarray) else model.fit
    return method(images.images, np.where(images.labelled, images.truth, -1), truth=images.truth, out=out)


def is_right(images: Set, clusters: np.ndarray) -> np.ndarray:
    """For each unlabelled image."""
    return matched(images.truth[~images.labelled], clusters[~images.labelled])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True, help="for the runs")
    parser.add_argument("--sets", nargs="+", default=SETS)
    parser.add_argument("--draws", nargs="+", type=int, default=range(5))
    add_settings(parser)
    settings = {"recipe": "plus", "verbose": False, "report": False} | vars(parser.parse_args())
    data, out, sets, draws = (settings.pop(key) for key in ("data", "out", "sets", "draws"))

    rows = []
    for name, draw in product(sets, draws):
        images = redrawn(read(name, data), draw)
        model = fit(images, out / name / f"draw-{draw}", settings | {"preset": name if name in PRESETS else None})
        table, metrics, frozen = model.assignments_, model.metrics_, unit(model.trace_["features"][0].astype(float))
        right = is_right(images, pd.factorize(table.category.where(table.status != "outlier"))[0])
        floor = semi_supervised_kmeans(frozen, labels_of(images), metrics["n_classes"], 0)
        row = {"k-means": is_right(images, floor).mean(), "frozen": metrics["frozen_all"], "plus": metrics["all"]}
        row["by class"] = pd.Series(right).groupby(images.truth[~images.labelled]).mean().mean()
        row = {method: round(100 * float(share), 1) for method, share in row.items()}
        rows.append({"set": name, "draw": draw, **row, "found": metrics["n_categories"]})
        print(json.dumps(rows[-1]), flush=True)

    by_set = pd.DataFrame(rows).drop(columns="draw").groupby("set", sort=False)
    summary = by_set.mean().assign(worst=by_set.plus.min())
    print(pd.concat([summary, summary.mean().to_frame("mean").T]).round(1).to_string())


if __name__ == "__main__":
    main()
