"""A bank's way from the disk to a GPU. It goes in pieces through pinned memory, which the card reads directly."""

import numpy as np
import torch
from torch import Tensor

from mgce.bank.encode import prefetch
from mgce.bank.store import Store

PIECE = 160  # rows. A ViT-B's are then just under 64 MiB, and pinned memory comes in powers of two
READERS = 8  # threads, since one cannot keep a fast disk busy


def allocate(store: Store, n_rows: int, device: str, pinned: bool = False) -> tuple[Tensor, Tensor]:
    """Room for tokens [n_rows, T, D] and CLS tokens [n_rows, D]."""
    tokens = torch.empty(n_rows, *store.shape, dtype=torch.bfloat16, device=device, pin_memory=pinned)
    cls = torch.empty(n_rows, store.shape[1], dtype=torch.float32, device=device, pin_memory=pinned)
    return tokens, cls


def read_pinned(store: Store, rows: np.ndarray) -> tuple[Tensor, Tensor]:
    tokens, cls = allocate(store, len(rows), "cpu", pinned=True)
    store.read("tokens", rows, tokens.view(torch.int16).numpy())  # numpy has no bfloat16
    store.read("cls", rows, cls.numpy())
    return tokens, cls


def load(store: Store, rows: np.ndarray, device: str) -> tuple[Tensor, Tensor]:
    """These rows of the store, in this order, on the card."""
    tokens, cls = allocate(store, len(rows), device)
    places = [slice(start, start + PIECE) for start in range(0, len(rows), PIECE)]
    pieces = prefetch(lambda place: read_pinned(store, rows[place]), places, READERS, ahead=READERS)
    for place, (some_tokens, some_cls) in zip(places, pieces, strict=True):
        tokens[place].copy_(some_tokens, non_blocking=True)
        cls[place].copy_(some_cls, non_blocking=True)
    return tokens, cls
