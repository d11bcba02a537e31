"""Runs in words: what a figure, a table or a report was measured on, and a finished run's result."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import mode
from typing import Any

import pandas as pd

from mgce.config import layered
from mgce.runs.folder import Run
from mgce.runs.key import CODE, WEIGHTS_FILE, model_and_file, run_settings

CROPS = {"centre": "central square", "whole": "squeezed"}
# These have a place in every caption, and a column in a study's table.
USUAL = ["recipe", "backbone", "image_size", "crop", "views", "epochs", "device", "precision"]
MANY_OUTLIERS = 0.25  # of the images


def describe_setting(*runs: Run | pd.DataFrame, without: Sequence[str] = ()) -> str:
    """Of finished runs, or of a study's table, which has a row per run. `without` names columns to pass over.

    The first line is about all rows, and what differs among them reads "2 or 4 views". Further lines say which rows
    and data sets depart from it, and the notes come last.
    """
    table = pd.concat([run if isinstance(run, pd.DataFrame) else _as_row(run) for run in runs], ignore_index=True)
    table = table.drop(columns=list(without))
    blank = pd.Series("", table.index)
    settings = table.get("settings", blank).fillna("other settings not recorded")  # by 0.2.0
    table = table.assign(settings=settings.str.split(", "))
    is_outside = table.get("source", blank).fillna("") != ""
    ours, outside = table[~is_outside].replace({"split": {"": "as usual"}}), table[is_outside]
    lines = [" · ".join(filter(None, [_images(table), *(_usual(ours) if len(ours) else ())]))]
    if "variant" in table:
        lines += _departures(ours) if len(ours) else []
        lines += [f"{name}: {_each(rows, 'source')}" for name, rows in outside.groupby("variant", sort=False)]
    notes = table.note.dropna().unique() if "note" in table else ()
    return "\n".join(filter(None, [*lines, *notes]))


def setting_columns(manifest: dict[str, Any], n_classes: int | None) -> dict[str, Any]:
    """Of a config.json: the USUAL settings, and as `settings` every other one that is not the recipe's own."""
    settings = run_settings(manifest)
    implied = layered({name: settings[name] for name in ("recipe", "clusterer", "backbone")}) | {"clusterer": None}
    said_elsewhere = {*USUAL, "preset", "seed", "k"}
    if settings["n_categories"] == (n_classes or settings["n_categories"]):
        said_elsewhere.add("n_categories")
    others = {name: x for name, x in settings.items() if x != implied[name] and name not in said_elsewhere}
    others |= {name: others[name][:-10] for name in CODE if name in others}  # six letters of the hash tell enough
    if "scales" in others:
        others["scales"] = "/".join(f"{scale:.3g}" for scale in others["scales"])
    model, file = model_and_file(settings["backbone"])
    if file:  # without the user's folders
        weights = f"{Path(file).name}@{manifest['fingerprints'].get(WEIGHTS_FILE, '')[:6]}".rstrip("@")
        model = f"{model} from {weights}" if model else weights
    words = ", ".join(f"{name}={value}" for name, value in others.items())
    return {name: manifest[name] for name in USUAL} | {"backbone": model, "settings": words}


def describe_split(options: dict[str, Any] | None) -> str:
    """The options that chose a split. The published split has none."""
    words = []
    for name, value in (options or {}).items():
        if name == "known":
            names = value if isinstance(value, list) else str(value).split(",")  # papermill gives text, or a number
            words.append(f"{len(names)} named {'class' if len(names) == 1 else 'classes'} known")
        elif name == "split":
            words.append(f"from {Path(value).name}")
        elif value is not None:
            words.append(name.replace("_", " ") + ("" if value is True else f" {value}"))
    return ", ".join(words)


def _as_row(run: Run) -> pd.DataFrame:
    manifest, metrics = run.manifest, run.metrics
    row = setting_columns(manifest, metrics.get("n_classes")) | {
        "dataset": manifest.get("benchmark"),
        "split": describe_split(manifest.get("split")),
        "n_images": len(run.assignments),
        "n_classes": metrics.get("n_classes"),
        "trains": manifest.get("trains"),
        "seed": manifest["seed"],
        "k": metrics["k"],
        "k_given": metrics["n_categories_given"],
    }
    if manifest.get("input") == "vectors":
        row |= {"backbone": f"vectors of {run.embeddings.shape[1]} numbers", "image_size": None, "crop": None}
    return pd.DataFrame([row])


def _images(table: pd.DataFrame) -> str:
    described = []
    for name, rows in table.groupby(table.dataset.fillna(""), sort=False):
        counts = _each(rows, "n_images", "{} images") + _each(rows, "n_classes", ", {} classes")
        if "split" in rows and rows.split.fillna("").nunique() > 1:
            unshuffled = rows.split.fillna("").str.removesuffix("shuffled").str.removesuffix(", ")
            counts += "; several splits" if unshuffled.nunique() > 1 else "; one split, in two orders"
        else:
            counts += _each(rows, "split", "; own split: {}")
        described.append(f"{name} ({counts})" if name else counts)
    return ", ".join(described)


