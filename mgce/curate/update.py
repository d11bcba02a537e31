"""`mgce update`: the next round, from a run, its review, and its folder as it is today."""

import hashlib
import json
import os
import shutil
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mgce.beyond.doubt import REVIEWED
from mgce.config import Config, resolve, revise
from mgce.curate._binding import bind, labels_to_fit
from mgce.curate._decisions import ROUND, ROUND_FORMAT, read_round
from mgce.curate._journal import JOURNAL
from mgce.curate._today import Today
from mgce.curate._words import counted, listed
from mgce.curate.review import Review
from mgce.machine.progress import say
from mgce.model import MGCE
from mgce.runs.folder import (
    REPORT,
    claim,
    is_finished,
    read_manifest,
    write_json,
)
from mgce.runs.key import MACHINE, run_key, run_settings

Folder = str | os.PathLike


def update(
    run: Folder, out: Folder, source: Folder | None = None, labels: Folder | None = None, **settings: Any
) -> MGCE:
    """Fit again into `out`, bound by every decision so far. `run` is only read, and the same call resumes.

    `source` is the images' folder, if it has moved. `labels` is a table to read in place of the run's own.
    The settings are the run's, and any `Config` field may be given to change one.
    """
    review, out = Review.open(run, source), Path(out).expanduser().absolute()
    if out.resolve().is_relative_to(review.folder.resolve()):
        raise ValueError(f"the old run is left as it is, so --out must lie outside {review.folder}")
    manifest, seen = review.run.manifest, _journal_digest(review.folder)
    config = resolve(revise({"report": manifest["report"]} | run_settings(manifest), settings))
    machine = {name: getattr(config, name) for name in MACHINE}
    today = Today.read(review, labels, machine | {"backbone": config.backbone})
    fit_labels, anchors = labels_to_fit(today, review)
    if config.n_categories:  # the review may have found more categories than the count that was given
        config = replace(config, n_categories=max(config.n_categories, len(set(fit_labels) - {None})))

    carried = today.carried()
    content = json.dumps([carried, today.paths, today.state.category_names().tolist()]).encode()
    key = {"images or decisions": hashlib.sha256(content + b"".join(today.digests)).hexdigest()[:16]}
    of_its_fit = (read_manifest(out) or {}).get("fingerprints", {})  # which a round adds once it has fitted
    with claim(out, manifest | run_settings(config) | {"chosen": list(settings), "fingerprints": of_its_fit | key}):
        if not is_finished(out):
            say(today.describe(), config.verbose)
            scratch = _scratch(out, key, config)
            fitted = _fit(today, fit_labels, replace(config, report=False), scratch).run_
            regrained = settings.keys() & {"granularity", "k", "n_categories"}  # then old categories are meant to part
            doubted = config.doubt and not regrained and np.mean([bool(label) for label in fit_labels]) >= REVIEWED
            bound = bind(fitted, today, anchors, bool(doubted))
            bound.manifest |= {"fingerprints": fitted.manifest["fingerprints"] | key, "report": config.report}
            bound.manifest |= today.places
            previous = {"folder": review.folder.name, "run": manifest["fingerprints"], "journal": seen}
            head = {"format_version": ROUND_FORMAT, "round": review._carried.get("round", 1) + 1, "previous": previous}
            said = f"{today.describe()} {_what_changed(review, today)}"
            write_json(out / "config.json", bound.manifest)  # first, so that the same call knows the folder again
            write_json(out / ROUND, head | {"said": said, "files": today.changes} | today.carried())
            bound.write(out)
            shutil.rmtree(scratch)
            say(_what_changed(review, today), config.verbose)
        else:
            say(f"{out} holds this round, finished. {read_round(out)['said']}", config.verbose)
    if _journal_digest(review.folder) != seen:
        warnings.warn(f"the review of {review.folder} went on meanwhile, and {out} lacks those actions", stacklevel=2)
    model = MGCE.load(out, **machine)
    if config.report and not (out / REPORT).exists():
        model.write_report(out)
    return model


def latest_round(run: Folder) -> Path:
    """The last of the rounds that lie beside `run` and hold all of its review; `run` itself if there is none."""
    run = Path(run).expanduser().absolute()
    later = []
    for file in run.parent.glob(f"*/{ROUND}"):
        previous = read_round(file.parent)["previous"]
        if previous["folder"] == run.name != file.parent.name and is_finished(file.parent):
            fingerprints = json.loads((run / "config.json").read_bytes())["fingerprints"]
            if (previous["run"], previous["journal"]) == (fingerprints, _journal_digest(run)):
                later.append(latest_round(file.parent))
    return max(later, key=_last_touched, default=run)


def _last_touched(folder: Path) -> float:
    return max(file.stat().st_mtime for file in (folder / ROUND, folder / JOURNAL) if file.exists())


def _journal_digest(folder: Path) -> str:
    file = folder / JOURNAL
    return hashlib.sha256(file.read_bytes() if file.exists() else b"").hexdigest()[:16]


def _scratch(out: Path, key: dict[str, str], config: Config) -> Path:
    """Where the fit keeps its checkpoint. That of a round that was stopped, and then reviewed further, goes."""
    name = run_key(config, json.dumps(key))[:8]
    for stale in set(out.glob(".fit-*")) - {out / f".fit-{name}"}:
        shutil.rmtree(stale)
    return out / f".fit-{name}"


def _fit(today: Today, labels: list[str | None], config: Config, out: Path) -> MGCE:
    if today.vectors is None:
        return MGCE(config).fit(today.files, labels, out=out, paths=today.paths)
    return MGCE(config).fit_vectors(today.vectors, labels, out=out, paths=today.paths)


def _what_changed(review: Review, today: Today) -> str:
    then, now, kept = review._state.category_names(), today.state.category_names(), today.before >= 0
    moved = (then[today.before[kept]] != now[kept]) & ~today.state.placed[kept]
    appeared, gone = (sorted(set(a) - set(b) - {""}) for a, b in ((now, then), (then, now)))
    parts = [
        f"There are {counted(len(set(now) - {''}), 'category', 'categories')}",
        *([f"new: {listed(appeared, 8)}"] if appeared else []),
        *([f"gone: {listed(gone, 8)}"] if gone else []),
    ]
    return f"{'; '.join(parts)}. The model changed its guess for {counted(int(np.sum(moved)))}."
