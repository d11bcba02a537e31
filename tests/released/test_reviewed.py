"""A run of `plus`, its review and its second round, as commit 8e55f31 stored them (see make_reviewed.py)."""

import shutil

import numpy as np
import pandas as pd
import pytest
from released.make_reviewed import HERE, MACHINE, new_pictures

from mgce import MGCE, Review
from mgce.backbone import weights


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.setattr(weights, "hf_hub_download", lambda *_: HERE / "stored/weights.safetensors")
    return shutil.copytree(HERE / "reviewed", tmp_path / "reviewed")


def rows(table):
    return table[["path", "category", "status"]].to_numpy().tolist()


def then(file):
    return pd.read_csv(HERE / "reviewed" / file, keep_default_na=False)


def test_the_review_opens_whole(stored):
    assert rows(Review.open(stored / "run-round-2").table) == rows(then("table-2.csv"))


def test_the_round_predicts_as_it_did(stored):
    (stored / "run-round-2/review.jsonl").unlink()
    now = MGCE.load(stored / "run-round-2", **MACHINE).predict(new_pictures())
    assert now.category.tolist() == then("predicted.csv").category.tolist()
    np.testing.assert_allclose(now.novelty, then("predicted.csv").novelty, atol=0.02)
