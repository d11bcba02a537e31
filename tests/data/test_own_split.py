"""Any folder as a benchmark."""

import json
import shutil
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mgce import MGCE, Config, load_dataset
from mgce.cli import main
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


def test_two_splits_never_share_a_run_folder(folder, tmp_path):
    options = [{}, {"split_seed": 1}, {"label_share": 0.3}, {"known_share": 0.8}, {"test_share": 0.2}]
    for name in (folder, "fashion"):
        assert len({dataset_folder(tmp_path, Config(), load_dataset(name, **own)) for own in options}) == 5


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
