"""A reviewed run's folder as it is today: which image is which, its label, and what was decided of it."""

import hashlib
import os
import warnings
from collections import defaultdict
from contextlib import suppress
from itertools import compress
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mgce.cluster.neighbours import unit
from mgce.config import resolve
from mgce.curate.source import folders_are_classes
from mgce.data.collection import Collection, read_vectors
from mgce.data.folder import folder_label, list_images
from mgce.data.matching import labels_of_images, labels_of_vectors, warn_of_twins
from mgce.data.names import counted, listed, spelt_as
from mgce.runs.assignments import unique_keys
from mgce.runs.fitted import Fitted
from mgce.runs.key import run_settings
from mgce.runs.places import NO_DIGEST, Photographs, Place, digest_of, places_of, shown
from mgce.runs.review_decisions import Decisions, ImageRecord
from mgce.runs.rounds import Round

CHANGES = {
    "added": "added",
    "deleted": "deleted",
    "renamed": "moved or renamed",
    "returned": "back, with their decisions",
    "edited": "edited, which keep their decisions",
    "replaced": "replaced by others, which are sorted afresh",
    "relabelled": "with another label, which overrides the review",
}


class Seen(NamedTuple):
    """An image as a round sees it."""

    key: str
    digest: bytes
    record: ImageRecord
    row: int  # in the old run, or -1 if it had left the folder before that


