"""Two linked rounds with their label table, and a split file, as 0.2.0 stored them (see make_linked.py)."""

import shutil

import pandas as pd
import pytest
from released.make_linked import SETTINGS, write_classes
from released.make_reviewed import HERE, MACHINE, write_photos

from mgce import MGCE, Review, discover, load_dataset, update
from mgce.backbone import weights
from mgce.data.split_file import split_table


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setattr(weights, "hf_hub_download", lambda *_: HERE / "stored/weights.safetensors")
    write_photos(tmp_path / "moved/photos")
    return shutil.copytree(HERE / "linked", tmp_path / "moved", dirs_exist_ok=True)


def then(file):
    return pd.read_csv(HERE / "linked" / file, keep_default_na=False)


def test_both_rounds_open_whole_from_either_path(project):
    for run in (project / "runs/first", project / "runs/second"):
        pd.testing.assert_frame_equal(Review.open(run).table, then("table-2.csv"))
        pd.testing.assert_frame_equal(Review.open(run, round=1).table, then("table-1.csv"))


def test_it_goes_on_with_the_photographs_and_the_table_where_they_are_now(project):
    with (project / "labels.csv").open("a") as table:
        table.write("unlabelled/cyan0.bmp,sea\n")
    now = update(project / "runs/first", project / "runs/third", **MACHINE).assignments_.set_index("path")
    named = now.category[[f"unlabelled/{name}.bmp" for name in ("blue0", "yellow7", "cyan0", "red7")]]
    assert named.tolist() == ["sky", "gold", "sea", ""]
    assert Review.open(project / "runs/first").round.number == 3


def test_its_second_round_does_not_follow_a_first_that_was_made_anew(project):
    shutil.rmtree(first := project / "runs/first")
    discover(project / "photos", first, project / "labels.csv", n_categories=3, **SETTINGS)
    assert MGCE.load(first, **MACHINE).metrics_["n_categories"] == 3


def test_the_split_file_gives_its_split(tmp_path):
    data = load_dataset(write_classes(tmp_path / "classes"), split=HERE / "linked/split.csv")
    assert (len(data), len(data.test)) == (36, 12)
    pd.testing.assert_frame_equal(split_table(data), then("split.csv"))
