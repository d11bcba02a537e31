"""Another program's clusters, scored as they stand."""

import json

import numpy as np
import pandas as pd
import pytest

from mgce import MGCE, clustering_accuracy, evaluate, load_dataset
from mgce.cli import main

# Cats are known, and one has a label. The last two images are held out.
SPLIT = pd.DataFrame(
    {
        "path": [f"{i}.jpg" for i in range(10)],
        "label": ["cat"] + [""] * 9,
        "truth": ["cat"] * 4 + ["dog"] * 4 + ["cat", "dog"],
        "is_old": [True] * 4 + [False] * 4 + [True, False],
        "held_out": [False] * 8 + [True] * 2,
    }
)
THEIRS = pd.DataFrame({"path": SPLIT.path[:8], "category": [5, 0, 0, 0, 0, 1, 1, -1]})


def test_a_case_worked_on_paper(tmp_path, capsys):
    SPLIT.to_csv(split := tmp_path / "split.csv", index=False)
    THEIRS[::-1].to_csv(theirs := tmp_path / "theirs.csv", index=False)
    assert main(["evaluate", str(theirs), "--truth", str(split), "--out", str(tmp_path / "out")]) == 0
    scores = json.loads((tmp_path / "out/evaluation.json").read_text())
    # The labelled cat is not scored. The cluster of two dogs is kept, however small, and the outlier is wrong.
    assert [scores[name] for name in ("all", "old", "new", "n_categories")] == [5 / 7, 1, 2 / 4, 3]
    assert "All 0.714" in capsys.readouterr().out
    assert not {"old_as_new", "test_all"} & scores.keys()
    assert evaluate(THEIRS[1:], SPLIT)["all"] == 5 / 7


def test_held_out_images_get_a_matching_of_their_own():
    tested = pd.DataFrame({"path": ["8.jpg", "9.jpg"], "category": [1, 0]})
    found = evaluate(pd.concat([THEIRS, tested]), SPLIT)
    assert (found["all"], found["test_all"]) == (5 / 7, 1)


def test_only_clusters_that_bear_names_are_taken_for_old_or_new():
    assert evaluate(THEIRS.replace({"category": {0: "cat"}}), SPLIT)["new_as_old"] == 1
    assert evaluate(THEIRS, SPLIT.replace({"cat": "0", "dog": "1"})).old_and_new is None


def test_a_truth_that_is_no_split_scores_every_image_and_says_so():
    with pytest.warns(UserWarning, match="every image is scored"):
        found = evaluate(THEIRS, pd.DataFrame({"path": SPLIT.path, "label": SPLIT.truth})[:8])
    assert (found["all"], found["old"]) == (5 / 8, None)


def test_what_would_change_the_score_in_silence_is_named():
    with pytest.warns(UserWarning, match="every image is scored$"):
        evaluate(THEIRS, SPLIT.drop(columns="label"))
    with pytest.warns(UserWarning, match="'NA'"):
        evaluate(THEIRS.replace({"category": {-1: "NA"}}), SPLIT)


def test_an_accent_stored_apart_from_its_letter_makes_no_other_class():
    whole, apart = "Rötel", "Ro\u0308tel"
    truth = SPLIT.assign(truth=[whole, apart] * 2 + ["dog"] * 4 + [whole, "dog"])
    assert evaluate(THEIRS, truth)["all"] == 5 / 7
    vectors = np.repeat(np.eye(2), 10, axis=0) + np.random.default_rng(0).normal(0, 0.01, (20, 2))
    model = MGCE(k=5, verbose=False).fit_vectors(vectors, [whole] * 3 + [None] * 17)
    assert model.evaluate([apart] * 10 + ["dog"] * 10).images.old.sum() == 7


def test_a_runs_own_table_scores_as_the_run_does(fitted, photos):
    model, folder = fitted
    truth = pd.DataFrame({"path": photos[0], "label": [*photos[2][:-5], *["pink"] * 5]})
    assert evaluate(folder / "assignments.csv", truth).scores == model.evaluate(truth).scores
    split = truth.assign(truth=truth.label, label=photos[1])
    assert evaluate(model.assignments_[["path", "category"]], split).scores == model.evaluate(split).scores


