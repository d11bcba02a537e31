"""The workbench's half in the kernel. workbench.js asks; this answers from a `Review`, which holds the logic."""

import io
import json
import os
import re
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from itertools import count
from pathlib import Path
from threading import RLock, Thread
from types import SimpleNamespace
from typing import Any, TextIO, cast

import anywidget
import numpy as np
import traitlets

from mgce.curate.questions import Question
from mgce.curate.review import Review
from mgce.curate.update import UNFINISHED, is_free, update
from mgce.data.names import as_text, spelt_as
from mgce.machine.progress import WATCHER
from mgce.runs.folder import REPORT
from mgce.runs.places import Photographs, Place, shown
from mgce.runs.rounds import next_round
from mgce.viz.sheets import thumbnail

THUMBNAIL, ORIGINAL = 224, 2400  # the longer side, in pixels
LIKE, EXAMPLES = 2000, 4  # images: in "more like this"; of a category on offer
PAINTERS = ThreadPoolExecutor(min(os.cpu_count() or 1, 4))
Message = dict[str, Any]


class Workbench(anywidget.AnyWidget):
    """Review a run in JupyterLab. Every action is saved at once, and it opens where the last sitting stopped.

    It opens the collection's latest round, unless `round` asks to look at an earlier one. `review` is the one on show.
    `settings` change those of the rounds that its button starts.
    """

    _esm, _css = Path(__file__).with_suffix(".js"), Path(__file__).with_suffix(".css")
    opening = traitlets.Dict().tag(sync=True)  # the first view, shown even while the kernel is busy with other cells

    def __init__(
        self, run: Review | Place, source: Place | None = None, round: int | None = None, **settings: Any
    ) -> None:
        review = run if isinstance(run, Review) else Review.open(run, source, round)
        if review.round.journal is None:
            raise ValueError("a review in memory would lose the work: give the run folder, or Review.open(run)")
        super().__init__()
        self._settings = settings
        self._is_history = next_round(review.folder) is not None  # an earlier round, which was asked for
        self._lock = RLock()  # between the page's messages and the thread that makes a round
        self._progress = ""  # of that thread, while it runs
        self._open(review)
        self.opening = _sendable(self._state({}))
        self.on_msg(lambda _, message, __: self._receive(message))

    def _open(self, review: Review) -> None:
        self.review, self._skipped = review, set[str]()
        self._photographs = Photographs(review.run, review.source)
        self._questions: list[Question] = []  # the first is on show
        last_time = review.said and f"Last time: {review.said}"
        self._said = last_time or review.round.carried.get("said", "Every action is saved at once.")
        self._said += f" {self._photographs}"
        if (review.folder / REPORT).exists():
            self._said += f" This round's report is {shown(review.folder / REPORT)}."
        if (_next_folder(review) / UNFINISHED).is_dir():
            self._said += " The next round was begun, and has not finished: Next round takes it up."

    def _receive(self, message: Message) -> None:
        """Slow answers come from other threads, so that no action waits for a picture."""
        if message["type"] in ("pictures", "map"):
            PAINTERS.submit(self._answer, message)
        else:
            with self._lock:
                self._answer(message)

    def _answer(self, message: Message) -> None:
        try:
            content = getattr(self, f"_on_{message['type']}")(message)
        except (ValueError, OSError) as error:
            content = {"error": str(error)}
        except Exception as error:  # JupyterLab would only log it
            content = {"error": f"{type(error).__name__}: {error}"}
        buffers = content.pop("buffers", [])
        self.send(_sendable(content | {"id": message["id"]}), buffers)

    def _on_show(self, message: Message) -> Message:
        return self._state({} if self._follow() else message["view"])

    def _on_act(self, message: Message) -> Message:
        """An action names the state that it was chosen in, so the second of a double click is never taken."""
        if self._progress:
            raise ValueError("wait for the round to finish: it would not know of this action")
        view = {} if self._follow() else message["view"]
        if message["version"] != self._version():
            return self._state(view) | {"error": "the review had moved on, so nothing was done: look again"}

        review, action = self.review, message["action"]
        rows = message.get("rows", [])
        category = message.get("category", "")
        target: Any = message.get("target")  # None answers a question with "a category of its own"
        actions: dict[str, Callable[[], object]] = {
            "move": lambda: review.move(rows, target),
            "exclude": lambda: review.exclude(rows, category),
            "split": lambda: review.split(category, rows or None),
            "group": lambda: review.group(rows),
            "confirm": lambda: review.confirm(rows or review.decisions.members(category)),
            "junk": lambda: review.junk(rows),
            "name": lambda: review.name(category, target),
            "merge": lambda: review.merge(category, target),
            "reject": lambda: review.reject(category),
            "answer": lambda: review.answer(self._questions[0], target, rows),
            "skip": lambda: self._skipped.add(self._questions[0].key),
            "undo": review.undo,
        }
        actions[action]()
        self._said = "Skipped, until the next sitting." if action == "skip" else review.said
        if action in ("name", "merge", "answer", "group", "undo") and self._version() != message["version"]:
            view = view | {"category": review.round.entries[-1]["at"]}
        return self._state(view)

    def _on_pictures(self, message: Message) -> Message:
        found, side = self._photographs, ORIGINAL if message.get("large") else THUMBNAIL
        paths = [found.paths[row] for row in message["rows"]]
        return {"paths": paths, "buffers": [_jpeg(found.folder / path, side) if found.found else b"" for path in paths]}

    def _on_progress(self, _: Message) -> Message:
        return {"progress": self._progress}

    def _on_map(self, _: Message) -> Message:
        return {"buffers": [self.review.likeness.places.astype("<f4").tobytes()]}

    def _on_round(self, _: Message) -> Message:
        if not self._progress:
            if later := next_round(self.review.folder):
                raise ValueError(f"{later.name} already follows this round")
            self._progress = "Reading the folder"
            Thread(target=copy_context().run, args=[self._make_round], daemon=True).start()
        return {"progress": self._progress}

    def _make_round(self) -> None:
        review, error = self.review, ""
        WATCHER.set(cast(TextIO, SimpleNamespace(write=self._tell)))
        try:
            with warnings.catch_warnings(record=True) as warned:
                warnings.simplefilter("always", UserWarning)
                out = _next_folder(review)
                update(review.folder, out, review.source, **self._settings)
            with self._lock:
                self._open(Review.open(out, review.source))
                self._said += "".join(f" Warning: {w.message}." for w in warned if w.category is UserWarning)
        except Exception as problem:
            error = f"the round failed, and no decision is lost: {problem}"
        self._progress = ""
        self.send(_sendable({"finished": True, "error": error, "at": self.review.round.carried.get("at")}))

    def _tell(self, text: str) -> None:
        """Pass on each line that a progress bar draws."""
        if line := text.replace("\x1b[A", "").strip():
            self._progress = line
            self.send(_sendable({"progress": line}))

    def _follow(self) -> bool:
        """Go to the latest round, if one has been made elsewhere, and say whether it had."""
        if self._is_history or self._progress or not next_round(self.review.folder):
            return False
        self._open(Review.open(self.review.folder, self.review.source))
        return True

    def _version(self) -> str:
        round = self.review.round
        return f"{round.number}/{len(round.decisions.actions)}/{len(round.entries)}/{len(self._skipped)}"

    def _state(self, view: Message) -> Message:
        """All that the page shows of one view: {"tab": ..., "category": ..., "junk": bool, "like": rows}."""
        round, decisions = self.review.round, self.review.decisions
        last = (round.entries or [round.carried])[-1]
        was_asking = decisions.actions and decisions.actions[-1]["action"] == "answer"
        view = {"tab": "questions" if was_asking else "images", "category": last.get("at")} | view
        if view["category"] is None:
            view["category"] = next(iter(decisions.groups), "")
        view["category"] = spelt_as(view["category"], decisions.groups)

        rows, extras = getattr(self, f"_{view['tab']}_tab")(view)
        in_none = (decisions.category == "") & round.readable
        reviewed = (decisions.looked_at | (decisions.by_person & in_none)) & round.readable
        return extras | {
            "view": view,
            "version": self._version(),
            "run": round.folder.name,
            "round": round.number,
            "said": self._said,
            "progress": self._progress,
            "undo": decisions.actions[-1]["said"] if decisions.actions else "",
            "rows": rows.tolist(),
            "in": decisions.category[rows].tolist(),
            "by": decisions.decision[rows].tolist(),
            "categories": [
                {
                    "name": name,
                    "size": len(summary.rows),
                    "looked": int(decisions.looked_at[summary.rows].sum()),
                    "unnamed": name in decisions.unnamed,
                    "cover": summary.cover,
                }
                for name, summary in self.review.likeness.summaries().items()
            ],
            "counts": {
                "all": int(round.readable.sum()),
                "reviewed": int(reviewed.sum()),
                "bulk": int((decisions.placed & ~decisions.looked_at).sum()),
                "none": int((in_none & ~decisions.junk).sum()),
                "junk": int(decisions.junk.sum()),
            },
        }

    # Each tab gives the rows that it shows, and whatever else it needs.

    def _images_tab(self, view: Message) -> tuple[np.ndarray, Message]:
        """The most typical first, so that the strays gather at the end."""
        decisions, likeness = self.review.decisions, self.review.likeness
        if view.get("junk"):
            return np.flatnonzero(decisions.junk), {}
        if not view["category"]:
            return np.flatnonzero((decisions.category == "") & ~decisions.junk & self.review.round.readable), {}
        rows = likeness.typical(decisions.members(view["category"]))
        return rows, {"near": likeness.nearest_categories(rows, 5) if len(rows) else []}

    def _like_tab(self, view: Message) -> tuple[np.ndarray, Message]:
        likeness = self.review.likeness
        like = np.array(view.get("like") or self.review.decisions.members(view["category"]), int)
        if not len(like):
            return like, {}
        rows, cosines = likeness.more_like(like, view["category"], LIKE)
        return rows, {"likeness": cosines.tolist(), "examples": likeness.typical(like)[: 2 * EXAMPLES].tolist()}

    def _questions_tab(self, _: Message) -> tuple[np.ndarray, Message]:
        self._questions = [q for q in self.review.questions(len(self._skipped) + 1) if q.key not in self._skipped]
        if not self._questions:
            return np.zeros(0, int), {}
        question = self._questions[0]
        home = self._examples(question.category, question)
        choices = [[name, self._examples(name, question)] for name in question.choices]
        asked = {"text": question.text, "category": question.category, "home": home, "choices": choices}
        return question.rows, {"question": asked}

    def _examples(self, category: str, question: Question) -> list[int]:
        """Two of its surest images, and the two that are most like the question's."""
        likeness, half = self.review.likeness, EXAMPLES // 2
        rows = likeness.surest(np.setdiff1d(self.review.decisions.members(category), question.rows))
        nearest = np.argsort(-likeness.vectors[rows[half:]] @ likeness.centre(question.rows), kind="stable")
        return np.r_[rows[:half], rows[half:][nearest[:half]]].tolist()

    def _map_tab(self, _: Message) -> tuple[np.ndarray, Message]:
        return np.flatnonzero(self.review.round.readable & ~self.review.decisions.junk), {}

    def __repr__(self) -> str:
        return "[In JupyterLab, the workbench appears here]"


def _next_folder(review: Review) -> Path:
    """RUN-round-2, RUN-round-3, ... beside the run. One that was stopped halfway is taken up again."""
    stem = re.sub(r"-round-\d+$", "", review.folder.name)
    folders = (review.folder.with_name(f"{stem}-round-{n}") for n in count(review.round.number + 1))
    return next(filter(is_free, folders))


def _jpeg(file: Path, side: int) -> bytes:
    """Empty if there is none to show."""
    buffer = io.BytesIO()
    if picture := thumbnail(file, side):
        picture.save(buffer, "JPEG", quality=82 if side == THUMBNAIL else 92)
    return buffer.getvalue()


def _sendable(content: Message) -> Message:
    """A message can only carry text, which a file's name need not be."""
    return json.loads(as_text(json.dumps(content, ensure_ascii=False)))
