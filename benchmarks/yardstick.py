"""The recipe plus beside k-means and HDBSCAN, on hundreds of collections that are drawn from pools of vectors.

python benchmarks/yardstick.py POOL.npz... --out DIR [--weights left-out.json] [any setting of a run]

pools.py says what a pool is, and how a collection is drawn. With --weights, from fit_plus.py, each pool is sorted with
the weights that were fitted without it. Each method's scores go to DIR/METHOD.csv, and the tables show every such file.
"""

import argparse
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from fit_plus import use
from pools import PROFILES, Drawn, collections, family, is_right, scores
from sklearn.cluster import HDBSCAN

from mgce import MGCE
from mgce.cli import add_settings
from mgce.cluster.kmeans import semi_supervised_kmeans
from mgce.cluster.neighbours import unit
from mgce.viz.style import FAINT, Plot, canvas, caption, styled

BANDS = np.linspace(0, 1, 11)
FEWEST = 100  # images of a band that is shown


def kmeans(drawn: Drawn) -> np.ndarray:
    """Semi-supervised, and told K."""
    return semi_supervised_kmeans(unit(drawn.x), drawn.y, len(set(drawn.truth)), seed=0)


def hdbscan(drawn: Drawn) -> np.ndarray:
    """By the cosine of the centred vectors. What it leaves as noise goes with the nearest image that has a cluster."""
    x = unit(drawn.x - drawn.x.mean(0)).astype(float)
    distance = (1 - x @ x.T).clip(0)
    clusters = HDBSCAN(5, min_samples=2, metric="precomputed", copy=True).fit_predict(distance)
    return clusters[np.where(clusters >= 0, distance, np.inf).argmin(1)]


BASELINES = {"k-means": kmeans, "HDBSCAN": hdbscan}


def row(drawn: Drawn, found: np.ndarray) -> dict[str, Any]:
    return {"pool": drawn.pool, "profile": drawn.profile, "seed": drawn.seed} | scores(drawn, found)


def run_plus(drawn: Iterable[Drawn], left_out: dict, settings: dict[str, Any]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A row for each collection, and one for each unlabelled image."""
    rows, images = [], []
    for one in drawn:
        if left_out:
            use(left_out[family(one.pool)])
        table = MGCE(**settings).fit_vectors(one.x, one.y).assignments_
        found = pd.factorize(table.category.where(table.status != "outlier"))[0]
        rows.append(row(one, found))
        images.append(table.loc[one.y < 0, ["confidence"]].assign(pool=one.pool, right=is_right(one, found)))
    return pd.DataFrame(rows), pd.concat(images)


def reliability(images: pd.DataFrame) -> pd.DataFrame:
    """The mean confidence and the share that is right, in each band of confidence."""
    bands = images.groupby(pd.cut(images.confidence, BANDS, include_lowest=True), observed=True)
    return bands[["confidence", "right"]].mean()[bands.size() >= FEWEST]


@styled
def plot_reliability(images: pd.DataFrame) -> Plot:
    pools = {"all pools": images} | dict(list(images.groupby("pool")))
    n_rows = -(-len(pools) // 4)
    figure, axes = canvas(2.1 * n_rows, n_rows, 4, sharex=True, sharey=True)
    for ax, (name, own) in zip(axes.flat, pools.items(), strict=False):
        ax.plot([0, 1], [0, 1], color=FAINT)
        ax.plot(*reliability(own).to_numpy().T, "o-", markersize=3)
        ax.set_title(name)
    for ax in axes.flat[-4:]:
        ax.set_xlabel("confidence")
    for ax in axes.flat[::4]:
        ax.set_ylabel("share that is right")
    return figure


def print_tables(out: Path) -> None:
    table = pd.concat(pd.read_csv(file).assign(method=file.stem) for file in sorted(out.glob("*.csv")))
    for score in ("all", "by class", "error in K"):
        by_pool, by_profile = (table.pivot_table(score, key, "method") for key in ("pool", "profile"))
        mean = table.groupby("method")[score].mean().to_frame("mean").T
        print(score, pd.concat([by_pool, by_profile.loc[list(PROFILES)], mean]).round(1).to_string(), "", sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pools", type=Path, nargs="+")
    parser.add_argument("--out", type=Path, required=True, help="for the scores, and for reliability.png")
    parser.add_argument("--weights", type=Path)
    parser.add_argument("--draws", type=int, default=6, help="collections for each pool and profile")
    parser.add_argument("--methods", nargs="+", choices=["plus", *BASELINES], default=["plus", *BASELINES])
    add_settings(parser)
    settings = {"recipe": "plus", "device": "cpu", "workers": 1, "verbose": False} | vars(parser.parse_args())
    pools, out, weights, draws, methods = (settings.pop(key) for key in ("pools", "out", "weights", "draws", "methods"))

    out.mkdir(parents=True, exist_ok=True)
    for method in methods:
        drawn = collections(pools, range(draws))
        if method == "plus":
            table, images = run_plus(drawn, json.loads(weights.read_text()) if weights else {}, settings)
            print(reliability(images).round(2).to_string(), end="\n\n")
            fitting = "each pool left out of the fitting" if weights else "the released weights"
            setting = f"unlabelled images of {len(table)} collections · plus on frozen vectors, K unknown · {fitting}"
            caption(plot_reliability(images), f"{setting} · {settings['device']}").save(out / "reliability")
        else:
            table = pd.DataFrame(row(one, BASELINES[method](one)) for one in drawn)
        table.to_csv(out / f"{method}.csv", index=False)
    print_tables(out)


if __name__ == "__main__":
    main()
