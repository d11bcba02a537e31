"""The recipe plus on real collections, over draws of which images are labelled.

python benchmarks/collections_table.py --data DIR --out DIR [--sets plankton vectors/birds cub] [settings of a run]

A set is a benchmark's name; or NAME, for a curator's folder DIR/collections/NAME with NAME.truth.csv (`path`, `truth`)
beside it; or vectors/NAME, for DIR/vectors/NAME.npz (`X`, `y`, `truth`). Each draw prints a line of JSON, and the
same command resumes. --baselines adds what people do without plus, on each set's own labels. It needs umap-learn.
"""

import argparse
import json
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.cluster import HDBSCAN, AgglomerativeClustering, KMeans

from mgce import MGCE, load_dataset
from mgce.cli import add_settings
from mgce.cluster.kmeans import semi_supervised_kmeans
from mgce.cluster.neighbours import unit
from mgce.config import PRESETS
from mgce.metrics import matched
from mgce.viz.style import CLUSTERS, FAINT, Plot, canvas, caption, legend_below, styled

SETS = ["plankton", "grocery", "ucmerced", "cub", "cars"]
BANDS = [0, 0.2, 0.4, 0.6, 0.7, 0.8, 0.9, 1]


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


def baselines(x: np.ndarray, images: Set) -> Iterator[tuple[str, np.ndarray]]:
    """UMAP with HDBSCAN is tried in six ways, and is favoured: the true classes pick the best."""
    from umap import UMAP

    count = len(set(images.truth))
    yield "k-means, K given", KMeans(count, n_init=10, random_state=0).fit_predict(x)
    yield "Ward, K given", AgglomerativeClustering(count).fit_predict(x)
    umap = UMAP(n_components=10, min_dist=0, metric="cosine", random_state=0, n_jobs=1)  # as its guide advises
    maps = [umap.fit_transform(x), umap.fit_transform(x, labels_of(images))]  # without the labels, and with them
    tries = (HDBSCAN(smallest, copy=True).fit_predict(flat) for flat, smallest in product(maps, (5, 10, 15)))
    yield "UMAP and HDBSCAN, best of six", max(tries, key=lambda clusters: is_right(images, clusters).mean())


@styled
def plot_reliability(images: pd.DataFrame) -> Plot:
    figure, (left, right) = canvas(4.2, 1, 2)
    left.plot([0, 1], [0, 1], color=FAINT, zorder=0)
    for colour, (name, own) in zip(CLUSTERS, images.groupby("set", sort=False), strict=False):
        bands = own.groupby(pd.cut(own.confidence, BANDS, include_lowest=True), observed=True)
        means = bands[["confidence", "right"]].mean()[bands.size() >= 30]
        left.plot(means.confidence, means.right, "o-", color=colour, label=name)
        right.ecdf(own.confidence, complementary=True, color=colour)
    left.set(title="Bands of at least 30 images", xlabel="confidence", ylabel="share that is right")
    right.set(title="How sure it is", xlabel="confidence", ylabel="share of images above it", xlim=(0, 1))
    legend_below(left)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True, help="for the runs, and for reliability.png")
    parser.add_argument("--sets", nargs="+", default=SETS)
    parser.add_argument("--draws", nargs="+", type=int, default=range(5))
    parser.add_argument("--baselines", action="store_true")
    add_settings(parser)
    settings = {"recipe": "plus", "verbose": False, "report": False} | vars(parser.parse_args())
    data, out, sets, draws, compare = (settings.pop(key) for key in ("data", "out", "sets", "draws", "baselines"))

    rows, guesses = [], []
    for name, draw in product(sets, draws):
        given = read(name, data)
        images = redrawn(given, draw)
        model = fit(images, out / name / f"draw-{draw}", settings | {"preset": name if name in PRESETS else None})
        table, metrics, frozen = model.assignments_, model.metrics_, unit(model.trace_["features"][0].astype(float))
        right = is_right(images, pd.factorize(table.category.where(table.status != "outlier"))[0])
        floor = semi_supervised_kmeans(frozen, labels_of(images), metrics["n_classes"], 0)
        row = {"k-means": is_right(images, floor).mean(), "frozen": metrics["frozen_all"], "plus": metrics["all"]}
        row["by class"] = pd.Series(right).groupby(images.truth[~images.labelled]).mean().mean()
        if compare and draw == draws[0]:
            row |= {method: is_right(given, clusters).mean() for method, clusters in baselines(frozen, given)}
        row = {method: round(100 * float(share), 1) for method, share in row.items()}
        rows.append({"set": name, "draw": draw, **row, "found": metrics["n_categories"], "k": metrics["k"]})
        print(json.dumps(rows[-1]), flush=True)
        guesses.append(table[~images.labelled].assign(set=name.removeprefix("vectors/"), right=right))

    by_set, guessed = pd.DataFrame(rows).drop(columns="draw").groupby("set", sort=False), pd.concat(guesses)
    summary = by_set.mean().assign(worst=by_set.plus.min())
    print(pd.concat([summary, summary.mean().to_frame("mean").T]).round(1).to_string())
    sure = guessed[guessed.confidence.between(0.85, 0.95)].groupby("set", sort=False).right
    print("\nOf the images at a confidence of 0.85 to 0.95:", sure.agg(["size", "mean"]).round(2).to_string(), sep="\n")
    c = model.config_
    features = "frozen vectors" if name.startswith("vectors/") else f"{c.backbone} at {c.image_size} px, trained"
    setting = f"unlabelled images · plus, K unknown · {features} · {len(draws)} draws of the labels · {c.device}"
    caption(plot_reliability(guessed), setting).save(out / "reliability")


if __name__ == "__main__":
    main()
