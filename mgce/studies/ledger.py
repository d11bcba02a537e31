"""A batch's record of finished runs: figures/DATASET/runs.jsonl, a line per run.

Every table and figure is drawn from these lines. A line holds all that makes the run's key. So a batch can skip the
run although its folder is gone, and cannot skip it after a change.
"""

import json
from pathlib import Path
from typing import Any

from mgce.config import Config
from mgce.machine.disk import file_size, lock
from mgce.runs.folder import write_whole
from mgce.runs.key import IMAGES, WEIGHTS, Fingerprints, key_of, run_key
from mgce.runs.migrate import migrated

Entry = dict[str, Any]
ELSEWHERE = "choose an --out on a disk that has locks, and that you may write to"


class Ledger:
    def __init__(self, file: Path) -> None:
        self.file = file
        self.read()

    def read(self) -> None:
        try:
            lines = self.file.read_text("utf-8").splitlines() if file_size(self.file) else []
            self.entries = {_key(entry): entry for entry in map(json.loads, filter(str.strip, lines))}
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{self.file} is damaged ({error}): mend that line, or move the file away") from None

    def find(self, config: Config, fingerprints: Fingerprints) -> Entry:
        """The run's line, or an empty one.

        A line of 0.2.0 has the training images' fingerprint alone. That is enough where a name on the hub stands for
        the weights, and no image is held out.
        """
        entry = self.entries.get(run_key(config, fingerprints), {})
        if fingerprints.keys() != {IMAGES, WEIGHTS}:
            return entry
        return _merged(self.entries.get(run_key(config, {IMAGES: fingerprints[IMAGES]}), {}), entry)

    def add(self, entry: Entry) -> None:
        """Any number of runs may add their lines at once."""
        self.file.parent.mkdir(parents=True, exist_ok=True)
        with lock(self.file.with_name(".ledger.lock"), ELSEWHERE):
            self.file.touch()  # NFS may remember that it was absent
            self.read()
            self.entries[_key(entry)] = _merged(self.entries.get(_key(entry), {}), entry)
            text = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in self.entries.values())
            write_whole(self.file, lambda path: path.write_text(text, "utf-8"))


def _merged(old: Entry, new: Entry) -> Entry:
    """What an earlier line knows of the same run is kept: another study may have asked for other scores."""
    return old | new | {"scores": old["scores"] | new["scores"]} if old and new else old or new


def _key(entry: Entry) -> str:
    fingerprints = entry.get("fingerprints") or {IMAGES: entry["images"]}
    return key_of(migrated(entry["config"]) | {"method": entry["method"], "fingerprints": fingerprints})
