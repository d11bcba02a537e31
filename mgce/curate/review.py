"""A person's decisions about a run, which bind its next rounds."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from mgce.curate.action import Action
from mgce.curate.export import csv_target, write_folders, write_labels
from mgce.curate.likeness import Likeness
from mgce.curate.questions import Question, Questions
from mgce.data.names import NO_LABEL, counted, listed, spelt_as
from mgce.machine.progress import say
from mgce.runs.places import Photographs, Place
from mgce.runs.review_decisions import JOURNAL, Decisions, JournalEntry, read_journal
from mgce.runs.rounds import Round, find_round

Names = str | Iterable[str]
Images = Place | int | Iterable[Place | int]  # paths as in `table`, or its row numbers


class Review:
    """`Review.open(run)` keeps every action in the run folder. `Review(run)` is a trial: afresh, and in memory.

    Any path of a collection leads to its latest round, unless `round` asks for an earlier one. `source` is the images'
    folder, if it has moved. Methods take one category or image, or many, and `said` tells what the last one did.
    Naming, confirming or merging a category vouches for all of its images, so first move out any that do not belong.
    """

    def __init__(self, run: Place | Round, source: Place | None = None, round: int | None = None) -> None:
        self.round = run if isinstance(run, Round) else Round(find_round(run, round), trial=True)
        self.folder, self.run, self.source = self.round.folder, self.round.run, source
        self.decisions  # noqa: B018 (a journal that does not fit the run is refused at once)
        self.said = self.round.entries[-1]["said"] if self.round.entries else ""
        self.likeness = Likeness(self.round)
        self._questions = Questions(self.likeness)
        self._saved: set[Path] = set()
        if not isinstance(run, Round) and read_journal(self.folder / JOURNAL):
            say("This trial starts afresh, and keeps nothing. Review.open goes on with the run's review.", True)

    @classmethod
    def open(cls, run: Place, source: Place | None = None, round: int | None = None) -> Self:
        """Go on where the last sitting stopped, undo included. Nothing is written until the first action."""
        return cls(Round(find_round(run, round)), source)

    @property
    def decisions(self) -> Decisions:
        return self.round.decisions

    @property
    def table(self) -> pd.DataFrame:
        """The run's assignments, as reviewed."""
        return self.round.reviewed().assignments.copy()

    @property
    def categories(self) -> pd.Series:
        """The number of images in each, the unnamed categories first."""
        sizes = {name: len(rows) for name, rows in self.decisions.groups.items()}
        return pd.Series(sizes, dtype=int).rename_axis("category")

    def name(self, category: Names, name: str) -> None:
        """Giving a category the name of another merges the two."""
        with self._action("name") as action:
            categories, name = self._categories(category), self._valid_name(name)
            if name in self.decisions.groups and name not in categories:
                action.merge(categories, name, "named")
                return
            others = [other for other in categories if other != name]
            rows = self.decisions.members(*categories)
            action.said = f"Gave {listed(others)} the name {name}" if others else f"Confirmed {name}"
            action.said += f": {counted(len(rows))}."
            action.join(others, name, rows, "named")

    def merge(self, category: Names, into: str) -> None:
        """Two unnamed categories become one, which stays unnamed. If just one has a name, that name stays."""
        with self._action("merge") as action:
            categories, (into,) = self._categories(category), self._categories(into)
            if into in categories:
                raise ValueError("choose another category to merge into")
            action.merge(categories, into, "merged")

    def keep_apart(self, category: str, other: Names) -> None:
        """They are not the same: no round joins them, and no question asks about it."""
        with self._action("keep apart") as action:
            (category,), others = self._categories(category), self._categories(other)
            if category in others:
                raise ValueError("choose another category to keep it apart from")
            action.keep_apart(category, others)
            action.said = f"{category} stays apart from {listed(others)}."
            action.at = category

    def split(self, category: str, paths: Images | None = None) -> str:
        """These images become a new, unnamed category, whose number is returned. By default, the most distinct part."""
        with self._action("split") as action:
            (category,) = self._categories(category)
            members = self.decisions.members(category)
            rows = self._questions.distinct_part(category) if paths is None else self._rows(paths)
            if len(strangers := np.setdiff1d(rows, members)):
                raise ValueError(f"{self.decisions.keys[strangers[0]]} is not in {category}")
            if not 0 < len(rows) < len(members):
                raise ValueError(f"a split must take some of the images of {category}, and leave some")
            new = action.move_to_new(rows, "split" if paths is None else "moved")
            action.put(np.setdiff1d(members, rows), category, "split")
            action.keep_apart(category, [new])
            action.said = f"Split {counted(len(rows))} off {category}, as {new}."
            action.at = category
        return new

    def group(self, paths: Images) -> str:
        """These images, from wherever they are, become a new, unnamed category, whose number is returned."""
        with self._action("group") as action:
            if not len(rows := self._rows(paths)):
                raise ValueError("a category needs an image")
            new = action.move_to_new(rows, "moved")
            action.said = f"Made {new} of {counted(len(rows))}."
            action.at = new
            action.start = self._home(rows)
        return new

    def reject(self, category: Names) -> None:
        """It is no real category, and does not return. Its images are unsorted, except those that came with a label."""
        with self._action("reject") as action:
            categories = self._categories(category)
            has_label = self.decisions.labels != ""
            rows = self.decisions.members(*categories)
            rows = rows[~has_label[rows]]
            action.move(rows, "", "rejected")
            for name in categories:
                if not has_label[self.decisions.members(name)].any():
                    action.effects["rejected"].append(name)
            action.said = f"Rejected {listed(categories)}: {counted(len(rows))} now in no category."
            action.at = categories[0]

    def move(self, path: Images, category: str) -> None:
        """Label images. With "", they lose any label and leave their category for good; a round may find another."""
        with self._action("move") as action:
            rows = self._rows(path)
            if category:
                category = self._valid_name(category)
            else:
                rows = rows[(self.decisions.category[rows] != "") | self.decisions.junk[rows]]
            action.move(rows, category, "moved" if category else "removed")
            action.said = f"Moved {counted(len(rows))} to {category or 'no category'}."
            action.at = self._home(rows)

    def exclude(self, paths: Images, category: str) -> None:
        """These images are not this category, wherever they are now."""
        with self._action("exclude") as action:
            rows, (category,) = self._rows(paths), self._categories(category)
            action.put(np.intersect1d(rows, self.decisions.members(category)), "", "removed")
            action.rule_out(rows, category)
            action.said = f"Ruled out {category} for {counted(len(rows))}."
            action.at = category

    def confirm(self, items: Images) -> None:
        """These categories, or these images, are right as they are. An unnamed category stays unnamed."""
        with self._action("confirm") as action:
            rows = self._rows(items, or_categories=True)
            category = self.decisions.category
            rows = rows[(category[rows] != "") & ~self.decisions.looked_at[rows]]
            homes = sorted(set(category[rows]))
            for home in homes:
                action.put(rows[category[rows] == home], home, "confirmed")
            action.said = f"Confirmed {counted(len(rows))} in {listed(homes)}."
            action.at = self._home(rows)

    def junk(self, items: Images) -> None:
        """These categories or images are of no use: no round sorts them, and an export leaves them out."""
        with self._action("junk") as action:
            rows = self._rows(items, or_categories=True)
            rows = rows[~self.decisions.junk[rows]]
            action.put(rows, "", "junk")
            action.said = f"Marked {counted(len(rows))} as junk."
            action.at = self._home(rows)

    def undo(self) -> None:
        with self.round.alone():
            if actions := self.decisions.actions:
                self._record({"action": "undo", "said": f"Undone: {actions[-1]['said']}", "at": actions[-1]["from"]})
                self._questions.left_out = np.zeros(0, int)
            else:
                self.said = "There is nothing to undo" + (" in this round." if self.round.number > 1 else ".")

    def more_like(self, items: Images, count: int = 100) -> pd.DataFrame:
        """The images most like a category, or like some images, that nobody has looked at; with their `likeness`."""
        rows = self._rows(items, or_categories=True)
        found, cosines = self.likeness.more_like(rows, self._home(rows), count)
        return self.table.iloc[found].assign(likeness=cosines)

    def questions(self, count: int = 10) -> list[Question]:
        """Those whose answers should put the most images right, the best first."""
        return self._questions.best(count)

    def answer(self, question: Question, category: str | None, leave_out: Images = ()) -> None:
        """The question's images are this category, be it the one that they are in. None makes them one of their own."""
        with self._action("answer") as action:
            home = question.category
            rows = np.setdiff1d(question.rows, self._rows(leave_out))
            if (self.decisions.category[question.rows] != home).any():
                raise ValueError("that question is out of date: its images have moved")
            if not len(rows):
                raise ValueError("every image is left out: skip the question")
            if category not in (None, home):
                category = self._valid_name(str(category))
            whole = len(rows) == len(self.decisions.members(home))
            decision = "answered" if len(rows) > 1 else "moved"
            action.effects["asked"], action.at = question.key, home

            if whole and category in (None, home):
                action.keep_apart(home, question.choices)
                action.said = f"{home} stays a category of its own."
            elif whole:
                action.merge([home], str(category), "merged")
            elif category == home:
                if home:
                    action.put(rows, home, "answered")
                action.said = f"{counted(len(rows))} stay in {home or 'no category'}."
                self._questions.left_out = np.setdiff1d(question.rows, rows)
            elif category is None:
                new = action.move_to_new(rows, decision)
                action.keep_apart(new, [home, *question.choices])
                action.said = f"Moved {counted(len(rows))} from {home or 'no category'} to {new}."
            else:
                action.move(rows, category, decision)
                action.said = f"Moved {counted(len(rows))} from {home or 'no category'} to {category}."

    def save(self, file: Place) -> Path:
        """A table of path and label, for `discover --labels`. A file that this review did not write is kept.

        It holds names alone. `update` goes by the journal, which also has unnamed groups, "not this" and "junk".
        """
        file = Path(file).expanduser().absolute()
        if file.exists() and file not in self._saved:
            raise FileExistsError(f"{file} exists: choose another name")
        self.round.say_if_outdated()
        write_labels(self.round, csv_target(file, "label table", ".*"))
        self._saved.add(file)
        return file

    def export(self, out: Place, link: bool = False) -> int:
        """A folder per category, as reviewed, without the junk. Returns the number of images."""
        self.round.say_if_outdated()
        photographs = Photographs(self.run, self.source)
        say(str(photographs), photographs.found)
        return write_folders(self.round, photographs, out, link)

    def __repr__(self) -> str:
        file = self.round.journal
        actions = counted(len(self.decisions.actions), "action")
        kept = f"kept in {file.parent.name}/{file.name}" if file else "in memory"
        return f"A review of {counted(len(self.round.readable))} in round {self.round.number}, after {actions}, {kept}"

    @contextmanager
    def _action(self, kind: str) -> Iterator[Action]:
        """Yields an action to fill in, and then records it."""
        with self.round.alone():
            action = Action(self.decisions)
            yield action
            if action.effects:
                start = action.at if action.start is None else action.start
                self._record({"action": kind, "said": action.said, "at": action.at, "from": start, **action.effects})
            else:
                self.said = "Nothing changed: that was so already, or the images keep the labels that they came with."

    def _record(self, entry: JournalEntry) -> None:
        self.round.record([entry | {"time": datetime.now(UTC).isoformat(timespec="seconds")}])
        self.said = entry["said"]

    def _valid_name(self, typed: str) -> str:
        """A category that exists, or a name that a new one may have."""
        existing = self.decisions.groups
        name = spelt_as(typed, existing)
        if name not in existing:
            name = spelt_as(typed.strip(), existing)
        if name in existing:
            return name
        if NO_LABEL.fullmatch(name):
            raise ValueError(f"{name!r} cannot be a name: a label table takes it for no label")
        if len(name.splitlines()) > 1:
            raise ValueError(f"{name!r} cannot be a name: it has more than one line")
        return name

    def _categories(self, given: Names) -> list[str]:
        existing = self.decisions.groups
        names = list(dict.fromkeys(spelt_as(name, existing) for name in _one_or_many(given)))
        if not names:
            raise ValueError("give at least one category")
        for name in names:
            if name not in existing:
                raise ValueError(f"there is no category {name!r}")
        return names

    def _rows(self, given: Images, or_categories: bool = False) -> np.ndarray:
        """In order, and each once. With `or_categories`, a category's name stands for its images."""
        decisions, rows = self.decisions, []
        for item in _one_or_many(given):
            if isinstance(item, bool | np.bool_):
                raise ValueError("give paths or row numbers, such as table.index[mask], and not the mask itself")
            text = Path(item).as_posix() if isinstance(item, os.PathLike) else str(item)
            row = int(item) if isinstance(item, Integral) else decisions.row.get(text, -1)
            name = spelt_as(text, decisions.groups) if or_categories and row < 0 else item
            if or_categories and name in decisions.groups:
                if row >= 0:
                    raise ValueError(f"{text!r} names both a category and an image: give the images' row numbers")
                rows += decisions.groups[name].tolist()
            elif 0 <= row < len(decisions.keys) and self.round.readable[row]:
                rows.append(row)
            else:
                raise ValueError(f"the run has no {'category or ' if or_categories else ''}readable image {item!r}")
        return np.unique(np.array(rows, int))

    def _home(self, rows: np.ndarray) -> str:
        """The category that most of them are in."""
        return Counter(self.decisions.category[rows]).most_common(1)[0][0] if len(rows) else ""


def _one_or_many(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
