"""Where a run's photographs, vectors and label table are today. A project may have been copied, moved or renamed."""

import os
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from mgce.data.folder import list_images
from mgce.data.images import digest
from mgce.machine.progress import say
from mgce.runs.folder import Run

Place = str | os.PathLike
NO_DIGEST = bytes(16)  # of a file that is missing or cannot be opened
SAMPLE = 32  # the photographs by which a folder is known


class Photographs:
    """A run's `folder`, and its `paths` from there. If they were not `found`, it is where they should be.

    Unless a folder is `given`, they are sought relative to the run, and then at the stored place. A place that the run
    recorded must hold some of them, under any name. A guessed one must hold most, under their own names.
    """

    def __init__(self, run: Run, given: Place | None = None) -> None:
        self.run, self.paths = run, run.assignments.path.tolist()
        self.stored = Path(run.manifest.get("source", "."))
        if all(Path(path).is_absolute() for path in self.paths):  # `fit` was given a list of files
            with suppress(ValueError):  # they lie on several drives
                self.stored = Path(os.path.commonpath([Path(path).parent for path in self.paths]))
                self.paths = [Path(path).relative_to(self.stored).as_posix() for path in self.paths]
        if given is not None:
            self.folder = Path(given).expanduser().absolute()
            self.found = self.folder.is_dir()
            return
        places = places_of(run, "source", self.stored) if run.manifest["input"] == "images" else {}
        recorded = [place for place in places if places[place] and os.path.isdir(place)]  # noqa: PTH112 (never raises)
        holding = (place for place in places if self.mostly_in(place) or (place in recorded and self.partly_in(place)))
        folder = next(holding, None)
        self.folder, self.found = folder or next(iter(recorded), self.stored.absolute()), folder is not None

    @property
    def files(self) -> list[Path]:
        return [self.folder / path for path in self.paths]

    def mostly_in(self, folder: Path) -> bool:
        readable = np.flatnonzero(self.run.readable)
        rows = readable[:: len(readable) // SAMPLE + 1]
        return 2 * np.sum(self.changes(folder, rows) == "") > len(rows)

    def partly_in(self, folder: Path) -> bool:
        if "digests" not in self.run.trace:
            return any((folder / path).is_file() for path in self.paths)
        known = {row.tobytes() for row in self.run.trace["digests"][self.run.readable]}
        with suppress(ValueError, OSError):  # it holds no image at all
            paths = list_images(folder) if "source" in self.run.manifest else self.paths
            return any(digest_of(folder / path) in known for path in paths)
        return False

    def changes(self, folder: Path, rows: np.ndarray) -> np.ndarray:
        """For each row, "missing" or "replaced" if its file is not the one that the run saw, and otherwise ""."""
        now = [digest_of(folder / self.paths[row]) for row in rows]
        stored = self.run.trace.get("digests")  # the first release has none, so there the names must do
        then = now if stored is None else [row.tobytes() for row in stored[rows]]
        missing = [one == NO_DIGEST for one in now]
        replaced = [one != other for one, other in zip(now, then, strict=True)]
        return np.select([missing, replaced], ["missing", "replaced"], "")

    def say_if_moved(self, verbose: bool = True) -> None:
        say(str(self), verbose and not (self.found and self.folder == self.stored.absolute()))

    def __str__(self) -> str:
        if self.found:
            return f"The photographs are read from {shown(self.folder)}."
        if self.run.manifest["input"] == "vectors":
            return "This run was made from vectors: if its paths name images, give their folder as the source."
        return f"The run's photographs are not in {shown(self.folder)}: give their folder as --source, or source=."


def places_of(run: Run, name: str, stored: Path) -> dict[Path, bool]:
    """Where what config.json calls `name` may be, in the order to try, and whether the run recorded that place.

    Earlier releases recorded no path from the run. So each end of the stored path is also tried in each folder above
    the run: /old/project/photos may now be ../photos or ../../project/photos.
    """
    relative = run.manifest.get("relative", {}).get(name)
    recorded = [Path(os.path.normpath(run.folder.parent / relative))] if run.folder and relative else []
    parts = PureWindowsPath(stored).parts  # which splits at either kind of slash
    ends = [*(parts[start:] for start in range(1, len(parts))), ()]  # the last is for a run inside that folder
    guessed = [above.joinpath(*end) for above in (run.folder.parents if run.folder else ()) for end in ends]
    stored = stored.absolute()
    return {place: place in (*recorded, stored) for place in (*recorded, *guessed, stored)}


def to_record(folder: Path, **places: Path | None) -> dict[str, Any]:
    """For the config.json in `folder`: each place as it is, and as a path from the run."""
    given = {name: place for name, place in places.items() if place}
    relative = {name: path_from(folder.resolve(), place.parent.resolve() / place.name) for name, place in given.items()}
    return {name: str(place) for name, place in given.items()} | {"relative": relative}


def digest_of(file: Path) -> bytes:
    try:
        return digest(file)
    except (OSError, ValueError):
        return NO_DIGEST


def path_from(run: Path, place: Path) -> str:
    """From the folder that holds `run`."""
    return Path(os.path.relpath(place, run.parent) if run.drive == place.drive else place).as_posix()


def shown(place: Path) -> Path:
    return place.relative_to(Path.cwd()) if place.is_relative_to(Path.cwd()) else place
