"""`mgce compare`: what changed between runs. Each is compared with the first."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from mgce.data.images import ImageLike
from mgce.evaluation.curves import from_frozen, plot_curves
from mgce.evaluation.errors import Evaluation, evaluate_run
from mgce.evaluation.evaluate import clear_folder, write_tables
from mgce.evaluation.inputs import RunLike, open_run, pictures_of_run
from mgce.evaluation.truth import Truth
from mgce.metrics import matched
from mgce.runs.assignments import unique_keys
from mgce.runs.caption import describe_setting
from mgce.runs.folder import Run
from mgce.runs.places import Place
from mgce.viz.sheets import sheet
from mgce.viz.style import FAINT, INK, NEW, OLD, Plot, canvas, caption, short_names, styled

SUMMARY = "comparison.txt"
TABLES, PLOTS = ("settings", "scores", "classes", "moved"), ("curves", "classes", "moved")
NOT_SETTINGS = {"format_version", "chosen", "verbose", "report", "workers"}
SCORES = ["all", "old", "new", "frozen_all", "n_categories", "k"]
CHANGE_COLOURS = {"won": "#117733", "lost": "#882255", "": FAINT}
MOST_CLASSES, MOST_MOVES, COLUMNS = 10, 6, 12


@dataclass(frozen=True, repr=False)
class Comparison:
    """docs/analysis.md describes the tables."""

    settings: pd.DataFrame  # a row per setting that differs, a column per run
    scores: pd.DataFrame  # a row per run
    classes: pd.DataFrame | None  # a row per later run and class; None without the true classes
    moved: pd.DataFrame  # a row per later run and image that changed company
    histories: dict[str, pd.DataFrame]
    pictures: dict[str, ImageLike]
    setting: str

    def __repr__(self) -> str:
        first, *later = self.histories
        lines = [
            self.settings.to_string(index=False) if len(self.settings) else "The settings are the same.",
            "",
            self.scores.to_string(index=False, float_format="{:.3f}".format),
            "",
        ]
        for name in later:
            lines.append(f"From {first} to {name}, {(self.moved.run == name).sum():,} images moved.")
            if self.classes is not None:
                gain = self.classes.gain[self.classes.run == name]
                lines[-1] += f" Of {len(gain):,} classes, {(gain > 0).sum():,} won and {(gain < 0).sum():,} lost."
        return "\n".join(lines)

    def plot_curves(self) -> Plot:
        return caption(plot_curves(self.histories), self.setting)

    @styled
    def plot_classes(self) -> Plot:
        """The classes that won the most accuracy, and those that lost the most."""
        if self.classes is None:
            raise ValueError("these runs do not hold their images' true classes: give compare() a truth")
        first, *later = self.histories
        short = short_names(self.classes.label)
        figure, axes = canvas(4.2 * len(later) + 0.6, len(later), squeeze=False)
        for ax, name in zip(axes.flat, later, strict=True):
            own = self.classes[self.classes.run == name]
            won, lost = own[own.gain > 0], own[own.gain < 0]
            shown = pd.concat([won.head(MOST_CLASSES), lost.tail(MOST_CLASSES)])
            bars = ax.barh(range(len(shown)), 100 * shown.gain, color=[OLD if old else NEW for old in shown.old])
            ax.bar_label(bars, [f"{row.before:.0%} → {row.after:.0%}" for row in shown.itertuples()], padding=3, size=8)
            ax.axvline(0, color=INK, linewidth=0.8)
            ax.set_yticks(range(len(shown)), shown.label.map(short))
            ax.set_title(f"From {first} to {name}: {len(won)} of {len(own)} classes won and {len(lost)} lost")
            ax.set(xlabel="largest changes in accuracy, in points (blue is old, orange is new)", xmargin=0.15)
            ax.use_sticky_edges = False
            ax.invert_yaxis()
        return caption(figure, self.setting)

    @styled
    def plot_moved(self) -> Plot:
        """The images behind the commonest moves from one category to another."""
        if not self.pictures:
            raise ValueError("the runs' images are not at hand: give compare() their folder as data")
        moved = self.moved[self.moved.path.isin(self.pictures.keys())]
        moves = sorted(moved.groupby(["run", "before", "after"]), key=lambda move: -len(move[1]))[:MOST_MOVES]
        rows, short = max(len(moves), 1), short_names({*moved.before, *moved.after}, 32)
        figure, axes = canvas(0.9 + 1.1 * rows, rows, squeeze=False)
        axes[0, 0].set_axis_off()
        for ax, ((name, before, after), images) in zip(axes.flat, moves, strict=False):
            shown = images[:COLUMNS]
            sheet(ax, [self.pictures[path] for path in shown.path], list(shown.change.map(CHANGE_COLOURS)), COLUMNS)
            source, target = (short[category] or "no category" for category in (before, after))
            title = f"{len(images)} images: {source} ({self.scores.run[0]}) → {target} ({name})"
            ax.set_title(title + ("; the same name, but other company" if before == after else ""), fontsize=9, pad=3)
        borders = "" if self.classes is None else "; a green border is won, a red one lost"
        title = f"The commonest moves between categories ({len(self.moved):,} images moved{borders})"
        figure.suptitle(title if len(self.moved) else "No image moved")
        return caption(figure, self.setting)


def compare(
    runs: Sequence[RunLike] | Mapping[str, RunLike],
    out: Place | None = None,
    *,
    truth: Truth = None,
    data: Place | None = None,
) -> Comparison:
    """What changed from the first run to each of the others.

    Args:
        runs: fitted models or finished runs' folders, as a list or under names of your own.
        out: a folder for the tables and the plots. An earlier comparison in it is replaced.
        truth: as for `evaluate`. Runs that have no true classes are compared without accuracies.
        data: as for `evaluate`.
    """
    opened = {name: open_run(run) for name, run in _named(runs).items()}
    results = {name: run for name, (run, _) in opened.items()}
    scored = truth is not None or all("all" in run.metrics for run in results.values())
    errors = {name: evaluate_run(run, truth, data=data) for name, run in results.items() if scored}
    first, *later = results
    comparison = Comparison(
        settings=_differing_settings(results),
        scores=_scores(results, errors),
        classes=pd.concat([_classes(errors, first, name) for name in later], ignore_index=True) if scored else None,
        moved=pd.concat([_moved(results, errors, first, name) for name in later], ignore_index=True),
        histories={name: from_frozen(run) for name, run in results.items()},
        pictures=pictures_of_run(*opened[first], data),
        setting="\n".join(f"{name}: {describe_setting(run)}" for name, run in results.items()),
    )
    if out is not None:
        folder = clear_folder(out, SUMMARY, TABLES, PLOTS, inputs=[truth])
        (folder / SUMMARY).write_text(f"{comparison}\n", encoding="utf-8", errors="replace")
        write_tables(folder, comparison, TABLES)
        comparison.plot_curves().save(folder / "curves")
        if scored:
            comparison.plot_classes().save(folder / "classes")
        if comparison.pictures:
            comparison.plot_moved().save(folder / "moved")
    return comparison


def _named(runs: Sequence[RunLike] | Mapping[str, RunLike]) -> Mapping[str, RunLike]:
    """A folder is called by its name, where that tells the runs apart."""
    if isinstance(runs, str) or not isinstance(runs, Sequence | Mapping) or len(runs) < 2:
        raise ValueError("it takes two runs or more to compare; from Python, give them as a list")
    if isinstance(runs, Mapping):
        return {str(name): run for name, run in runs.items()}
    names = [Path(run).absolute().name if isinstance(run, Place) else "run" for run in runs]
    if len(set(names)) < len(names):
        names = [f"{name} {number}" for number, name in enumerate(names, 1)]
    return dict(zip(names, runs, strict=True))


def _differing_settings(runs: dict[str, Run]) -> pd.DataFrame:
    """Of all that config.json records, which includes the split, the device and the libraries' versions."""
    columns = {}
    for name, run in runs.items():
        recorded = {key: value for key, value in run.manifest.items() if key not in NOT_SETTINGS}
        columns[name] = pd.json_normalize(recorded).astype(object).iloc[0].map(str)
    table = pd.DataFrame(columns).fillna("not recorded")
    return table[table.nunique(axis=1) > 1].reset_index(names="setting", allow_duplicates=True)


