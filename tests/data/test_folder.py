"""Folders whose subfolders are not what they seem, and downloads."""

import hashlib
import os
import tarfile
from pathlib import Path

import pytest

from mgce.data import collection, downloads
from mgce.data.collection import Collection
from mgce.data.folder import list_images, subfolder_labels


@pytest.mark.parametrize("tops", [("train", "test"), ("Training Set", "Validation"), ("train2017", "val2017", "extra")])
@pytest.mark.parametrize("inside", ["wren/1.jpg", "1.jpg"])
def test_splits_are_no_classes(tops, inside):
    with pytest.raises(ValueError, match=f"{tops[0]!r}.* are splits, not classes"):
        subfolder_labels([f"{top}/{inside}" for top in tops])


@pytest.mark.filterwarnings("error")
def test_a_train_among_vehicles_and_years_inside_classes_are_fine():
    assert subfolder_labels(["train/1.jpg", "bus/1.jpg"]) == ["train", "bus"]
    assert subfolder_labels(["wren/2019/1.jpg", "owl/2020/1.jpg"]) == ["wren", "owl"]


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        (["north/wren/1.jpg", "north/owl/1.jpg", "south/wren/1.jpg", "south/owl/1.jpg"], "hold the same subfolders"),
        (["train/wren/1.jpg", "unlabelled/1.jpg"], "the only label is 'train'"),
        (["wren/1.jpg", "None/1.jpg"], "'None' may mean no label"),
    ],
)
def test_a_doubtful_layout_gets_a_warning(paths, message):
    with pytest.warns(UserWarning, match=message):
        assert subfolder_labels(paths)[0] == paths[0].partition("/")[0]


def test_a_closed_folder_is_skipped_with_a_word(tmp_path, monkeypatch):
    """Faked, since root may open anything."""
    for name in ("lost+found", "listable", "wren"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "1.jpg").touch()
    scandir = os.scandir

    def guarded(path):
        if Path(path).name == "lost+found":
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", guarded)
        patch.setattr(os, "access", lambda path, _: Path(path).name != "listable")
        with pytest.warns(UserWarning, match=r"may not be opened are left out: 'listable', 'lost\+found'"):
            assert list_images(tmp_path) == ["wren/1.jpg"]
        with pytest.raises(PermissionError):
            list_images(tmp_path / "lost+found")


def test_a_closed_file_does_not_end_the_run(photos, monkeypatch):
    files, digest = photos[0][:3], collection.digest
    monkeypatch.setattr(collection, "digest", lambda file: digest(file.parent if file == files[1] else file))
    assert len(set(Collection.of(files).keys)) == 3


def test_an_archive_unpacks_on_a_python_without_filters(tmp_path, monkeypatch):
    (tmp_path / "a.txt").write_text("bird")
    with tarfile.open(tmp_path / "set.tgz", "w:gz") as tar:
        tar.add(tmp_path / "a.txt", "set/a.txt")
    extractall = tarfile.TarFile.extractall
    monkeypatch.setattr(tarfile.TarFile, "extractall", lambda tar, path: extractall(tar, path))  # as in 3.11.2
    monkeypatch.setattr(downloads.pooch, "retrieve", lambda *_, **__: tmp_path / "set.tgz")
    downloads.fetch(downloads.Archive("", hashlib.sha256().hexdigest()), tmp_path / "set")
    assert (tmp_path / "set/a.txt").read_text() == "bird"


@pytest.mark.parametrize(
    "folder", ["_unlabelled", "unlabeled_images", "unsorted", "birds/unlabelled", "To sort 2024", "Unknown", "no-label"]
)
def test_a_folder_that_says_so_has_no_label(folder):
    with pytest.warns(UserWarning, match=f"the images in '{folder}' are taken as unlabelled"):
        assert subfolder_labels(["wren/1.jpg", "birds/2.jpg", f"{folder}/deep/1.jpg"]) == ["wren", "birds", None]


@pytest.mark.filterwarnings("error")
def test_a_class_may_hold_such_a_word():
    names = ["unsorted waste", "unknown_blobs", "unknown_2", "photos", "2024", "鳥"]
    assert subfolder_labels([f"{name}/unlabelled.jpg" for name in names] + ["Unlabelled/1.jpg"]) == [*names, None]


def test_a_file_servers_bins_are_ignored(tmp_path):
    for name in ("#recycle", "#snapshot", "@Recycle", "$Recycle.Bin", "wren"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "1.jpg").touch()
    assert list_images(tmp_path) == ["wren/1.jpg"]
