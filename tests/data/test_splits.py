"""Any folder as a benchmark."""

import json
import shutil
from collections import Counter
from inspect import signature
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mgce import MGCE, Config, load_dataset
from mgce.cli import main
from mgce.data.split_file import write_split
from mgce.data.split_options import SPLIT_OPTIONS
from mgce.runs.folder import dataset_folder


@pytest.fixture(scope="module")
def folder(photos, tmp_path_factory):
    root = tmp_path_factory.mktemp("benchmark") / "colours"
    for file, _, name in zip(*photos, strict=True):
        (root / name).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, root / name)
    return root


def test_named_classes_are_half_labelled(folder):
    data = load_dataset(folder, known=["red", "blue/"])
    assert (data.name, data.preset, len(data), data.test) == ("colours", None, 80, None)
    assert [data.classes[c] for c in data.truth] == [path.partition("/")[0] for path in data.paths]
    assert (set(data.labels), data.labelled.sum()) == ({None, "red", "blue"}, 16)


@given(st.integers(0, 99), st.sampled_from([0.01, 0.4, 0.8]), st.sampled_from([0.01, 0.5, 1]), st.sampled_from([4, 15]))
def test_a_seeded_split_has_its_shares_and_loses_no_image(folder, seed, known_share, label_share, n_test):
    shares = {"known_share": known_share, "label_share": label_share, "test_share": n_test / 16}
    data, again = (load_dataset(folder, **shares, split_seed=seed) for _ in range(2))
    assert (data.labels, data.test.paths) == (again.labels, again.test.paths)
    assert sorted(data.paths + data.test.paths) == load_dataset(folder).paths
    assert set(Counter(data.test.truth).values()) == {n_test}
    assert not data.test.labelled.any()
    n_known = {0.01: 1, 0.4: 2, 0.8: 4}[known_share]
    assert len(set(data.labels) - {None}) == n_known
    assert 0 <= data.labelled.sum() - int(label_share * n_known * (16 - n_test)) <= n_known


def test_two_splits_never_share_a_run_folder(folder, tiny, tmp_path):
    options = [{}, {"split_seed": 1}, {"label_share": 0.3}, {"known_share": 0.8}, {"test_share": 0.2}]
    for name in (folder, "fashion"):
        assert len({dataset_folder(tmp_path, Config(**tiny), load_dataset(name, **own)) for own in options}) == 5


def test_a_published_benchmark_keeps_its_known_classes():
    data = load_dataset("fashion", test_share=0.25)
    assert (data.preset, len(data.test), set(data.labels)) == ("fashion", 500, set(load_dataset("fashion").labels))
    cut = data.cut(class_share=0.2)
    assert set(cut.test.truth) == set(cut.truth) == {0, 3}


def test_what_is_no_benchmark_is_named(folder, tmp_path):
    for options, message in [
        ({"known": ["rde"]}, "no class 'rde'.*'red'"),
        ({"known_share": 50}, "at most 1"),
        ({"known_share": 1, "label_share": 1}, "nothing to discover"),
        ({"test_share": 0.01}, "holds out no image"),
    ]:
        with pytest.raises(ValueError, match=message):
            load_dataset(folder, **options)
    with pytest.raises(ValueError, match="a subfolder for each of two classes"):
        load_dataset(folder / "red")
    copy = shutil.copytree(folder, tmp_path / "copy")
    shutil.copy(folder / "red/red0.png", copy)
    with pytest.warns(UserWarning, match="in no class's folder .* red0.png"):
        assert len(load_dataset(copy)) == 80