def _scores(runs: dict[str, Run], errors: dict[str, Evaluation]) -> pd.DataFrame:
    rows = [run.metrics | (errors[name].scores if errors else {}) for name, run in runs.items()]
    table = pd.DataFrame(rows, list(runs)).reindex(columns=SCORES).dropna(axis=1, how="all")
    return table.reset_index(names="run")


def _classes(errors: dict[str, Evaluation], first: str, name: str) -> pd.DataFrame:
    """Each class's accuracy in both runs. The largest gain comes first."""
    before, after = (errors[run].per_class.set_index("label") for run in (first, name))
    table = after[["old"]].assign(before=before.accuracy, after=after.accuracy).dropna()
    table = table.assign(run=name, gain=table.after - table.before).reset_index()
    table = table.sort_values(["gain", "label"], ascending=[False, True])
    return table[["run", "label", "old", "before", "after", "gain"]]


def _moved(runs: dict[str, Run], errors: dict[str, Evaluation], first: str, name: str) -> pd.DataFrame:
    """The images, unlabelled in both runs, that lie outside the best matching of one's categories with the other's."""
    before, after = (_unlabelled(runs[run], errors.get(run)) for run in (first, name))
    both = before.merge(after, on=["key", "path"], suffixes=("_before", ""))
    both = both.rename(columns={"category_before": "before", "category": "after"})
    if both.empty:
        raise ValueError(f"{first} and {name} share no unlabelled image, by its path, so they cannot be compared")
    placed = (both.before != "") & (both.after != "")
    stayed = both.before == both.after  # an outlier stays only if it is one in both runs
    stayed[placed] = matched(both.before[placed], pd.factorize(both.after[placed])[0], stayed[placed])
    was_right, is_right = both.outcome_before == "right", both.outcome == "right"
    both["change"] = np.select([is_right & ~was_right, was_right & ~is_right], ["won", "lost"], "")
    return both[~stayed].assign(run=name)[["run", "path", "label", "before", "after", "change"]]


def _unlabelled(run: Run, errors: Evaluation | None) -> pd.DataFrame:
    """Its unlabelled images, with their class and outcome where known. `key` tells apart those that share a path."""
    table = run.assignments.assign(key=unique_keys(run.assignments.path), label="", outcome="")
    if errors:
        table.loc[errors.rows, ["label", "outcome"]] = errors.images[["label", "outcome"]].to_numpy()
    return table.query("status not in ('labelled', 'unreadable')")
