"""A collection's rounds are one line of history. Each is a run folder with its review.

A round names the one before it in round.json, and the one after it in next.json. Both give a path from the folder that
holds the round, so the rounds may be moved together.
"""

import hashlib
import json
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import Timeout

from mgce.cluster.communities import by_size
from mgce.config import Config
from mgce.inference import Partition, count_categories
from mgce.machine.disk import file_size, lock
from mgce.machine.progress import say
from mgce.runs.folder import Run, is_finished, read_manifest, write_json, write_whole
from mgce.runs.key import key_of
from mgce.runs.migrate import migrated
from mgce.runs.places import Place, path_from, shown
from mgce.runs.review_decisions import JOURNAL, Decisions, JournalEntry, before_any_review, lines_of, read_journal

ROUND, NEXT, ROUND_FORMAT = "round.json", "next.json", 1
LOCK_SECONDS = 5  # an action holds the lock for an instant, and `update` until the next round is written
GROWTH = 1.5  # of the number of images, from which k is chosen again
ADDED = 1 / 3  # the share of a category that added images must make up, to be a reason


class Round:
    """A finished run, and what people have decided of it. A `trial` ignores the journal, and writes nothing."""

    def __init__(self, folder: Path, run: Run | None = None, trial: bool = False) -> None:
        self.folder, self.run = folder, run or Run.read(folder)
        self.readable = self.run.readable
        self.carried = read_round(folder)
        self.number: int = self.carried["round"]
        self.journal = None if trial else folder / JOURNAL
        self.entries: list[JournalEntry] = []
        self._size = 0  # of the journal, when it held those entries
        self._decisions: Decisions | None = None
        self.refresh()

    def refresh(self) -> None:
        """Read the journal again if someone else has changed it. A loaded model may outlive its folder."""
        if self.journal and self.folder.is_dir() and (size := file_size(self.journal)) != self._size:
            self.entries = read_journal(self.journal)
            self._size, self._decisions = size, None

    @property
    def decisions(self) -> Decisions:
        """With all that the journal holds, whichever review or kernel wrote it."""
        self.refresh()
        if self._decisions is None:
            carried = self.carried if self.number > 1 else before_any_review(self.run)
            decisions = Decisions(self.run.assignments.path.tolist(), self.run.assignments.category, carried)
            try:
                decisions.apply(self.entries)
            except (KeyError, TypeError) as error:
                raise ValueError(f"{self.journal} does not fit this run, which has no {error}") from error
            self._decisions = decisions
        return self._decisions

    def record(self, entries: list[JournalEntry]) -> None:
        """Add them to the journal, and only then let them take effect. Call it within `alone`."""
        decisions = self.decisions
        if self.journal:
            lines = "".join(json.dumps(entry) + "\n" for entry in self.entries + entries).encode()
            write_whole(self.journal, lambda path: path.write_bytes(lines))
            self._size = len(lines)
        self.entries += entries
        decisions.apply(entries)

    def reviewed(self) -> Run:
        """The run as the review has left it."""
        decisions = self.decisions
        return decisions.applied_to(self.run) if decisions.actions else self.run

    def say_if_outdated(self, verbose: bool = True) -> None:
        """A model or a review in memory stays on its round, while the collection may go on elsewhere."""
        if next_round(self.folder):
            number, latest = max(history(self.folder).items())
            say(f"This is round {self.number}. The latest is round {number}, in {shown(latest)}.", verbose)

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Sole use of the latest round, to act on it or to make the next."""
        if self.journal is None:
            yield
            return
        advice = "copy the run to a local disk that you may write to"
        try:
            is_writable = os.access(self.folder, os.W_OK)
            held = lock(self.folder / ".review.lock", advice, LOCK_SECONDS) if is_writable else nullcontext()
        except Timeout:
            raise ValueError(f"the round after {self.folder} is being made: wait for it, and go on there") from None
        with held:
            if later := next_round(self.folder):
                raise ValueError(f"round {self.number} takes no action, since {later} follows it: open that")
            yield

    def lead_to(self, folder: Path, carried: dict[str, Any]) -> None:
        """Make `folder` the next round, from the moment that it is finished."""
        previous = {
            "folder": path_from(folder, self.folder),
            "run": self.run.manifest["fingerprints"],
            "config": self.run.manifest,  # and not its key, which may change as releases add or remove settings
            "journal": _journal_digests(self.folder)[-1],
        }
        head = {"format_version": ROUND_FORMAT, "round": self.number + 1, "previous": previous}
        write_json(folder / ROUND, head | carried)
        if os.access(self.folder, os.W_OK):
            write_json(self.folder / NEXT, {"folder": path_from(self.folder, folder)})
        else:
            warnings.warn(f"{self.folder} is read-only, so it cannot point to {folder}: go on from there", stacklevel=1)

    def copy_review(self, folder: Path) -> None:
        """Into a copy of the run, which then is a collection of its own."""
        if self.number > 1 and not (folder / ROUND).exists():
            write_json(folder / ROUND, self.carried | {"previous": None})
        self.refresh()
        copy = Round(folder, self.run)
        if copy.entries[: len(self.entries)] != self.entries:
            with copy.alone():
                copy.refresh()
                if copy.entries != self.entries[: len(copy.entries)]:
                    raise FileExistsError(f"{folder} holds another review of this run: choose another folder")
                copy.record(self.entries[len(copy.entries) :])


def find_round(path: Place, number: int | None = None, verbose: bool = True) -> Path:
    """The latest round of the collection that `path` belongs to, or the one of that number."""
    given = Path(path).expanduser().resolve()
    rounds = history(given)
    if number is None:
        number = max(rounds)
        if rounds[number] != given:
            say(f"{shown(given)} leads to its latest round: round {number}, in {shown(rounds[number])}.", verbose)
    elif number not in rounds:
        raise ValueError(f"{path} has no round {number}: its rounds are {', '.join(map(str, rounds))}")
    return rounds[number]


def history(folder: Path) -> dict[int, Path]:
    """The folder of each round that is in reach, by its number."""
    first = last = read_round(folder)["round"]
    rounds = {first: folder}
    while earlier := _previous_round(rounds[first]):
        first -= 1
        rounds[first] = earlier
    while later := next_round(rounds[last]):
        if read_round(later)["previous"]["journal"] != _journal_digests(rounds[last])[-1]:
            warnings.warn(f"the review of {rounds[last]} went on after {later} was made from it", stacklevel=1)
        last += 1
        rounds[last] = later
    if (named := _named_as_next(rounds[last])) and not named.exists():
        warnings.warn(
            f"{named} followed {rounds[last]}, and has gone. If you moved it, give its new path. "
            f"If you deleted it, delete {rounds[last] / NEXT} too",
            stacklevel=1,
        )
    return dict(sorted(rounds.items()))


def next_round(folder: Path) -> Path | None:
    """The one that next.json names or, if it was renamed, one beside `folder` that was made from this round.

    Without next.json none follows, or a backup of a round that was taken back would. But a read-only folder cannot
    have that file, and 0.1.0 wrote none. Of several, the one that holds the most of the review wins, then the newest.
    """
    if (named := _named_as_next(folder)) and _follows(named, folder):
        return named
    may_be_any = named or not os.access(folder, os.W_OK)
    rank = {}
    for file in folder.parent.glob(f"*/{ROUND}"):
        other = file.parent
        with suppress(ValueError, OSError):  # it may be damaged, and another collection's
            if (may_be_any or _is_of_0_1(folder, other)) and _previous_round(other) == folder:
                actions_held = _journal_digests(folder).index(read_round(other)["previous"]["journal"])
                last_written = other / JOURNAL if (other / JOURNAL).exists() else file
                rank[other] = actions_held, last_written.stat().st_mtime
    return max(rank, key=lambda other: rank[other], default=None)


def number_of(run: Run) -> int:
    return read_round(run.folder)["round"] if run.folder else 1


def read_round(folder: Path) -> dict[str, Any]:
    """A first round has no such file, and carries no decisions."""
    carried: dict[str, Any] = {"round": 1, "previous": None} | _read_json(folder / ROUND)
    if carried.get("format_version", 0) > ROUND_FORMAT:
        raise ValueError(f"{folder} was written by a newer mgce: upgrade to open it")
    return carried


def _previous_round(folder: Path) -> Path | None:
    previous = read_round(folder)["previous"]
    earlier = (folder.parent / previous["folder"]).resolve() if previous else None
    return earlier if earlier and _follows(folder, earlier) else None


def _is_of_0_1(*folders: Path) -> bool:
    return all((read_manifest(folder) or {}).get("versions", {}).get("mgce") == "0.1.0" for folder in folders)


def _named_as_next(folder: Path) -> Path | None:
    pointer = _read_json(folder / NEXT)
    return (folder.parent / pointer["folder"]).resolve() if pointer else None


def _follows(later: Path, earlier: Path) -> bool:
    """Whether `later` is finished, and was made from the run that is in `earlier` now."""
    carried, manifest = read_round(later), read_manifest(earlier)
    if not ((previous := carried["previous"]) and manifest and is_finished(later)):
        return False
    if "config" in previous:
        is_its_run = key_of(migrated(previous["config"])) == key_of(manifest)
    else:  # up to 0.2.0, a link held no settings
        is_its_run = previous["run"] == manifest["fingerprints"]
    return is_its_run and carried["round"] == read_round(earlier)["round"] + 1


def _journal_digests(folder: Path) -> list[str]:
    """Of the journal when it was empty, and after each line."""
    digest = hashlib.sha256()
    digests = [digest.hexdigest()[:16]]
    for line in lines_of(folder / JOURNAL):
        digest.update(line)
        digests.append(digest.hexdigest()[:16])
    return digests


def _read_json(file: Path) -> dict[str, Any]:
    try:
        return json.loads(file.read_bytes()) if file.is_file() else {}
    except ValueError as error:
        raise ValueError(f"{file} is damaged: {error}") from error


class Previous:
    """What the round before says of today's readable images, joined by path. Without a `run` it says nothing."""

    def __init__(self, run: Run | None, paths: np.ndarray, y: np.ndarray, known: list[str], config: Config) -> None:
        self.y = y
        self.n_known = len(known)
        self.limit = config.n_categories or len(y)
        table = run.assignments if run else pd.DataFrame(columns=["path", "category", "status"])
        table = table.drop_duplicates("path").set_index("path").reindex(paths)
        names = pd.unique(pd.Series([*known, *table.category.dropna()], dtype=object))  # today's known classes first
        self.categories = pd.Index(names[names != ""]).get_indexer(table.category)  # -1 had none
        self.added = table.category.isna().to_numpy()
        self.newly_labelled = (y >= 0) & (table.status != "labelled").to_numpy()

        # Its k and the candidates' scores hold, if they were chosen with labels, and on about as many images.
        # Where pieces join, k is not chosen at all.
        self.k: tuple[int, list[list[float]]] | None = None
        self.n_images_for_k = len(y)
        if run and config.k == "auto" and not config.join and run.metrics["n_labelled"]:
            n_then = run.metrics.get("n_images_for_k", len(run.embeddings))
            if 1 / GROWTH < len(y) / n_then < GROWTH:
                self.k = run.metrics["k"], run.trace["k_scores"].tolist()
                self.n_images_for_k = n_then

    def keep(self, fresh: Partition) -> Partition:
        """An image keeps its old category, unless that or its fresh one has a reason to change.

        The reasons are a new label among its images, and many added images.
        """
        old, found = self.categories, fresh.categories
        has_new_label = np.isin(old, old[self.newly_labelled]) | np.isin(found, found[self.newly_labelled])
        share_added = pd.Series(self.added).groupby(found).transform("mean").to_numpy()
        has_grown = (share_added >= ADDED) & (found >= 0)
        stays = (old >= 0) & (self.y < 0) & ~has_new_label & ~has_grown
        if not stays.any():  # as when no round came before
            return fresh

        kept = np.where(stays, old, self._in_old_numbers(found, stays))
        is_new = kept >= self.n_known
        kept[is_new] = self.n_known + by_size(kept[is_new])
        count = count_categories(kept)
        return Partition(fresh.clusters, kept, count) if count <= self.limit else fresh

    def _in_old_numbers(self, found: np.ndarray, stays: np.ndarray) -> np.ndarray:
        """A fresh new category gets the old number that most of its staying images have, or else an unused one."""
        old = self.categories
        numbers = np.where(found < self.n_known, found, max(old.max() + 1, self.n_known) + found)
        for category in np.unique(found[stays & (found >= self.n_known)]):
            rows = found == category
            numbers[rows] = np.bincount(old[rows & stays]).argmax()
        return numbers
