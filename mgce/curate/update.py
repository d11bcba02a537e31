"""`mgce update`: the next round, from the latest one, its review, and the folder as it is today."""

import hashlib
import json
import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mgce.config import Config, resolve, revise
from mgce.curate.binding import bind, choose_anchors, labels_to_fit
from mgce.curate.discover import fit_to
from mgce.curate.likeness import Likeness
from mgce.curate.today import Today
from mgce.data.names import counted, listed
from mgce.machine.progress import say
from mgce.model import MGCE
from mgce.runs.folder import Run, is_finished, weights_fingerprints
from mgce.runs.key import IMAGES, MACHINE, differences, run_key, run_settings
from mgce.runs.places import Place, to_record
from mgce.runs.review_decisions import Decisions
from mgce.runs.rounds import Round, find_round, history, read_round

UNFINISHED = ".unfinished"  # in the new round's folder: the fit and its checkpoint, until the round is written


def update(run: Place, out: Place, source: Place | None = None, labels: Place | None = None, **settings: Any) -> MGCE:
    """Fit the collection's latest round again into `out`, bound by every decision so far. The same call resumes.

    `source` is the images' folder, if it has moved. `labels` is a table to read in place of the run's own.
    The settings are that round's, and any `Config` field may be given to change one.
    """
    latest = find_round(run, verbose=settings.get("verbose", True))
    out = Path(out).expanduser().resolve()
    later_rounds = list(history(latest).values())[1:]
    is_repeat = out in later_rounds  # of the call that made it
    if not is_repeat and not is_free(out):
        raise FileExistsError(f"{out} holds another run, or other files: choose a new or empty --out")

    old = Round(out if is_repeat else latest)
    if out.is_relative_to(Path(run).expanduser().resolve()):
        raise ValueError(f"the old run is left as it is, so --out must lie outside {run}")
    stored = run_settings(old.run.manifest)
    config = resolve(revise({"report": old.run.manifest["report"]} | stored, settings))
    changed = {name for name, value in run_settings(config).items() if value != stored[name]}
    machine = {name: getattr(config, name) for name in (*MACHINE, "backbone")}
    if "backbone" in changed and _has_same_weights(old.run.manifest, config):  # its file has moved
        changed.remove("backbone")
    if is_repeat:
        n_labelled_classes = len(set(_fitted_labels(old.run)) - {""})
        if config.n_categories and max(config.n_categories, n_labelled_classes) == stored["n_categories"]:
            changed.discard("n_categories")  # the round itself had raised it
        if changed or any(Today(old, source, labels, machine).changes.values()):
            raise FileExistsError(f"{out} holds round {old.number}, and things have changed since: give a new --out")
        say(f"{out} holds this round, finished. {old.carried['said']} For another, give a new --out.", config.verbose)
    else:
        with old.alone():
            its_own = {"backbone": stored["backbone"]} if "backbone" in changed else {}
            today = Today(old, source, labels, machine | its_own)
            say(f"{today.read} {today.describe()}".strip(), config.verbose)
            afresh = "granularity" in settings or bool(changed - {"epochs", "seed"}) or today.has_new_vectors
            _make_round(today, config, afresh, out)

    shutil.rmtree(out / UNFINISHED, ignore_errors=True)
    model = MGCE.load(out, round=read_round(out)["round"], **machine)
    model.save(out)  # the run is there already, so this only adds the report
    return model


def _has_same_weights(manifest: dict[str, Any], config: Config) -> bool:
    now = manifest["fingerprints"] | (weights_fingerprints(config) if manifest["input"] == "images" else {})
    return not differences(manifest, manifest | {"backbone": config.backbone, "fingerprints": now})


def is_free(out: Path) -> bool:
    """Whether it is new, empty, or a round that was stopped halfway."""
    is_empty = not out.is_file() and not any(out.glob("[!.]*"))
    return is_empty or ((out / UNFINISHED).is_dir() and not is_finished(out))


def _make_round(today: Today, config: Config, afresh: bool, out: Path) -> None:
    """Unless it sorts `afresh`, the fit keeps the old categories where nothing speaks against them."""
    old = today.old
    anchors = choose_anchors(today, Likeness(old))
    labels = labels_to_fit(today, anchors)
    if config.n_categories:  # the review may have found more categories than the count that was given
        config = replace(config, n_categories=max(config.n_categories, len(set(labels) - {None})))

    inputs = json.dumps([today.paths, labels, today.decisions.category.tolist(), afresh]).encode()
    key = run_key(config, {IMAGES: hashlib.sha256(inputs + b"".join(today.digests)).hexdigest()})
    previous = None if afresh else _previous(today, anchors)
    model = fit_to(MGCE(config, report=False), today, labels, out / UNFINISHED / key, previous=previous)

    run, decisions = bind(model.run_, today, anchors)
    run.manifest["fingerprints"] |= {"images or decisions": key}
    run.manifest |= {"report": config.report, "labels": None} | to_record(out, source=today.place, labels=today.table)
    added = Counter(decisions.category[(today.old_rows < 0) & run.readable])
    news = _news(today, decisions, added)
    opening = {"said": f"{news} {today.describe()}", "at": added.most_common(1)[0][0] if added else None}
    old.lead_to(out, opening | today.to_carry() | decisions.to_carry())
    run.write(out)
    say(news, config.verbose)


def _previous(today: Today, anchors: np.ndarray) -> Run:
    """The old run, with today's paths and the categories as the review left them.

    `labelled` marks the labels that are no news: those that its fit had already, and the anchors.
    """
    old, category = today.old, today.decisions.category
    old_labels = np.array([old.decisions.present_name(label) for label in _fitted_labels(old.run)], object)
    is_no_news = (today.from_old_rows(old_labels, "") == category) | anchors
    table = pd.DataFrame({"path": today.paths, "category": category, "status": np.where(is_no_news, "labelled", "")})
    return replace(old.run, assignments=table[today.old_rows >= 0])


def _fitted_labels(run: Run) -> list[str]:
    """What its fit was told, and "" for none. The first release kept that only in the table."""
    table = run.assignments
    return run.trace.get("labels", table.category.where(table.status == "labelled", "")).tolist()


def _news(today: Today, now: Decisions, added: Counter[str]) -> str:
    """Where the added images went, and what else has changed."""
    then = today.old.decisions
    places = (f"{name or 'no category'} ({size:,})" for name, size in added.most_common())
    went = f"The {counted(added.total(), 'added image')} went to {listed(places, 5)}. " if added else ""
    parts = [f"Round {today.old.number + 1} has {counted(len(now.groups), 'category', 'categories')}"]
    if appeared := sorted(now.groups.keys() - then.groups.keys()):
        parts.append(f"new: {listed(appeared, 8)}")
    if gone := sorted(then.groups.keys() - now.groups.keys()):
        parts.append(f"gone: {listed(gone, 8)}")
    moved = (today.old_rows >= 0) & (today.from_old_rows(then.category, "") != now.category) & ~now.placed
    return f"{went}{'; '.join(parts)}. The model changed its guess for {counted(int(np.sum(moved)))}."
