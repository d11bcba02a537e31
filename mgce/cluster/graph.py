"""The graph that Semi-Infomap cuts (Eq. 6-9). In y, -1 is unlabelled."""

from typing import NamedTuple

import numpy as np

from mgce.cluster.communities import Graph
from mgce.cluster.neighbours import Neighbours


class EdgeRule(NamedTuple):
    """The fields of Config that say which edges exist."""

    threshold: float = 0.6
    similarity: str = "cosine"
    edges: str = "paper"


def similarity(cosine: np.ndarray, kind: str) -> np.ndarray:
    """Eq. 6 shifts the cosine into [0, 1]; the authors' code takes it as it is. [N, k-1] -> [N, k-1]"""
    return (cosine + 1) / 2 if kind == "shifted" else cosine


def strongest(s: np.ndarray) -> np.ndarray:
    """Eq. 8: each image's largest similarity to another. [N, k-1] -> [N, 1]"""
    return s.max(1, keepdims=True, initial=0)


def adjacency(s: np.ndarray, y_i: np.ndarray, y_j: np.ndarray, rule: EdgeRule) -> np.ndarray:
    """Eq. 7: labels strengthen an edge or cut it. s and y_j [N, k-1], y_i [N, 1] -> weights [N, k-1]"""
    both_labelled = (y_i >= 0) & (y_j >= 0)
    weight = np.where(both_labelled & (y_i == y_j), strongest(s), s)
    if rule.edges == "authors":
        return weight * (s >= rule.threshold)
    return weight * np.where(both_labelled, y_i == y_j, s > rule.threshold)


def knn_graph(table: Neighbours, k: int, y: np.ndarray, rule: EdgeRule) -> Graph:
    """Eq. 9: the edges of Eq. 7 that lead to one of an image's k nearest, itself counted."""
    ids, cosine = table.first(k)
    weight = adjacency(similarity(cosine, rule.similarity), y[:, None], y[ids], rule)
    source, column = np.nonzero(weight > 0)
    return Graph(len(ids), source.astype(np.int32), ids[source, column].astype(np.int32), weight[source, column])