def test_held_out_images_are_scored_and_never_trained_on(folder, tiny, flags, tmp_path, capsys):
    """Two held-out images swap their contents, so by their folders' names they must both be wrong."""
    split, copy = {"known": ["red", "green"], "test_share": 0.25}, shutil.copytree(folder, tmp_path / "colours")
    clean = MGCE(**tiny).fit_dataset(data := load_dataset(folder, **split))
    assert [clean.metrics_[f"test_{part}"] for part in ("all", "old", "new")] == [1, 1, 1]
    old, new = (next(path for path in data.test.paths if path.startswith(name)) for name in ("red", "blue"))
    shutil.copy(folder / old, copy / new)
    shutil.copy(folder / new, copy / old)

    words = ["train", str(copy), "--known", "red", "green", "--test-share", "0.25", "--out", str(tmp_path / "run")]
    assert main([*words, *flags]) == 0
    assert "20 held-out images: All 0.900, Old 0.875, New 0.917" in capsys.readouterr().out
    metrics, loaded = json.loads((tmp_path / "run/metrics.json").read_text()), MGCE.load(tmp_path / "run")
    assert [metrics[f"test_{part}"] for part in ("all", "old", "new")] == [18 / 20, 7 / 8, 11 / 12]
    np.testing.assert_array_equal(loaded.embeddings_, clean.embeddings_)
    assert loaded.run_.held_out.set_index("path").loc[new, ["label", "category"]].tolist() == ["blue", "red"]
    assert loaded.run_.truth == [path.partition("/")[0] for path in data.paths]


@given(st.integers(0, 99), st.sampled_from([{}, {"imbalance": 4}, {"test_share": 0.2}]))
def test_a_larger_share_only_adds_labels(folder, seed, others):
    shares = (0.01, 0.05, 0.1, 0.5, 1)  # the first few leave a known class to the fallback
    masks = [load_dataset(folder, label_share=s, known_share=0.6, split_seed=seed, **others).labelled for s in shares]
    assert masks[0].sum() == 3
    assert all((larger >= smaller).all() for smaller, larger in pairwise(masks))