def _usual(table: pd.DataFrame) -> list[str]:
    named = table.replace({"crop": CROPS, "views": {0: "fresh"}})
    trained = named[named.epochs > 0]
    views = "1 view, " if _each(trained, "views") == "1" else _each(trained, "views", "{} views, ")
    adapter = " of an adapter on its frozen features" if _each(trained, "trains") == "adapter" else ""
    given = {"given" if flag else "unknown" for flag in table.get("k_given", ())}
    k = _each(table, "k")
    return [
        _each(named, "backbone") + _each(named, "image_size", " at {} px") + _each(named, "crop", ", {}"),
        _each(named, "recipe", "{} recipe, ")
        + (views + _each(trained, "epochs", "{} epochs") or "no training")
        + adapter,
        ", ".join(_shared_settings(table)),
        f"k = {k}" if k.isdigit() else "",
        f"K {given.pop()}" if len(given) == 1 else "",
        _seeds(table),
        _each(table, "device") + _each(table, "precision", ", {}"),
    ]


def _shared_settings(table: pd.DataFrame) -> list[str]:
    return [word for word in table.settings.iloc[0] if word and all(word in words for words in table.settings)]


def _departures(table: pd.DataFrame) -> list[str]:
    """What differs within the table: a line on most rows of each data set, and one on each row that departs."""
    differing = [name for name in (*USUAL, "readout", "k", "split") if name in table and table[name].nunique() > 1]
    shared = _shared_settings(table)
    lines: list[str] = []
    by_variant: dict[Any, dict[Any, str]] = defaultdict(dict)
    for dataset, rows in table.groupby("dataset", sort=False):
        cells = dict(iter(rows.groupby("variant", sort=False)))
        values = {variant: [_each(cell, name, f"{name}={{}}") for name in differing] for variant, cell in cells.items()}
        usual = [mode(column) for column in zip(*values.values(), strict=True)] + _shared_settings(rows)
        if said := ", ".join(word for word in usual if word and word not in shared):
            lines.append(f"On {dataset}, unless a row says otherwise: {said}")
        for variant, cell in cells.items():
            own = [*values[variant], *_shared_settings(cell)]
            if "n_outliers" in cell and (cell.n_outliers > MANY_OUTLIERS * cell.n_images).any():
                own.append("over a quarter of the images are outliers (see threshold and min_size)")
            by_variant[variant][dataset] = ", ".join(word for word in own if word and word not in usual)
    for variant, said_on in by_variant.items():
        if len(set(said_on.values())) == 1:
            lines += [f"{variant}: {said}" for said in set(said_on.values()) if said]
        else:
            lines += [f"{variant} on {dataset}: {said}" for dataset, said in said_on.items() if said]
    return lines


def _seeds(table: pd.DataFrame) -> str:
    if table.seed.nunique() == 1:
        return f"seed {table.seed.iloc[0]}"
    if "variant" not in table:
        return f"{table.seed.nunique()} seeds"
    counts = table.groupby(["dataset", "variant"]).seed.nunique()
    return f"{counts.max()} seeds" if counts.nunique() == 1 else f"{counts.min()} to {counts.max()} seeds"


def _each(table: pd.DataFrame, column: str, phrase: str = "{}") -> str:
    """A column's distinct values inside `phrase`, or nothing if it has none."""
    values = table[column].dropna().unique() if column in table else []
    words = [value if isinstance(value, str) else f"{int(value):,}" for value in values]
    ordered = sorted(filter(None, words), key=lambda word: (len(word), word))  # so 50 comes before 200
    return phrase.format(" or ".join(ordered)) if ordered else ""


def summarise(run: Run) -> str:
    settings, metrics = run.manifest, run.metrics
    ks = ", ".join(map(str, metrics["expert_k"]))
    counts = ", ".join(map(str, metrics["expert_concepts"]))
    lines = [
        f"{describe_setting(run)} · {metrics['seconds']:.0f} s",
        f"Experts: k = {ks} found {counts} concepts",
    ]
    if "all" in metrics:
        lines += [
            "",
            "Accuracy on the unlabelled training images",
            f"{'':16}   All    Old    New  Names  Categories",
        ]
        stages = {"before (frozen)": "frozen_"}
        if settings["epochs"]:
            stages["after training"] = ""
        for title, prefix in stages.items():
            scores = (metrics[prefix + name] for name in ("all", "old", "new", "names"))
            cells = " ".join("     -" if score is None else f"{score:6.3f}" for score in scores)
            lines.append(f"{title:16}{cells}  {metrics[prefix + 'n_categories']:10}")
        lines.append("")
    if "test_all" in metrics:
        held_out = {"All": metrics["test_all"], "Old": metrics["test_old"], "New": metrics["test_new"]}
        cells = ", ".join(f"{name} {score:.3f}" for name, score in held_out.items() if score is not None)
        lines.append(f"Accuracy on the {metrics['n_test']:,} held-out images: {cells}")
    how = f"K = {settings['n_categories']} was given" if metrics["n_categories_given"] else "K was estimated"
    truth = f"; there are {metrics['n_classes']}" if "n_classes" in metrics else ""
    lines.append(f"Found {metrics['n_categories']} categories ({how}{truth}) and {metrics['n_outliers']} outliers")
    return "\n".join(lines)
