"""Infomap, on one graph or on several side by side. Worker processes import this, so it imports little."""

import multiprocessing
import os
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from typing import NamedTuple

import loky
import numpy as np

from mgce.machine.processes import follow

WORTH_A_PROCESS = 20_000  # edges; a smaller graph is done before a worker has started
EDGES_IN_FLIGHT = 20_000_000  # Infomap's memory follows the edges, so large graphs take turns
_APART = sys.platform == "darwin"  # there Infomap's wheel brings an OpenMP of its own, which must not meet torch's


class Graph(NamedTuple):
    n_nodes: int
    source: np.ndarray  # [edges]
    target: np.ndarray  # [edges]
    weight: np.ndarray  # [edges]


def infomap(graph: Graph, seed: int) -> np.ndarray:
    """[N] the module of each node, numbered by falling size. A node with no edge is a module of its own."""
    return next(infomap_each([graph], seed, None if _APART else 1))


def _infomap_here(graph: Graph, seed: int) -> np.ndarray:
    from infomap import Network  # late: only a process that clusters needs it

    modules = np.arange(graph.n_nodes)
    if not len(graph.weight):
        return modules
    degree = np.bincount(graph.source, minlength=graph.n_nodes) + np.bincount(graph.target, minlength=graph.n_nodes)
    alone = np.flatnonzero(degree == 0)
    network = Network().add_nodes(alone.tolist()).add_links(np.column_stack(graph[1:]))
    result = network.run(two_level=True, directed=True, seed=seed + 1)  # it refuses a seed of 0
    # result.modules() crashes the process if faiss was imported after infomap, and result.tree() is slow.
    for number, module in enumerate(result.leaf_modules()):
        node = module.firstChild
        while node is not None:
            modules[node.node_id] = number
            node = node.next
    # No flow reaches a node without an edge, so it costs Infomap nothing to put it anywhere.
    modules[alone] = graph.n_nodes + alone
    return by_size(modules)


def infomap_each(graphs: Iterable[Graph], seed: int, workers: int | None) -> Iterator[np.ndarray]:
    """infomap() of each graph, in order. Infomap holds the GIL, so large graphs go to processes.

    loky starts them without importing __main__ again, so notebooks and unguarded scripts work.
    """
    workers = workers or loky.cpu_count()
    childless = multiprocessing.current_process().daemon
    pending: deque[tuple[Future, int]] = deque()
    for graph in graphs:
        edges = len(graph.weight)
        while pending and (len(pending) >= 4 * workers or edges + sum(n for _, n in pending) > EDGES_IN_FLIGHT):
            yield pending.popleft()[0].result()
        if childless or (not _APART and (workers == 1 or (edges < WORTH_A_PROCESS and not pending))):
            yield _infomap_here(graph, seed)
        else:
            pool = loky.get_reusable_executor(
                workers,
                timeout=120,
                initializer=follow,
                initargs=(os.getpid(),),
                env={"OMP_NUM_THREADS": "1"},
            )
            pending.append((pool.submit(_infomap_here, graph, seed), edges))
    for future, _ in pending:
        yield future.result()


def by_size(clusters: np.ndarray, min_size: int = 1) -> np.ndarray:
    """Number clusters 0, 1, ... by falling size. Those below `min_size` become outliers, -1, as outliers stay."""
    ids, first, inverse, sizes = np.unique(clusters, return_index=True, return_inverse=True, return_counts=True)
    sizes[ids < 0] = 0
    rank = np.lexsort((first, -sizes)).argsort()
    return np.where(sizes >= min_size, rank, -1)[inverse]
