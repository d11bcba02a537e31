"""The trunk's tokens for a few views of each image: computed once, then read at every step.

`Bank` and `FreshCrops` answer the same question, "the tokens of these views of these images", so training
does not know which of them it has. Both leave out unreadable images, and number the others from 0.
"""

import mmap
import warnings
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from mgce.backbone.vit import Tokens, Trunk
from mgce.bank.fill import encode, fill_store, n_threads, n_views_of, prefetch, read_crops, store_of, try_views
from mgce.bank.store import Store
from mgce.config import Config
from mgce.data.images import ImageLike
from mgce.machine.memory import fits
from mgce.machine.progress import say, size_text
from mgce.sampling import Request

PIECE = 160  # rows. A ViT-B's are then just under 64 MiB, and pinned memory comes in powers of two
READERS = 8  # threads, since one cannot keep a fast disk busy


class Bank:
    """`config.views` views of each image, from the cache. What the cache lacks is computed and added.

    The tokens lie on the card if they fit there. Otherwise, and for a CPU, they stay on disk.
    """

    def __init__(self, images: Sequence[ImageLike], keys: list[bytes], trunk: Trunk, config: Config) -> None:
        self.n_views = n_views_of(config)
        self.device = config.device
        self.store = store_of(trunk, config)
        fill_store(self.store, dict(zip(keys, images, strict=True)), trunk, config)
        index = self.store.index()
        rows = np.array([[index.get((key, view), -1) for view in range(self.n_views)] for key in keys])
        self.readable: np.ndarray = rows.min(1) >= 0
        self.rows = rows[self.readable]  # [N, V]

        self.on_card: tuple[Tensor, Tensor] | None = None  # tokens [rows, T, D] and CLS tokens [rows, D]
        if self.device != "cpu":
            on_disk = np.unique(self.rows)
            if fits(size := self.store.nbytes(len(on_disk)), self.device):
                self.on_card = load_to_card(self.store, on_disk, self.device)
                self.rows = np.searchsorted(on_disk, self.rows)  # their places on the card
            else:
                slow = "does not fit on the GPU, so it is read from disk: fewer --views are faster"
                say(f"The bank ({size_text(size)}) {slow}.", config.verbose)
        elif len(self):
            self.files = [self.store.map(name, self.rows.max() + 1) for name in ("tokens", "cls")]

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
        for pinned in prefetch(lambda rows: read_pinned(self.store, rows), batches, threads=4, ahead=4):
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
        wanted = ((*self.images[i], view) for i, view in zip(*request, strict=True))
        return [read_crops(image, key, [view], self.config)[0] for image, key, view in wanted]

    def stream(self, requests: Iterable[Request]) -> Iterator[Tokens]:
        threads = n_threads(self.config)
        for crops in prefetch(self.read, requests, threads, ahead=threads):
            tokens, cls = encode(self.trunk, crops, self.config)
            yield Tokens(tokens, torch.arange(len(crops), device=tokens.device), cls)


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


def load_to_card(store: Store, rows: np.ndarray, device: str) -> tuple[Tensor, Tensor]:
    """These rows of the store, in this order, on the card."""
    tokens, cls = allocate(store, len(rows), device)
    places = [slice(start, start + PIECE) for start in range(0, len(rows), PIECE)]
    pieces = prefetch(lambda place: read_pinned(store, rows[place]), places, READERS, ahead=READERS)
    for place, (some_tokens, some_cls) in zip(places, pieces, strict=True):
        tokens[place].copy_(some_tokens, non_blocking=True)
        cls[place].copy_(some_cls, non_blocking=True)
    return tokens, cls
