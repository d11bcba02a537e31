"""A bank's way between a GPU and the disk. It goes in pieces through pinned memory, which the card reads directly."""

import warnings

import numpy as np
import torch
from torch import Tensor

from mgce.bank.encode import prefetch
from mgce.bank.store import Key, Store
from mgce.machine.memory import INTERRUPTED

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


def load(store: Store, index: dict[Key, int], tokens: Tensor, cls: Tensor) -> None:
    """Copy these rows of the store, in this order, to the start of `tokens` and `cls` on the card."""
    rows = np.array(list(index.values()), int)
    starts = range(0, len(rows), PIECE)
    pieces = prefetch(lambda start: read_pinned(store, rows[start : start + PIECE]), starts, READERS, ahead=READERS)
    for start, (some_tokens, some_cls) in zip(starts, pieces, strict=True):
        place = slice(start, start + len(some_cls))
        tokens[place].copy_(some_tokens, non_blocking=True)
        cls[place].copy_(some_cls, non_blocking=True)


def save(store: Store, keys: list[Key], tokens: Tensor, cls: Tensor) -> None:
    """Add rows from the card to the store, in a thread beside training. The run needs none of them from there."""
    # Replay records a stream of normal priority, and torch never gives the same stream to both priorities.
    beside_training = torch.cuda.Stream(tokens.device, priority=-1)
    try:
        store.check_room(len(keys))
        for start in range(0, len(keys), PIECE):
            if INTERRUPTED.is_set():
                return
            place = slice(start, min(start + PIECE, len(keys)))
            some_tokens, some_cls = allocate(store, len(keys[place]), "cpu", pinned=True)
            with torch.cuda.stream(beside_training):
                some_tokens.copy_(tokens[place])
                some_cls.copy_(cls[place])
            store.append(keys[place], some_tokens.view(torch.int16).numpy(), some_cls.numpy())
    except OSError as error:
        warnings.warn(f"this run goes on, but the next must compute its bank again: {error}", stacklevel=1)