class Today:
    """What the round after `old` starts from: `paths`, their `files` or `vectors`, and their `decisions`.

    `source` and `table` replace the run's own. `machine` has the settings that open its model, if a file changed.
    """

    def __init__(self, old: Round, source: Place | None, table: Place | None, machine: dict[str, Any]) -> None:
        self.old = old
        self.read = ""  # a sentence on where they were read
        self.place: Path | None = None  # the folder or the .npy file, if the run has one
        self.paths: list[str] = old.run.assignments.path.tolist()
        self.files: list[Path] = []
        self.vectors: np.ndarray | None = None
        self.digests: list[bytes] = []
        self.changes: dict[str, list[str]] = defaultdict(list)  # the paths of each kind in CHANGES
        self.absent: list[ImageRecord] = []  # of images that have left the folder, should they come back
        self.by_folder: list[str] = []  # the paths that a subfolder labels, though a table is in use
        self.unlisted: list[str] = []  # paths that have gone, and that the table may still list

        labels, photographs = None, Photographs(old.run, source)
        if old.run.manifest["input"] == "vectors":
            labels = self._read_vectors(source, table)
            if not any(seen := self._recognise(machine)):
                raise ValueError(
                    f"nothing tells which of the vectors in {self.place} is which image: "
                    "keep the run's paths in the label table, or else its rows, for this one round"
                )
        else:
            self._read_images(photographs, table)
            seen = self._recognise(machine)
            needed = 1 if photographs.found else len(seen) / 2  # they are not found if every one has been edited
            if not seen or sum(map(bool, seen)) < needed:
                raise FileNotFoundError(f"the run's photographs are not in {photographs.folder}: give --source")
        self.old_rows = np.array([one.row if one else -1 for one in seen])  # [N] each image's row in the old run
        # A label belongs to a path, whichever photograph is under it.
        old_labels = dict(zip(old.decisions.keys, old.decisions.labels, strict=True))
        records = [
            one.record if one else {"label": old_labels.get(key, "")}
            for key, one in zip(unique_keys(self.paths), seen, strict=True)
        ]
        kept = [record.get("label", "") for record in records]
        if self.vectors is None:  # an image's label may depend on which earlier image it is
            labels = self._labels_of_images(photographs.folder, kept)
        self.decisions = self._decide(records, self._respelt(labels) if labels else kept)
        # As from another model, so that the old guesses count for nothing.
        self.has_new_vectors = self.vectors is not None and 2 * len(self.changes.get("edited", ())) > len(self.paths)

    def from_old_rows(self, values: np.ndarray, fill: Any) -> np.ndarray:
        """From a value per row of the old run to one per image of today."""
        return np.where(self.old_rows >= 0, values[self.old_rows], fill)

    def to_carry(self) -> dict[str, Any]:
        """For round.json, beside the decisions."""
        return {"files": self.changes | {"unlisted": self.unlisted}, "by_folder": self.by_folder, "absent": self.absent}

    def describe(self) -> str:
        changes = [
            f"{len(paths):,} {words} ({listed(paths)})"
            for kind, words in CHANGES.items()
            if (paths := self.changes.get(kind))
        ]
        return f"Since the last round: {'; '.join(changes)}." if changes else "No image was added, deleted or changed."

    def _read_images(self, photographs: Photographs, table: Place | None) -> None:
        folder, named = photographs.folder, list(zip(self.paths, photographs.files, strict=True))
        if "source" in self.old.run.manifest and folder.is_dir():  # the whole folder, and not a list of files
            self.place, named = folder, [(path, folder / path) for path in list_images(folder)]
        present = [(path, file) for path, file in named if file.is_file()]
        self.paths, self.files = [path for path, _ in present], [file for _, file in present]
        self.digests = list(map(digest_of, self.files))
        self.table = _label_table(self.old, table, self.place)
        self.read = f"The photographs are read from {shown(folder)}."

    def _read_vectors(self, source: Place | None, table: Place | None) -> list[str | None] | None:
        """From the run's file if it has one, or else from the run. Returns their labels, if a table gives them."""
        self.place = _vectors_file(self.old, source)
        self.table = _label_table(self.old, table, self.place)
        labels, self.vectors = None, self.old.run.embeddings
        if self.place:
            self.vectors = unit(read_vectors(self.place))
            self.read = f"The vectors are read from {shown(self.place)}."
        if self.table:
            self.paths, labels = labels_of_vectors(self.table, len(self.vectors))
            warn_of_twins(labels)
        elif _are_row_numbers(self.paths):  # otherwise the names from an earlier table stay
            self.paths = list(map(str, range(len(self.vectors))))
        if len(self.paths) != len(self.vectors):
            raise ValueError(f"{self.place} now has {len(self.vectors):,} vectors: give --labels, with a row for each")
        self.digests = list(map(_digest, self.vectors))
        return labels

    def _recognise(self, machine: dict[str, Any]) -> list[Seen | None]:
        """Which earlier image each of today's is. It is known by its path and content; failing that, by either."""
        keys = unique_keys(self.paths)
        # Each pass takes its pairs out of these two.
        left_today = {row: Seen(key, self.digests[row], {}, -1) for row, key in enumerate(keys)}
        left_earlier = dict(enumerate(self._earlier_images(dict(zip(keys, self.digests, strict=True)))))
        found = _pair_off(left_today, left_earlier, "key", "digest")  # unchanged
        if self.vectors is not None and not _are_row_numbers(keys):  # a vector's path says which image it is of
            found |= _pair_off(left_today, left_earlier, "key")
        moved = _pair_off(left_today, left_earlier, "digest")  # or renamed

        old_rows = {image.key: image.row for image in left_earlier.values() if image.row >= 0}
        overwritten = {row: old_rows[keys[row]] for row in left_today if keys[row] in old_rows}
        if self.vectors is None:
            edited = self._same_subject(overwritten, machine)
        else:  # a row number says so too, as long as no row has come, gone or moved
            edited = [] if moved or len(keys) != len(self.old.readable) else list(overwritten)
        found |= moved | _pair_off({row: left_today[row] for row in edited}, left_earlier, "key")

        for row, path in enumerate(self.paths):
            if row not in found:
                self.changes["replaced" if row in overwritten else "added"].append(path)
            elif found[row].row < 0:
                self.changes["returned"].append(path)
            elif found[row].key != keys[row]:
                self.changes["renamed"].append(path)
            elif found[row].digest != self.digests[row]:
                self.changes["edited"].append(path)

        present = set(keys)
        for image in left_earlier.values():
            if image.row >= 0 and image.key not in present:
                self.changes["deleted"].append(image.key)
            if image.record.keys() - {"label"}:  # a person has decided something of it
                self.absent.append({"path": image.key, "digest": image.digest.hex(), **image.record})
        return [found.get(row) for row in range(len(keys))]

    def _earlier_images(self, today: dict[str, bytes]) -> list[Seen]:
        """The old run's, and then those that had left before it. One without a stored digest counts as unchanged."""
        run, decisions = self.old.run, self.old.decisions
        if self.vectors is None:
            digests = [row.tobytes() for row in run.trace.get("digests", ())] or [b""] * len(decisions.keys)
        else:
            digests = list(map(_digest, run.embeddings))
        rows = zip(decisions.keys, digests, decisions.records(), strict=True)
        images = [Seen(key, digest, record, row) for row, (key, digest, record) in enumerate(rows)]
        for gone in self.old.carried.get("absent", []):
            images.append(Seen(gone["path"], bytes.fromhex(gone["digest"]), _in_present_names(gone, decisions), -1))
        return [image._replace(digest=image.digest or today.get(image.key, b"")) for image in images]

    def _same_subject(self, old_rows: dict[int, int], machine: dict[str, Any]) -> list[int]:
        """The rows whose file was only turned or given keywords, say: the old run still sorts it as it did."""
        if not old_rows:
            return []
        config = resolve(run_settings(self.old.run.manifest) | machine | {"verbose": False})
        now = Fitted(self.old.run, config).predict(Collection.of(self.files[row] for row in old_rows))  # unreviewed
        then = self.old.run.assignments.iloc[list(old_rows.values())].reset_index()
        same = (now.category == then.category) & (now.status != "unreadable") & (then.status != "unreadable")
        return list(compress(old_rows, same))

    def _labels_of_images(self, folder: Path, kept: list[str]) -> list[str | None]:
        """From the subfolders if the old labels were, or else from the table, or else the `kept` ones."""
        old, folders = self.old.decisions, list(map(folder_label, self.paths))
        were_folders = old.labels == self._respelt(list(map(folder_label, old.keys)))
        if self.place and not self.table and were_folders[self.old.readable].all():
            return folders
        labels: list[str | None] = list(kept)
        if self.table:
            earlier = {*old.keys, *self.old.carried.get("files", {}).get("unlisted", ())}
            self.unlisted = sorted(earlier - set(self.paths))
            labels = labels_of_images(self.table, folder, self.paths + self.unlisted)[: len(self.paths)]
        self._label_arrivals(labels, folders, kept)
        return labels

    def _label_arrivals(self, labels: list[str | None], folders: list[str | None], kept: list[str]) -> None:
        """An image that arrives in a class's subfolder gets that label, and keeps it while the table is silent."""
        old = self.old.decisions
        are_classes = folders_are_classes(old.keys, old.labels.tolist())
        arrived_earlier = set(self.old.carried.get("by_folder", ()))
        ignored = []
        for row, path in enumerate(self.paths):
            has_arrived = path not in old.row
            is_in_table = self.table and labels[row]
            if is_in_table or not (has_arrived or path in arrived_earlier):
                continue
            goes_by_folder = has_arrived and are_classes and folders[row]
            labels[row] = folders[row] if goes_by_folder else kept[row]
            if labels[row]:
                self.by_folder.append(path)
            elif has_arrived and folders[row]:
                ignored.append(str(folders[row]))
        if ignored:
            warnings.warn(
                f"{counted(len(ignored))} added under {listed(sorted(set(ignored)))} got no label, since this "
                "run's labels come from a table and not from its subfolders: add them to the table to label them",
                stacklevel=5,
            )

    def _respelt(self, labels: list[str | None]) -> list[str]:
        """As the old round stores their accents, and "" for none."""
        names = {*self.old.decisions.labels, *self.old.decisions.groups}
        spelling = {label: spelt_as(label or "", names) for label in set(labels)}
        return [spelling[label] for label in labels]

    def _decide(self, records: list[ImageRecord], labels: list[str]) -> Decisions:
        """Each image is where the review left it, unless it has been given another label since."""
        old, images = self.old.decisions, {}
        categories = self.from_old_rows(old.category, "")
        for row, (key, record, label) in enumerate(zip(unique_keys(self.paths), records, labels, strict=True)):
            was_seen = self.old_rows[row] >= 0 or record.keys() - {"label"}  # or it has come back, with its decisions
            if was_seen and label != record.get("label", ""):
                self.changes["relabelled"].append(self.paths[row])
                if label:  # it is a later word than the review's
                    record = {"not": record.get("not", [])}
            images[key] = record | {"label": label}
            said_to_be = record.get("category") if "decision" in record else label
            if said_to_be:
                categories[row] = old.present_name(said_to_be)
                images[key]["not"] = [name for name in record.get("not", ()) if name != categories[row]]
        carried = old.to_carry() | {"images": images, "rejected": old.rejected - set(categories)}
        return Decisions(self.paths, categories, carried)


