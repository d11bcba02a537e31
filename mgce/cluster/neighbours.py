"""Exact nearest neighbours by cosine, without an N x N matrix."""

import sys
from types import ModuleType
from typing import NamedTuple

import numpy as np
import torch

from mgce.machine.devices import NO_FAISS

FAISS_GPU_MAX_K = 2048
MAX_ENTRIES = 2**30  # of a table: 13 GB
BLOCK = 2**26  # similarities that the torch search holds at once


class Neighbours(NamedTuple):
    """Each vector's nearest *other* vectors, the nearest first."""

    ids: np.ndarray  # [N, k - 1]
    cosine: np.ndarray  # [N, k - 1]

    def first(self, k: int) -> "Neighbours":
        """The table for a smaller k, which counts the vector itself."""
        return Neighbours(self.ids[:, : k - 1], self.cosine[:, : k - 1])


def normalise(x: np.ndarray) -> np.ndarray:
    """Rows scaled to length 1, as float32. A zero row, which centring can make, stays zero."""
    return (x / np.maximum(np.linalg.norm(x, axis=-1, keepdims=True), 1e-12)).astype(np.float32, copy=False)


def unit(x: np.ndarray) -> np.ndarray:
    """normalise(), for vectors [N, D] from outside: they may have any scale, and a row with no direction is refused."""
    for fault, bad in (("NaN or infinity", ~np.isfinite(x).all(1)), ("only zeros", ~x.any(1))):
        if bad.any():
            first = ", ".join(map(str, np.flatnonzero(bad)[:10]))
            raise ValueError(f"{bad.sum():,} of the vectors hold {fault}, first in rows {first}")
    x = x / np.abs(x).max(1, keepdims=True)  # so that squares neither overflow nor vanish
    return np.ascontiguousarray(normalise(x))


def nearest(x: np.ndarray, k: int, device: str = "cpu", search: str = "auto") -> Neighbours:
    """For unit vectors x [N, D]. k counts the vector itself, and is cut to N."""
    n, k = len(x), min(k, len(x))
    if n * k > MAX_ENTRIES:
        raise ValueError(f"{k:,} neighbours of {n:,} vectors are past the limit of {MAX_ENTRIES:,} in all: lower k")
    find = _search_faiss if choose_search(device, search) == "faiss" else _search_torch
    cosine, ids = find(x, k, torch.device(device))
    # Among duplicates a vector may come anywhere in its own list, or not at all: then the last one goes.
    itself = ids == np.arange(n)[:, None]
    itself[~itself.any(1), -1] = True
    return Neighbours(ids[~itself].reshape(n, k - 1), cosine[~itself].reshape(n, k - 1))


def nearest_among(x: np.ndarray, others: np.ndarray, n: int) -> Neighbours:
    """For each of x [N, D], the n nearest of `others` [M, D], or all if they are fewer."""
    blocks = torch.from_numpy(x).split(2**24 // max(len(others), 1) + 1)
    columns = torch.from_numpy(others).T
    found = [(block @ columns).topk(min(n, len(others))) for block in blocks]
    cosine, ids = (torch.cat(parts).numpy() for parts in zip(*found, strict=True))
    return Neighbours(ids, cosine)


def choose_search(device: str, search: str) -> str:
    """auto is faiss on a CPU that has it, on Linux. Elsewhere its OpenMP beside torch's can abort the process."""
    if search != "auto":
        return search
    return "faiss" if device == "cpu" and sys.platform == "linux" and _faiss() else "torch"


def _faiss() -> ModuleType | None:
    try:
        import faiss
    except ImportError:
        return None
    return faiss


def _search_faiss(x: np.ndarray, k: int, device: torch.device) -> tuple[np.ndarray, np.ndarray]:
    if not (faiss := _faiss()):
        raise ValueError(NO_FAISS)
    index = faiss.IndexFlatIP(x.shape[1])
    if device.type == "cuda" and faiss.get_num_gpus() and k <= FAISS_GPU_MAX_K:
        resources = faiss.StandardGpuResources()
        index = faiss.index_cpu_to_gpu(resources, device.index or 0, index)
    index.add(x)
    return index.search(x, k)


def _search_torch(x: np.ndarray, k: int, device: torch.device) -> tuple[np.ndarray, np.ndarray]:
    vectors = torch.from_numpy(x).to(device)
    found = [(block @ vectors.T).topk(k) for block in vectors.split(max(BLOCK // len(x), 1))]
    cosine, ids = (torch.cat(parts).cpu().numpy() for parts in zip(*found, strict=True))
    return cosine, ids
