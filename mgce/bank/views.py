"""The trunk's tokens for a few views of each image: computed once, then read at every step.

`Bank` and `FreshCrops` answer the same question, "the tokens of these views of these images", so training
does not know which of them it has. Both leave out unreadable images, and number the others from 0.
"""

import mmap
import warnings
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from mgce.backbone.vit import Tokens, Trunk
from mgce.backbone.weights import fingerprint
from mgce.bank import card
from mgce.bank.encode import encode, n_threads, prefetch
from mgce.bank.keeper import borrow, has_keeper
from mgce.bank.store import Key, Store
from mgce.config import Config
from mgce.data.crops import read_views
from mgce.data.images import UNREADABLE, ImageLike, digest
from mgce.machine.memory import fits, in_background
from mgce.machine.progress import bar, say, size_text

Request = tuple[np.ndarray, np.ndarray]  # images [B] and their views [B]
LAYOUT = 1  # part of a store's name: raise it when crops or files change, and old stores are left unread


class Bank:
    """`config.views` views of each image, from the cache. What the cache lacks is computed and added.

    The tokens lie on the card if they fit there. Otherwise, and for a CPU, they stay on disk.
    """

    def __init__(self, images: Sequence[ImageLike], keys: list[bytes], trunk: Trunk, config: Config) -> None:
        self.n_views, self.device, self.store = _n_views(config), config.device, _store(trunk, config)
        distinct = dict(zip(keys, images, strict=True))
        size = self.store.nbytes(len(distinct) * self.n_views)
        self.on_card: tuple[Tensor, Tensor] | None = None  # tokens [rows, T, D] and CLS tokens [rows, D]

        if self.device != "cpu" and not has_keeper() and fits(size, self.device):
            index, self.on_card = _fill_card(self.store, distinct, trunk, config)
        else:
            index = _fill_store(self.store, distinct, trunk, config)
            if self.device != "cpu" and has_keeper():
                self.on_card = borrow(self.store, index, self.device)
                index = _numbered(index) if self.on_card else index

        rows = np.array([[index.get((key, view), -1) for view in range(self.n_views)] for key in keys])
        self.readable: np.ndarray = rows.min(1) >= 0
        self.rows = rows[self.readable]  # [N, V]
        if self.device == "cpu" and len(self):
            self.files = [self.store.map(name, self.rows.max() + 1) for name in ("tokens", "cls")]
        if self.device != "cpu" and not self.on_card:
            slow = "does not fit on the GPU, so it is read from disk: fewer --views are faster"
            say(f"The bank ({size_text(size)}) {slow}.", config.verbose)

    def __len__(self) -> int:
        return len(self.rows)

    def stream(self, requests: Iterable[Request]) -> Iterator[Tokens]:
        """The tokens of each request. From disk, the next ones are read while this one is used."""
        batches = (self.rows[images, views] for images, views in requests)
        if self.on_card:
            return self._from_card(batches, *self.on_card)
        return self._from_memory_map(batches) if self.device == "cpu" else self._from_disk_to_card(batches)

    def _from_card(self, batches: Iterable[np.ndarray], tokens: Tensor, cls: Tensor) -> Iterator[Tokens]:
        for batch in batches:
            rows = torch.from_numpy(batch).to(self.device, non_blocking=True)
            yield Tokens(tokens, rows, cls[rows])

    def _from_disk_to_card(self, batches: Iterable[np.ndarray]) -> Iterator[Tokens]:
        for pinned in prefetch(lambda rows: card.read_pinned(self.store, rows), batches, threads=4, ahead=4):
            tokens, cls = (part.to(self.device, non_blocking=True) for part in pinned)
            yield Tokens(tokens, torch.arange(len(cls), device=self.device), cls)

    def _from_memory_map(self, batches: Iterable[np.ndarray]) -> Iterator[Tokens]:
        if not len(self):
            return
        with warnings.catch_warnings(action="ignore"):  # torch warns of any read-only buffer
            tokens = torch.frombuffer(self.files[0], dtype=torch.bfloat16).view(-1, *self.store.shape)
        cls = np.frombuffer(self.files[1], np.float32).reshape(len(tokens), -1)
        size = self.store.row_bytes["tokens"]

        def read(rows: np.ndarray) -> Tokens:
            if hasattr(mmap, "MADV_WILLNEED"):  # start the disk on all rows at once, not page by page
                for start in (rows * size).tolist():
                    into_page = start % mmap.PAGESIZE
                    self.files[0].madvise(mmap.MADV_WILLNEED, start - into_page, size + into_page)
            return Tokens(tokens, torch.from_numpy(rows), torch.from_numpy(cls[rows]))

        yield from prefetch(read, batches, threads=2, ahead=2)


class FreshCrops:
    """No bank: every request runs the trunk, as in the paper. It is a bank with endless views."""

    n_views = 2**31

    def __init__(self, images: Sequence[ImageLike], keys: list[bytes], trunk: Trunk, config: Config) -> None:
        self.trunk, self.config = trunk, config
        pairs = list(zip(images, keys, strict=True))
        trials = prefetch(lambda pair: try_views(pair[0], pair[1], [0], config), pairs, n_threads(config), ahead=64)
        self.readable = np.array([bool(crops) for crops in trials])
        self.images = [pair for pair, readable in zip(pairs, self.readable, strict=True) if readable]

    def __len__(self) -> int:
        return len(self.images)

    def read(self, request: Request) -> list[np.ndarray]:
        return [_crops(*self.images[i], [view], self.config)[0] for i, view in zip(*request, strict=True)]

    def stream(self, requests: Iterable[Request]) -> Iterator[Tokens]:
        threads = n_threads(self.config)
        for crops in prefetch(self.read, requests, threads, ahead=threads):
            tokens, cls = encode(self.trunk, crops, self.config)
            yield Tokens(tokens, torch.arange(len(crops), device=tokens.device), cls)


