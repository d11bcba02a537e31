"""The one line that says what a figure, a table or a report was measured on."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

if TYPE_CHECKING:
    from mgce.runs.folder import Run

CROPS = {"centre": "central square", "whole": "whole frame"}


def describe_setting(*runs: "Run") -> str:
    """Of one finished run, or of several that stand in one figure. What differs among them reads "2 or 4 views"."""
    return describe_table(pd.DataFrame(map(_as_row, runs)))


def describe_table(table: pd.DataFrame) -> str:
    """The same, of a table with a row per run, as a study has it. A column that the table lacks is not mentioned."""
    trained = table[table.epochs > 0]
    k = _each(table, "k")
    given = {"given" if flag else "unknown" for flag in table.k_given}
    parts = [
        _images(table),
        _features(table),
        _training(trained) if len(trained) else f"{_each(table, 'recipe', '{} recipe, ')}no training",
        _each(table, "own_code") if "own_code" in table and table.own_code.nunique() == 1 else "",
        f"k = {k}" if k.isdigit() else "",
        f"K {given.pop()}" if len(given) == 1 else "",
        _seeds(table),
        _each(table, "device") + _each(table, "precision", ", {}"),
    ]
    return " · ".join(filter(None, parts))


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
            words.append(f"{name.replace('_', ' ')} {value}")
    return ", ".join(words)


def _as_row(run: "Run") -> dict[str, Any]:
    manifest, metrics = run.manifest, run.metrics
    code = [f"{name} {manifest[name].rpartition('@')[0]}" for name in ("extra_loss", "clusterer") if manifest.get(name)]
    row = manifest | {
        "dataset": manifest.get("benchmark"),
        "split": describe_split(manifest.get("split")),
        "n_images": len(run.assignments),
        "n_classes": metrics.get("n_classes"),
        "backbone": Path(manifest["backbone"]).name,
        "own_code": ", ".join(code),
        "k": metrics["k"],
        "k_given": metrics["n_categories_given"],
    }
    if manifest.get("input") == "vectors":
        row |= {"backbone": f"vectors of {run.embeddings.shape[1]} numbers", "image_size": None, "crop": None}
    return row


def _images(table: pd.DataFrame) -> str:
    counts = _each(table, "n_images", "{} images") + _each(table, "n_classes", ", {} classes")
    if "split" in table and table.split.fillna("").nunique() > 1:
        counts += "; several splits"
    else:
        counts += _each(table, "split", "; own split: {}")
    name = _each(table, "dataset")
    return f"{name} ({counts})" if name else counts


def _features(table: pd.DataFrame) -> str:
    named = table.replace({"crop": CROPS})
    return _each(named, "backbone") + _each(named, "image_size", " at {} px") + _each(named, "crop", ", {}")


def _training(table: pd.DataFrame) -> str:
    named = table.replace({"views": {0: "fresh"}})
    views = "1 view, " if _each(named, "views") == "1" else _each(named, "views", "{} views, ")
    budget = _each(named, "recipe", "{} recipe, ") + views + _each(named, "epochs")
    adapter = " of an adapter on its frozen features" if _each(table, "trains") == "adapter" else ""
    return f"{budget} epochs{adapter}"


def _seeds(table: pd.DataFrame) -> str:
    if table.seed.nunique() == 1:
        return f"seed {table.seed.iloc[0]}"
    counts = table.groupby("variant").seed.nunique() if "variant" in table else pd.Series([table.seed.nunique()])
    return f"{counts.max()} seeds" if counts.nunique() == 1 else f"{counts.min()} to {counts.max()} seeds"


def _each(table: pd.DataFrame, column: str, phrase: str = "{}") -> str:
    """A column's distinct values inside `phrase`, or nothing if it has none."""
    values = table[column].dropna().unique() if column in table else []
    words = [value if isinstance(value, str) else f"{int(value):,}" for value in values]
    words = sorted(filter(None, words), key=lambda word: (len(word), word))  # so 50 comes before 200
    return phrase.format(" or ".join(words)) if words else ""
