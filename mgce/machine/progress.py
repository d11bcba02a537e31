"""Telling the user how far a run is, in a terminal or a notebook."""

import sys
from contextvars import ContextVar
from typing import Any, TextIO

from tqdm import std
from tqdm.auto import tqdm

WATCHER: ContextVar[TextIO | None] = ContextVar("watcher", default=None)  # takes the progress in place of the screen


def bar(description: str, total: int, verbose: bool, **options: Any) -> tqdm:
    """A progress bar with the time left. A log file gets an update every ten seconds."""
    if file := WATCHER.get():
        form = "{desc}: {percentage:.0f}%, {remaining} left"
        return std.tqdm(desc=description, total=total, file=file, mininterval=0.3, bar_format=form, **options)
    watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    return tqdm(desc=description, total=total, disable=not verbose, mininterval=0.2 if watched else 10, **options)


def say(message: str, verbose: bool) -> None:
    if file := WATCHER.get():
        file.write(message)
    elif verbose:
        tqdm.write(message)


def size_text(n_bytes: float) -> str:
    return tqdm.format_sizeof(n_bytes, "B")
