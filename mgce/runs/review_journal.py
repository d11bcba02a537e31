"""review.jsonl: a line for each action, on the disk before the action counts. Lines are only ever added."""

import json
import os
from pathlib import Path
from typing import Any

from mgce.machine.disk import file_size

JOURNAL = "review.jsonl"
Entry = dict[str, Any]


class Journal:
    """Without a folder it lives in memory. Several may share a file, if each takes the lock and refreshes to write."""

    def __init__(self, folder: Path | None) -> None:
        self.file = folder / JOURNAL if folder else None
        self.entries: list[Entry] = []
        self._size = 0  # the bytes that hold `entries`
        self.refresh()

    def refresh(self) -> bool:
        """Read the file again if someone else has changed it, and say whether they had."""
        if self.file is None or not self.file.parent.is_dir():  # a loaded model outlives its folder
            return False
        if file_size(self.file) == self._size:
            return False
        entries, size = [], 0
        for number, line in enumerate(lines_of(self.file), 1):
            try:
                entries += [json.loads(line)] if line.strip() else []
            except ValueError:
                if not line.endswith(b"\n"):  # the machine stopped halfway, so that action never counted
                    break
                raise ValueError(f"{self.file}, line {number} is damaged: mend or delete it") from None
            size += len(line)
        changed = entries != self.entries
        self.entries, self._size = entries, size
        return changed

    def append(self, *entries: Entry) -> None:
        if self.file:
            self._write(self.file, "".join(json.dumps(entry) + "\n" for entry in entries).encode())
        self.entries += entries

    def _write(self, path: Path, lines: bytes) -> None:
        with path.open("a+b", buffering=0) as file:
            file.truncate(self._size)  # drops half a line, if there is one
            file.seek(max(self._size - 1, 0))
            if file.read(1) not in (b"", b"\n"):  # as an editor may leave it
                lines = b"\n" + lines
            try:
                if file.write(lines) < len(lines):
                    raise OSError(f"cannot write to {path}: is the disk full?")
                os.fsync(file.fileno())
            except BaseException:
                file.truncate(self._size)
                raise
        self._size += len(lines)


def lines_of(file: Path) -> list[bytes]:
    return file.read_bytes().splitlines(keepends=True) if file.exists() else []
