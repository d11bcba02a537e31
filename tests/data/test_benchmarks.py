"""The readers, on small trees in the official layouts."""

import hashlib
import pickle
import shutil
import tarfile
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import numpy as np
import pytest
from scipy.io import savemat
from torchvision.datasets import CIFAR100

from mgce import load_dataset
from mgce.data import benchmarks, downloads
from mgce.runs.caption import describe_split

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
    for name in downloads.SPLITS_SHA256:
        (root / "ssb_splits" / name).write_bytes(content)
        monkeypatch.setitem(downloads.SPLITS_SHA256, name, hashlib.sha256(content).hexdigest())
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


def test_the_official_test_images_are_held_out_or_missed_at_once(data):
    with pytest.raises(FileNotFoundError, match="lacks 6 of its 6 test images"):
        load_dataset("cub", data, official_test=True)
    (data / "CUB_200_2011/images/c").mkdir()
    for i in range(24, 30):
        (data / f"CUB_200_2011/images/c/{i}.jpg").touch()
    usual, birds = load_dataset("cub", data), load_dataset("cub", data, official_test=True)
    assert (birds.paths, birds.labels) == (usual.paths, usual.labels)
    assert (birds.test.paths[0], birds.test.true_names) == ("images/c/24.jpg", ["a", "b b", "c", "d", "a", "b b"])
    assert load_dataset("cub", data, official_test=True, class_share=0.5).test.true_names == ["a", "b b"] * 2

    with pytest.raises(ValueError, match="lacks the test images' classes"):
        load_dataset("cars", data, official_test=True)
    rows = np.array([(2, "7.jpg"), (4, "8.jpg")], [("class", "O"), ("fname", "O")])
    savemat(data / "stanford_cars/cars_test_annos_withlabels.mat", {"annotations": rows})
    (data / "stanford_cars/cars_test").mkdir()
    for name in rows["fname"]:
        (data / "stanford_cars/cars_test" / name).touch()
    assert load_dataset("cars", data, official_test=True).test.true_names == ["b b", "d"]
    with pytest.raises(ValueError, match="give test_share"):
        load_dataset("demo", official_test=True)
    with pytest.raises(ValueError, match="give one of them"):
        load_dataset("cub", data, official_test=True, test_share=0.1)


def test_cifar100_in_class_folders_says_that_its_split_is_another(tmp_path):
    names = ["aquarium_fish", *(f"c{i:02}" for i in range(99))]
    for part in ("train", "test"):
        class_folders(tmp_path / "cifar100" / part, names, "png")
    cifar = load_dataset("cifar100", tmp_path, official_test=True)
    assert cifar.classes == names and cifar.truth[cifar.labelled].max() < 80
    assert cifar.images[0].is_file() and cifar.test.paths[0].startswith("test/aquarium_fish/")
    assert "other images labelled" in describe_split(cifar.split_options)


def test_missing_cars_gives_the_layout_and_a_source(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"stanford_cars/ with devkit/cars_train_annos\.mat.*Kaggle"):
        load_dataset("cars", tmp_path)


@pytest.mark.filterwarnings("ignore:cars has")
def test_cars_as_kaggle_unpacks_it(data):
    official, root = load_dataset("cars", data), data / "stanford_cars"
    for folder, outer in (("devkit", "car_devkit"), ("cars_train", "cars_train")):
        moved = (root / folder).rename(data / folder)
        (root / outer).mkdir()
        moved.rename(root / outer / folder)
    kaggle = load_dataset("cars", data)
    assert kaggle.labels == official.labels
    assert kaggle.images == [root / "cars_train" / path for path in official.paths]
    assert load_dataset("cars", root.rename(data / "archive")).labels == official.labels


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
    monkeypatch.setattr(downloads.pooch, "retrieve", lambda url, sha, name, folder: elsewhere / name)
    assert load_dataset("cub", data).labelled.sum() == 6
    monkeypatch.setattr(downloads.pooch, "retrieve", lambda *_: (tmp_path / "offline").read_bytes())
    with pytest.raises(OSError, match=r"cannot download https://.*save it in .*ssb_splits"):
        load_dataset("cub", data)


def class_folders(root, names, suffix="jpg"):
    for name in names:
        (root / name).mkdir(parents=True)
        for file in (f"b.{suffix}", f"a.{suffix}", f"._a.{suffix}", "Thumbs.db"):
            (root / name / file).touch()


def test_aircraft_sorts_its_variants_and_keeps_their_slashes(data):
    (root := data / "fgvc-aircraft-2013b/data/images").mkdir(parents=True)
    variants = ["F/A-18", "707-320", "DC-3", "Boeing 717"] * 4
    (root.parent / "images_variant_trainval.txt").write_text("".join(f"{i:07d} {v}\n" for i, v in enumerate(variants)))
    dataset = load_dataset("aircraft", data)
    assert dataset.classes == ["707-320", "Boeing 717", "DC-3", "F/A-18"]
    assert (dataset.paths[1], dataset.truth[:4].tolist()) == ("data/images/0000001.jpg", [3, 0, 2, 1])
    assert set(dataset.labels) == {None, "Boeing 717", "F/A-18"}


