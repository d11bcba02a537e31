"""One action of a review, collected as the effects that its line of the journal holds."""

from collections import defaultdict

import numpy as np

from mgce.data.names import counted, listed
from mgce.runs.review_decisions import LOOKED_AT, Decisions, JournalEntry


class Action:
    """Nothing changes until the review records it. What was so already is left out of its effects."""

    def __init__(self, decisions: Decisions) -> None:
        self.decisions = decisions
        self.effects: JournalEntry = defaultdict(list)
        self.said = ""
        self.at = ""  # the category to look at afterwards...
        self.start: str | None = None  # ...and after an undo, if that is another

    def put(self, rows: np.ndarray, category: str, decision: str) -> None:
        """It skips the images that a decision at least as strong has put there. Looking is stronger than bulk."""
        now = self.decisions
        if decision in LOOKED_AT:
            as_strong = now.looked_at[rows]
        elif category:
            as_strong = now.placed[rows]
        else:
            as_strong = now.decision[rows] == decision
        unchanged = as_strong & (now.category[rows] == category)
        rows = rows[~unchanged]
        if len(rows):
            paths = [now.keys[i] for i in rows]
            self.effects["put"].append({"category": category, "decision": decision, "paths": paths})

    def rule_out(self, rows: np.ndarray, category: str) -> None:
        rows = rows[~self.decisions.is_ruled_out(category)[rows]]
        if len(rows):
            self.effects["not"].append({"category": category, "paths": [self.decisions.keys[i] for i in rows]})

    def move(self, rows: np.ndarray, category: str, decision: str) -> None:
        """Whoever moves an image also says that it is not what it was."""
        homes = self.decisions.category[rows]
        for home in sorted(set(homes) - {"", category}):
            self.rule_out(rows[homes == home], home)
        self.put(rows, category, decision)

    def move_to_new(self, rows: np.ndarray, decision: str) -> str:
        """Returns the new category's number."""
        name = next(self.decisions.fresh_names())
        self.effects["unnamed"].append(name)
        self.move(rows, name, decision)
        return name

    def keep_apart(self, category: str, others: list[str]) -> None:
        for other in others:
            if other and frozenset((category, other)) not in self.decisions.apart:
                self.effects["apart"].append([category, other])

    def merge(self, categories: list[str], into: str, decision: str) -> None:
        """A name outlasts a number, whichever way round they are given."""
        now = self.decisions
        named = [name for name in categories if name not in now.unnamed]
        if named and into in now.unnamed:
            if len(named) > 1:
                raise ValueError(f"{into} has no name: merge into whichever of {listed(named)} should stay")
            categories = [name for name in (*categories, into) if name != named[0]]
            into = named[0]
        rows = now.members(*categories)
        self.said = f"Merged {listed(categories)} into {into}: {counted(len(rows))} joined {len(now.members(into)):,}."
        if into in now.unnamed:  # it lasts only through its placed images, so its own are placed too
            rows = np.r_[rows, now.members(into)]
        self.join(categories, into, rows, decision)

    def join(self, categories: list[str], into: str, rows: np.ndarray, decision: str) -> None:
        """The categories become `into`, and `rows` are vouched for. A guess that any of them ruled out leaves."""
        now, names = self.decisions, [*categories, into]
        ruled_out = np.any([now.is_ruled_out(name) for name in names], axis=0) & ~now.placed
        leaving = np.intersect1d(np.flatnonzero(ruled_out), np.r_[rows, now.members(into)])
        rows = np.setdiff1d(rows, leaving)
        self.put(rows[now.looked_at[rows]], into, "named")
        self.put(rows[~now.looked_at[rows]], into, decision)
        self.put(leaving, "", "removed")
        if categories:
            self.effects["becomes"] = dict.fromkeys(categories, into)
        if len(leaving):
            self.said += f" It leaves out {counted(len(leaving))} that you had ruled out."
        self.at, self.start = into, names[0]
