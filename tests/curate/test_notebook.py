"""Notebook 9, on the tiny backbone."""

from pathlib import Path

import pandas as pd
import pytest
from lessons import notebook_file, run_all
from PIL import Image


def test_it_goes_on_with_a_review_through_a_round_an_added_photograph_and_a_new_name(tiny, tmp_path):
    parameters = {"settings": tiny | {"epochs": 0, "workers": 1}, "per_class": 10, "out": tmp_path, "trust": False}
    first = run_all(notebook_file(9), parameters)
    assert not (first["run"] / "review.jsonl").exists()
    first["update"](first["run"], second_round := first["home"] / "round-2")  # before any decision
    first["Review"].open(second_round).move(path := first["guesses"].path.iloc[0], "mine")
    Image.open(first["photos"] / path).rotate(90).save(first["photos"] / "added.png")
    renamed = first["photos"].rename(tmp_path / "renamed")
    workbench = run_all(notebook_file(9), parameters | {"folder": renamed})["workbench"]
    review = workbench.review
    assert f"read from {renamed}." in workbench.opening["said"]
    (saved,) = first["home"].glob("*.csv")
    assert pd.read_csv(saved).query("decided_by == 'person'").path.tolist() == [path]
    assert review.folder == second_round
    assert review.table.query("category == 'mine'").path.tolist() == [path]


@pytest.mark.parametrize("given", [{"dataset": 2024, "known": 1}, {"folder": 2024}], ids=["practice", "own"])
def test_it_takes_names_that_papermill_has_made_numbers(given, tiny, photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for file, label, true in zip(*photos, strict=True):
        name = {"red": "001", "green": "002"}.get(true, true) if label or "dataset" in given else "unlabelled"
        Path("2024", name).mkdir(parents=True, exist_ok=True)
        Path("2024", name, file.name).write_bytes(file.read_bytes())
    model = run_all(notebook_file(9), given | {"settings": tiny | {"epochs": 0, "workers": 1}})["model"]
    assert sorted(model.run_.names["known"]) == (["001"] if "known" in given else ["001", "002", "blue"])
