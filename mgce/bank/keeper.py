"""One copy of a bank for all the runs of a batch that share a GPU.

A process of its own, the keeper, holds the bank on the card, so that it outlives each run. torch sends a tensor on a
card to another process as a handle to the same memory, and copies nothing.
"""

import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.managers import BaseManager, RemoteError
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from loky.backend import get_context
from torch import Tensor

from mgce.bank import card
from mgce.bank.store import Key, Store
from mgce.machine.memory import fits
from mgce.machine.processes import follow

ADDRESS = "MGCE_BANK_KEEPER"  # the environment variable that tells a run where its keeper listens
_GREETING = b"mgce"  # no secret: the socket lies in a folder that only its user can open
_BANKS: dict[tuple[Path, tuple[Key, ...]], tuple[Tensor, Tensor]] = {}
_ONE_AT_A_TIME = threading.Lock()


class _Lender:
    def lend(self, store: Store, index: dict[Key, int], device: str) -> tuple[Tensor, Tensor] | None:
        name = (store.folder, tuple(index))
        size = store.nbytes(len(index))
        with _ONE_AT_A_TIME:
            if name not in _BANKS:
                if not fits(size, device):
                    _BANKS.clear()  # torch frees each of them once no run uses it
                    torch.cuda.ipc_collect()
                if not fits(size, device):
                    return None
                bank = card.allocate(store, len(index), device)
                card.load(store, index, *bank)
                torch.cuda.synchronize(device)
                _BANKS[name] = bank
            return _BANKS[name]


class _Keeper(BaseManager):
    lender: Any


_Keeper.register("lender", _Lender)


@contextmanager
def keeper(visible_devices: str) -> Iterator[dict[str, str]]:
    """Starts a keeper that sees these cards, and gives the environment in which a run finds it."""
    with TemporaryDirectory() as folder:
        process = _Keeper(f"{folder}/socket", _GREETING, ctx=get_context("loky"))
        process.start(_begin, (os.getpid(), visible_devices))
        with process:
            yield {ADDRESS: f"{folder}/socket"}


def _begin(parent: int, visible_devices: str) -> None:
    os.environ["CUDA_VISIBLE_DEVICES"] = visible_devices
    follow(parent)


def has_keeper() -> bool:
    return ADDRESS in os.environ


def borrow(store: Store, index: dict[Key, int], device: str) -> tuple[Tensor, Tensor] | None:
    """The tokens and CLS tokens of these views in the keeper's memory, or None if it cannot lend them."""
    torch.cuda.empty_cache()  # what this run took to fill the store would count against the keeper's room
    connection = _Keeper(os.environ[ADDRESS], _GREETING)
    try:
        connection.connect()
        return connection.lender().lend(store, index, device)
    except (RuntimeError, RemoteError, OSError, EOFError) as error:  # WSL and some containers share no GPU memory
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        warnings.warn(f"this run cannot share the batch's bank ({cause}), so it takes its own", stacklevel=1)
        return None