def _pair_off(today: dict[int, Seen], earlier: dict[int, Seen], *fields: str) -> dict[int, Seen]:
    """The earlier image that agrees in these fields, for each row of today that has one. Both leave their dicts."""
    fields_of = attrgetter(*fields)
    waiting: dict[Any, list[int]] = defaultdict(list)
    for number in reversed(earlier):
        waiting[fields_of(earlier[number])].append(number)
    waiting.pop(NO_DIGEST, None)  # files that cannot be opened are not copies of each other
    found = {}
    for row, image in list(today.items()):
        if numbers := waiting[fields_of(image)]:
            found[row] = earlier.pop(numbers.pop())
            del today[row]
    return found


def _vectors_file(old: Round, given: Place | None) -> Path | None:
    """A place that the run recorded may hold new vectors. A guessed one must hold some of the run's own."""
    if given is not None and not Path(given).expanduser().is_dir():  # a folder only holds their pictures
        return Path(given).expanduser().absolute()
    known = set(map(_digest, old.run.embeddings))
    for file, is_recorded in places_of(old.run, "source", Path(old.run.manifest.get("source", "."))).items():
        with suppress(ValueError, OSError):
            if file.is_file() and (is_recorded or known.intersection(map(_digest, unit(read_vectors(file))))):
                return file
    return None


