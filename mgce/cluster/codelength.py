"""The map equation, which Infomap minimises. The library has its own; this one is for reading and trying."""

import numpy as np
from scipy.special import entr

from mgce.cluster.communities import Graph

TELEPORT = 0.15  # Infomap's default: the chance that the walker jumps anywhere, which is not coded


def edge_flow(graph: Graph) -> np.ndarray:
    """[edges] the share of a long random walk's steps that each edge takes."""
    n, source, target, weight = graph
    out = np.bincount(source, weight, n)
    visits = restart = out / out.sum()
    for _ in range(200):
        flow = visits[source] * weight / out[source]
        arriving = (1 - TELEPORT) * np.bincount(target, flow, n)
        visits = arriving + (1 - arriving.sum()) * restart
    return flow / flow.sum()


def code_length(graph: Graph, modules: np.ndarray) -> float:
    """Bits per step to describe the walk, with a codebook per module and one to name the module entered."""

    def bits(rates: np.ndarray) -> float:  # a codebook's entropy, times how often it is used
        return (entr(rates).sum() - entr(rates.sum())) / np.log(2)

    flow, n_modules = edge_flow(graph), modules.max() + 1
    visits = np.bincount(graph.target, flow, graph.n_nodes)
    crossing = flow * (modules[graph.source] != modules[graph.target])
    enter, leave = (np.bincount(modules[end], crossing, n_modules) for end in (graph.target, graph.source))
    return float(bits(enter) + sum(bits(np.append(visits[modules == m], leave[m])) for m in range(n_modules)))
