"""The readers, on small trees in the official layouts."""

import hashlib
import pickle
import shutil

import numpy as np
import pytest
from scipy.io import savemat

from mgce import load_dataset
from mgce.data import benchmarks

TRUTH = np.arange(24) % 4
pytestmark = pytest.mark.filterwarnings("ignore:.*published split has")


@pytest.fixture
def data(tmp_path, monkeypatch):
    root = tmp_path / "data"
    cub, cars = root / "CUB_200_2011", root / "stanford_cars"
    for folder in (cub / "images", cars / "cars_train", cars / "devkit", root / "ssb_splits"):
        folder.mkdir(parents=True)
    for name, values in {
        "images.txt": [f"c/{i}.jpg" for i in range(30)],
        "image_class_labels.txt": np.arange(30) % 4 + 1,
        "train_test_split.txt": [1] * 24 + [0] * 6,
        "classes.txt": ["a", "b b", "c", "d"],
    }.items():
        (cub / name).write_text("".join(f"{i} {value}\n" for i, value in enumerate(values, 1)))
    rows = np.array([(c + 1, f"{i}.jpg") for i, c in enumerate(TRUTH)], [("class", "O"), ("fname", "O")])
    savemat(cars / "devkit/cars_train_annos.mat", {"annotations": rows})
    savemat(cars / "devkit/cars_meta.mat", {"class_names": np.array(["a", "b b", "c", "d"], object)})
    content = pickle.dumps({"known_classes": [3, 1]})
    for name in benchmarks.SPLITS_SHA256:
        (root / "ssb_splits" / name).write_bytes(content)
        monkeypatch.setitem(benchmarks.SPLITS_SHA256, name, hashlib.sha256(content).hexdigest())
    return root


@pytest.mark.parametrize(("name", "first"), [("cub", "images/c/0.jpg"), ("cars", "cars_train/0.jpg")])
def test_layout_split_and_counts(data, name, first):
    with pytest.warns(UserWarning, match=r"6 labelled and 18 unlabelled .* has (1,498 and 4,496|2,000 and 6,144)"):
        dataset = load_dataset(name, data)
    assert (dataset.paths[0], dataset.truth.tolist()) == (first, TRUTH.tolist())
    assert np.flatnonzero(dataset.labelled).tolist() == sorted(2 * np.random.RandomState(0).choice(12, 6, False) + 1)
    assert set(dataset.labels) == {None, "b b", "d"}
    assert dataset.is_old.tolist() == (TRUTH % 2 == 1).tolist()


@pytest.mark.parametrize("wrapper", ["CUB_200_2011", "archive"])
def test_an_archive_unpacked_one_folder_deeper(data, tmp_path, wrapper):
    shutil.move(data / "CUB_200_2011", tmp_path)
    (data / wrapper).mkdir()
    shutil.move(tmp_path / "CUB_200_2011", data / wrapper)
    assert load_dataset("cub", data).images[0] == data / wrapper / "CUB_200_2011/images/c/0.jpg"


def test_the_data_sets_own_folder_and_files_saved_on_windows(data):
    expected = load_dataset("cub", data)
    for file in data.glob("CUB_200_2011/*.txt"):
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b" \r\n") + b"\r\n")
    dataset = load_dataset("cub", data / "CUB_200_2011")
    assert (dataset.paths, dataset.labels) == (expected.paths, expected.labels)


def test_missing_cars_gives_the_layout_and_a_source(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"stanford_cars/ with devkit/cars_train_annos\.mat.*Kaggle"):
        load_dataset("cars", tmp_path)


@pytest.mark.parametrize(
    ("name", "file"), [("cub", "CUB_200_2011/image_class_labels.txt"), ("cars", "stanford_cars/devkit/cars_meta.mat")]
)
def test_damaged_metadata(data, name, file):
    (data / file).write_text("1 1\n")
    with pytest.raises(ValueError, match="is damaged"):
        load_dataset(name, data)


def test_a_split_file_with_another_hash_is_never_unpickled(data, monkeypatch):
    (data / "ssb_splits/cub_osr_splits.pkl").write_bytes(pickle.dumps({"known_classes": [0]}))
    monkeypatch.setattr(pickle, "loads", None)
    with pytest.raises(ValueError, match="not the published split file"):
        load_dataset("cub", data)


def test_a_missing_split_file_is_downloaded_or_asked_for(data, tmp_path, monkeypatch):
    elsewhere = shutil.move(data / "ssb_splits", tmp_path / "downloads")
    monkeypatch.setattr(benchmarks.pooch, "retrieve", lambda url, sha, name, folder: elsewhere / name)
    assert load_dataset("cub", data).labelled.sum() == 6
    monkeypatch.setattr(benchmarks.pooch, "retrieve", lambda *_: (tmp_path / "offline").read_bytes())
    with pytest.raises(OSError, match=r"cannot download https://.*save it in .*ssb_splits"):
        load_dataset("cub", data)


def test_the_demo_has_known_and_new_classes():
    assert repr(load_dataset("demo")) == "demo: 500 labelled and 1,500 unlabelled images; 5 of 10 classes are known"
