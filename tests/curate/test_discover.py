"""A curator's round: discover, read the report, review, run again, predict, export."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from mgce import MGCE, Review, discover
from mgce.bank import fill as bank
from mgce.cli import main
from mgce.config import resolve
from mgce.curate.findings import classes_to_hide, rediscovery
from mgce.runs import folder as runs
from mgce.runs.assignments import read_assignments

NAMES = {"red": "<img src=x onerror=alert(1)>", "green": "=1+1", "blue": "007"}


@pytest.fixture(scope="module")
def folder(photos, tmp_path_factory):
    """`photos` as a user's folder, with awkward names, a broken file, and one red image filed as blue."""
    root = tmp_path_factory.mktemp("mine") / "photos"
    for file, label in zip(*photos[:2], strict=True):
        (place := root / NAMES.get("blue" if file.stem == "red1" else label, "unlabelled")).mkdir(
            parents=True, exist_ok=True
        )
        shutil.copy(file, place / file.name.replace("yellow0", '"><script>alert(2)'))
    (root / "broken.jpg").write_bytes(b"\xff\xd8\xff")
    return root


def contents(folder):
    return {file: (file.read_bytes(), file.stat().st_mtime_ns) for file in folder.rglob("*") if file.is_file()}


@pytest.fixture(scope="module")
def run(folder, flags):
    before = contents(folder)
    assert main(["discover", str(folder), "--out", str(folder.parent / "run"), *flags, "--report"]) == 0
    assert contents(folder) == before
    return folder.parent / "run"


pytestmark = pytest.mark.filterwarnings("ignore:1 unreadable")


def test_known_classes_keep_their_names_and_new_ones_are_numbered(run):
    table = read_assignments(run / "assignments.csv").set_index("path")
    assert table.category[[f"unlabelled/{colour}2.png" for colour in NAMES]].tolist() == list(NAMES.values())
    assert set(table.category[["unlabelled/yellow2.png", "unlabelled/grey2.png"]]) == {"new-001", "new-002"}
    assert table.loc["007/red1.png", ["category", "status", "confidence"]].tolist() == ["007", "labelled", 1]
    assert table.status["broken.jpg"] == "unreadable"
    assert json.loads((run / "config.json").read_text())["recipe"] == "plus"


def test_a_review_feeds_the_next_run_which_computes_only_added_images(run, folder, tiny, tmp_path, monkeypatch):
    review = Review(run)
    category = review.table.set_index("path").category
    yellow, grey = category[["unlabelled/yellow2.png", "unlabelled/grey2.png"]]
    review.name(yellow, "-gold")
    review.move("007/red1.png", NAMES["red"])
    review.reject(grey)
    review.save(tmp_path / "labels.csv")
    assert review.categories.to_dict() == dict.fromkeys([*NAMES.values(), "-gold"], 16)

    more = shutil.copytree(folder, tmp_path / "more")
    for i in range(3):
        Image.new("RGB", (40, 40), (230, 220 - i, 41)).save(more / f"added{i}.png")
    encoded, encode = [], bank.encode
    monkeypatch.setattr(bank, "encode", lambda trunk, crops, c: (encoded.extend(crops), encode(trunk, crops, c))[1])
    table = discover(more, tmp_path / "second", tmp_path / "labels.csv", **tiny).assignments_.set_index("path")
    assert len(encoded) == 3 * tiny["views"]
    assert table.category[["unlabelled/yellow2.png", "007/red1.png"]].tolist() == ["-gold", NAMES["red"]]
    with pytest.raises(FileExistsError):
        Review(run).save(tmp_path / "labels.csv")


