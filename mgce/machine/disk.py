"""The cache, and other folders that several runs may write to, perhaps from several machines."""

import os
from pathlib import Path

from filelock import AcquireReturnProxy, FileLock, Timeout
from platformdirs import user_cache_path


def lock(file: Path, advice: str, timeout: float = -1) -> AcquireReturnProxy:
    """Take the lock, to be held in a `with`. It raises Timeout if another process keeps it for `timeout` seconds.

    Some network folders have no locks. Then the error names the folder, and `advice` says what to do.
    """
    try:
        return FileLock(file).acquire(timeout=timeout)
    except Timeout:
        raise
    except (OSError, NotImplementedError) as error:
        raise OSError(f"cannot lock the folder {file.parent} ({error}): {advice}") from error


def file_size(file: Path) -> int:
    """Of the opened file, or 0. On NFS, what stat() says of another node's writes may be a minute old."""
    try:
        with file.open("rb") as opened:
            return opened.seek(0, os.SEEK_END)
    except FileNotFoundError:
        return 0


def cache_dir() -> Path:
    return Path(os.environ.get("MGCE_CACHE") or user_cache_path("mgce")).expanduser()
