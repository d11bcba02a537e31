"""The recipe plus on three real collections, CUB and Cars, beside what people do today with the same frozen features.

python benchmarks/collections_table.py --data DIR --out DIR [--sets plankton cub] [any setting of `mgce discover`]

DIR/collections/NAME is a curator's folder, and NAME.truth.csv beside it has `path` and `truth`. It needs umap-learn.
The same command resumes. Runs on CUB and Cars are shared with `mgce reproduce` under the same --out.
"""

import argparse
import warnings
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.cluster import HDBSCAN, AgglomerativeClustering, KMeans
from umap import UMAP

from mgce import MGCE, discover, load_dataset
from mgce.cli import add_settings
from mgce.cluster.kmeans import semi_supervised_kmeans
from mgce.cluster.neighbours import unit
from mgce.config import PRESETS, resolve
from mgce.metrics import matched
from mgce.runs.folder import dataset_folder
from mgce.viz.style import CLUSTERS, FAINT, Plot, canvas, caption, legend_below, styled

SETS = ["plankton", "grocery", "ucmerced", "cub", "cars"]
BANDS = [0, 0.2, 0.4, 0.6, 0.7, 0.8, 0.9, 1]


def fit(name: str, data: Path, out: Path, **settings: Any) -> tuple[MGCE, np.ndarray]:
    """The run, and each image's true class."""
    if name in PRESETS:
        images = load_dataset(name, data)
        config = resolve({"preset": name, "recipe": "plus"} | settings, len(images))
        folder = dataset_folder(out, config, images)
        return MGCE(config).fit_dataset(images, folder), images.truth
    folder = out / name / f"seed-{settings['seed']}{'-frozen' * (settings.get('epochs') == 0)}"
    model = discover(data / "collections" / name, folder, **settings)
    truth = pd.read_csv(data / "collections" / f"{name}.truth.csv", index_col="path").truth
    return model, pd.factorize(truth[model.assignments_.path])[0]


def clusters_of(table: pd.DataFrame) -> np.ndarray:
    return pd.factorize(table.category.where(table.status != "outlier"))[0]


def scores(truth: np.ndarray, free: np.ndarray, clusters: np.ndarray) -> dict[str, float]:
    right = pd.Series(matched(truth[free], clusters[free]))
    return {"all": right.mean(), "by class": right.groupby(truth[free]).mean().mean(), "found": clusters.max() + 1}


def baselines(frozen: MGCE, truth: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """UMAP with HDBSCAN is tried in six ways, and is favoured: the true classes pick the best."""
    table, x, count = frozen.assignments_, unit(frozen.embeddings_), len(set(truth))
    y = pd.factorize(table.category.where(table.status == "labelled"))[0]
    yield "k-means, K given", KMeans(count, n_init=10, random_state=0).fit_predict(x)
    yield "Semi-supervised k-means, K given", semi_supervised_kmeans(x, y, count, 0)
    yield "Ward, K given", AgglomerativeClustering(count).fit_predict(x)
    umap = UMAP(n_components=10, min_dist=0, metric="cosine", random_state=0, n_jobs=1)  # as its guide advises
    maps = [umap.fit_transform(x), umap.fit_transform(x, y)]  # without the labels, and with them
    tries = (HDBSCAN(smallest, copy=True).fit_predict(flat) for flat, smallest in product(maps, (5, 10, 15)))
    yield "UMAP and HDBSCAN, best of six", max(tries, key=lambda clusters: scores(truth, y < 0, clusters)["all"])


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
    parser.add_argument("--seeds", type=int, default=3)
    add_settings(parser)
    settings = {"verbose": False, "report": False} | vars(parser.parse_args())
    data, out, sets, seeds = (settings.pop(key) for key in ("data", "out", "sets", "seeds"))

    warnings.filterwarnings("ignore", category=FutureWarning, module="umap")
    rows, images = [], []
    for name, seed in product(sets, range(seeds)):
        frozen, truth = fit(name, data, out, **settings | {"seed": seed, "epochs": 0})
        trained = fit(name, data, out, **settings | {"seed": seed})[0]
        free = (trained.assignments_.status != "labelled").to_numpy()
        found = {} if seed else dict(baselines(frozen, truth))
        found |= {"plus, frozen": clusters_of(frozen.assignments_), "plus": clusters_of(trained.assignments_)}
        rows += [{"set": name, "method": method} | scores(truth, free, own) for method, own in found.items()]
        right = matched(truth[free], found["plus"][free])
        images.append(trained.assignments_[free].assign(set=name, right=right))

    table, images = pd.DataFrame(rows).groupby(["set", "method"], sort=False), pd.concat(images)
    print(table.agg({"all": ["mean", "std"], "by class": "mean", "found": "mean"}).round(3).to_string())
    sure = images[images.confidence.between(0.85, 0.95)].groupby("set", sort=False).right
    print("\nOf the images at a confidence of 0.85 to 0.95:", sure.agg(["size", "mean"]).round(2).to_string(), sep="\n")
    c = trained.config_
    setting = f"plus, K unknown · {c.backbone} at {c.image_size} px · default epochs · {seeds} seeds · {c.device}"
    caption(plot_reliability(images), f"unlabelled images · {setting}, {c.precision}").save(out / "reliability")


if __name__ == "__main__":
    main()
