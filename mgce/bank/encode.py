"""Running the frozen trunk over images, with decoding kept ahead of it."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from copy import deepcopy
from itertools import islice
from typing import TypeVar
from weakref import WeakKeyDictionary

import loky
import numpy as np
import torch
from torch import Tensor

from mgce.backbone.vit import Trunk
from mgce.config import Config
from mgce.machine.precision import mixed_precision

Item = TypeVar("Item")
Result = TypeVar("Result")
_ON_GPU: WeakKeyDictionary[Trunk, Trunk] = WeakKeyDictionary()  # each copy is freed with its original


def prefetch(function: Callable[[Item], Result], items: Iterable[Item], threads: int, ahead: int) -> Iterator[Result]:
    """map(function, items) in threads, at most `ahead` results before the reader."""
    items = iter(items)
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[Result]] = deque(pool.submit(function, item) for item in islice(items, ahead))
        while pending:
            pending.extend(pool.submit(function, item) for item in islice(items, 1))
            yield pending.popleft().result()


def n_threads(config: Config) -> int:
    return config.workers or loky.cpu_count()


def encode(trunk: Trunk, crops: list[np.ndarray], config: Config) -> tuple[Tensor, Tensor]:
    """B crops -> x̂ [B, T, D] in bfloat16 and the CLS token [B, D] in float32, on the device.

    `trunk` stays on the CPU, and a GPU runs a copy of it. On a CPU every batch is padded to one size. Rounding
    depends on a batch's shape, and this way an image gets the same tokens whichever images come with it.
    """
    on_card = config.device != "cpu"
    device = "mps" if config.mps else config.device
    if device != "cpu":
        if trunk not in _ON_GPU:
            _ON_GPU[trunk] = deepcopy(trunk).to(device)
        trunk = _ON_GPU[trunk]
    size = 256 if on_card else 8
    padded = crops if on_card else crops + [crops[0]] * (-len(crops) % size)
    pixels = torch.empty(len(padded), *crops[0].shape, dtype=torch.uint8, pin_memory=on_card)
    np.stack(padded, out=pixels.numpy())

    tokens, cls = [], []
    for batch in pixels.split(size):
        with mixed_precision(config.device, config.precision):  # Apple's GPU stays in float32
            x, first = trunk(batch.to(device, non_blocking=on_card))
        tokens.append(x.to(config.device).bfloat16())
        cls.append(first.to(config.device).clone())  # a view would keep all of the batch's float32 tokens alive
    return torch.cat(tokens)[: len(crops)], torch.cat(cls)[: len(crops)]
