"""Filling a bank: which views the cache lacks, and computing them."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from mgce.backbone.vit import Trunk
from mgce.backbone.weights import fingerprint
from mgce.bank import card
from mgce.bank.encode import encode, n_threads, prefetch
from mgce.bank.store import Key, Store, row_bytes
from mgce.config import Config
from mgce.data.crops import read_views
from mgce.data.images import UNREADABLE, ImageLike, digest
from mgce.machine.memory import in_background
from mgce.machine.progress import bar, say, size_text

LAYOUT = 1  # part of a store's name: raise it when crops or files change, and old stores are left unread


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


def fill_store(store: Store, images: dict[bytes, ImageLike], trunk: Trunk, config: Config) -> dict[Key, int]:
    """Adds to the store what it lacks, and returns the row of each of these images' views."""
    n_views = n_views_of(config)
    missing = _lacking(store.index(), images, n_views)

    def compute(part: list[bytes]) -> None:
        left_in_all = _count(_lacking(store.index(), missing, n_views))
        progress.update(progress.total - left_in_all - progress.n)  # what other runs have done meanwhile
        for keys, tokens, cls in _encoded(images, _lacking(store.index(), part, n_views), trunk, config):
            store.append(keys, tokens.view(torch.int16).cpu().numpy(), cls.cpu().numpy())
            progress.update(len(keys))

    if missing:
        store.check_room(_count(missing))
        with _announce(store, len(images) * n_views, _count(missing), config) as progress:
            store.share(list(images), 256 if config.device == "cpu" else 1024, compute)
    return _stored(store, images, n_views)


def fill_card(
    store: Store, images: dict[bytes, ImageLike], trunk: Trunk, config: Config
) -> tuple[dict[Key, int], tuple[Tensor, Tensor]]:
    """The row of each view, and the bank on the card. New tokens go to the store while the run trains."""
    n_views = n_views_of(config)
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
    return {key: row for row, key in enumerate([*stored, *new])}, (tokens, cls)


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


def _count(missing: dict[bytes, list[int]]) -> int:
    return sum(len(views) for views in missing.values())


def _announce(store: Store, n_rows: int, n_missing: int, config: Config) -> tqdm:
    whole, left = size_text(store.nbytes(n_rows)), size_text(store.nbytes(n_missing))
    say(f"The bank takes {whole} in {store.folder.parent}; {left} of it is still to compute.", config.verbose)
    return bar("bank", n_missing, config.verbose, unit="view")