def test_nabirds_knows_the_first_278_of_the_classes_that_have_images(tmp_path):
    (root := tmp_path / "nabirds").mkdir()
    ids = np.repeat(np.arange(800, 1100), 4)[::-1]  # 1000 must come after 999, not before 800
    for name, values in {"images.txt": ids, "image_class_labels.txt": ids, "train_test_split.txt": ids * 0 + 1}.items():
        (root / name).write_text("".join(f"ab-{i:x} {value}\n" for i, value in enumerate(values)))
    (root / "classes.txt").write_text("".join(f"{i} Bird {i} (Adult male)\n" for i in range(1100)))
    dataset = load_dataset("nabirds", tmp_path)
    assert (dataset.n_classes, dataset.classes[0], dataset.labelled.sum()) == (300, "Bird 800 (Adult male)", 278 * 2)
    assert ids[dataset.labelled].max() < 800 + 278


def test_herbarium_numbers_its_folders_as_text(data, monkeypatch):
    class_folders(data / "small-train", ["0", "1", "2", "10"])
    (file := data / "ssb_splits/herbarium_19_class_splits.pkl").write_bytes(
        pickle.dumps({"Old": [2], "New": [0, 1, 3]})
    )
    monkeypatch.setitem(downloads.SPLITS_SHA256, file.name, hashlib.sha256(file.read_bytes()).hexdigest())
    dataset = load_dataset("herbarium19", data)
    assert (dataset.paths[:3], set(dataset.labels)) == (["0/a.jpg", "0/b.jpg", "1/a.jpg"], {None, "10"})


@pytest.mark.parametrize(
    ("name", "n_known"), [("actinopterygii", 27), ("animalia", 39), ("fungi", 61), ("mollusca", 47), ("reptilia", 145)]
)
def test_inaturalist_knows_its_first_species(tmp_path, name, n_known):
    class_folders(tmp_path / "train_val_images" / name.title(), [f"Genus s{i:03d}" for i in range(150)])
    dataset = load_dataset(name, tmp_path)
    assert (len(dataset), dataset.labelled.sum()) == (300, n_known)
    assert n_known - 8 < dataset.truth[dataset.labelled].max() < n_known


def test_imagenet100_draws_its_classes_from_a_thousand(tmp_path):
    class_folders(tmp_path / "train", [f"n{i:08d}" for i in range(1000)], "JPEG")
    dataset = load_dataset("imagenet100", tmp_path)
    assert [int(name[1:]) for name in dataset.classes] == sorted(np.random.RandomState(0).choice(1000, 100, False))
    assert (dataset.labelled.sum(), dataset.truth[dataset.labelled].max() < 50) == (50, True)
    shutil.rmtree(tmp_path / "train/n00000999")
    with pytest.raises(ValueError, match="there are 999"):
        load_dataset("imagenet100", tmp_path)


def test_cifar100_is_unpickled_only_with_its_checksums(tmp_path, monkeypatch):
    (root := tmp_path / "cifar-100-python").mkdir()
    planes = np.tile(np.repeat(np.uint8([10, 20, 30]), 1024), (200, 1))
    batch = {"data": planes, "fine_labels": list(range(100)) * 2}
    for name, content in {
        "train": batch,
        "test": batch,
        "meta": {"fine_label_names": list(map(str, range(100)))},
    }.items():
        (root / name).write_bytes(pickle.dumps(content))
    with pytest.raises(ValueError, match="is damaged"):
        load_dataset("cifar100", tmp_path)
    md5 = {file.name: hashlib.md5(file.read_bytes()).hexdigest() for file in root.iterdir()}
    monkeypatch.setattr(CIFAR100, "train_list", [["train", md5["train"]]])
    monkeypatch.setattr(CIFAR100, "test_list", [["test", md5["test"]]])
    monkeypatch.setitem(CIFAR100.meta, "md5", md5["meta"])
    dataset = load_dataset("cifar100", tmp_path)
    assert (dataset.images[0][5, 5].tolist(), dataset.labelled.sum()) == ([10, 20, 30], 80)
    assert dataset.truth[dataset.labelled].max() < 80


def test_cub_downloads_itself_whole_or_not_at_all(data, tmp_path, monkeypatch):
    with tarfile.open(archive := tmp_path / "cub.tgz", "w:gz") as tar:
        tar.add(data / "CUB_200_2011", "CUB_200_2011")
    shutil.rmtree(data / "CUB_200_2011")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")

        def load(md5):
            source = downloads.Archive(f"http://127.0.0.1:{server.server_port}/cub.tgz", f"md5:{md5}")
            monkeypatch.setitem(benchmarks.BENCHMARKS, "cub", replace(benchmarks.BENCHMARKS["cub"], source=source))
            return load_dataset("cub", data)

        with pytest.raises(OSError, match="its checksum is wrong"):
            load("0" * 32)
        assert not (data / "CUB_200_2011").exists()
        assert len(load(hashlib.md5(archive.read_bytes()).hexdigest())) == 24
        server.shutdown()