def _label_table(old: Round, given: Place | None, source: Path | None) -> Path | None:
    """The run's own is sought relative to the run, then relative to the `source` of today, then where it was."""
    if given is not None:
        return Path(given).expanduser().absolute()
    if not (stored := old.run.manifest.get("labels")):
        return None
    places = [place for place, is_recorded in places_of(old.run, "labels", Path(stored)).items() if is_recorded]
    if source and "source" in old.run.manifest and Path(stored).drive == Path(old.run.manifest["source"]).drive:
        places.insert(-1, Path(os.path.normpath(source / os.path.relpath(stored, old.run.manifest["source"]))))
    for place in filter(Path.is_file, places):
        return place
    warnings.warn(f"the label table {stored} has gone, so the labels stay as they were", stacklevel=4)
    return None


def _are_row_numbers(paths: list[str]) -> bool:
    return paths == list(map(str, range(len(paths))))


def _in_present_names(gone: ImageRecord, decisions: Decisions) -> ImageRecord:
    """An absent image's record, after all that has happened to its categories."""
    record: ImageRecord = {field: gone[field] for field in ("label", "decision") if field in gone}
    ruled_out = set(map(decisions.present_name, gone.get("not", ())))
    if "category" in gone:
        category = decisions.present_name(gone["category"])
        if category in decisions.rejected:
            record["decision"] = "rejected"
            ruled_out.add(category)
        else:
            record["category"] = category
    return record | ({"not": sorted(ruled_out)} if ruled_out else {})


def _digest(vector: np.ndarray) -> bytes:
    return hashlib.sha256(vector.astype(np.float16).tobytes()).digest()[:16]
