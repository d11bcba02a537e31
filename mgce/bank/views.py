"""The trunk's tokens for a few views of each image: computed once, then read at every step.

`Bank` and `FreshCrops` answer the same question, "the tokens of these views of these images", so training
does not know which of them it has. Both leave out unreadable images, and number the others from 0.
"""

import mmap
import shutil
import warnings
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

import numpy as np
import torch
from torch import Tensor

from mgce.backbone.vit import Tokens, Trunk
from mgce.backbone.weights import fingerprint
from mgce.bank.encode import encode, n_threads, prefetch
from mgce.bank.store import Store, store_lock
from mgce.config import Config
from mgce.data.crops import read_views
from mgce.data.images import UNREADABLE, ImageLike, digest
from mgce.machine.progress import bar, say, size_text

Request = tuple[np.ndarray, np.ndarray]  # images [B] and their views [B]
LAYOUT = 1  # part of a store's name: raise it when crops or files change, and old stores are left unread


class Bank:
    """`config.views` views of each image, from the cache. What the cache lacks is computed and added."""

    def __init__(self, images: Sequence[ImageLike], keys: list[bytes], trunk: Trunk, config: Config) -> None:
        self.n_views, self.device, store = _n_views(config), config.device, _store(trunk, config)
        _fill(store, dict(zip(keys, images, strict=True)), self.n_views, trunk, config)

        index = store.index()
        rows = np.array([[index.get((key, view), -1) for view in range(self.n_views)] for key in keys])
        self.readable: np.ndarray = rows.min(1) >= 0
        self.rows = rows[self.readable]  # [N, V]
        if not len(self):
            return
        self.file = store.map("tokens", len(index))
        with warnings.catch_warnings(action="ignore"):  # torch warns of any read-only buffer
            self.tokens = torch.frombuffer(self.file, dtype=torch.bfloat16).view(-1, *trunk.shape)
            self.cls = torch.frombuffer(store.map("cls", len(index)), dtype=torch.float32).view(len(index), -1)
        if self.device == "cpu":
            return
        if self.nbytes < 0.7 * torch.cuda.mem_get_info(self.device)[0]:
            self._move_to_device()
        else:
            slow = "does not fit on the GPU, so it is read from disk: fewer --views are faster"
            say(f"The bank ({size_text(self.nbytes)}) {slow}.", config.verbose)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def nbytes(self) -> int:
        return self.rows.size * (self.tokens[0].nbytes + self.cls[0].nbytes)

    def stream(self, requests: Iterable[Request]) -> Iterator[Tokens]:
        """The tokens of each request. From disk, the next ones are read while this one is used."""
        batches = (torch.from_numpy(self.rows[images, views]) for images, views in requests)
        if self.tokens.is_cuda:
            for rows in batches:
                rows = rows.to(self.device, non_blocking=True)
                yield Tokens(self.tokens, rows, self.cls[rows])
        else:
            for tokens in prefetch(self._read, batches, threads=2, ahead=2):
                yield Tokens(*(part.to(self.device, non_blocking=True) for part in tokens))

    def _read(self, rows: Tensor) -> Tokens:
        if hasattr(mmap, "MADV_WILLNEED"):  # start the disk on all rows at once, not page by page
            size = self.tokens[0].nbytes
            for start in (rows.numpy() * size).tolist():
                self.file.madvise(mmap.MADV_WILLNEED, start - start % mmap.PAGESIZE, size + start % mmap.PAGESIZE)
        cls = torch.from_numpy(self.cls.numpy()[rows.numpy()])  # in numpy: torch would start a thread team here
        if self.device == "cpu":
            return Tokens(self.tokens, rows, cls)
        return Tokens(self.tokens[rows].pin_memory(), torch.arange(len(rows)), cls)

    def _move_to_device(self) -> None:
        rows = torch.from_numpy(self.rows).flatten()
        tokens = torch.empty(len(rows), *self.tokens.shape[1:], dtype=self.tokens.dtype, device=self.device)
        for piece, target in zip(rows.split(1024), tokens.split(1024), strict=True):
            target.copy_(self.tokens[piece])
        self.tokens, self.cls = tokens, self.cls[rows].to(self.device)
        self.rows = np.arange(len(rows)).reshape(self.rows.shape)


