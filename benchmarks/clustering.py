"""Semi-Infomap's time and memory as the vectors grow, on synthetic classes of 100.

python benchmarks/clustering.py [--sizes 12000 120000] [--device cuda]
"""

import argparse
import multiprocessing
import re
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

from mgce.cluster.communities import infomap
from mgce.cluster.graph import EdgeRule, knn_graph
from mgce.cluster.neighbours import nearest, unit
from mgce.metrics import clustering_accuracy


def resident(field: str) -> int:
    """Bytes, from Linux: VmRSS is now, and VmHWM the peak."""
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def measure(n: int, k: int, width: int, device: str) -> dict[str, float]:
    rng, truth = np.random.default_rng(0), np.arange(n) // 100
    x = rng.standard_normal((truth.max() + 1, width), np.float32)[truth]
    x = unit(x + 0.7 * rng.standard_normal((n, width), np.float32))  # classmates have a cosine of about 0.67
    y = np.where((truth % 2 == 0) & (np.arange(n) % 2 == 0), truth, -1)
    infomap(knn_graph(nearest(x[:200], k, device), k, y[:200], EdgeRule()), 0)  # load the libraries

    Path("/proc/self/clear_refs").write_text("5")  # forget this process's peak so far
    before, began = resident("VmRSS"), time.perf_counter()
    table = nearest(x, k, device)
    searched = time.perf_counter()
    graph = knn_graph(table, k, y, EdgeRule())
    modules = infomap(graph, 0)
    ended, grown = time.perf_counter(), resident("VmHWM") - before
    return {
        "vectors": n,
        "edges": len(graph.weight),
        "search_s": searched - began,
        "infomap_s": ended - searched,
        "peak_MB": grown / 1e6,
        "bytes_per_edge": grown / len(graph.weight),
        "all": clustering_accuracy(truth, modules).all,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[12_000, 30_000, 60_000, 120_000])
    parser.add_argument("--k", type=int, default=25)
    parser.add_argument("--width", type=int, default=384)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        rows = [pool.submit(measure, n, args.k, args.width, args.device).result() for n in args.sizes]
    print(pd.DataFrame(rows).round(2).to_string(index=False))
