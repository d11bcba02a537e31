"""The cache of tokens on disk, which all runs share.

A store is one folder per backbone, image size and crop. It has three files that only grow, with a row per view
of an image: `tokens`, `cls` and `keys`. A row exists once its key is written, and keys are written last, so
a kill or a full disk leaves nothing half-written to read.
"""

import hashlib
import mmap
import os
import shutil
from collections.abc import Callable
from contextlib import ExitStack, suppress

import numpy as np
from filelock import AcquireReturnProxy, Timeout

from mgce.machine.disk import cache_dir, file_size, lock
from mgce.machine.progress import size_text

Key = tuple[bytes, int]  # an image's digest and a view
KEY = np.dtype([("digest", "V16"), ("view", "<u4")])
ELSEWHERE = "set MGCE_CACHE to a folder on a local disk that you may write to"


def row_bytes(n_tokens: int, width: int) -> dict[str, int]:
    return {"tokens": 2 * n_tokens * width, "cls": 4 * width, "keys": KEY.itemsize}


def store_sizes() -> dict[str, int]:
    """The bytes that each store takes."""
    folders = sorted(folder for folder in cache_dir().glob("banks/*") if folder.is_dir())
    return {folder.name: sum(file.stat().st_size for file in folder.iterdir()) for folder in folders}


def clear_cache() -> None:
    for name in store_sizes():
        with store_lock(name):
            shutil.rmtree(cache_dir() / "banks" / name)


def store_lock(name: str) -> AcquireReturnProxy:
    """Held by whoever changes a store, for one batch at a time. Readers need none."""
    return lock(cache_dir() / "banks" / f"{name}.lock", ELSEWHERE)


class Store:
    def __init__(self, name: str, n_tokens: int, width: int) -> None:
        self.folder = cache_dir() / "banks" / name
        self.folder.mkdir(parents=True, exist_ok=True)
        self.shape = (n_tokens, width)
        self.row_bytes = row_bytes(n_tokens, width)
        self._index: dict[Key, int] = {}

    def __len__(self) -> int:
        return min(file_size(self.folder / name) // size for name, size in self.row_bytes.items())

    def nbytes(self, n_rows: int) -> int:
        return n_rows * sum(self.row_bytes.values())

    def index(self) -> dict[Key, int]:
        """The row of every key. Only the rows that were added since the last call are read."""
        seen, count = len(self._index), len(self)
        if count < seen:
            raise OSError(f"{self.folder} was cleared while this run was adding to it: run again")
        if count > seen:
            keys = np.fromfile(self.folder / "keys", KEY, count - seen, offset=seen * KEY.itemsize).tolist()
            self._index.update((key, row) for row, key in enumerate(keys, seen))
        return self._index

    def check_room(self, n_rows: int) -> None:
        needed = self.nbytes(n_rows)
        free = shutil.disk_usage(self.folder).free
        if needed > free:
            raise OSError(
                f"the bank needs {size_text(needed)} more in {self.folder.parent}, where {size_text(free)} "
                "is free: lower --views (0 needs no bank) or --image-size, run `mgce cache --clear`, "
                "or set MGCE_CACHE to a folder on a larger disk"
            )

    def share(self, digests: list[bytes], size: int, work: Callable[[list[bytes]], None]) -> None:
        """Call `work` on each `size` images under a lock of their own, first on those that no other run holds.

        So runs on the same images divide the work between them, and runs on other images never wait.
        """
        for patience in (0, -1):  # seconds; the second pass waits, and finds most parts done
            for start in range(0, len(digests), size):
                part = digests[start : start + size]
                name = hashlib.sha256(b"".join(part)).hexdigest()[:16]
                with suppress(Timeout), lock(self.folder / f"{name}.lock", ELSEWHERE, timeout=patience):
                    work(part)

    def append(self, keys: list[Key], tokens: np.ndarray, cls: np.ndarray) -> None:
        """Add the rows that are not there yet, over whatever an interrupted writer left."""
        with store_lock(self.folder.name), ExitStack() as stack:
            # Opened before they are measured: NFS also remembers that a file was absent, until it is opened to write.
            self.folder.mkdir(exist_ok=True)
            files = {name: stack.enter_context((self.folder / name).open("ab")) for name in self.row_bytes}
            index = self.index()
            new = [row for row, key in enumerate(keys) if key not in index]
            if len(new) < len(keys):  # another run came first
                keys, tokens, cls = [keys[row] for row in new], tokens[new], cls[new]
            for name, file in reversed(files.items()):
                if file.tell() > len(index) * self.row_bytes[name]:
                    file.truncate(len(index) * self.row_bytes[name])
            for file, rows in zip(files.values(), (tokens, cls, np.array(keys, KEY)), strict=True):
                file.write(rows.data)
                file.flush()
                os.fsync(file.fileno())
            self.index()

    def read(self, name: str, rows: np.ndarray, out: np.ndarray) -> None:
        """Fill `out` with these rows of a file. Consecutive rows take one read."""
        starts = np.flatnonzero(np.diff(rows) != 1) + 1
        with (self.folder / name).open("rb") as file:
            for some, target in zip(np.split(rows, starts), np.split(out, starts), strict=True):
                file.seek(int(some[0]) * self.row_bytes[name])
                if file.readinto(target.data) != target.nbytes:
                    raise OSError(f"{self.folder} was cleared while this run was reading it: run again")

    def map(self, name: str, n_rows: int) -> mmap.mmap:
        with (self.folder / name).open("rb") as file:
            return mmap.mmap(file.fileno(), n_rows * self.row_bytes[name], access=mmap.ACCESS_READ)