def test_a_dataset_is_a_truth_and_brings_its_images():
    data = load_dataset("demo").cut(10)
    found = evaluate(pd.DataFrame({"path": data.paths, "cluster": data.truth // 2}), data)
    assert (found["n_images"], found["n_categories"], found["n_merged"]) == ((~data.labelled).sum(), 25, 50)
    assert len(found.pictures) == len(data)


@pytest.mark.parametrize(
    ("predictions", "truth", "message"),
    [
        (THEIRS[:-2], SPLIT, "lacks 2 of the images to score, first 6.jpg"),
        (THEIRS.replace("0.jpg", "8.jpg"), SPLIT, "lacks 1 of the images to score, first 9.jpg"),
        (THEIRS.replace("0.jpg", "1.jpg"), SPLIT, "row 3: '1.jpg' is in another cluster"),
        (THEIRS.replace("0.jpg", "moon.jpg"), SPLIT, "row 2: 'moon.jpg' is no image"),
        (THEIRS.assign(category=""), SPLIT, "puts no image in a category"),
        (THEIRS[["path"]], SPLIT, "path and category"),
        (THEIRS, None, "scored against --truth"),
        (THEIRS, SPLIT.replace("0.jpg", "1.jpg"), "row 3: '1.jpg' has a row already"),
        (THEIRS, SPLIT.assign(held_out="perhaps"), "neither true nor false"),
    ],
)
def test_a_bad_table_is_refused_and_nothing_is_written(predictions, truth, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        evaluate(predictions, truth, tmp_path / "out")
    assert not (tmp_path / "out").exists()


# Under this other split, the second cat has the label.
OTHER = SPLIT.assign(label=["", "cat"] + [""] * 8)[:8]
STATUS = ["known", "labelled"] + ["new"] * 6


@pytest.mark.parametrize(
    ("shown", "message"),
    [
        ({"status": STATUS}, "0.jpg is not labelled there, and is in the truth .2 such"),
        ({"Status": ["Labeled"] * 2 + ["new"] * 6}, "1.jpg is labelled there"),
        ({"split": ["unlabelled", "labelled"] + ["unlabelled"] * 6}, "labelled"),
        ({"label": OTHER.label}, "labelled"),
        ({"Label": OTHER.label.replace("", "-1")}, "labelled"),
        ({"is_labeled": OTHER.label != ""}, "labelled"),
        ({"is_old": True}, "4.jpg is of a known class there"),
        ({"status": "known", "category": ["cat"] * 4 + ["dog"] * 4}, "4.jpg is of a known class there"),
        ({"held_out": [0] * 7 + [1]}, "7.jpg is held out there"),
    ],
)
def test_a_table_that_shows_another_split_is_refused(shown, message):
    with pytest.raises(ValueError, match=f"made under another split: .*{message}"):
        evaluate(THEIRS.assign(**shown), SPLIT)


def test_a_table_that_trained_on_the_held_out_images_is_refused(tmp_path):
    whole = SPLIT[["path"]].assign(category=SPLIT.truth, status=["labelled"] + ["clustered"] * 9)
    whole.to_csv(tmp_path / "assignments.csv")
    for theirs in (tmp_path / "assignments.csv", whole.assign(split="train")):
        with pytest.raises(ValueError, match=r"8\.jpg is not held out there"):
            evaluate(theirs, SPLIT.rename(columns={"held_out": "is_test"}))


def test_a_table_that_shows_this_split_or_none_is_scored():
    same = SPLIT[:8].assign(category=THEIRS.category)
    statuses = [["labelled"] + ["new"] * 7, ["unreadable"] + ["new"] * 7, "ok"]
    others = [{"label": same.truth}, {"label": ["", "dog"] * 4}, {"split": ["train"] + ["test"] * 7}]
    for theirs in (same, *(same.assign(status=s) for s in statuses), *(THEIRS.assign(**more) for more in others)):
        assert evaluate(theirs, SPLIT)["all"] == 5 / 7
    assert evaluate(same, same[["path", "truth"]])["old"] == 1  # a truth that is no split takes the table's


def test_a_table_of_another_splits_unlabelled_images_is_noticed():
    with pytest.raises(ValueError, match=r"lacks 1 .* under this split"):
        evaluate(THEIRS.drop(1), SPLIT)
    with pytest.warns(UserWarning, match="only some labelled images"):
        evaluate(THEIRS[1:], SPLIT.assign(label=["cat"] * 2 + [""] * 8))


def test_two_spellings_of_a_cluster_are_one_or_are_named():
    assert evaluate(THEIRS.assign(category=["5", "0", "0.0", "0", "0,0", "1.0", "1", "-1.0"]), SPLIT)["all"] == 5 / 7
    with pytest.warns(UserWarning, match="'A' and 'a'"):
        evaluate(THEIRS.assign(category=list("Aaaabbbb")), SPLIT)


def test_a_matching_that_ties_falls_as_in_a_run():
    truth, labelled = ["dog", "cat", "cat"], ["", "", "cat"]
    split = pd.DataFrame({"path": ["a", "b", "c"], "truth": truth, "label": labelled})
    for order in (split, split[::-1]):
        found = evaluate(split[["path"]].assign(category="x"), order)
        assert (found["old"], found["new"]) == (1, 0) == clustering_accuracy(truth[:2], [0, 0], [False, True])[1:]
