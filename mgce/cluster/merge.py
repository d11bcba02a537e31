"""Merging clusters: those that hold copies of one vector and, with K known, the smallest ones until K are left."""

import heapq

import numpy as np

from mgce.cluster.communities import by_size
from mgce.cluster.neighbours import Neighbours


def merge_smallest(clusters: np.ndarray, n_clusters: int, x: np.ndarray, table: Neighbours) -> np.ndarray:
    """The smallest cluster joins the one to which its kNN edges have the highest mean similarity, and so on.

    clusters [N] without outliers, unit vectors x [N, D] -> [N]. Fewer than `n_clusters` are left as they are.
    """
    clusters = by_size(clusters)
    members = dict(enumerate(np.split(np.argsort(clusters), np.cumsum(np.bincount(clusters))[:-1])))
    queue = sorted((len(rows), cluster) for cluster, rows in members.items())
    while len(members) > n_clusters:
        size, smallest = heapq.heappop(queue)
        if size != len(members.get(smallest, ())):  # it has grown since it was queued
            continue
        rows = members.pop(smallest)
        reached = clusters[table.ids[rows]]
        if (leaving := reached != smallest).any():
            others, which = np.unique(reached[leaving], return_inverse=True)
            target = others[(np.bincount(which, table.cosine[rows][leaving]) / np.bincount(which)).argmax()]
        else:  # no edge leaves it: go to the outside image nearest to its centre
            target = clusters[np.where(clusters == smallest, -np.inf, x @ x[rows].sum(0)).argmax()]
        clusters[rows] = target
        members[target] = np.concatenate([members[target], rows])
        heapq.heappush(queue, (len(members[target]), target))
    return by_size(clusters)


def join_copies(modules: np.ndarray, x: np.ndarray, table: Neighbours) -> np.ndarray:
    """Copies go to the largest module that holds one of them. modules [N] by falling size, x [N, D] -> [N]

    A kNN graph links only k of them, so Infomap may leave the rest out.
    """
    rows = np.flatnonzero((table.cosine[:, :1] > 0.9999).any(1))  # only these can have a copy
    if not len(rows):
        return modules
    _, group = np.unique(np.ascontiguousarray(x[rows]).view(f"V{x[0].nbytes}").ravel(), return_inverse=True)
    largest = np.full(group.max() + 1, len(modules))
    np.minimum.at(largest, group, modules[rows])
    joined = modules.copy()
    joined[rows] = largest[group]
    return by_size(joined)
