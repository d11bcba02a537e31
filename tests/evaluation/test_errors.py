from collections import Counter
from dataclasses import replace
from math import log

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mgce import clustering_accuracy
from mgce.config import DEFAULTS
from mgce.evaluation.errors import OUTCOMES, TAKEN_FOR, evaluate_run
from mgce.evaluation.plots import plot_classes, plot_confusion
from mgce.runs.folder import Run

# Cats and dogs are known. Two cats have a category to themselves, a dog is among the cats, and wolves pass for dogs.
ZOO = [
    ("cat", "cat", 4), ("cat", "new-002", 2), ("dog", "dog", 5), ("dog", "cat", 1), ("wolf", "dog", 4),
    ("fish", "new-001", 3), ("fish", "", 2),
]  # fmt: skip


def run_of(cells, known=("cat", "dog"), folder="pile"):
    """A run whose unlabelled images lie as (class, category, count) say, after a labelled one of each known class."""
    rows = [(name, name, "labelled") for name in known]
    for label, category, count in cells:
        rows += [(label, category, "known" if category in known else "new" if category else "outlier")] * count
    table = pd.DataFrame(rows, columns=["label", "category", "status"])
    table = table.assign(path=[f"{folder}/{i % 2}/{i // 2}.jpg" for i in table.index], confidence=1.0)
    new = sorted(set(table.category) - {"", *known})
    manifest = DEFAULTS | {"input": "images", "device": "cpu"}
    metrics = {"n_categories": len(known) + len(new), "n_categories_given": False, "k": 5, "expert_k": [5]}
    trace = {"concepts": np.zeros((1, 1, len(table)), int)}
    assignments, names = table[["path", "category", "status", "confidence"]], {"known": list(known), "new": new}
    return Run(manifest, assignments, metrics, pd.DataFrame(), trace, np.empty(0), {}, names), list(table.label)


def rows(table, *columns):
    return list(table[list(columns)].itertuples(index=False, name=None))


def test_a_case_worked_on_paper():
    found = evaluate_run(*run_of(ZOO))
    assert [found[name] for name in ("all", "old", "new")] == pytest.approx([12 / 21, 9 / 12, 3 / 9])
    assert found["per_class"] == pytest.approx({"cat": 4 / 6, "dog": 5 / 6, "fish": 3 / 5, "wolf": 0})
    assert rows(found.per_class, "label", "old", "images", *OUTCOMES) == [
        ("wolf", False, 4, 0, 4, 0, 0, 0),
        ("fish", False, 5, 3, 0, 0, 0, 2),
        ("cat", True, 6, 4, 0, 2, 0, 0),
        ("dog", True, 6, 5, 0, 0, 1, 0),
    ]
    assert rows(found.merged, "category", "label", "images") == [("dog", "dog", 5), ("dog", "wolf", 4)]
    assert rows(found.split, "label", "category", "images") == [("cat", "cat", 4), ("cat", "new-002", 2)]
    assert rows(found.old_and_new, "old", "images", *TAKEN_FOR) == [(True, 12, 9, 1, 2, 0), (False, 9, 0, 4, 3, 2)]
    assert (found["old_as_new"], found["new_as_old"], found["n_merged"], found["n_split"]) == (2, 4, 2, 1)
    assert "All 0.571, Old 0.750, New 0.333" in repr(found)

    # Of 210 pairs, 46 share a class, 50 a category, and 26 both. The two outliers share none.
    chance = 46 * 50 / 210
    assert found["ari"] == pytest.approx((26 - chance) / ((46 + 50) / 2 - chance))
    classes, categories, both = (
        -sum(n / 21 * log(n / 21) for n in sizes)
        for sizes in ([6, 6, 4, 5], [5, 2, 9, 3, 1, 1], [4, 2, 5, 1, 4, 3, 1, 1])
    )
    assert found["nmi"] == pytest.approx(2 * (classes + categories - both) / (classes + categories))


def test_a_small_class_inside_one_shard_of_a_large_one_is_merged():
    shards = [("krill", f"new-00{i}", 20 + i) for i in range(1, 5)]
    found = evaluate_run(*run_of([*shards, ("cat", "cat", 9), ("eel", "new-004", 3)], ["cat"]))
    assert rows(found.merged, "label", "images") == [("krill", 24), ("eel", 3)]
    assert rows(found.split, "category") == [("new-004",), ("new-003",), ("new-002",), ("new-001",)]


