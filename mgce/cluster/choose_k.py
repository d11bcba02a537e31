"""Algorithm 1: the k whose clusters best match the labelled images, by a coarse and then a fine search.

It scores labelled images alone, so it cannot see a new class join another. The guard takes away the candidates at
which that is likely: those above `largest_k`, and those whose `pair_score` is well below the best.
"""

import warnings

import numpy as np
import pandas as pd

from mgce.cluster.communities import by_size, infomap_each
from mgce.cluster.graph import EdgeRule, knn_graph
from mgce.cluster.neighbours import Neighbours
from mgce.machine.progress import bar
from mgce.metrics import clustering_accuracy

COARSE = [2**n for n in range(2, 10)]
LARGEST_K = COARSE[-1]
UNGUIDED_K = 15
SCORES = ["k", "accuracy", "n_found", "adjusted"]
ALWAYS_ALLOWED = 16  # the guard leaves a k up to this one alone
GUARD = 0.95  # the share of the best pair score that a larger k must reach


def fine_candidates(best: int, n_images: int) -> range:
    """The integers strictly between the coarse neighbours of `best`; every tenth if there are over 100."""
    ks = range(max(best // 2 + 1, COARSE[0]), min(2 * best - 1, LARGEST_K, max(n_images, best)) + 1)
    return ks[::10] if len(ks) > 100 else ks


def adjusted_accuracy(accuracy: float, n_found: int, n_classes: int) -> float:
    """ERR_ACC: accuracy, less the relative error of the number of clusters among the labelled images."""
    return accuracy * (1 - abs(n_classes - n_found) / max(n_found, 1))


def largest_k(n_images: int, n_known: int) -> int:
    """Half of a class's images, if there are as many new classes as known ones. More neighbours reach beyond it."""
    class_size = n_images / (2 * n_known)
    return int(np.clip(class_size / 2, ALWAYS_ALLOWED, LARGEST_K))


def pair_score(y: np.ndarray, clusters: np.ndarray) -> float:
    """The geometric mean of the known classes' recall and precision, up to a factor that is the same for every k.

    Labelled images show the recall: the share of an image's classmates that lie in its cluster. The precision is
    the number of those classmates over the cluster's size, so it goes as recall / size. The size counts
    unlabelled images too, so it grows when a new class joins a known one, and the recall does not.
    """
    clusters = np.where(clusters < 0, len(y) + np.arange(len(y)), clusters)  # an outlier is alone
    size = np.bincount(clusters)[clusters[y >= 0]].mean()
    labelled = pd.DataFrame({"y": y, "cluster": clusters})[y >= 0]
    classmates = labelled.groupby("y").y.transform("size") - 1
    together = labelled.groupby(["y", "cluster"]).y.transform("size") - 1
    if not classmates.any():
        return 0
    recall = (together / classmates).mean()  # a class's lone label gives NaN, which is skipped
    return float(recall / np.sqrt(size))


def choose_k(
    table: Neighbours,
    y: np.ndarray,
    rule: EdgeRule,
    *,
    guarded: bool,
    use_labels: bool = False,
    min_size: int = 5,
    seed: int = 0,
    workers: int | None = None,
    verbose: bool = False,
) -> tuple[int, pd.DataFrame]:
    """The best k, and a row per candidate. Every candidate reads the first columns of one `table`."""
    labelled = y >= 0
    n_classes = len(np.unique(y[labelled]))
    if n_classes < 2:
        message = f"choosing k takes labels of two classes or more, so k is {UNGUIDED_K}: set k to change that"
        warnings.warn(message, stacklevel=2)
        return UNGUIDED_K, pd.DataFrame(columns=[*SCORES, "pair_score", "allowed"])
    graph_y = y if use_labels else np.full_like(y, -1)
    limit = largest_k(len(y), n_classes) if guarded else LARGEST_K
    rows: dict[int, list[float]] = {}

    def scores_with(candidates: list[int], stage: str) -> pd.DataFrame:
        new = [k for k in candidates if k not in rows]
        partitions = infomap_each((knn_graph(table, k, graph_y, rule) for k in new), seed, workers)
        with bar(f"choosing k, {stage}", len(new), verbose, leave=False) as progress:
            for k, modules in zip(new, partitions, strict=True):
                clusters = by_size(modules, min_size)
                accuracy = clustering_accuracy(y[labelled], clusters[labelled]).all
                n_found = len(np.unique(clusters[labelled & (clusters >= 0)]))
                adjusted = adjusted_accuracy(accuracy, n_found, n_classes)
                rows[k] = [k, accuracy, n_found, adjusted, pair_score(y, clusters)]
                progress.update()
        scores = pd.DataFrame(sorted(rows.values()), columns=[*SCORES, "pair_score"])
        near_best = scores.pair_score >= GUARD * scores.pair_score.max()
        return scores.assign(allowed=near_best | (scores.k <= ALWAYS_ALLOWED) | (not guarded))

    coarse = [k for k in COARSE if k <= min(limit, max(len(y), COARSE[0]))]
    rough_k = _best(scores_with(coarse, "coarse"), coarse, "accuracy")
    fine = [k for k in fine_candidates(rough_k, len(y)) if k <= limit]
    scores = scores_with(fine, "fine")
    return _best(scores, [*fine, rough_k] if guarded else fine, "adjusted"), scores


def _best(scores: pd.DataFrame, candidates: list[int], criterion: str) -> int:
    scores = scores[scores.k.isin(candidates) & scores.allowed]
    tied = scores.k[scores[criterion] == scores[criterion].max()].tolist()
    return tied[len(tied) // 2]  # a plateau's edges are where new classes start to split or to join