Views = Bank | FreshCrops


def missing_views(keys: Iterable[bytes], trunk: Trunk, config: Config) -> dict[bytes, list[int]]:
    """What a bank of these images would have to compute."""
    return _lacking(_store(trunk, config).index(), keys, _n_views(config))


def try_views(image: ImageLike, key: bytes, views: list[int], config: Config) -> list[np.ndarray]:
    """No crops for an unreadable image."""
    try:
        crops = _crops(image, key, views, config)
    except UNREADABLE:
        return []
    if digest(image) != key:
        raise OSError(f"{image} changed while it was being read: run again")
    return crops


def _crops(image: ImageLike, key: bytes, views: list[int], config: Config) -> list[np.ndarray]:
    crops = read_views(image, key, views, config.image_size, config.crop == "whole", config.mirror)
    return [
        np.ascontiguousarray(crop) for crop in crops
    ]  # a mirrored one is slow to copy, so a decoding thread does it


def _n_views(config: Config) -> int:
    return config.views if config.epochs else 1


def _store(trunk: Trunk, config: Config) -> Store:
    name = f"v{LAYOUT}-{fingerprint(trunk)}-{trunk.heads}h-{config.image_size}px-{config.precision}"
    return Store(name + "-whole" * (config.crop == "whole") + "-unmirrored" * (not config.mirror), *trunk.shape)


def _fill_store(store: Store, images: dict[bytes, ImageLike], trunk: Trunk, config: Config) -> dict[Key, int]:
    """Adds to the store what it lacks, and returns the row of each of these images' views."""
    n_views = _n_views(config)
    missing = _lacking(store.index(), images, n_views)

    def compute(part: list[bytes]) -> None:
        left = _lacking(store.index(), part, n_views)
        progress.update(sum(len(missing[key]) for key in part if key in missing and key not in left))  # by other runs
        for keys, tokens, cls in _encoded(images, left, trunk, config):
            store.append(keys, tokens.view(torch.int16).cpu().numpy(), cls.cpu().numpy())
            progress.update(len(keys))

    if missing:
        store.check_room(_count(missing))
        with _announce(store, len(images) * n_views, _count(missing), config) as progress:
            store.share(list(images), 256 if config.device == "cpu" else 1024, compute)
    return _stored(store, images, n_views)


def _fill_card(
    store: Store, images: dict[bytes, ImageLike], trunk: Trunk, config: Config
) -> tuple[dict[Key, int], tuple[Tensor, Tensor]]:
    """The row of each view, and the bank on the card. New tokens go to the store while the run trains."""
    n_views = _n_views(config)
    stored = _stored(store, images, n_views)
    missing = _lacking(stored, images, n_views)
    tokens, cls = card.allocate(store, len(images) * n_views, config.device)
    card.load(store, stored, tokens, cls)

    new: list[Key] = []
    if missing:
        with _announce(store, len(cls), _count(missing), config) as progress:
            for keys, some_tokens, some_cls in _encoded(images, missing, trunk, config):
                start = len(stored) + len(new)
                tokens[start : start + len(keys)] = some_tokens
                cls[start : start + len(keys)] = some_cls
                new += keys
                progress.update(len(keys))
            torch.cuda.synchronize(config.device)  # they are saved on another stream, which would not wait for them
        in_background(card.save, store, new, tokens[len(stored) :], cls[len(stored) :])
    return _numbered([*stored, *new]), (tokens, cls)


def _encoded(
    images: dict[bytes, ImageLike], missing: dict[bytes, list[int]], trunk: Trunk, config: Config
) -> Iterator[tuple[list[Key], Tensor, Tensor]]:
    """The missing views in batches: their keys, tokens and CLS tokens. Unreadable images are left out."""

    def read(key: bytes) -> list[tuple[Key, np.ndarray]]:
        crops = try_views(images[key], key, missing[key], config)
        return [((key, view), crop) for view, crop in zip(missing[key], crops, strict=False)]

    size = 64 if config.device == "cpu" else 256
    views = chain.from_iterable(prefetch(read, missing, n_threads(config), ahead=size))
    while batch := dict(islice(views, size)):
        yield list(batch), *encode(trunk, list(batch.values()), config)


def _stored(store: Store, keys: Iterable[bytes], n_views: int) -> dict[Key, int]:
    """The store's rows that hold these images' views, in the order in which they lie on disk."""
    wanted = set(keys)
    return {(key, view): row for (key, view), row in store.index().items() if key in wanted and view < n_views}


def _lacking(index: dict[Key, int], keys: Iterable[bytes], n_views: int) -> dict[bytes, list[int]]:
    """The views that `index` lacks, of each image that has some missing."""
    absent = {key: [view for view in range(n_views) if (key, view) not in index] for key in keys}
    return {key: views for key, views in absent.items() if views}


def _numbered(keys: Iterable[Key]) -> dict[Key, int]:
    return {key: row for row, key in enumerate(keys)}


def _count(missing: dict[bytes, list[int]]) -> int:
    return sum(len(views) for views in missing.values())


def _announce(store: Store, n_rows: int, n_missing: int, config: Config) -> tqdm:
    whole, left = size_text(store.nbytes(n_rows)), size_text(store.nbytes(n_missing))
    say(f"The bank takes {whole} in {store.folder.parent}; {left} of it is still to compute.", config.verbose)
    return bar("bank", n_missing, config.verbose, unit="view")
