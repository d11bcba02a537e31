"""Filling a bank: which views the cache lacks, and running the frozen trunk over them, with decoding kept ahead."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from copy import deepcopy
from itertools import chain, islice
from typing import TypeVar
from weakref import WeakKeyDictionary

import loky
import numpy as np
import torch
from torch import Tensor

from mgce.backbone.vit import Trunk
from mgce.backbone.weights import fingerprint
from mgce.bank.store import Key, Store, row_bytes
from mgce.config import Config
from mgce.data.images import UNREADABLE, ImageLike, digest, read_views
from mgce.machine.memory import mixed_precision
from mgce.machine.progress import bar, say, size_text

LAYOUT = 1  # part of a store's name: raise it when crops or files change, and old stores are left unread
Item = TypeVar("Item")
Result = TypeVar("Result")
_ON_GPU: WeakKeyDictionary[Trunk, Trunk] = WeakKeyDictionary()  # each copy is freed with its original


def try_views(image: ImageLike, key: bytes, views: list[int], config: Config) -> list[np.ndarray]:
    """No crops for an unreadable image."""
    try:
        crops = read_crops(image, key, views, config)
    except UNREADABLE:
        return []
    if digest(image) != key:
        raise OSError(f"{image} changed while it was being read: run again")
    return crops


def read_crops(image: ImageLike, key: bytes, views: list[int], config: Config) -> list[np.ndarray]:
    crops = read_views(image, key, views, config.image_size, config.crop == "whole", config.mirror)
    # A mirrored crop is slow to copy, so that is done here, in a decoding thread.
    return [np.ascontiguousarray(crop) for crop in crops]


def n_views_of(config: Config) -> int:
    return config.views if config.epochs else 1


def bank_bytes(n_images: int, shape: tuple[int, int], config: Config) -> int:
    return n_images * n_views_of(config) * sum(row_bytes(*shape).values()) if config.views else 0


def store_of(trunk: Trunk, config: Config) -> Store:
    name = f"v{LAYOUT}-{fingerprint(trunk)}-{trunk.heads}h-{config.image_size}px-{config.precision}"
    if config.crop == "whole":
        name += "-whole"
    if not config.mirror:
        name += "-unmirrored"
    return Store(name, *trunk.shape)


def fill_store(store: Store, images: dict[bytes, ImageLike], trunk: Trunk, config: Config) -> None:
    """Adds to the store the views of these images that it lacks. Unreadable images are left out."""
    n_views = n_views_of(config)
    n_missing = sum(map(len, _lacking(store, images, n_views).values()))
    n_seen = len(store.index())  # rows that the bar knows of
    if not n_missing:
        return
    store.check_room(n_missing)
    whole, left = size_text(store.nbytes(len(images) * n_views)), size_text(store.nbytes(n_missing))
    say(f"The bank takes {whole} in {store.folder.parent}; {left} of it is still to compute.", config.verbose)
    batch_size, part_size = (64, 256) if config.device == "cpu" else (256, 1024)

    def read(wanted: tuple[bytes, list[int]]) -> list[tuple[Key, np.ndarray]]:
        key, views = wanted
        crops = try_views(images[key], key, views, config)
        return [((key, view), crop) for view, crop in zip(views, crops, strict=False)]

    def compute(part: list[bytes]) -> None:
        nonlocal n_seen
        missing = _lacking(store, part, n_views)
        crops = chain.from_iterable(prefetch(read, missing.items(), n_threads(config), ahead=batch_size))
        while batch := dict(islice(crops, batch_size)):
            tokens, cls = encode(trunk, list(batch.values()), config)
            store.append(list(batch), tokens.view(torch.int16).cpu().numpy(), cls.cpu().numpy())
            index = store.index()
            added = islice(reversed(index), len(index) - n_seen)  # by other runs too
            progress.update(sum(key in images and view < n_views for key, view in added))
            n_seen = len(index)

    with bar("bank", n_missing, config.verbose, unit="view") as progress:
        store.share(list(images), part_size, compute)


def _lacking(store: Store, keys: Iterable[bytes], n_views: int) -> dict[bytes, list[int]]:
    """The views that the store lacks, of each image that has some missing."""
    index = store.index()
    absent = {key: [view for view in range(n_views) if (key, view) not in index] for key in keys}
    return {key: views for key, views in absent.items() if views}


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