def test_predict_needs_only_the_run_folder(folder, tiny, photos, tmp_path, empty_cache, capsys):
    weights = shutil.copy(tiny["backbone"], tmp_path / "weights.safetensors")
    discover(folder, tmp_path / "run", **tiny | {"backbone": weights})
    moved = shutil.move(tmp_path / "run", tmp_path / "moved")
    weights.unlink()
    (new := tmp_path / "new/day 1").mkdir(parents=True)
    Image.open(photos[0][18]).rotate(180).save(new / "a.png")
    Image.fromarray(np.indices((32, 32)).sum(0) % 2 > 0).save(new / "b.png")
    for _ in range(2):
        assert main(["predict", str(moved), str(new.parent), "--out", str(tmp_path / "new.csv")]) == 0
    rows = read_assignments(tmp_path / "new.csv").to_numpy()[:, :3].tolist()
    assert rows == [["day 1/a.png", "=1+1", "known"], ["day 1/b.png", "", "outlier"]]
    assert main(["predict", str(moved), str(new), "--out", str(moved / "assignments.csv")]) == 1
    assert "is no earlier table of predictions" in capsys.readouterr().err


def test_a_run_that_stops_at_any_write_resumes(folder, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("mgce.curate.report._map", lambda *_: [])
    monkeypatch.setattr("mgce.curate.report._webp", lambda *_: "")
    monkeypatch.setattr("mgce.runs.checkpoint.CHECKPOINT_SHARE", 1e9)
    settings, writes, stop_at = tiny | {"report": True}, [], None

    def fsync(_):
        writes.append(1)
        if len(writes) == stop_at:
            raise KeyboardInterrupt

    discover(folder, tmp_path / "whole", **settings)  # fills the bank
    monkeypatch.setattr(runs.os, "fsync", fsync)
    expected = discover(folder, tmp_path / "again", **settings).embeddings_
    assert len(writes) >= 11
    for stop_at in range(1, len(writes) + 1):
        writes.clear()
        with pytest.raises(KeyboardInterrupt):
            discover(folder, out := tmp_path / str(stop_at), **settings)
        np.testing.assert_equal(discover(folder, out, **settings).embeddings_, expected)
        assert {file.name for file in out.iterdir()} == {file.name for file in (tmp_path / "whole").iterdir()}


def test_vectors_with_trust_and_predict(tmp_path, capsys):
    rng, truth = np.random.default_rng(0), np.repeat(np.arange(9), 30)
    x = 50 + 3 * rng.normal(size=(9, 32))[truth] + rng.normal(size=(270, 32))  # far from the origin: all cosines are 1
    np.save(vectors := tmp_path / "x.npy", x)
    pd.DataFrame({"label": [f"c{c}" if c < 6 and i % 5 == 0 else "" for i, c in enumerate(truth)]}).to_csv(
        tmp_path / "y.csv"
    )
    command = ["discover", str(vectors), "--labels", str(tmp_path / "y.csv"), "--out", str(tmp_path / "run")]
    assert main(command) == main([*command, "--trust"]) == 0
    said = "With the labels of 2 known classes hidden, 2 of them came back"
    assert said in capsys.readouterr().out
    assert said in (tmp_path / "run/report.html").read_text()
    model = MGCE.load(tmp_path / "run")
    assert (model.assignments_.groupby(truth).category.nunique() == 1).all()
    assert model.assignments_.category[::30].tolist()[:6] == [f"c{c}" for c in range(6)]
    assert main(["predict", str(tmp_path / "run"), str(vectors), "--out", str(tmp_path / "p.csv")]) == 0
    assert read_assignments(tmp_path / "p.csv").category.equals(model.assignments_.category)
    with pytest.raises(ValueError, match="32 numbers each, and these have 5"):
        model.predict_vectors(x[:, :5])


def test_rediscovery_counts_only_new_categories():
    categories = ["new-001", "new-001", "new-001", "new-002", "fox", "fox", "new-001", "fox"]
    rerun = pd.DataFrame({"category": categories, "status": ["new" if "-" in c else "known" for c in categories]})
    result = rediscovery(rerun, [*["owl"] * 4, *["cat"] * 3, "fox"], ["cat", "owl"])
    assert (result["accuracy"], result["n_rediscovered"]) == (pytest.approx(3 / 7), 1)
    with pytest.raises(ValueError, match="there are 3"):
        classes_to_hide(list("aabbccd"), 0)


def test_defaults_fit_the_size_of_the_set():
    small, usual, large = (resolve({"recipe": "plus", "device": "cpu"}, n).epochs for n in (300, 6000, 200_000))
    assert small >= usual > large > 0
    assert resolve({"recipe": "plus", "epochs": 7}, 200_000).epochs == 7