def test_the_published_split_is_the_fields_own_draw():
    data = load_dataset("fashion")
    old = np.flatnonzero(data.is_old)
    theirs = old[np.random.RandomState(0).choice(range(len(old)), replace=False, size=(len(old) // 2,))]
    assert set(np.flatnonzero(data.labelled)) == set(theirs)
    assert (load_dataset("fashion", label_share=0.5).labelled == data.labelled).all()


def test_imbalance_thins_the_training_images_alone(folder):
    data = load_dataset(folder, imbalance=16)
    assert sorted(Counter(data.truth).values()) == [1, 2, 4, 8, 16]
    assert set(data.paths) < set(load_dataset(folder, imbalance=4).paths)
    data = load_dataset("demo", imbalance=10, test_share=0.25)
    sizes = np.bincount(data.truth)
    assert (sizes.max(), sizes.min(), set(np.bincount(data.test.truth))) == (30, 3, {10})
    assert data.split_options == {"test_share": 0.25, "imbalance": 10}
    assert set(data.labels) == set(load_dataset("demo").labels)
    for options, message in [({"imbalance": 0.1}, "1 or more"), ({"imbalance": 17}, "would empty a class")]:
        with pytest.raises(ValueError, match=message):
            load_dataset(folder, **options)


def test_the_known_classes_are_not_the_head_of_the_tail(folder):
    splits = (load_dataset(folder, imbalance=4, split_seed=seed) for seed in range(12))
    assert {data.is_old[data.truth == np.bincount(data.truth).argmax()][0] for data in splits} == {True, False}


def test_names_that_papermill_made_numbers_of(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("001", "002", "1.50", "a, b"):
        (tmp_path / "02024" / name).mkdir(parents=True)
        for file in ("1.jpg", "2.jpg"):
            (tmp_path / "02024" / name / file).touch()
    for known, classes in [(1, {"001"}), (1.5, {"1.50"}), ("001, 2", {"001", "002"}), ("a, b", {"a, b"})]:
        assert set(load_dataset(2024, known=known).labels) == {None, *classes}


def test_every_option_is_listed_once():
    assert list(signature(load_dataset).parameters)[3:] == [*SPLIT_OPTIONS, "per_class", "class_share"]


def test_a_written_split_reads_back_in_any_order(folder, tmp_path):
    data = load_dataset(folder, imbalance=3, test_share=0.25, split_seed=2)
    write_split(data, file := tmp_path / "new/split.csv")
    write_split(data, file)
    with pytest.raises(FileExistsError, match="holds something else"):
        write_split(load_dataset(folder), file)
    assert list(file.parent.iterdir()) == [file]
    table = pd.read_csv(file)
    assert list(table) == ["path", "label", "truth", "is_old", "held_out"]
    assert (table.held_out.sum(), table.is_old[table.held_out].sum()) == (20, 8)
    for columns in (list(table), ["held_out", "label", "path"]):
        table[columns].sample(frac=1, random_state=0).to_csv(file, sep=";")
        again = load_dataset(folder, split=file)
        assert (again.paths, again.labels, again.test.paths) == (data.paths, data.labels, data.test.paths)
        assert (again.truth == data.truth).all() and again.split_options == {"split": str(file)}


def test_a_splits_truth_makes_a_benchmark_of_any_folder(folder, tmp_path):
    (file := tmp_path / "split.csv").write_text("path,label,truth\nred0.png,7,7\nred1.png,-1,7\nred2.png,-1,3\n")
    data = load_dataset(folder / "red", split=file)
    assert (data.classes, data.truth.tolist(), data.labels) == (["3", "7"], [1, 1, 0], ["7", None, None])


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("gone.png,,red,1,0", "is no image"),
        ("red0.png,,red,1,0", "has a row already"),
        ("red1.png,blue,red,1,0", "not its true class"),
        ("red1.png,,,1,0", "has no truth"),
        ("red1.png,,red,0,0", "wrong is_old"),
        ("red1.png,red,red,1,1", "can have no label"),
        ("red1.png,,red,1,perhaps", "neither true nor false"),
    ],
)
def test_a_faulty_split_names_its_row(folder, tmp_path, row, message):
    rows = ["path,label,truth,is_old,held_out", "red0.png,red,red,TRUE,", "blue0.png,,blue,no,0", row]
    (file := tmp_path / "split.csv").write_text("\n".join(rows))
    with pytest.raises(ValueError, match=f"row 4: .*{message}"):
        load_dataset(folder, split=file)
    with pytest.raises(ValueError, match="leave out 'label_share'"):
        load_dataset(folder, split=file, label_share=0.1)


def split_with(folder, **columns):
    paths = [f"{name}/{name}{i}.png" for name in ("red", "blue") for i in range(2)]
    pd.DataFrame({"path": paths, "label": ["red", "", "", ""], **columns}).to_csv(file := folder.parent / "split.csv")
    return load_dataset(folder, split=file)


@pytest.mark.parametrize(
    "columns",
    [
        *({name: [0, 0, 0, 1]} for name in ("holdout", "Hold-out", "is_test", "Test set?", "is_val", "isHeldOut")),
        {"held_out": False, "test": ["", "0.0", "no", "1.0"]},
        {"is_training_image": [1, 1, 1, 0]},
        {"split": ["train", "Train", "unlabelled", "TEST"]},
        {"subset": ["", "", "", "val"], "stage": "larva", "latest": 1},
    ],
)
def test_any_name_for_the_held_out_images_is_read(folder, columns):
    assert split_with(folder, **columns).test.paths == ["blue/blue1.png"]


def test_the_labels_column_may_have_any_name_beside_ours(folder, tmp_path):
    (file := tmp_path / "split.csv").write_text("path,breed,held_out\nred0.png,red,0\nred1.png,,0\nred2.png,,1\n")
    assert load_dataset(folder, split=file).labels == ["red", None]


def test_parts_that_could_mean_anything_are_refused(folder):
    for columns in ({"split": [0, 0, 0, 1]}, {"set": ["train", "train", "train", "query"]}):
        with pytest.raises(ValueError, match="neither train nor test"):
            split_with(folder, **columns)


def test_two_spellings_of_a_class_are_one_or_are_named(folder):
    with pytest.warns(UserWarning, match="'Blue' and 'blue' are taken as two"):
        split_with(folder, truth=["red", "red", "blue", "Blue"])
    assert split_with(folder, truth=["red", "red", "Rötel", "Ro\u0308tel"]).n_classes == 2