@settings(max_examples=20)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["cat", "dog", "x", "y"]), st.sampled_from(["cat", "dog", "n", "m", ""]), st.integers(1, 6)
        ),
        min_size=1,
        max_size=8,
    )
)
def test_every_table_accounts_for_every_image(cells):
    cells = [*cells, ("cat", "", 1)]
    run, truth = run_of(cells)
    found, sizes = evaluate_run(run, truth), Counter(truth[2:])
    numbers = [-1 if c == "" else ["cat", "dog", "m", "n"].index(c) for c in run.assignments.category[2:]]
    expected = clustering_accuracy(truth[2:], numbers, [name in ("cat", "dog") for name in truth[2:]])
    assert (found["all"], found["old"]) == pytest.approx(expected[:2])
    assert dict(zip(found.per_class.label, found.per_class[OUTCOMES].sum(axis=1), strict=True)) == sizes
    assert found.old_and_new[TAKEN_FOR].sum().sum() == sizes.total()
    assert (found.merged.groupby("category").size() >= 2).all()
    assert set(found.images.query("outcome == 'merged'").label) <= set(found.merged.label)
    assert set(found.images.query("outcome == 'split'").label) == set(found.split.label)


def test_a_run_of_outliers_alone_and_no_labels():
    found = evaluate_run(*run_of([("x", "", 3)], known=()))
    assert (found["all"], found["old"], found["n_merged"], found["n_split"]) == (1 / 3, None, 0, 0)


@pytest.mark.parametrize("folder", ["pile", "/home/me/pile", "C:\\pile"])
@pytest.mark.parametrize("whole_paths", [True, False])
def test_a_table_in_any_order_gives_what_a_list_gives(folder, whole_paths, tmp_path):
    run, truth = run_of(ZOO, folder=folder)
    paths = run.assignments.path if whole_paths else run.assignments.path.str.removeprefix(f"{folder}/")
    table = pd.DataFrame({"label": truth, "path": paths})[:1:-1]  # without the labelled images
    table.to_csv(tmp_path / "truth.csv", sep=";", index=False)
    assert (
        evaluate_run(run, tmp_path / "truth.csv").scores
        == evaluate_run(run, table).scores
        == evaluate_run(run, truth).scores
    )


def test_a_doubtful_truth_is_named():
    run, truth = run_of(ZOO)
    with pytest.warns(UserWarning, match="5 unlabelled images have no true class"):
        assert evaluate_run(run, [None if name == "fish" else name for name in truth])["all"] == 9 / 16
    with pytest.warns(UserWarning, match=r"1 labelled images have another class .* \('kitten', not 'cat'\)"):
        evaluate_run(run, [name.replace("cat", "kitten") for name in truth])
    with pytest.warns(UserWarning, match="none of the run's known classes"):
        evaluate_run(run, [None, None, *(f"a {name}" for name in truth[2:])])


@pytest.mark.parametrize(
    ("truth", "message"),
    [
        (None, "does not hold its images' true classes: give --truth"),
        ("nowhere.csv", "no table at nowhere.csv"),
        (["cat"], "one entry per image"),
        (["cat", "dog", *[None] * 21], "nothing to score"),
        (pd.DataFrame({"file": []}), "names the columns .path and truth"),
        (pd.DataFrame({"path": ["moon.jpg"], "label": ["cat"]}), "'moon.jpg' is no image"),
    ],
)
def test_a_truth_that_cannot_be_used_is_refused(truth, message):
    with pytest.raises((ValueError, OSError), match=message):
        evaluate_run(run_of(ZOO)[0], truth)


def test_a_run_stored_without_truth_takes_its_subfolders_only_if_they_give_its_score():
    run, truth = run_of(ZOO)
    run.assignments["path"] = [f"images/{name}/{i}.jpg" for i, name in enumerate(truth)]
    scored = replace(run, metrics=run.metrics | {"all": 12 / 21, "n_classes": 4})
    assert evaluate_run(scored).scores == evaluate_run(run, truth).scores
    for other in (run, replace(run, metrics=scored.metrics | {"all": 13 / 21})):
        with pytest.raises(ValueError, match="give --truth"):
            evaluate_run(other)


def test_the_scores_are_those_of_the_run(fitted, photos):
    model = fitted[0]
    found = evaluate_run(model.run_, photos[2])
    assert all(found[name] == model.metrics_[name] for name in ("all", "old", "new"))
    assert found.old_and_new["own class"][0] / found.old_and_new.images[0] == model.metrics_["names"]
    assert len(found.pictures) == 80


def test_different_classes_have_different_labels():
    long = [f"Chevrolet Silverado 1500 {cab} Cab 2012" for cab in ("Extended", "Regular")]
    names = ["0.5 mm", "1.5 mm", "2.5 mm", *long]
    found = evaluate_run(*run_of([(name, name, 2) for name in names], names))
    confusion, classes = plot_confusion(found).axes[0], plot_classes(found).axes[1]
    rows, columns, bars = (
        {tick.get_text() for tick in axis.get_ticklabels()}
        for axis in (confusion.yaxis, confusion.xaxis, classes.yaxis)
    )
    assert rows == columns > set(names[:3])
    assert len(rows) == len(bars) == 5