class FreshCrops:
    """No bank: every request runs the trunk, as in the paper. It is a bank with endless views."""

    n_views = 2**31

    def __init__(self, images: Sequence[ImageLike], keys: list[bytes], trunk: Trunk, config: Config) -> None:
        self.trunk, self.config = trunk, config
        pairs = list(zip(images, keys, strict=True))
        trials = prefetch(
            lambda pair: try_views(pair[0], pair[1], [0], config.image_size), pairs, n_threads(config), 64
        )
        self.readable = np.array([bool(crops) for crops in trials])
        self.images = [pair for pair, readable in zip(pairs, self.readable, strict=True) if readable]

    def __len__(self) -> int:
        return len(self.images)

    def read(self, request: Request) -> list[np.ndarray]:
        wanted = ((*self.images[i], view) for i, view in zip(*request, strict=True))
        size, whole = self.config.image_size, self.config.crop == "whole"
        return [read_views(image, key, [view], size, whole, self.config.mirror)[0] for image, key, view in wanted]

    def stream(self, requests: Iterable[Request]) -> Iterator[Tokens]:
        threads = n_threads(self.config)
        for crops in prefetch(self.read, requests, threads, ahead=threads):
            tokens, cls = encode(self.trunk, crops, self.config)
            yield Tokens(tokens, torch.arange(len(crops), device=tokens.device), cls)


Views = Bank | FreshCrops


def missing_views(keys: Iterable[bytes], trunk: Trunk, config: Config) -> dict[bytes, list[int]]:
    """What a bank of these images would have to compute."""
    return _missing(_store(trunk, config), keys, _n_views(config))


def _n_views(config: Config) -> int:
    return config.views if config.epochs else 1


def _store(trunk: Trunk, config: Config) -> Store:
    name = f"v{LAYOUT}-{fingerprint(trunk)}-{trunk.heads}h-{config.image_size}px-{config.precision}"
    return Store(name + "-whole" * (config.crop == "whole") + "-unmirrored" * (not config.mirror), *trunk.shape)


def _missing(store: Store, keys: Iterable[bytes], n_views: int) -> dict[bytes, list[int]]:
    index = store.index()
    return {key: views for key in keys if (views := [v for v in range(n_views) if (key, v) not in index])}


def try_views(
    image: ImageLike, key: bytes, views: list[int], size: int, whole: bool = False, mirror: bool = True
) -> list[np.ndarray]:
    """No crops for an unreadable image."""
    try:
        crops = read_views(image, key, views, size, whole, mirror)
    except UNREADABLE:
        return []
    if digest(image) != key:
        raise OSError(f"{image} changed while it was being read: run again")
    return crops


def _fill(store: Store, images: dict[bytes, ImageLike], n_views: int, trunk: Trunk, config: Config) -> None:
    missing = _missing(store, images, n_views)
    if not (total := sum(map(len, missing.values()))):
        return
    row_bytes, free = sum(store.row_bytes.values()), shutil.disk_usage(store.folder).free
    if total * row_bytes > free:
        raise OSError(
            f"the bank needs {size_text(total * row_bytes)} more in {store.folder.parent}, where {size_text(free)} "
            "is free: lower --views (0 needs no bank) or --image-size, run `mgce cache --clear`, "
            "or set MGCE_CACHE to a folder on a larger disk"
        )
    say(
        f"The bank takes {size_text(len(images) * n_views * row_bytes)} in {store.folder.parent}; "
        f"{size_text(total * row_bytes)} of it is still to compute.",
        config.verbose,
    )

    def read(key: bytes) -> list[tuple[tuple[bytes, int], np.ndarray]]:
        crops = try_views(images[key], key, missing[key], config.image_size, config.crop == "whole", config.mirror)
        return [((key, view), crop) for view, crop in zip(missing[key], crops, strict=False)]

    def compute(part: list[bytes]) -> None:
        left = _missing(store, part, n_views)
        progress.update(sum(len(missing[key]) for key in part if key in missing and key not in left))  # by other runs
        views = chain.from_iterable(prefetch(read, left, n_threads(config), ahead=size))
        while batch := dict(islice(views, size)):
            tokens, cls = encode(trunk, list(batch.values()), config)
            rows = tokens.view(torch.int16).cpu().numpy(), cls.cpu().numpy()
            with store_lock(store.folder.name):
                store.append(list(batch), *rows)
            progress.update(len(batch))

    size = 64 if config.device == "cpu" else 1024
    with bar("bank", total, config.verbose, unit="view") as progress:
        store.share(list(images), 4 * size, compute)
