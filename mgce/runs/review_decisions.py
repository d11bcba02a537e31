"""A review: the journal of its actions, and where they leave every image. Rows are those of the run's assignments."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from mgce.runs.assignments import unique_keys
from mgce.runs.folder import Run

# An image's decision is one of these, or "junk", "removed" or "rejected" (it is in no category), or "" (a guess).
LOOKED_AT = ("label", "moved", "named", "confirmed")  # a person says that it is in this category
IN_BULK = ("merged", "split", "answered")  # likewise, but they judged a group by a sample

JOURNAL = "review.jsonl"
JournalEntry = dict[str, Any]  # a line of it: an action with its effects, or an undo
ImageRecord = dict[str, Any]  # of one image in round.json: its "label", "decision", "category", and what it is "not"


class Decisions:
    """The state of a review: how its round began, plus its actions."""

    def __init__(self, paths: list[str], categories: Iterable[str], carried: dict[str, Any]) -> None:
        """`carried` is what earlier rounds decided, as `to_carry` gives it."""
        self.keys = unique_keys(paths)
        self.row = {key: row for row, key in enumerate(self.keys)}
        self.labels = np.array([carried["images"].get(key, {}).get("label", "") for key in self.keys], object)
        self.unnamed = set(carried["unnamed"])  # every new-001, new-002, ... there has been: none is given out twice
        self.actions: list[JournalEntry] = []  # less those that were undone
        self._first_categories, self._carried = list(categories), carried
        self._begin()

    def _begin(self) -> None:
        """The state before this round's first action."""
        carried, n = self._carried, len(self.keys)
        self.category = np.array(self._first_categories, object)  # [N] names, and "" for none
        self.decision = np.full(n, "", object)
        self.placed = np.zeros(n, bool)  # whether a label or a person put the image in its category
        self.looked_at = np.zeros(n, bool)  # likewise, and not in bulk
        self._groups: dict[str, np.ndarray] | None = None

        self.ruled_out: dict[str, set[int]] = defaultdict(set)  # the rows that are not this category
        self.apart = {frozenset(pair) for pair in carried.get("apart", ())}  # categories that are not the same
        self.rejected = set(carried.get("rejected", ()))
        self.renamed = dict(carried.get("renamed", {}))  # from each earlier name to the present one
        self.asked = set(carried.get("asked", ()))  # the keys of the questions that were answered
        for row, key in enumerate(self.keys):
            if record := carried["images"].get(key):
                self.put(row, self.category[row], record.get("decision", "label" if record.get("label") else ""))
                for name in record.get("not", ()):
                    self.ruled_out[name].add(row)

    def to_carry(self) -> dict[str, Any]:
        """All that the next round must know, by path and not by row."""
        return {
            "unnamed": sorted(self.unnamed),
            "apart": sorted(map(sorted, self.apart)),
            "rejected": sorted(self.rejected),
            "renamed": self.renamed,
            "asked": sorted(self.asked),
            "images": {key: record for key, record in zip(self.keys, self.records(), strict=True) if record},
        }

    def records(self) -> list[ImageRecord]:
        records: list[ImageRecord] = [{"label": label} if label else {} for label in self.labels]
        for row in np.flatnonzero(self.by_person):
            records[row]["decision"] = self.decision[row]
            if self.placed[row]:
                records[row]["category"] = self.category[row]
        for name, rows in sorted(self.ruled_out.items()):
            for other in rows:
                records[other].setdefault("not", []).append(name)
        return records

    def apply(self, entries: list[JournalEntry]) -> None:
        """To undo an action, begin again and repeat the others."""
        for entry in entries:
            self.unnamed.update(entry.get("unnamed", ()))
            if entry["action"] == "undo":
                del self.actions[-1:]
            else:
                self.actions.append(entry)
        if any(entry["action"] == "undo" for entry in entries):
            self._begin()
            entries = self.actions
        for entry in entries:
            self._take_effect(entry)

    def _take_effect(self, entry: JournalEntry) -> None:
        """An entry holds an action's effects, so that a journal replays the same under any later release.

        becomes: from old names to new ones. not, put: images that are ruled out of a category, or put into it.
        rejected: categories. apart: pairs of categories. asked: the key of the question that it answers.
        """
        for old, new in entry.get("becomes", {}).items():
            self._rename(old, new)
        self.rejected.update(entry.get("rejected", ()))
        for step in entry.get("not", ()):
            self.ruled_out[step["category"]].update(self.row[key] for key in step["paths"])
        for step in entry.get("put", ()):
            name, rows = step["category"], [self.row[key] for key in step["paths"]]
            self.put(rows, name, step["decision"])
            self.rejected.discard(name)  # the later word stands
            self.ruled_out[name].difference_update(rows)
        for name in entry.get("becomes", {}).values():
            self.ruled_out[name] = {row for row in self.ruled_out[name] if self.category[row] != name}
        self.apart.update(map(frozenset, entry.get("apart", ())))
        if "asked" in entry:
            self.asked.add(entry["asked"])

    def _rename(self, old: str, new: str) -> None:
        """Whatever was said of `old` is now said of `new`."""
        self.ruled_out[new] |= self.ruled_out.pop(old, set())
        pairs = (frozenset(new if name == old else name for name in pair) for pair in self.apart)
        self.apart = {pair for pair in pairs if len(pair) == 2}
        self.renamed = {was: new if now == old else now for was, now in self.renamed.items() if was != new}
        self.renamed[old] = new

    def put(self, rows: Any, category: str, decision: str) -> None:
        self.category[rows], self.decision[rows] = category, decision
        self.placed[rows] = bool(category) and decision in LOOKED_AT + IN_BULK
        self.looked_at[rows] = bool(category) and decision in LOOKED_AT
        self._groups = None

    @property
    def groups(self) -> dict[str, np.ndarray]:
        """The rows of each category that has some, the unnamed ones first."""
        if self._groups is None:
            rows = defaultdict(list)
            for row, name in enumerate(self.category):
                rows[name].append(row)
            names = sorted(rows.keys() - {""}, key=lambda name: (name not in self.unnamed, name))
            self._groups = {name: np.array(rows[name]) for name in names}
        return self._groups

    def members(self, *names: str) -> np.ndarray:
        return np.sort(np.concatenate([self.groups.get(name, np.zeros(0, int)) for name in names]))

    def present_name(self, name: str) -> str:
        return name if name in self.groups else self.renamed.get(name, name)

    def is_ruled_out(self, name: str) -> np.ndarray:
        """[N] whether a person said that the image is not this category."""
        mask = np.zeros(len(self.keys), bool)
        mask[list(self.ruled_out.get(name, ()))] = True
        return mask

    @property
    def junk(self) -> np.ndarray:
        return self.decision == "junk"

    @property
    def by_person(self) -> np.ndarray:
        return (self.decision != "") & (self.decision != "label")

    def fresh_names(self) -> Iterator[str]:
        """The numbers after the last that was given out, less any that a person has used as a name."""
        last = max((int(name.removeprefix("new-")) for name in self.unnamed), default=0)
        taken = self.groups.keys() | {name for name, rows in self.ruled_out.items() if rows}
        names = (f"new-{number:03d}" for number in count(last + 1))
        return (name for name in names if name not in taken)

    def applied_to(self, run: Run) -> Run:
        """The run with these categories in place of its own. Only an image with a real name is `labelled`."""
        unnamed = np.array([name in self.unnamed for name in self.category])
        conditions = {  # the first that holds decides
            "unreadable": ~run.readable,
            "junk": self.junk,
            "outlier": self.category == "",
            "new": unnamed,
            "labelled": self.placed,
        }
        status = np.select(list(conditions.values()), list(conditions), "known")
        table = run.assignments.assign(category=self.category.tolist(), status=status.tolist())

        known = [name for name in self.groups if name not in self.unnamed]
        new = [name for name in self.groups if name in self.unnamed]
        numbers = pd.Index(known + new, dtype=object).get_indexer(self.category[run.readable])
        tensors = run.tensors | {"categories": torch.tensor(numbers)}
        return replace(run, assignments=table, tensors=tensors, names={"known": known, "new": new})


def before_any_review(run: Run) -> dict[str, Any]:
    """What a first round begins with: the labels, also of the unreadable images, and the numbers given out."""
    table = run.assignments
    labels = np.where(table.status == "labelled", table.category, "")
    if "labels" in run.trace:
        labels = np.where(run.readable, labels, run.trace["labels"])
    keys = unique_keys(table.path.tolist())
    images = {key: {"label": str(label)} for key, label in zip(keys, labels, strict=True) if label}
    return {"images": images, "unnamed": run.names["new"]}


def read_journal(file: Path) -> list[JournalEntry]:
    """Half a line at its end never counted as an action: up to 0.2.0, a crash could leave one."""
    entries = []
    for number, line in enumerate(lines_of(file), 1):
        try:
            entries += [json.loads(line)] if line.strip() else []
        except ValueError:
            if line.endswith(b"\n"):
                raise ValueError(f"{file}, line {number} is damaged: mend or delete it") from None
    return entries


def lines_of(file: Path) -> list[bytes]:
    return file.read_bytes().splitlines(keepends=True) if file.exists() else []
