"""A run of `plus`, its review and its second round, as commit 8e55f31 stored them (see make_reviewed.py)."""

import shutil

import numpy as np
import pandas as pd
import pytest
from released.make_reviewed import HERE, MACHINE, new_pictures, write_photos

from mgce import MGCE, Review, update
from mgce.backbone import weights


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.setattr(weights, "hf_hub_download", lambda *_: HERE / "stored/weights.safetensors")
    return shutil.copytree(HERE / "reviewed", tmp_path / "reviewed")


def rows(table):
    return table[["path", "category", "status"]].to_numpy().tolist()


def then(file):
    return pd.read_csv(HERE / "reviewed" / file, keep_default_na=False)


def test_the_review_opens_whole_from_any_path(stored):
    for path in (stored / "run", stored / "run-round-2"):
        assert rows(Review.open(path).table) == rows(then("table-2.csv"))
        assert rows(Review.open(path, round=1).table) == rows(then("table-1.csv"))
    with pytest.raises(ValueError, match="takes no action"):
        Review.open(stored / "run", round=1).junk(0)


def test_a_late_action_on_the_first_round_no_longer_hides_the_second(stored):
    with (stored / "run/review.jsonl").open("a") as journal:
        journal.write('{"action": "undo", "said": "Undone", "at": "red"}\n')
    with pytest.warns(UserWarning, match="went on after"):
        assert rows(Review.open(stored / "run").table) == rows(then("table-2.csv"))


def test_its_table_may_have_been_edited_and_sorted(stored):
    table = pd.read_csv(file := stored / "run-round-2/assignments.csv", keep_default_na=False)
    table.loc[table.path == "unlabelled/red3.bmp", "category"] = "green"
    table.sort_values("novelty").to_csv(file, index=False)
    assert rows(MGCE.load(stored / "run", **MACHINE).assignments_) == rows(table)


def test_it_goes_on_into_a_third_round(stored):
    update(stored / "run", stored / "third", write_photos(stored / "photos"), epochs=0, **MACHINE)
    review = Review.open(stored / "run")
    now, before = review.table.set_index("path"), then("table-2.csv").set_index("path")
    assert (review.round.number, now.status["unlabelled/green7.bmp"]) == (3, "junk")  # it was away in round 2
    decided = before.index[before.status.isin(["labelled", "junk"]) | before.index.str.contains("violet")]
    assert now.category[decided].tolist() == before.category[decided].tolist()


def test_predict_gives_the_reviewed_names(stored):
    now = MGCE.load(stored / "run", **MACHINE).predict(new_pictures())
    assert now.category.tolist() == then("predicted.csv").category.replace("new-002", "sea").tolist()


def test_the_round_predicts_as_it_did(stored):
    (stored / "run-round-2/review.jsonl").unlink()
    now = MGCE.load(stored / "run-round-2", **MACHINE).predict(new_pictures())
    assert now.category.tolist() == then("predicted.csv").category.tolist()
    np.testing.assert_allclose(now.novelty, then("predicted.csv").novelty, atol=0.02)
